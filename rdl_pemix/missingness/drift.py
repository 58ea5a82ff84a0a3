"""The test of drift, and which of a column's NULLs an outage made."""

import numpy as np
from scipy.special import expit, logit

from rdl_pemix.data.columns import USUAL_ROWS, Profile, null_shares_before
from rdl_pemix.data.tables import Table
from rdl_pemix.data.visibility import count_visible

_ORDINARY_DRIFT = 0.1
_STANDARD_ERRORS = 3
_RECENT_ROWS = 200
_RARE = 0.02


def excess_share(
    now: np.ndarray | float, then: np.ndarray | float, rows: np.ndarray | float
) -> np.ndarray:
    """The one test of drift. A share of some rows was `then`, and is `now` in a sample of `rows`.

    Returns the part of the other rows that it has taken, or 0 if that is within chance or ordinary
    drift.

    >>> excess_share(np.array([0.6, 0.22]), 0.2, 1000).round(2)
    array([0.5, 0. ])
    """
    taken = (now - then) / np.maximum(1 - then, 1e-9)
    is_clear = now - then > _STANDARD_ERRORS * np.sqrt(then * (1 - then) / np.maximum(rows, 1))
    return np.where(is_clear & (taken > _ORDINARY_DRIFT), taken, 0)


def outage_rates(
    profile: Profile, table: Table, null: np.ndarray, horizons: np.ndarray
) -> np.ndarray:
    """For each NULL cell of a column, the share of its values that were being lost by then.

    It is 0 for other cells, and in the data that were fitted on. Each row is judged by itself and
    by the rows before its horizon.
    """
    rates = np.zeros(len(table))
    if table.time is not None:
        order = table.time_order()
        times = table.time[order]
        nulls = null[order]

        # Before the cut, against the share that the same rows had in training.
        knots = np.array(profile.knots)
        shares = null_shares_before(times, nulls, knots)
        excess = excess_share(shares, np.array(profile.shares), count_visible(times, knots))
        rates = np.append(0, excess)[np.searchsorted(knots, horizons, side="right")]

        # After it, the latest rows against the usual share.
        late = table.time >= knots[-1]
        end = count_visible(times, horizons[late])
        start = (end - _RECENT_ROWS).clip(count_visible(times, knots[-1]))
        totals = np.append(0, nulls.cumsum())
        itself = horizons[late] <= table.time[late]
        count = end - start + itself
        share = (totals[end] - totals[start] + itself) / count
        rates[late] = excess_share(share, profile.null_share, 1 / (1 / count + 1 / USUAL_ROWS))
    elif (fitted := table.known_from < profile.knots[-1]).any():
        rates[:] = excess_share(null[fitted].mean(), profile.shares[-1], fitted.sum())
    if not profile.shares[-1]:  # in a column that had none, even one NULL is news
        rates = np.maximum(rates, _RARE)
    return np.where(null, rates, 0)


def native_chance(chance: np.ndarray, fitted_share: float, usual: float) -> np.ndarray:
    """A model's `chance` of a native NULL, moved from the share it was fitted on to the usual."""
    odds = np.clip([fitted_share, usual], 1e-3, 1 - 1e-3)
    return expit(logit(chance.clip(1e-3, 1 - 1e-3)) + logit(odds[1]) - logit(odds[0]))


def is_lost(rate: np.ndarray, native_chance: np.ndarray | float) -> np.ndarray:
    """Whether a NULL is likelier a value that an outage of this `rate` took, than a native one."""
    return rate * (1 - native_chance) > native_chance
