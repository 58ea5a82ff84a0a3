"""The co-missingness ratio (Chialà et al., appendix B.1), with its range under chance."""

from typing import NamedTuple

import numpy as np

_PERMUTATIONS = 199
_CLEAR_DEVIATIONS = 4  # an audit looks at many columns, so 95% would raise false alarms
_CLEAR_RATIO = 1.05


class CoMissingness(NamedTuple):
    ratio: float
    low: float  # the central 95% of the ratios of shuffled masks
    high: float
    clustered: bool


def within_groups(sizes: np.ndarray, missing: np.ndarray) -> CoMissingness | None:
    """The ratio on the graph that joins every two rows of a group.

    It is the share of edges with both ends missing, over the squared share of missing rows.
    None if there is no edge, or nothing to shuffle.
    """
    rows, holes = int(sizes.sum()), int(missing.sum())
    pairs = (sizes * (sizes - 1.0)).sum()
    if not pairs or not 1 < holes < rows:
        return None

    def ratio(counts: np.ndarray) -> np.ndarray:
        return (counts * (counts - 1.0)).sum(-1) / pairs / (holes / rows) ** 2

    # Shuffling the mask over the rows deals the holes to the groups hypergeometrically.
    dealt = np.random.default_rng(0).multivariate_hypergeometric(sizes, holes, _PERMUTATIONS)
    observed, chance = float(ratio(missing)), ratio(dealt)
    low, high = np.quantile(chance, [0.025, 0.975])
    # Holes nearly everywhere leave little room above 1, so the margin shrinks with them.
    margin = (_CLEAR_RATIO - 1) * (1 - holes / rows)
    bar = max(chance.max(), chance.mean() + max(_CLEAR_DEVIATIONS * chance.std(), margin))
    return CoMissingness(observed, float(low), float(high), bool(observed > bar))
