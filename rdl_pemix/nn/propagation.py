"""A fixed sparse matrix that mixes tensors along their first dimension, the nodes."""

import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm


class Propagation:
    """Messages flow from `edge_index[0]` to `edge_index[1]`. The weights get no gradient."""

    def __init__(self, edge_index: Tensor, weights: Tensor, nodes: int) -> None:
        self._edges, self._weights, self._nodes = edge_index, weights.detach(), nodes
        self.matrix, self.transposed = self._csr(edge_index.flip(0)), self._csr(edge_index)

    @classmethod
    def of_gcn(cls, edge_index: Tensor, weights: Tensor, nodes: int) -> "Propagation":
        """With self-loops and GCN's symmetric normalisation."""
        edge_index, weights = gcn_norm(edge_index, weights, nodes)
        return cls(edge_index, weights, nodes)

    def _csr(self, index: Tensor) -> Tensor:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse ")  # "... support is in beta state"
            shape = (self._nodes, self._nodes)
            return torch.sparse_coo_tensor(index, self._weights, shape).to_sparse_csr()

    @cached_property
    def squared(self) -> "Propagation":
        """Entry by entry: what carries independent variances."""
        entries = self.transposed.to_sparse_coo()  # with parallel edges already summed
        return Propagation(entries.indices(), entries.values().square(), self._nodes)

    def __call__(self, x: Tensor) -> Tensor:
        return _Product.apply(x.flatten(1), self.matrix, self.transposed).view(x.shape)

    def linear(self, x: Tensor, weight: Tensor) -> Tensor:
        """P x W, propagating on whichever side is cheaper."""
        passes = 2 if x.requires_grad else 1
        return self(x) @ weight if passes * len(weight) <= 2 * weight.size(1) else self(x @ weight)


class _Product(torch.autograd.Function):
    """Torch would transpose the sparse matrix anew in every backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, transposed: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ x.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed @ gradient.contiguous(), None, None
