"""The obvious rules that any model has to beat."""

from collections import Counter
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.optimize import isotonic_regression

from rdl_pemix.cache import digest
from rdl_pemix.context.engine import Context
from rdl_pemix.context.feature import Feature, Window
from rdl_pemix.context.lags import LabelHistory, lagged, window_starts
from rdl_pemix.context.reductions import WINDOWS
from rdl_pemix.context.schema import LabelQuery
from rdl_pemix.data.paths import KeyPath, child_steps
from rdl_pemix.data.visibility import ask
from rdl_pemix.models.examples import Examples
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.task_types import Binary, TaskType

_MOST_LABELS = 20_000  # to fit a rule on
_NO_EVENT = 100.0  # as the log of its days: longer ago than any

# A feature, and the knots of the chance that rises or falls with it.
_Rule = tuple[Feature, np.ndarray, np.ndarray]


def baseline_predictions(
    examples: Examples, query: LabelQuery | None, train: Labels
) -> dict[str, np.ndarray]:
    """By name: the `train` labels' constant; for a yes or no, rules of recency and frequency; and,
    if there is a `query`, each entity's earlier labels. An entity that had none gets the constant.
    """
    preprocessor = examples.preprocessor
    task_type = preprocessor.task_type

    @cache
    def popularity() -> np.ndarray:
        items = examples.source.tables[preprocessor.target.item_table or ""]
        return np.bincount(np.concatenate(train.values), minlength=len(items))

    nowhere = np.full(len(examples), -1)
    predictions = {"constant": task_type.baseline(train.values[:0], nowhere, popularity)}
    if isinstance(task_type, Binary) and not preprocessor.target.autocomplete:
        predictions |= _by_activity(examples, train)
    if query is None:
        return predictions
    history = examples.unrepaired().label_history(query)
    rows = examples.queries.rows
    starts = window_starts(examples.queries, preprocessor.schema.window)
    for name, window in ("last_window", 0), ("year_before", -1):
        parts, _, places = history.of(rows, starts[:, window])
        if (places >= 0).any():
            values = np.concatenate([part.values for part in parts])
            predictions[name] = task_type.baseline(values, places, popularity)
    if task_type.top_k:
        return predictions | _by_earlier_items(history, rows, starts, task_type.top_k, popularity)
    return predictions | _by_recent_windows(history, rows, starts, task_type)


def _by_recent_windows(
    history: LabelHistory, rows: np.ndarray, starts: np.ndarray, task_type: TaskType
) -> dict[str, np.ndarray]:
    """The mean of each entity's recent labels or, where a model aims at that, their median."""
    recent = np.ma.masked_invalid(lagged(history, rows, starts[:, :-1], task_type).own)
    if not recent.count():
        return {}
    is_median = task_type.is_number and task_type.loss == "median"
    centres = np.ma.median(recent, 1) if is_median else recent.mean(1)
    vectors = np.where(np.ma.getmaskarray(centres), task_type.prior, centres.data)
    return {"recent_windows": task_type.shaped(vectors)}


def _by_earlier_items(
    history: LabelHistory,
    rows: np.ndarray,
    starts: np.ndarray,
    top_k: int,
    popularity: Callable[[], np.ndarray],
) -> dict[str, np.ndarray]:
    """The items that an entity took in most of the recent windows, and popular ones that it took in
    none."""
    windows = starts.shape[1] - 1
    parts, _, places = history.of(np.repeat(rows, windows), starts[:, :-1].ravel())
    if not (places >= 0).any():
        return {}
    lists = np.concatenate([part.values for part in parts])
    counts = popularity()
    popular = np.argsort(-counts, kind="stable").tolist()
    padding = [-1] * top_k
    repeats = []
    unseen = []
    for of_entity in places.reshape(-1, windows):
        taken = Counter(
            item for items in lists[of_entity[of_entity >= 0]] for item in items.tolist()
        )
        ranked = sorted((-times, -counts[item], item) for item, times in taken.items())
        others = [item for item in popular[: top_k + len(taken)] if item not in taken]
        repeats.append([*(item for *_, item in ranked), *others, *padding][:top_k])
        unseen.append([*others, *padding][:top_k])
    return {"repeats": np.array(repeats), "unseen_popular": np.array(unseen)}


def _by_activity(examples: Examples, train: Labels) -> dict[str, np.ndarray]:
    """Chances that follow how long ago an entity's latest event was, and how many it had lately."""
    key = "activity rules", examples.preprocessor.target.entity_table, digest(vars(train).values())
    rules = examples.source.memo.get(key, partial(_fit_activity, examples, train))
    features = [feature for feature, _, _ in rules.values()]
    columns = Context(examples.source).read(features, examples.queries).T
    return {
        name: np.interp(np.nan_to_num(column, nan=_NO_EVENT), knots, chances)
        for (name, (_, knots, chances)), column in zip(rules.items(), columns, strict=True)
    }


def _fit_activity(examples: Examples, train: Labels) -> dict[str, _Rule]:
    """For each kind of rule, the table of events, window and direction that fit `train` best."""
    database = examples.source
    entity = KeyPath(examples.preprocessor.target.entity_table)
    window = examples.preprocessor.schema.window
    features = []
    for path in map(entity.then, child_steps(database, entity.end)):
        if database.tables[path.end].time is not None:
            features.append(Feature(path, None, "recency"))
            features += (Feature(path, None, "log count", Window(window * n)) for n in WINDOWS)
    train = train.select(np.random.default_rng(0).permutation(len(train))[:_MOST_LABELS])
    columns = Context(database).read(features, ask(train.rows, train.times)).T
    fits = []
    for feature, column in zip(features, np.nan_to_num(columns, nan=_NO_EVENT), strict=True):
        knots, places, sizes = np.unique(column, return_inverse=True, return_counts=True)
        shares = np.bincount(places, train.values) / sizes
        for rises in (True, False) if len(knots) > 1 else ():
            chances = isotonic_regression(shares, weights=sizes, increasing=rises).x
            error = np.mean((chances[places] - train.values) ** 2)
            fits.append((error, (feature, knots, chances)))
    rules: dict[str, _Rule] = {}
    for _, rule in sorted(fits, key=lambda fit: fit[0]):
        rules.setdefault("recency" if rule[0].reduction == "recency" else "frequency", rule)
    return dict(sorted(rules.items(), reverse=True))
