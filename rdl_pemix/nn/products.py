"""Linear layers over many rows, through oneDNN, which on AMD processors is twice as fast as MKL.

oneDNN compiles a routine for each shape, so it gets only row counts that recur: the round ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from rdl_pemix.nn import kernels

_FEWEST_ROWS = 512
_SUMMED_ROWS = 2048  # a weight's gradient is summed in parts that fit the cache
_FEWEST_SUMMED_VALUES = 2**18  # below this, MKL is as fast for that gradient
_BFLOAT16 = ContextVar("bfloat16", default=False)


def round_rows(rows: int) -> int:
    """Up to four significant bits, which adds about 4%.

    >>> round_rows(100), round_rows(1000), round_rows(20_000)
    (100, 1024, 20480)
    """
    step = 1 if rows < _FEWEST_ROWS else 2 ** (rows.bit_length() - 4)
    return -(-rows // step) * step


@contextmanager
def training_in_bfloat16(wanted: bool) -> Iterator[None]:
    """For the large products that have gradients, if the processor can. Weights stay float32."""
    token = _BFLOAT16.set(wanted)
    try:
        yield
    finally:
        _BFLOAT16.reset(token)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear` for a matrix `x`."""
    recurs = _FEWEST_ROWS <= len(x) == round_rows(len(x))
    short = recurs and _BFLOAT16.get() and torch.is_grad_enabled()
    if recurs and kernels.applies_to(x) and torch.backends.mkldnn.is_available():
        short = short and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return _Linear.apply(x, weight, bias, torch.bfloat16 if short else x.dtype)
    if short and x.is_cuda:
        with torch.autocast("cuda", torch.bfloat16):
            return torch.nn.functional.linear(x, weight, bias).float()
    return torch.nn.functional.linear(x, weight, bias)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "").float()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        x, weight = x.to(dtype), weight.to(dtype)
        ctx.save_for_backward(x, weight)
        return _product(x, weight.contiguous(), None if bias is None else bias.to(dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        by_bias = gradient.sum(0) if ctx.needs_input_grad[2] else None
        gradient = gradient.to(x.dtype)
        by_x = _product(gradient, weight.T.contiguous()) if ctx.needs_input_grad[0] else None
        if x.dtype == torch.float32 and x.numel() < _FEWEST_SUMMED_VALUES:
            return by_x, gradient.T @ x, by_bias, None
        parts = zip(gradient.split(_SUMMED_ROWS), x.split(_SUMMED_ROWS), strict=True)
        by_weight = reduce(Tensor.add_, (_product(g.T, rows.T) for g, rows in parts))
        return by_x, by_weight, by_bias, None
