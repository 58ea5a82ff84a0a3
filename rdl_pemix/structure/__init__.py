"""Computations on a plain sparse graph. No torch."""
