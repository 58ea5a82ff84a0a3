"""Who a node's neighbours are: by edges, or by shared parents."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

_CHUNK_NODES = 2000  # several hops can reach most of a graph


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.maximum(counts, 1)[:, None]


@dataclass(frozen=True)
class ByEdges:
    """The other nodes within `hops` edges."""

    adjacency: sp.csr_array
    hops: int = 1

    def sizes(self) -> np.ndarray:
        return np.concatenate([np.diff(reach.indptr) for reach in self._reach()])

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.vstack([_ratio(reach @ values, np.diff(reach.indptr)) for reach in self._reach()])

    def _reach(self) -> Iterator[sp.csr_array]:
        nodes = self.adjacency.shape[0]
        for start in range(0, nodes, _CHUNK_NODES):
            reach = own = sp.eye_array(
                min(_CHUNK_NODES, nodes - start), nodes, k=start, format="csr"
            )
            for _ in range(self.hops):
                reach = (reach + reach @ self.adjacency).sign()
            yield reach - own


@dataclass(frozen=True)
class ByGroups:
    """The other members of a row's groups, once for each group shared.

    The pairs are never listed, since one parent may have a million children. So further hops
    average the averages, and a row's own value can come back to it.
    """

    membership: sp.csr_array  # [rows, groups]
    hops: int = 1

    def sizes(self) -> np.ndarray:
        sizes = np.ones((self.membership.shape[0], 1))
        for _ in range(self.hops):
            sizes = self._sum(sizes)
        return sizes[:, 0]

    def mean(self, values: np.ndarray) -> np.ndarray:
        counts = self._sum(np.ones((len(values), 1)))[:, 0]
        for _ in range(self.hops):
            values = _ratio(self._sum(values), counts)
        return values

    def _sum(self, values: np.ndarray) -> np.ndarray:
        own = self.membership.sum(axis=1)[:, None]
        return self.membership @ (self.membership.T @ values) - own * values
