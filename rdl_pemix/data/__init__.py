"""Databases in memory: tables, keys, times, columns and paths, and RelBench's folder."""
