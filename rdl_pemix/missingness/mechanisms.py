"""The mechanisms by name. Each draws a [nodes, columns] mask from a `Setting`, at a given rate.

The uniform ones look at neither the graph nor the data. Those of Ferrini et al. (2026) depend on
the labels or on the hidden values. In Recursive Transmission (Chialà et al., section 3.2), each
column loses one compact region. The mechanisms of GAMM are in `gamm`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from rdl_pemix.data.laplacian import from_edge_index
from rdl_pemix.errors import InputError, require_known, warn
from rdl_pemix.missingness import gamm
from rdl_pemix.missingness.neighbourhoods import ByEdges, Setting, budget, spare_one_in_each_column


def missing_mask(
    mechanism: str,
    x: Any,
    edge_index: Any,
    rate: float,
    *,
    seed: int = 0,
    y: Any = None,
    strength: float = 1.0,
    hops: int = 1,
    hidden_edges: Any = None,
) -> np.ndarray:
    """Draw the entries that a missingness mechanism removes from a graph's features.

    Args:
        mechanism: "u-mcar", "u-mcar-fixed", "s-mcar", "rt", "ld-mcar", "fd-mnar" or "cd-mnar"; or
            of GAMM, "mcar", or "a", "s", "n" or "g" followed by "-mar" or "-mnar".
        x: The features, as an array or a CPU tensor of shape [nodes, columns].
        edge_index: The edges, as integers of shape [2, edges]. Their direction is not read.
        rate: The share of entries to remove, from 0 to 1.
        seed: One seed gives one mask.
        y: An integer class for each node, or -1 for none. "ld-mcar" and "cd-mnar" need it.
        strength: For GAMM, how strongly an entry's score decides whether it vanishes.
        hops: For GAMM, the number of edges within which nodes count as neighbours.
        hidden_edges: For GAMM, edges that nobody observes, in the form of `edge_index`. "s-mnar"
            and "g-mnar" need them.

    Returns:
        A boolean array like `x`, True where the mechanism removes a value.

    Example:
        >>> import numpy as np
        >>> import rdl_pemix
        >>> path = [[0, 1, 2], [1, 2, 3]]
        >>> mask = rdl_pemix.missing_mask("rt", np.ones((4, 3)), path, 0.5)
        >>> mask.shape, int(mask.sum())
        ((4, 3), 6)
    """
    features = np.asarray(x, dtype=float)
    if features.ndim != 2 or not features.size:
        raise InputError(f"x must have the shape [nodes, columns], not {list(features.shape)}.")
    labels = None if y is None else np.asarray(y).ravel()
    neighbours = ByEdges(from_edge_index(edge_index, len(features)), hops)
    hidden_degrees = None
    if hidden_edges is not None:
        hidden_degrees = ByEdges(from_edge_index(hidden_edges, len(features)), hops).sizes()
    setting = Setting(
        features, neighbours, labels, hidden_degrees=hidden_degrees, strength=strength
    )
    return draw_mask(mechanism, setting, rate, seed)


def draw_mask(name: str, setting: Setting, rate: float, seed: int) -> np.ndarray:
    """A boolean array like the `setting`'s features, True where the mechanism removes a value."""
    check_mechanism(name, rate)
    return MECHANISMS[name](setting, float(rate), np.random.default_rng(seed))


def check_mechanism(name: str, rate: float) -> None:
    """Refuse an unknown mechanism, or a rate outside [0, 1]."""
    require_known(name, MECHANISMS, "mechanism")
    if not 0 <= rate <= 1:
        raise InputError(f"A missing rate lies between 0 and 1, but one is {rate:g}.")


class Outage(ABC):
    """Recursive Transmission along the edges of a graph, from the sources that `start` gives."""

    def __init__(self, graph: sp.csr_array, rng: np.random.Generator) -> None:
        self.graph = graph
        self.rng = rng

    @abstractmethod
    def start(self, total: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sources of one column's region, and the part of `total` `rows` that each takes."""

    def regions(self, rows: np.ndarray, columns: int, rate: float) -> np.ndarray:
        """Exactly ⌊rate * cells⌋ of the cells of `rows`. Regions also grow through other nodes."""
        from rdl_pemix.missingness.growth import grow

        share, extra = divmod(budget(rate, len(rows) * columns), columns)
        budgets = share + self.rng.permutation(np.arange(columns) < extra)
        counted = np.isin(np.arange(self.graph.shape[0]), rows)
        mask = np.zeros((columns, len(rows)), bool)
        for column, total in enumerate(budgets):
            sources, quotas = self.start(total, rows)
            ranks = self.rng.permutation(len(counted))
            taken = grow(self.graph.indptr, self.graph.indices, sources, quotas, ranks, counted)
            mask[column] = taken[rows]
        return mask.T

    def _one_of_each(self, component: np.ndarray) -> np.ndarray:
        """A random node of each component, given the `component` of each node."""
        shuffled = self.rng.permutation(len(component))
        return shuffled[np.unique(component[shuffled], return_index=True)[1]]


class _InEachComponent(Outage):
    """From one source in each component, which all columns share."""

    def __init__(self, graph: sp.csr_array, rng: np.random.Generator) -> None:
        super().__init__(graph, rng)
        _, self._component = connected_components(graph, directed=False)

    @cached_property
    def _sources(self) -> np.ndarray:
        return self._one_of_each(self._component)

    def start(self, total: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Components share the `total` by size, then by largest remainder, with random ties."""
        sizes = np.bincount(self._component[rows], minlength=len(self._sources))
        quotas, remainders = np.divmod(total * sizes, sizes.sum())
        order = np.lexsort((self.rng.random(len(sizes)), -remainders))
        quotas[order[: total - quotas.sum()]] += 1
        return self._sources, quotas


def _recursive_transmission(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    assert isinstance(setting.neighbours, ByEdges)
    nodes, columns = setting.features.shape
    outage = _InEachComponent(setting.neighbours.adjacency, rng)
    return outage.regions(np.arange(nodes), columns, rate)


def _u_mcar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Each cell vanishes independently."""
    mask = rng.random(setting.features.shape) < rate
    if setting.keep_one:
        spare_one_in_each_column(mask, rng)
    return mask


def _u_mcar_fixed(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Exactly ⌊rate * cells⌋ cells vanish, chosen uniformly."""
    cells = setting.features.size
    return rng.permutation(np.arange(cells) < budget(rate, cells)).reshape(setting.features.shape)


def _s_mcar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Whole rows vanish, at the same rate in each group."""
    mask = np.zeros(setting.features.shape, bool)
    groups = np.zeros(len(mask)) if setting.groups is None else setting.groups
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        mask[rng.choice(rows, round(rate * len(rows)), replace=False)] = True
    return mask


def _ld_mcar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Blanks the columns that say most about the labels."""
    from sklearn.feature_selection import mutual_info_classif

    features, labels = _labelled(setting, "ld-mcar")
    information = mutual_info_classif(features, labels, random_state=int(rng.integers(2**31)))
    mask = np.zeros(setting.features.shape, bool)
    mask[:, np.argsort(-information, kind="stable")[: round(rate * len(information))]] = True
    if setting.keep_one:
        spare_one_in_each_column(mask.T, rng)
    return mask


def _fd_mnar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Values from a column's 0.9 quantile upwards vanish more often."""
    observed = ~np.isnan(setting.features)
    top = np.nanquantile(np.where(observed.any(0), setting.features, 0), 0.9, axis=0)
    flagged = setting.features >= top
    mask = _favouring(flagged, flagged.sum(0) / observed.sum(0).clip(1), 0.95 / 0.65, rate, rng)
    if setting.keep_one:
        spare_one_in_each_column(mask, rng)
    return mask


def _cd_mnar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """The values by which a small tree recognises class 1 vanish twice as often."""
    from sklearn.tree import DecisionTreeClassifier

    features, labels = _labelled(setting, "cd-mnar")
    tree = DecisionTreeClassifier(max_depth=2, random_state=0).fit(features, labels == 1)
    features = _mean_filled(setting.features)
    rows, steps = tree.decision_path(features).nonzero()
    tested = tree.tree_.feature[steps]
    decisive = tree.predict(features)[rows] & (tested >= 0)  # a leaf tests no column
    flagged = np.zeros(features.shape, bool)
    flagged[rows[decisive], tested[decisive]] = True
    if not flagged.any():
        warn("cd-mnar finds no rule that recognises class 1, so its mask is uniform.")
    return _favouring(flagged, flagged[~np.isnan(setting.features)].mean(), 2, rate, rng)


def _favouring(
    flagged: np.ndarray, share: np.ndarray, ratio: float, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Flagged cells vanish `ratio` times as often as others, or always, at an overall `rate`."""
    high = np.minimum(1, ratio * rate / (1 - share + ratio * share))
    # Where the flagged cells are used up, the others make up the rate.
    low = (rate - share * high) / np.maximum(1 - share, 1e-12)
    return rng.random(flagged.shape) < np.where(flagged, high, low)


def _mean_filled(features: np.ndarray) -> np.ndarray:
    observed = ~np.isnan(features)
    return np.where(observed, features, np.nansum(features, 0) / observed.sum(0).clip(1))


def _labelled(setting: Setting, name: str) -> tuple[np.ndarray, np.ndarray]:
    labels = setting.labels
    if labels is None or len(labels) != len(setting.features) or labels.dtype.kind not in "biu":
        raise InputError(f"{name} needs class labels for the nodes: one integer each.")
    known = labels >= 0
    return _mean_filled(setting.features)[known], labels[known]


MECHANISMS: dict[str, Callable[[Setting, float, np.random.Generator], np.ndarray]] = {
    "u-mcar": _u_mcar,
    "u-mcar-fixed": _u_mcar_fixed,
    "s-mcar": _s_mcar,
    "rt": _recursive_transmission,
    "ld-mcar": _ld_mcar,
    "fd-mnar": _fd_mnar,
    "cd-mnar": _cd_mnar,
    "mcar": gamm.mcar,
    **{
        f"{letter}-{kind}": partial(gamm.gamm, drivers, kind == "mar")
        for letter, drivers in gamm.DRIVERS.items()
        for kind in ("mar", "mnar")
    },
}
