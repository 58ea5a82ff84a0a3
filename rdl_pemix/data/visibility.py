"""The one rule of time: a query sees the rows that are known before its horizon.

A row is known from its own time or, in a timeless table, from that of its links: see
`Table.known_from`. The functions on times take NumPy arrays or tensors alike.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import ALWAYS, NEVER, to_seconds


class Queries(NamedTuple):
    """Rows of one table, each asked about at a time, in seconds."""

    rows: np.ndarray
    times: np.ndarray
    horizons: np.ndarray  # only rows known before these are visible

    def select(self, index: np.ndarray | slice) -> "Queries":
        return Queries(*(part[index] for part in self))

    def distinct(self) -> tuple["Queries", np.ndarray]:
        """Each once, and the place of every query among those."""
        slots = np.zeros(len(self.rows), np.int64)
        for part in self:
            codes, values = pd.factorize(part)
            slots, kept = pd.factorize(slots * len(values) + codes)
        places = np.empty(len(kept), np.int64)
        places[slots] = np.arange(len(slots))
        return self.select(places), slots


def ask(rows: np.ndarray, times: np.ndarray, until: int = NEVER) -> Queries:
    """Queries that see the rows known before their own time, and none known after `until`."""
    return Queries(rows, times, times.clip(max=until + 1))


def at_any_time(rows: np.ndarray, times: np.ndarray) -> Queries:
    """Queries whose horizon is infinite, so that they see every row."""
    return Queries(rows, times, np.full(len(rows), NEVER + 1))


def last_visible(horizons: Any) -> Any:
    """The latest second that each horizon shows."""
    return horizons - 1


def is_visible(known_from: Any, horizons: Any) -> Any:
    """Whether what is known from these times is visible under these horizons."""
    return known_from <= last_visible(horizons)


def count_visible(sorted_times: Any, horizons: Any, library: Any = np) -> Any:
    """How many of the times each horizon shows. `library` is numpy or torch."""
    return library.searchsorted(sorted_times, last_visible(horizons), side="right")


def parent_horizons(times: Any, horizons: Any, autocomplete: bool) -> Any:
    """The horizons for an example's own parents. A row being filled in comes with its parents."""
    return times + 1 if autocomplete else horizons


def visible_parents(parent: Table, rows: np.ndarray, horizons: np.ndarray) -> np.ndarray:
    """`rows` of `parent`, with -1 for those dated too late. A timeless parent is always visible."""
    if parent.time is None:
        return rows
    return np.where(is_visible(np.append(parent.time, 0)[rows], horizons), rows, -1)


def is_not_yet_created(entities: Table, queries: Queries, own_row: bool) -> np.ndarray:
    """Whose own row may not be read. With `own_row`, one dated at the very time may."""
    if entities.time is None:
        return np.zeros(len(queries.rows), bool)
    return ~is_visible(entities.time[queries.rows], queries.times + own_row)


def dates_known_from(table: Table, column: str) -> np.ndarray:
    """When each cell of a date column may be read: with its row, or once a later date has passed.

    A date of death, or of delivery, was NULL until then.
    """
    dates = to_seconds(table.column(column), f"{table.name}.{column}")
    with_its_row = ALWAYS if table.time is None else table.time
    return np.where((dates == NEVER) | (dates <= with_its_row), ALWAYS, dates)
