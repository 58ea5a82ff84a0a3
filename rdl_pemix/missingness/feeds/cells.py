"""Breaks in one column: NULLs, a stuck value, another unit, unknown codes, an unusual range."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rdl_pemix.data.columns import FEWEST_ROWS, Column, magnitudes, period_summaries
from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import DAY, null_mask
from rdl_pemix.missingness.feeds.breaks import Break, Kind, Trace
from rdl_pemix.missingness.feeds.spells import Rows, Spell, changed_periods, find_spell

LEAST_LOST = 0.15  # of the cells, for NULLs, zeros or one number outside the usual range
_LEAST_NEW = 0.35  # likewise, for unknown values, or one that used to be rare
_LEAST_COMMON = 0.5  # likewise, for a value that was common anyway
_RARE = 0.02
_BURST = 2 * DAY  # for which a common value may take over, as when one user rates all films
_COMMON = 0.2
_ORDINARY_NOVELTY = 0.2  # a year, or an id, leaves its past behind all the time
_LATEST_ROWS = 1000
_SUMMARY_SLACK = 0.3, 0.1  # of a period's mean score, and of the share of its commonest value
_NULL_SLACK = 0.07
_SMALLEST_FACTOR = 1.5
_UNIT_SLACK = 0.05
_ROUND_FACTORS = np.log([10.0**power for power in range(1, 10)] + [60, 3600])
_EDGE_ROWS = 500
_BLOCKS = 200


def column_breaks(table: Table, column: Column, rows: Rows) -> Iterator[Break]:
    """In some `rows` of a table, of which those after training are suspect."""
    where = f"{table.name}.{column.name}"
    profile = column.profile
    cells = table.column(column.name).take(rows.places)
    nulls = null_mask(cells)
    has_values = column.kind in ("numerical", "categorical")
    scores = column.scores(cells, where) if has_values else np.where(nulls, np.nan, 0)
    if profile.counts:
        rows = rows._replace(suspect=_changed(column, rows.times, scores))
        watched = np.ones(len(nulls), bool)
    else:  # a model of an earlier release, which knows only how its last rows were
        watched = np.arange(len(nulls)) >= len(nulls) - _LATEST_ROWS
        rows = rows._replace(suspect=watched)
    if not rows.suspect.any():
        return
    if column.kind == "timestamp":
        watched &= ~_may_be_waiting(column.encode(cells, where), rows)
    spell = find_spell(nulls[watched], rows.select(watched), LEAST_LOST, profile.null_share)
    if spell:
        trace = Trace.of("share of NULLs", rows.times, nulls, spell.since)
        yield break_of(table, column.name, "null", spell, trace)
    watched &= ~np.isnan(scores)
    if has_values and watched.any() and profile.novel < _ORDINARY_NOVELTY:
        values = _Values(table, column, rows.select(watched))
        unit = values.unit()
        stuck = values.stuck(in_another_unit=unit is not None)
        yield from filter(None, (unit, stuck) if unit or stuck else (values.novel(),))


def break_of(table: Table, column: str | None, kind: Kind, spell: Spell, trace: Trace) -> Break:
    """The break that a `spell` shows."""
    _, since, until, usual, share = spell
    return Break(table.name, column, kind, since, until, share, usual, trace=trace)


def differ_in_nulls(
    times: np.ndarray, nulls: np.ndarray, knots: np.ndarray, had: np.ndarray
) -> np.ndarray:
    """For each period, whether its share of `nulls` has risen above the one that it `had`."""
    ends = np.append(0, np.searchsorted(times, knots))
    sizes = np.diff(ends).clip(1)
    return np.diff(np.append(0, nulls.cumsum())[ends]) / sizes > had + _NULL_SLACK + 2 / sizes


def _changed(column: Column, times: np.ndarray, scores: np.ndarray) -> np.ndarray:
    profile = column.profile
    knots = np.array(profile.knots)
    counts = np.array([0, *profile.counts])
    had = np.diff(counts * [0, *profile.shares]) / np.diff(counts).clip(1)
    differs = differ_in_nulls(times, np.isnan(scores), knots, had)
    if profile.summaries:
        gaps = np.abs(period_summaries(column, times, scores, knots) - profile.summaries)
        differs |= (gaps > _SUMMARY_SLACK).any(1) & (
            np.diff(np.searchsorted(times, knots), prepend=0) > 0
        )
    return changed_periods(times, knots, differs)


def _may_be_waiting(dates: np.ndarray, rows: Rows) -> np.ndarray:
    """The newest rows still wait for some dates, such as that of a delivery."""
    delays = (dates - rows.times)[~np.isnan(dates)]
    delay = np.quantile(delays, 0.95) if len(delays) else 0
    return rows.times > rows.times[-1] - delay


class _Values:
    """The cells of a column that are not NULL, in some `rows`."""

    def __init__(self, table: Table, column: Column, rows: Rows) -> None:
        self._table = table
        self._column = column
        self._rows = rows
        self._where = f"{table.name}.{column.name}"
        self._highest_top = max((top for _, top in column.profile.summaries), default=1)
        self._numbers = column.encode(table.column(column.name).take(rows.places), self._where)

    def stuck(self, in_another_unit: bool) -> Break | None:
        """One value in place of the true ones, such as 0 or -999."""
        rows = self._rows
        trusted = self._numbers[rows.trusted()]
        values, counts = np.unique(self._numbers[rows.suspect], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:8]
        shares = np.array([(trusted == v).sum() for v in values[commonest]]) / max(len(trusted), 1)
        excess = counts[commonest] - shares * counts.sum()
        for place in np.argsort(-excess)[:2]:
            value = values[commonest[place]]
            is_number = self._column.kind == "numerical"
            if not is_number and value == len(self._column.vocabulary):
                continue  # any unknown value
            signs = self._numbers == value
            least = _LEAST_NEW if shares[place] < _RARE else _LEAST_COMMON
            if is_number and (value == 0 or self._is_novel(rows.places[signs][:1])[0]):
                least = LEAST_LOST if shares[place] < _COMMON else _LEAST_NEW
            spell = find_spell(signs, rows, least, self._highest_top)
            # Under another unit the commonest value is a new one, but no commoner.
            if spell and in_another_unit and value and spell.share < self._highest_top + LEAST_LOST:
                continue
            if spell and least == _LEAST_COMMON and spell.until - spell.since < _BURST:
                continue
            if spell and self._is_unheard_of(spell, trusted):
                found = self._break("stuck", spell, "share of that value", signs)
                cell = rows.places[signs][:1]
                return replace(found, values=self._table.column(self._column.name).take(cell))
        return None

    def unit(self) -> Break | None:
        """All numbers, from one moment on, times one factor."""
        if not self._column.profile.magnitudes:
            return None
        rows = self._rows.select(self._numbers != 0)
        sizes = magnitudes(self._numbers)
        trusted = sizes[rows.trusted()]
        mean, spread = self._column.profile.magnitudes
        if len(trusted):
            mean, spread = trusted.mean(), trusted.std()
        for direction in 1, -1:
            margin = max(spread, np.log(_SMALLEST_FACTOR)) / 2
            spell = find_spell(direction * (sizes - mean) > margin, rows, _LEAST_NEW, 0.3)
            if not spell:
                continue
            shift = sizes[spell.rows].mean() - mean
            spell = (
                find_spell(direction * (sizes - mean) > abs(shift) / 2, rows, LEAST_LOST, 0)
                or spell
            )
            inside = sizes[spell.rows]
            shift = inside.mean() - mean
            before = sizes[: spell.rows.start][-_EDGE_ROWS:]
            step = (
                inside[:_EDGE_ROWS].mean() - before.mean() if len(before) > FEWEST_ROWS else shift
            )
            keeps_shape = abs(inside.std() - spread) <= 0.35 * spread + 0.01
            top = _top_share(trusted) if len(trusted) else self._highest_top
            keeps_shape &= _top_share(inside) < top + LEAST_LOST
            # Growth comes by degrees.
            if keeps_shape and abs(shift) > np.log(_SMALLEST_FACTOR) and step / shift > 0.7:
                trace = Trace.of("typical size", rows.times, sizes, spell.since)
                trace = trace._replace(values=np.exp(trace.values).tolist())
                slack = _UNIT_SLACK + 2 * spread / np.sqrt(min(len(inside), _EDGE_ROWS))
                found = break_of(self._table, self._column.name, "unit", spell, trace)
                return replace(
                    found, share=1.0, usual=0.0, factor=_rounded_factor(shift, step, slack)
                )
        return None

    def novel(self) -> Break | None:
        """Codes that training did not know, or numbers outside their usual range."""
        table = self._table
        kind: Kind = "range" if self._column.kind == "numerical" else "codes"
        signs = self._is_novel(self._rows.places)
        spell = find_spell(signs, self._rows, _LEAST_NEW, self._column.profile.novel)
        if not spell:
            return None
        found = self._break(kind, spell, "share of unusual values", signs)
        rows = np.flatnonzero(found.covers(table))
        return replace(
            found, values=table.column(self._column.name).take(rows[self._is_novel(rows)])
        )

    def _is_novel(self, places: np.ndarray) -> np.ndarray:
        column = self._column
        scores = column.scores_in(self._table, places)
        if column.kind == "numerical":
            return (scores < column.profile.low) | (scores > column.profile.high)
        return scores == len(column.vocabulary)

    def _is_unheard_of(self, spell: Spell, trusted: np.ndarray) -> bool:
        """Whether no value ever took such a share, as each day's price or temperature does."""
        inside = self._numbers[spell.rows]
        if not len(trusted):
            return _top_share(inside) > self._highest_top + LEAST_LOST
        blocks = np.array_split(trusted, max(2 * len(trusted) // len(inside), 1))[-_BLOCKS:]
        values, counts = np.unique(trusted, return_counts=True)
        burst = 0.0
        for block in blocks:
            some, in_block = np.unique(block, return_counts=True)
            usual = counts[np.searchsorted(values, some)] / len(trusted)
            burst = max(burst, (in_block / len(block) - usual).max())
        return bool(spell.share * (1 - spell.usual) > 1.3 * burst)

    def _break(self, kind: Kind, spell: Spell, measure: str, signs: np.ndarray) -> Break:
        trace = Trace.of(measure, self._rows.times, signs, spell.since)
        return break_of(self._table, self._column.name, kind, spell, trace)


def _top_share(numbers: np.ndarray) -> float:
    return float(np.unique(numbers, return_counts=True)[1].max() / len(numbers))


def _rounded_factor(shift: float, step: float, slack: float) -> float:
    """Of a `shift` in logarithms: a power of ten or of sixty, if that or the `step` at its start is
    within `slack` of one.

    >>> _rounded_factor(np.log(0.012), np.log(0.0102), 0.1), _rounded_factor(*np.log([80, 81]), 0.1)
    (0.01, 80.0)
    """
    gaps = np.abs(_ROUND_FACTORS[:, None] - np.abs([shift, step])).min(1)
    if gaps.min() < slack:
        shift = np.sign(shift) * _ROUND_FACTORS[gaps.argmin()]
    return float(f"{np.exp(shift):.9g}")
