"""What validation says of a fitted method's numbers: how sure to be, and how far off they are."""

import math
from typing import Self

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import expit, log_softmax, logit, softmax

from rdl_pemix.storage import Strict
from rdl_pemix.tasks.task_types import TaskType

_SUREST = 1e-7
_STEEPEST = 6.0  # log slope
_PRIOR_PRECISION = 1.0  # of the log slope and the shift, around no change
_LEVELS = np.linspace(0, 1, 201)
_BINS = 8
_BIN_ROWS = 200  # enough for the highest level, 0.99
_MOST_ROWS = 100_000


class Calibration(Strict):
    """Platt scaling of each probability, or one temperature for exclusive classes. Both keep the
    order of predictions, and so the score."""

    slopes: list[float]
    shifts: list[float]
    exclusive: bool

    @classmethod
    def fit(cls, task_type: TaskType, labels: np.ndarray, predictions: np.ndarray) -> Self | None:
        """None for a task without probabilities. Few labels change little."""
        if not task_type.probabilities:
            return None
        step = len(labels) // _MOST_ROWS + 1
        labels = labels[::step]
        predictions = predictions[::step].reshape(-1, task_type.width)
        if task_type.probabilities == "exclusive":
            logs = np.log(predictions[labels >= 0].clip(_SUREST))
            truth = labels[labels >= 0, None]

            def loss(x: np.ndarray) -> float:
                chosen = np.take_along_axis(log_softmax(np.exp(x[0]) * logs, 1), truth, 1)
                return -chosen.sum() + _PRIOR_PRECISION * x @ x / 2

            return cls(slopes=np.exp(minimize(loss, [0.0]).x).tolist(), shifts=[], exclusive=True)
        columns = zip(_logits(predictions).T, labels.reshape(predictions.shape).T, strict=True)
        slopes, shifts = np.array([_platt(*pair) for pair in columns]).T.tolist()
        return cls(slopes=slopes, shifts=shifts, exclusive=False)

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        if self.exclusive:
            return softmax(self.slopes[0] * np.log(predictions.clip(1e-300)), 1)
        return expit(np.array(self.slopes) * _logits(predictions) + np.array(self.shifts))


class ConformalIntervals(Strict):
    """A regression's errors on validation, for split conformal intervals.

    They are scaled by a size that grows linearly with the prediction, and kept apart for a few
    ranges of it.
    """

    floor: float | None  # 0 if no label was negative
    lowest: float  # of the predictions
    size: tuple[float, float]  # at the lowest prediction, and its slope
    edges: list[float]
    quantiles: list[list[float]]  # for each range, evenly spaced from the least to the greatest
    labels: int | None = None  # of validation; format 2 did not record it

    @classmethod
    def fit(cls, task_type: TaskType, labels: np.ndarray, predictions: np.ndarray) -> Self | None:
        """None for any other type of task."""
        if not task_type.is_number:
            return None
        gaps = labels - predictions
        above = predictions - predictions.min()
        base, slope = nnls(np.column_stack([np.ones(len(gaps)), above]), np.abs(gaps))[0]
        base = max(base, 0.1 * np.abs(gaps).mean(), 1e-12)
        shares = np.linspace(0, 1, min(_BINS, len(gaps) // _BIN_ROWS) + 1)[1:-1]
        edges = _full_ranges(np.quantile(predictions, shares, method="lower"), predictions)
        scaled = gaps / (base + slope * above)
        bins = np.searchsorted(edges, predictions)
        return cls(
            floor=0 if min(task_type.low, labels.min()) >= 0 else None,
            lowest=predictions.min(),
            size=(base, slope),
            edges=edges.tolist(),
            labels=len(labels),
            quantiles=[
                np.quantile(scaled[bins == b], _LEVELS, method="weibull").tolist()
                for b in range(len(edges) + 1)
            ],
        )

    def supports(self, level: float) -> bool:
        """Whether there were enough labels for an interval of this `level`."""
        return self.labels is None or self.labels >= labels_for_interval(level)

    def interval(self, predictions: np.ndarray, level: float) -> np.ndarray:
        """[2, predictions] the ends between which a `level` share of validation's labels lay."""
        ends = [(1 - level) / 2, (1 + level) / 2]
        by_bin = np.array([np.interp(ends, _LEVELS, quantiles) for quantiles in self.quantiles])
        sizes = self.size[0] + self.size[1] * (predictions - self.lowest).clip(0)
        low, high = predictions + sizes * by_bin[np.searchsorted(self.edges, predictions)].T
        floor = -np.inf if self.floor is None else self.floor
        return np.stack([np.minimum(low.clip(floor), predictions), np.maximum(high, predictions)])


def labels_for_interval(level: float) -> int:
    """The fewest that support a `level`: a new error is beyond all of n with chance 2 / (n + 1).

    >>> labels_for_interval(0.9), labels_for_interval(0.99)
    (19, 199)
    """
    return math.ceil(round((1 + level) / (1 - level), 6))


def _full_ranges(edges: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Those of the sorted `edges` that leave every range enough labels, where predictions tie."""
    kept = []
    start = 0
    for edge in edges:
        end = int(np.count_nonzero(predictions <= edge))
        if min(end - start, len(predictions) - end) >= _BIN_ROWS:
            kept.append(edge)
            start = end
    return np.array(kept)


def _logits(chances: np.ndarray) -> np.ndarray:
    return logit(chances.clip(_SUREST, 1 - _SUREST))


def _platt(logits: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The slope turns about the point between the classes, so that a steep one needs no shift."""
    pivot = np.mean([logits[truth == side].mean() for side in np.unique(truth)])

    def loss(x: np.ndarray) -> float:
        z = np.exp(x[0]) * (logits - pivot) + pivot + x[1]
        return (np.logaddexp(0, z) - truth * z).sum() + _PRIOR_PRECISION * x @ x / 2

    log_slope, shift = minimize(loss, [0.0, 0.0], bounds=[(-_STEEPEST, _STEEPEST), (None, None)]).x
    return np.exp(log_slope), pivot + shift - np.exp(log_slope) * pivot
