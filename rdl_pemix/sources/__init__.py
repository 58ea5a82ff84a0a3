"""Reading files, databases and DataFrames, and proposing a schema for them."""
