"""RelBench's Dataset, Database and task objects as folders. Their keys stay as they are."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from relbench.base import AutoCompleteTask, BaseTask, Database, Dataset, RecommendationTask
from relbench.load import RelBenchDataset

from rdl_pemix.database.importing.dating import SPLIT_QUANTILES
from rdl_pemix.database.labels import SPLITS
from rdl_pemix.database.manifests import (
    MANIFEST,
    DatasetManifest,
    TableManifest,
    TaskManifest,
    validated,
    write_yaml,
)
from rdl_pemix.database.session import new_folder, share_tasks
from rdl_pemix.database.sources.frames import arrow_tables, digest, write_table
from rdl_pemix.database.tables import plain
from rdl_pemix.database.times import DAY, NEVER, format_moment, parse_moment, to_seconds
from rdl_pemix.errors import InputError, warn

_ENTITY_FIELDS = ("entity_table", "entity_col", "target_col", "time_col")
_RECOMMENDATION_FIELDS = (
    *("src_entity_table", "src_entity_col", "dst_entity_table", "dst_entity_col"),
    *("eval_k", "time_col"),
)

_folders: dict[str, Path] = {}  # by content
_split_dates: dict[str, tuple[int, int]] = {}  # the last ones that went with some tables


def dataset_folder(given: Any, task: Any) -> str | Path:
    """The name or folder of a Dataset or Database.

    A Database has no split dates. It takes those of the `task`, if that is RelBench's, else those
    that it was last used with, else those that `import` would propose.
    """
    if _is_as_loaded(given):
        by_name = not given.is_local and given.revision is None
        return str(given.name_or_path) if by_name else Path(given.dataset_dir)
    if not isinstance(given, Dataset | Database):
        raise InputError(
            "A data set is a folder, a name, a dict of pandas DataFrames, or RelBench's Dataset "
            f"or Database, not a {type(given).__name__}."
        )
    dataset = given if isinstance(given, Dataset) else getattr(task, "dataset", None)
    database = given.get_db(upto_test_timestamp=False) if isinstance(given, Dataset) else given
    for name in database.table_dict:
        if re.search(r"[/\\\0]", name):
            raise InputError(f"A table cannot be named {name!r}. Rename it.")
    tables = arrow_tables({n: t.df.reset_index(drop=True) for n, t in database.table_dict.items()})
    specs = {
        name: TableManifest(pkey=t.pkey_col, time_col=t.time_col, fkeys=t.fkey_col_to_pkey_table)
        for name, t in database.table_dict.items()
    }
    content, times = f"{digest(tables)} {specs}", _times(tables, specs)
    if dataset is not None:
        val, test = (pd.Timestamp(t) for t in (dataset.val_timestamp, dataset.test_timestamp))
        _split_dates[content] = (
            parse_moment(val, "val_timestamp"),
            parse_moment(test, "test_timestamp"),
        )
        if given is not dataset and len(times) and times.max() <= _split_dates[content][1]:
            warn(
                "This Database ends at the test date, so the rolling test sees no more than the "
                "frozen one. Pass the Dataset, or get_db(upto_test_timestamp=False)."
            )
    cuts = _split_dates.get(content) or _proposed_cuts(times)
    if (key := f"{content} {cuts}") not in _folders:
        folder = _write_tables(new_folder() / "db", tables).parent
        name = "database" if dataset is None else type(dataset).__name__
        manifest = DatasetManifest(
            name=getattr(getattr(dataset, "manifest", None), "name", name),
            val_timestamp=format_moment(cuts[0]),
            test_timestamp=format_moment(cuts[1]),
            tables=specs,
        )
        write_yaml(folder / MANIFEST, manifest)
        share_tasks(folder, tables)
        _folders[key] = folder
    return _folders[key]


def task_folder(task: Any) -> Path:
    """The folder that a task was loaded from or, for one that was built in code, a new one."""
    if not isinstance(task, BaseTask):
        raise InputError(
            "A task is a name, a folder, what define_task returned, or one of RelBench's task "
            f"objects, not a {type(task).__name__}."
        )
    stored = getattr(task, "_task_dir", None)
    if stored and not task._regenerate and _is_as_loaded(task.dataset):
        return Path(stored)
    name = getattr(task, "name", None) or type(task).__name__
    fields = {"name": name, "task_type": task.task_type.value}
    fields["remove_columns"] = task.remove_columns
    tables: dict[str, pa.Table] = {}
    if isinstance(task, AutoCompleteTask):
        fields |= {n: getattr(task, n) for n in ("entity_table", "target_col")}
        fields["kind"] = "autocomplete"
    else:
        names = _RECOMMENDATION_FIELDS if isinstance(task, RecommendationTask) else _ENTITY_FIELDS
        fields |= {n: getattr(task, n) for n in names}
        fields |= {"kind": "external", "timedelta": str(task.timedelta)}
        labels = {split: task.get_table(split, mask_input_cols=False).df for split in SPLITS}
        tables = arrow_tables({split: df.reset_index(drop=True) for split, df in labels.items()})
    manifest = validated(TaskManifest, fields, f"The task {name}")
    if (key := f"{digest(tables)} {manifest!r}") not in _folders:
        folder = _write_tables(new_folder() / re.sub(r"[^\w-]", "_", name), tables)
        write_yaml(folder / MANIFEST, manifest)
        _folders[key] = folder
    return _folders[key]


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


def _write_tables(folder: Path, tables: dict[str, pa.Table]) -> Path:
    folder.mkdir()
    for name, table in tables.items():
        write_table(name, table, folder / f"{name}.parquet")
    return folder
