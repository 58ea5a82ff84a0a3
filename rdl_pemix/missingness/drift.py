"""What each column looked like in training, and whether it still does."""

from collections.abc import Iterator

import numpy as np

from rdl_pemix.data.columns import Column
from rdl_pemix.data.manifests import Strict
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import null_mask
from rdl_pemix.features.schema import Schema
from rdl_pemix.features.variables import cell_codes

_THEN_ROWS = 1000
_FEWEST_ROWS = 20
# How many of the latest rows are looked at, and the share of the rest that must have changed.
_TAILS = {1000: 0.35, 200: 0.5, 30: 0.95}
_ORDINARY_NOVELTY = 0.2
_PAUSES = 3


class Watch(Strict):
    """One column, in the last rows that training saw."""

    table: str
    column: str
    null: float  # the share of NULLs
    novel: float = 1.0  # the share of values that were unlike all before them
    low: float = 0.0  # the usual range of a number's scores
    high: float = 0.0


class Drift(Strict):
    table: str
    column: str
    sort: str  # null, unseen or shifted
    then: float
    now: float
    rows: int


def watch_columns(database: Database, schema: Schema, cut: int) -> list[Watch]:
    """For each column that the schema reads and that has enough rows before `cut`."""
    watches = []
    for table, column in _columns(database, schema):
        rows = table.known_before(cut)
        if len(rows) < _FEWEST_ROWS:
            continue
        null = null_mask(table.column(column.name))[rows[-_THEN_ROWS:]].mean()
        watch = Watch(table=table.name, column=column.name, null=null)
        if column.kind in ("numerical", "categorical"):
            cells = cell_codes(table, column, rows)
            if len(cells := cells[~np.isnan(cells)]) >= _FEWEST_ROWS:
                # A year, or an id, leaves its past behind all the time. That is no drift.
                older, newer = np.split(cells, [len(cells) * 2 // 3])
                if column.kind == "numerical":
                    watch.low, watch.high = np.quantile(cells, [0.01, 0.99]).tolist()
                    low, high = np.quantile(older, [0.01, 0.99])
                    watch.novel = ((newer < low) | (newer > high)).mean()
                else:
                    watch.novel = (
                        ~np.isin(newer, older) | (newer == len(column.vocabulary))
                    ).mean()
        watches.append(watch)
    return watches


def watch_completeness(schema: Schema) -> list[Watch]:
    """For a model that was saved without watches: the numbers that had no NULL."""
    return [
        Watch(table=name, column=column.name, null=0)
        for name, columns in schema.columns.items()
        for column in columns
        if column.kind == "numerical" and not column.incomplete
    ]


def find_drift(
    database: Database, schema: Schema, watches: list[Watch], horizon: int
) -> list[Drift]:
    """The columns whose latest rows before `horizon` are unlike training's, each once."""
    watched = {(watch.table, watch.column): watch for watch in watches}
    found = []
    for table, column in _columns(database, schema):
        if not (watch := watched.get((table.name, column.name))):
            continue
        rows = table.known_before(horizon)[-max(_TAILS) :]
        null = null_mask(table.column(column.name))[rows]
        # The newest rows still wait for their dates, such as that of a delivery.
        checks = [("null", watch.null, null, 1 if column.kind == "timestamp" else len(_TAILS))]
        if watch.novel < _ORDINARY_NOVELTY:
            cells = cell_codes(table, column, rows)
            cells = cells[~np.isnan(cells)]
            if column.kind == "numerical":
                checks.append(
                    ("shifted", watch.novel, (cells < watch.low) | (cells > watch.high), 2)
                )
            else:
                checks.append(("unseen", watch.novel, cells == len(column.vocabulary), 2))
        for sort, then, flags, tails in checks:
            if tail := _changed_tail(flags, then, tails, 0 if sort == "null" else 0.6):
                about = {"table": table.name, "column": column.name, "sort": sort}
                found.append(Drift(**about, then=then, now=flags[-tail:].mean(), rows=tail))
                break
    return found


def longest_pauses(database: Database, schema: Schema, cut: int) -> dict[str, int]:
    """For each dated table that the schema reads, its longest recent time without a new row."""
    pauses = {}
    for name in schema.columns:
        if len(times := _times_before(database.tables[name], cut)) >= _FEWEST_ROWS:
            pauses[name] = int(np.diff(times[-_THEN_ROWS:], append=cut).max())
    return pauses


def stopped_tables(
    database: Database, schema: Schema, pauses: dict[str, int], horizon: int
) -> dict[str, int]:
    """Those that got no row for far longer than in training while others did, with their last."""
    found = {name: _times_before(database.tables[name], horizon) for name in pauses}
    lasts = {name: int(times[-1]) for name, times in found.items() if len(times)}
    return {
        name: last
        for name, last in lasts.items()
        if max(lasts.values()) - last > max(_PAUSES * pauses[name], schema.window)
    }


def _times_before(table: Table, horizon: int) -> np.ndarray:
    return np.zeros(0) if table.time is None else np.unique(table.time[table.time < horizon])


def _changed_tail(flags: np.ndarray, then: float, tails: int, least: float) -> int:
    """How many of the last flags are set clearly more often than `then`, or 0."""
    changed = []
    for size, needed in list(_TAILS.items())[:tails]:
        if len(tail := flags[-size:]) >= _FEWEST_ROWS:
            gain = tail.mean() - then
            noise = np.sqrt(then * (1 - then) / len(tail))
            if gain > max(max(needed, least) * (1 - then), 4 * noise, 0.1):
                changed.append((tail.mean(), len(tail)))
    return max(changed, default=(0, 0))[1]


def _columns(database: Database, schema: Schema) -> Iterator[tuple[Table, Column]]:
    for name, columns in schema.columns.items():
        table = database.tables[name]
        for column in columns:
            if column.kind != "ignore" and not column.spread and column.name != table.spec.time_col:
                yield table, column
