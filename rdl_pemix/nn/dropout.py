"""Dropout from one random byte a value, which is several times cheaper than torch's on a CPU."""

import numpy as np
import torch
from torch import Tensor


def keep_mask(shape: torch.Size, rate: float) -> tuple[Tensor, float]:
    """A 0/1 mask, with the rate rounded to a multiple of 1/256, and the scale of kept values."""
    threshold = round(256 * rate)
    stream = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
    draws = stream.random_raw(shape.numel() // 8 + 1).view(np.uint8)[: shape.numel()]
    return torch.from_numpy((draws >= threshold).view(np.uint8)).view(shape), 256 / (
        256 - threshold
    )


def dropout(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    kept, scale = keep_mask(x.shape, rate)
    return x * kept.to(x).mul_(scale)
