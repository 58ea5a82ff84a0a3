"""Filling a [nodes, columns] array from each node's other columns and from its neighbours."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from rdl_pemix.homogeneous.context.diffusion import around, observed_mean
from rdl_pemix.homogeneous.context.learning import MOST_CELLS, learn
from rdl_pemix.imputing.imputer.hiding import lose_like_gaps

_FEW_COLUMNS = 24  # each of so few has its own model, and more share one
_FOLDS, _RANK, _CHUNK = 8, 16, 200_000

Evidence = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from nodes and columns


def fill_nodes(x: np.ndarray, graph: sp.csr_array, seed: int) -> np.ndarray:
    """`x` with its NaNs filled. It learns from observed cells, hiding a fold at a time."""
    if not np.isnan(x).any():
        return x.astype(float)
    if x.shape[1] <= _FEW_COLUMNS:
        return _fill(x, graph, True, seed)
    # On one scale, so that a model serves them all, and its fallback is each column's median.
    table = pd.DataFrame(x.astype(float))
    low, median, high = table.quantile([0, 0.5, 1], interpolation="lower").fillna(0).to_numpy()
    span = np.where(high > low, high - low, 1)
    found = median + span * _fill((x - median) / span, graph, False, seed)
    return np.where(np.isnan(x), found.clip(low, high), x)


def _fill(x: np.ndarray, graph: sp.csr_array, narrow: bool, seed: int) -> np.ndarray:
    rng, missing, filled = np.random.default_rng(seed), np.isnan(x), x.astype(float)
    # Rows are hidden whole as often as real gaps lie in an empty row.
    whole = rng.random((len(x), 1)) < missing.all(1).sum() * x.shape[1] / missing.sum()
    folds = np.where(
        whole, rng.integers(_FOLDS, size=(len(x), 1)), rng.integers(_FOLDS, size=x.shape)
    )
    wanted, examples = MOST_CELLS * (x.shape[1] if narrow else 1), []
    for fold in range(_FOLDS):
        hidden = (folds == fold) & ~missing
        cells = np.unravel_index(rng.permutation(np.flatnonzero(hidden))[:wanted], x.shape)
        own = np.where(whole, np.nan, x)  # a cell's own row does not hold its value
        examples.append(
            (_evidence(np.where(hidden, np.nan, x), own, graph, narrow)(*cells), *cells)
        )
        if (wanted := wanted - len(cells[0])) <= 0:
            break
    known, nodes, columns = map(np.concatenate, zip(*examples, strict=True))

    evidence, gaps = _evidence(x, x, graph, narrow), np.stack(np.nonzero(missing))
    for column in np.unique(gaps[1]) if narrow else [None]:
        ours = np.full(len(nodes), True) if column is None else columns == column
        theirs = gaps if column is None else gaps[:, gaps[1] == column]
        like = evidence(*theirs[:, rng.integers(theirs.shape[1], size=2000)])
        values = x[nodes[ours], columns[ours]]
        fill = learn(lose_like_gaps(known[ours], like, rng), values, nodes[ours], rng)
        for part in np.array_split(theirs, 1 + theirs.shape[1] // _CHUNK, 1):
            filled[part[0], part[1]] = fill(evidence(*part))
    return filled


def _evidence(x: np.ndarray, own: np.ndarray, graph: sp.csr_array, narrow: bool) -> Evidence:
    """Neighbours are read from `x`, and the other cells of a node's row from `own`."""
    near, diffused, share = around(x, graph)
    degrees, means = np.diff(graph.indptr), np.nan_to_num(observed_mean(x, 0)[0])
    sums, counts = np.nansum(own - means, 1), (~np.isnan(own)).sum(1)
    alike = (
        []
        if narrow
        else [_low_rank(part - means) + means for part in (x, np.where(np.isnan(x), diffused, x))]
    )

    def read(nodes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        itself = own[nodes, columns] - means[columns]
        others = counts[nodes] - ~np.isnan(itself)
        excess = np.where(others, sums[nodes] - np.nan_to_num(itself), np.nan)
        found = [part[nodes, columns] for part in (near, diffused, share, *alike)]
        found += [degrees[nodes], excess / others.clip(1), means[columns]]
        if not narrow:
            return np.column_stack(found)
        row = np.where(np.arange(x.shape[1]) == columns[:, None], np.nan, own[nodes])
        return np.column_stack([*found, np.nansum(row, 1), others, row, near[nodes]])

    return read


def _low_rank(centred: np.ndarray) -> np.ndarray:
    left, sizes, right = randomized_svd(np.nan_to_num(centred), _RANK, n_iter=2, random_state=0)
    return (left * sizes) @ right
