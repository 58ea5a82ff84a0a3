"""Breaks in how many rows a table gets: too few, none, or none from some parents."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rdl_pemix.data.tables import Database, Link, Table
from rdl_pemix.data.times import DAY, NEVER
from rdl_pemix.missingness.feeds.breaks import Break, Trace
from rdl_pemix.missingness.feeds.spells import MATERIAL, best_stretch

_YEAR = 364  # days, in whole weeks
_MOST_DAYS = 12 * _YEAR
_LENGTHS = (2, 3, 5, 7, 10, 14, 21, 28, 42, 56, 84, 126, 182, 273, 364)
_BASE_DAYS = 28, 91  # the fewest and the most before a stretch that show its usual rate
_HIGHEST_RATIO = 0.75  # to the usual rows, and to the worst of the earlier stretches
_WORST = 0.03  # the share of earlier stretches that may be holidays, or breaks themselves
_EVIDENCE = 15  # a log likelihood ratio
_BATCH_EVIDENCE = 4  # the same, if the rows that come together count as one
_HOLIDAY = 5  # days, for which a table may be thin and recover
_FEWEST_EXPECTED = 20
_SEASON_SLACK = 10  # days by which a season may move
_EARLIER_STRETCHES = 8
_LEAST_SILENT = 0.15
_SILENCE_SLACK = 0.08


class Volume:
    """Some `rows` of a dated table, oldest first, in each day before a `horizon`.

    They are trusted until `suspect_from`.
    """

    def __init__(
        self, database: Database, table: Table, rows: np.ndarray, horizon: int, suspect_from: int
    ) -> None:
        self._table = table
        self._horizon = horizon
        self._rows = rows[table.known_from[rows] >= horizon - _MOST_DAYS * DAY]
        self._rows = self._rows if len(self._rows) else rows[-1:]
        ages = (horizon - 1 - table.known_from[self._rows]) // DAY
        self._counts = np.bincount(ages)[::-1]
        self._totals = np.append(0, self._counts.cumsum())  # and so the first row of each day
        self._days = len(self._counts)
        self._first = max(self._days - (horizon - suspect_from) // DAY - 1, 0)  # that is suspect
        trusted = self._counts[max(self._first - _YEAR, 0) : max(self._first, 7)]
        # Against the same weekday, so that neither weekends nor growth count as batches.
        noise = np.mean((trusted[7:] - trusted[:-7]) ** 2) / 2 if len(trusted) > 7 else 0
        self._least_evidence = max(_EVIDENCE, _BATCH_EVIDENCE * noise / max(trusted.mean(), 1e-9))
        self._links = [link for link in database.links if link.child == table.name]

    def lost_rows(self) -> Break | None:
        """The clearest stretch with too few rows, from all parents or from some."""
        stretches = [stretch for length in _LENGTHS for stretch in self._thin_stretches(length)]
        if not stretches:
            return self._silent_parents()
        # An older break must not hide one that goes on.
        _, start, length, expected = max(
            stretches, key=lambda each: (each[1] + each[2] >= self._days - 7, each[0])
        )
        rate = expected / length
        seen = (self._totals[start + length] - self._totals[start]) / length
        low = max(start - length, self._first)
        gains = (rate + seen) / 2 * self._weekday_weights()[low:] - self._counts[low:]
        start, end = (low + place for place in best_stretch(gains))
        # One late batch is no sign that a thin feed has recovered.
        if self._days - end <= max(2, (end - start) / 10 if seen else 0):
            end = self._days
        if end == start:
            return self._silent_parents()
        seen = (self._totals[end] - self._totals[start]) / (end - start)
        if end < self._days and end - start < _HOLIDAY and (seen or self._has_rested(end - start)):
            return self._silent_parents()
        found = self._break(start, end, max(1 - seen / rate, 0), rate)
        last = int(self._table.known_from[self._rows[-1]])
        if end == self._days and last < found.since + max(DAY, (self._horizon - found.since) / 2):
            return replace(found, kind="stopped", since=last + 1, share=1.0)
        start += (end - start) // 4  # since its first day is not sure, and one row ends a silence
        silences = [(self._silence(link, start, end, found.share), link) for link in self._links]
        share, link = max(silences, key=lambda pair: pair[0], default=(0, None))
        is_by_parent = link and found.share < 0.95 and share > 0.4 * found.share
        return replace(found, column=link.column) if link and is_by_parent else found

    def _thin_stretches(self, length: int) -> Iterator[tuple[float, int, int, float]]:
        """By each way to expect rows: the evidence, start, length and expected rows of the best."""
        totals = self._totals
        base = int(np.clip(length, *_BASE_DAYS))
        starts = np.arange(base, self._days - length + 1)
        if not (starts >= self._first).any():
            return
        seen = totals[starts + length] - totals[starts]

        def rate(days: int | np.ndarray, back: int = 0) -> np.ndarray:
            ends = (starts - back).clip(1)
            return (totals[ends] - totals[(ends - days).clip(0)]) / np.minimum(ends, days)

        # The end of a peak is no loss of rows.
        recent = length * np.minimum(rate(base), 1.25 * rate(_YEAR))
        shared = (starts - _YEAR).clip(1, _YEAR)
        growth = rate(shared) / rate(shared, _YEAR).clip(1e-9)
        seasonal = length * rate(length, _YEAR - length) * growth.clip(max=1)
        for expected in recent, np.where(starts > _YEAR + _BASE_DAYS[1], seasonal, 0):
            ratios = (seen + 1) / (expected + 1)
            is_telling = expected >= _FEWEST_EXPECTED
            earlier = ratios[is_telling & (starts + length <= self._first)][-3 * _YEAR :]
            worst = np.quantile(earlier, _WORST) if len(earlier) else 1.0
            evidence = expected - seen + seen * np.log(ratios)
            is_thin = is_telling & (starts >= self._first) & (evidence > self._least_evidence)
            is_thin &= ratios < _HIGHEST_RATIO * min(worst, 1)
            is_thin &= (1 - ratios) * length > MATERIAL * (self._days - starts)
            for place in np.flatnonzero(is_thin)[np.argsort(-evidence[is_thin])][:1]:
                last_year = ratios[max(place - _YEAR - _SEASON_SLACK, 0) :][: 2 * _SEASON_SLACK]
                is_season = place > _YEAR - _SEASON_SLACK and (
                    ratios[place] > _HIGHEST_RATIO * last_year.min()
                )
                if not is_season and (expected is not recent or self._is_sudden(starts[place])):
                    yield evidence[place], int(starts[place]), length, expected[place]

    def _weekday_weights(self) -> np.ndarray:
        """Each day's usual rows beside the mean, so that a weekend is not taken for a break."""
        if self._first < _BASE_DAYS[0]:
            return np.ones(self._days)
        weekdays = np.arange(self._days) % 7
        usual = np.bincount(weekdays[: self._first], self._counts[: self._first], 7) + 1
        return (usual / usual.mean())[weekdays]

    def _has_rested(self, days: int) -> bool:
        """Whether it had no row for nearly so many `days` in the last year, as at weekends."""
        busy = np.flatnonzero(self._counts[max(self._first - _YEAR, 0) : self._first])
        return bool(np.diff(busy).max(initial=0) >= days - 1)

    def _is_sudden(self, start: int) -> bool:
        """Whether the rate fell within a week near that day. A decline comes by degrees."""
        days = np.arange(max(start - 28, 14), min(start + 28, self._days - 1))
        ends = (days + 7).clip(max=self._days)
        after = (self._totals[ends] - self._totals[days]) / (ends - days)
        before = (self._totals[days] - self._totals[days - 14]) / 14
        return bool((after < _HIGHEST_RATIO * before).any())

    def _silent_parents(self) -> Break | None:
        """Up to the horizon, where they send too few of the rows to show in the table's count."""
        found = []
        for length in _LENGTHS[2::2]:
            start = self._days - length
            if start < max(self._first, _BASE_DAYS[0]):
                break
            for link in self._links:
                share = self._silence(link, start, self._days, 0)
                if share > _LEAST_SILENT:
                    found.append((round(share, 1), start, share, link.column))
        if not found:
            return None
        _, start, share, key = max(found, key=lambda each: (each[0], -each[1]))
        return replace(self._break(start, self._days, share, 0), column=key)

    def _silence(self, link: Link, start: int, end: int, thinning: float) -> float:
        """The share of the usual rows whose parents sent none between two days, beyond that in any
        earlier stretch that had lost a share of its rows to `thinning`."""
        step = 7 * -((start - end) // 7)
        cycle = _YEAR if self._first > 3 * _YEAR else step  # in the same season, if years are there
        latest = start - cycle * -((self._first - end) // cycle)
        earlier = [*range(latest, 0, -cycle)[:_EARLIER_STRETCHES], start - _YEAR]
        shares = [
            self._silent_share(link, day, day + end - start, thinning)
            for day in earlier
            if _BASE_DAYS[0] <= day <= self._first - (end - start)
        ]
        now = self._silent_share(link, start, end, 0)
        usual = np.nanmax(shares) if np.isfinite(shares).sum() > 1 else 1
        parents = len(np.unique(link.parent_rows[self._rows[: self._totals[start]][-1000:]]))
        slack = max(_SILENCE_SLACK, 3 * np.sqrt(usual * (1 - usual) / max(parents, 1)))
        return float((now - usual) / (1 - usual)) if now > usual + slack else 0.0

    def _silent_share(self, link: Link, start: int, end: int, thinning: float) -> float:
        first, middle, last = self._totals[[max(start - _BASE_DAYS[0], 0), start, end]]
        first = min(first, max(middle - 10 * _FEWEST_EXPECTED, 0))
        before = link.parent_rows[self._rows[first:middle]]
        during = link.parent_rows[self._rows[middle:last]]
        before = before[before >= 0]
        if len(before) < 5 * _FEWEST_EXPECTED:
            return np.nan
        during = during[np.random.default_rng(0).random(len(during)) >= thinning]
        return float(1 - np.isin(before, during).mean())

    def _break(self, start: int, end: int, share: float, rate: float) -> Break:
        days = self._horizon - DAY * np.arange(self._days, 0, -1)
        since = int(days[start])
        until = NEVER if end == self._days else int(days[end])
        trace = Trace.of("rows a day", days + DAY - 1, self._counts, since, is_rate=True)
        return Break(self._table.name, None, "rows", since, until, share, rate, trace=trace)
