"""Recursive Transmission (Chialà et al., section 3.2): each column loses one compact region."""

import heapq
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba import njit
from scipy.sparse.csgraph import connected_components

from rdl_pemix.mechanisms.neighbourhoods import ByEdges
from rdl_pemix.mechanisms.setting import Setting, budget


def recursive_transmission(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    assert isinstance(setting.neighbours, ByEdges)
    nodes, columns = setting.features.shape
    return Outage(setting.neighbours.adjacency, rng).regions(np.arange(nodes), columns, rate)


class Outage:
    """One source in each component of a graph, which all columns share."""

    def __init__(self, graph: sp.csr_array, rng: np.random.Generator) -> None:
        self.graph, self.rng = graph, rng
        _, self.component = connected_components(graph, directed=False)

    @cached_property
    def sources(self) -> np.ndarray:
        shuffled = self.rng.permutation(len(self.component))
        return shuffled[np.unique(self.component[shuffled], return_index=True)[1]]

    def regions(self, rows: np.ndarray, columns: int, rate: float) -> np.ndarray:
        """Exactly ⌊rate * cells⌋ of the cells of `rows`. Regions also grow through other nodes."""
        share, extra = divmod(budget(rate, len(rows) * columns), columns)
        budgets = share + self.rng.permutation(np.arange(columns) < extra)
        counted = np.isin(np.arange(len(self.component)), rows)
        sizes = np.bincount(self.component[rows], minlength=len(self.sources))
        mask = np.zeros((columns, len(rows)), bool)
        for column, total in enumerate(budgets):
            quotas, ranks = _apportion(total, sizes, self.rng), self.rng.permutation(len(counted))
            taken = grow(
                self.graph.indptr, self.graph.indices, self.sources, quotas, ranks, counted
            )
            mask[column] = taken[rows]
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
    counted: np.ndarray,
) -> np.ndarray:
    """From each source, keep taking the node with most neighbours taken. Low ranks win ties."""
    taken, support = np.zeros_like(counted), np.zeros(len(counted), np.int64)
    for i in range(len(sources)):
        frontier: list[tuple[Any, Any, Any]] = [(0, 0, np.int64(sources[i]))]
        left = quotas[i]
        while left:
            node = heapq.heappop(frontier)[2]
            if taken[node]:  # an entry from when it had less support
                continue
            taken[node] = True
            left -= counted[node]
            for other in neighbours[starts[node] : starts[node + 1]]:
                if not taken[other]:
                    support[other] += 1
                    heapq.heappush(frontier, (-support[other], ranks[other], np.int64(other)))
    return taken
