"""What a mechanism may look at: values, labels, and each node's neighbours."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from rdl_pemix.context.timeline import Timeline
from rdl_pemix.data.tables import Table
from rdl_pemix.data.visibility import is_visible
from rdl_pemix.errors import InputError

_CHUNK_NODES = 2000  # several hops can reach most of a graph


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
            identity = sp.eye_array(min(_CHUNK_NODES, nodes - start), nodes, k=start, format="csr")
            reach = identity
            for _ in range(self.hops):
                reach = (reach + reach @ self.adjacency).sign()
            yield reach - identity


@dataclass(frozen=True)
class ByGroups:
    """The other members of a row's groups that are known before its horizon, once for each group.

    The pairs are never listed, since one parent may have a million children. So further hops
    average the averages, and a row's own value can come back to it from a row of the same time.
    """

    membership: sp.csr_array  # [rows, groups]
    known_from: np.ndarray
    horizons: np.ndarray
    hops: int = 1

    def sizes(self) -> np.ndarray:
        sizes = np.ones((len(self.horizons), 1))
        for _ in range(self.hops):
            sizes = self.sum(sizes)
        return sizes[:, 0]

    def mean(self, values: np.ndarray) -> np.ndarray:
        counts = self.sum(np.ones((len(values), 1)))[:, 0]
        for _ in range(self.hops):
            values = _ratio(self.sum(values), counts)
        return values

    def sum(self, values: np.ndarray) -> np.ndarray:
        """[rows, columns]: the total of the `values` of each row's direct neighbours."""
        members, groups, last_seen = self._spans
        running = pd.DataFrame(values[members]).groupby(groups).cumsum().to_numpy()
        own = is_visible(self.known_from, self.horizons) * self.membership.sum(axis=1)
        return last_seen @ running - own[:, None] * values

    @cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray, sp.csr_array]:
        """Members and their groups, by group and time, and the last that each row sees of each."""
        rows, groups = (ends.astype(np.int64) for ends in self.membership.nonzero())
        timeline = Timeline.of(Table.of_times("", len(rows), self.known_from[rows]), groups)
        start, end = timeline.visible(groups, self.horizons[rows])
        seen = end > start
        shape = (len(self.horizons), len(rows))
        last_seen = sp.csr_array((np.ones(seen.sum()), (rows[seen], end[seen] - 1)), shape)
        return rows[timeline.rows], timeline.groups(), last_seen


@dataclass(frozen=True)
class Setting:
    """The data that a mechanism draws its mask for, and its options."""

    features: np.ndarray  # [nodes, columns]; NaN where a value is already missing
    neighbours: ByEdges | ByGroups
    labels: np.ndarray | None = None  # a class for each node, or -1
    groups: np.ndarray | None = None  # S-MCAR reaches its rate within each group
    keep_one: bool = True  # some mechanisms give an emptied column or row one entry back
    hidden_degrees: np.ndarray | None = None  # each node's edges that nobody observes
    private: np.ndarray | bool = False  # the cells on which no other cell's fate may depend
    counted: np.ndarray | bool = True  # [nodes, 1]: those among which GAMM reaches its rate
    strength: float = 1.0
    complete_columns: int = 0  # that a MAR mechanism keeps; 0 lets the rate decide

    def __post_init__(self) -> None:
        if not math.isfinite(self.strength) or self.neighbours.hops < 1:
            raise InputError("A mechanism needs a finite strength, and one hop or more.")


def budget(rate: float, cells: int) -> int:
    """⌊rate * cells⌋ in decimal arithmetic.

    >>> budget(0.29, 100), int(0.29 * 100)
    (29, 28)
    """
    return int(Decimal(str(rate)) * cells)


def spare_one_in_each_column(mask: np.ndarray, rng: np.random.Generator) -> None:
    """In place, give one random entry back to each column that `mask` would empty."""
    emptied = np.flatnonzero(mask.all(0))
    mask[rng.integers(len(mask), size=len(emptied)), emptied] = False


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.maximum(counts, 1)[:, None]
