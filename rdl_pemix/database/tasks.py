"""An entity task and its checked labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from rdl_pemix.database.columns import to_numbers
from rdl_pemix.database.folder import Folder, read_parquet
from rdl_pemix.database.manifests import INJECTION_RECORD, MANIFEST, Strict, TaskManifest, read_yaml
from rdl_pemix.database.tables import Database, plain
from rdl_pemix.database.task_sql import label_times, run_label_sql
from rdl_pemix.database.times import NEVER, format_moment, to_seconds
from rdl_pemix.errors import InputError, require_known, warn

SPLITS = ("train", "val", "test")


class Target(Strict):
    """What is predicted, for which table, and under which column names."""

    task_type: Literal["binary_classification", "regression"]
    entity_table: str
    entity_col: str
    time_col: str
    target_col: str

    @property
    def is_binary(self) -> bool:
        return self.task_type == "binary_classification"


@dataclass(frozen=True)
class Labels:
    rows: np.ndarray  # of the entity table
    times: np.ndarray
    values: np.ndarray  # NaN where a label is NULL or withheld

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, index: np.ndarray) -> Self:
        return type(self)(self.rows[index], self.times[index], self.values[index])


class Task:
    def __init__(self, folder: Folder, database: Database, path: Path) -> None:
        self.folder, self.database, self.path = folder, database, path
        self.manifest = read_yaml(path / MANIFEST, TaskManifest, strict=not folder.hosted)
        self.target = self._checked_target()
        self.entities = database.tables[self.target.entity_table]

    def labels(self, split: str) -> Labels:
        """The split's rows, in the order of its stored table. Only training drops any."""
        file = self.path / f"{split}.parquet"
        if file.is_file():
            labels = self._parse(read_parquet(file), str(file), split)
        else:
            times = label_times(self.manifest, split, self.folder, self.database)
            labels = self._generate(split, times)
        where = f"Task {self.manifest.name!r}, {split} split"
        if not len(labels):
            raise InputError(f"{where} has no rows. Check the task and the split dates.")
        unlabelled = np.isnan(labels.values)
        if unlabelled.any() and not (split == "test" and unlabelled.all()):
            warn(f"{where}: {unlabelled.sum():,} labels are NULL or not finite, and are left out.")
        unborn = np.zeros(len(labels), bool)
        if self.entities.time is not None:
            unborn = self.entities.time[labels.rows] > labels.times
        if unborn.any():
            fate = "are left out" if split == "train" else "get a constant prediction"
            warn(f"{where}: {unborn.sum():,} rows predate their entity's own row, and {fate}.")
        if split != "train":
            return labels
        if labels.times.max() > self.folder.val_time:
            raise InputError(
                f"{where} has a row dated {format_moment(labels.times.max())}, after the data "
                "set's val_timestamp. Move that date, or regenerate the labels."
            )
        return labels.select(~unlabelled & ~unborn)

    def warn_if_stale(self, stored: Labels) -> None:
        """Stored files win over SQL, so compare the two at the first validation time."""
        if self.folder.hosted or not (self.manifest.sql and (self.path / "val.parquet").is_file()):
            return
        if (self.folder.path / INJECTION_RECORD).exists():  # its labels predate the masking
            return
        first = stored.times.min(keepdims=True)
        stored = stored.select(np.lexsort((stored.rows, stored.times)))
        stored = stored.select(stored.times == first)
        try:
            fresh = self._generate("val", first)
        except InputError as error:
            warn(f"{error}\nThe stored labels are used, unchecked.")
            return
        if not (
            np.array_equal(fresh.rows, stored.rows)
            and np.allclose(fresh.values, stored.values, equal_nan=True)
        ):
            warn(
                f"The labels stored in {self.path} differ from what the task's SQL gives. The "
                "stored ones are used; delete the .parquet files there to use the SQL."
            )

    def _generate(self, split: str, times: np.ndarray) -> Labels:
        if not self.manifest.sql:
            raise InputError(f"{self.path} has neither {split}.parquet nor sql in its manifest.")
        cut = self.folder.test_time
        until = NEVER - 1 if split == "test" else cut
        table = run_label_sql(self.manifest, self.database, times, until)
        labels = self._parse(table, f"The result of the SQL of task {self.manifest.name!r}")
        if self.entities.time is not None:  # RelBench scores no entity newer than the test cut
            labels = labels.select(self.entities.time[labels.rows] <= cut)
        return labels.select(np.lexsort((labels.values, labels.rows, labels.times)))

    def _parse(self, table: pa.Table, where: str, split: str | None = None) -> Labels:
        target = self.target
        withheld = split == "test" and target.target_col not in table.column_names

        def column(name: str) -> tuple[pa.Array, str]:
            require_known(name, table.column_names, "column", where)
            return plain(table[name]), f"{where}: column {name!r}"

        rows = self.entities.rows_of(*column(target.entity_col))
        times = to_seconds(*column(target.time_col))
        values = np.full(len(rows), np.nan) if withheld else to_numbers(*column(target.target_col))
        if (rows < 0).any():
            example = table[target.entity_col][int(rows.argmin())].as_py()
            raise InputError(
                f"{where}: {(rows < 0).sum():,} rows name no row of {target.entity_table}, such "
                f"as {target.entity_col} = {example!r}. Remove them, or regenerate the labels."
            )
        if (times == NEVER).any():
            raise InputError(f"{where}: {target.time_col} has NULLs. Every label needs a time.")
        odd = values[(values != 0) & (values != 1) & ~np.isnan(values)]
        if target.is_binary and len(odd):
            raise InputError(f"{where}: a binary label is 0 or 1, but one is {odd[0]:g}.")
        return Labels(rows, times, values)

    def _checked_target(self) -> Target:
        task, where = self.manifest, f"The manifest of task {self.manifest.name!r}"
        if task.kind == "autocomplete" or task.task_type not in (
            "binary_classification",
            "regression",
        ):
            raise InputError(
                f"Task {task.name!r} is of kind {task.kind} and type {task.task_type}. Only "
                "binary_classification and regression forecasts can be trained."
            )
        fields = {name: getattr(task, name) for name in Target.model_fields}
        if missing := [name for name, value in fields.items() if value is None]:
            raise InputError(f"{where} lacks {', '.join(missing)}.")
        target = Target(**fields)
        tables = self.database.tables
        require_known(target.entity_table, tables, "table", where)
        if tables[target.entity_table].keys is None:
            raise InputError(f"{where}: the entity table {target.entity_table!r} has no pkey.")
        check_hidden_columns(task, self.database)
        return target


def check_hidden_columns(task: TaskManifest, database: Database) -> None:
    """A misspelt name would leave the label's source in plain sight."""
    where = f"The hidden columns of task {task.name!r}"
    for table, column in task.remove_columns:
        require_known(table, database.tables, "table", where)
        require_known(column, database.tables[table].data.column_names, f"column of {table}", where)
