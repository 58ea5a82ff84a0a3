"""What `import_database` and `define_task` return: dicts that also hold a data set or a task."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from rdl_pemix.data.dataset import Dataset, Task
from rdl_pemix.data.manifests import MANIFEST, SPLITS
from rdl_pemix.data.tables import Table, read_database
from rdl_pemix.data.times import to_datetimes
from rdl_pemix.errors import InputError
from rdl_pemix.report.datasets import import_sections, task_sections, task_title
from rdl_pemix.report.report import Record
from rdl_pemix.report.schema_picture import schema_svg
from rdl_pemix.report.section import Section
from rdl_pemix.tasks.bound_task import BoundTask


class ImportRecord(Record):
    """What `import_database` returns: the content of import.json, as a dict.

    Pass it wherever a data set is asked for. `tables` has each table's rows, keys and time,
    `changes` counts what was converted or dropped, and `skipped` lists what was not read.
    """

    def __init__(self, content: dict[str, Any], dataset: Dataset | Path) -> None:
        super().__init__(content)
        self._dataset = dataset

    def __fspath__(self) -> str:
        if not isinstance(self._dataset, Path):
            raise InputError("This data set is held in memory. For a folder, import it with `out`.")
        return str(self._dataset)

    def dataset(self) -> Dataset:
        """The one that is held in memory, or what its folder holds now."""
        return Dataset.read(self._dataset) if isinstance(self._dataset, Path) else self._dataset

    def _title(self) -> str:
        return f"Imported {self['name']}"

    def _sections(self) -> list[Section]:
        tables, *others = import_sections(self)
        return [tables._replace(plot=lambda: schema_svg(self)), *others]


class TaskSummary(Record):
    """What `define_task` returns: a task's question and label counts, as a dict.

    Pass it wherever a task is asked for.
    """

    def __init__(
        self, content: dict[str, Any], dataset: Dataset, task: Task, folder: Path | None
    ) -> None:
        super().__init__(content)
        self._dataset = dataset
        self._task = task
        self._folder = folder

    def __fspath__(self) -> str:
        if self._folder is None:
            raise InputError("This task is held in memory. For a folder, define it with `out`.")
        return str(self._folder)

    def task(self) -> Task:
        """The task as it was defined, with the labels in its folder if that still holds it."""
        if self._folder and (self._folder / MANIFEST).is_file():
            stored = Task.read(self._folder)
            if stored.is_defined_as(self._task):
                return replace(stored, split_times=self._task.split_times)
        return self._task

    def labels(self) -> pd.DataFrame:
        """Every label under your own ids, with its time and its split."""
        address = self._dataset.address
        dataset = Dataset.read(address) if address else self._dataset
        task = BoundTask(dataset, read_database(dataset), self.task())
        return pd.concat([_label_table(task, split) for split in SPLITS], ignore_index=True)

    def _title(self) -> str:
        return task_title(self)

    def _sections(self) -> list[Section]:
        return task_sections(self)


def _label_table(task: BoundTask, split: str) -> pd.DataFrame:
    target = task.target
    labels = task.read(split)
    used = task.worth_storing(split, labels)
    labels = labels.select(used)
    values = task.label_column(split)[0].filter(used).to_pandas()
    plain = task.task_type.plain(labels.values)
    if plain is not None and not task.coding.classes:
        values = plain
    elif task.items is not None:
        items = _ids(task.items, target.target_col)
        names = items.iloc[:, 0].tolist() if items.shape[1] == 1 else items.to_dict("records")
        values = [[names[row] for row in rows] for rows in labels.values]
    table = _ids(task.entities, target.entity_col).iloc[labels.rows].reset_index(drop=True)
    if target.time_col:
        table[target.time_col] = to_datetimes(labels.times)
    table[target.target_col] = values
    table["split" + "_" * ("split" in table)] = split
    return table


def _ids(table: Table, name: str) -> pd.DataFrame:
    return pd.DataFrame({name: range(len(table))}) if table.ids is None else table.ids.to_pandas()
