"""Predictions under the user's own ids and class names."""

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


class Extras(NamedTuple):
    """What `predict` was asked to add."""

    probabilities: bool
    label: bool
    interval: float | None
    population: str

    def check(self, spec: ModelSpec, split: str | None) -> None:
        require_known(self.population, ("all", "flag", "only"), "population")
        if self.probabilities and not spec.output.classes:
            raise InputError("--probabilities is for tasks with named classes.")
        if self.label and split is None:
            raise InputError("--label needs --split: only the task's own rows have labels.")
        if self.population != "all" and split is None and spec.activity is None:
            raise InputError(
                "--population needs a task that was made with --active-days. Of any other, it is "
                "not known beforehand whom it will label."
            )
        if self.interval is None:
            return
        if spec.target.task_type != "regression":
            raise InputError("--interval is for regression tasks.")
        if not 0 < self.interval <= 0.99:
            raise InputError(
                f"--interval is a share of at most 0.99, such as 0.9, not {self.interval:g}."
            )
        if spec.errors is None:
            raise InputError("This model is older than --interval. Train it again.")
        if not spec.errors.supports(self.interval):
            raise InputError(
                f"An interval of {self.interval:g} needs {labels_for_interval(self.interval)} "
                f"validation labels, and this model had {spec.errors.labels}. Ask for a lower "
                "level, or train with a longer validation period."
            )


def prediction_table(
    database: Database, spec: ModelSpec, asked: Queries, found: np.ndarray, extras: Extras
) -> pd.DataFrame:
    """The entity's id, the time, and what was `found`, in a method's form, for each question."""
    name = spec.target.target_col
    classes = spec.output.classes
    columns = [
        *key_columns(database, spec, asked),
        pd.Series(as_written(database, spec, found), name=name),
    ]
    if classes and found.ndim == 1:
        columns.append(pd.Series(found, name=f"p({classes[-1]})"))
    elif extras.probabilities:
        columns.append(pd.DataFrame(found, columns=[f"p({own})" for own in classes]))
    if extras.interval and spec.errors:
        ends = spec.errors.interval(found, extras.interval).T
        columns.append(pd.DataFrame(ends, columns=[f"{name}_low", f"{name}_high"]))
    return pd.concat(columns, axis=1)


def key_columns(database: Database, spec: ModelSpec, asked: Queries) -> list[Any]:
    """The entity's id, in one column or more, and the time."""
    target = spec.target
    times = pd.Series(to_datetimes(asked.times), name=target.time_col or "time")
    if target.time_col is None:
        times[:] = pd.NaT
    return [_ids(database.tables[target.entity_table], asked.rows, target.entity_col), times]


def as_written(database: Database, spec: ModelSpec, found: np.ndarray) -> list[Any]:
    """Predictions with the ids of items and the names of classes."""
    classes = spec.output.classes
    if spec.target.item_table:
        return _item_lists(database, spec, found[found >= 0], (found >= 0).sum(1))
    if spec.target.task_type == "multiclass_classification":
        return [classes[code] for code in found.argmax(1)]
    if classes and found.ndim == 1:  # a two-valued column is filled with one of its values
        return [classes[int(chance > 0.5)] for chance in found]
    return found.tolist()


def label_column(database: Database, spec: ModelSpec, labels: Labels) -> pd.Series:
    """In the form of `as_written`. NULL where a label is withheld, or its class is unknown."""
    values = labels.values
    classes = spec.output.classes
    written: list[Any]
    if spec.target.item_table:
        written = _item_lists(database, spec, np.concatenate(values), list(map(len, values)))
    elif values.ndim == 2:
        written = values.astype(int).tolist()
    elif classes:
        written = [classes[int(code)] if code >= 0 else None for code in values]
    else:
        written = values.tolist()
    return pd.Series(written, name=spec.target.target_col).where(labels.known)


def _item_lists(database: Database, spec: ModelSpec, rows: np.ndarray, sizes: Any) -> list[Any]:
    keys = _ids(database.tables[spec.target.item_table or ""], rows, spec.target.target_col)
    names = keys.iloc[:, 0].tolist() if keys.shape[1] == 1 else keys.to_dict("records")
    ends = np.cumsum(sizes)
    return [names[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _ids(table: Table, rows: np.ndarray, name: str) -> pd.DataFrame:
    if table.ids is None:
        return pd.DataFrame({name: rows})
    ids = table.ids.take(rows).to_pandas()
    return ids.set_axis([name], axis=1) if list(ids) == [table.spec.pkey] else ids
