"""Tables as the imputer reads them: arrays of floats in the columns' own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from rdl_pemix.data.columns import Column
from rdl_pemix.data.tables import Database, Link, Table
from rdl_pemix.data.times import ALWAYS, NEVER
from rdl_pemix.data.visibility import dates_known_from
from rdl_pemix.errors import InputError
from rdl_pemix.storage import Array, Stored


@dataclass
class EncodedTable:
    rows: Table  # without cells or keys, so that rows of one time stay in the order of their file
    columns: dict[str, Column]
    cells: dict[str, np.ndarray]  # as `Column.encode` gives them
    parents: dict[str, Link]  # by foreign key
    guests: int = 0  # the first rows, which have the others for neighbours but are nobody's

    @property
    def size(self) -> int:
        return len(self.rows)

    @cached_property
    def time(self) -> np.ndarray | None:
        """In seconds, and NaN for none."""
        time = self.rows.time
        return None if time is None else np.where(time == NEVER, np.nan, time)

    def lent(self, name: str) -> np.ndarray:
        """The cells of a column that may serve as neighbours."""
        if not self.guests:
            return self.cells[name]
        return np.concatenate([np.full(self.guests, np.nan), self.cells[name][self.guests :]])


def encode(
    database: Database, columns: Mapping[str, Sequence[Column]], past_only: bool
) -> dict[str, EncodedTable]:
    """Each table of `database` that has `columns`. With `past_only`, a date that lies after its
    row's own time is left out."""
    encoded = {}
    for name, described in columns.items():
        table = database.tables[name]
        cells = {}
        for column in described:
            where = f"{name}.{column.name}"
            if column.name not in table.data.column_names:
                raise InputError(f"{where} was there when the imputer was fitted, and is not now.")
            cells[column.name] = column.encode(table.column(column.name), where)
            if past_only and column.kind == "timestamp":
                cells[column.name][dates_known_from(table, column.name) != ALWAYS] = np.nan
        encoded[name] = EncodedTable(
            rows=Table.of_times(name, len(table), table.time),
            columns={column.name: column for column in described},
            cells=cells,
            parents={link.column: link for link in database.links if link.child == name},
        )
    return encoded


class Memory(Stored):
    """Rows of a lone table that its imputer keeps, so that even one new row has neighbours."""

    rows: Array  # [rows, columns], encoded, and with the time last if there is one

    @classmethod
    def of(cls, table: EncodedTable) -> Self:
        return cls(rows=_stacked(table))

    def around(self, table: EncodedTable) -> tuple[EncodedTable, np.ndarray]:
        """The remembered rows with the new ones of `table` as guests, and where each row of `table`
        is among those. So no row's fills depend on the rows that it comes with."""
        given = _stacked(table)
        hashes, firsts = np.unique(_hashes(self.rows), return_index=True)
        twins = pd.Index(hashes).get_indexer(_hashes(given))
        new = twins < 0
        columns = np.concatenate([given[new], self.rows]).T.copy()
        time = None
        if table.time is not None:
            time = np.nan_to_num(columns[-1], nan=NEVER).astype(np.int64)
        joined = replace(
            table,
            rows=Table.of_times(table.rows.name, columns.shape[1], time),
            cells=dict(zip(table.cells, columns, strict=False)),
            guests=int(new.sum()),
        )
        return joined, np.where(new, new.cumsum() - 1, new.sum() + firsts[twins])


def _hashes(rows: np.ndarray) -> np.ndarray:
    alike = np.where(np.isnan(rows), np.nan, rows + 0.0)  # whatever the sign of a NaN or a zero
    return pd.util.hash_pandas_object(pd.DataFrame(alike), index=False).to_numpy()


def _stacked(table: EncodedTable) -> np.ndarray:
    return np.column_stack([*table.cells.values(), *([] if table.time is None else [table.time])])
