"""Each type of task's score, and how much each labelled row moves it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.stats import rankdata

from rdl_pemix.tasks.labels import Labels

Metric = Literal["roc_auc", "mae", "rmse", "map", "accuracy"]
METRICS: dict[str, Metric] = {
    "binary_classification": "roc_auc",
    "multilabel_classification": "roc_auc",  # the mean over classes that have both outcomes
    "regression": "mae",
    "recommendation": "map",
    "multiclass_classification": "accuracy",
}
_ENTITY_GROUPS = 200


@dataclass
class Curve:
    """The course of one fit."""

    scores: list[float] = field(default_factory=list)  # on validation, after each epoch
    seconds: list[float] = field(default_factory=list)
    best: int = 0


def sign(metric: str) -> int:
    """1 where higher is better, else -1."""
    return -1 if metric in ("mae", "rmse") else 1


def score(metric: Metric, labels: Labels, predictions: np.ndarray) -> float | None:
    """The score of one prediction for each label, or None where the labels allow none."""
    values = labels.values[labels.known]
    predictions = predictions[labels.known]
    if not len(values):
        return None
    if metric != "roc_auc":
        mean = float(_row_scores(metric, values, predictions).mean())
        return mean**0.5 if metric == "rmse" else mean
    areas = [_area(*pair) for pair in _two_sided_columns(values, predictions)]
    return float(np.mean(areas)) if areas else None


def influence(metric: Metric, labels: Labels, predictions: np.ndarray) -> np.ndarray:
    """How far each group of entities pulls the score from its mean.

    The squares sum to the score's variance over samples of entities. All rows of an entity are in
    one group, since they are not independent.
    """
    values = labels.values[labels.known]
    predictions = predictions[labels.known]
    if metric == "roc_auc":
        pulls = np.mean([_delong(*pair) for pair in _two_sided_columns(values, predictions)], 0)
    else:
        rows = _row_scores(metric, values, predictions)
        pulls = (rows - rows.mean()) / len(rows)
        if metric == "rmse":
            pulls /= 2 * np.sqrt(rows.mean()) or 1
    return np.bincount(_groups(labels), pulls)


def effective_sample_size(metric: Metric, labels: Labels) -> int:
    """How many groups the score's variance rests on: for an AUROC, those with the rarer outcome."""
    groups = _groups(labels)
    values = labels.values[labels.known]
    if metric != "roc_auc" or not len(values):
        return len(set(groups))
    sides = [side for side, _ in _two_sided_columns(values, values)]
    return int(np.median([min(len(set(groups[s])), len(set(groups[~s]))) for s in sides] or 0))


def _groups(labels: Labels) -> np.ndarray:
    return np.unique(labels.rows[labels.known], return_inverse=True)[1] % _ENTITY_GROUPS


def _row_scores(metric: Metric, values: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    if metric == "mae":
        return np.abs(values - predictions)
    if metric == "rmse":
        return (values - predictions) ** 2
    if metric == "accuracy":
        return (predictions.argmax(1) == values).astype(float)
    hits = np.stack(list(map(np.isin, predictions, values)))
    top_k = predictions.shape[1]
    precision = hits.cumsum(1) / np.arange(1, top_k + 1)
    return (precision * hits).sum(1) / np.minimum([len(items) for items in values], top_k)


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
