"""The one time index: rows by group, such as by parent, and in each group by time."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from rdl_pemix.data.tables import Table
from rdl_pemix.data.visibility import count_visible


class Timeline(NamedTuple):
    """What a group showed at any time is a span of places, which two binary searches find.

    The group -1 has no rows. The sampler holds the same arrays as tensors.
    """

    keys: Any  # sorted: a row's group times the size of the table, plus the row's rank in time
    rows: Any  # of each key
    times: Any  # of all rows of the table, by rank

    @classmethod
    def of(cls, table: Table, groups: np.ndarray) -> Self:
        """The rows of `table`, given the group of each."""
        by_time = table.time_order()
        ranks = np.flatnonzero(groups[by_time] >= 0)
        keys = np.sort(groups[by_time[ranks]] * len(table) + ranks)
        return cls(keys, by_time[keys % max(len(table), 1)], table.known_from[by_time])

    def place(self, groups: Any, ranks: Any = 0, library: Any = np) -> Any:
        """Of each group's first row of at least that rank. `library` is numpy or torch."""
        return library.searchsorted(self.keys, groups * len(self.times) + ranks)

    def since(self, groups: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The place of each group's first row at or after a time."""
        slots, distinct = pd.factorize(times)  # many queries share a time
        return self.place(groups, np.searchsorted(self.times, distinct)[slots])

    def visible(self, groups: np.ndarray, horizons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and end of the places that each group shows under a horizon."""
        return self.place(groups), self.place(groups, count_visible(self.times, horizons))

    def time_at(self, places: np.ndarray) -> np.ndarray:
        """Of the row in each place. A place past either end gives some other time."""
        if not len(self.keys):
            return np.zeros(len(places), np.int64)
        return self.times[self.keys.take(places, mode="clip") % len(self.times)]

    def row_at(self, places: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The row in each place, or -1 where that is outside its span."""
        if not len(self.keys):
            return np.full(len(places), -1)
        return np.where((start <= places) & (places < end), self.rows.take(places, mode="clip"), -1)

    def groups(self) -> np.ndarray:
        """Of the row in each place."""
        return self.keys // max(len(self.times), 1)

    def only(self, groups: np.ndarray) -> "Timeline":
        """The part that holds some sorted, distinct groups."""
        places, _ = spread_out(self.place(groups), self.place(groups + 1))
        return Timeline(self.keys[places], self.rows[places], self.times)


def spread_out(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every place of some spans, and the number of the span that it is from.

    >>> spread_out(np.array([5, 0]), np.array([7, 1]))
    (array([5, 6, 0]), array([0, 0, 1]))
    """
    sizes = end - start
    spans = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(spans)) + (end - sizes.cumsum())[spans], spans
