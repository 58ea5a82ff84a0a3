"""Filling a [nodes, columns] array in which NaN means missing.

FP, PCFI and FISF diffuse values over a symmetric graph. OT-tab and GRIOT make batches of rows look
alike under optimal transport, and expect values in [0, 1].
"""

import math
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numba import njit
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn

from rdl_pemix.errors import InputError
from rdl_pemix.nn.mixture_conv import Propagation

# GRIOT's settings.
_STEPS_IN_A_ROUND = 16
_PAIRS = 8
_PAIR_ROWS = 32
_GRAPH_WEIGHT = 0.5


def feature_propagation(
    x: np.ndarray, graph: sp.csr_array, steps: int = 40, muted: np.ndarray | None = None
) -> np.ndarray:
    """FP (Rossi et al., 2022): `x`, filled by diffusion. `muted` nodes send nothing."""
    degrees = graph.sum(axis=1)
    scale = np.divide(1, np.sqrt(degrees), out=np.zeros(len(x)), where=degrees > 0)
    sending = scale if muted is None else scale * ~muted
    mixing = (sp.diags_array(scale) @ graph @ sp.diags_array(sending)).tocsr()
    missing = np.isnan(x)
    filled = np.nan_to_num(x.astype(float))
    if not missing.any():
        return filled
    for _ in range(steps):
        np.copyto(filled, mixing @ filled, where=missing)
    return filled


def pcfi(
    x: np.ndarray,
    graph: sp.csr_array,
    alpha: float = 0.9,
    beta: float = 1.0,
    steps: int = 100,
    first_column_only: bool = False,
) -> np.ndarray:
    """PCFI (Um et al., 2023): `x`, filled by diffusion that trusts nodes near an observed value.

    `first_column_only` is the released "structural" mode, right only for whole missing rows.
    """
    hops = _hops(graph, ~np.isnan(x[:, :1] if first_column_only else x))
    hops = np.broadcast_to(hops, x.shape)
    diffused = _diffuse(x, graph, hops * np.log(alpha), steps)
    confidence = alpha**hops
    centred = diffused - diffused.mean(0)
    norms = np.linalg.norm(centred, axis=0)
    # A column that is constant but for rounding has no correlation.
    unit = centred / np.where(norms > 1e-12 * np.linalg.norm(diffused, axis=0), norms, np.inf)
    correlation = unit.T @ unit
    np.fill_diagonal(correlation, 0)
    return diffused + beta * (1 - confidence) * ((confidence * centred) @ correlation)


def fisf(
    x: np.ndarray,
    graph: sp.csr_array,
    injected_nodes: np.ndarray,
    injected_values: np.ndarray,
    alpha: float = 0.9,
    beta: float = 0.9,
    steps: int = 100,
) -> np.ndarray:
    """FISF (Um et al., 2025): `x`, filled by diffusion, and again from synthetic values.

    The flattest columns each get one such value, in order of increasing variance.
    """
    filled = _diffuse(x, graph, _hops(graph, ~np.isnan(x)) * np.log(alpha), steps)
    flattest = np.argsort(filled.var(0), kind="stable")[: len(injected_nodes)]
    seeded = x[:, flattest]
    injected = np.zeros((len(x), len(flattest)), bool)
    injected[injected_nodes, np.arange(len(flattest))] = True
    seeded[injected_nodes, np.arange(len(flattest))] = injected_values
    trust = _hops(graph, ~np.isnan(seeded)) * np.log(alpha) + _hops(graph, injected) * np.log(beta)
    filled[:, flattest] = _diffuse(seeded, graph, trust, steps)
    return filled


def ot_tab(x: np.ndarray, steps: int = 2000) -> np.ndarray:
    """Muzellec et al. (2020): the missing entries themselves are the parameters."""
    filled, missing = _noisy_mean_fill(x)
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
    filled, missing = _noisy_mean_fill(x)
    edges = torch.tensor(np.stack(graph.nonzero()), dtype=torch.long)
    mix = Propagation.of_gcn(edges, torch.ones(edges.size(1)), len(x))
    width = max(1, math.isqrt(x.shape[1]))
    layers = [nn.Linear(x.shape[1], width), nn.Linear(width, width), nn.Linear(width, x.shape[1])]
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
        first, second = (half.contiguous() for half in points.chunk(2, 1))
        sinkhorn_divergence(0.1)(first, second).mean().backward()
        optimiser.step()
        ends_round = step % _STEPS_IN_A_ROUND == 0 or step == steps
        with torch.no_grad():
            filled = refilled(0) if ends_round else current.detach()
    return filled.numpy()


def weighted_by_position(graph: sp.csr_array, positions: np.ndarray) -> sp.csr_array:
    """The paper's "mechanism" ablation: edges between distant positions count for less."""
    edges = graph.tocoo()
    distances = ((positions[edges.row] - positions[edges.col]).astype(float) ** 2).sum(1)
    width = np.median(distances[distances > 0]) if distances.any() else 1
    weights = edges.data * np.exp(-distances / (2 * width)).clip(1e-6)
    return sp.csr_array((weights, (edges.row, edges.col)), graph.shape)


@cache
def sinkhorn_divergence(blur: float) -> Any:
    """GeomLoss's Sinkhorn loss between two batches of points."""
    try:
        from geomloss import SamplesLoss
    except ImportError as error:
        raise InputError(
            "ot-tab and griot need this package's 'transport' extra: pip install '.[transport]'."
        ) from error
    return SamplesLoss("sinkhorn", p=2, blur=blur, backend="tensorized")


def fused_points(features: Tensor, hops: Tensor) -> Tensor:
    """Points whose halved squared distances are GRIOT's costs, over each batch pair's largest."""
    points = torch.cat(
        [math.sqrt(1 - _GRAPH_WEIGHT) * features, math.sqrt(_GRAPH_WEIGHT) * hops], 2
    )
    widest = torch.cdist(points.detach(), points.detach()).amax((1, 2), keepdim=True)
    return points * math.sqrt(2) / widest.clamp(min=1e-6)


def _hops(graph: sp.csr_array, origins: np.ndarray) -> np.ndarray:
    """For each column, the distance to its nearest origin; 0 where none can be reached."""
    return _breadth_first(graph.indptr, graph.indices, np.ascontiguousarray(origins.T)).T


def _diffuse(x: np.ndarray, graph: sp.csr_array, log_trust: np.ndarray, steps: int) -> np.ndarray:
    columns = np.array(x.T, dtype=float, order="C")
    trust = np.array(log_trust.T, dtype=float, order="C")
    _diffuse_in_place(graph.indptr, graph.indices, graph.data.astype(float), columns, trust, steps)
    return columns.T


@njit(cache=True)
def _breadth_first(starts: np.ndarray, neighbours: np.ndarray, origins: np.ndarray) -> np.ndarray:
    hops = np.zeros(origins.shape)
    for column in range(len(origins)):
        reached = origins[column].copy()
        queue = list(np.flatnonzero(origins[column]))
        done = 0
        while done < len(queue):
            node = queue[done]
            done += 1
            for other in neighbours[starts[node] : starts[node + 1]]:
                if not reached[other]:
                    reached[other] = True
                    hops[column, other] = hops[column, node] + 1
                    queue.append(other)
    return hops


@njit(cache=True)
def _diffuse_in_place(
    starts: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    log_trust: np.ndarray,
    steps: int,
) -> None:
    """Each missing value becomes its neighbours' mean, weighted by trust relative to its own."""
    shares = np.empty(len(weights))
    for column in range(len(columns)):
        values = columns[column]
        trust = log_trust[column]
        missing = np.flatnonzero(np.isnan(values))
        for node in missing:
            first = starts[node]
            last = starts[node + 1]
            for edge in range(first, last):
                shares[edge] = weights[edge] * np.exp(trust[neighbours[edge]] - trust[node])
            shares[first:last] /= max(shares[first:last].sum(), 1e-300)
        updated = np.zeros(len(missing))
        values[missing] = updated
        for _ in range(steps):
            for i, node in enumerate(missing):
                total = 0.0
                for edge in range(starts[node], starts[node + 1]):
                    total += shares[edge] * values[neighbours[edge]]
                updated[i] = total
            values[missing] = updated


def _noisy_mean_fill(x: np.ndarray) -> tuple[Tensor, Tensor]:
    """`x` with noisy column means in its gaps, and the mask of those gaps."""
    values = torch.tensor(x, dtype=torch.float32)
    noisy_means = values.nanmean(0).nan_to_num() + 0.1 * torch.randn_like(values)
    return torch.where(values.isnan(), noisy_means, values), values.isnan()


def _hop_distances(graph: sp.csr_array, sources: np.ndarray) -> Tensor:
    chunks = np.array_split(sources, 1 + len(sources) // 500)
    rows = [
        shortest_path(graph, unweighted=True, indices=chunk).astype(np.int16) for chunk in chunks
    ]
    return torch.from_numpy(np.vstack(rows))
