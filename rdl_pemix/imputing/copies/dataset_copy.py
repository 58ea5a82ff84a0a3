"""A filled copy of a RelBench data set, with a flag and an uncertainty for each filled column."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.files import on_disk
from rdl_pemix.data.manifests import TaskManifest
from rdl_pemix.data.sql import Workspace, workspace
from rdl_pemix.data.tables import plain, read_database
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.copies.patches import Patch, Refused, prove_filled, prove_rest_unchanged
from rdl_pemix.imputing.copies.table_files import parts_contents, read_columns, write_parts
from rdl_pemix.imputing.imputer.column_model import Fills
from rdl_pemix.imputing.imputer.database_model import Filled, Unfilled
from rdl_pemix.imputing.imputer.plan import Name
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.label_files import copy_task

_FLAG = "__was_null"
_UNCERTAINTY = "__uncertainty"


class DatasetCopy:
    """A RelBench data set as an `Original`.

    With `past_only`, the copy keeps the tasks, and what one hides informs nothing it shows.
    """

    def __init__(self, dataset: Dataset, past_only: bool) -> None:
        self.dataset = dataset
        self.past_only = past_only
        self.database = read_database(dataset)
        self.kinds = dataset.declared_kinds()
        self.locked = {
            (name, column): f"since the name {column}{_FLAG} or {column}{_UNCERTAINTY} is taken"
            for name, table in self.database.tables.items()
            for column in table.feature_columns
            if {column + _FLAG, column + _UNCERTAINTY} & set(table.data.column_names)
        }
        self.access = dataset.access
        self.provenance = dataset.provenance
        self.listed: set[Name] = set()
        self.words: list[Unfilled] = []
        self.empty_rows: dict[str, int] = {}
        self.tasks = dict(dataset.tasks()) if past_only else {}
        self.cut = self._first_validation_date() if self.database.is_dated else None
        self.secrets = [_hidden(task.manifest) for task in self.tasks.values()]

    def write(self, filled: Filled, target: Path) -> Refused:
        (target / "db").mkdir()
        with workspace() as space:
            for name in self.database.tables:
                self._write_table(space, name, filled[name], target / "db" / f"{name}.parquet")
        self.dataset.write_manifest(target, with_kinds=self.past_only)
        for (name, task), hidden in zip(self.tasks.items(), self.secrets, strict=True):
            given_away = sorted((table, c) for table, c in hidden if c in filled.get(table, ()))
            added = [(table, c + end) for table, c in given_away for end in (_FLAG, _UNCERTAINTY)]
            copy_task(self.dataset, self.database, task, target / "tasks" / name, added)
        return {}

    def _first_validation_date(self) -> int:
        """A long question may have moved its own before the data set's."""
        dates = [self.dataset.val_time]
        for task in self.tasks.values():
            with suppress(InputError):  # a task that cannot run has none
                dates.append(BoundTask(self.dataset, self.database, task).val_time)
        return min(dates)

    def _write_table(
        self, space: Workspace, name: str, filled: Mapping[str, Fills], copy: Path
    ) -> None:
        table = self.database.tables[name]
        file = on_disk(self.dataset.tables[name], space.folder / copy.name)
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
        before = parts_contents(space, name, [file])
        after = parts_contents(space, name, [copy])
        prove_rest_unchanged(before, after, {name: patches})
        written = read_columns(copy, patches)
        for column, patch in patches.items():
            prove_filled(f"{name}.{column}", plain(written[column]), patch)


def _hidden(task: TaskManifest) -> set[Name]:
    hidden = set(task.remove_columns)
    if task.kind == "autocomplete":
        hidden.add((task.entity_table or "", task.target_col or ""))
    return hidden
