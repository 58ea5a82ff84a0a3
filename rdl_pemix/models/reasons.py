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
from rdl_pemix.data.tables import MAX_HOPS, Database, Link, Table
from rdl_pemix.data.times import NEVER, format_moment, null_mask, to_seconds
from rdl_pemix.data.visibility import is_visible
from rdl_pemix.models.examples import Examples
from rdl_pemix.report.scores import format_number

_LATEST = 10
_LONGEST = 40


class Cause(NamedTuple):
    """Something that a model reads: a `column`, the `timing` and number of a table's rows, the
    entity's earlier `labels`, the `season`, or a whole `table`."""

    kind: Literal["column", "timing", "labels", "season", "table"]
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
        counts = (~np.isnan(values)).sum(0)
        return np.where(2 * counts >= len(values), values[counts // 2, range(len(counts))], np.nan)

    def typical(self, table: str, column: str) -> Any:
        """A column's median or commonest value, or None if NULL stands for it."""
        source = self._database.tables[table]
        row = self._typical_row(table, column)
        return None if row is None else source.column(column)[row].as_py()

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


def in_words(cause: Cause, example: Examples, alterations: Alterations) -> str:
    """Such as "orders.rating was last 1, averages 2.1 over its last 10 rows (typical: 4)"."""
    if cause.kind == "season":
        return f"The date is {format_moment(example.queries.times[0])}"
    if cause.kind == "labels":
        return _labels(example)
    if cause.kind == "timing":
        return _timing(cause, example, alterations)
    assert cause.table and cause.column
    typical = _shown(alterations.typical(cause.table, cause.column))
    name = f"{cause.table}.{cause.column}"
    cells = _cells(cause, example)
    if cells == f"is {typical}":
        return f"{name} of its neighbours; its own is the typical {typical}"
    return f"{name} {cells} (typical: {typical})"


def _unlinked(link: Link) -> Link:
    return replace(link, parent_rows=np.full_like(link.parent_rows, -1))


def _cause_of(aggregate: Feature) -> Cause:
    if aggregate.table == PAST_LABELS:
        return Cause("labels")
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


def _cells(cause: Cause, example: Examples) -> str:
    table = example.source.tables[cause.table or ""]
    name = cause.column or ""
    rows = _related_rows(example, table.name)
    (column,) = (c for c in example.preprocessor.schema.columns[table.name] if c.name == name)
    kind = column.kind
    if not len(rows):
        return "is read in rows of others"
    rows = rows[np.argsort(table.known_from[rows], kind="stable")][-_LATEST:]
    cells = table.column(name).take(rows)
    values = cells.to_pylist()
    if kind == "numerical":
        values = [None if np.isnan(v) else v for v in to_numbers(cells, name).tolist()]
    elif kind == "timestamp" and example.preprocessor.schema.hides_future_dates:
        seen = is_visible(column.known_from(table)[rows], example.queries.horizons[0])
        values = [value if visible else None for value, visible in zip(values, seen, strict=True)]
    if len(values) == 1:
        return f"is {_shown(values[0])}"
    present = [v for v in values if v is not None]
    span = f"its last {len(values)} rows"
    nulls = f", and is NULL in {len(values) - len(present)}" if len(present) < len(values) else ""
    if not present:
        return f"is NULL in {span}"
    if kind == "numerical":
        mean = _shown(np.mean(present))
        return f"was last {_shown(present[-1])}, averages {mean} over {span}{nulls}"
    if kind == "categorical":
        value, count = Counter(map(_shown, present)).most_common(1)[0]
        return f"is {value} in {count} of {span}{nulls}"
    return f"was last {_shown(present[-1])}"


def _related_rows(example: Examples, table: str) -> np.ndarray:
    """The visible rows of a table that are fewest links away from the entity."""
    database = example.source
    target = example.preprocessor.target
    if table == target.entity_table:
        return example.queries.rows

    def onward(path: KeyPath) -> list[Step]:
        visited = {path.start, *(step.table for step in path.steps)}
        return [step for step in steps_from(database, path.end) if step.table not in visited]

    context = Context(database, own_parents=target.autocomplete)
    for hops in range(1, MAX_HOPS + 1):
        paths = [p for p in walks(KeyPath(target.entity_table), hops, onward) if p.end == table]
        if paths:
            ends = [context.chains(path, example.queries)[-1] for path in paths]
            return np.unique(np.concatenate(ends))
    return example.queries.rows[:0]


def _timing(cause: Cause, example: Examples, alterations: Alterations) -> str:
    """From the first path to the table, which is the shortest."""
    preprocessor = example.preprocessor
    features = preprocessor.aggregates
    path = features[alterations.places[cause][0]].path
    window = Window(preprocessor.schema.window * WINDOWS[1])
    ever = features.index(Feature(path, None, "log count"))
    recent = features.index(Feature(path, None, "log count", window))
    latest = features.index(Feature(path, None, "recency"))
    seen, typical = np.expm1([example.history()[0].astype(float), alterations.typical_history])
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


def _labels(example: Examples) -> str:
    query = example.preprocessor.schema.label_query
    preprocessor = example.preprocessor
    if query is None or preprocessor.task_type.width > 1 or preprocessor.target.item_table:
        return "Its earlier labels"
    past = example.unrepaired().lagged(query)

    def shown(labels: np.ndarray) -> list[str]:
        return ["absent" if np.isnan(v) else _shown(v) for v in labels[0, [0, 1, 2, -1], 0]]

    its = shown(past.own)
    common = shown(past.everyone)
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
