"""Readers that show files and databases as DuckDB relations."""
