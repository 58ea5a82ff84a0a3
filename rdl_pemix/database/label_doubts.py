"""Reasons to think that a task's labels are not true of the data set as it now is."""

import shlex
from pathlib import Path

import numpy as np

from rdl_pemix.database.folder import Folder
from rdl_pemix.database.manifests import IMPORT_RECORD, INJECTION_RECORD, TaskManifest
from rdl_pemix.database.population import label_tables
from rdl_pemix.database.tables import Database
from rdl_pemix.database.task_sql import window_seconds
from rdl_pemix.database.times import NEVER, format_moment, null_mask
from rdl_pemix.database.written_forecast import corrected, written_forecast
from rdl_pemix.errors import listed, warn


def follows_imports(manifest: TaskManifest, folder: Folder, path: Path) -> bool:
    """Whether the labels of the task in `path` are made afresh, even if some are stored there.

    Stored labels name rows by number, and an import renews only those inside its data set.
    """
    masked = (folder.path / INJECTION_RECORD).exists()
    return manifest.can_make_labels and not masked and _is_outside_import(folder, path)


def renewal(manifest: TaskManifest, path: Path) -> str:
    """The command that writes the task in `path` again, for a message."""
    options = [manifest.name, "--manifest", str(path), "--out", str(path), "--force"]
    return f"`rdl-pemix task DATASET {shlex.join(options)}`"


def warn_if_older_than_import(folder: Folder, file: Path) -> None:
    """For a `file` of labels that cannot be made again, where its age is the only evidence."""
    if not _is_outside_import(folder, file.parent) or (folder.path / INJECTION_RECORD).exists():
        return
    if file.stat().st_mtime < (folder.path / IMPORT_RECORD).stat().st_mtime:
        warn(
            f"The labels in {file.parent} are older than the last import of {folder.path}, which "
            "numbered its rows anew. They may name the wrong rows: write them again."
        )


def _is_outside_import(folder: Folder, path: Path) -> bool:
    inside = path.resolve().parent == folder.path.resolve() / "tasks"
    return not inside and (folder.path / IMPORT_RECORD).is_file()


def warn_of_false_zeros(
    manifest: TaskManifest, database: Database, times: np.ndarray, path: Path, where: str
) -> None:
    """Count the labels, at `times`, whose windows lie where no event was recorded."""
    if not (manifest.sql and manifest.timedelta):
        return
    remedy = "Limit the times in the task's SQL, or move the split dates."
    if corrected(manifest) != manifest:
        remedy = f"To mend that, run {renewal(manifest, path)}."
    names = label_tables(manifest, database)
    if forecast := written_forecast(manifest, database):
        names = [name for name in names if name == forecast.events]
        summed = forecast.unguarded_sum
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
