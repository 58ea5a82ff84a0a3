"""Recursive Transmission (Chialà et al., section 3.2): each column loses one compact region."""

import heapq
from typing import Any

import numpy as np
from numba import njit
from scipy.sparse.csgraph import connected_components

from rdl_pemix.mechanisms.setting import Setting, budget


def recursive_transmission(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Exactly ⌊rate * cells⌋ cells. Each component has one source, which all columns share."""
    nodes, columns = setting.features.shape
    graph = setting.adjacency
    share, extra = divmod(budget(rate, nodes * columns), columns)
    budgets = share + rng.permutation(np.arange(columns) < extra)

    _, component = connected_components(graph, directed=False)
    sizes = np.bincount(component)
    shuffled = rng.permutation(nodes)
    sources = shuffled[np.unique(component[shuffled], return_index=True)[1]]

    mask = np.zeros((columns, nodes), bool)
    for column, total in enumerate(budgets):
        quotas = _apportion(total, sizes, rng)
        grow(graph.indptr, graph.indices, sources, quotas, rng.permutation(nodes), mask[column])
    return mask.T


def _apportion(total: int, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In proportion to size, by largest remainder, with random ties."""
    quotas, remainders = np.divmod(total * sizes, sizes.sum())
    order = np.lexsort((rng.random(len(sizes)), -remainders))
    quotas[order[: total - quotas.sum()]] += 1
    return quotas


@njit(cache=True)
def grow(
    starts: np.ndarray,
    neighbours: np.ndarray,
    sources: np.ndarray,
    quotas: np.ndarray,
    ranks: np.ndarray,
    taken: np.ndarray,
) -> None:
    """From each source, keep taking the node with most neighbours taken. Low ranks win ties."""
    support = np.zeros(len(taken), np.int64)
    for i in range(len(sources)):
        frontier: list[tuple[Any, Any, Any]] = [(0, 0, np.int64(sources[i]))]
        left = quotas[i]
        while left:
            node = heapq.heappop(frontier)[2]
            if taken[node]:  # an entry from when it had less support
                continue
            taken[node] = True
            left -= 1
            for other in neighbours[starts[node] : starts[node + 1]]:
                if not taken[other]:
                    support[other] += 1
                    heapq.heappush(frontier, (-support[other], ranks[other], np.int64(other)))
