"""Scores, and how much each labelled row moves one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import rankdata

from rdl_pemix.tasks.labels import Labels, is_listed

_ENTITY_GROUPS = 200


@dataclass(frozen=True)
class Metric:
    """The mean of a score that `of_rows(labels, predictions)` gives each row."""

    name: str  # in stored results
    title: str
    sign: Literal[1, -1]  # 1 where higher is better, and the best is 1; else the best is 0
    of_rows: Callable[[np.ndarray, np.ndarray], np.ndarray]

    @property
    def heading(self) -> str:
        return f"{self.title}, {'higher' if self.sign > 0 else 'lower'} is better"

    def error(self, score: float) -> float:
        """How far a score is from the best."""
        return 1 - score if self.sign > 0 else score

    def score(self, labels: Labels, predictions: np.ndarray) -> float | None:
        """Of one prediction for each label, or None where the labels allow none."""
        if not labels.known.any():
            return None
        return self._score(labels.values[labels.known], predictions[labels.known])

    def influence(self, labels: Labels, predictions: np.ndarray) -> np.ndarray:
        """How far each group of entities pulls the score from its mean.

        The squares sum to the score's variance over samples of entities. All rows of an entity are
        in one group, since they are not independent.
        """
        pulls = self._pulls(labels.values[labels.known], predictions[labels.known])
        return np.bincount(_groups(labels), pulls)

    def effective_sample_size(self, labels: Labels) -> int:
        """How many groups of entities the score's variance rests on."""
        return len(set(_groups(labels)))

    def _score(self, values: np.ndarray, predictions: np.ndarray) -> float | None:
        return float(self.of_rows(values, predictions).mean())

    def _pulls(self, values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        scores = self.of_rows(values, predictions)
        return (scores - scores.mean()) / len(scores)


class _RootOfMean(Metric):
    def _score(self, values: np.ndarray, predictions: np.ndarray) -> float:
        return float(self.of_rows(values, predictions).mean()) ** 0.5

    def _pulls(self, values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return super()._pulls(values, predictions) / (2 * self._score(values, predictions) or 1)


class _AreaUnderRoc(Metric):
    """The mean over the classes that have both outcomes. `of_rows` gives the pulls of one class."""

    def effective_sample_size(self, labels: Labels) -> int:
        """Those with the rarer outcome."""
        groups = _groups(labels)
        values = labels.values[labels.known]
        sides = [side for side, _ in _two_sided_columns(values, values)] if len(values) else []
        sizes = [min(len(set(groups[side])), len(set(groups[~side]))) for side in sides]
        return int(np.median(sizes or 0))

    def _score(self, values: np.ndarray, predictions: np.ndarray) -> float | None:
        areas = [_area(*pair) for pair in _two_sided_columns(values, predictions)]
        return float(np.mean(areas)) if areas else None

    def _pulls(self, values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.mean([self.of_rows(*pair) for pair in _two_sided_columns(values, predictions)], 0)


def _absolute_errors(values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return np.abs(values - predictions)


def _squared_errors(values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return (values - predictions) ** 2


def _hits(values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return (predictions.argmax(1) == values).astype(float)


def _average_precisions(values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    hits = is_listed(predictions, values)
    top_k = predictions.shape[1]
    precision = hits.cumsum(1) / np.arange(1, top_k + 1)
    return (precision * hits).sum(1) / np.minimum([len(items) for items in values], top_k)


def _groups(labels: Labels) -> np.ndarray:
    return np.unique(labels.rows[labels.known], return_inverse=True)[1] % _ENTITY_GROUPS


def _two_sided_columns(
    values: np.ndarray, predictions: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    columns = zip(*(a.reshape(len(a), -1).T for a in (values, predictions)), strict=True)
    return [(truth == 1, scores) for truth, scores in columns if truth.min() != truth.max()]


def _area(positive: np.ndarray, scores: np.ndarray) -> float:
    """Under the ROC curve, as Mann and Whitney's U."""
    count = int(positive.sum())
    return (rankdata(scores)[positive].mean() - (count + 1) / 2) / (len(scores) - count)


def _delong(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each row's centred share of the other class that it outranks (DeLong et al., 1988)."""
    ranks = rankdata(scores)
    pulls = np.empty(len(scores))
    for side, direction in ((positive, 1), (~positive, -1)):
        outranked = (ranks[side] - rankdata(scores[side])) / (~side).sum()
        pulls[side] = direction * (outranked - outranked.mean()) / side.sum()
    return pulls


MAE = Metric("mae", "MAE", -1, _absolute_errors)
RMSE = _RootOfMean("rmse", "RMSE", -1, _squared_errors)
ACCURACY = Metric("accuracy", "accuracy", 1, _hits)
MAP = Metric("map", "MAP", 1, _average_precisions)
AUROC = _AreaUnderRoc("roc_auc", "AUROC", 1, _delong)
