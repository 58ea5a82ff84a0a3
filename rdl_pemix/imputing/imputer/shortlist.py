"""The few columns of a wide table that each of its columns is filled from.

Matrix products find them, so the work for each column hardly grows with the table's width.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from rdl_pemix.imputing.imputer.sheets import Sheet

_KEPT, _TERMS = 28, 5  # in all, and of those as the terms of a sum
_ROWS, _SHAPES = 4000, 4


def passed_over(sheet: Sheet, names: Collection[str], rows: np.ndarray) -> dict[str, set[str]]:
    """For each of the columns `names`, the others that say too little about it in these `rows`."""
    names = [name for name in names if sheet.columns[name].informative]
    if len(names) <= _KEPT + 1 or not len(rows):
        return {}
    rows = rows[:: 1 + len(rows) // _ROWS]
    shapes = np.stack([_shapes(sheet, name, rows) for name in names])
    flat, count = shapes.reshape(-1, len(rows)), len(names)
    merits = sum(
        np.square(shapes[:, i] @ flat.T).reshape(count, count, _SHAPES).sum(2)
        for i in range(_SHAPES - 1)
    )
    lines, known = shapes[:, 0].copy(), np.stack([~np.isnan(sheet.cells[n][rows]) for n in names])
    found = {}
    for j, ranked in enumerate(np.argsort(-merits, 1, kind="stable").tolist()):
        best = list(dict.fromkeys([j, *_terms(lines, known, j), *ranked]))
        found[names[j]] = {names[i] for i in best[_KEPT + 1 :]}
    return found


def _terms(lines: np.ndarray, known: np.ndarray, target: int) -> list[int]:
    """Those of a linear fit, in turn, since one may say little until the others are known."""
    taken, left, rows = [target], lines[target], known[target]
    for _ in range(_TERMS):
        gains = np.abs(lines @ left)
        gains[taken] = -1
        taken.append(int(gains.argmax()))
        rows = rows & known[taken[-1]]
        x = np.vstack([lines[taken[1:]], np.ones(len(rows))]) * rows
        slopes = np.linalg.solve(x @ x.T + 1e-9 * np.eye(len(x)), x @ lines[target])
        left = (lines[target] * rows - slopes @ x).astype("f4")
    return taken[1:]


def _shapes(sheet: Sheet, name: str, rows: np.ndarray) -> np.ndarray:
    """[shapes, rows], centred and of length 1: a column as a line, a curve and a U, or as flags of
    its commonest categories, and last whether it is NULL."""
    values = sheet.cells[name][rows]
    null = np.isnan(values)
    if sheet.columns[name].kind == "categorical":
        shapes = [values == 0, values == 1, values % 2 == 0]  # the last is for rarer categories
    else:
        ranks = pd.Series(values).rank(pct=True).to_numpy()
        shapes = [values, ranks, np.abs(ranks - 0.5)]
    known = np.where(null, 0, np.array(shapes, float))
    centred = (known - known.sum(1, keepdims=True) / max((~null).sum(), 1)) * ~null
    centred = np.vstack([centred, null - null.mean()])
    return (centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)).astype("f4")
