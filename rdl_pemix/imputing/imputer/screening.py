"""Which features and neighbours say most about a column, so that a model reads only a few."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from rdl_pemix.imputing.imputer.encoding import EncodedTable
from rdl_pemix.imputing.imputer.neighbours import Neighbours

_BINS = 12
_CLASSES = 6
_KEPT = 28  # other columns, for each column of a wide table
_TERMS = 5  # of those, as the terms of a sum
_ROWS = 4000
_SHAPES = 4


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


def agreement(near: Neighbours, y: np.ndarray, categorical: bool) -> np.ndarray:
    """For each cell, what its neighbours say: for a number their centred mean rank, and for a
    category how much more often than chance they are right. 0 where it has none."""
    values = near.values.reshape(len(y), -1)
    weights = np.tile(0.5 ** np.arange(near.values.shape[2]), 2) * ~np.isnan(values)
    if categorical:
        shares = np.unique(y, return_counts=True)[1] / len(y)
        votes = (values == y[:, None]) - shares @ shares
    else:
        ordered = np.sort(y)
        below = np.searchsorted(ordered, values)
        votes = below + np.searchsorted(ordered, values, "right") - len(y)
    return (votes * weights).sum(1) / weights.sum(1).clip(1e-9)


def best_orders(agreements: np.ndarray, y: np.ndarray, categorical: bool, count: int) -> list[int]:
    """Up to `count` columns of `agreements`, [cells, orders]: in turn the best of those left, and
    the one that adds most to those taken."""
    target = np.ones(len(y)) if categorical else as_targets(y, False)[:, 0]
    agreements = agreements if categorical else agreements - agreements.mean(0)
    norms = np.linalg.norm(agreements, axis=0).clip(1e-9)
    alone = target @ agreements / norms / max(np.linalg.norm(target), 1e-9)
    useful = alone > min(2 / np.sqrt(len(y)), 0.3)
    alone = agreements.mean(0) if categorical else alone
    taken: list[int] = []
    while len(taken) < count and useful.any():
        merit = alone
        if len(taken) % 2 and categorical:
            merit = (agreements - agreements[:, taken].max(1, keepdims=True)).clip(0).mean(0)
        elif len(taken) % 2:
            basis = np.linalg.qr(agreements[:, taken])[0]
            new = agreements - basis @ (basis.T @ agreements)
            merit = np.abs(target @ new) / np.linalg.norm(new, axis=0).clip(1e-6 * norms)
        taken.append(int(np.where(useful, merit, -np.inf).argmax()))
        useful &= (agreements != agreements[:, taken[-1:]]).any(0)
    return taken


def complementary(x: np.ndarray, target: np.ndarray, count: int) -> list[int]:
    """Up to `count` features, each adding most to a linear fit of `target` on their ranks."""
    ranks = pd.DataFrame(x).rank(pct=True).to_numpy()
    residuals = np.nan_to_num(ranks - np.nansum(ranks, 0) / (~np.isnan(ranks)).sum(0).clip(1))
    floor = 1e-3 * (residuals**2).sum(0) + 1e-9
    taken = list[int]()
    while len(taken) < min(count, x.shape[1]):
        gains = (target @ residuals) ** 2 / ((residuals**2).sum(0) + floor)
        best = int(gains.argmax())
        if gains[best] <= 4 * (target @ target) / len(target):
            break
        taken.append(best)
        unit = residuals[:, best] / np.linalg.norm(residuals[:, best])
        residuals = residuals - np.outer(unit, unit @ residuals)
        target = target - unit * (unit @ target)
    return taken


def passed_over(
    table: EncodedTable, names: Collection[str], rows: np.ndarray
) -> dict[str, set[str]]:
    """For each of the columns `names`, the others that say too little about it in these `rows`."""
    names = [name for name in names if table.columns[name].domain.informative]
    if len(names) <= _KEPT + 1 or not len(rows):
        return {}
    rows = rows[:: 1 + len(rows) // _ROWS]
    shapes = np.stack([_shapes(table, name, rows) for name in names])
    flat = shapes.reshape(-1, len(rows))
    count = len(names)
    merits = sum(
        np.square(shapes[:, i] @ flat.T).reshape(count, count, _SHAPES).sum(2)
        for i in range(_SHAPES - 1)
    )
    linear = shapes[:, 0].copy()
    known = np.stack([~np.isnan(table.cells[n][rows]) for n in names])
    weak = {}
    for j, ranked in enumerate(np.argsort(-merits, 1, kind="stable").tolist()):
        best = list(dict.fromkeys([j, *_terms(linear, known, j), *ranked]))
        weak[names[j]] = {names[i] for i in best[_KEPT + 1 :]}
    return weak


def _terms(linear: np.ndarray, known: np.ndarray, target: int) -> list[int]:
    """Those of a linear fit, in turn, since one may say little until the others are known."""
    taken = [target]
    residuals = linear[target]
    rows = known[target]
    for _ in range(_TERMS):
        gains = np.abs(linear @ residuals)
        gains[taken] = -1
        taken.append(int(gains.argmax()))
        rows = rows & known[taken[-1]]
        x = np.vstack([linear[taken[1:]], np.ones(len(rows))]) * rows
        slopes = np.linalg.solve(x @ x.T + 1e-9 * np.eye(len(x)), x @ linear[target])
        residuals = (linear[target] * rows - slopes @ x).astype("f4")
    return taken[1:]


def _shapes(table: EncodedTable, name: str, rows: np.ndarray) -> np.ndarray:
    """[shapes, rows], centred and of length 1: a column as a line, a curve and a U, or as flags of
    its commonest categories, and last whether it is NULL."""
    values = table.cells[name][rows]
    null = np.isnan(values)
    if table.columns[name].kind == "categorical":
        shapes = [values == 0, values == 1, values % 2 == 0]  # the last is for rarer categories
    else:
        ranks = pd.Series(values).rank(pct=True).to_numpy()
        shapes = [values, ranks, np.abs(ranks - 0.5)]
    known = np.where(null, 0, np.array(shapes, float))
    centred = (known - known.sum(1, keepdims=True) / max((~null).sum(), 1)) * ~null
    centred = np.vstack([centred, null - null.mean()])
    return (centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)).astype("f4")
