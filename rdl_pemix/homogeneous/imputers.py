"""Filling a [nodes, columns] array by diffusion over a symmetric graph. NaN means missing.

FP is from Rossi et al. (2022), PCFI from Um et al. (2023) and FISF from Um et al. (2025).
"""

import numpy as np
import scipy.sparse as sp
from numba import njit


def feature_propagation(
    x: np.ndarray, graph: sp.csr_array, steps: int = 40, muted: np.ndarray | None = None
) -> np.ndarray:
    """`muted` nodes send nothing."""
    degrees = graph.sum(axis=1)
    scale = np.divide(1, np.sqrt(degrees), out=np.zeros(len(x)), where=degrees > 0)
    sending = scale if muted is None else scale * ~muted
    mixing = (sp.diags_array(scale) @ graph @ sp.diags_array(sending)).tocsr()
    missing, filled = np.isnan(x), np.nan_to_num(x.astype(float))
    for _ in range(steps if missing.any() else 0):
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
    """`first_column_only` is the released "structural" mode, right only for whole missing rows."""
    hops = _hops(graph, ~np.isnan(x[:, :1] if first_column_only else x))
    hops = np.broadcast_to(hops, x.shape)
    diffused, confidence = _diffuse(x, graph, hops * np.log(alpha), steps), alpha**hops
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
    """The flattest columns each get one synthetic value, in order of increasing variance."""
    filled = _diffuse(x, graph, _hops(graph, ~np.isnan(x)) * np.log(alpha), steps)
    flattest = np.argsort(filled.var(0), kind="stable")[: len(injected_nodes)]
    seeded, injected = x[:, flattest], np.zeros((len(x), len(flattest)), bool)
    injected[injected_nodes, np.arange(len(flattest))] = True
    seeded[injected_nodes, np.arange(len(flattest))] = injected_values
    trust = _hops(graph, ~np.isnan(seeded)) * np.log(alpha) + _hops(graph, injected) * np.log(beta)
    filled[:, flattest] = _diffuse(seeded, graph, trust, steps)
    return filled


def weighted_by_position(graph: sp.csr_array, positions: np.ndarray) -> sp.csr_array:
    """The paper's "mechanism" ablation: edges between distant positions count for less."""
    edges = graph.tocoo()
    distances = ((positions[edges.row] - positions[edges.col]).astype(float) ** 2).sum(1)
    width = np.median(distances[distances > 0]) if distances.any() else 1
    weights = edges.data * np.exp(-distances / (2 * width)).clip(1e-6)
    return sp.csr_array((weights, (edges.row, edges.col)), graph.shape)


def _hops(graph: sp.csr_array, origins: np.ndarray) -> np.ndarray:
    """For each column, the distance to its nearest origin; 0 where none can be reached."""
    return _breadth_first(graph.indptr, graph.indices, np.ascontiguousarray(origins.T)).T


def _diffuse(x: np.ndarray, graph: sp.csr_array, log_trust: np.ndarray, steps: int) -> np.ndarray:
    columns, trust = (np.array(a.T, dtype=float, order="C") for a in (x, log_trust))
    _diffuse_in_place(graph.indptr, graph.indices, graph.data.astype(float), columns, trust, steps)
    return columns.T


@njit(cache=True)
def _breadth_first(starts: np.ndarray, neighbours: np.ndarray, origins: np.ndarray) -> np.ndarray:
    hops = np.zeros(origins.shape)
    for column in range(len(origins)):
        reached, queue = origins[column].copy(), list(np.flatnonzero(origins[column]))
        done = 0
        while done < len(queue):
            node, done = queue[done], done + 1
            for other in neighbours[starts[node] : starts[node + 1]]:
                if not reached[other]:
                    reached[other], hops[column, other] = True, hops[column, node] + 1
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
        values, trust = columns[column], log_trust[column]
        missing = np.flatnonzero(np.isnan(values))
        for node in missing:
            first, last = starts[node], starts[node + 1]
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
