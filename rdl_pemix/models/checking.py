"""`check_predictor`: the guarantees that our methods keep, tested on anyone's."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rdl_pemix.data.tables import Database, join_tables
from rdl_pemix.data.times import DAY
from rdl_pemix.data.visibility import ask
from rdl_pemix.datasets.demo import write_demo
from rdl_pemix.errors import DataWarning, require_known
from rdl_pemix.models.estimators.methods import MethodLike, resolve
from rdl_pemix.models.estimators.protocol import Resources
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.splits import Splits
from rdl_pemix.models.training import Trained, fit_method
from rdl_pemix.outputs import scratch_folder

_TASKS = {"binary_classification": "customer-returns", "regression": "customer-spend"}
_SMALL = {"epochs": 2, "min_steps": 3, "ensemble": 1, "channels": 16, "text_dimensions": 8}
_CUSTOMERS = 150
_TOLERANCE = 1e-4  # of the predictions' size; float32 sums depend on their order


def check_predictor(
    method: MethodLike,
    *,
    task_type: str = "binary_classification",
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Fit a method on a tiny generated database, and check that it keeps four rules.

    - One seed gives one result.
    - Rows from the validation cut on change nothing that is learned.
    - Rows dated at or after an example's time do not change its prediction.
    - A prediction does not depend on the other examples that are predicted with it.

    Args:
        method: As in `train`.
        task_type: The task to check on: "binary_classification" or "regression".
        settings: As in `train`, over small ones that keep the check short.

    Raises:
        AssertionError: The method breaks a rule. The message says which.

    Example:
        >>> import numpy as np
        >>> import rdl_pemix
        >>> class Guess:
        ...     def fit(self, train, val, seed):
        ...         self.chance = np.random.default_rng(seed).random()
        ...
        ...     def predict(self, examples):
        ...         return np.full(len(examples), self.chance)
        >>> rdl_pemix.check_predictor(Guess())
    """
    require_known(task_type, _TASKS, "task type to check on")
    template = resolve(method)
    chosen = template.settings_under("default", _SMALL | dict(settings or {}) | {"refit": False})
    with scratch_folder() as folder, warnings.catch_warnings(action="ignore", category=DataWarning):
        write_demo(folder, customers=_CUSTOMERS)

        def fit(other_future: bool = False) -> tuple[Splits, Trained]:
            splits = _splits(folder, _TASKS[task_type], other_future)
            return splits, fit_method(splits, template, chosen, 0, Resources("cpu"))

        (splits, trained) = fit()
        (_, again) = fit()
        (_, blind) = fit(other_future=True)
        moment = splits.task.test_time
        examples = _at_two_times(splits, trained, moment)
        predictions = trained.predict(examples)
        early = examples.queries.times == moment
        backwards = np.arange(len(examples))[::-1]
        changed = replace(examples, source=_with_other_future(splits.database, moment))
        apart = [trained.predict(examples.only(part)) for part in np.array_split(backwards, 5)]
        failures = {
            "One seed gave two results. Draw all random numbers from the seed that fit is given.": (
                again.predict(examples), predictions
            ),
            "It leaks: rows dated from the validation cut on changed what it learned.": (
                blind.predict(examples), again.predict(examples)
            ),
            "It leaks: rows dated at or after an example's time changed its prediction. Read only "
            "rows whose time is below the example's horizon.": (
                trained.predict(changed)[early], predictions[early]
            ),
            "A prediction depends on the other examples in its batch, or on their order. Fit "
            "scalers and statistics in fit, and not in predict.": (
                np.concatenate(apart), predictions[backwards]
            ),
        }  # fmt: skip
    scale = _TOLERANCE * np.abs(predictions).max()
    failed = [text for text, (a, b) in failures.items() if np.abs(a - b).max() > scale]
    if failed:
        # Without one result to a seed, two fits cannot be compared.
        shown = [text for text in failed if "learned" not in text or "seed" not in failed[0]]
        raise AssertionError("\n- ".join([f"{template.name} failed check_predictor:", *shown]))


def _splits(folder: Path, task: str, other_future: bool) -> Splits:
    """Validation keeps only the examples at its cut, so that no later row is rightly read."""
    splits = Splits(folder, task)
    cut = splits.task.val_time
    val = splits.labels["val"]
    splits.labels["val"] = val.select(val.times == cut)
    if other_future:
        splits.database = _with_other_future(splits.database, cut)
    return splits


def _at_two_times(splits: Splits, trained: Trained, moment: int) -> Examples:
    """With later examples beside them, the earlier ones' future is within a method's reach."""
    test = splits.examples("test", trained.preprocessor, "rolling")
    rows = np.unique(test.queries.rows)
    queries = ask(np.tile(rows, 2), np.repeat([moment, moment + 120 * DAY], len(rows)))
    return replace(test, queries=queries, shared=False)


def _with_other_future(database: Database, since: int) -> Database:
    """Orders from `since` on get other cells and links, and each customer one at that very time."""
    orders = database.tables["orders"]
    customers = database.tables["customers"]
    assert orders.time is not None
    frame = orders.data.to_pandas()
    late = orders.time >= since
    rng = np.random.default_rng(0)
    future = frame[late].sample(len(customers) + late.sum(), replace=True, random_state=rng)
    future["order_id"] = len(frame) + np.arange(len(future))
    future["customer_id"] = np.arange(len(future)) % len(customers)
    future["amount"] *= 20
    future["rating"] = rng.permutation(future["rating"].to_numpy())
    future.iloc[: len(customers), future.columns.get_loc("placed")] = np.datetime64(since, "s")
    added = pa.Table.from_pandas(future, orders.data.schema, preserve_index=False)
    tables = {name: table.data for name, table in database.tables.items()}
    tables["orders"] = pa.concat_tables([orders.data.filter(~late), added])
    return join_tables(tables, {name: table.spec for name, table in database.tables.items()})
