"""Paired differences between two methods, with intervals over seeds and test entities."""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t

ERROR_RATE = 0.05
_FEWEST_GROUPS = 5


class Scores(NamedTuple):
    """One method's scores, by seed. Sums and multiples of these are scores too."""

    values: np.ndarray  # [seeds]
    influence: np.ndarray  # [seeds, groups of entities]


def difference(
    ours: Scores, theirs: Scores, direction: int, comparisons: int, telling: int | None = None
) -> dict[str, Any]:
    """The mean difference, its interval, and a verdict.

    The intervals of `comparisons` differences hold together with probability 1 - ERROR_RATE or
    more (Bonferroni). Each source of noise gets its own t quantile (Banerjee, 1961), which stays
    valid with very few seeds, where pooled degrees of freedom do not. `telling` counts the groups
    that the variance rests on, if not all.
    """
    gaps, pulls = ours.values - theirs.values, ours.influence - theirs.influence
    (seeds, groups), mean = pulls.shape, float(gaps.mean())
    telling = groups if telling is None else telling
    if seeds < 2 or telling < _FEWEST_GROUPS:
        return {"difference": mean, "low": None, "high": None, "verdict": "too few to tell"}
    by_seeds = gaps.var(ddof=1) / seeds
    # What one seed happens to do on one entity is already in the spread over seeds.
    by_entities = (pulls.mean(0) ** 2 - pulls.var(0, ddof=1) / seeds).sum()
    by_entities *= telling / (telling - 1)
    quantiles = t.isf(ERROR_RATE / comparisons / 2, [seeds - 1, telling - 1])
    margin = float(np.sqrt(quantiles**2 @ [by_seeds, max(by_entities, 0)]))
    verdict = "no clear difference"
    if abs(mean) > margin + 1e-9:
        verdict = "better" if direction * mean > 0 else "worse"
    return {"difference": mean, "low": mean - margin, "high": mean + margin, "verdict": verdict}
