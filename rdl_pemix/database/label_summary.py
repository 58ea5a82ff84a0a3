"""How many labels a task has, and how they are balanced, by split and by period."""

from typing import Any

import numpy as np

from rdl_pemix.database.labels import Labels, Target
from rdl_pemix.database.times import format_moment

_MOST_PERIODS = {"train": 6, "val": 3, "test": 3}


def describe(labels: Labels, target: Target) -> dict[str, Any]:
    """The count, the dates and the balance of some `labels`."""
    values = labels.values
    if target.task_type == "regression":
        balance = {"mean": values.mean(), "sd": values.std(), "zero_share": (values == 0).mean()}
    elif target.task_type == "multiclass_classification":
        balance = {"commonest_share": np.bincount(values + 1).max() / len(values)}
    elif target.task_type == "recommendation":
        balance = {"items": np.mean([len(items) for items in values])}
    else:
        balance = {"positive_share": values.mean()}
    return {
        "rows": len(labels),
        "entities": len(np.unique(labels.rows)),
        "first": format_moment(labels.times.min()) if target.time_col else None,
        "last": format_moment(labels.times.max()) if target.time_col else None,
        "balance": {name: float(value) for name, value in balance.items()},
    }


def describe_periods(split: str, labels: Labels, target: Target) -> list[dict[str, Any]]:
    """The same for a few runs of consecutive times in a `split`, so that a drift shows."""
    times = np.unique(labels.times) if target.time_col else np.empty(0)
    runs = [run for run in np.array_split(times, _MOST_PERIODS[split]) if len(run)]
    periods = (labels.select((labels.times >= run[0]) & (labels.times <= run[-1])) for run in runs)
    return [{"split": split, **describe(period, target)} for period in periods]
