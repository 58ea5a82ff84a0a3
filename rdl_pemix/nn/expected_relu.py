"""E[ReLU(z)] for a Gaussian z."""

import math
from typing import Any

import torch
from torch import Tensor

_TINY_VARIANCE = 1e-12
_TAIL = 10.0


def expected_relu(mean: Tensor, variance: Tensor) -> Tensor:
    """m Φ(m/s) + s φ(m/s). At zero variance it is ReLU, with ReLU's gradient."""
    return _ExpectedReLU.apply(mean, variance)


class _ExpectedReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mean: Tensor, variance: Tensor) -> Tensor:
        certain = variance <= _TINY_VARIANCE
        deviation = variance.masked_fill(certain, 1).sqrt_()
        z = (mean / deviation).clamp_(-_TAIL, _TAIL)
        certain |= z.abs() >= _TAIL
        slope = torch.where(certain, mean > 0, torch.erfc(z * -math.sqrt(0.5)).mul_(0.5))
        density = (
            z.square_().mul_(-0.5).exp_().div_(math.sqrt(2 * math.pi)).masked_fill_(certain, 0)
        )
        ctx.save_for_backward(slope, (density / deviation).mul_(0.5))
        return density.mul_(deviation).addcmul_(mean, slope)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        by_mean, by_variance = ctx.saved_tensors
        return gradient * by_mean, gradient * by_variance
