"""Native missingness, counted in DuckDB. No torch."""
