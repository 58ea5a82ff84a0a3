"""What is visible when, and the named features of a row as of a time. No torch."""
