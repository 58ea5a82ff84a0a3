"""Reductions of the rows at the end of a path, and which of them a model reads.

To add an aggregate, write its function, name it in `REDUCTIONS`, and ask for it in
`plan_aggregates`. A saved model keeps the list that it was trained with.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rdl_pemix.context.events import Events
from rdl_pemix.context.feature import PAST_LABELS, Feature, Window, span_name
from rdl_pemix.context.schema import Schema
from rdl_pemix.data.columns import Column
from rdl_pemix.data.paths import KeyPath
from rdl_pemix.data.times import DAY

WINDOWS = (1, 3, 12)  # in multiples of the task's own window
MAX_VALUES = 24  # numbers and categories that are averaged of one table
_CATEGORIES = 3
_CENTURY = 36_500 * DAY


class Reduction(NamedTuple):
    compute: Callable[[Events, Feature], np.ndarray]  # one number for each query, or NaN
    words: str  # for a feature's name; see `describe`


def _count(events: Events, feature: Feature) -> np.ndarray:
    return np.where(events.queries.rows < 0, np.nan, events.count(feature.window))


def _log_count(events: Events, feature: Feature) -> np.ndarray:
    return np.log1p(events.count(feature.window))


def _recency(events: Events, feature: Feature) -> np.ndarray:
    age = events.queries.times - events.latest_time
    return np.where(events.count(feature.window) > 0, log_days(age), np.nan)


def _tenure(events: Events, feature: Feature) -> np.ndarray:
    age = events.queries.times - events.timeline.time_at(events.start(feature.window))
    return np.where(events.count(feature.window) > 0, log_days(age), np.nan)


def _sum(events: Events, feature: Feature) -> np.ndarray:
    sums, counts = events.totals(feature)
    return np.where(counts > 0, sums, np.nan)


def _mean(events: Events, feature: Feature) -> np.ndarray:
    return _ratio(*events.totals(feature, weighted=True))


def _minimum(events: Events, feature: Feature) -> np.ndarray:
    return events.reduce(np.fmin, events.values(feature), feature.window)


def _maximum(events: Events, feature: Feature) -> np.ndarray:
    return events.reduce(np.fmax, events.values(feature), feature.window)


def _trend(events: Events, feature: Feature) -> np.ndarray:
    long = feature._replace(window=_longest(feature.window))
    return _ratio(*events.totals(feature)) - _ratio(*events.totals(long))


def _null_share(events: Events, feature: Feature) -> np.ndarray:
    rows = events.count(feature.window)
    _, observed = events.totals(feature)
    return _ratio(rows - observed, rows)


def _last_observed(events: Events, feature: Feature) -> np.ndarray:
    values = events.values(feature)
    observed = np.append(-1, np.flatnonzero(~np.isnan(values)))
    last = observed[np.searchsorted(observed, events.end) - 1]
    return np.where(last >= events.start(feature.window), np.append(values, np.nan)[last], np.nan)


REDUCTIONS = {
    "count": Reduction(_count, "count, {window}"),
    "log count": Reduction(_log_count, "log count, {window}"),
    "recency": Reduction(_recency, "log days since the latest"),
    "tenure": Reduction(_tenure, "log days since the first"),
    "sum": Reduction(_sum, "sum, {window}"),
    "mean": Reduction(_mean, "mean, {window}"),
    "share": Reduction(_mean, "share, {window}"),
    "minimum": Reduction(_minimum, "minimum, {window}"),
    "maximum": Reduction(_maximum, "maximum, {window}"),
    "trend": Reduction(_trend, "trend, the last {span} against the last {longest}"),
    "null share": Reduction(_null_share, "share of NULLs, {window}"),
    "last observed": Reduction(_last_observed, "last observed value, {window}"),
}


def plan_aggregates(schema: Schema, label_width: int) -> list[Feature]:
    """The aggregates that a new model reads. A past label is `label_width` numbers."""
    features: list[Feature] = []
    for path in schema.event_paths:
        features += _counts(path, schema.window)
        features += _means(path, schema, label_width)
    for path in schema.event_paths:
        if schema.task_features and len(path.steps) == 1 and path.end != PAST_LABELS:
            features += _ranges(path, schema)
    return features


def _counts(path: KeyPath, window: int) -> Iterator[Feature]:
    yield Feature(path, None, "log count")
    for multiple in WINDOWS:
        yield Feature(path, None, "log count", Window(window * multiple))
    yield Feature(path, None, "recency")
    yield Feature(path, None, "tenure")


def _means(path: KeyPath, schema: Schema, label_width: int) -> Iterator[Feature]:
    """They look back from the latest event, so that a pause does not empty them."""
    if path.end == PAST_LABELS:
        means = [Feature(path, "label", "mean", part=part) for part in range(label_width)]
    else:
        means = [
            Feature(path, column.name, "mean" if code is None else "share", part=code)
            for column, code in event_values(schema.event_columns[path.end])
        ]
    multiples = WINDOWS if len(path.steps) == 1 else WINDOWS[1:2]
    recent = [Window(schema.window * multiple, "latest") for multiple in (0, *multiples)]
    for window in Window(), *recent:
        yield from (mean._replace(window=window) for mean in means[:MAX_VALUES])


def _ranges(path: KeyPath, schema: Schema) -> Iterator[Feature]:
    """Of an entity's own events: each number's extremes and trend, and each NULL share."""
    values = event_values(schema.event_columns[path.end])[:MAX_VALUES]
    columns = [column for column, code in values if not (code or column.spread)]
    numbers = [column for column in columns if column.kind == "numerical"]
    short, middle, _ = (Window(schema.window * multiple, "latest") for multiple in WINDOWS)
    for reduction, window in ("minimum", middle), ("maximum", middle), ("trend", short):
        yield from (Feature(path, column.name, reduction, window) for column in numbers)
    for window in Window(), middle:
        yield from (Feature(path, column.name, "null share", window) for column in columns)


def event_values(columns: list[Column]) -> list[tuple[Column, int | None]]:
    """What can be averaged of a table: each number, then the codes of the commonest categories."""
    values: list[tuple[Column, int | None]] = [(c, None) for c in columns if c.kind == "numerical"]
    for column in columns:
        if column.kind == "categorical":
            codes = range(min(_CATEGORIES, max(len(column.vocabulary) - 1, 1)))
            values += [(column, code) for code in codes]
    return values


def describe(feature: Feature) -> str:
    """An aggregate's reduction and window in words, such as "mean, all time"."""
    window = feature.window
    spans = {"span": window.seconds, "longest": _longest(window).seconds}
    named = {name: span_name(seconds or 0) for name, seconds in spans.items()}
    return REDUCTIONS[feature.reduction].words.format(window=window, **named)


def log_days(seconds: np.ndarray) -> np.ndarray:
    """log(1 + days), of at most a century."""
    return np.log1p(seconds.clip(0, _CENTURY) / DAY)


def _longest(window: Window) -> Window:
    return window._replace(seconds=(window.seconds or 0) * WINDOWS[-1])


def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return totals / np.where(counts > 0, counts, np.nan)
