"""Making and opening data sets and their tasks."""
