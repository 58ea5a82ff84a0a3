"""Whether a task's SQL can give lagged labels without showing the future."""

import numpy as np

from rdl_pemix.context.lags import LabelHistory
from rdl_pemix.context.schema import LabelQuery
from rdl_pemix.database.labels import Labels
from rdl_pemix.database.tables import Database
from rdl_pemix.database.tasks import Task, agree
from rdl_pemix.errors import InputError, warn

_PROBES = 3


def label_query(task: Task, train: Labels) -> LabelQuery | None:
    """The query of a forecast, or None if the task has none or it is not safe.

    At some training times, it must give the same labels when all rows after the window are gone.
    """
    if not task.has_query:
        return None
    query, tables = LabelQuery(manifest=task.manifest, coding=task.coding), task.database.tables
    shown = {
        name: table.holding(table.data.drop_columns(hidden))
        for name, table in tables.items()
        for hidden in [[c for c in table.feature_columns if (name, c) in task.hidden_columns]]
    }
    history = LabelHistory(Database(shown, task.database.links), query, task.target)
    times = np.unique(train.times)
    probes = np.unique(times[np.linspace(len(times) // 3, len(times) - 1, _PROBES).astype(int)])
    reason = "reads rows from after its window"
    try:
        whole = history.at(probes)
        cut = (history.run(np.array([time]), time + task.window) for time in probes)
        if all(map(agree, whole, cut)):
            return query
    except InputError:
        reason = "needs a column that the task hides, or does not run"
    warn(f"The SQL of task {task.manifest.name!r} {reason}, so its lagged labels are not used.")
    return None
