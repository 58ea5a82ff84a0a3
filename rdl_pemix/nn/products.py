"""Linear layers over many rows, by the library that is faster on this processor.

That is torch's usual one, but on AMD oneDNN is twice as fast. It compiles a routine for each
shape, so it gets only row counts that recur: the round ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor

from rdl_pemix.nn import kernels

_FEWEST_ROWS = 512
_SUMMED_ROWS = 2048  # a weight's gradient is summed in parts that fit the cache
_FEWEST_SUMMED_VALUES = 2**18  # below this, MKL is as fast for that gradient
_PREFERS_ONEDNN = get_host_cpu_name().startswith("znver")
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
    if kernels.applies_to(x) and (dtype := onednn_type(x)):
        return _Linear.apply(x, weight, bias, dtype)
    if x.is_cuda and _recurs(x) and _is_short():
        with torch.autocast("cuda", torch.bfloat16):
            return torch.nn.functional.linear(x, weight, bias).float()
    return torch.nn.functional.linear(x, weight, bias)


def onednn_type(x: Tensor) -> torch.dtype | None:
    """The type in which oneDNN multiplies `x`, on a CPU. None where torch's own product is used."""
    if not (_recurs(x) and torch.backends.mkldnn.is_available()):
        return None
    if _is_short() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return torch.bfloat16
    return x.dtype if _PREFERS_ONEDNN else None


def _recurs(x: Tensor) -> bool:
    return _FEWEST_ROWS <= len(x) == round_rows(len(x))


def _is_short() -> bool:
    return _BFLOAT16.get() and torch.is_grad_enabled()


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
