"""Breaks that are made up, to compare methods under."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rdl_pemix.data.kinds import guess_kind
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.missingness.feeds.breaks import Break

OF_CELLS = ("keys", "zeros", "sentinel", "codes", "unit")
OF_ROWS = ("rows", "parents", "duplicates", "stopped")
_FALSE_VALUES = {"zeros": 0.0, "sentinel": -999.0, "codes": "(a new code)"}
_FACTOR = 100


def draw_breaks(
    database: Database,
    name: str,
    rate: float,
    seed: int,
    since: int,
    hidden: Collection[tuple[str, str]],
    asked: Collection[str],
) -> list[Break]:
    """The outage of that `name` in every dated table, from `since` on.

    The `rate` is a share of cells or rows, but of columns for "unit" and of tables for "stopped".
    `hidden` columns take no part, and the tables that are `asked` about keep their rows.
    """
    dated = [table for table in database.tables.values() if table.time is not None]
    breaks = [
        each
        for table in dated
        if name in OF_CELLS or table.name not in asked
        for each in _breaks(database, table, name, rate, since, asked)
        if (each.table, each.column) not in hidden
    ]
    if name not in ("unit", "stopped"):
        return breaks
    chosen = np.random.default_rng(seed).permutation(len(breaks))[
        : int(np.ceil(rate * len(breaks)))
    ]
    return [replace(breaks[place], share=1.0) for place in sorted(chosen)]


def _breaks(
    database: Database, table: Table, name: str, rate: float, since: int, asked: Collection[str]
) -> Iterator[Break]:
    lost_rows = Break(table.name, None, "rows", since, share=rate)
    keys = [link for link in database.links if link.child == table.name]
    if name == "keys":
        yield from (replace(lost_rows, column=link.column, kind="null") for link in keys)
    elif name == "parents":
        keys.sort(key=lambda link: link.parent not in asked)
        yield from (replace(lost_rows, column=link.column) for link in keys[:1])
    elif name in OF_ROWS:
        yield replace(lost_rows, kind="duplicates") if name == "duplicates" else lost_rows
    elif name == "unit":
        columns = _columns(table, "numerical")
        yield from (replace(lost_rows, column=c, kind="unit", factor=_FACTOR) for c in columns)
    else:
        values = pa.array([_FALSE_VALUES[name]])
        columns = _columns(table, "categorical" if name == "codes" else "numerical")
        yield from (replace(lost_rows, column=c, kind="stuck", values=values) for c in columns)


def _columns(table: Table, kind: str) -> list[str]:
    return [
        column
        for column in table.feature_columns
        if not pa.types.is_nested(table.data[column].type)
        and guess_kind(column, table.column(column), f"{table.name}.{column}") == kind
    ]
