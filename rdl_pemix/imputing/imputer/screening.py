"""Which features and neighbours say most about a column, so that a model reads only a few."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from rdl_pemix.imputing.imputer.neighbours import Window

_BINS = 12
_CLASSES = 6


def as_targets(y: np.ndarray, categorical: bool) -> np.ndarray:
    """[cells, targets], centred: the ranks of numbers, or flags of the commonest categories."""
    targets = y[:, None] == np.arange(_CLASSES) if categorical else rankdata(y)[:, None]
    return targets - targets.mean(0)


def relevance(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each feature, the share of the targets' variance that its bins explain, beyond chance."""
    rows, features = x.shape
    columns = np.ascontiguousarray(x.T)
    ordered = np.sort(columns, 1)  # NaN last
    known = (~np.isnan(columns)).sum(1)
    edges = np.take_along_axis(ordered, known[:, None] * np.arange(1, _BINS) // _BINS, 1)
    bins = np.where(np.isnan(columns), _BINS, (columns > edges.T[..., None]).sum(0))
    cells = (bins + (_BINS + 1) * np.arange(features)[:, None]).ravel()

    def totals(weights: np.ndarray) -> np.ndarray:
        size = features * (_BINS + 1)
        return np.bincount(cells, np.tile(weights, features), size).reshape(features, _BINS + 1)

    counts = totals(np.ones(rows))
    explained = sum((totals(target) ** 2 / counts.clip(1)).sum(1) for target in targets.T)
    return explained / max((targets**2).sum(), 1e-12) - ((counts > 0).sum(1) - 1) / rows


def agreement(near: Window, y: np.ndarray, categorical: bool) -> np.ndarray:
    """For each cell, what its neighbours say: for a number their centred mean rank, and for a
    category how much more often than chance they are right. 0 where it has none."""
    values = near.values.reshape(len(y), -1)
    weights = np.tile(0.5 ** np.arange(near.values.shape[2]), 2) * ~np.isnan(values)
    if categorical:
        shares = np.unique(y, return_counts=True)[1] / len(y)
        said = (values == y[:, None]) - shares @ shares
    else:
        ordered = np.sort(y)
        said = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") - len(y)
    return (said * weights).sum(1) / weights.sum(1).clip(1e-9)


def best_orders(said: np.ndarray, y: np.ndarray, categorical: bool, count: int) -> list[int]:
    """Up to `count` columns of `said`, [cells, orders] of `agreement`: in turn the best of those
    left, and the one that adds most to those taken."""
    left = np.ones(len(y)) if categorical else as_targets(y, False)[:, 0]
    said = said if categorical else said - said.mean(0)
    norms = np.linalg.norm(said, axis=0).clip(1e-9)
    alone = left @ said / norms / max(np.linalg.norm(left), 1e-9)
    useful = alone > min(2 / np.sqrt(len(y)), 0.3)
    alone = said.mean(0) if categorical else alone
    taken: list[int] = []
    while len(taken) < count and useful.any():
        merit = alone
        if len(taken) % 2 and categorical:
            merit = (said - said[:, taken].max(1, keepdims=True)).clip(0).mean(0)
        elif len(taken) % 2:
            basis = np.linalg.qr(said[:, taken])[0]
            new = said - basis @ (basis.T @ said)
            merit = np.abs(left @ new) / np.linalg.norm(new, axis=0).clip(1e-6 * norms)
        taken.append(int(np.where(useful, merit, -np.inf).argmax()))
        useful &= (said != said[:, taken[-1:]]).any(0)
    return taken


def complementary(x: np.ndarray, target: np.ndarray, count: int) -> list[int]:
    """Up to `count` features, each adding most to a linear fit of `target` on their ranks."""
    ranks = pd.DataFrame(x).rank(pct=True).to_numpy()
    left = np.nan_to_num(ranks - np.nansum(ranks, 0) / (~np.isnan(ranks)).sum(0).clip(1))
    floor, taken = 1e-3 * (left**2).sum(0) + 1e-9, list[int]()
    while len(taken) < min(count, x.shape[1]):
        gains = (target @ left) ** 2 / ((left**2).sum(0) + floor)
        best = int(gains.argmax())
        if gains[best] <= 4 * (target @ target) / len(target):
            break
        taken.append(best)
        unit = left[:, best] / np.linalg.norm(left[:, best])
        left, target = left - np.outer(unit, unit @ left), target - unit * (unit @ target)
    return taken
