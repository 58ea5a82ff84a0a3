"""Finding a column that all but gives the label away, which is usually a leak."""

import numpy as np

from rdl_pemix.errors import warn
from rdl_pemix.models.examples import Examples, unpack
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.report.scores import METRIC_NAMES
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import METRICS, score

_ROWS = 4000
_FEWEST_ROWS = 30
_BINS = 64
_LEFT = 0.06  # of a constant's error; an AUROC of 0.97
_SHOWN = 3


def warn_of_giveaways(train: Examples, val: Examples) -> None:
    """Name each column of which one feature, as a look-up table made from training, leaves hardly
    any error on validation."""
    if not train.task_type.startswith(("binary", "regression", "multiclass")):
        return
    (x, labels), (unseen, truth) = (_sample(*unpack(part)) for part in (train, val))
    basis = unpack(train)[0].basis
    metric = METRICS[train.task_type]

    def judged(known: np.ndarray, asked: np.ndarray) -> tuple[float, float]:
        """The score of predicting by bin, and its distance from a perfect one."""
        if metric == "accuracy":
            table = _class_counts(known, labels.values, basis.output.width)
        else:
            table = _by_bin(known, labels.values, metric == "mae")
        value = score(metric, truth, table[asked])
        return (
            (np.nan, np.nan) if value is None else (value, value if metric == "mae" else 1 - value)
        )

    error = judged(np.zeros(len(x), int), np.zeros(len(unseen), int))[1]
    if len(truth) < _FEWEST_ROWS or not error > 0:
        return
    found: dict[str, tuple[float, float, str]] = {}
    for feature, own, other in zip([*basis.aggregates, *basis.cells], x.T, unseen.T, strict=True):
        if feature.column and ": text vector" not in feature.name:
            value, left = judged(*_binned(own, other))
            if left < _LEFT * error:
                name = f"{feature.table}.{feature.column}"
                found[name] = min(found.get(name, (np.inf, 0, "")), (left, value, feature.name))
    for name in sorted(found, key=found.__getitem__)[:_SHOWN]:
        warn(
            f"{name} nearly gives the label away: by itself, {found[name][2]!r} reaches "
            f"{METRIC_NAMES[metric]} {found[name][1]:.3f} on validation. If it is filled in or "
            f"changed after the prediction's time, that is a leak: use --column-type {name}=ignore."
        )


def _sample(inputs: Inputs, labels: Labels) -> tuple[np.ndarray, Labels]:
    places = np.linspace(0, len(inputs) - 1, min(len(inputs), _ROWS)).astype(int)
    sample = inputs.part(places)  # all aggregates are computed, for the method to use as well
    return np.concatenate([sample.aggregates(), sample.cells()], 1), labels.select(places)


def _binned(known: np.ndarray, asked: np.ndarray) -> list[np.ndarray]:
    """Bins of about equal size, with one of their own for NaN."""
    there = np.sort(known[~np.isnan(known)])
    edges = np.unique(there[:: len(there) // _BINS + 1])
    return [np.where(np.isnan(v), _BINS + 1, np.searchsorted(edges, v)) for v in (known, asked)]


def _by_bin(bins: np.ndarray, labels: np.ndarray, median: bool) -> np.ndarray:
    counts = np.bincount(bins, minlength=_BINS + 2)
    if not median:
        return (np.bincount(bins, labels, _BINS + 2) + labels.mean()) / (counts + 1)
    middles = (counts.cumsum() - (counts + 1) // 2).clip(max=len(labels) - 1)
    return np.where(counts, labels[np.lexsort((labels, bins))][middles], np.median(labels))


def _class_counts(bins: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    counts = np.bincount(bins * classes + labels, minlength=(_BINS + 2) * classes)
    return counts.reshape(-1, classes) + np.bincount(labels, minlength=classes) / len(labels)
