"""When a table's rows were being recorded, judged by the table's own rate."""

from typing import NamedTuple

import numpy as np

from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import DAY, NEVER

_NEARBY_DAYS = 30  # with rows, on each side of a pause
_FEWEST_DAYS = 10
_TIMES_THE_USUAL = 4
_STRAY_SHARE = 0.02  # of the rows that their span would hold at the usual rate
_YEAR_DAYS = 365
_HOLIDAY = 15 * DAY  # a shorter gap counts only if a whole window fits into it


class Recording(NamedTuple):
    """In seconds. Stray rows, such as one with a mistyped year, lie outside `first` to `last`."""

    first: int
    last: int
    usual_pause: int  # the longest of the recent ones, so a silence that proves nothing
    gaps: list[tuple[int, int]]  # the last row before each, and the first after it

    def covers(self, starts: np.ndarray, window: int) -> np.ndarray:
        """Whether at least nine tenths of each window lie in a time of recording."""
        ends = starts + window
        lost = (self.first - self.usual_pause - starts).clip(0, window)
        lost += (ends - self.last - self.usual_pause).clip(0, window)
        for start, end in self.gaps:
            if end - start > min(window, _HOLIDAY):
                lost += (ends.clip(max=end) - starts.clip(min=start)).clip(0)
        return (lost <= window / 10) & (starts < self.last) & (ends >= self.first)


def recording_of(table: Table, written_at: float) -> Recording:
    """Of a `table` with dated rows. Those dated after it was `written_at` are merely planned."""
    return table.memo.get(("recording", written_at), lambda: _recording(table, written_at))


def _recording(table: Table, written_at: float) -> Recording:
    times = table.known_from[table.known_from <= written_at + DAY]
    if not len(times):
        times = table.known_from.min(initial=NEVER, keepdims=True)
    days, counts = np.unique(times // DAY, return_counts=True)
    start = len(days) - _count_before_strays(-days[::-1], counts[::-1])
    days = days[start : _count_before_strays(days, counts)]
    times = times[(times // DAY >= days[0]) & (times // DAY <= days[-1])]
    pauses = np.diff(days)
    gaps = [
        (int(times[times < (day + 1) * DAY].max()), int(times[times >= (day + 1) * DAY].min()))
        for place, day in enumerate(days[:-1])
        if _is_gap(days, pauses, place)
    ]
    usual_pause = _usual(pauses[-_NEARBY_DAYS:]) * DAY
    return Recording(int(times.min()), int(times.max()), usual_pause, gaps)


def _count_before_strays(days: np.ndarray, counts: np.ndarray) -> int:
    """How many of the sorted `days` precede a long silence that hardly any row follows."""
    pauses = np.diff(days)
    later = counts.sum() - counts.cumsum()
    for place in np.flatnonzero(later[:-1] <= max(_STRAY_SHARE * counts.sum(), 1)).tolist():
        first = max(place - _NEARBY_DAYS, 0)
        if place < _FEWEST_DAYS or pauses[place] <= _TIMES_THE_USUAL * _usual(pauses[first:place]):
            continue
        rate = counts[first:place].sum() / (days[place] - days[first])
        # Up to the median later row, so that one stray does not condemn the real rows before it.
        middle = place + 1 + np.searchsorted(counts[place + 1 :].cumsum(), later[place] / 2)
        if later[place] < _STRAY_SHARE * rate * (days[middle] - days[place]):
            return place + 1
    return len(days)


def _is_gap(days: np.ndarray, pauses: np.ndarray, place: int) -> bool:
    """Whether a pause is far longer than those around it, and is no season."""
    if pauses[place] <= _TIMES_THE_USUAL:
        return False
    around = np.append(pauses[:place][-_NEARBY_DAYS:], pauses[place + 1 :][:_NEARBY_DAYS])
    if len(around) < _FEWEST_DAYS or pauses[place] <= _TIMES_THE_USUAL * _usual(around):
        return False
    if pauses[place] >= _YEAR_DAYS:
        return True
    for shift in (-_YEAR_DAYS, _YEAR_DAYS):
        shared = days[1:].clip(max=days[place + 1] + shift) - days[:-1].clip(days[place] + shift)
        if shared.max() >= pauses[place] / 2:
            return False
    return True


def _usual(pauses: np.ndarray) -> int:
    """The second longest, in days, so that one gap does not hide another."""
    return int(np.sort(pauses)[-2:][0]) if len(pauses) else 1
