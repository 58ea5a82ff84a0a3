"""Tables as arrays of floats, with their times and links."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import ALWAYS, NEVER
from rdl_pemix.data.visibility import dates_known_from
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.imputer.columns import Column


class Parent(NamedTuple):
    table: str
    rows: np.ndarray  # -1 for none


@dataclass
class EncodedTable:
    size: int
    columns: dict[str, Column]
    cells: dict[str, np.ndarray]  # as `Column.encode` gives them
    time: np.ndarray | None  # seconds, and NaN for none
    parents: dict[str, Parent]  # by foreign key
    guests: int = 0  # the first rows, which have the others for neighbours but are nobody's

    def lent(self, name: str) -> np.ndarray:
        """The cells of a column that may serve as neighbours."""
        if not self.guests:
            return self.cells[name]
        return np.concatenate([np.full(self.guests, np.nan), self.cells[name][self.guests :]])


def group_ids(parts: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Number the distinct combinations of some float arrays. A NaN in any of them gives -1."""
    groups = np.zeros(size, np.int64)
    unknown = np.zeros(size, bool)
    for part in parts:
        levels, codes = np.unique(part, return_inverse=True)
        groups = groups * len(levels) + codes
        if groups.max(initial=0) > size:
            groups = np.unique(groups, return_inverse=True)[1]
        unknown |= np.isnan(part)
    return np.where(unknown, -1, groups)


def as_floats(rows: np.ndarray) -> np.ndarray:
    """Row numbers with NaN for -1."""
    return np.where(rows < 0, np.nan, rows)


def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values` at `rows`, with NaN for -1."""
    return np.where(rows < 0, np.nan, values[rows]) if len(values) else np.full(rows.shape, np.nan)


def encode(
    database: Database, columns: Mapping[str, Sequence[Column]], past_only: bool
) -> dict[str, EncodedTable]:
    """Each table of `database` that has `columns`. With `past_only`, a date that lies after its
    row's own time is left out."""
    sheets = {}
    for name, described in columns.items():
        table = database.tables[name]
        cells = {}
        for column in described:
            where = f"{name}.{column.name}"
            if column.name not in table.data.column_names:
                raise InputError(f"{where} was there when the imputer was fitted, and is not now.")
            cells[column.name] = column.encode(table.column(column.name), where)
            if past_only and column.kind == "date":
                cells[column.name][dates_known_from(table, column.name) != ALWAYS] = np.nan
        time = None if table.time is None else np.where(table.time == NEVER, np.nan, table.time)
        parents = {
            x.column: Parent(x.parent, x.parent_rows) for x in database.links if x.child == name
        }
        sheets[name] = EncodedTable(
            len(table), {c.name: c for c in described}, cells, time, parents
        )
    return sheets
