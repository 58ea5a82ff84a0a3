"""Whether predictions can be taken at their word: calibration, lift, bias and coverage."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from rdl_pemix.relational.model.spec import ModelSpec

_BINS, _BIN_ROWS = 10, 20
_TOP_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
_LEVELS = (0.5, 0.8, 0.9)


def reliability(spec: ModelSpec, labels: np.ndarray, found: np.ndarray) -> dict[str, Any]:
    """Each measure that the type of task allows, as JSON values.

    A multiclass prediction counts as the probability of its likeliest class. The classes of a
    multilabel one are pooled.
    """
    kind = spec.target.task_type
    if kind == "recommendation":
        return {"calibration": [], "lift": [], "bias": None, "coverage": []}
    if kind == "multiclass_classification":
        labels, found = found.argmax(1) == labels, found.max(1)
    labels, found = labels.astype(float).ravel(), found.ravel()
    coverage = []
    for level in filter(spec.errors.supports, _LEVELS) if spec.errors else ():
        assert spec.errors is not None
        low, high = spec.errors.interval(found, level)
        covered = ((labels >= low) & (labels <= high)).mean()
        coverage.append({"level": level, "covered": covered, "width": (high - low).mean()})
    ranks = not kind.startswith("multi") and labels.min() >= 0 and labels.any()
    return {
        "calibration": _calibration(labels, found),
        "lift": _lift(labels, found) if ranks else [],
        "bias": {"predicted": found.mean(), "observed": labels.mean()},
        "coverage": coverage,
    }


def _calibration(labels: np.ndarray, found: np.ndarray) -> list[dict[str, float]]:
    """Bins of about equal size. Equal predictions share one."""
    count = np.clip(len(found) // _BIN_ROWS, 1, _BINS)
    bins = (rankdata(found, "min") - 1) * count // len(found)
    return [
        {"rows": int(own.sum()), "predicted": found[own].mean(), "observed": labels[own].mean()}
        for own in (bins == number for number in np.unique(bins))
    ]


def _lift(labels: np.ndarray, found: np.ndarray) -> list[dict[str, float]]:
    """The share of the labels' total that the highest predictions hold, with ties split evenly."""
    _, tie, sizes = np.unique(-found, return_inverse=True, return_counts=True)
    rows, held = (np.cumsum([0, *v]) / v.sum() for v in (sizes, np.bincount(tie, labels)))
    shares = [share for share in _TOP_SHARES if share * len(found) >= 1]
    return [
        {"top": share, "captured": part, "lift": part / share}
        for share, part in zip(shares, np.interp(shares, rows, held).tolist(), strict=True)
    ]
