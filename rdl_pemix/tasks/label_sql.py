"""Labels from a task's SQL, as RelBench would make them, and how far that SQL reads."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.data.manifests import TaskManifest, sql_digest
from rdl_pemix.data.sql import WINDOW_MARK, literal, quote, silence, sql_name
from rdl_pemix.data.tables import Database, Link, Table
from rdl_pemix.data.times import ALWAYS, NEVER, format_moment, to_datetimes, to_timestamps
from rdl_pemix.errors import InputError
from rdl_pemix.migrations.tasks import forecast_of
from rdl_pemix.outputs import scratch_folder
from rdl_pemix.tasks.expressions import Node, arguments_of, nodes, parse_expression, parse_query

_MAX_LABEL_TIMES = 100_000


def window_seconds(task: TaskManifest) -> int:
    """The span that a label of the `task` covers."""
    try:
        seconds = int(pd.Timedelta(task.timedelta).total_seconds())
    except ValueError:
        seconds = 0
    if seconds <= 0:
        raise InputError(
            f"Task {task.name!r}: timedelta is {task.timedelta!r}. Write a span like '30 days'."
        )
    return seconds


def label_times(
    task: TaskManifest, split: str, split_times: tuple[int, int], database: Database
) -> np.ndarray:
    """The times whose whole window lies inside the split."""
    val_time, test_time = split_times
    window = window_seconds(task)
    first, last = database.time_span()
    start, end = {
        "train": (first, val_time),
        "val": (val_time, min(test_time, last)),
        "test": (test_time, last),
    }[split]
    count = (end - start) // window
    if count < 1:
        raise InputError(
            f"Task {task.name!r}: no window of {task.timedelta} fits in the {split} period, "
            f"{format_moment(start)} to {format_moment(end)}. Shorten the window, or move the "
            "data set's split dates."
        )
    if split != "train":
        return start + window * np.arange(min(count, task.num_eval_timestamps))
    if count > _MAX_LABEL_TIMES:
        raise InputError(
            f"Task {task.name!r}: {count:,} windows of {task.timedelta} lie between "
            f"{format_moment(start)} and {format_moment(end)}; the limit is "
            f"{_MAX_LABEL_TIMES:,}. Lengthen the window, or correct the earliest date."
        )
    return end - window * np.arange(count, 0, -1)


def run_label_sql(
    task: TaskManifest, database: Database, times: np.ndarray, until: int
) -> pa.Table:
    """Run the SQL on the rows dated up to `until`. It sees `remove_columns` too, and no files."""
    subject = f"The SQL of task {task.name!r}"
    return run_sql(_runnable_sql(task, database), database, subject, times, until)


def run_label_sql_as_of(
    task: TaskManifest, database: Database, times: np.ndarray
) -> Iterator[pa.Table]:
    """The SQL's result for each of the `times`, on the rows that were known when its window closed.

    Timeless tables are cut too.
    """
    sql = _runnable_sql(task, database)
    known_from = database.reached_from()
    tables = {name: _with_timestamps(database.tables[name]) for name in tables_read(task, database)}
    with _connected(database, f"The SQL of task {task.name!r}") as connection:
        for time in times:
            for name, data in tables.items():
                _register(connection, name, data, known_from[name] <= time + window_seconds(task))
            connection.register("timestamps", _timestamps(np.array([time])))
            yield connection.sql(sql).to_arrow_table()


def run_sql(
    sql: str, database: Database, subject: str, times: np.ndarray | None = None, until: int = NEVER
) -> pa.Table:
    """The result of `sql`, with `times` as the table timestamps. An error names its `subject`."""
    with _connected(database, subject) as connection:
        for name, table in database.tables.items():
            shown = None if table.time is None else table.time <= until
            _register(connection, name, _with_timestamps(table), shown)
        if times is not None:
            connection.register("timestamps", _timestamps(times))
        return connection.sql(sql).to_arrow_table()


def tables_read(task: TaskManifest, database: Database) -> list[str]:
    """The tables of `database` that the task's SQL names. All, unless it is a plain query."""
    named = _tables_named(_runnable_sql(task, database))
    return [name for name in database.tables if named is None or name.lower() in named]


def columns_read(task: TaskManifest, database: Database) -> Iterator[tuple[Table, str]]:
    """Each column, but for keys and times, of the `tables_read` whose name stands in the SQL."""
    # `task` writes each cell after its table's alias, and has names of its own for the rest.
    is_ours = task.forecast and task.forecast.sql_sha256 == sql_digest(task.sql)
    before = r'\b[jp]\d+\."?' if is_ours else r"(?<!\w)"
    for name in tables_read(task, database):
        table = database.tables[name]
        for column in table.feature_columns:
            word = re.escape(column.replace('"', '""'))
            is_named = re.search(rf"{before}{word}(?!\w)", task.sql or "", re.IGNORECASE)
            if is_named and column != table.spec.time_col:
                yield table, column


def stays_in_window(task: TaskManifest, database: Database) -> bool:
    """True only if each label is the same without the rows that came after its window."""
    known_from = database.reached_from()
    links = _links_followed(task, database)
    if links is not None:
        # `task` bounds the events and the entities, and a parent is usually older than its child.
        for link in links:
            has_parent = link.parent_rows >= 0
            parent_times = known_from[link.parent][link.parent_rows[has_parent]]
            if (parent_times > known_from[link.child][has_parent]).any():
                return False
        return True

    query = parse_query(_runnable_sql(task, database))
    if not query or not _is_one_select(query):
        return False
    sources = _sources(query["from_table"])
    if not sources:
        return False
    clocks = [alias for alias, table, _ in sources if table == "timestamps"]
    if len(clocks) != 1 or not _is_dated_by(query, clocks[0], task.time_col or ""):
        return False
    tables = {name.lower(): table for name, table in database.tables.items()}
    filters = _conjuncts(query["where_clause"])
    for alias, name, conditions in sources:
        if name == "timestamps":
            continue
        table = tables.get(name)
        if table is None:
            return False
        if table.spec.time_col is None:
            is_bounded = (known_from[table.name] == ALWAYS).all()
        else:
            bounds = _bounds(f"{quote(alias)}.{quote(table.spec.time_col)}", clocks[0], task)
            is_bounded = not bounds.isdisjoint(map(_form, conditions + filters))
        if not is_bounded:
            return False
    return True


def with_plain_texts(sql: str) -> str:
    """`sql` with each constant in quotes spelt so that RelBench replaces nothing in it."""

    def respelt(token: re.Match[str]) -> str:
        is_text = token[0].startswith("'") and WINDOW_MARK in token[0]
        return _sql_text(token[0][1:-1].replace("''", "'")) if is_text else token[0]

    return re.sub(r""" "[^"]*" | '(?:[^']|'')*' """, respelt, sql, flags=re.VERBOSE)


def _sql_text(text: str) -> str:
    """`text` as a constant in task SQL."""
    return "(" + literal(text).replace(WINDOW_MARK, "{' || '" + WINDOW_MARK[1:]) + ")"


def _runnable_sql(task: TaskManifest, database: Database) -> str:
    """The task's SQL with its window filled in."""
    sql = task.sql or ""
    for table in database.tables.values():
        for name in (table.name, *table.data.column_names):
            if WINDOW_MARK in name:
                sql = sql.replace(quote(name), sql_name(name))
    if WINDOW_MARK not in sql:
        return sql
    return sql.replace(WINDOW_MARK, _window_text(task))


def _window_text(task: TaskManifest) -> str:
    """What RelBench writes for {timedelta}."""
    return str(pd.Timedelta(seconds=window_seconds(task)))


@contextmanager
def _connected(database: Database, subject: str) -> Iterator[duckdb.DuckDBPyConnection]:
    if "timestamps" in map(str.lower, database.tables):
        raise InputError("RelBench's task SQL reserves the table name 'timestamps'. Rename it.")
    with (
        scratch_folder() as spill,
        # Several threads add floats in any order, so that a label's last digit would vary.
        duckdb.connect(config={"temp_directory": str(spill), "threads": 1}) as connection,
    ):
        connection.execute("SET enable_external_access = false")
        silence(connection).execute("SET TimeZone = 'UTC'")
        try:
            yield connection
        except duckdb.Error as error:
            raise InputError(f"{subject} failed: {error}") from error


def _timestamps(times: np.ndarray) -> pa.Table:
    return pa.table({"timestamp": to_datetimes(times).astype("datetime64[us]")})


def _with_timestamps(table: Table) -> pa.Table:
    """The table's cells, with its time column in one type however it is stored."""
    column = table.spec.time_col
    if not column or table.time is None:
        return table.data
    stamps = to_timestamps(table.column(column), f"{table.name}.{column}")
    return table.data.set_column(table.data.column_names.index(column), column, stamps)


def _register(
    connection: duckdb.DuckDBPyConnection, name: str, data: pa.Table, shown: np.ndarray | None
) -> None:
    """Let queries see the `shown` rows of `data`, or all of them, under `name`."""
    if shown is None or shown.all():
        connection.register(name, data)
    else:
        connection.register(name, _filtered(connection, data, shown))


def _filtered(
    connection: duckdb.DuckDBPyConnection, data: pa.Table, shown: np.ndarray
) -> duckdb.DuckDBPyRelation:
    """A view of the `shown` rows. A copy would read columns of text that the query never does."""
    flag = "_" * (1 + max(map(len, data.column_names)))
    rows = connection.from_arrow(data.append_column(flag, pa.array(shown)))
    return rows.filter(quote(flag)).project(f"* EXCLUDE ({quote(flag)})")


@lru_cache
def _tables_named(sql: str) -> frozenset[str] | None:
    named = set()

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "BASE_TABLE":
            named.add(node["table_name"].lower())
        return node

    with duckdb.connect() as connection:  # its get_table_names fails on a join with USING
        parse = connection.execute("SELECT json_serialize_sql(?)", [sql])
        tree = json.loads(parse.fetchall()[0][0], object_hook=note)
    return None if tree["error"] else frozenset(named)


def _links_followed(task: TaskManifest, database: Database) -> list[Link] | None:
    """The foreign keys that a forecast joins, if its SQL is what `task` wrote for such tables."""
    forecast = forecast_of(task, database)
    if forecast is None or forecast.links is None or forecast.times is None:
        return None
    times = {name: table.spec.time_col for name, table in database.tables.items()}
    links = {(link.child, link.column): link for link in database.links}
    if not (forecast.times.items() <= times.items() and links.keys() >= set(forecast.links)):
        return None
    return [links[key] for key in forecast.links]


def _is_one_select(query: Node) -> bool:
    """Whether rows meet only through its FROM and its groups."""
    return (
        query["type"] == "SELECT_NODE"
        and not (query["cte_map"]["map"] or query["sample"] or len(query["group_sets"]) > 1)
        and all(modifier["type"] == "ORDER_MODIFIER" for modifier in query["modifiers"])
        and not any(node["class"] in ("SUBQUERY", "WINDOW") for node in nodes(query))
    )


def _is_dated_by(query: Node, clock: str, time_col: str) -> bool:
    """Whether the result's time is that of the table `clock`, so that no group mixes times."""
    for column in query["select_list"]:
        names = [name.lower() for name in column.get("column_names", [""])]
        if column["class"] == "STAR":
            break
        if (column["alias"].lower() or names[-1]) == time_col.lower():
            return names == [clock, "timestamp"]
    return False


def _sources(source: Node) -> list[tuple[str, str, list[Node]]] | None:
    """Each table of a FROM clause: its alias and name in lower case, and the conditions that a row
    must meet to be joined. None for anything but inner and left joins of whole tables."""
    if source.get("sample") or source.get("column_name_alias"):
        return None
    if source["type"] == "BASE_TABLE":
        name = source["table_name"].lower()
        return [(source["alias"].lower() or name, name, [])]
    is_plain_join = source.get("ref_type") in ("REGULAR", "CROSS") and not source["alias"]
    if not is_plain_join or source["join_type"] not in ("INNER", "LEFT"):
        return None
    left = _sources(source["left"])
    right = _sources(source["right"])
    if left is None or right is None:
        return None
    restricted = right if source["join_type"] == "LEFT" else left + right
    for _, _, conditions in restricted:
        conditions += _conjuncts(source["condition"])
    return left + right


def _conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [term for operand in arguments_of(condition) for term in _conjuncts(operand)]
    return [condition] if condition else []


def _bounds(time: str, clock: str, task: TaskManifest) -> set[str]:
    """The `_form` of each way to say that the column `time` is not after the window."""
    start = f"{quote(clock)}.timestamp"
    ends = (start, f"{start} + INTERVAL '{_window_text(task)}'")
    spellings = ("{time} <= {end}", "{time} < {end}", "{end} >= {time}", "{end} > {time}")
    bounds = (spelling.format(time=time, end=end) for spelling in spellings for end in ends)
    return {_form(parse_expression(bound, "")) for bound in bounds}


def _form(tree: Node) -> str:
    """A text that is the same for expressions that differ only in case, quotes and spaces."""

    def unplaced(node: Node) -> Node:
        return {key: value for key, value in node.items() if not key.startswith("query_location")}

    return json.dumps(json.loads(json.dumps(tree), object_hook=unplaced)).lower()
