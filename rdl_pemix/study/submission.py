"""Test predictions as the CSV file that the RelBench leaderboard takes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.data.times import to_seconds
from rdl_pemix.errors import InputError
from rdl_pemix.models.splits import Splits
from rdl_pemix.outputs import scratch_folder


def prediction_file(splits: Splits, predictions: np.ndarray) -> str:
    """The file's text, from one prediction for each of the test labels."""
    import relbench
    from relbench.submit import write_prediction_table

    target = splits.task.target
    labels = splits.labels["test"]
    items = splits.task.items
    dataset = splits.task.dataset
    reference = dataset.reference_to(splits.task.unbound)
    relbench_task = relbench.load_dataset(dataset.address).load_task(reference)
    # RelBench wants its own row order, which is ours only where the labels are stored.
    table = relbench_task.get_table("test", mask_input_cols=True).df
    rows = splits.task.entities.rows_of(pa.array(table[target.entity_col]), target.entity_col)
    times = to_seconds(pa.array(table[target.time_col]), "The test table's time")
    places = pd.Series(range(len(labels)), pd.MultiIndex.from_arrays([labels.rows, labels.times]))
    places = places[~places.index.duplicated()]
    predictions = predictions[places.loc[list(zip(rows, times, strict=True))]]
    if items is not None:
        predictions = np.where(predictions < 0, -1, items.keys_or_numbers.to_numpy()[predictions])
    with scratch_folder() as scratch:
        file = write_prediction_table(relbench_task, predictions, scratch / "predictions.csv")
        return str(file.read_text())


def validated_score(name: str, file: Path, dataset: str | Path) -> float:
    """The score that RelBench's own validator gives the `file` for the task DATASET/TASK `name`.

    Raises InputError with its reason if it rejects the file.
    """
    from relbench.submit import evaluate_task

    try:
        (score,) = evaluate_task(name, file, dataset).values()
    except ValueError as error:
        raise InputError(f"RelBench's validator rejects {file.name}: {error}") from error
    return float(score)
