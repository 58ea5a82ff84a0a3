"""Layer norm, ReLU and dropout as one step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rdl_pemix.nn import kernels
from rdl_pemix.nn.dropout import random_bytes

_PARTS = 16  # sums are taken in this many parts, whatever the number of threads


def norm_relu_dropout(
    x: Tensor,
    norm: nn.Module,
    rate: float = 0,
    shift: Tensor | None = None,
    skip: Tensor | None = None,
) -> Tensor:
    """Of `x + shift`, with `skip` added afterwards.

    `norm` is torch's layer norm or PyG's. On a CPU, `rate` is rounded to a 256th.
    """
    if kernels.applies_to(x):
        return _Fused.apply(x, shift, norm.weight, norm.bias, skip, norm.eps, round(256 * rate))
    out = nn.functional.dropout(norm(x if shift is None else x + shift).relu_(), rate)
    return out if skip is None else out + skip


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shift: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        skip: Tensor | None,
        epsilon: float,
        threshold: int,
    ) -> Tensor:
        x, (rows, width) = x.contiguous(), x.shape
        affine = np.zeros((3, width), np.float32)
        for row, values in zip(affine, (shift, weight, bias), strict=True):
            row[:] = 0 if values is None else values.detach().numpy()
        draws = random_bytes(x.shape) if threshold else np.zeros((1, width), np.uint8)
        out, statistics = torch.empty_like(x), np.empty((rows, 2), np.float32)
        rest = draws, threshold, affine[:0] if skip is None else skip, out, statistics
        kernels.launch(kernels.norm_relu_drop, x, affine, epsilon, *rest)
        ctx.save_for_backward(x)
        ctx.arrays = affine, draws, threshold, statistics
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        by_x, parts = torch.empty_like(x), np.zeros((_PARTS, 3, x.size(1)), np.float32)
        kernels.launch(kernels.norm_relu_drop_gradients, gradient, x, *ctx.arrays, by_x, parts)
        found = by_x, *map(torch.from_numpy, parts.sum(0)), gradient, None, None
        needed = zip(found, ctx.needs_input_grad, strict=True)
        return tuple(own if wanted else None for own, wanted in needed)
