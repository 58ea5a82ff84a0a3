"""The features of a row as of a time."""
