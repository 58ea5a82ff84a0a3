"""Estimates of NULL cells, and the filled copy of a database."""
