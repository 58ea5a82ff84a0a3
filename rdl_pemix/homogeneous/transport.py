"""Imputers that make batches of rows look alike under optimal transport. Values lie in [0, 1]."""

import math
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn

from rdl_pemix.errors import InputError
from rdl_pemix.nn.propagation import Propagation

_STEPS_IN_A_ROUND, _PAIRS, _PAIR_ROWS = 16, 8, 32
_GRAPH_WEIGHT = 0.5


@cache
def sinkhorn_divergence(blur: float) -> Any:
    try:
        from geomloss import SamplesLoss
    except ImportError as error:
        raise InputError(
            "ot-tab and griot need this package's 'transport' extra: pip install '.[transport]'."
        ) from error
    return SamplesLoss("sinkhorn", p=2, blur=blur, backend="tensorized")


def _start(x: np.ndarray) -> tuple[Tensor, Tensor]:
    values = torch.tensor(x, dtype=torch.float32)
    noisy_means = values.nanmean(0).nan_to_num() + 0.1 * torch.randn_like(values)
    return torch.where(values.isnan(), noisy_means, values), values.isnan()


def ot_tab(x: np.ndarray, steps: int = 2000) -> np.ndarray:
    """Muzellec et al. (2020): the missing entries themselves are the parameters."""
    filled, missing = _start(x)
    size = min(128, 2 ** int(math.log2(len(x) // 2)))
    optimiser = torch.optim.RMSprop([filled.requires_grad_()], lr=0.01)
    for _ in range(steps):
        first, second = (filled[torch.randperm(len(x))[:size]] for _ in range(2))
        optimiser.zero_grad()
        sinkhorn_divergence(0.01)(first, second).backward()
        assert filled.grad is not None
        filled.grad *= missing
        optimiser.step()
    return filled.detach().numpy()


def griot(x: np.ndarray, graph: sp.csr_array, train: np.ndarray, steps: int = 4000) -> np.ndarray:
    """Serrano et al. (2024): a GCN fills the entries, and the cost also compares hop distances."""
    filled, missing = _start(x)
    edges = torch.tensor(np.stack(graph.nonzero()), dtype=torch.long)
    mix = Propagation.of_gcn(edges, torch.ones(edges.size(1)), len(x))
    width = max(1, math.isqrt(x.shape[1]))
    layers = list(map(nn.Linear, (x.shape[1], width, width), (width, width, x.shape[1])))
    optimiser = torch.optim.Adam(
        nn.ModuleList(layers).parameters(), 0.01, weight_decay=1e-5, fused=True
    )
    hops = _hop_distances(graph, train)

    def refilled(dropout: float) -> Tensor:
        hidden = filled
        for layer in layers[:2]:
            hidden = (mix.linear(hidden, layer.weight.T) + layer.bias).relu()
            hidden = nn.functional.dropout(hidden, dropout)
        return torch.where(missing, layers[2](hidden).sigmoid(), filled)

    for step in range(1, steps + 1):
        picks = torch.randint(len(train), (_PAIRS, 2 * _PAIR_ROWS))
        current = refilled(0.5)
        rows = current.index_select(0, torch.from_numpy(train)[picks.flatten()])
        points = fused_points(rows.unflatten(0, picks.shape), hops[picks].float())
        optimiser.zero_grad()
        sinkhorn_divergence(0.1)(
            *(half.contiguous() for half in points.chunk(2, 1))
        ).mean().backward()
        optimiser.step()
        with torch.no_grad():
            filled = (
                refilled(0) if step % _STEPS_IN_A_ROUND == 0 or step == steps else current.detach()
            )
    return filled.numpy()


def fused_points(features: Tensor, hops: Tensor) -> Tensor:
    """Points whose halved squared distances are GRIOT's costs, over each batch pair's largest."""
    points = torch.cat(
        [math.sqrt(1 - _GRAPH_WEIGHT) * features, math.sqrt(_GRAPH_WEIGHT) * hops], 2
    )
    widest = torch.cdist(points.detach(), points.detach()).amax((1, 2), keepdim=True)
    return points * math.sqrt(2) / widest.clamp(min=1e-6)


def _hop_distances(graph: sp.csr_array, sources: np.ndarray) -> Tensor:
    chunks = np.array_split(sources, 1 + len(sources) // 500)
    rows = [
        shortest_path(graph, unweighted=True, indices=chunk).astype(np.int16) for chunk in chunks
    ]
    return torch.from_numpy(np.vstack(rows))
