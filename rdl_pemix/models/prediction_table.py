"""Predictions under the user's own ids and class names."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import to_datetimes
from rdl_pemix.data.visibility import Queries
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.models.calibration import labels_for_interval
from rdl_pemix.models.spec import ModelSpec
from rdl_pemix.tasks.labels import Labels

_MOST_REASONS = 20


class Extras(NamedTuple):
    """Which rows and columns `predict` was asked for."""

    probabilities: bool
    label: bool
    interval: float | None
    population: str | None
    ids: Any = None
    reasons: int = 0

    def check(self, spec: ModelSpec, split: str | None) -> None:
        require_known(self.population or "all", ("all", "flag", "only"), "population")
        if self.ids is not None and (split is not None or self.population == "only"):
            raise InputError(
                "--ids chooses the rows, so it goes with neither --split nor --population only."
            )
        if not 0 <= self.reasons <= _MOST_REASONS:
            raise InputError(f"--reasons takes 0 to {_MOST_REASONS}, not {self.reasons}.")
        if self.probabilities and not spec.task_type.classes:
            raise InputError("--probabilities is for tasks with named classes.")
        if self.label and split is None:
            raise InputError("--label needs --split: only the task's own rows have labels.")
        if self.population in ("flag", "only") and split is None and spec.activity is None:
            raise InputError(
                "--population needs a task that was made with --active-days. Of any other, it is "
                "not known beforehand whom it will label."
            )
        if self.interval is None:
            return
        if not spec.task_type.is_number:
            raise InputError("--interval is for regression tasks.")
        if not 0 < self.interval <= 0.99:
            raise InputError(
                f"--interval is a share of at most 0.99, such as 0.9, not {self.interval:g}."
            )
        if spec.intervals is None:
            raise InputError("This model is older than --interval. Train it again.")
        if not spec.intervals.supports(self.interval):
            raise InputError(
                f"An interval of {self.interval:g} needs {labels_for_interval(self.interval)} "
                f"validation labels, and this model had {spec.intervals.labels}. Ask for a lower "
                "level, or train with a longer validation period."
            )


def prediction_table(
    database: Database, spec: ModelSpec, queries: Queries, predictions: np.ndarray, extras: Extras
) -> pd.DataFrame:
    """The entity's id, the time, and the prediction, for each query."""
    name = spec.target.target_col
    classes = spec.task_type.classes
    columns = [
        *key_columns(database, spec, queries),
        pd.Series(as_written(database, spec, predictions), name=name),
    ]
    if classes and predictions.ndim == 1:
        columns.append(pd.Series(predictions, name=f"p({classes[-1]})"))
    elif extras.probabilities:
        columns.append(pd.DataFrame(predictions, columns=[f"p({label})" for label in classes]))
    if extras.interval and spec.intervals:
        ends = spec.intervals.interval(predictions, extras.interval).T
        columns.append(pd.DataFrame(ends, columns=[f"{name}_low", f"{name}_high"]))
    return pd.concat(columns, axis=1)


def key_columns(database: Database, spec: ModelSpec, queries: Queries) -> list[Any]:
    """The entity's id, in one column or more, and the time."""
    target = spec.target
    times = pd.Series(to_datetimes(queries.times), name=target.time_col or "time")
    if target.time_col is None:
        times[:] = pd.NaT
    return [_ids(database.tables[target.entity_table], queries.rows, target.entity_col), times]


def as_written(database: Database, spec: ModelSpec, predictions: np.ndarray) -> list[Any]:
    """With the ids of items and the names of classes."""
    return spec.task_type.write(predictions, partial(_item_ids, database, spec))


def label_column(database: Database, spec: ModelSpec, labels: Labels) -> pd.Series:
    """In the form of `as_written`. NULL where a label is withheld, or its class is unknown."""
    written = spec.task_type.write_labels(labels.values, partial(_item_ids, database, spec))
    return pd.Series(written, name=spec.target.target_col).where(labels.known)


def _item_ids(database: Database, spec: ModelSpec, rows: np.ndarray) -> list[Any]:
    keys = _ids(database.tables[spec.target.item_table or ""], rows, spec.target.target_col)
    return keys.iloc[:, 0].tolist() if keys.shape[1] == 1 else keys.to_dict("records")


def _ids(table: Table, rows: np.ndarray, name: str) -> pd.DataFrame:
    if table.ids is None:
        return pd.DataFrame({name: rows})
    ids = table.ids.take(rows).to_pandas()
    return ids.set_axis([name], axis=1) if list(ids) == [table.spec.pkey] else ids
