"""Whether a task's SQL can give lagged labels without showing the future."""

from collections.abc import Collection

import numpy as np

from rdl_pemix.context.lags import LabelHistory
from rdl_pemix.context.schema import LabelQuery
from rdl_pemix.database.bound_task import BoundTask, agree
from rdl_pemix.database.labels import Labels
from rdl_pemix.database.tables import Database
from rdl_pemix.database.task_sql import columns_read
from rdl_pemix.database.times import NEVER, is_moment, to_seconds
from rdl_pemix.errors import InputError, warn

_PROBES = 3


def label_query(task: BoundTask, train: Labels, ignored: Collection[str] = ()) -> LabelQuery | None:
    """The query of a forecast, or None if the task has none or it is not safe.

    `ignored` names each TABLE.COLUMN that the user keeps from the model.
    """
    if not task.has_query:
        return None
    query = LabelQuery(manifest=task.manifest, coding=task.coding)
    try:
        fault = _late_date(task) or _fault(task, query, train, ignored)
    except InputError:
        fault = "needs a column that the model may not read, or does not run"
    if not fault:
        return query.model_copy(update={"as_of": True})
    warn(f"The SQL of task {task.manifest.name!r} {fault}, so its lagged labels are not used.")
    return None


def _late_date(task: BoundTask) -> str | None:
    """A date of delivery was NULL when a window closed, although its row was there."""
    for table, column in columns_read(task.manifest, task.database):
        if is_moment((cells := table.column(column)).type):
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
        own = (c for c in table.feature_columns if c != table.spec.time_col)
        unread = [c for c in own if (name, c) in task.hidden_columns or f"{name}.{c}" in ignored]
        shown[name] = table.holding(table.data.drop_columns(unread))
    history = LabelHistory(Database(shown, task.database.links), query, task.target)
    times = np.unique(train.times)
    probes = np.unique(times[np.linspace(len(times) // 3, len(times) - 1, _PROBES).astype(int)])
    found = history.at(np.concatenate([probes, probes - 1]))
    whole, earlier = found[: len(probes)], found[len(probes) :]
    cut = (history.run(np.array([time]), time + task.window) for time in probes)
    if not all(map(agree, whole, cut)):
        return "reads rows from after its window"
    if any(map(_varies, whole)) and not any(map(_varies, earlier)):
        return "works only at its own times of day"
    return None


def _varies(labels: Labels) -> bool:
    return any(not np.array_equal(value, labels.values[0]) for value in labels.values)
