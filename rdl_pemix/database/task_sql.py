"""Labels from a task's SQL, at the times and on the rows that RelBench would use."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.database.folder import Folder
from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.sql import silence
from rdl_pemix.database.tables import Database
from rdl_pemix.database.times import format_moment, to_datetimes, to_timestamps
from rdl_pemix.errors import InputError

_MAX_LABEL_TIMES = 100_000


def window_seconds(task: TaskManifest) -> int:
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
    assert task.sql is not None
    if "timestamps" in map(str.lower, database.tables):
        raise InputError("RelBench's task SQL reserves the table name 'timestamps'. Rename it.")
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        silence(connection).execute("SET TimeZone = 'UTC'")
        for name, table in database.tables.items():
            data = table.data
            if (column := table.spec.time_col) and table.time is not None:
                stamps = to_timestamps(table.column(column), f"{name}.{column}")
                data = data.set_column(data.column_names.index(column), column, stamps)
                data = data.filter(table.time <= until)
            connection.register(name, data)
        stamps = to_datetimes(times).astype("datetime64[us]")
        connection.register("timestamps", pa.table({"timestamp": stamps}))
        sql = task.sql.replace("{timedelta}", str(pd.Timedelta(seconds=window_seconds(task))))
        try:
            return connection.sql(sql).to_arrow_table()
        except duckdb.Error as error:
            raise InputError(f"The SQL of task {task.name!r} failed: {error}") from error
