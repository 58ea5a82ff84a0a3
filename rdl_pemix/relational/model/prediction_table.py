"""Predictions under the user's own ids and class names."""

import numpy as np
import pandas as pd

from rdl_pemix.context.visibility import Questions
from rdl_pemix.database.tables import Database, Table
from rdl_pemix.database.times import to_datetimes
from rdl_pemix.relational.model.spec import ModelSpec


def prediction_table(
    database: Database, spec: ModelSpec, asked: Questions, found: np.ndarray, probabilities: bool
) -> pd.DataFrame:
    """The entity's id, the time, and what was `found`, in a method's form, for each question."""
    target, classes = spec.target, spec.output.classes
    ids = _ids(database.tables[target.entity_table], asked.rows, target.entity_col)
    times = pd.Series(to_datetimes(asked.times), name=target.time_col or "time")
    if target.time_col is None:
        times[:] = pd.NaT
    if target.item_table:
        keys = _ids(database.tables[target.item_table], found[found >= 0], target.target_col)
        names = keys.iloc[:, 0].tolist() if keys.shape[1] == 1 else keys.to_dict("records")
        ends = (found >= 0).sum(1).cumsum()
        values = [names[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    elif target.task_type == "multiclass_classification":
        values = [classes[code] for code in found.argmax(1)]
    elif classes and found.ndim == 1:  # a two-valued column is filled with one of its values
        values = [classes[int(chance > 0.5)] for chance in found]
        found, classes, probabilities = found[:, None], classes[-1:], True
    else:
        values = found.tolist()
    columns = [ids, times, pd.Series(values, name=target.target_col)]
    if probabilities:
        columns.append(pd.DataFrame(found, columns=[f"p({name})" for name in classes]))
    return pd.concat(columns, axis=1)


def _ids(table: Table, rows: np.ndarray, name: str) -> pd.DataFrame:
    if table.ids is None:
        return pd.DataFrame({name: rows})
    ids = table.ids.take(rows).to_pandas()
    return ids.set_axis([name], axis=1) if list(ids) == [table.spec.pkey] else ids
