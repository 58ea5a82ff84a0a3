"""Finding a column that all but gives the label away, which is usually a leak."""

import numpy as np

from rdl_pemix.errors import warn
from rdl_pemix.models.examples import Examples
from rdl_pemix.tasks.task_types import TaskType

_ROWS = 4000
_FEWEST_ROWS = 30
_BINS = 64
_LEFT = 0.06  # of a constant's error; an AUROC of 0.97
_SHOWN = 3


def warn_of_giveaways(train: Examples, val: Examples) -> None:
    """Name each column of which one feature, as a look-up table made from training, leaves hardly
    any error on validation."""
    preprocessor = train.preprocessor
    task_type = preprocessor.task_type
    metric = task_type.metric
    if not (task_type.is_number or task_type.has_one_class):
        return
    # The aggregates of all examples are computed, for the estimator to use as well.
    train, val = (
        some[np.linspace(0, len(some) - 1, min(len(some), _ROWS)).astype(int)]
        for some in (train, val)
    )
    known = train.matrix()
    unseen = val.matrix()
    labels = train.labelled().values
    truth = val.labelled()

    def score_by(known_bins: np.ndarray, unseen_bins: np.ndarray) -> float:
        score = metric.score(truth, _look_up_table(known_bins, labels, task_type)[unseen_bins])
        return np.nan if score is None else score

    constant_error = metric.error(score_by(np.zeros(len(train), int), np.zeros(len(val), int)))
    if len(val) < _FEWEST_ROWS or not constant_error > 0:
        return
    giveaways = []
    for j, feature in enumerate(preprocessor.example_features):
        column = preprocessor.column_of(feature)
        if isinstance(feature, str) or column is None or column.kind == "text":
            continue
        score = score_by(*_binned(known[:, j], unseen[:, j]))
        if metric.error(score) < _LEFT * constant_error:
            name = f"{feature.table}.{column.name}"
            giveaways.append((metric.error(score), score, preprocessor.name_of(feature), name))
    best: dict[str, tuple[str, float]] = {}
    for _, score, feature_name, name in sorted(giveaways):
        best.setdefault(name, (feature_name, score))
    for name, (feature_name, score) in list(best.items())[:_SHOWN]:
        warn(
            f"{name} nearly gives the label away: by itself, {feature_name!r} reaches "
            f"{metric.title} {score:.3f} on validation. If it is filled in or "
            f"changed after the prediction's time, that is a leak: use --column-type {name}=ignore."
        )


def _binned(known: np.ndarray, unseen: np.ndarray) -> list[np.ndarray]:
    """Bins of about equal size, with one of their own for NaN."""
    observed = np.sort(known[~np.isnan(known)])
    edges = np.unique(observed[:: len(observed) // _BINS + 1])
    return [np.where(np.isnan(v), _BINS + 1, np.searchsorted(edges, v)) for v in (known, unseen)]


def _look_up_table(bins: np.ndarray, labels: np.ndarray, task_type: TaskType) -> np.ndarray:
    """A prediction for each bin: the median, the mean, or the counts of the classes."""
    counts = np.bincount(bins, minlength=_BINS + 2)
    if task_type.is_number:
        middles = (counts.cumsum() - (counts + 1) // 2).clip(max=len(labels) - 1)
        return np.where(counts, labels[np.lexsort((labels, bins))][middles], np.median(labels))
    if not task_type.is_vector:
        return (np.bincount(bins, labels, _BINS + 2) + labels.mean()) / (counts + 1)
    classes = task_type.width
    pairs = np.bincount(bins * classes + labels, minlength=(_BINS + 2) * classes)
    return pairs.reshape(-1, classes) + np.bincount(labels, minlength=classes) / len(labels)
