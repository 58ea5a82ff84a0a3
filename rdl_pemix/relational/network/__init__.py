"""Row encoders, backbones, the training loop and the drop-in."""
