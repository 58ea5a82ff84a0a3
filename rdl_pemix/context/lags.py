"""The task's own past as features: its labels in windows that closed before a query, and the
season. A task's SQL is used for this only if it reads nothing from after its window."""

import copy
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rdl_pemix.context.aggregates import MOST_LABEL_VALUES
from rdl_pemix.context.engine import Context
from rdl_pemix.context.feature import PAST_LABELS, span_name
from rdl_pemix.context.schema import LabelQuery, Schema
from rdl_pemix.data.tables import Database, Link, Table, plain
from rdl_pemix.data.times import DAY, NEVER, is_moment, null_mask, to_seconds
from rdl_pemix.data.visibility import Queries, last_visible
from rdl_pemix.errors import InputError, warn
from rdl_pemix.tasks.bound_task import BoundTask, agree
from rdl_pemix.tasks.label_sql import (
    columns_read,
    run_label_sql,
    run_label_sql_as_of,
    stays_in_window,
    tables_read,
    window_seconds,
)
from rdl_pemix.tasks.labels import Labels, Target
from rdl_pemix.tasks.periods import were_recorded
from rdl_pemix.tasks.task_types import TaskType, task_type_of

_YEAR = 365 * DAY
_RECENT = 3
_MOST_WINDOWS = 12
_FEWEST_TIMES_AT_ONCE = 16
_PAIRS_AT_ONCE = 10**8  # of a time and a row, which a query may join
_LEVEL_FLOOR = 0.1  # of everyone's level
_PROBES = 3


class Lagged(NamedTuple):
    """[queries, windows, values], NaN where a window has no label. The latest window comes first,
    and the one of a year before comes last."""

    own: np.ndarray
    everyone: np.ndarray  # the mean over all entities with a label

    def level(self) -> np.ndarray:
        """[queries] the usual size of each entity's label in the recent windows, or else of
        everyone's. It is positive, or NaN if all of those labels were 0."""
        entity = _mean(np.abs(self.own[:, :-1, 0]))
        everyone = _mean(np.abs(self.everyone[:, :-1, 0]))
        level = np.where(np.isnan(entity), everyone, entity) + _LEVEL_FLOOR * everyone
        return np.where(level > 0, level, np.nan)


class LabelHistory:
    """A task's labels at any times. The query runs once for each time that is asked for.

    A window in a gap of the records has no labels.
    """

    def __init__(self, database: Database, query: LabelQuery, target: Target) -> None:
        self._database = Database(database.tables, database.links)  # its memo may hold this
        self._query = query
        self._target = target
        self._window = window_seconds(query.manifest)
        self._lost = np.empty(0, np.int64)
        self._by_time: dict[int, Labels] = {}

    def without(self, lost: np.ndarray) -> "LabelHistory":
        """The same, with no labels in the windows that hold any of the `lost` times."""
        twin = copy.copy(self)
        twin._lost = np.union1d(self._lost, lost)
        return twin

    def inherit(self, other: "LabelHistory", until: int) -> None:
        """Spare the queries that were run on a database which is the same `until` then."""
        self._by_time |= {t: x for t, x in other._by_time.items() if t + self._window < until}

    def at(self, times: np.ndarray) -> list[Labels]:
        """For each of the times, the labels of the window that starts there, sorted by entity."""
        new = np.array([t for t in np.unique(times) if t not in self._by_time], np.int64)
        for starts, labels in self._runs(new):
            for start in starts:
                first, end = np.searchsorted(labels.times, [start, start + 1])
                self._by_time[start] = labels.select(np.arange(first, end))
        events = [self._database.tables[name] for name in self._query.tables_with_gaps]
        lost_before, lost_by_end = np.searchsorted(
            self._lost, [times, times + self._window], "right"
        )
        is_true = were_recorded(events, times, self._window, NEVER - DAY) & (
            lost_before == lost_by_end
        )
        return [
            self._by_time[time].select(slice(None if keeps else 0))
            for time, keeps in zip(times, is_true, strict=True)
        ]

    def run(self, times: np.ndarray, until: int) -> Labels:
        """The labels at `times` from the rows dated up to `until`, by time and entity."""
        return self._parse(run_label_sql(self._query.manifest, self._database, times, until))

    def of(
        self, rows: np.ndarray, starts: np.ndarray
    ) -> tuple[list[Labels], np.ndarray, np.ndarray]:
        """The labels of each distinct start; each query's place among those starts; and its
        label's place among all of those labels in a row, or -1."""
        times, window = np.unique(starts, return_inverse=True)
        by_start = self.at(times)
        size = len(self._database.tables[self._target.entity_table])
        keys = np.concatenate([*(i * size + p.rows for i, p in enumerate(by_start)), [NEVER]])
        wanted = window * size + rows
        places = np.searchsorted(keys, wanted)
        return by_start, window, np.where(keys[places] == wanted, places, -1)

    @cached_property
    def _needs_cuts(self) -> bool:
        return self._query.as_of and not stays_in_window(self._query.manifest, self._database)

    def _runs(self, times: np.ndarray) -> Iterator[tuple[np.ndarray, Labels]]:
        """The `times` in parts, each with its labels."""
        if len(times) and self._needs_cuts:
            tables = run_label_sql_as_of(self._query.manifest, self._database, times)
            yield from zip(times[:, None], map(self._parse, tables), strict=True)
            return
        rows = max(map(len, self._database.tables.values()))
        step = max(_FEWEST_TIMES_AT_ONCE, _PAIRS_AT_ONCE // max(rows, 1))
        for start in range(0, len(times), step):
            batch = times[start : start + step]
            yield batch, self.run(batch, NEVER - 1)

    def _parse(self, table: pa.Table) -> Labels:
        target = self._target
        tables = self._database.tables
        where = "The task's SQL"
        rows = tables[target.entity_table].rows_of(plain(table[target.entity_col]), where)
        column = plain(table[target.target_col])
        items = tables.get(target.item_table or "")
        values = task_type_of(target).read(column, self._query.coding, items, where)
        labels = Labels(rows, to_seconds(plain(table[target.time_col]), where), *values)
        order = np.lexsort((labels.rows, labels.times))
        return labels.select(order[(labels.known & (rows >= 0))[order]])


def label_query(task: BoundTask, train: Labels, ignored: Collection[str] = ()) -> LabelQuery | None:
    """The query of a forecast, or None if the task has none or it is not safe.

    `ignored` names each TABLE.COLUMN that the user keeps from the model.
    """
    if not task.has_query:
        return None
    query = LabelQuery(manifest=task.manifest, coding=task.coding)
    try:
        fault = _late_date(task, ignored) or _fault(task, query, train, ignored)
    except InputError:
        fault = "needs a column that the model may not read, or does not run"
    if not fault:
        names = [table.name for table in task.tables_with_gaps]
        return query.model_copy(update={"as_of": True, "tables_with_gaps": names})
    warn(f"The SQL of task {task.manifest.name!r} {fault}, so its lagged labels are not used.")
    return None


def repaired_history(
    source: Database, repaired: Database, query: LabelQuery, target: Target
) -> LabelHistory:
    """The history of `source` with the numbers that were filled in `repaired`.

    A filled category is only the likeliest one, so counting those would miss every rare event.
    Where the query would read one, the window has no labels.
    """
    history = LabelHistory(_with_numbers_of(source, repaired), query, target)
    if not query.as_of:
        return history
    return history.without(_times_of_lost_categories(source, repaired, query))


def with_past_labels(
    database: Database, schema: Schema, labels: Labels, own_parents: bool
) -> Database:
    """With `labels` as one more table of events, whose cells the caller supplies.

    Each belongs to the rows that its entity led to at its time, along the schema's paths.
    """
    context = Context(database, own_parents=own_parents)
    queries = Queries(labels.rows, labels.times, labels.times)
    links = list(database.links)
    for path in schema.event_paths:
        if path.end != PAST_LABELS:
            continue
        owners = context.follow(path.but_last, queries).rows
        links.append(Link(PAST_LABELS, path.steps[-1].key, path.but_last.end, owners))
    table = Table.of_times(PAST_LABELS, len(labels), labels.times)
    return Database(database.tables | {PAST_LABELS: table}, links)


def window_starts(queries: Queries, window: int) -> np.ndarray:
    """[queries, windows] as in `Lagged`. Each closes by the last second that is visible."""
    latest = last_visible(queries.horizons) - window
    years = np.maximum(-((latest - last_visible(queries.times)) // _YEAR), 1)
    recent = latest[:, None] - window * np.arange(_window_count(window))
    return np.column_stack([recent, last_visible(queries.times) - years * _YEAR])


def lagged(
    history: LabelHistory, rows: np.ndarray, starts: np.ndarray, task_type: TaskType
) -> Lagged:
    """The `rows`' labels at their `window_starts`, as `task_type.vectors`."""
    width = task_type.width
    by_start, of_start, places = history.of(np.repeat(rows, starts.shape[1]), starts.ravel())
    vectors = [task_type.vectors(labels.values) for labels in by_start]
    means = np.array([_mean(values.T) for values in vectors]).reshape(-1, width)
    of_entities = np.concatenate([*vectors, np.full((1, width), np.nan)])[places]
    shape = (*starts.shape, width)
    return Lagged(of_entities.reshape(shape), means[of_start].reshape(shape))


def lag_names(window: int, values: list[str], is_number: bool) -> list[str]:
    """The names of `lag_values`' columns. `values` names those of a label."""
    span = span_name(window)
    recent = f"last {_window_count(window)} windows"
    single = [f"last {span}", "2 windows ago", "3 windows ago", "a year before"]
    periods = [*single, f"mean of {recent}", "latest"]
    names = [f"label{value}: {when}" for when in periods for value in values[:MOST_LABEL_VALUES]]
    names += [f"everyone's label{value}: a year before" for value in values[:MOST_LABEL_VALUES]]
    names += [f"label: share of {recent} with one", "label: 1 if it had one a year before"]
    if is_number:
        names += [f"label over its level: {when}" for when in single]
        names += ["everyone's label over its level: a year before", "label's level over everyone's"]
    return names


def lag_values(past: Lagged, scaled: np.ndarray, year: np.ndarray, is_number: bool) -> np.ndarray:
    """[queries, `lag_names`]. `scaled` is `past.own` at about unit size, and `year` is
    everyone's of a year before."""
    scaled = scaled[..., :MOST_LABEL_VALUES]
    year = year[..., :MOST_LABEL_VALUES]
    present = ~np.isnan(scaled[..., 0])
    latest = scaled[np.arange(len(scaled)), present[:, :-1].argmax(1)]
    single_windows = [*range(_RECENT), -1]
    columns = [scaled[:, k] for k in single_windows]
    columns += [_mean(scaled[:, :-1].mT), latest, year, present[:, :-1].mean(1), present[:, -1]]
    if is_number:
        level = past.level()
        common = Lagged(past.everyone, past.everyone).level()
        ratios = [past.own[:, k, 0] / level for k in single_windows]
        columns += map(np.arcsinh, [*ratios, past.everyone[:, -1, 0] / common, level / common])
    return np.column_stack(columns)


def season_names(window: int) -> list[str]:
    """The names of `season_values`' columns."""
    return [f"time of the {name}: {f}" for name in _cycles(window) for f in ("sine", "cosine")]


def season_values(times: np.ndarray, window: int) -> np.ndarray:
    """Where each time lies in the cycles that a window does not average out."""
    angles = [2 * np.pi * (times % span) / span for span in _cycles(window).values()]
    waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    no_columns = times[:, None][:, :0]  # gives the shape when there is no cycle
    return np.column_stack([no_columns, *waves])


def _window_count(window: int) -> int:
    """How many windows make the recent past: a year of them, within bounds."""
    return int(np.clip(round(_YEAR / window), _RECENT, _MOST_WINDOWS))


def _times_of_lost_categories(
    source: Database, repaired: Database, query: LabelQuery
) -> np.ndarray:
    """Of the rows that the query reads, and that hold such a cell or lead to one."""
    names = tables_read(query.manifest, source)
    known_from = source.reached_from()
    lost_from = {name: np.full(len(source.tables[name]), NEVER) for name in names}
    for table, column in columns_read(query.manifest, source):
        filled = repaired.tables[table.name].column(column)
        if not pa.types.is_floating(filled.type):
            rows = null_mask(table.column(column)) & ~null_mask(filled)
            lost_from[table.name][rows] = known_from[table.name][rows]
    links = [link for link in source.links if {link.child, link.parent} <= lost_from.keys()]
    for _ in names:  # no chain of tables is longer
        for link in (link for link in links if link.child != link.parent):
            inherited = np.append(lost_from[link.parent], NEVER)[link.parent_rows]
            inherited = np.maximum(inherited, known_from[link.child])
            lost_from[link.child] = np.minimum(lost_from[link.child], inherited)
    return np.unique(np.concatenate([[NEVER], *lost_from.values()]))


def _with_numbers_of(source: Database, repaired: Database) -> Database:
    tables = {}
    for name, table in source.tables.items():
        data = table.data
        filled = repaired.tables[name].data
        for place, column in enumerate(data.column_names):
            if pa.types.is_floating(filled[column].type):
                data = data.set_column(place, column, filled[column])
        tables[name] = table.holding(data)
    return Database(tables, source.links)


def _cycles(window: int) -> dict[str, int]:
    spans = {"year": _YEAR + DAY // 4, "week": 7 * DAY, "day": DAY}
    return {name: span for name, span in spans.items() if window < 0.9 * span}


def _mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis, without NaNs. NaN where there is nothing else."""
    counts = (~np.isnan(values)).sum(-1)
    return np.nansum(values, -1) / np.where(counts, counts, np.nan)


def _late_date(task: BoundTask, ignored: Collection[str]) -> str | None:
    """A date of delivery was NULL when a window closed, although its row was there."""
    for table, column in columns_read(task.manifest, task.database):
        cells = table.column(column)
        if is_moment(cells.type) and f"{table.name}.{column}" not in ignored:
            dates = to_seconds(cells, f"{table.name}.{column}")
            if ((dates > table.known_from) & (dates != NEVER)).any():
                return f"reads {table.name}.{column}, whose dates come after their rows"
    return None


def _fault(
    task: BoundTask, query: LabelQuery, train: Labels, ignored: Collection[str]
) -> str | None:
    """At some training times, the query must give the same labels when all rows after the window
    are gone, or its lagged labels would not be the task's. It must also work a second earlier,
    which is when lagged windows start."""
    shown = {}
    for name, table in task.database.tables.items():
        features = (c for c in table.feature_columns if c != table.spec.time_col)
        unread = [
            c for c in features if (name, c) in task.hidden_columns or f"{name}.{c}" in ignored
        ]
        shown[name] = table.holding(table.data.drop_columns(unread))
    history = LabelHistory(Database(shown, task.database.links), query, task.target)
    times = np.unique(train.times)
    probes = np.unique(times[np.linspace(len(times) // 3, len(times) - 1, _PROBES).astype(int)])
    labels = history.at(np.concatenate([probes, probes - 1]))
    whole = labels[: len(probes)]
    earlier = labels[len(probes) :]
    cut = (history.run(np.array([time]), time + task.window) for time in probes)
    if not all(map(agree, whole, cut)):
        return "reads rows from after its window"
    if any(map(_varies, whole)) and not any(map(_varies, earlier)):
        return "works only at its own times of day"
    return None


def _varies(labels: Labels) -> bool:
    return any(not np.array_equal(value, labels.values[0]) for value in labels.values)
