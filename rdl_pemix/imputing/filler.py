"""What a repair asks of a filler."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from rdl_pemix.data.columns import Column
from rdl_pemix.data.tables import Database, Table


class Gap(NamedTuple):
    rates: np.ndarray  # each cell's `NativeNulls.outage_rate`
    usual: float  # the column's share of native NULLs


Gaps = Mapping[str, Gap]  # by column


class Scope(NamedTuple):
    columns: dict[str, list[Column]]  # what a model reads of each table, and all that a filler may
    strict: list[str]  # tables whose rows a prediction may read at their very time

    def horizons(self, table: Table) -> np.ndarray:
        """Each row's fill may use the rows known before this. So whenever a prediction sees the
        row, it would see all that the fill came from."""
        return table.known_from + (table.name not in self.strict)


class Fill(NamedTuple):
    rows: np.ndarray
    values: np.ndarray  # a number's score, or a category's code
    spreads: np.ndarray  # the score's standard deviation, or the chance of another category


class Filler(Protocol):
    def columns(self) -> dict[str, list[str]]:
        """Those that it can fill, by table."""

    def fill(self, database: Database, gaps: Mapping[str, Gaps]) -> dict[str, dict[str, Fill]]:
        """By table and column, the fills of the cells that it takes for lost."""

    def state(self) -> dict[str, object]:
        """Arrays and JSON values."""
