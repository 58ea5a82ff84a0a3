"""A filled copy of a RelBench data set, with a flag and an uncertainty for each filled column."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.database.folder import Folder
from rdl_pemix.database.manifests import (
    IMPORT_RECORD,
    MANIFEST,
    TaskManifest,
    read_yaml,
    write_yaml,
)
from rdl_pemix.database.tables import read_database
from rdl_pemix.database.task_writer import store_labels
from rdl_pemix.imputing.copies.originals import Refused
from rdl_pemix.imputing.copies.patches import Patch, patched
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
        self.tasks = sorted(folder.path.glob(f"tasks/*/{MANIFEST}")) if past_only else []
        self.secrets = [_hidden(read_yaml(file, TaskManifest, strict=False)) for file in self.tasks]

    def write(self, filled: Filled, target: Path) -> Refused:
        (target / "db").mkdir()
        for name, table in self.database.tables.items():
            file = target / "db" / f"{name}.parquet"
            if not filled[name]:
                shutil.copyfile(self.folder.table_file(name), file)
                continue
            data = patched(
                table.data, {c: Patch.of(f, table.column(c)) for c, f in filled[name].items()}
            )
            for column, fills in filled[name].items():
                flags, uncertainty = np.zeros(len(table), bool), np.zeros(len(table))
                flags[fills.rows], uncertainty[fills.rows] = True, fills.uncertainty
                data = data.append_column(column + _FLAG, pa.array(flags))
                data = data.append_column(column + _UNCERTAINTY, pa.array(uncertainty))
            pq.write_table(data, file)
        shutil.copyfile(self.folder.path / MANIFEST, target / MANIFEST)
        if self.past_only and (self.folder.path / IMPORT_RECORD).exists():
            shutil.copyfile(self.folder.path / IMPORT_RECORD, target / IMPORT_RECORD)
        for manifest, hidden in zip(self.tasks, self.secrets, strict=True):
            given_away = sorted((table, c) for table, c in hidden if c in filled.get(table, ()))
            self._keep_task(manifest.parent, target / "tasks" / manifest.parent.name, given_away)
        return {}

    def _keep_task(self, task: Path, copy: Path, filled_secrets: list[Name]) -> None:
        copy.mkdir(parents=True)
        for file in filter(Path.is_file, task.iterdir()):
            shutil.copyfile(file, copy / file.name)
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
