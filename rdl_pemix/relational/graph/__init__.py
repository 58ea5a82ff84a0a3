"""A database as tensors, and the sampler that walks it."""
