"""From whatever a user passes as a data set or a task, to a `Dataset` or a `Task`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from rdl_pemix.data.dataset import Dataset, Task, is_hub_name
from rdl_pemix.data.manifests import MANIFEST
from rdl_pemix.datasets.importer import import_database
from rdl_pemix.datasets.summaries import ImportRecord, TaskSummary
from rdl_pemix.errors import InputError, is_address
from rdl_pemix.sources.frames import is_frames
from rdl_pemix.sources.schema_file import SchemaLike

if TYPE_CHECKING:
    from pandas import DataFrame
    from relbench import base

DatasetLike: TypeAlias = Union[
    str, PathLike[str], Mapping[str, Any], "DataFrame", Dataset, "base.Dataset", "base.Database"
]
TaskLike: TypeAlias = Union[str, PathLike[str], Task, "base.BaseTask"]


def is_source(given: DatasetLike) -> bool:
    """Whether `given` is what `import_database` reads, and not a data set already."""
    if isinstance(given, ImportRecord):
        return False
    if not isinstance(given, str | PathLike):
        return is_frames(given)
    if is_address(given):
        return True
    path = Path(given).expanduser()
    if is_hub_name(given if isinstance(given, str) else path):
        return bool(path.suffix)
    return not (path / MANIFEST).is_file()


def open_dataset(
    given: DatasetLike, split_times: tuple[int, int] | None = None, schema: SchemaLike = None
) -> Dataset:
    """A folder, a name on the Hub, RelBench's objects, or a source, which is imported in memory.

    `split_times` are for RelBench's Database, which has none, and the `schema` for a source.
    """
    if isinstance(given, Dataset):
        return given
    if isinstance(given, ImportRecord):
        return given.dataset()
    if is_frames(given) or (is_source(given) and _is_there(given)):
        return import_database(given, schema=schema).dataset()
    if isinstance(given, str | PathLike):
        return Dataset.read(given if isinstance(given, str) else Path(given))
    from rdl_pemix.datasets.relbench_objects import as_dataset

    return as_dataset(given, split_times)


def open_together(dataset: DatasetLike, task: TaskLike) -> tuple[Dataset, Task]:
    """A data set, and a task: by its name there, as a folder, or as an object."""
    if isinstance(task, TaskSummary):
        task = task.task()
    if isinstance(task, str | PathLike):
        # A source holds no task, so say that before it is imported.
        if isinstance(dataset, str | Path) and not Path(task).expanduser().is_dir():
            dataset = Dataset.read(dataset)
        opened = open_dataset(dataset)
        return opened, opened.find_task(task if isinstance(task, str) else Path(task))
    if not isinstance(task, Task):
        from rdl_pemix.datasets.relbench_objects import as_task

        task = as_task(task)
        if is_source(dataset):
            raise InputError(
                "A RelBench task names rows by its own database's keys, which an import of "
                "these tables would number anew. Pass its Dataset or Database."
            )
    return open_dataset(dataset, task.split_times), task


def _is_there(source: Any) -> bool:
    """Whether it has tables to import. A folder with db/ is a data set that lost its manifest."""
    path = Path(source).expanduser()
    return is_address(source) or (path.exists() and not (path / "db").is_dir())
