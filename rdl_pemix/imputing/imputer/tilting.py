"""Weighing hidden cells like the real NULLs, when those seem to be the high or the low values.

The NULLs' own values are unknown, but their estimates follow those values. So cells are weighted by
exp(tilt * normal score of the value), with the tilt that gives both kinds the same mean estimate.
"""

import numpy as np

_TILTS = np.linspace(-2, 2, 41)
_SURE = 2  # standard errors
_LEAST_SHARE = 0.1  # of the cells, which the weighted ones must still be worth


def find_tilt(values: np.ndarray, estimates: np.ndarray, of_gaps: np.ndarray) -> float:
    """From the hidden cells' `values` and `estimates`, and the estimates of real gaps, all as
    normal scores. 0 unless the estimates differ beyond chance."""
    if min(len(values), len(of_gaps)) < 2:
        return 0
    doubt = np.sqrt(estimates.var() / len(estimates) + of_gaps.var() / len(of_gaps))
    if abs(of_gaps.mean() - estimates.mean()) <= _SURE * doubt:
        return 0
    weights = np.exp(_TILTS[:, None] * values)
    weights /= weights.sum(1, keepdims=True)
    misses = np.abs(weights @ estimates - of_gaps.mean())
    enough = 1 / (weights**2).sum(1) >= _LEAST_SHARE * len(values)
    return float(_TILTS[np.where(enough, misses, np.inf).argmin()])
