"""RelBench folders: tables, keys, times, column types and tasks. No torch."""
