"""Dropout from one random byte a value, which is several times cheaper than torch's on a CPU."""

import numpy as np
import torch
from torch import Tensor


def random_bytes(shape: torch.Size) -> np.ndarray:
    stream = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
    draws = stream.random_raw(shape.numel() // 8 + 1).view(np.uint8)[: shape.numel()]
    return draws.reshape(shape)


def dropout(x: Tensor, rate: float) -> Tensor:
    """The rate is rounded to a multiple of 1/256."""
    if not rate:
        return x
    threshold = round(256 * rate)
    return x * torch.from_numpy(random_bytes(x.shape) >= threshold).to(x).mul_(
        256 / (256 - threshold)
    )
