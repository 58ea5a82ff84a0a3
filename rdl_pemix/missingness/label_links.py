"""How NULLs relate to a task's training labels. No other labels are read."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rdl_pemix.data.dataset import Dataset, Task
from rdl_pemix.data.sql import quote
from rdl_pemix.data.tables import read_database
from rdl_pemix.data.times import to_datetimes
from rdl_pemix.missingness.audit_input import AuditedTable, AuditInput
from rdl_pemix.sources.source import TIME
from rdl_pemix.tasks.bound_task import BoundTask, follows_imports

_ROW = "__row__"


def label_relations(
    subject: AuditInput, dataset: Dataset, unbound: Task, counts: dict
) -> dict[str, Any]:
    """The NULL share of each column of the entity or its children, against the label.

    `counts` holds each table's result of `count_nulls`.
    """
    task = _bound(dataset, unbound)
    entity = task.target.entity_table
    hidden = task.hidden_columns
    rows, names = _register_labels(subject, task)

    relations = []
    for name, table in subject.tables.items():
        nulls = counts[name]["columns"]
        columns = [c for c in table.features if nulls[c]["nulls"] and (name, c) not in hidden]
        keys = [key.columns[0] for key in table.foreign_keys if key.parent == entity]
        routes: list[str | None] = [key for key in keys if (name, key) not in hidden]
        if not (columns and names):
            continue
        if name == entity:
            routes.insert(0, None)  # the entity's own row
        for via in routes:
            if via is None and not table.primary_key:
                numbered = task.entities.data.select(columns)
                numbered = numbered.append_column(_ROW, task.entities.keys_or_numbers)
                subject.space.connection.register("numbered", numbered)
                table = replace(table, relation="numbered", primary_key=[_ROW])
            key = via or table.primary_key[0]
            past_only = table.dated and via is not None
            measured = _correlate(subject, table, key, columns, names, past_only)
            relations += [{"table": name, "via": via, **row} for row in measured]
    relations.sort(key=lambda row: -abs(row["correlation"]))
    return {"name": task.manifest.name, "train_rows": rows, "columns": relations}


def _bound(dataset: Dataset, task: Task) -> BoundTask:
    """Stored labels need only the tables that the manifest names."""
    manifest = task.manifest
    named = {manifest.entity_table or manifest.src_entity_table, manifest.dst_entity_table}
    named |= {table for table, _ in manifest.remove_columns}
    stored = task.stored("train") and not follows_imports(task, dataset)
    only = [name for name in dataset.manifest.tables if name in named] if stored else None
    return BoundTask(dataset, read_database(dataset, only or None), task, as_stored=bool(stored))


def _register_labels(subject: AuditInput, task: BoundTask) -> tuple[int, list[str | None]]:
    """Make the relation `labels`, with numbers y0, y1, ... Returns its size, and their names."""
    labels = task.read("train")
    labels = labels.select(labels.known)
    numbers = task.task_type.as_numbers(labels.values, task.coding.classes)
    # A label without a time sees every row.
    times = labels.times if task.target.time_col else np.full(len(labels), 2**40)
    columns = {
        "entity": task.entities.keys_or_numbers.take(labels.rows),
        "moment": to_datetimes(times).astype("datetime64[us]"),
        **{f"y{i}": values.astype(float) for i, values in enumerate(numbers.values())},
    }
    subject.space.connection.register("labels", pa.table(columns))
    return len(labels), list(numbers)


def _correlate(
    subject: AuditInput,
    table: AuditedTable,
    key: str,
    columns: list[str],
    names: list[str | None],
    past_only: bool,
) -> list[dict[str, Any]]:
    """For each column, the one of the labels' numbers that its NULLs follow most closely."""
    time = f"c.{TIME}" if past_only else "'-infinity'::TIMESTAMP"
    counts = ", ".join(f"count_if({table.is_null(c)}) AS n{i}" for i, c in enumerate(columns))
    shares = ", ".join(f"sum(n{i}) OVER w / sum(n) OVER w AS s{i}" for i in range(len(columns)))
    measures = ", ".join(
        f"[corr(s{i}, y{j}), weighted_avg(y{j}, s{i}), weighted_avg(y{j}, 1 - s{i})]"
        for i in range(len(columns))
        for j in range(len(names))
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
            FROM labels l ASOF JOIN so_far h ON h.entity = l.entity AND l.moment > h.moment"""
    )
    relations = []
    by_column = np.array(results, float).reshape(len(columns), -1, 3)
    for column, measured in zip(columns, by_column, strict=True):
        strength = np.abs(measured[:, 0])
        usable = strength <= 1 + 1e-9  # NaN if either is constant
        if usable.any():
            best = int(np.where(usable, strength, -1).argmax())
            correlation, when_null, when_present = measured[best].tolist()
            relations.append(
                {
                    "column": column,
                    "label": names[best],
                    "entities": entities,
                    "correlation": correlation,
                    "label_when_null": when_null,
                    "label_when_present": when_present,
                }
            )
    return relations
