"""The two shapes of data on one graph: labelled nodes, and a series at each node."""

import hashlib
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from rdl_pemix.data.laplacian import checked_edges, from_edge_index, laplacian_positions
from rdl_pemix.errors import InputError


class AbsentData(InputError):
    """A data set's file is not here. A study goes on without it."""


@dataclass(kw_only=True)
class Graph:
    """Values at the nodes of a weighted, directed graph."""

    values: np.ndarray  # NaN where missing
    edge_index: np.ndarray  # [2, edges]: source, destination
    edge_weight: np.ndarray
    hidden_edge_index: np.ndarray | None = None  # drives s-mnar; no method sees it
    _positions: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self.edge_index = checked_edges(self.edge_index, self.nodes)
        self.values = np.asarray(self.values, np.float32)
        self.edge_weight = np.asarray(self.edge_weight, np.float32)
        usable = (self.edge_weight > 0) & (self.edge_weight < np.inf)
        if self.edge_weight.shape != self.edge_index.shape[1:] or not usable.all():
            raise InputError("Every edge needs one weight, which is positive and finite.")
        if np.isinf(self.values).any() or np.isnan(self.values).all():
            raise InputError("A graph needs some values, which must be finite or NaN.")

    @property
    def nodes(self) -> int:
        return len(self.values)

    @cached_property
    def adjacency(self) -> sp.csr_array:
        return from_edge_index(self.edge_index, self.nodes)

    @cached_property
    def symmetric_weights(self) -> sp.csr_array:
        shape = (self.nodes, self.nodes)
        directed = sp.csr_array((self.edge_weight.astype(float), tuple(self.edge_index)), shape)
        return directed.maximum(directed.T).multiply(self.adjacency).tocsr()

    @cached_property
    def hidden_degrees(self) -> np.ndarray | None:
        if self.hidden_edge_index is None:
            return None
        return from_edge_index(self.hidden_edge_index, self.nodes).sum(axis=1)

    def positions(self, count: int) -> np.ndarray:
        """[nodes, count] Laplacian positions, computed once for each `count`."""
        if count not in self._positions:
            self._positions[count] = laplacian_positions(self.edge_index, self.nodes, count)
        return self._positions[count]

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.values.shape).encode())
        for value in (getattr(self, f.name) for f in fields(self) if f.init):
            content = value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
            digest.update(content)
        return digest.hexdigest()


@dataclass(kw_only=True)
class Labelled(Graph):
    """A graph whose nodes have classes. `values` is [nodes, features]."""

    labels: np.ndarray  # classes from 0; -1 for none
    standardise: bool = False

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or self.labels.shape != self.values.shape[:1]:
            shapes = f"{list(self.values.shape)} and {list(self.labels.shape)}"
            raise InputError(f"x must be [nodes, features] and y [nodes], but they are {shapes}.")
        super().__post_init__()


@dataclass(kw_only=True)
class Series(Graph):
    """A graph with a time series at each node. `values` is [nodes, steps, channels]."""

    times: np.ndarray | None = None  # datetime64, in UTC
    window: int = 24
    horizon: int = 6
    weekdays: bool = True
    cuts: tuple[int, int] | None = None  # by default after 70% and 80% of the steps

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.times is None:
            return
        steps = np.unique(np.diff(self.times))
        if len(steps) > 1 and steps.min() >= np.timedelta64(28, "D"):  # months differ in length
            steps = np.unique(np.diff(self.times.astype("datetime64[M]")))
        if (
            len(self.times) != self.values.shape[1]
            or len(steps) > 1
            or (steps.astype(int) <= 0).any()
        ):
            raise InputError(
                "A series needs one time for each step, rising evenly. Add empty rows for gaps."
            )

    @property
    def parts(self) -> list[tuple[int, int]]:
        """The first step and the end of the training, validation and test periods."""
        steps = self.values.shape[1]
        val, test = self.cuts or (steps * 7 // 10, steps * 8 // 10)
        return [(0, val), (val, test), (test, steps)]
