"""Reductions of the rows at the end of a path.

To add one, write its function, name it in `REDUCTIONS`, and ask for it in `aggregates.py`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from rdl_pemix.context.events import Events
from rdl_pemix.context.feature import Feature, Window, span_name
from rdl_pemix.data.times import DAY

WINDOWS = (1, 3, 12)  # in multiples of the task's own window
_CENTURY = 36_500 * DAY
_HALVINGS = range(-3, 5)  # the spans of a decayed count, as powers of 2 times its window
_DECAYED_ROWS = 12
_DECAY = 0.75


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


def _total(events: Events, feature: Feature) -> np.ndarray:
    sums, _ = events.totals_of("amounts", events.column(feature).amounts, feature)
    return np.arcsinh(sums)


def _spread(events: Events, feature: Feature) -> np.ndarray:
    return _deviation(events.totals(feature), events.totals_of("squares", np.square, feature))


def _distinct(events: Events, feature: Feature) -> np.ndarray:
    def is_new(values: np.ndarray) -> np.ndarray:
        codes = np.nan_to_num(values, nan=-1).astype(np.int64) + 1
        pairs = pd.Index(events.timeline.groups() * (codes.max(initial=0) + 1) + codes)
        return ((codes > 0) & ~pairs.duplicated()) * 1.0

    return np.log1p(events.totals_of("new values", is_new, feature)[0])


def _pauses(events: Events, feature: Feature, power: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The totals of the log days that lay between one active day and the next."""

    def lengths(_: np.ndarray) -> np.ndarray:
        return np.where(events.pauses > 0, log_days(events.pauses * DAY) ** power, np.nan)

    return events.totals_of(f"pauses {power}", lengths, feature)


def _returns(events: Events, feature: Feature) -> np.ndarray:
    return np.log1p(_pauses(events, feature)[1])


def _pause(events: Events, feature: Feature) -> np.ndarray:
    return _ratio(*_pauses(events, feature))


def _pause_spread(events: Events, feature: Feature) -> np.ndarray:
    return _deviation(_pauses(events, feature), _pauses(events, feature, 2))


def _overdue(events: Events, feature: Feature) -> np.ndarray:
    return _recency(events, feature) - _pause(events, feature)


def _rate(events: Events, feature: Feature) -> np.ndarray:
    return _log_count(events, feature) - _tenure(events, feature)


def _decayed_count(events: Events, feature: Feature) -> np.ndarray:
    seconds = feature.window.seconds or 0
    counts = (events.count(Window(round(seconds * 2.0**k))) / 1.5**k for k in _HALVINGS)
    return np.log1p(sum(counts))


def _decayed_mean(events: Events, feature: Feature) -> np.ndarray:
    values = np.append(events.values(feature), np.nan)
    places = events.end - 1 - np.arange(_DECAYED_ROWS)[:, None]
    cells = values[np.where(places >= events.start(feature.window), places, -1)]
    weights = _DECAY ** np.arange(_DECAYED_ROWS)[:, None] * ~np.isnan(cells)
    return _ratio(np.nansum(weights * cells, 0), weights.sum(0))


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
    "total": Reduction(_total, "scaled total, {window}"),
    "spread": Reduction(_spread, "standard deviation, {window}"),
    "distinct": Reduction(_distinct, "log count of new values, {window}"),
    "returns": Reduction(_returns, "log count of days that it came back on, {window}"),
    "pause": Reduction(_pause, "mean log days between active days, {window}"),
    "pause spread": Reduction(_pause_spread, "irregularity of active days, {window}"),
    "overdue": Reduction(_overdue, "log days since the latest, over the usual pause, {window}"),
    "rate": Reduction(_rate, "log count a day since the first"),
    "decayed count": Reduction(_decayed_count, "log count, with more weight on the recent"),
    "decayed mean": Reduction(_decayed_mean, "mean, with more weight on the latest"),
}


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


def _deviation(
    totals: tuple[np.ndarray, np.ndarray], of_squares: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    variances = (_ratio(*of_squares) - _ratio(*totals) ** 2).clip(0)
    return np.where(totals[1] > 1, np.sqrt(variances), np.nan)


def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return totals / np.where(counts > 0, counts, np.nan)
