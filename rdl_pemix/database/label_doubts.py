"""Reasons to think that a task's labels are not true of the data set as it now is."""

import shlex
from pathlib import Path

import numpy as np

from rdl_pemix.database.dataset import Dataset
from rdl_pemix.database.manifests import IMPORT_RECORD
from rdl_pemix.database.population import label_tables
from rdl_pemix.database.tables import Database
from rdl_pemix.database.task import Task
from rdl_pemix.database.task_sql import window_seconds
from rdl_pemix.database.times import NEVER, format_moment, null_mask
from rdl_pemix.database.written_forecast import corrected, forecast_of, unguarded_sum
from rdl_pemix.errors import listed, warn


def follows_imports(task: Task, dataset: Dataset) -> bool:
    """Whether the labels of a `task` are made afresh, even if some are stored with it.

    Stored labels name rows by number, and an import renews only those inside its data set.
    """
    return task.manifest.can_make_labels and _misses_imports(task, dataset)


def renewal(task: Task) -> str:
    """The command that writes a `task` again, for a message."""
    path = str(task.path or "TASK")
    options = [task.manifest.name, "--manifest", path, "--out", path, "--force"]
    return f"`rdl-pemix task DATASET {shlex.join(options)}`"


def warn_if_older_than_import(task: Task, dataset: Dataset, split: str) -> None:
    """For labels that cannot be made again, where their file's age is the only evidence."""
    file = task.stored(split)
    if not (isinstance(file, Path) and _misses_imports(task, dataset)):
        return
    if file.stat().st_mtime < dataset.written_at:
        warn(
            f"The labels in {task.path} are older than the last import of "
            f"{dataset.path or 'these tables'}, which numbered its rows anew. They may name the "
            "wrong rows: write them again."
        )


def _misses_imports(task: Task, dataset: Dataset) -> bool:
    return IMPORT_RECORD in dataset.records and not (dataset.is_masked or dataset.holds(task))


def warn_of_false_zeros(task: Task, database: Database, times: np.ndarray, where: str) -> None:
    """Count the labels, at `times`, whose windows lie where no event was recorded."""
    manifest = task.manifest
    if not (manifest.sql and manifest.timedelta):
        return
    remedy = "Limit the times in the task's SQL, or move the split dates."
    if corrected(manifest) != manifest:
        remedy = f"To mend that, run {renewal(task)}."
    names = label_tables(manifest, database)
    if forecast := forecast_of(manifest, database):
        names = [name for name in names if name == forecast.events]
        summed = unguarded_sum(manifest, database)
        if summed and null_mask(database.tables[forecast.events].column(summed)).any():
            warn(f"{where}: a window in which {summed} is always NULL gets the label 0. {remedy}")
    else:
        own = (manifest.entity_table, manifest.src_entity_table)
        names = [name for name in names if name not in own]
    dated = [t[t != NEVER] for name in names if (t := database.tables[name].time) is not None]
    if not any(map(len, dated)):
        return
    moments = np.concatenate(dated)
    first, last = moments.min(), moments.max()
    if outside := ((times + window_seconds(manifest) < first) | (times > last)).sum():
        warn(
            f"{where}: {outside:,} of {len(times):,} labels have a window outside the dates of "
            f"{listed(names)}, {format_moment(first)} to {format_moment(last)}, so they say only "
            f"that nothing was recorded. {remedy}"
        )
