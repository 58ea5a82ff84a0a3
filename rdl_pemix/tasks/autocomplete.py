"""The manifest and labels of a task that fills in one column."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.kinds import guess_kind, to_strings
from rdl_pemix.data.manifests import SPLITS, TaskManifest
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import NEVER, null_mask
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.tasks.labels import Target

CLASSES_FILE = "classes.json"
ROW_NUMBER = "primary_key"  # RelBench's name for the key of a table that has none
_TIMELESS_SPLIT = (70, 85)
_TASK_TYPES = {
    "numerical": "regression",
    "categorical": "multiclass_classification",
    "multicategorical": "multilabel_classification",
}


def autocomplete_manifest(
    name: str, dataset: Dataset, database: Database, column: str
) -> TaskManifest:
    """The manifest of a task that fills in `column`, given as TABLE.COLUMN."""
    features = database.feature_names()
    require_known(column, features, "feature column", "--autocomplete")
    table, target = features[column]
    values = database.tables[table].column(target)
    kind = dataset.declared_kinds()[table].get(target) or guess_kind(target, values, column)
    if kind not in _TASK_TYPES:
        raise InputError(
            f"{column} is of type {kind}. Only numbers, categories and tags can be predicted."
        )
    task_type = _TASK_TYPES[kind]
    distinct = set()
    if kind != "multicategorical":
        distinct = set(to_strings(values, column).drop_null().unique().to_pylist())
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


def split_by_hash(table: Table) -> np.ndarray:
    """For each row of a timeless `table`, the place of its split in SPLITS."""
    ids = pd.Series(range(len(table))) if table.ids is None else table.ids.to_pandas()
    share = pd.util.hash_pandas_object(ids, index=False).to_numpy() % 100
    return np.searchsorted(_TIMELESS_SPLIT, share, side="right")


def autocomplete_table(target: Target, dataset: Dataset, table: Table, split: str) -> pa.Table:
    """The split's rows that have a value: by date or, in a timeless table, by a hash of the key."""
    order = table.time_order()
    order = order[~null_mask(table.column(target.target_col))[order]]
    if table.time is None:
        period = split_by_hash(table)
    else:
        period = np.searchsorted([dataset.val_time, dataset.test_time, NEVER - 1], table.time)
    order = order[period[order] == SPLITS.index(split)]
    columns = {target.entity_col: table.keys_or_numbers}
    columns |= {name: table.column(name) for name in (target.time_col, target.target_col) if name}
    return pa.table(columns).take(order)
