"""Finding the stretch of time in which some sign is far commoner than it ever was."""

from typing import NamedTuple

import numpy as np

from rdl_pemix.data.columns import FEWEST_ROWS, USUAL_ROWS
from rdl_pemix.data.times import ALWAYS, DAY, NEVER
from rdl_pemix.missingness.drift import excess_share

_REMEMBERED = 400 * DAY  # so that last year's season counts as usual
_STILL_ON = 0.05  # of a spell's rows may follow it by chance


class Rows(NamedTuple):
    """Some rows of a table, oldest first. The `suspect` ones are not those that training saw."""

    places: np.ndarray
    times: np.ndarray
    suspect: np.ndarray

    def select(self, index: np.ndarray | slice) -> "Rows":
        return Rows(*(part[index] for part in self))

    def trusted(self, at_least: int = USUAL_ROWS) -> np.ndarray:
        """The places among these of the latest that are not suspect: a year's, or `at_least`."""
        whole = np.flatnonzero(~self.suspect)
        if len(whole) < FEWEST_ROWS:
            return whole[:0]
        recent = (self.times[whole] > self.times[whole[-1]] - _REMEMBERED).sum()
        return whole[-max(recent, at_least) :]


class Spell(NamedTuple):
    rows: slice  # among those that were searched
    since: int
    until: int
    usual: float  # the sign's share of the trusted rows
    share: float  # the part of the other rows that it has taken


def find_spell(signs: np.ndarray, rows: Rows, least: float, otherwise: float) -> Spell | None:
    """Where the `signs` take at `least` that share of the rows, beyond any earlier stretch.

    `otherwise` is their usual share, if no row can be trusted to show it.
    """
    if not signs[rows.suspect].any():
        return None
    trusted = rows.trusted()
    usual = float(signs[trusted].mean()) if len(trusted) else otherwise
    moments = np.flatnonzero(np.diff(rows.times, prepend=ALWAYS - 1))  # their order means nothing
    bounds = np.append(moments, len(signs))
    bar = usual + least * (1 - usual)
    for _ in range(2):  # the ends are sharpest halfway between the two shares
        gains = np.add.reduceat(np.where(rows.suspect, signs - bar, -1), moments)
        first, end = bounds[list(best_stretch(gains))]
        size = end - first
        if size < FEWEST_ROWS:
            return None
        now = float(signs[first:end].mean())
        bar = max((usual + now) / 2, bar)
    highest = max(usual, _highest_share(signs[rows.trusted(3 * size)], size))
    # Half of the rows, since the best of many stretches was taken.
    if excess_share(now, highest, size / 2) <= least:
        return None
    if len(signs) - end <= _STILL_ON * size:
        end = len(signs)
    return Spell(
        rows=slice(first, end),
        since=ALWAYS if first < max(FEWEST_ROWS, _STILL_ON * size) else int(rows.times[first]),
        until=NEVER if end == len(signs) else int(rows.times[end - 1]) + 1,
        usual=usual,
        share=(now - usual) / (1 - usual),
    )


def best_stretch(gains: np.ndarray) -> tuple[int, int]:
    """The start and the end of the run of `gains` with the greatest sum.

    >>> best_stretch(np.array([1, -3, 2, -1, 2, -1]))
    (2, 5)
    """
    totals = np.append(0, gains.cumsum())
    end = int((totals - np.minimum.accumulate(totals)).argmax())
    return int(end - totals[end::-1].argmin()), end


def changed_periods(times: np.ndarray, knots: np.ndarray, differs: np.ndarray) -> np.ndarray:
    """Whether each of the `times` is new, or in or beside a period that `differs` from training.

    Each period ends at one of the `knots`.
    """
    padded = np.pad(differs, 1)
    near = padded[:-2] | differs | padded[2:]
    return np.append(near, True)[np.searchsorted(knots, times, side="right")]


def _highest_share(signs: np.ndarray, size: int) -> float:
    """In any run of that `size`."""
    size = min(size, len(signs))
    totals = np.append(0, signs.cumsum())
    return float((totals[size:] - totals[:-size]).max() / size) if size else 0.0
