"""Finding a RelBench data set and its tasks, on disk or on the Hugging Face Hub."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, Union

from rdl_pemix.access import OPEN, Access
from rdl_pemix.database.columns import Kind
from rdl_pemix.database.limits import check_limit
from rdl_pemix.database.manifests import IMPORT_RECORD, MANIFEST, DatasetManifest, Strict, read_yaml
from rdl_pemix.database.session import is_temporary
from rdl_pemix.database.times import parse_moment
from rdl_pemix.errors import InputError, is_address, listed

if TYPE_CHECKING:
    from pandas import DataFrame
    from relbench.base import BaseTask, Database, Dataset

DatasetLike: TypeAlias = Union[
    str, PathLike[str], Mapping[str, "DataFrame"], "DataFrame", "Dataset", "Database"
]
TaskLike: TypeAlias = Union[str, PathLike[str], "BaseTask"]


class _ImportedTable(Strict):
    column_types: dict[str, Kind]


class _ImportRecord(Strict):
    format_version: Literal[1]
    tables: dict[str, _ImportedTable]


@dataclass(frozen=True)
class Folder:
    path: Path
    manifest: DatasetManifest
    hosted: bool
    val_time: int
    test_time: int

    def table_file(self, table: str) -> Path:
        return self.path / "db" / f"{table}.parquet"

    @property
    def access(self) -> Access:
        """Who may read its tables. Of those on the Hub or in memory, the files say nothing."""
        if self.hosted or is_temporary(self.path):
            return OPEN
        return Access.of(map(self.table_file, self.manifest.tables))

    def access_with(self, task: TaskLike) -> Access:
        """Who may read both its tables and the labels of a `task`."""
        path = self.find_task(task)
        if self.hosted or is_temporary(path):
            return self.access
        return self.access | Access.of(path.glob("*.parquet"))

    def declared_kinds(self) -> dict[str, dict[str, Kind]]:
        """For each table, the column kinds that the schema file of an import fixed."""
        record = self.path / IMPORT_RECORD
        tables = read_yaml(record, _ImportRecord, strict=False).tables if record.is_file() else {}
        return {n: tables[n].column_types if n in tables else {} for n in self.manifest.tables}

    def find_task(self, task: TaskLike) -> Path:
        """The folder of a `task`, given by its name, as a folder or as an object."""
        if not isinstance(task, str | Path):
            from rdl_pemix.database.in_memory import located  # which imports this module

            _, task = located(self.path, task)
        for candidate in (self.path / "tasks" / task, Path(task).expanduser()):
            if (candidate / MANIFEST).is_file():
                return candidate
        if self.hosted:
            from relbench import hf

            name = str(task)
            found = _download(name) if "/" in name else hf.find_task_dir(self.manifest.name, name)
            if found:
                return found
        names = sorted(file.parent.name for file in self.path.glob(f"tasks/*/{MANIFEST}"))
        if is_temporary(self.path):
            raise InputError(
                f"These tables have no task {str(task)!r}. A task on tables in memory lasts as "
                f"long as the process: call define_task. Defined so far: {listed(names)}."
            )
        raise InputError(
            f"{self.manifest.name} has no task {str(task)!r}, and that is not a folder with a "
            f"{MANIFEST}. Its tasks: {listed(names)}."
        )


def open_folder(dataset: DatasetLike, task: TaskLike | None = None) -> Folder:
    """Open a folder, a name or a Hub path as `relbench.load_dataset` does, or tables in memory.

    RelBench's Database has no split dates, and takes those of a RelBench `task`.
    """
    if not isinstance(dataset, str | Path):
        from rdl_pemix.database.in_memory import dataset_location  # which imports this module

        dataset = dataset_location(dataset, task)
    if is_address(dataset):
        raise InputError("A database URL is not a data set. Run `rdl-pemix import` on it first.")
    path = Path(dataset).expanduser()
    hosted = not (
        isinstance(dataset, Path) or path.exists() or path.is_absolute() or dataset[:1] in ".~"
    )
    if hosted:
        path = _download(str(dataset))
    if not (path / MANIFEST).is_file():
        problem = f"has no {MANIFEST}" if path.exists() else "does not exist"
        raise InputError(
            f"{dataset} {problem}. A RelBench data set is a folder with a {MANIFEST} beside db/; "
            "`rdl-pemix import` makes one from raw tables."
        )
    file = path / MANIFEST
    manifest = read_yaml(file, DatasetManifest, strict=not hosted)
    check_limit("tables", len(manifest.tables), str(file))
    val_time = parse_moment(manifest.val_timestamp, f"{file}: val_timestamp")
    test_time = parse_moment(manifest.test_timestamp, f"{file}: test_timestamp")
    if val_time >= test_time:
        raise InputError(f"{file}: val_timestamp must be earlier than test_timestamp.")
    return Folder(path, manifest, hosted, val_time, test_time)


def _download(name: str) -> Path:
    from relbench import hf

    try:
        path = hf.download_dataset_dir(name)
        if (path / MANIFEST).is_file():
            return path
        cause = f"no {MANIFEST} there"
    except Exception as error:  # the Hub client raises its HTTP library's errors as well
        cause = type(error).__name__
    raise InputError(
        f"{name!r} is not a folder here, and could not be fetched from the Hugging Face Hub "
        f"({cause}). The Hub may be unreachable, or the name wrong. To work offline, pass the "
        f"path of a folder that holds the data set's {MANIFEST} and db/, such as ./data/rel-f1."
    )
