"""RelBench's Dataset, Database and task objects as ours. Their keys stay as they are."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from relbench import base
from relbench.load import RelBenchDataset

from rdl_pemix.data.dataset import Dataset, Task
from rdl_pemix.data.manifests import SPLITS, DatasetManifest, TableManifest, TaskManifest
from rdl_pemix.data.tables import plain
from rdl_pemix.data.times import DAY, NEVER, format_moment, parse_moment, to_seconds
from rdl_pemix.errors import InputError, warn
from rdl_pemix.sources.dating import SPLIT_QUANTILES
from rdl_pemix.sources.frames import arrow_tables, write_table
from rdl_pemix.storage import validated

_ENTITY_FIELDS = ("entity_table", "entity_col", "target_col", "time_col")
_RANKING_FIELDS = (
    *("src_entity_table", "src_entity_col", "dst_entity_table", "dst_entity_col"),
    *("eval_k", "time_col"),
)


def as_dataset(given: Any, split_times: tuple[int, int] | None) -> Dataset:
    """RelBench's Dataset or Database as ours.

    A Database has no split dates. It takes the `split_times`, or else those that `import` proposes.
    """
    if _is_as_loaded(given):
        by_name = not given.is_local and given.revision is None
        return Dataset.read(str(given.name_or_path) if by_name else Path(given.dataset_dir))
    if not isinstance(given, base.Dataset | base.Database):
        raise InputError(
            "A data set is a folder, a name, a dict of DataFrames, or RelBench's Dataset or "
            f"Database, not a {type(given).__name__}."
        )
    is_whole = isinstance(given, base.Dataset)
    database = given.get_db(upto_test_timestamp=False) if is_whole else given
    for name in database.table_dict:
        if re.search(r"[/\\\0]", name):
            raise InputError(f"A table cannot be named {name!r}. Rename it.")
    tables = arrow_tables({n: t.df.reset_index(drop=True) for n, t in database.table_dict.items()})
    specs = {
        name: TableManifest(pkey=t.pkey_col, time_col=t.time_col, fkeys=t.fkey_col_to_pkey_table)
        for name, t in database.table_dict.items()
    }
    times = _times(tables, specs)
    if is_whole:
        split_times = _split_times(given)
    elif split_times and len(times) and times.max() <= split_times[1]:
        warn(
            "This Database ends at the test date, so the rolling test sees no more than the "
            "frozen one. Pass the Dataset, or get_db(upto_test_timestamp=False)."
        )
    val_time, test_time = split_times or _proposed_cuts(times)
    name = type(given).__name__ if is_whole else "database"
    manifest = DatasetManifest(
        name=getattr(getattr(given, "manifest", None), "name", name),
        val_timestamp=format_moment(val_time),
        test_timestamp=format_moment(test_time),
        tables=specs,
    )
    return Dataset(manifest, {name: _as_parquet(name, table) for name, table in tables.items()})


def as_task(task: Any) -> Task:
    """RelBench's task as ours: from its folder, or with its labels if it was built in code."""
    if not isinstance(task, base.BaseTask):
        raise InputError(
            "A task is a name, a folder, what define_task returned, or one of RelBench's task "
            f"objects, not a {type(task).__name__}."
        )
    split_times = _split_times(task.dataset)
    stored = getattr(task, "_task_dir", None)
    if stored and not task._regenerate and _is_as_loaded(task.dataset):
        loaded = Task.read(Path(stored), hosted=not task.dataset.is_local)
        return replace(loaded, split_times=split_times)
    name = getattr(task, "name", None) or type(task).__name__
    fields = {
        "name": name,
        "task_type": task.task_type.value,
        "remove_columns": task.remove_columns,
    }
    tables: dict[str, pa.Table] = {}
    if isinstance(task, base.AutoCompleteTask):
        fields |= {field: getattr(task, field) for field in ("entity_table", "target_col")}
        fields["kind"] = "autocomplete"
    else:
        is_ranking = isinstance(task, base.RecommendationTask)
        copied = _RANKING_FIELDS if is_ranking else _ENTITY_FIELDS
        fields |= {field: getattr(task, field) for field in copied}
        fields |= {"kind": "external", "timedelta": str(task.timedelta)}
        labels = {split: task.get_table(split, mask_input_cols=False).df for split in SPLITS}
        tables = arrow_tables({split: df.reset_index(drop=True) for split, df in labels.items()})
    files = {f"{split}.parquet": _as_parquet(split, table) for split, table in tables.items()}
    return Task(validated(TaskManifest, fields, f"The task {name}"), files, split_times=split_times)


def _split_times(dataset: Any) -> tuple[int, int]:
    val_time = parse_moment(pd.Timestamp(dataset.val_timestamp), "val_timestamp")
    test_time = parse_moment(pd.Timestamp(dataset.test_timestamp), "test_timestamp")
    return val_time, test_time


def _is_as_loaded(dataset: Any) -> bool:
    """Whether its folder says all about it: no subclass, and no split date moved since."""
    return type(dataset) is RelBenchDataset and all(
        getattr(dataset, date) == pd.Timestamp(getattr(dataset.manifest, date))
        for date in ("val_timestamp", "test_timestamp")
    )


def _times(tables: dict[str, pa.Table], specs: dict[str, TableManifest]) -> np.ndarray:
    columns = [
        to_seconds(plain(tables[name][spec.time_col]), f"The time column {name}.{spec.time_col}")
        for name, spec in specs.items()
        if spec.time_col in tables[name].column_names
    ]
    times = np.concatenate([np.empty(0, np.int64), *columns])
    return times[times != NEVER]


def _proposed_cuts(times: np.ndarray) -> tuple[int, int]:
    if not len(times):
        return 0, DAY
    val, test = np.quantile(times // DAY, SPLIT_QUANTILES, method="inverted_cdf").tolist()
    return val * DAY, max(test, val + 1) * DAY


def _as_parquet(name: str, table: pa.Table) -> bytes:
    file = pa.BufferOutputStream()
    write_table(name, table, file)
    return file.getvalue().to_pybytes()
