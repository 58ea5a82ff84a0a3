"""A database with the cells that an outage took filled in, and its native NULLs left alone."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.context.schema import Schema, TableSpec
from rdl_pemix.data.columns import SPREAD, Column
from rdl_pemix.data.kinds import to_numbers, to_strings
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.imputing.carry import CarryFiller
from rdl_pemix.imputing.context_filler import ContextFiller
from rdl_pemix.imputing.filler import Fill, Gap, Gaps, Scope
from rdl_pemix.missingness.drift import outage_rates
from rdl_pemix.missingness.injection import Masks
from rdl_pemix.settings import FillSettings
from rdl_pemix.storage import Stored
from rdl_pemix.tasks.labels import Target

_ROW_SPREAD = "(spread of fills)"
_CERTAIN = 1e9  # a rate above 1 outweighs any chance of a native NULL


class Repaired(NamedTuple):
    tables: dict[str, Table]  # those that differ
    rows: dict[tuple[str, str], np.ndarray]  # those that were filled, by table and column


class Repair(Stored):
    filler: ContextFiller | CarryFiller

    @classmethod
    def fit(
        cls, database: Database, schema: Schema, target: Target, cut: int, settings: FillSettings
    ) -> Self:
        """From the rows known before `cut`, of the columns that `schema` reads."""
        filler = ContextFiller if settings.fill == "context" else CarryFiller
        return cls(filler=filler.fit(database, Scope.of(schema, target), cut, settings))

    def with_spreads(self, schema: Schema) -> Schema:
        """The schema with the spread of each fill for the encoders, and each row's mean spread for
        the aggregates. A spread is 0 where nothing was filled."""
        if not isinstance(self.filler, ContextFiller):
            return schema
        tables = dict(schema.tables)
        events = dict(schema.event_columns)
        for name, fillable in self.filler.columns().items():
            if name in tables:
                spreads = [_spread_column(column + SPREAD) for column in fillable]
                columns = tables[name].columns + spreads
                tables[name] = TableSpec(dated=tables[name].dated, columns=columns)
            if name in events:
                events[name] = [*events[name], _spread_column(_ROW_SPREAD)]
        return schema.model_copy(update={"tables": tables, "event_columns": events})

    def apply(
        self, database: Database, schema: Schema, target: Target, lost: Masks | None = None
    ) -> Repaired:
        """Fill what seems lost or, to train on a simulated outage, what is known to be `lost`."""
        scope = Scope.of(schema, target)
        fillable = {
            name: [column for column in scope.columns[name] if column.name in names]
            for name, names in self.filler.columns().items()
        }
        gaps = {}
        for name, columns in fillable.items():
            if of_table := _gaps(database.tables[name], columns, scope, lost):
                gaps[name] = of_table
        fills = self.filler.fill(database, scope, gaps)
        tables = {
            name: _filled(database.tables[name], columns, fills.get(name, {}))
            for name, columns in fillable.items()
            if name in fills or _reads_spreads(schema, name)
        }
        rows = {(name, column): fill.rows for name in fills for column, fill in fills[name].items()}
        return Repaired(tables, rows)


def _spread_column(name: str) -> Column:
    return Column(name=name, kind="numerical", spread=True)


def _reads_spreads(schema: Schema, name: str) -> bool:
    return any(column.spread for column in schema.columns[name])


def _gaps(table: Table, columns: list[Column], scope: Scope, lost: Masks | None) -> Gaps:
    gaps = {}
    for column in columns:
        if lost is not None:
            rates = _CERTAIN * lost.get(table.name, {}).get(column.name, np.zeros(0))
        elif (null := np.isnan(column.scores_in(table))).any():
            rates = outage_rates(column.profile, table, null, scope.horizons(table))
        else:
            continue
        if rates.any():
            gaps[column.name] = Gap(rates, column.profile.null_share)
    return gaps


def _filled(table: Table, columns: list[Column], fills: Mapping[str, Fill]) -> Table:
    """With the `fills`, and with the spread of each of the fillable `columns`."""
    data = dict(zip(table.data.column_names, table.data.columns, strict=True))
    mean_spread = np.zeros(len(table), np.float32)
    for column in columns:
        spread = np.zeros(len(table), np.float32)
        if fill := fills.get(column.name):
            data[column.name] = _with_fill(table, column, fill)
            spread[fill.rows] = fill.spreads
        data[column.name + SPREAD] = spread
        mean_spread += spread / len(columns)
    return table.holding(pa.table(data | {_ROW_SPREAD: mean_spread}))


def _with_fill(table: Table, column: Column, fill: Fill) -> pa.Array:
    values = table.column(column.name)
    where = f"{table.name}.{column.name}"
    if column.kind == "numerical":
        numbers = to_numbers(values, where)
        numbers[fill.rows] = column.numbers_of(fill.values)
        return pa.array(numbers, from_pandas=True)
    codes = np.full(len(table), -1)
    codes[fill.rows] = fill.values
    # The code after the vocabulary stands for any rare value, and so does this text.
    names = pa.array([*column.vocabulary, "\0rare"], pa.large_string())
    return pc.coalesce(to_strings(values, where), names.take(pa.array(codes, mask=codes < 0)))
