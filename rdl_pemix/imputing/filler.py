"""What a repair asks of a filler."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from rdl_pemix.context.schema import Schema
from rdl_pemix.data.columns import Column
from rdl_pemix.data.tables import Table
from rdl_pemix.data.visibility import Queries
from rdl_pemix.tasks.labels import Target


class Gap(NamedTuple):
    rates: np.ndarray  # as `outage_rates` gives them
    usual: float  # the column's share of native NULLs


Gaps = Mapping[str, Gap]  # by column


class Scope(NamedTuple):
    columns: dict[str, list[Column]]  # what a model reads of each table, and all that a filler may
    strict: list[str]  # tables whose rows a prediction may read at their very time

    @classmethod
    def of(cls, schema: Schema, target: Target) -> Self:
        strict = [target.entity_table]
        if target.autocomplete:
            strict += [parent for child, _, parent in schema.links if child == target.entity_table]
        columns = {name: [c for c in read if not c.spread] for name, read in schema.columns.items()}
        return cls(columns, strict)

    def horizons(self, table: Table) -> np.ndarray:
        """Each row's fill may use the rows known before this. So whenever a prediction sees the
        row, it would see all that the fill came from."""
        return table.known_from + (table.name not in self.strict)

    def queries(self, table: Table, rows: np.ndarray) -> Queries:
        """Some rows, each at its own time."""
        return Queries(rows, table.known_from[rows], self.horizons(table)[rows])


class Fill(NamedTuple):
    rows: np.ndarray
    values: np.ndarray  # a number's score, or a category's code
    spreads: np.ndarray  # the score's standard deviation, or the chance of another category
