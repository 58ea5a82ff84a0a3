"""The methods, one to a file. Only `rdl` imports torch."""
