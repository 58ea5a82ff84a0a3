"""`task`: a task folder with its manifest and labels."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.database.autocomplete import autocomplete_labels, autocomplete_manifest
from rdl_pemix.database.folder import Folder, open_folder
from rdl_pemix.database.forecast_sql import forecast_manifest
from rdl_pemix.database.manifests import MANIFEST, TaskManifest, read_yaml, write_yaml
from rdl_pemix.database.tables import Database, read_database
from rdl_pemix.database.tasks import SPLITS, Labels, Task, check_hidden_columns
from rdl_pemix.database.times import format_moment, to_datetimes
from rdl_pemix.errors import InputError, require_known, warn
from rdl_pemix.outputs import check_output, staged


def define_task(
    dataset: str | Path,
    name: str,
    *,
    entity: str | None = None,
    events: str | None = None,
    days: int | None = None,
    predict: str = "any",
    column: str | None = None,
    where: Sequence[str] = (),
    via: str | None = None,
    active_days: int | None = None,
    autocomplete: str | None = None,
    manifest: str | Path | None = None,
    hide: Sequence[str] = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Add a task to a data set, or write it to `out`. Returns each split's size and balance.

    Give one of three definitions. A forecast asks, for each row of `entity`, for `any`, the
    `count`, or the `sum` or `mean` of `column`, of its `events` in the next `days`.
    `autocomplete` names a TABLE.COLUMN to fill in. `manifest` is a RelBench task manifest.
    """
    forecast = (entity, events, days, column, via, active_days, where or None)
    chosen = [any(v is not None for v in forecast), autocomplete is not None, manifest is not None]
    if sum(chosen) != 1 or (chosen[0] and None in forecast[:3]):
        raise InputError("Give --entity, --events and --days; or --autocomplete; or --manifest.")
    if not re.fullmatch(r"\w[\w. -]*", name):
        raise InputError(f"A task's name is letters, digits, '-', '_' and '.', not {name!r}.")
    folder = open_folder(dataset)
    if out is None and folder.hosted:
        raise InputError(
            f"{dataset} is on the Hub and cannot be added to. Name a folder with --out."
        )
    path = check_output(out or folder.path / "tasks" / name, overwrite, MANIFEST)
    if (path / "db").exists():
        raise InputError(f"{out} is a data set, not a task folder. Choose another --out.")
    database = read_database(folder)

    if manifest is not None:
        file = Path(manifest).expanduser()
        task = read_yaml(file / MANIFEST if file.is_dir() else file, TaskManifest)
        task.name = name
    elif autocomplete is not None:
        task = autocomplete_manifest(name, folder, database, autocomplete)
    else:
        assert entity is not None and events is not None and days is not None
        task = forecast_manifest(
            name,
            folder,
            database,
            entity=entity,
            events=events,
            days=days,
            predict=predict,
            column=column,
            where=[where] if isinstance(where, str) else where,
            via=via,
            active_days=active_days,
        )
    features = database.feature_names()
    for hidden in [hide] if isinstance(hide, str) else hide:
        require_known(hidden, features, "feature column", "--hide")
        task.remove_columns = [*task.remove_columns, features[hidden]]
    check_hidden_columns(task, database)

    with staged(path, overwrite, MANIFEST) as draft:
        summary = _write_task(task, folder, database, draft)
    return summary | {"path": str(out or folder.path / "tasks" / name)}


def refresh_labels(dataset: Path, path: Path) -> None:
    """After a new import. Stored labels hold row numbers, and those have changed."""
    task = read_yaml(path / MANIFEST, TaskManifest, strict=False)
    for file in filter(Path.exists, (path / f"{split}.parquet" for split in SPLITS)):
        if task.sql or task.kind == "autocomplete":
            file.unlink()  # RelBench and `train` run the SQL when there is no file
        else:
            file.replace(file.with_suffix(".stale"))
            warn(f"The labels of task {task.name!r} name old row numbers. They now end in .stale.")
    if task.kind == "autocomplete":
        folder = open_folder(dataset)
        store_labels(folder, read_database(folder), path)


def store_labels(folder: Folder, database: Database, path: Path) -> None:
    task = read_yaml(path / MANIFEST, TaskManifest, strict=False)
    try:
        _write_task(task, folder, database, path)
    except InputError as error:
        warn(f"No labels are stored for task {task.name!r}: {error}")


def _write_task(
    task: TaskManifest, folder: Folder, database: Database, draft: Path
) -> dict[str, Any]:
    write_yaml(draft / MANIFEST, task)
    require_known(task.entity_table or "", database.tables, "table", "entity_table")
    entities, classes = database.tables[task.entity_table or ""], list[str]()
    if task.kind == "autocomplete":
        labels, classes = autocomplete_labels(task, folder, entities)
        names = [entities.spec.time_col, entities.spec.pkey, task.target_col]
    else:
        generator = Task(folder, database, draft)
        labels = {split: generator.labels(split) for split in SPLITS}
        names = [task.time_col, task.entity_col, task.target_col]
    if classes:
        (draft / "classes.json").write_text(json.dumps(classes))

    assert entities.keys is not None
    splits = {}
    for split, part in labels.items():
        part = part.select(~np.isnan(part.values))
        if not len(part):
            raise InputError(f"The {split} split would have no label. Check the split dates.")
        values = part.values if task.task_type == "regression" else part.values.astype(np.int64)
        # Nanoseconds, as stock RelBench assumes.
        times = pa.array(to_datetimes(part.times)).cast(pa.timestamp("ns"))
        table = pa.table([times, entities.keys.take(part.rows), values], names)
        pq.write_table(table, draft / f"{split}.parquet")
        splits[split] = _describe(part, task.task_type)
        if part.values.min() == part.values.max():
            warn(f"Every label of the {split} split is {part.values[0]:g}. Check the definition.")
    summary = task.model_dump(include={"name", "kind", "task_type", "description"})
    return summary | {"classes": classes, "splits": splits}


def _describe(labels: Labels, task_type: str) -> dict[str, Any]:
    values = labels.values
    if task_type == "regression":
        balance = {"mean": values.mean(), "sd": values.std(), "zero_share": (values == 0).mean()}
    elif task_type == "binary_classification":
        balance = {"positive_share": values.mean()}
    else:
        balance = {"commonest_share": np.bincount(values.astype(int)).max() / len(values)}
    return {
        "rows": len(labels),
        "entities": len(np.unique(labels.rows)),
        "first": format_moment(labels.times.min()),
        "last": format_moment(labels.times.max()),
        "balance": {name: float(value) for name, value in balance.items()},
    }
