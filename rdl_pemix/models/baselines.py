"""The obvious rules that any model has to beat."""

from functools import cache

import numpy as np

from rdl_pemix.context.lags import window_starts
from rdl_pemix.context.schema import LabelQuery
from rdl_pemix.models.examples import Examples
from rdl_pemix.tasks.labels import Labels


def baseline_predictions(
    examples: Examples, query: LabelQuery | None, train: Labels
) -> dict[str, np.ndarray]:
    """By name: the training labels' constant and, if there is a `query`, each entity's label
    of the last window and of a year before. An entity that had none gets the constant."""
    preprocessor = examples.preprocessor
    task_type = preprocessor.task_type

    @cache
    def popularity() -> np.ndarray:
        items = examples.source.tables[preprocessor.target.item_table or ""]
        return np.bincount(np.concatenate(train.values), minlength=len(items))

    nowhere = np.full(len(examples), -1)
    predictions = {"constant": task_type.baseline(train.values[:0], nowhere, popularity)}
    if query is None:
        return predictions
    history = examples.unrepaired().label_history(query)
    starts = window_starts(examples.queries, preprocessor.schema.window)
    for name, window in ("last_window", 0), ("year_before", -1):
        parts, _, places = history.of(examples.queries.rows, starts[:, window])
        if (places >= 0).any():
            values = np.concatenate([part.values for part in parts])
            predictions[name] = task_type.baseline(values, places, popularity)
    return predictions
