"""Torch modules with no I/O."""
