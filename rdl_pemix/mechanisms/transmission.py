"""Recursive Transmission (Chialà et al., section 3.2): each column loses one compact region."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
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
        from rdl_pemix.mechanisms.growth import grow  # Numba is slow to import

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
