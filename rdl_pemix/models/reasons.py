"""What a model reads of one source: made typical or taken away, and put in words."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import to_numbers
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import NEVER, format_moment, null_mask, to_seconds
from rdl_pemix.data.visibility import dates_known_from, is_visible, parent_horizons
from rdl_pemix.features.aggregates import span_name
from rdl_pemix.features.derived import Derived
from rdl_pemix.features.lags import LabelHistory, Lagged
from rdl_pemix.features.schema import LabelQuery
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.report.scores import format_number

_LATEST = 10
_HOPS = 3
_LONGEST = 40
_TIMING = re.compile(r": log (count, all time|days since the latest|count, last .*)$")


class Cause(NamedTuple):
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
        self._usual = usual
        self._data = usual.data
        self._horizon = int(usual.asked.horizons.max())
        self._columns = {
            name: {c.name: c for c in own if c.kind != "ignore" and not c.spread}
            for name, own in usual.basis.schema.columns.items()
        }

    def sources(self) -> Iterator[Cause]:
        for table, columns in self._columns.items():
            yield Cause("table", table)
            yield from (Cause("column", table, name) for name in columns)
        yield from self.places

    @cached_property
    def places(self) -> dict[Cause, list[int]]:
        """Of the aggregates that come from no column."""
        found: dict[Cause, list[int]] = {}
        for place, feature in enumerate(self._usual.basis.aggregates):
            if feature.column is None:
                source = Cause("timing", feature.table)
                if feature.table is None:
                    source = Cause("season" if feature.name.startswith("time of") else "labels")
                found.setdefault(source, []).append(place)
        return found

    @cached_property
    def typical_aggregates(self) -> np.ndarray:
        """Each one's median, or NaN where most questions have none."""
        values = np.sort(self._usual.aggregates().astype(float), 0)
        there = (~np.isnan(values)).sum(0)
        return np.where(2 * there >= len(values), values[there // 2, range(len(there))], np.nan)

    def typical(self, table: str, column: str) -> Any:
        own = self._data.database.tables[table]
        row = self._typical_row(table, column)
        return None if row is None else own.column(column)[row].as_py()

    def apply(self, source: Cause, inputs: Inputs) -> Altered:
        same = inputs.source, inputs.basis, inputs.asked, inputs.past
        if source in self.places:
            fixed = {place: self.typical_aggregates[place] for place in self.places[source]}
            return Altered(*same, fixed=fixed, anonymous=source.kind == "labels")
        assert source.table is not None
        tables = dict(self._data.database.tables)
        links = self._data.database.links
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


def in_words(source: Cause, one: Inputs, alterations: Alterations) -> str:
    """Such as "orders.rating was last 1, averages 2.1 over its last 10 rows (typical: 4)"."""
    if source.kind == "season":
        return f"The date is {format_moment(one.asked.times[0])}"
    if source.kind == "labels":
        return _labels(one)
    if source.kind == "timing":
        return _timing(source, one, alterations)
    assert source.table and source.column
    typical = _shown(alterations.typical(source.table, source.column))
    name = f"{source.table}.{source.column}"
    cells = _cells(source, one)
    if cells == f"is {typical}":
        return f"{name} of its neighbours; its own is the typical {typical}"
    return f"{name} {cells} (typical: {typical})"


def _cells(source: Cause, one: Inputs) -> str:
    table = one.source.database.tables[source.table or ""]
    name = source.column or ""
    rows = _related_rows(one, table.name)
    kind = one.basis.schema.kinds[table.name][name]
    if not len(rows):
        return "is read in rows of others"
    rows = rows[np.argsort(table.known_from[rows], kind="stable")][-_LATEST:]
    cells = table.column(name).take(rows)
    values = cells.to_pylist()
    if kind == "numerical":
        values = [None if np.isnan(v) else v for v in to_numbers(cells, name).tolist()]
    elif kind == "timestamp" and one.basis.schema.hides_future_dates:
        seen = is_visible(dates_known_from(table, name)[rows], one.asked.horizons[0])
        values = [value if visible else None for value, visible in zip(values, seen, strict=True)]
    if len(values) == 1:
        return f"is {_shown(values[0])}"
    there = [v for v in values if v is not None]
    span = f"its last {len(values)} rows"
    nulls = f", and is NULL in {len(values) - len(there)}" * (len(there) < len(values))
    if not there:
        return f"is NULL in {span}"
    if kind == "numerical":
        return f"was last {_shown(there[-1])}, averages {_shown(np.mean(there))} over {span}{nulls}"
    if kind == "categorical":
        value, count = Counter(map(_shown, there)).most_common(1)[0]
        return f"is {value} in {count} of {span}{nulls}"
    return f"was last {_shown(there[-1])}"


def _related_rows(one: Inputs, wanted: str) -> np.ndarray:
    """The visible rows of a table that are fewest links away from the entity."""
    database = one.source.database
    target = one.basis.target
    (rows, times, horizons) = one.asked
    reached = {target.entity_table: rows}
    for hop in range(_HOPS):
        found: dict[str, np.ndarray] = {}
        for link in database.links:
            if link.child in reached and link.parent not in reached:
                name = link.parent
                new = link.parent_rows[reached[link.child]]
                limit = horizons if hop else parent_horizons(times, horizons, target.autocomplete)
                dates = database.tables[name].time
            elif link.parent in reached and link.child not in reached:
                name = link.child
                limit = horizons
                new = np.flatnonzero(np.isin(link.parent_rows, reached[link.parent]))
                dates = database.tables[name].known_from
            else:
                continue
            new = new[new >= 0]
            new = new if dates is None else new[is_visible(dates[new], limit[0])]
            found[name] = np.union1d(found.get(name, new), new)
        reached |= found
    return reached.get(wanted, rows[:0])


def _timing(source: Cause, one: Inputs, alterations: Alterations) -> str:
    """From the first route to the table, which is the shortest."""
    features = one.basis.aggregates
    places = alterations.places[source]
    shown = [(p, found) for p in places if (found := _TIMING.search(features[p].name))][:5]
    own, typical = np.expm1([one.aggregates()[0].astype(float), alterations.typical_aggregates])
    (ever, way), _, (recent, span), _, (latest, _) = shown
    name = way.string[: way.start()]

    def both(place: int) -> str:
        usual = "none" if np.isnan(typical[place]) else f"{typical[place]:,.0f}"
        return f"{own[place]:,.0f} (typical: {usual})"

    if not own[ever]:
        return f"{name} has no row of it yet (typical: {typical[ever]:,.0f})"
    return (
        f"{name}: days since the latest row {both(latest)}; rows in the "
        f"{span[1].removeprefix('count, ')} {both(recent)}; in all {both(ever)}"
    )


def _labels(one: Inputs) -> str:
    query = one.basis.schema.label_query
    basis = one.basis
    if query is None or basis.output.width > 1 or basis.target.item_table:
        return "Its earlier labels"
    past = one.unrepaired.lagged(query)
    own, common = (
        ["absent" if np.isnan(v) else _shown(v) for v in part[0, [0, 1, 2, -1], 0]] for part in past
    )
    return (
        f"Its labels for the last three windows of {span_name(basis.schema.window)}, latest first, "
        f"were {', '.join(own[:3])} (everyone's: {', '.join(common[:3])}), and a year before "
        f"{own[3]} ({common[3]})"
    )


def _shown(value: Any) -> str:
    """
    >>> [_shown(v) for v in (None, 2019.0, 1234567.8, 0.01234, "a")]
    ['NULL', '2019', '1234568', '0.0123', "'a'"]
    """
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return format_number(value)
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    text = str(value) if len(str(value)) <= _LONGEST else f"{str(value)[:_LONGEST]}…"
    return repr(text) if isinstance(value, str) else text
