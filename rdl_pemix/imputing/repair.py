"""A database with the cells that an outage took filled in, and its native NULLs left alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.data.columns import SPREAD, Column, numbers_of_scores
from rdl_pemix.data.kinds import to_numbers, to_strings
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.features.schema import Schema, TableSpec
from rdl_pemix.features.variables import cell_codes
from rdl_pemix.imputing.carry import CarryFiller
from rdl_pemix.imputing.context_filler import ContextFiller
from rdl_pemix.imputing.filler import Fill, Filler, Gap, Scope
from rdl_pemix.imputing.native import NativeNulls
from rdl_pemix.missingness.injection import Masks
from rdl_pemix.settings import FillSettings
from rdl_pemix.tasks.labels import Target

_FILLERS: dict[str, type[ContextFiller] | type[CarryFiller]] = {
    "context": ContextFiller,
    "carry": CarryFiller,
}
_ROW_SPREAD = "(spread of fills)"


class Repaired(NamedTuple):
    database: Database
    rows: dict[tuple[str, str], np.ndarray]  # those that were filled, by table and column


@dataclass(frozen=True, eq=False)
class Repair:
    scope: Scope
    filler: Filler
    natives: dict[str, dict[str, NativeNulls]]

    @classmethod
    def fit(
        cls, database: Database, schema: Schema, target: Target, cut: int, settings: FillSettings
    ) -> Self:
        """From the rows known before `cut`, of the columns that `schema` reads."""
        scope = _scope(schema, target)
        filler = _FILLERS[settings.fill].fit(database, scope, cut, settings)
        natives: dict[str, dict[str, NativeNulls]] = {}
        for name, columns in filler.columns().items():
            table = database.tables[name]
            own = (c for c in scope.columns[name] if c.name in columns)
            natives[name] = {c.name: NativeNulls.fit(table, _nulls(table, c), cut) for c in own}
        return cls(scope, filler, natives)

    def with_spreads(self, schema: Schema) -> Schema:
        """The schema with the spread of each fill for the encoders, and each row's mean spread for
        the aggregates. A spread is 0 where nothing was filled."""
        if not isinstance(self.filler, ContextFiller):
            return schema

        def spreads(*names: str) -> list[Column]:
            return [Column(name=name, kind="numerical", spread=True) for name in names]

        tables = {
            name: TableSpec(
                dated=spec.dated,
                columns=spec.columns + spreads(*map(_spread_name, self.natives.get(name, ()))),
            )
            for name, spec in schema.tables.items()
        }
        events = {
            name: columns + spreads(_ROW_SPREAD) * (name in self.natives)
            for name, columns in schema.event_columns.items()
        }
        return schema.model_copy(update={"tables": tables, "event_columns": events})

    def apply(self, database: Database, lost: Masks | None = None) -> Repaired:
        """Fill what seems lost or, to train on a simulated outage, what is known to be `lost`."""
        gaps: dict[str, dict[str, Gap]] = {}
        for name, natives in self.natives.items():
            table = database.tables[name]
            for column in (c for c in self.scope.columns[name] if c.name in natives):
                if lost is None:
                    null = _nulls(table, column)
                    horizons = self.scope.horizons(table)
                    rates = natives[column.name].outage_rate(table, null, horizons)
                else:  # a rate above 1 outweighs any chance of a native NULL
                    rates = 1e9 * lost.get(name, {}).get(column.name, np.zeros(len(table)))
                if rates.any():
                    gaps.setdefault(name, {})[column.name] = Gap(rates, natives[column.name].usual)
        fills = self.filler.fill(database, gaps)
        tables = {n: self._filled(database.tables[n], fills.get(n, {})) for n in self.natives}
        rows = {(n, c): fill.rows for n, own in fills.items() for c, fill in own.items()}
        return Repaired(Database(database.tables | tables, database.links), rows)

    def state(self) -> dict[str, Any]:
        """Arrays and JSON values."""
        natives = {
            n: {c: v.model_dump() for c, v in own.items()} for n, own in self.natives.items()
        }
        return {"natives": natives, **self.filler.state()}

    @classmethod
    def restore(cls, state: Mapping[str, Any], schema: Schema, target: Target, fill: str) -> Self:
        scope = _scope(schema, target)
        own = dict(state)
        natives = {
            name: {column: NativeNulls(**fields) for column, fields in columns.items()}
            for name, columns in own.pop("natives").items()
        }
        return cls(scope, _FILLERS[fill].restore(scope, own), natives)

    def _filled(self, table: Table, fills: Mapping[str, Fill]) -> Table:
        columns = dict(zip(table.data.column_names, table.data.columns, strict=True))
        total = np.zeros(len(table), np.float32)
        for column in (
            c for c in self.scope.columns[table.name] if c.name in self.natives[table.name]
        ):
            spread = np.zeros(len(table), np.float32)
            if fill := fills.get(column.name):
                columns[column.name] = _with_fill(table, column, fill)
                spread[fill.rows] = fill.spreads
            columns[_spread_name(column.name)] = spread
            total += spread / len(self.natives[table.name])
        return table.holding(pa.table(columns | {_ROW_SPREAD: total}))


def _scope(schema: Schema, target: Target) -> Scope:
    strict = [target.entity_table]
    if target.autocomplete:
        strict += [parent for child, _, parent in schema.links if child == target.entity_table]
    return Scope({n: [c for c in own if not c.spread] for n, own in schema.columns.items()}, strict)


def _spread_name(column: str) -> str:
    return column + SPREAD


def _nulls(table: Table, column: Column) -> np.ndarray:
    return np.isnan(cell_codes(table, column))


def _with_fill(table: Table, column: Column, fill: Fill) -> pa.Array:
    values = table.column(column.name)
    where = f"{table.name}.{column.name}"
    if column.kind == "numerical":
        numbers = to_numbers(values, where)
        numbers[fill.rows] = numbers_of_scores(column, fill.values)
        return pa.array(numbers, from_pandas=True)
    codes = np.full(len(table), -1)
    codes[fill.rows] = fill.values
    # The code after the vocabulary stands for any rare value, and so does this text.
    names = pa.array([*column.vocabulary, "\0rare"], pa.large_string())
    return pc.coalesce(to_strings(values, where), names.take(pa.array(codes, mask=codes < 0)))
