"""The manifest and labels of a task that fills in one column."""

import numpy as np
import pyarrow.compute as pc

from rdl_pemix.database.columns import guess_kind, to_numbers, to_strings
from rdl_pemix.database.folder import Folder
from rdl_pemix.database.manifests import TaskManifest
from rdl_pemix.database.tables import Database, Table
from rdl_pemix.database.tasks import SPLITS, Labels
from rdl_pemix.database.times import NEVER
from rdl_pemix.errors import InputError, require_known


def autocomplete_manifest(
    name: str, folder: Folder, database: Database, column: str
) -> TaskManifest:
    features = database.feature_names()
    require_known(column, features, "feature column", "--autocomplete")
    table, target = features[column]
    values = database.tables[table].column(target)
    kind = folder.declared_kinds()[table].get(target) or guess_kind(target, values, column)
    if kind not in ("numerical", "categorical"):
        raise InputError(
            f"{column} is of type {kind}. Only numbers and categories can be predicted."
        )
    distinct = set(to_strings(values, column).drop_null().unique().to_pylist())
    task_type = "regression" if kind == "numerical" else "multiclass_classification"
    if len(distinct) == 2 and (kind == "categorical" or distinct == {"0", "1"}):
        task_type = "binary_classification"
    return TaskManifest.model_validate(
        {
            "name": name,
            "kind": "autocomplete",
            "task_type": task_type,
            "description": f"Fill in {column}.",
            "entity_table": table,
            "target_col": target,
        }
    )


def autocomplete_labels(
    task: TaskManifest, folder: Folder, table: Table
) -> tuple[dict[str, Labels], list[str]]:
    """Each split's rows that have a value, and for a classification the class of each code."""
    where = f"{table.name}.{task.target_col}"
    require_known(task.target_col or "", table.feature_columns, f"feature column of {table.name}")
    if table.time is None or table.keys is None:
        raise InputError(
            f"To autocomplete {where}, RelBench needs a time and a primary key for that table. "
            "Set them in the schema file, and import again."
        )
    column, classes = table.column(task.target_col or ""), []
    if task.task_type == "regression":
        values = to_numbers(column, where)
    else:
        strings = to_strings(column, where)
        names = strings.drop_null().unique().sort()
        values, classes = (
            to_numbers(pc.index_in(strings, value_set=names), where),
            names.to_pylist(),
        )
    order = table.time_order()
    order = order[~np.isnan(values[order]) & (table.time[order] != NEVER)]
    labelled = Labels(order, table.time[order], values[order])
    period = np.searchsorted([folder.val_time, folder.test_time], labelled.times)
    return {split: labelled.select(period == i) for i, split in enumerate(SPLITS)}, classes
