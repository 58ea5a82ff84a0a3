"""The rows at the end of a path, for some queries, as a reduction reads them."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rdl_pemix.context.feature import Feature, Window
from rdl_pemix.context.timeline import Timeline
from rdl_pemix.data.times import DAY
from rdl_pemix.data.visibility import Queries

# Scores are summed as integers, so that no total depends on the rows of others, or on later ones.
_UNIT = 4096


class WholeColumn(NamedTuple):
    """A column's numbers in all rows of its table, with NaN for NULL."""

    values: np.ndarray
    weights: np.ndarray | None = None  # how many observations each is worth in a mean
    amounts: Callable[[np.ndarray], np.ndarray] = np.asarray  # makes standardised ones additive


class Events:
    """`queries.rows` are groups of the `timeline`. `column` gives the cells of a feature, and
    `standardised` says whether those are of about unit size. If the cells are an ancestor's,
    `cell_rows` has that of each row."""

    def __init__(
        self,
        timeline: Timeline,
        queries: Queries,
        column: Callable[[Feature], WholeColumn],
        standardised: bool,
        cell_rows: np.ndarray | None = None,
    ) -> None:
        self.queries = queries
        self.timeline = timeline
        self.first, self.end = timeline.visible(queries.rows, queries.horizons)
        self.rows = timeline.rows if cell_rows is None else cell_rows[timeline.rows]
        self.column = column
        self._has_gaps = cell_rows is not None
        self._standardised = standardised
        self._starts: dict[Window, np.ndarray] = {}
        self._distinct_spans: dict[Window, tuple[np.ndarray, np.ndarray]] = {}
        self._current: tuple[str | None, int | None] | None = None

    def start(self, window: Window) -> np.ndarray:
        """Each query's first place in the timeline. Its window ends at `end`."""
        if window not in self._starts:
            self._starts[window] = self._start(window).clip(self.first, self.end)
        return self._starts[window]

    def count(self, window: Window) -> np.ndarray:
        return self.end - self.start(window)

    def values(self, feature: Feature) -> np.ndarray:
        """The feature's cells by place in the timeline or, without a column, its rows."""
        if self._current != (feature.column, feature.part):
            self._current = feature.column, feature.part
            self._running: dict[str, tuple[np.ndarray, np.ndarray]] = {}
            if feature.column is None:
                self._values = np.where(self.rows < 0, np.nan, self.rows)
            else:
                cells = self.column(feature).values
                self._values = take(cells, self.rows) if self._has_gaps else cells[self.rows]
        return self._values

    def totals(self, feature: Feature, weighted: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The sum and the number of the feature's cells that are not NULL, in its window."""
        values = self.values(feature)
        if not self._standardised:
            known = ~np.isnan(values)
            sums = self.reduce(np.add, np.where(known, values, 0), feature.window)
            return sums, self.reduce(np.add, known, feature.window)
        weights = self.column(feature).weights if weighted else None
        name = "cells" if weights is None else "weighted cells"
        return self.totals_of(name, lambda cells: cells, feature, weights)

    def totals_of(
        self,
        name: str,
        derive: Callable[[np.ndarray], np.ndarray],
        feature: Feature,
        weights: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `totals`, of what is derived from the feature's `values`, and kept under a `name`."""
        values = self.values(feature)
        if name not in self._running:
            numbers = derive(values)
            counts = ~np.isnan(numbers)
            units = np.rint(np.where(counts, numbers, 0) * _UNIT).astype(np.int64)
            if weights is not None:
                counts = counts * weights[self.rows]
                units *= counts
            self._running[name] = _running_total(units), _running_total(counts)
        start = self.start(feature.window)
        units, counts = (total[self.end] - total[start] for total in self._running[name])
        return units / _UNIT, counts

    def reduce(self, function: np.ufunc, values: np.ndarray, window: Window) -> np.ndarray:
        """A ufunc over each query's `values`, which are by place. NaN for an empty window.

        It takes as long as the distinct windows are, so prefer `totals` for sums.
        """
        if window not in self._distinct_spans:
            size = len(self.timeline.keys) + 1
            spans, of_query = np.unique(self.start(window) * size + self.end, return_inverse=True)
            self._distinct_spans[window] = np.stack(np.divmod(spans, size), 1), of_query
        spans, of_query = self._distinct_spans[window]
        reduced = function.reduceat(np.append(values, np.nan), spans.ravel())[::2]
        return np.where(spans[:, 0] < spans[:, 1], reduced, np.nan)[of_query]

    @cached_property
    def latest_time(self) -> np.ndarray:
        """Of each query's last visible row, if it has one."""
        return self.timeline.time_at(self.end - 1)

    @cached_property
    def pauses(self) -> np.ndarray:
        """By place, the days since the group's row before. It is 0 for a group's first."""
        days = self.timeline.time_at(np.arange(len(self.rows))) // DAY
        groups = self.timeline.groups()
        return np.diff(days, prepend=0) * (np.diff(groups, prepend=-1) == 0)

    def _start(self, window: Window) -> np.ndarray:
        timeline = self.timeline
        if window.moments:
            start = self.end
            for _ in range(window.moments):
                earlier = timeline.since(self.queries.rows, timeline.time_at(start - 1))
                start = np.where(start > self.first, earlier, start)
            return start
        if window.seconds is None:
            return self.first
        end = self.queries.times if window.end == "query" else self.latest_time
        return timeline.since(self.queries.rows, end - window.seconds)


def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values` at `rows`, with NaN for -1."""
    return np.where(rows < 0, np.nan, values[rows]) if len(values) else np.full(rows.shape, np.nan)


def _running_total(values: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=totals[1:])
    return totals
