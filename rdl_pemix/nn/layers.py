"""Faster forms of dropout, normalisation, sums over groups of rows, and linear layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from rdl_pemix.nn import kernels

_PARTS = 16  # sums are taken in this many parts, whatever the number of threads
_FEWEST_ROWS = 512
_SUMMED_ROWS = 2048  # a weight's gradient is summed in parts that fit the cache
_FEWEST_SUMMED_VALUES = 2**18  # below this, MKL is as fast for that gradient
_PREFERS_ONEDNN = get_host_cpu_name().startswith("znver")
_BFLOAT16 = ContextVar("bfloat16", default=False)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Dropout from one random byte a value, which is several times cheaper than torch's on a CPU.

    The rate is rounded to a multiple of 1/256.
    """
    if not rate:
        return x
    threshold = round(256 * rate)
    kept = torch.from_numpy(_random_bytes(x.shape) >= threshold).to(x)
    return x * kept.mul_(256 / (256 - threshold))


def norm_relu_dropout(
    x: Tensor,
    norm: nn.Module,
    rate: float = 0,
    shift: Tensor | None = None,
    skip: Tensor | None = None,
) -> Tensor:
    """Layer norm, ReLU and dropout of `x + shift` as one step, with `skip` added afterwards.

    `norm` is torch's layer norm or PyG's. On a CPU, `rate` is rounded to a 256th.
    """
    if kernels.applies_to(x):
        return _NormReluDropout.apply(
            x, shift, norm.weight, norm.bias, skip, norm.eps, round(256 * rate)
        )
    out = nn.functional.dropout(norm(x if shift is None else x + shift).relu_(), rate)
    return out if skip is None else out + skip


def gather_sum(values: Tensor, index: Tensor, counts: Tensor) -> Tensor:
    """Row i is the sum of `values` at the next `counts[i]` entries of `index`.

    The [edges, channels] tensor in between is never built.

    >>> gather_sum(torch.tensor([[1.0], [10.0]]), torch.tensor([0, 1, 1]), torch.tensor([2, 0, 1]))
    tensor([[11.],
            [ 0.],
            [10.]])
    """
    return _GatherSum.apply(values, index, counts)


def gather(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, with a gradient that is the same in every run, on any device."""
    return gather_sum(values, index, torch.ones_like(index))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear` for a matrix `x`, by the library that is faster here.

    That is torch's usual one, but on AMD oneDNN is twice as fast. It compiles a routine for each
    shape, so it gets only row counts that recur: the round ones.
    """
    dtype = _onednn_type(x) if kernels.applies_to(x) else None
    if dtype is not None:
        return _Linear.apply(x, weight, bias, dtype)
    if x.is_cuda and _recurs(x) and _wants_bfloat16():
        with torch.autocast("cuda", torch.bfloat16):
            return torch.nn.functional.linear(x, weight, bias).float()
    return torch.nn.functional.linear(x, weight, bias)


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


def _random_bytes(shape: torch.Size) -> np.ndarray:
    stream = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
    draws = stream.random_raw(shape.numel() // 8 + 1).view(np.uint8)[: shape.numel()]
    return draws.reshape(shape)


class _NormReluDropout(torch.autograd.Function):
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
        x = x.contiguous()
        rows, width = x.shape
        affine = np.zeros((3, width), np.float32)
        for row, values in zip(affine, (shift, weight, bias), strict=True):
            row[:] = 0 if values is None else values.detach().numpy()
        draws = _random_bytes(x.shape) if threshold else np.zeros((1, width), np.uint8)
        out = torch.empty_like(x)
        statistics = np.empty((rows, 2), np.float32)
        added = affine[:0] if skip is None else skip  # the kernel takes no rows for no skip
        kernels.launch(
            kernels.norm_relu_drop, x, affine, epsilon, draws, threshold, added, out, statistics
        )
        ctx.save_for_backward(x)
        ctx.arrays = affine, draws, threshold, statistics
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        by_x = torch.empty_like(x)
        parts = np.zeros((_PARTS, 3, x.size(1)), np.float32)
        kernels.launch(kernels.norm_relu_drop_gradients, gradient, x, *ctx.arrays, by_x, parts)
        by_shift, by_weight, by_bias = map(torch.from_numpy, parts.sum(0))
        gradients = by_x, by_shift, by_weight, by_bias, gradient, None, None
        pairs = zip(gradients, ctx.needs_input_grad, strict=True)
        return tuple(by_input if needed else None for by_input, needed in pairs)


def _bag(values: Tensor, index: Tensor, counts: Tensor) -> Tensor:
    # Detached, so that torch skips the bookkeeping for its own, slower, backward pass.
    return embedding_bag(index, values.detach().contiguous(), counts.cumsum(0) - counts, mode="sum")


class _GatherSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor, counts: Tensor) -> Tensor:
        ctx.save_for_backward(index, counts)
        ctx.rows = len(values)
        return _bag(values, index, counts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        index, counts = ctx.saved_tensors
        if kernels.applies_to(gradient):
            out = gradient.new_zeros(ctx.rows, gradient.size(1))
            threads = torch.get_num_threads()
            kernels.launch(kernels.scatter_groups, gradient, index, counts, threads, out)
            return out, None, None
        # The transposed sum: a gather again, so it needs no atomic additions.
        groups = torch.repeat_interleave(counts, output_size=len(index))
        order = index.argsort(stable=True)
        return _bag(gradient, groups[order], index.bincount(minlength=ctx.rows)), None, None


def _onednn_type(x: Tensor) -> torch.dtype | None:
    """The type in which oneDNN multiplies `x`, on a CPU. None where torch's own product is used."""
    if not (_recurs(x) and torch.backends.mkldnn.is_available()):
        return None
    if _wants_bfloat16() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return torch.bfloat16
    return x.dtype if _PREFERS_ONEDNN else None


def _recurs(x: Tensor) -> bool:
    return _FEWEST_ROWS <= len(x) == round_rows(len(x))


def _wants_bfloat16() -> bool:
    return _BFLOAT16.get() and torch.is_grad_enabled()


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "").float()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        x = x.to(dtype)
        weight = weight.to(dtype)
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
