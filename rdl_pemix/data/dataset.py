"""Data sets and tasks as values, on disk or in memory."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from rdl_pemix.access import OPEN, Access
from rdl_pemix.data.files import StoredFile, StoredFiles, content_of, copy_to
from rdl_pemix.data.kinds import Kind
from rdl_pemix.data.manifests import (
    GIVEN_LABELS,
    IMPORT_RECORD,
    INJECTION_RECORD,
    MANIFEST,
    SPLITS,
    DatasetManifest,
    TaskManifest,
    read_yaml,
    write_yaml,
)
from rdl_pemix.data.provenance import IMPUTATION_RECORD, Provenance, read_provenance
from rdl_pemix.data.times import parse_moment
from rdl_pemix.errors import InputError, check_limit, is_address, listed
from rdl_pemix.storage import Strict


@dataclass(frozen=True, eq=False)
class Task:
    """What to predict. `BoundTask` gives its labels on the tables of a data set."""

    manifest: TaskManifest
    files: StoredFiles  # beside the manifest: the splits' labels, classes, and a user's own labels
    path: Path | None = None  # of its folder, unless it is held in memory
    access: Access = OPEN
    split_times: tuple[int, int] | None = None  # for tables that have none of their own

    @classmethod
    def read(cls, path: Path, hosted: bool = False) -> Self:
        """The task in the folder `path`. A user cannot mend one that is `hosted` on the Hub."""
        manifest = read_yaml(path / MANIFEST, TaskManifest, strict=not hosted)
        files = {file.name: file for file in path.iterdir() if file.is_file()}
        del files[MANIFEST]
        access = OPEN if hosted else Access.of(path.glob("*.parquet"))
        return cls(manifest, files, path, access)

    @property
    def location(self) -> str:
        """For a message."""
        return str(self.path) if self.path else f"the task {self.manifest.name!r}"

    def stored(self, split: str) -> StoredFile | None:
        """The file with the labels of a `split`, if there is one."""
        return self.files.get(f"{split}.parquet")

    def definition(self) -> Self:
        """The task in memory, and without the stored splits, which name rows by number."""
        splits = [f"{split}.parquet" for split in SPLITS]
        files = {name: content_of(file) for name, file in self.files.items() if name not in splits}
        return replace(self, files=files, path=None)

    def is_defined_as(self, other: "Task") -> bool:
        """Whether both have the same manifest, and the same labels of the user's own."""
        labels = content_of(self.files.get(GIVEN_LABELS, b""))
        other_labels = content_of(other.files.get(GIVEN_LABELS, b""))
        return self.manifest == other.manifest and labels == other_labels

    def write(self, folder: Path) -> None:
        """Write the task into a new `folder`."""
        folder.mkdir(parents=True)
        if self.path:  # as it is, with any comments and fields that are not ours
            copy_to(self.path / MANIFEST, folder / MANIFEST)
        else:
            write_yaml(folder / MANIFEST, self.manifest)
        for name, file in self.files.items():
            copy_to(file, folder / name)


class _ImportedTable(Strict):
    column_types: dict[str, Kind]
    undated: str | None = None
    changing: list[str] = []


class _ImportRecord(Strict):
    format_version: Literal[1]
    tables: dict[str, _ImportedTable]
    proposed_dates: list[str] = []
    import_schema: dict[str, Any] | None = Field(default=None, alias="schema")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Its tables are Parquet, and are not read until `read_database` is called."""

    manifest: DatasetManifest
    tables: StoredFiles
    records: StoredFiles = field(default_factory=dict)  # of an import, a mask or a fill
    kinds: dict[str, dict[str, Kind]] = field(default_factory=dict)  # that an import fixed
    provenance: Provenance | None = None  # of any fills
    path: Path | None = None  # of its folder, unless it is held in memory
    hub_name: str | None = None
    access: Access = OPEN
    written_at: float = field(default_factory=time.time)  # any later row is merely planned
    held_tasks: dict[str, Task] = field(default_factory=dict)  # defined on it, if it has no folder
    has_proposed_dates: bool = False  # whether `import` chose both split dates, and not the user
    undatable_tables: tuple[str, ...] = ()  # they gain rows over time, and nothing says when
    changing_columns: tuple[tuple[str, str], ...] = ()  # in old rows, from one import to the next
    import_schema: dict[str, Any] | None = None  # by which a later export is read in the same way

    @classmethod
    def read(cls, location: str | Path) -> Self:
        """The data set in a folder, or on the Hub under a name that RelBench takes."""
        if is_address(location):
            raise InputError("A database URL is not a data set. Run `rdl-pemix import` first.")
        hub_name = str(location) if is_hub_name(location) else None
        path = _download(hub_name) if hub_name else Path(location).expanduser()
        file = path / MANIFEST
        if not file.is_file():
            problem = f"has no {MANIFEST}" if path.exists() else "does not exist"
            raise InputError(
                f"{location} {problem}. A RelBench data set is a folder with a {MANIFEST} beside "
                "db/; `rdl-pemix import` makes one from raw tables."
            )
        manifest = read_yaml(file, DatasetManifest, strict=not hub_name)
        check_limit("tables", len(manifest.tables), str(file))
        tables = {name: path / "db" / f"{name}.parquet" for name in manifest.tables}
        names = IMPORT_RECORD, INJECTION_RECORD, IMPUTATION_RECORD
        records = {name: path / name for name in names if (path / name).is_file()}
        imported = _ImportRecord(format_version=1, tables={})
        if IMPORT_RECORD in records:
            imported = read_yaml(records[IMPORT_RECORD], _ImportRecord, strict=False)
        kinds = {name: table.column_types for name, table in imported.tables.items()}
        undatable = [name for name, table in imported.tables.items() if table.undated == "left_out"]
        changing = [(name, c) for name, table in imported.tables.items() for c in table.changing]
        written = [table.stat().st_mtime for table in tables.values() if table.exists()]
        dataset = cls(
            manifest,
            tables,
            records,
            kinds,
            read_provenance(path),
            path,
            hub_name,
            access=OPEN if hub_name else Access.of(tables.values()),
            written_at=max(written, default=0),
            has_proposed_dates=len(imported.proposed_dates) == 2,
            undatable_tables=tuple(undatable),
            changing_columns=tuple(changing),
            import_schema=imported.import_schema,
        )
        if dataset.val_time >= dataset.test_time:
            raise InputError(f"{file}: val_timestamp must be earlier than test_timestamp.")
        return dataset

    @property
    def val_time(self) -> int:
        return parse_moment(self.manifest.val_timestamp, f"{self._where}: val_timestamp")

    @property
    def test_time(self) -> int:
        return parse_moment(self.manifest.test_timestamp, f"{self._where}: test_timestamp")

    @property
    def is_imported(self) -> bool:
        """Whether it is a user's export. RelBench's own data sets are taken as they are."""
        return IMPORT_RECORD in self.records

    @property
    def is_masked(self) -> bool:
        return INJECTION_RECORD in self.records

    @property
    def address(self) -> str | Path | None:
        """What another process opens it by, unless it is held in memory."""
        return self.hub_name or (self.path and self.path.resolve())

    def in_memory(self, access: Access) -> Self:
        """The same, with no need of its folder any more."""
        return replace(
            self,
            tables={name: content_of(file) for name, file in self.tables.items()},
            records={name: content_of(file) for name, file in self.records.items()},
            path=None,
            access=access,
        )

    def declared_kinds(self) -> dict[str, dict[str, Kind]]:
        """For each table, the column kinds that the schema file of an import fixed."""
        return {name: dict(self.kinds.get(name, {})) for name in self.manifest.tables}

    def holds(self, task: Task) -> bool:
        """Whether the folder of a `task` is among its own, so that an import renews its labels."""
        if self.path is None or task.path is None:
            return False
        return task.path.resolve().parent == (self.path / "tasks").resolve()

    def reference_to(self, task: Task) -> str:
        """What `find_task` finds a `task` by, with newer data too: its name, or else its folder."""
        if task.path is None:
            return task.manifest.name
        is_fetched = self.hub_name and task.path.parent.name == "tasks"
        return task.path.name if is_fetched or self.holds(task) else str(task.path.resolve())

    def tasks(self) -> Iterator[tuple[str, Task]]:
        """Those that it holds, by name."""
        yield from self.held_tasks.items()
        if self.path:
            for file in sorted(self.path.glob(f"tasks/*/{MANIFEST}")):
                yield file.parent.name, Task.read(file.parent, hosted=True)

    def find_task(self, reference: str | Path) -> Task:
        """One of its tasks by name, or the task in a folder."""
        if str(reference) in self.held_tasks:
            return self.held_tasks[str(reference)]
        folders = [self.path / "tasks" / reference] if self.path else []
        for folder in [*folders, Path(reference).expanduser()]:
            if (folder / MANIFEST).is_file():
                return Task.read(folder, hosted=bool(self.hub_name))
        name = str(reference)
        if self.hub_name:
            from relbench import hf

            fetched = _download(name) if "/" in name else hf.find_task_dir(self.manifest.name, name)
            if fetched:
                return Task.read(fetched, hosted=True)
        if self.path is None:
            raise InputError(
                f"These tables have no task {name!r}. Pass what `define_task` returned. A name "
                "serves only with the data set that the task was defined on, such as the one that "
                "`import_database` returned."
            )
        names = sorted(file.parent.name for file in self.path.glob(f"tasks/*/{MANIFEST}"))
        raise InputError(
            f"{self.manifest.name} has no task {name!r}, and that is not a folder with a "
            f"{MANIFEST}. Its tasks: {listed(names)}."
        )

    def write_manifest(self, folder: Path, with_kinds: bool) -> None:
        """Begin a copy in `folder`, `with_kinds` that its import fixed or without."""
        if self.path:
            copy_to(self.path / MANIFEST, folder / MANIFEST)
        else:
            write_yaml(folder / MANIFEST, self.manifest)
        if with_kinds and IMPORT_RECORD in self.records:
            copy_to(self.records[IMPORT_RECORD], folder / IMPORT_RECORD)

    def files(self) -> dict[str, StoredFile]:
        """All that decides what is read from it."""
        manifest = json.dumps(self.manifest.model_dump(mode="json")).encode()
        tables = {f"db/{name}": file for name, file in self.tables.items()}
        return {MANIFEST: manifest, **self.records, **tables}

    @property
    def _where(self) -> str:
        return str(self.path / MANIFEST) if self.path else self.manifest.name


def is_hub_name(location: str | Path) -> bool:
    """Whether `location` is no path, and so is to be looked for on the Hugging Face Hub."""
    path = Path(location).expanduser()
    is_path = isinstance(location, Path) or location[:1] in ".~" or path.is_absolute()
    return not (is_path or path.exists())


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
