"""What a model reads of one thing, made typical or taken away."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.context.feature import PAST_LABELS, Feature
from rdl_pemix.context.lags import LabelHistory, Lagged
from rdl_pemix.context.records import RECORD_WORDS
from rdl_pemix.context.schema import LabelQuery
from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import to_numbers
from rdl_pemix.data.tables import Database, Link, Table
from rdl_pemix.data.times import NEVER, null_mask, to_seconds
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor


class Cause(NamedTuple):
    """Something that a model reads: a `column`, the `timing` and number of a table's rows, the
    entity's earlier `labels`, the track `record` of a table's rows, the `season`, or a whole
    `table`."""

    kind: Literal["column", "timing", "labels", "record", "season", "table"]
    table: str | None = None
    column: str | None = None


@dataclass(eq=False, repr=False)
class Altered(Examples):
    """Examples with one cause altered.

    Changes come after any repair, and leave the lagged labels alone unless `anonymous`.
    """

    changed: Database | None = None
    fixed: Mapping[int, float] = field(default_factory=dict)  # values of some of `history`
    anonymous: bool = False  # everyone's earlier labels stand in for the entity's

    @property
    def database(self) -> Database:
        return self.changed or super().database

    def label_history(self, query: LabelQuery) -> LabelHistory:
        return Examples(self.preprocessor, self.source, self.queries).label_history(query)

    def lagged(self, query: LabelQuery) -> Lagged:
        past = super().lagged(query)
        return past._replace(own=past.everyone) if self.anonymous else past

    def history(self) -> np.ndarray:
        values = super().history().copy()
        values[:, list(self.fixed)] = list(self.fixed.values())
        return values


class Alterations:
    """Makes one cause typical, going by the `usual` examples and the rows known by their time."""

    def __init__(self, usual: Examples) -> None:
        self._usual = usual
        self._database = usual.database
        self._horizon = int(usual.queries.horizons.max())
        self._columns = {
            name: {c.name: c for c in columns if c.kind != "ignore" and not c.spread}
            for name, columns in usual.preprocessor.schema.columns.items()
        }

    def causes(self) -> Iterator[Cause]:
        """All that the model reads: each table and its columns, then the rest."""
        for table, columns in self._columns.items():
            yield Cause("table", table)
            yield from (Cause("column", table, name) for name in columns)
        yield from self.places

    @cached_property
    def places(self) -> dict[Cause, list[int]]:
        """Of the features in `Examples.history` that come from no column."""
        preprocessor = self._usual.preprocessor
        causes = causes_of(preprocessor)[: preprocessor.history_width]
        places: dict[Cause, list[int]] = {}
        for place, cause in enumerate(causes):
            if cause.kind != "column":
                places.setdefault(cause, []).append(place)
        return places

    @cached_property
    def typical_history(self) -> np.ndarray:
        """Each one's median, or NaN where most examples have none."""
        values = np.sort(self._usual.history().astype(float), 0)
        counts = (~np.isnan(values)).sum(0)
        return np.where(2 * counts >= len(values), values[counts // 2, range(len(counts))], np.nan)

    def apply(self, cause: Cause, examples: Examples) -> Altered:
        """The `examples` with a `cause` made typical or, for a linked table, taken away."""
        same = examples.preprocessor, examples.source, examples.queries, examples.past
        if cause in self.places:
            fixed = {place: self.typical_history[place] for place in self.places[cause]}
            return Altered(*same, fixed=fixed, anonymous=cause.kind == "labels")
        assert cause.table is not None
        tables = dict(self._database.tables)
        links = self._database.links
        if cause.column or cause.table == examples.preprocessor.target.entity_table:
            names = [cause.column] if cause.column else list(self._columns[cause.table])
            tables[cause.table] = self._made_typical(tables[cause.table], names)
        else:
            links = [_unlinked(x) if cause.table in (x.child, x.parent) else x for x in links]
        return Altered(*same, changed=Database(tables, links))

    def _made_typical(self, table: Table, names: list[str]) -> Table:
        data = table.data
        for name in names:
            row = pa.scalar(self._typical_row(table.name, name), pa.int64())
            cells = table.column(name).take(pa.repeat(row, len(table)))
            data = data.set_column(data.column_names.index(name), name, cells)
        return table.holding(data)

    def _typical_row(self, table: str, name: str) -> int | None:
        source = self._database.tables[table]
        rows = source.known_before(self._horizon)
        place = _typical_place(self._columns[table][name], source.column(name).take(rows))
        return None if place is None else int(rows[place])


def _unlinked(link: Link) -> Link:
    return replace(link, parent_rows=np.full_like(link.parent_rows, -1))


def causes_of(preprocessor: Preprocessor) -> list[Cause]:
    """That of each of an example's features."""
    return [
        *map(_cause_of, preprocessor.aggregates),
        *[Cause("season")] * len(preprocessor.season),
        *[Cause("labels")] * len(preprocessor.lags),
        *map(_cause_of, preprocessor.track_records),
        *map(_cause_of, preprocessor.cells),
    ]


def _cause_of(aggregate: Feature) -> Cause:
    if aggregate.table == PAST_LABELS:
        return Cause("labels")
    if aggregate.reduction in RECORD_WORDS and not aggregate.column:
        return Cause("record", aggregate.table)
    return Cause("column" if aggregate.column else "timing", aggregate.table, aggregate.column)


def _typical_place(column: Column, values: pa.Array) -> int | None:
    """Of the median or the commonest value. None, for NULL, if most are NULL or they are text."""
    present = np.flatnonzero(~null_mask(values))
    if 2 * len(present) <= len(values) or column.kind in ("text", "multicategorical"):
        return None
    values = values.take(present)
    if column.kind == "categorical":
        codes = pc.dictionary_encode(values).indices.to_numpy()
        return int(present[np.argmax(codes == np.bincount(codes).argmax())])
    if column.kind == "timestamp":
        numbers = to_seconds(values, column.name)
        usable = np.flatnonzero(numbers < NEVER)
    else:
        numbers = to_numbers(values, column.name)
        usable = np.flatnonzero(~np.isnan(numbers))
    order = usable[np.argsort(numbers[usable], kind="stable")]
    return int(present[order[len(order) // 2]]) if len(order) else None
