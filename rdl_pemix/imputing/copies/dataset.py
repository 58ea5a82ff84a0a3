"""A filled copy of a RelBench data set, with a flag and an uncertainty for each filled column."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rdl_pemix.database.filled import read_provenance
from rdl_pemix.database.folder import Folder
from rdl_pemix.database.manifests import (
    IMPORT_RECORD,
    MANIFEST,
    TaskManifest,
    read_yaml,
    write_yaml,
)
from rdl_pemix.database.sql import Workspace, workspace
from rdl_pemix.database.tables import plain, read_database
from rdl_pemix.database.task_writer import store_labels
from rdl_pemix.imputing.copies.parquet_files import parts_contents, read_columns, write_parts
from rdl_pemix.imputing.copies.patches import Patch, Refused
from rdl_pemix.imputing.copies.proof import prove_filled, prove_rest_unchanged
from rdl_pemix.imputing.imputer.column_model import Fills
from rdl_pemix.imputing.imputer.database_model import Filled
from rdl_pemix.imputing.imputer.plan import Name

_FLAG, _UNCERTAINTY = "__was_null", "__uncertainty"


class Dataset:
    """With `past_only`, the copy keeps the tasks, and what one hides informs nothing it shows."""

    def __init__(self, folder: Folder, past_only: bool) -> None:
        self.folder, self.past_only, self.database = folder, past_only, read_database(folder)
        self.kinds = folder.declared_kinds()
        self.cut = folder.val_time if self.database.is_dated else None
        self.locked = {
            (name, column): f"since the name {column}{_FLAG} or {column}{_UNCERTAINTY} is taken"
            for name, table in self.database.tables.items()
            for column in table.feature_columns
            if {column + _FLAG, column + _UNCERTAINTY} & set(table.data.column_names)
        }
        self.access = folder.access
        self.provenance = read_provenance(folder.path)
        self.listed: set[Name] = set()
        self.empty_rows: dict[str, int] = {}
        self.tasks = sorted(folder.path.glob(f"tasks/*/{MANIFEST}")) if past_only else []
        self.secrets = [_hidden(read_yaml(file, TaskManifest, strict=False)) for file in self.tasks]

    def write(self, filled: Filled, target: Path) -> Refused:
        (target / "db").mkdir()
        with workspace() as space:
            for name in self.database.tables:
                self._write_table(space, name, filled[name], target / "db" / f"{name}.parquet")
        shutil.copyfile(self.folder.path / MANIFEST, target / MANIFEST)
        if self.past_only and (self.folder.path / IMPORT_RECORD).exists():
            shutil.copyfile(self.folder.path / IMPORT_RECORD, target / IMPORT_RECORD)
        for manifest, hidden in zip(self.tasks, self.secrets, strict=True):
            given_away = sorted((table, c) for table, c in hidden if c in filled.get(table, ()))
            self._keep_task(manifest.parent, target / "tasks" / manifest.parent.name, given_away)
        return {}

    def _write_table(
        self, space: Workspace, name: str, filled: Mapping[str, Fills], copy: Path
    ) -> None:
        table, file = self.database.tables[name], self.folder.table_file(name)
        patches = {column: Patch.of(filled[column], table.column(column)) for column in filled}
        added = {}
        for column, fills in filled.items():
            added[column + _FLAG] = np.zeros(len(table), bool)
            added[column + _FLAG][fills.rows] = True
            added[column + _UNCERTAINTY] = np.zeros(len(table))
            added[column + _UNCERTAINTY][fills.rows] = fills.uncertainty
        if not filled:
            shutil.copyfile(file, copy)
            return
        write_parts([file], patches, [copy], added)
        before, after = (parts_contents(space, name, [path]) for path in (file, copy))
        prove_rest_unchanged(before, after, {name: patches})
        written = read_columns(copy, patches)
        for column, patch in patches.items():
            prove_filled(f"{name}.{column}", plain(written[column]), patch)

    def _keep_task(self, task: Path, copy: Path, filled_secrets: list[Name]) -> None:
        copy.mkdir(parents=True)
        for file in filter(Path.is_file, task.iterdir()):
            shutil.copy(file, copy / file.name)  # with its mode, since labels may be more secret
        if not (copy / "train.parquet").exists():  # so that no label is made of filled cells
            store_labels(self.folder, self.database, copy)
        if filled_secrets:
            manifest = read_yaml(copy / MANIFEST, TaskManifest, strict=False)
            added = [
                (table, c + end) for table, c in filled_secrets for end in (_FLAG, _UNCERTAINTY)
            ]
            manifest.remove_columns = [*manifest.remove_columns, *added]
            write_yaml(copy / MANIFEST, manifest)


def _hidden(task: TaskManifest) -> set[Name]:
    target = (
        {(task.entity_table or "", task.target_col or "")} if task.kind == "autocomplete" else set()
    )
    return {*task.remove_columns, *target}
