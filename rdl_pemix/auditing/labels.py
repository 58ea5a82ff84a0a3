"""How NULLs relate to a task's training labels. No other labels are read."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from rdl_pemix.auditing.subject import Subject, Table
from rdl_pemix.database.folder import Folder
from rdl_pemix.database.importing.dating import TIME
from rdl_pemix.database.manifests import MANIFEST, TaskManifest, read_yaml
from rdl_pemix.database.sources.files import parquet_view
from rdl_pemix.database.sql import quote
from rdl_pemix.database.tables import read_database
from rdl_pemix.database.tasks import Task
from rdl_pemix.database.times import to_datetimes
from rdl_pemix.errors import InputError, require_known


def label_relations(
    subject: Subject, folder: Folder, task: str | Path, counts: dict
) -> dict[str, Any]:
    """The NULL share of each column of the entity or its children, against the label."""
    path = folder.find_task(task)
    manifest = read_yaml(path / MANIFEST, TaskManifest, strict=not folder.hosted)
    if manifest.task_type not in ("binary_classification", "regression"):
        raise InputError(f"--task takes a binary or regression task, not {manifest.task_type}.")
    entity = manifest.entity_table or ""
    require_known(entity, subject.tables, "table", str(path / MANIFEST))
    labels = _training_labels(subject, folder, manifest, path)
    hidden = {
        *manifest.remove_columns,
        *[(entity, manifest.target_col)] * (manifest.kind == "autocomplete"),
    }

    found = []
    for name, table in subject.tables.items():
        nulls = counts[name]["columns"]
        columns = [c for c in table.features if nulls[c]["nulls"] and (name, c) not in hidden]
        routes: list[tuple[str | None, str]] = (
            [(None, table.primary_key[0])] if name == entity else []
        )
        routes += [(k.columns[0], k.columns[0]) for k in table.foreign_keys if k.parent == entity]
        for via, key in routes if columns else []:
            past_only = table.dated and via is not None
            measured = _correlate(subject, table, key, columns, labels, past_only)
            found += [{"table": name, "via": via, **row} for row in measured]
    found.sort(key=lambda row: -abs(row["correlation"]))
    rows = subject.space.value(f"SELECT count(*) FROM {labels}")
    return {"name": manifest.name, "train_rows": rows, "columns": found}


def _training_labels(subject: Subject, folder: Folder, task: TaskManifest, path: Path) -> str:
    space, entities = subject.space, subject.tables[task.entity_table or ""]
    if not entities.primary_key:
        raise InputError(f"The entity table {task.entity_table!r} has no pkey.")
    timed = task.time_col or entities.time_column
    if timed and (path / "train.parquet").is_file():
        stored = parquet_view(space, path / "train.parquet")
        names = [task.entity_col or entities.primary_key[0], timed, task.target_col]
        for name in names:
            require_known(name or "", space.types(stored), "column", str(path / "train.parquet"))
    else:
        database = read_database(folder)
        table = database.tables[task.entity_table or ""]
        made = Task(folder, database, path).labels("train")
        assert table.keys is not None
        stored, names = "generated", ["entity", "moment", "label"]
        columns = [table.keys.take(made.rows), to_datetimes(made.times), made.values]
        space.connection.register(stored, pa.table(columns, names))
    entity, time, label = (quote(name or "") for name in names)
    return space.create(
        "TABLE",
        f"""SELECT s.{entity} AS entity, s.{time}::TIMESTAMP AS moment, s.{label}::DOUBLE AS label
            FROM {stored} s WHERE isfinite(s.{label}::DOUBLE)""",
    )


def _correlate(
    subject: Subject, table: Table, key: str, columns: list[str], labels: str, past_only: bool
) -> list[dict[str, Any]]:
    time = f"c.{TIME}" if past_only else "'-infinity'::TIMESTAMP"
    counts = ", ".join(f"count_if({table.is_null(c)}) AS n{i}" for i, c in enumerate(columns))
    shares = ", ".join(f"sum(n{i}) OVER w / sum(n) OVER w AS s{i}" for i in range(len(columns)))
    measures = ", ".join(
        f"[corr(s{i}, label), weighted_avg(label, s{i}), weighted_avg(label, 1 - s{i})]"
        for i in range(len(columns))
    )
    entities, *results = subject.space.row(
        f"""WITH steps AS (
                SELECT c.{quote(key)} AS entity, {time} AS moment, count(*) AS n, {counts}
                FROM {table.relation} c GROUP BY 1, 2
            ), so_far AS (
                SELECT entity, moment, {shares} FROM steps WHERE moment IS NOT NULL
                WINDOW w AS (PARTITION BY entity ORDER BY moment)
            )
            SELECT count(DISTINCT l.entity), {measures}
            FROM {labels} l ASOF JOIN so_far h ON h.entity = l.entity AND l.moment > h.moment"""
    )
    return [
        {
            "column": column,
            "entities": entities,
            "correlation": correlation,
            "label_when_null": when_null,
            "label_when_present": when_present,
        }
        for column, (correlation, when_null, when_present) in zip(columns, results, strict=True)
        if correlation is not None and abs(correlation) <= 1 + 1e-9  # NaN if either is constant
    ]
