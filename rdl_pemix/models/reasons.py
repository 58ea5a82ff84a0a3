"""What a model reads of one thing: made typical or taken away, and put in words."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.context.aggregates import WINDOWS
from rdl_pemix.context.engine import Context
from rdl_pemix.context.feature import PAST_LABELS, Feature, Window, span_name
from rdl_pemix.context.lags import LabelHistory, Lagged
from rdl_pemix.context.schema import LabelQuery, path_name
from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import to_numbers
from rdl_pemix.data.paths import KeyPath, Step, steps_from, walks
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import NEVER, format_moment, null_mask, to_seconds
from rdl_pemix.data.visibility import dates_known_from, is_visible
from rdl_pemix.models.examples import Examples
from rdl_pemix.report.scores import format_number

_LATEST = 10
_HOPS = 3
_LONGEST = 40


class Cause(NamedTuple):
    """Something that a model reads: a `column`, the `timing` and number of a table's rows, the
    entity's earlier `labels`, the `season`, or a whole `table`."""

    kind: Literal["column", "timing", "labels", "season", "table"]
    table: str | None = None
    column: str | None = None


@dataclass(eq=False, repr=False)
class Altered(Examples):
    """Changes come after any repair, and leave the lagged labels alone unless `anonymous`."""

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
    """What is typical is taken from the `usual` examples, and the rows known by their time."""

    def __init__(self, usual: Examples) -> None:
        self._usual = usual
        self._database = usual.database
        self._horizon = int(usual.queries.horizons.max())
        self._columns = {
            name: {c.name: c for c in columns if c.kind != "ignore" and not c.spread}
            for name, columns in usual.preprocessor.schema.columns.items()
        }

    def causes(self) -> Iterator[Cause]:
        for table, columns in self._columns.items():
            yield Cause("table", table)
            yield from (Cause("column", table, name) for name in columns)
        yield from self.places

    @cached_property
    def places(self) -> dict[Cause, list[int]]:
        """Of the features in `Examples.history` that come from no column."""
        preprocessor = self._usual.preprocessor
        causes = [
            *map(_cause_of, preprocessor.aggregates),
            *[Cause("season")] * len(preprocessor.season),
            *[Cause("labels")] * len(preprocessor.lags),
        ]
        places: dict[Cause, list[int]] = {}
        for place, cause in enumerate(causes):
            if cause.kind != "column":
                places.setdefault(cause, []).append(place)
        return places

    @cached_property
    def typical_history(self) -> np.ndarray:
        """Each one's median, or NaN where most examples have none."""
        values = np.sort(self._usual.history().astype(float), 0)
        there = (~np.isnan(values)).sum(0)
        return np.where(2 * there >= len(values), values[there // 2, range(len(there))], np.nan)

    def typical(self, table: str, column: str) -> Any:
        source = self._database.tables[table]
        row = self._typical_row(table, column)
        return None if row is None else source.column(column)[row].as_py()

    def apply(self, cause: Cause, examples: Examples) -> Altered:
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
            links = [
                replace(link, parent_rows=np.full_like(link.parent_rows, -1))
                if cause.table in (link.child, link.parent)
                else link
                for link in links
            ]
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


def _cause_of(aggregate: Feature) -> Cause:
    if aggregate.table == PAST_LABELS:
        return Cause("labels")
    return Cause("column" if aggregate.column else "timing", aggregate.table, aggregate.column)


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


def in_words(cause: Cause, one: Examples, alterations: Alterations) -> str:
    """Such as "orders.rating was last 1, averages 2.1 over its last 10 rows (typical: 4)"."""
    if cause.kind == "season":
        return f"The date is {format_moment(one.queries.times[0])}"
    if cause.kind == "labels":
        return _labels(one)
    if cause.kind == "timing":
        return _timing(cause, one, alterations)
    assert cause.table and cause.column
    typical = _shown(alterations.typical(cause.table, cause.column))
    name = f"{cause.table}.{cause.column}"
    cells = _cells(cause, one)
    if cells == f"is {typical}":
        return f"{name} of its neighbours; its own is the typical {typical}"
    return f"{name} {cells} (typical: {typical})"


def _cells(cause: Cause, one: Examples) -> str:
    table = one.source.tables[cause.table or ""]
    name = cause.column or ""
    rows = _related_rows(one, table.name)
    kind = one.preprocessor.schema.kinds[table.name][name]
    if not len(rows):
        return "is read in rows of others"
    rows = rows[np.argsort(table.known_from[rows], kind="stable")][-_LATEST:]
    cells = table.column(name).take(rows)
    values = cells.to_pylist()
    if kind == "numerical":
        values = [None if np.isnan(v) else v for v in to_numbers(cells, name).tolist()]
    elif kind == "timestamp" and one.preprocessor.schema.hides_future_dates:
        seen = is_visible(dates_known_from(table, name)[rows], one.queries.horizons[0])
        values = [value if visible else None for value, visible in zip(values, seen, strict=True)]
    if len(values) == 1:
        return f"is {_shown(values[0])}"
    there = [v for v in values if v is not None]
    span = f"its last {len(values)} rows"
    nulls = f", and is NULL in {len(values) - len(there)}" if len(there) < len(values) else ""
    if not there:
        return f"is NULL in {span}"
    if kind == "numerical":
        return f"was last {_shown(there[-1])}, averages {_shown(np.mean(there))} over {span}{nulls}"
    if kind == "categorical":
        value, count = Counter(map(_shown, there)).most_common(1)[0]
        return f"is {value} in {count} of {span}{nulls}"
    return f"was last {_shown(there[-1])}"


def _related_rows(one: Examples, table: str) -> np.ndarray:
    """The visible rows of a table that are fewest links away from the entity."""
    database = one.source
    target = one.preprocessor.target
    if table == target.entity_table:
        return one.queries.rows

    def onward(path: KeyPath) -> list[Step]:
        visited = {path.start, *(step.table for step in path.steps)}
        return [step for step in steps_from(database, path.end) if step.table not in visited]

    context = Context(database, own_parents=target.autocomplete)
    for hops in range(1, _HOPS + 1):
        paths = [p for p in walks(KeyPath(target.entity_table), hops, onward) if p.end == table]
        if paths:
            return np.unique(np.concatenate([context.chains(p, one.queries)[-1] for p in paths]))
    return one.queries.rows[:0]


def _timing(cause: Cause, one: Examples, alterations: Alterations) -> str:
    """From the first path to the table, which is the shortest."""
    preprocessor = one.preprocessor
    features = preprocessor.aggregates
    path = features[alterations.places[cause][0]].path
    window = Window(preprocessor.schema.window * WINDOWS[1])
    ever = features.index(Feature(path, None, "log count"))
    recent = features.index(Feature(path, None, "log count", window))
    latest = features.index(Feature(path, None, "recency"))
    seen, typical = np.expm1([one.history()[0].astype(float), alterations.typical_history])
    name = path_name(path, preprocessor.schema.links)

    def both(place: int) -> str:
        usual = "none" if np.isnan(typical[place]) else f"{typical[place]:,.0f}"
        return f"{seen[place]:,.0f} (typical: {usual})"

    if not seen[ever]:
        return f"{name} has no row of it yet (typical: {typical[ever]:,.0f})"
    return (
        f"{name}: days since the latest row {both(latest)}; rows in the {window} {both(recent)}; "
        f"in all {both(ever)}"
    )


def _labels(one: Examples) -> str:
    query = one.preprocessor.schema.label_query
    preprocessor = one.preprocessor
    if query is None or preprocessor.task_type.width > 1 or preprocessor.target.item_table:
        return "Its earlier labels"
    past = one.unrepaired().lagged(query)
    its, common = (
        ["absent" if np.isnan(v) else _shown(v) for v in part[0, [0, 1, 2, -1], 0]] for part in past
    )
    span = span_name(preprocessor.schema.window)
    return (
        f"Its labels for the last three windows of {span}, latest first, "
        f"were {', '.join(its[:3])} (everyone's: {', '.join(common[:3])}), and a year before "
        f"{its[3]} ({common[3]})"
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
