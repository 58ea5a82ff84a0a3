"""A missingness mechanism applied to a database. No torch."""
