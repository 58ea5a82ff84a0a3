"""Measuring NULLs, making more of them, and noticing new ones."""
