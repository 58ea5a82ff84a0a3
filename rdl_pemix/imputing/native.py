"""Telling an outage from the NULLs that a column always had, from the table alone."""

from typing import Self

import numpy as np
from scipy.special import expit, logit

from rdl_pemix.data.manifests import Strict
from rdl_pemix.data.tables import Table
from rdl_pemix.data.visibility import count_visible

_KNOTS = 32
_USUAL_ROWS = 300
_RECENT_ROWS = 200
_ORDINARY_DRIFT = 0.1
_RARE = 0.02


class NativeNulls(Strict):
    """One column's NULLs as training saw them."""

    usual: float  # their share in the last rows before the cut
    knots: list[int]  # times up to the cut, which is the last
    shares: list[float]  # their share in all rows known before each of those

    @classmethod
    def fit(cls, table: Table, null: np.ndarray, cut: int) -> Self:
        rows = table.known_before(cut)
        times = table.known_from[rows]
        knots = np.append(np.unique(times[:: len(rows) // _KNOTS + 1]) + 1, cut)
        shares = _shares_before(times, null[rows], knots)
        usual = null[rows[-_USUAL_ROWS:]].mean()
        return cls(usual=usual, knots=knots.tolist(), shares=shares.tolist())

    def outage_rate(self, table: Table, null: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        """For each NULL cell, the share of this column's values that were being lost by then.

        It is 0 for other cells, and in the data that were fitted on. Each row is judged by itself
        and by the rows before its horizon.
        """
        rate = np.zeros(len(table))
        if table.time is not None:
            late = table.time >= self.knots[-1]
            order = table.time_order()
            times = table.time[order]
            nulls = null[order]
            then = np.array(self.shares)
            now = _shares_before(times, nulls, np.array(self.knots))
            excess = np.append(0, _excess(now, then, count_visible(times, np.array(self.knots))))
            rate = excess[np.searchsorted(self.knots, horizons, side="right")]
            end = count_visible(times, horizons[late])
            start = (end - _RECENT_ROWS).clip(count_visible(times, self.knots[-1]))
            totals = np.append(0, nulls.cumsum())
            own = horizons[late] <= table.time[late]
            count = end - start + own
            rate[late] = _excess(
                (totals[end] - totals[start] + own) / count,
                self.usual,
                1 / (1 / count + 1 / _USUAL_ROWS),
            )
        # In a column that had none, even one NULL is news. In any other, a rare one may mean much.
        return np.where(null, np.maximum(rate, _RARE * (not self.shares[-1])), 0)


def native_chance(chance: np.ndarray, fitted_share: float, usual: float) -> np.ndarray:
    """A model's `chance` of a native NULL, moved from the share it was fitted on to the usual."""
    odds = np.clip([fitted_share, usual], 1e-3, 1 - 1e-3)
    return expit(logit(chance.clip(1e-3, 1 - 1e-3)) + logit(odds[1]) - logit(odds[0]))


def is_lost(rate: np.ndarray, native_chance: np.ndarray | float) -> np.ndarray:
    """Whether a NULL is likelier a value that an outage of this `rate` took, than a native one."""
    return rate * (1 - native_chance) > native_chance


def _shares_before(times: np.ndarray, nulls: np.ndarray, knots: np.ndarray) -> np.ndarray:
    counts = count_visible(times, knots)
    return np.append(0, nulls.cumsum())[counts] / counts.clip(1)


def _excess(now: np.ndarray, then: np.ndarray | float, rows: np.ndarray) -> np.ndarray:
    """The share of the values that are gone, where that is beyond chance and ordinary drift."""
    rate = (now - then) / np.maximum(1 - then, 1e-9)
    clear = now - then > 3 * np.sqrt(then * (1 - then) / np.maximum(rows, 1))
    return np.where(clear & (rate > _ORDINARY_DRIFT), rate, 0)
