"""Terminal output from plain data. No torch."""
