"""Sums over ragged groups of rows, without the [edges, channels] tensor in between."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from rdl_pemix.nn import kernels


def gather_sum(values: Tensor, index: Tensor, counts: Tensor) -> Tensor:
    """Row i is the sum of `values` at the next `counts[i]` entries of `index`.

    >>> gather_sum(torch.tensor([[1.0], [10.0]]), torch.tensor([0, 1, 1]), torch.tensor([2, 0, 1]))
    tensor([[11.],
            [ 0.],
            [10.]])
    """
    return _GatherSum.apply(values, index, counts)


def gather(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, with a gradient that is the same in every run, on any device."""
    return gather_sum(values, index, torch.ones_like(index))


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
            out, threads = gradient.new_zeros(ctx.rows, gradient.size(1)), torch.get_num_threads()
            kernels.launch(kernels.scatter_groups, gradient, index, counts, threads, out)
            return out, None, None
        # The transposed sum: a gather again, so it needs no atomic additions.
        groups = torch.repeat_interleave(counts, output_size=len(index))
        order = index.argsort(stable=True)
        return _bag(gradient, groups[order], index.bincount(minlength=ctx.rows)), None, None
