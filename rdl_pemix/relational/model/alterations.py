"""The same questions, with one thing that a model reads made typical or taken away."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.context.columns import Column
from rdl_pemix.context.derived import Derived
from rdl_pemix.context.lags import LabelHistory, Lagged
from rdl_pemix.context.schema import LabelQuery
from rdl_pemix.database.columns import to_numbers
from rdl_pemix.database.tables import Database, Table
from rdl_pemix.database.times import NEVER, null_mask, to_seconds
from rdl_pemix.relational.inputs import Inputs


class Source(NamedTuple):
    """Something that a model reads: a `column`, the `timing` and number of a table's rows, the
    entity's earlier `labels`, the `season`, or a whole `table`."""

    kind: Literal["column", "timing", "labels", "season", "table"]
    table: str | None = None
    column: str | None = None


@dataclass(frozen=True, eq=False)
class Altered(Inputs):
    """Changes come after any repair, and leave the lagged labels alone unless `anonymous`."""

    changed: Derived | None = None
    fixed: Mapping[int, float] = field(default_factory=dict)  # values of some aggregates
    anonymous: bool = False  # everyone's earlier labels stand in for the entity's

    @cached_property
    def data(self) -> Derived:
        return self.changed or self._plain.data

    @property
    def _plain(self) -> Inputs:
        return Inputs(self.source, self.basis, self.asked, self.past)

    def label_history(self, query: LabelQuery) -> LabelHistory:
        return self._plain.label_history(query)

    def lagged(self, query: LabelQuery, windows: list[int] | slice = slice(None)) -> Lagged:
        past = super().lagged(query, windows)
        return past._replace(own=past.everyone) if self.anonymous else past

    def aggregates(self, lose_columns: bool = False) -> np.ndarray:
        values = super().aggregates(lose_columns).copy()
        values[:, list(self.fixed)] = list(self.fixed.values())
        return values


class Alterations:
    """What is typical is taken from the `usual` questions, and the rows known by their time."""

    def __init__(self, usual: Inputs) -> None:
        self._usual, self._data = usual, usual.data
        self._horizon = int(usual.asked.horizons.max())
        self._columns = {
            name: {c.name: c for c in own if c.kind != "ignore" and not c.spread}
            for name, own in usual.basis.schema.columns.items()
        }

    def sources(self) -> Iterator[Source]:
        for table, columns in self._columns.items():
            yield Source("table", table)
            yield from (Source("column", table, name) for name in columns)
        yield from self.places

    @cached_property
    def places(self) -> dict[Source, list[int]]:
        """Of the aggregates that come from no column."""
        found: dict[Source, list[int]] = {}
        for place, feature in enumerate(self._usual.basis.aggregates):
            if feature.column is None:
                source = Source("timing", feature.table)
                if feature.table is None:
                    source = Source("season" if feature.name.startswith("time of") else "labels")
                found.setdefault(source, []).append(place)
        return found

    @cached_property
    def typical_aggregates(self) -> np.ndarray:
        """Each one's median, or NaN where most questions have none."""
        values = np.sort(self._usual.aggregates().astype(float), 0)
        there = (~np.isnan(values)).sum(0)
        return np.where(2 * there >= len(values), values[there // 2, range(len(there))], np.nan)

    def typical(self, table: str, column: str) -> Any:
        own, row = self._data.database.tables[table], self._typical_row(table, column)
        return None if row is None else own.column(column)[row].as_py()

    def apply(self, source: Source, inputs: Inputs) -> Altered:
        same = inputs.source, inputs.basis, inputs.asked, inputs.past
        if source in self.places:
            fixed = {place: self.typical_aggregates[place] for place in self.places[source]}
            return Altered(*same, fixed=fixed, anonymous=source.kind == "labels")
        assert source.table is not None
        tables, links = dict(self._data.database.tables), self._data.database.links
        if source.column or source.table == inputs.basis.target.entity_table:
            names = [source.column] if source.column else list(self._columns[source.table])
            tables[source.table] = self._made_typical(tables[source.table], names)
        else:
            links = [
                replace(link, parent_rows=np.full_like(link.parent_rows, -1))
                if source.table in (link.child, link.parent)
                else link
                for link in links
            ]
        return Altered(*same, changed=Derived(Database(tables, links), like=self._data))

    def _made_typical(self, table: Table, names: list[str]) -> Table:
        data = table.data
        for name in names:
            row = pa.scalar(self._typical_row(table.name, name), pa.int64())
            cells = table.column(name).take(pa.repeat(row, len(table)))
            data = data.set_column(data.column_names.index(name), name, cells)
        return table.holding(data)

    def _typical_row(self, table: str, name: str) -> int | None:
        own = self._data.database.tables[table]
        rows = own.known_before(self._horizon)
        place = _typical_place(self._columns[table][name], own.column(name).take(rows))
        return None if place is None else int(rows[place])


def _typical_place(column: Column, values: pa.Array) -> int | None:
    """Of the median or the commonest value. None, for NULL, if most are NULL or they are text."""
    there = np.flatnonzero(~null_mask(values))
    if 2 * len(there) <= len(values) or column.kind in ("text", "multicategorical"):
        return None
    values = values.take(there)
    if column.kind == "categorical":
        codes = pc.dictionary_encode(values).indices.to_numpy()
        return int(there[np.argmax(codes == np.bincount(codes).argmax())])
    numbers = (to_seconds if column.kind == "timestamp" else to_numbers)(values, column.name)
    usable = np.flatnonzero(numbers < NEVER if column.kind == "timestamp" else ~np.isnan(numbers))
    order = usable[np.argsort(numbers[usable], kind="stable")]
    return int(there[order[len(order) // 2]]) if len(order) else None
