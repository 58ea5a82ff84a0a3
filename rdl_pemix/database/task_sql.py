"""Labels from a task's SQL, at the times and on the rows that RelBench would use."""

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

from rdl_pemix.database.dataset import Dataset
from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.sql import literal, quote, silence
from rdl_pemix.database.tables import Database, Table
from rdl_pemix.database.times import NEVER, format_moment, to_datetimes, to_timestamps
from rdl_pemix.errors import InputError
from rdl_pemix.outputs import scratch_folder

_MAX_LABEL_TIMES = 100_000
_WINDOW = "{timedelta}"  # RelBench replaces it anywhere in the SQL, in names and text too


def sql_name(name: str) -> str:
    """A table's or column's `name`, quoted for task SQL. DuckDB ignores the case of names."""
    return quote(name.replace(_WINDOW, _WINDOW.upper()))


def sql_text(text: str) -> str:
    """`text` as a constant in task SQL."""
    return "(" + literal(text).replace(_WINDOW, "{' || '" + _WINDOW[1:]) + ")"


def with_plain_texts(sql: str) -> str:
    """`sql` with each constant in quotes spelt so that RelBench replaces nothing in it."""

    def respelt(token: re.Match[str]) -> str:
        is_text = token[0].startswith("'") and _WINDOW in token[0]
        return sql_text(token[0][1:-1].replace("''", "'")) if is_text else token[0]

    return re.sub(r""" "[^"]*" | '(?:[^']|'')*' """, respelt, sql, flags=re.VERBOSE)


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


def window_text(task: TaskManifest) -> str:
    """What RelBench writes for {timedelta}."""
    return str(pd.Timedelta(seconds=window_seconds(task)))


def label_times(task: TaskManifest, split: str, dataset: Dataset, database: Database) -> np.ndarray:
    """The times whose whole window lies inside the split."""
    window = window_seconds(task)
    first, last = database.time_span()
    start, end = {
        "train": (first, dataset.val_time),
        "val": (dataset.val_time, min(dataset.test_time, last)),
        "test": (dataset.test_time, last),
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
    return run_sql(runnable_sql(task, database), database, subject, times, until)


def run_label_sql_as_of(
    task: TaskManifest, database: Database, times: np.ndarray
) -> Iterator[pa.Table]:
    """The SQL's result for each of the `times`, on the rows that were known when its window closed.

    Timeless tables are cut too.
    """
    sql = runnable_sql(task, database)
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


@contextmanager
def _connected(database: Database, subject: str) -> Iterator[duckdb.DuckDBPyConnection]:
    if "timestamps" in map(str.lower, database.tables):
        raise InputError("RelBench's task SQL reserves the table name 'timestamps'. Rename it.")
    with (
        scratch_folder() as spill,
        duckdb.connect(config={"temp_directory": str(spill)}) as connection,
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
    if not (column := table.spec.time_col) or table.time is None:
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


def tables_read(task: TaskManifest, database: Database) -> list[str]:
    """The tables of `database` that the task's SQL names. All, unless it is a plain query."""
    named = _tables_named(runnable_sql(task, database))
    return [name for name in database.tables if named is None or name.lower() in named]


def columns_read(task: TaskManifest, database: Database) -> Iterator[tuple[Table, str]]:
    """Each column, but for keys and times, of the `tables_read` whose name stands in the SQL."""
    for name in tables_read(task, database):
        table = database.tables[name]
        for column in table.feature_columns:
            word = re.escape(column.replace('"', '""'))
            is_named = re.search(rf"(?<!\w){word}(?!\w)", task.sql or "", re.IGNORECASE)
            if is_named and column != table.spec.time_col:
                yield table, column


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


def runnable_sql(task: TaskManifest, database: Database) -> str:
    """The task's SQL with its window filled in."""
    sql = task.sql or ""
    for table in database.tables.values():
        for name in (table.name, *table.data.column_names):
            if _WINDOW in name:
                sql = sql.replace(quote(name), sql_name(name))
    if _WINDOW not in sql:
        return sql
    return sql.replace(_WINDOW, window_text(task))
