"""The co-missingness ratio (Chialà et al., appendix B.1), with its range under chance."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

_PERMUTATIONS = 199
_CLEAR_DEVIATIONS = 4  # an audit looks at many columns, so 95% would raise false alarms
_CLEAR_RATIO = 1.05


class _CoMissingness(NamedTuple):
    ratio: float
    low: float  # the central 95% of the ratios of shuffled masks
    high: float
    clustered: bool


def within_groups(sizes: np.ndarray, missing: np.ndarray) -> _CoMissingness | None:
    """The ratio on the graph that joins every two rows of a group.

    It is the share of edges with both ends missing, over the squared share of missing rows.
    None if there is no edge, or nothing to shuffle.
    """
    rows = int(sizes.sum())
    holes = int(missing.sum())
    pairs = (sizes * (sizes - 1.0)).sum()
    if not pairs or not 1 < holes < rows:
        return None

    def ratio(counts: np.ndarray) -> np.ndarray:
        return (counts * (counts - 1.0)).sum(-1) / pairs / (holes / rows) ** 2

    # Shuffling the mask over the rows deals the holes to the groups hypergeometrically.
    dealt = np.random.default_rng(0).multivariate_hypergeometric(sizes, holes, _PERMUTATIONS)
    observed = float(ratio(missing))
    chance = ratio(dealt)
    low, high = np.quantile(chance, [0.025, 0.975])
    # Holes nearly everywhere leave little room above 1, so the margin shrinks with them.
    margin = (_CLEAR_RATIO - 1) * (1 - holes / rows)
    bar = max(chance.max(), chance.mean() + max(_CLEAR_DEVIATIONS * chance.std(), margin))
    return _CoMissingness(observed, float(low), float(high), bool(observed > bar))


def on_graph(mask: np.ndarray, edges: np.ndarray, permutations: int = 999) -> dict[str, Any] | None:
    """The ratio of a [nodes, snapshots] mask, over all snapshots and over the partly missing ones.

    The range is that of shuffling whole rows over the nodes. None if nothing is missing.
    """
    rates = mask.mean(0)
    sources, targets = edges[:, edges[0] != edges[1]]
    if not (len(sources) and rates.any()):
        return None
    packed = np.packbits(np.pad(mask, ((0, 0), (0, -mask.shape[1] % 64))), axis=1)
    words = np.ascontiguousarray(packed).view(np.uint64)

    def both_missing(nodes: np.ndarray) -> float:
        return np.bitwise_count(words[nodes[sources]] & words[nodes[targets]]).sum() / len(sources)

    observed = both_missing(np.arange(len(mask)))
    expected = rates @ rates
    outages = (rates == 1).sum()
    rng = np.random.default_rng(0)
    chance = [both_missing(rng.permutation(len(mask))) / expected for _ in range(permutations)]
    low, high = np.quantile(chance, [0.025, 0.975]).tolist()
    partial = float((observed - outages) / (expected - outages)) if expected > outages else None
    return {"ratio": float(observed / expected), "partial_ratio": partial, "low": low, "high": high}


def observed_boundary(mask: np.ndarray, adjacency: sp.csr_array) -> np.ndarray:
    """For each column, the observed nodes beside a missing one: Proposition 2's bound on rank."""
    return ((adjacency.astype(np.float32) @ mask > 0) & ~mask).sum(0)
