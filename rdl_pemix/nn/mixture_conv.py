"""The first layer of PEMix (Chialà et al.) and, without positions, of GCNmf (Taguchi et al.).

It is built from sparse propagation over the graph and the expected ReLU of a Gaussian.
"""

import math
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from rdl_pemix.errors import InputError, require_known
from rdl_pemix.nn.mixture import Mixture

_TINY_VARIANCE = 1e-12
_TAIL = 10.0
_EXTRA_VARIANCES = (1e-3, 0.01, 0.1)  # the next is tried if a component collapses


class Propagation:
    """A fixed sparse matrix that mixes tensors along their first dimension, the nodes.

    Messages flow from `edge_index[0]` to `edge_index[1]`. The weights get no gradient.
    """

    def __init__(self, edge_index: Tensor, weights: Tensor, nodes: int) -> None:
        self._edges = edge_index
        self._weights = weights.detach()
        self._nodes = nodes
        self.matrix = self._csr(edge_index.flip(0))
        self.transposed = self._csr(edge_index)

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
        if passes * len(weight) <= 2 * weight.size(1):
            return self(x) @ weight
        return self(x @ weight)


class PEMixConv(nn.Module):
    """A GCN layer with its ReLU, in expectation over the NaN entries of its input.

    Args:
        in_channels: The number of features of a node.
        out_channels: The number of outputs for a node.
        components: How many Gaussians the mixture has.
        positions: The width of `pe`, which steers the mixture and is not propagated. With 0, the
            layer takes no `pe`, and is GCNmf's.
        likelihood: "gaussian", or "legacy" to leave out the log-variance term, as GCNmf's released
            code does.

    Example:
        >>> import torch
        >>> import rdl_pemix
        >>> x = torch.tensor([[1.0], [torch.nan], [3.0], [4.0]])
        >>> path = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]])
        >>> pe = torch.from_numpy(rdl_pemix.laplacian_positions(path, 4, count=2))
        >>> conv = rdl_pemix.PEMixConv(1, 8, components=2, positions=2)
        >>> conv.initialize(x, pe)
        >>> conv(x, path, pe).shape
        torch.Size([4, 8])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        components: int = 5,
        positions: int = 8,
        likelihood: str = "gaussian",
    ) -> None:
        super().__init__()
        require_known(likelihood, ("gaussian", "legacy"), "likelihood")
        self.positions = positions
        self.mixture = Mixture(components, in_channels + positions, [], 0, likelihood == "legacy")
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The weights only; `initialize` resets the mixture."""
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    @torch.no_grad()
    def initialize(self, x: Tensor, pe: Tensor | None = None) -> None:
        """Start the mixture from EM on the mean-filled rows. Call it once, before training.

        Args:
            x: The features, as in `forward`.
            pe: The positions, as in `forward`.
        """
        rows = self._evidence(x, pe).double().cpu()
        rows = torch.where(rows.isnan(), rows.nanmean(0).nan_to_num(), rows)
        wanted = len(self.mixture.logits)
        count = min(wanted, len(rows.unique(dim=0)))
        fitted = _fit_gaussians(rows.numpy(), count)
        repeated = np.arange(wanted) % count
        self.mixture.logits.copy_(torch.tensor(fitted.weights_[repeated]).log())
        self.mixture.means.copy_(torch.tensor(fitted.means_[repeated]))
        self.mixture.log_variances.copy_(torch.tensor(fitted.covariances_[repeated]).log())

    def responsibilities(self, x: Tensor, pe: Tensor | None = None) -> Tensor:
        rows = self._evidence(x, pe)
        return self.mixture(rows, rows[:, :0]).view(*x.shape[:-1], -1)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | Propagation,
        pe: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Apply the layer, as calling it does.

        Args:
            x: [nodes, in_channels], or [nodes, samples, in_channels] on one graph. NaN is missing.
            edge_index: [2, edges]. Messages flow from the first row to the second, with self-loops
                and GCN's symmetric normalisation.
            pe: [nodes, positions], as from `laplacian_positions`. It is needed unless `positions`
                is 0.
            edge_weight: A weight for each edge, by default 1. The weights get no gradient.

        Returns:
            A tensor like `x`, with `out_channels` in its last dimension. The ReLU is included.
        """
        if pe is not None and pe.ndim != 2:
            raise InputError("The third argument is pe, [nodes, positions]. Name edge_weight=.")
        graph = edge_index
        if not isinstance(graph, Propagation):
            weights = x.new_ones(graph.size(1)) if edge_weight is None else edge_weight.to(x.dtype)
            graph = Propagation.of_gcn(graph, weights, len(x))
        missing = x.isnan()
        known = graph(x.masked_fill(missing, 0) @ self.weight + self.bias)
        if not missing.any():
            return known.relu()

        columns = len(self.weight)
        weight = self.weight.unsqueeze(1)
        holes = missing.to(x.dtype)
        means = self.mixture.means.T[:columns, :, None]
        variances = self.mixture.variances.T[:columns, :, None]
        shape = (*x.shape[:-1], len(self.mixture.logits), -1)  # [nodes, ..., K, out_channels]
        mean = graph.linear(holes, (means * weight).flatten(1)).view(shape) + known.unsqueeze(-2)
        variance = graph.squared.linear(holes, (variances * weight**2).flatten(1)).view(shape)
        return (self.responsibilities(x, pe).unsqueeze(-1) * expected_relu(mean, variance)).sum(-2)

    def _evidence(self, x: Tensor, pe: Tensor | None) -> Tensor:
        if self.positions:
            if pe is None or pe.shape != (len(x), self.positions):
                raise InputError(f"pe must have the shape [{len(x)}, {self.positions}].")
            pe = torch.as_tensor(pe).to(x).reshape(len(x), *[1] * (x.dim() - 2), -1)
            x = torch.cat([x, pe.expand(*x.shape[:-1], -1)], -1)
        return x.flatten(0, -2)


def expected_relu(mean: Tensor, variance: Tensor) -> Tensor:
    """E[ReLU(z)] for a Gaussian z: m Φ(m/s) + s φ(m/s).

    At zero variance it is ReLU, with ReLU's gradient.
    """
    return _ExpectedReLU.apply(mean, variance)


class _ExpectedReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mean: Tensor, variance: Tensor) -> Tensor:
        certain = variance <= _TINY_VARIANCE
        deviation = variance.masked_fill(certain, 1).sqrt_()
        z = (mean / deviation).clamp_(-_TAIL, _TAIL)
        certain |= z.abs() >= _TAIL
        slope = torch.where(certain, mean > 0, torch.erfc(z * -math.sqrt(0.5)).mul_(0.5))
        density = z.square_().mul_(-0.5).exp_().div_(math.sqrt(2 * math.pi))
        density.masked_fill_(certain, 0)
        ctx.save_for_backward(slope, (density / deviation).mul_(0.5))
        return density.mul_(deviation).addcmul_(mean, slope)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        by_mean, by_variance = ctx.saved_tensors
        return gradient * by_mean, gradient * by_variance


class _Product(torch.autograd.Function):
    """Torch would transpose the sparse matrix anew in every backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, transposed: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ x.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed @ gradient.contiguous(), None, None


def _fit_gaussians(rows: np.ndarray, count: int) -> GaussianMixture:
    for extra in _EXTRA_VARIANCES:
        model = GaussianMixture(
            count, covariance_type="diag", reg_covar=extra, max_iter=300, n_init=3, random_state=0
        )
        with warnings.catch_warnings(), suppress(ValueError):
            warnings.simplefilter("ignore", ConvergenceWarning)  # training goes on from here
            return model.fit(rows)
    raise InputError(
        f"No mixture fits features as large as {np.abs(rows).max():.3g}. Standardise them first; "
        "`graph` has --standardise."
    )
