"""Linear layers over many rows, through oneDNN, which on AMD processors is twice as fast as MKL.

oneDNN compiles a routine for each shape, so it gets only row counts that recur: the round ones.
"""

from typing import Any

import torch
from torch import Tensor

from rdl_pemix.nn import kernels

_FEWEST_ROWS = 512


def round_rows(rows: int) -> int:
    """Up to four significant bits, which adds about 4%.

    >>> round_rows(100), round_rows(1000), round_rows(20_000)
    (100, 1024, 20480)
    """
    step = 1 if rows < _FEWEST_ROWS else 2 ** (rows.bit_length() - 4)
    return -(-rows // step) * step


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear` for a matrix `x`."""
    recurs = _FEWEST_ROWS <= len(x) == round_rows(len(x))
    if recurs and kernels.applies_to(x) and torch.backends.mkldnn.is_available():
        return _Linear.apply(x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight.contiguous(), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        by_x = _product(gradient, weight.T.contiguous()) if ctx.needs_input_grad[0] else None
        return by_x, gradient.T @ x, gradient.sum(0) if ctx.needs_input_grad[2] else None
