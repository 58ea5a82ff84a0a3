"""`features`: what the trees read, as a named table for any other tool."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import pandas as pd

from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.datasets.opening import DatasetLike, TaskLike, open_together
from rdl_pemix.errors import InputError, as_list
from rdl_pemix.models.estimators.trees import Trees
from rdl_pemix.models.examples import distinct
from rdl_pemix.models.model_input import ModelInput
from rdl_pemix.models.prediction_table import key_columns, label_column
from rdl_pemix.models.splits import Splits
from rdl_pemix.models.training import spec_of

# LightGBM and XGBoost refuse these characters in a feature's name.
_PORTABLE = str.maketrans(dict(zip(',"[]{}<', ";'()()‹", strict=True)) | {":": " |"})  # noqa: RUF001
_PORTABLE |= dict.fromkeys(range(32), " ")  # control characters cut a name short in LightGBM


def features(
    dataset: DatasetLike,
    task: TaskLike,
    *,
    split: str | None = None,
    at: str | date | None = None,
    settings: Mapping[str, Any] | None = None,
    column_types: Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
) -> pd.DataFrame:
    """Compute the features that the trees read, as a table for any other tool.

    Args:
        dataset: The data set, as in `train`.
        task: The task, as in `train`.
        split: "train", "val" or "test". By default the rows are those of all three.
        at: Instead, a date or an ISO 8601 time, for all entities then, without split or label.
        settings: As in `train`.
        column_types: As in `train`.
        keep: As in `train`.

    Returns:
        A DataFrame of the entity's id, the time, the split and the label, and then named numbers as
        of that time.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> table = rdl_pemix.features(shop, "customer-spend", split="val")
        >>> list(table)[:4]
        ['customer_id', 'timestamp', 'split', 'spend']
    """
    parts = feature_tables(dataset, task, split, at, settings, column_types, as_list(keep))
    return pd.concat(parts, ignore_index=True)


def feature_tables(
    dataset: DatasetLike,
    task: TaskLike,
    split: str | None,
    at: str | date | None,
    settings: Mapping[str, Any] | None,
    column_types: Mapping[str, str] | None,
    keep: Sequence[str],
) -> Iterator[pd.DataFrame]:
    """`features`, a chunk at a time."""
    if split is not None and at is not None:
        raise InputError("Give a split or a time, not both.")
    dataset, task = open_together(dataset, task)
    splits = Splits(dataset, task, column_types, keep)
    trees = Trees()
    train, _ = splits.for_fit(trees.settings_under("default", settings or {}))
    data = ModelInput(spec_of(splits, trees, train), dataset, task)
    for name in [split] if split or at is not None else SPLITS:
        examples, labels = data.of_split(name) if name else (data.at(at), None)
        if name in ("train", None):  # the totals hold their own labels, or later ones
            examples.records = train.records
        for number, part in enumerate(examples.chunks()):
            places = slice(number * examples.chunk_size, (number + 1) * examples.chunk_size)
            columns = key_columns(data.database, data.spec, part.queries)
            if labels is not None:
                truth = label_column(data.database, data.spec, labels.select(places))
                columns += [pd.Series(name, truth.index, name="split"), truth]
            numbers = part.features().rename(columns=lambda n: n.translate(_PORTABLE))
            table = pd.concat([*columns, numbers], axis=1)
            yield table.set_axis(distinct(list(table)), axis=1)
