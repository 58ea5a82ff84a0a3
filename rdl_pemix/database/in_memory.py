"""Where DataFrames and RelBench's objects enter: each becomes a folder, once for its content."""

import os
from pathlib import Path
from typing import Any

from rdl_pemix.database.folder import DatasetLike, TaskLike
from rdl_pemix.database.importing.importer import import_database
from rdl_pemix.database.manifests import MANIFEST, TaskManifest, read_yaml
from rdl_pemix.database.sources.frames import arrow_tables, digest, is_frames
from rdl_pemix.database.summaries import TaskSummary
from rdl_pemix.errors import InputError

_imported: dict[str, Path] = {}


def located(dataset: DatasetLike, task: TaskLike) -> tuple[str | Path, str | Path]:
    """A data set and its task as names or paths, which another process can open too."""
    place, reference = dataset_location(dataset, task), task_location(task)
    if isinstance(reference, Path) and not isinstance(task, Path):
        own = Path(place) / "tasks" / reference.name
        if own.resolve() == reference.resolve():
            reference = reference.name  # so that a saved model finds it with newer data
    return place, reference


def dataset_location(dataset: DatasetLike, task: Any = None) -> str | Path:
    """The name or folder of a `dataset`. A RelBench `task` lends its split dates to a Database."""
    if isinstance(dataset, str):
        return dataset
    if isinstance(dataset, os.PathLike):
        return Path(dataset)
    if is_frames(dataset):
        if hasattr(task, "get_table"):
            raise InputError(
                "A RelBench task names rows by its own database's keys, which an import of "
                "DataFrames would number anew. Pass its Dataset or Database."
            )
        tables = arrow_tables(dataset)
        if (content := digest(tables)) not in _imported:
            _imported[content] = Path(import_database(tables))
        return _imported[content]
    from rdl_pemix.database.relbench_objects import dataset_folder  # RelBench is slow to import

    return dataset_folder(dataset, task)


def task_location(task: TaskLike) -> str | Path:
    """The name or folder of a `task`."""
    if isinstance(task, str):
        return task
    if isinstance(task, TaskSummary):
        now = read_yaml(Path(task) / MANIFEST, TaskManifest)
        if now.description != task["description"]:
            raise InputError(
                f"The task {task['name']!r} has been defined anew since. Give each its own name."
            )
    if isinstance(task, os.PathLike):
        return Path(task)
    from rdl_pemix.database.relbench_objects import task_folder

    return task_folder(task)
