"""From a source and a schema file to a RelBench folder."""
