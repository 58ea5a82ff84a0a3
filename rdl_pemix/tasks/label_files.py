"""The files in which a task's folder stores its labels, and a summary of those labels."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.data.dataset import Dataset, Task
from rdl_pemix.data.manifests import MANIFEST, SPLITS, TaskManifest, read_yaml, write_yaml
from rdl_pemix.data.tables import Database, read_database
from rdl_pemix.data.times import format_moment, to_datetimes
from rdl_pemix.errors import InputError, warn
from rdl_pemix.migrations.tasks import corrected
from rdl_pemix.tasks.autocomplete import CLASSES_FILE
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.labels import Classes, Labels, Target, class_codes, sorted_classes
from rdl_pemix.tasks.task_types import task_type_of

_MOST_PERIODS = {"train": 6, "val": 3, "test": 3}


def write_labels(dataset: Dataset, database: Database, draft: Path) -> dict[str, Any]:
    """Write each split of the task whose manifest is in `draft`, and return their summary."""
    task = BoundTask(dataset, database, Task.read(draft, hosted=bool(dataset.hub_name)))
    target = task.target
    classes: Classes = list[str]()
    for split in SPLITS:
        task.labels(split)  # for its checks
    if target.autocomplete and task.task_type.has_one_class:
        classes = sorted_classes(task.entities.column(target.target_col), target.target_col)
        (draft / CLASSES_FILE).write_text(json.dumps(classes))

    splits = {}
    periods = []
    for split in SPLITS:
        labels = task.read(split)
        column, _ = task.label_column(split)
        used = task.worth_storing(split, labels)
        labels = labels.select(used)
        column = column.filter(used)
        if not len(labels):
            raise InputError(f"The {split} split would have no label. Check the split dates.")
        if classes:
            column = pa.array(class_codes(column, classes, target.target_col), pa.int64())
        elif (plain := task.task_type.plain(labels.values)) is not None:
            column = pa.array(plain)
        columns = {}
        if target.time_col:  # in nanoseconds, as stock RelBench assumes
            columns[target.time_col] = pa.array(to_datetimes(labels.times)).cast(pa.timestamp("ns"))
        columns[target.entity_col] = task.entities.keys_or_numbers.take(labels.rows)
        columns[target.target_col] = column
        pq.write_table(pa.table(columns), draft / f"{split}.parquet")
        splits[split] = _describe(labels, target)
        periods += _describe_periods(split, labels, target)
        if not pa.types.is_nested(column.type) and len(column.unique()) == 1:
            warn(f"Every label of the {split} split is {column[0]}. Check the definition.")
    summary = task.manifest.model_dump(include={"name", "kind", "task_type", "description"})
    return summary | {"classes": classes, "splits": splits, "periods": periods}


def refresh_labels(folder: Path, path: Path) -> None:
    """Renew the task in `path` after an import into `folder`, which numbered the rows anew."""
    task = read_yaml(path / MANIFEST, TaskManifest, strict=False)
    if corrected(task) != task:
        write_yaml(path / MANIFEST, corrected(task))
        warn(
            f"The SQL of task {task.name!r} is updated: windows before the first event, and sums "
            "of only NULLs, no longer get a label of 0."
        )
    files = [path / f"{split}.parquet" for split in SPLITS]
    stored = [file for file in files if file.exists()]
    for file in stored:
        if task.can_make_labels:
            file.unlink()
        else:
            file.replace(file.with_suffix(".stale"))
            warn(f"The labels of task {task.name!r} name old row numbers. They now end in .stale.")
    # RelBench and `train` run the SQL of a task that stores no labels.
    if task.can_make_labels and (stored or not task.sql):
        dataset = Dataset.read(folder)
        _store_labels(dataset, read_database(dataset), path)


def copy_task(
    dataset: Dataset,
    database: Database,
    task: Task,
    folder: Path,
    also_hidden: Collection[tuple[str, str]] = (),
) -> None:
    """Write a `task` into the new `folder` of a data set whose cells will differ from those of
    `dataset`. Its labels are stored, so that none is ever made from the changed cells."""
    task.write(folder)
    if not task.stored("train"):
        _store_labels(dataset, database, folder)
    if also_hidden:
        hidden = [*task.manifest.remove_columns, *also_hidden]
        write_yaml(folder / MANIFEST, task.manifest.model_copy(update={"remove_columns": hidden}))


def _store_labels(dataset: Dataset, database: Database, path: Path) -> None:
    """Write the labels of the task in `path` beside its manifest, or warn that there are none."""
    task = read_yaml(path / MANIFEST, TaskManifest, strict=False)
    try:
        write_labels(dataset, database, path)
    except InputError as error:
        warn(f"No labels are stored for task {task.name!r}: {error}")


def _describe(labels: Labels, target: Target) -> dict[str, Any]:
    """The count, the dates and the balance of some `labels`."""
    balance = task_type_of(target).balance(labels.values)
    return {
        "rows": len(labels),
        "entities": len(np.unique(labels.rows)),
        "first": format_moment(labels.times.min()) if target.time_col else None,
        "last": format_moment(labels.times.max()) if target.time_col else None,
        "balance": {name: float(value) for name, value in balance.items()},
    }


def _describe_periods(split: str, labels: Labels, target: Target) -> list[dict[str, Any]]:
    """A description of a few runs of consecutive times in a `split`, so that a drift shows."""
    times = np.unique(labels.times) if target.time_col else np.empty(0)
    runs = [run for run in np.array_split(times, _MOST_PERIODS[split]) if len(run)]
    periods = (labels.select((labels.times >= run[0]) & (labels.times <= run[-1])) for run in runs)
    return [{"split": split, **_describe(period, target)} for period in periods]
