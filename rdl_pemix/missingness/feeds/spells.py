"""Finding the stretch of time in which some sign is far commoner than it ever was."""

from typing import NamedTuple

import numpy as np

from rdl_pemix.data.columns import FEWEST_ROWS, USUAL_ROWS
from rdl_pemix.data.times import ALWAYS, DAY, NEVER
from rdl_pemix.missingness.drift import excess_share

_REMEMBERED = 400 * DAY  # so that last year's season counts as usual
MATERIAL = 0.05  # of all that came since, which a break that is over must have spoilt
_EDGE_ROWS = 500
_MOST_SPELLS = 4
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


def find_spell(
    signs: np.ndarray, rows: Rows, least: float, otherwise: float, by_degrees: bool = False
) -> Spell | None:
    """Where the `signs` take at `least` that share of the rows, beyond any earlier stretch.

    Of several it is the latest. `otherwise` is their usual share, if no row can show it. It
    must begin suddenly, unless it may come `by_degrees`.
    """
    trusted = rows.trusted()
    usual = float(signs[trusted].mean()) if len(trusted) else otherwise
    searched = rows.suspect.copy()
    spell = None
    for _ in range(_MOST_SPELLS):
        if not signs[searched].any():
            break
        first, end = _densest(signs, rows._replace(suspect=searched), usual, least)
        if end - first < FEWEST_ROWS:
            break
        if by_degrees or _is_sudden(signs, first, end, usual):
            spell = _tested(signs, rows, slice(first, end), usual, least) or spell
        searched[:end] = False
    return spell


def _densest(signs: np.ndarray, rows: Rows, usual: float, least: float) -> tuple[int, int]:
    moments = np.flatnonzero(np.diff(rows.times, prepend=ALWAYS - 1))  # their order means nothing
    bounds = np.append(moments, len(signs))
    bar = usual + least * (1 - usual)
    for _ in range(2):  # the ends are sharpest halfway between the two shares
        gains = np.add.reduceat(np.where(rows.suspect, signs - bar, -1), moments)
        first, end = bounds[list(best_stretch(gains))]
        if end - first < FEWEST_ROWS:
            break
        bar = max((usual + signs[first:end].mean()) / 2, bar)
    return int(first), int(end)


def _is_sudden(signs: np.ndarray, first: int, end: int, usual: float) -> bool:
    edge = min(end - first, _EDGE_ROWS)
    if first < edge:
        return True
    step = signs[first : first + edge].mean() - signs[first - edge : first].mean()
    return bool(step >= (signs[first:end].mean() - usual) / 2)


def _tested(
    signs: np.ndarray, rows: Rows, stretch: slice, usual: float, least: float
) -> Spell | None:
    """The `stretch` as a spell, unless it is chance, or small and long over."""
    first, end = stretch.start, stretch.stop
    size = end - first
    now = float(signs[stretch].mean())
    trusted = rows.trusted(3 * size)
    highest = max(usual, _highest_share(signs[trusted], size))
    # Half of the rows, since the best of many stretches was taken.
    independent = size / 2 / _clustering(signs[trusted], rows.times[trusted])
    if excess_share(now, highest, independent) <= least:
        return None
    if (now - usual) * size < MATERIAL * (len(signs) - first):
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


def _clustering(signs: np.ndarray, times: np.ndarray) -> float:
    """How many rows tell as much as one would, since those of a day are alike."""
    if not len(signs) or not signs.var():
        return 1.0
    days = np.unique(times // DAY, return_inverse=True)[1]
    totals = np.bincount(days, signs - signs.mean())
    return max(float(totals @ totals / (len(signs) * signs.var())), 1.0)


def _highest_share(signs: np.ndarray, size: int) -> float:
    """In any run of that `size`."""
    size = min(size, len(signs))
    totals = np.append(0, signs.cumsum())
    return float((totals[size:] - totals[:-size]).max() / size) if size else 0.0
