"""The network on a database: tensors, the sampler, row encoders, backbones and training."""
