"""Labels from a task's SQL, at the times and on the rows that RelBench would use."""

import json
import re
from functools import lru_cache
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.database.folder import Folder
from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.sql import literal, quote, silence
from rdl_pemix.database.tables import Database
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


def label_times(task: TaskManifest, split: str, folder: Folder, database: Database) -> np.ndarray:
    """The times whose whole window lies inside the split."""
    window = window_seconds(task)
    first, last = database.time_span()
    start, end = {
        "train": (first, folder.val_time),
        "val": (folder.val_time, min(folder.test_time, last)),
        "test": (folder.test_time, last),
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
    return run_sql(_runnable(task, database), database, subject, times, until)


def run_sql(
    sql: str, database: Database, subject: str, times: np.ndarray | None = None, until: int = NEVER
) -> pa.Table:
    """The result of `sql`, with `times` as the table timestamps. An error names its `subject`."""
    if "timestamps" in map(str.lower, database.tables):
        raise InputError("RelBench's task SQL reserves the table name 'timestamps'. Rename it.")
    with (
        scratch_folder() as spill,
        duckdb.connect(config={"temp_directory": str(spill)}) as connection,
    ):
        connection.execute("SET enable_external_access = false")
        silence(connection).execute("SET TimeZone = 'UTC'")
        for name, table in database.tables.items():
            data = table.data
            if (column := table.spec.time_col) and table.time is not None:
                stamps = to_timestamps(table.column(column), f"{name}.{column}")
                data = data.set_column(data.column_names.index(column), column, stamps)
                if not (shown := table.time <= until).all():
                    connection.register(name, _filtered(connection, data, shown))
                    continue
            connection.register(name, data)
        if times is not None:
            stamps = to_datetimes(times).astype("datetime64[us]")
            connection.register("timestamps", pa.table({"timestamp": stamps}))
        try:
            return connection.sql(sql).to_arrow_table()
        except duckdb.Error as error:
            raise InputError(f"{subject} failed: {error}") from error


def _filtered(
    connection: duckdb.DuckDBPyConnection, data: pa.Table, shown: np.ndarray
) -> duckdb.DuckDBPyRelation:
    """A view of the `shown` rows. A copy would read columns of text that the query never does."""
    flag = "_" * (1 + max(map(len, data.column_names)))
    rows = connection.from_arrow(data.append_column(flag, pa.array(shown)))
    return rows.filter(quote(flag)).project(f"* EXCLUDE ({quote(flag)})")


def tables_read(task: TaskManifest, database: Database) -> list[str]:
    """The tables of `database` that the task's SQL names. All, unless it is a plain query."""
    named = _tables_named(_runnable(task, database))
    return [name for name in database.tables if named is None or name.lower() in named]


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


def _runnable(task: TaskManifest, database: Database) -> str:
    sql = task.sql or ""
    for table in database.tables.values():
        for name in (table.name, *table.data.column_names):
            if _WINDOW in name:
                sql = sql.replace(quote(name), sql_name(name))
    if _WINDOW not in sql:
        return sql
    return sql.replace(_WINDOW, str(pd.Timedelta(seconds=window_seconds(task))))
