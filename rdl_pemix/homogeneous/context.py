"""Filling nodes, or windows of a series, from a node's other cells and from its neighbours."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from rdl_pemix.imputing.imputer import hiding, screening
from rdl_pemix.imputing.imputer.columns import describe
from rdl_pemix.imputing.imputer.formulas import find_formulas
from rdl_pemix.imputing.imputer.hiding import lose_like_gaps
from rdl_pemix.imputing.imputer.numbers import FeatureHints, NumberModel

_NodeEvidence = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from nodes and columns

_STEPS = 8  # of diffusion
_MOST_CELLS = 24_000  # to learn from
_SAMPLE = 1500
_MIXED_FEATURES = 8

# For nodes
_FEW_COLUMNS = 24  # each of so few has its own model, and more share one
_FOLDS = 8
_RANK = 16
_CHUNK = 200_000

# For windows
_MOST_HIDDEN = 0.15  # of the observed cells at a time, so that the rest is as full as it really is
_CHUNK_CELLS = 500_000
_MOST_ROUNDS = 12
_OTHER_CHANNELS = 8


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
    filled = median + span * _fill((x - median) / span, graph, False, seed)
    return np.where(np.isnan(x), filled.clip(low, high), x)


def fill_windows(x: np.ndarray, graph: sp.csr_array, train: np.ndarray, seed: int) -> np.ndarray:
    """`x`, [nodes, windows, steps, channels], with its NaNs filled. It learns from the windows in
    `train`, by hiding in each the cells that are missing in another."""
    rng = np.random.default_rng(seed)
    filled = x.copy()
    at_once = max(1, _CHUNK_CELLS // x[:, 0, :, 0].size)
    for channel in np.flatnonzero(np.isnan(x).any((0, 1, 2))).tolist():
        usual = np.nan_to_num(_observed_mean(x[..., channel][:, train], (1, 2)))
        examples = []
        wanted = _MOST_CELLS
        for _ in range(_MOST_ROUNDS):
            windows = rng.permutation(train)[:at_once]
            whole = x[:, windows]
            lost = _like_gaps(x[:, rng.choice(train, len(windows))], channel, rng)
            hidden = lost[..., channel] & ~np.isnan(whole[..., channel])
            cells = np.unravel_index(rng.permutation(np.flatnonzero(hidden))[:wanted], hidden.shape)
            evidence = _window_evidence(np.where(lost, np.nan, whole), channel, graph, usual, cells)
            examples.append((evidence, whole[..., channel][cells], windows[cells[1]]))
            wanted -= len(evidence)
            if wanted <= 0:
                break
        known, values, blocks = map(np.concatenate, zip(*examples, strict=True))
        fill = _learn(known, values, blocks, rng)
        for start in range(0, x.shape[1], at_once):
            chunk = slice(start, start + at_once)
            gaps = np.nonzero(np.isnan(x[:, chunk, :, channel]))
            filled[:, chunk, :, channel][gaps] = fill(
                _window_evidence(x[:, chunk], channel, graph, usual, gaps)
            )
    return filled


def around(x: np.ndarray, graph: sp.csr_array) -> list[np.ndarray]:
    """Arrays like `x`: the weighted mean of each node's observed neighbours, the mean of what is
    diffused to its neighbours, and the share of them that is observed. A mean of nothing is NaN."""
    mixing = (sp.diags_array(1 / graph.sum(axis=1).clip(1e-12)) @ graph).tocsr().astype(np.float32)
    flat = x.reshape(len(x), -1).astype(np.float32)
    seen = ~np.isnan(flat)
    values = np.nan_to_num(flat)
    sums = mixing @ values
    share = mixing @ seen.astype(np.float32)
    near = _ratio(sums, share)
    reached = share
    # A value and its weight are diffused alike, so what never arrives does not count as 0.
    for _ in range(_STEPS):
        sums = mixing @ np.where(seen, values, sums)
        reached = mixing @ np.where(seen, 1, reached)
    return [array.reshape(x.shape) for array in (near, _ratio(sums, reached), share)]


def _learn(
    x: np.ndarray, y: np.ndarray, blocks: np.ndarray, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from evidence to fills, chosen among trees, the mixture and the median.

    `x` is the evidence of hidden cells with the values `y`. Those of one of the `blocks` are either
    all trained on or all held out.
    """
    if not len(y):
        return lambda evidence: np.zeros(len(evidence))
    x = x.astype(float)
    y = y.astype(float)
    column = describe("", pa.array(y), "numerical", "")
    assert column
    parts = hiding.split_cells(blocks, _MOST_CELLS, rng)
    sample = x[parts.train[:_SAMPLE]]
    targets = y[parts.train[:_SAMPLE]]
    ranks = screening.as_targets(targets, False)[:, 0]
    strongest = screening.complementary(sample, ranks, _MIXED_FEATURES)
    hints = FeatureHints((), strongest, find_formulas(sample, targets))
    model = NumberModel.fit(x, y, parts, hints, column.domain.nearest, gaps=x[:0])[0]
    return lambda evidence: column.domain.nearest(model.centre(evidence.astype(float)))


def _fill(x: np.ndarray, graph: sp.csr_array, narrow: bool, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    missing = np.isnan(x)
    filled = x.astype(float)
    # Rows are hidden whole as often as real gaps lie in an empty row.
    whole = rng.random((len(x), 1)) < missing.all(1).sum() * x.shape[1] / missing.sum()
    folds = np.where(
        whole, rng.integers(_FOLDS, size=(len(x), 1)), rng.integers(_FOLDS, size=x.shape)
    )
    wanted = _MOST_CELLS * (x.shape[1] if narrow else 1)
    examples = []
    for fold in range(_FOLDS):
        hidden = (folds == fold) & ~missing
        cells = np.unravel_index(rng.permutation(np.flatnonzero(hidden))[:wanted], x.shape)
        row_cells = np.where(whole, np.nan, x)  # a cell's own row does not hold its value
        of_cells = _node_evidence(np.where(hidden, np.nan, x), row_cells, graph, narrow)(*cells)
        examples.append((of_cells, *cells))
        wanted -= len(cells[0])
        if wanted <= 0:
            break
    known, nodes, columns = map(np.concatenate, zip(*examples, strict=True))

    evidence = _node_evidence(x, x, graph, narrow)
    gaps = np.stack(np.nonzero(missing))
    for column in np.unique(gaps[1]) if narrow else [None]:
        is_example = np.full(len(nodes), True) if column is None else columns == column
        column_gaps = gaps if column is None else gaps[:, gaps[1] == column]
        gap_evidence = evidence(*column_gaps[:, rng.integers(column_gaps.shape[1], size=2000)])
        values = x[nodes[is_example], columns[is_example]]
        like_gaps = lose_like_gaps(known[is_example], gap_evidence, rng)
        fill = _learn(like_gaps, values, nodes[is_example], rng)
        for chunk in np.array_split(column_gaps, 1 + column_gaps.shape[1] // _CHUNK, 1):
            filled[chunk[0], chunk[1]] = fill(evidence(*chunk))
    return filled


def _node_evidence(
    x: np.ndarray, row_cells: np.ndarray, graph: sp.csr_array, narrow: bool
) -> _NodeEvidence:
    """Neighbours are read from `x`, and the other cells of a node's row from `row_cells`."""
    near, diffused, share = around(x, graph)
    degrees = np.diff(graph.indptr)
    means = np.nan_to_num(_observed_mean(x, 0)[0])
    sums = np.nansum(row_cells - means, 1)
    counts = (~np.isnan(row_cells)).sum(1)
    alike = []
    if not narrow:
        alike = [
            _low_rank(array - means) + means for array in (x, np.where(np.isnan(x), diffused, x))
        ]

    def read(nodes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        itself = row_cells[nodes, columns] - means[columns]
        others = counts[nodes] - ~np.isnan(itself)
        excess = np.where(others, sums[nodes] - np.nan_to_num(itself), np.nan)
        features = [array[nodes, columns] for array in (near, diffused, share, *alike)]
        features += [degrees[nodes], excess / others.clip(1), means[columns]]
        if not narrow:
            return np.column_stack(features)
        row = np.where(np.arange(x.shape[1]) == columns[:, None], np.nan, row_cells[nodes])
        return np.column_stack([*features, np.nansum(row, 1), others, row, near[nodes]])

    return read


def _low_rank(centred: np.ndarray) -> np.ndarray:
    left, sizes, right = randomized_svd(np.nan_to_num(centred), _RANK, n_iter=2, random_state=0)
    return (left * sizes) @ right


def _like_gaps(others: np.ndarray, channel: int, rng: np.random.Generator) -> np.ndarray:
    """The gaps of some `others` windows: at fewer nodes if they are many, and random if none."""
    lost = np.isnan(others)
    share = lost[..., channel].mean()
    if not share:
        return rng.random(lost.shape) < _MOST_HIDDEN
    return lost & (rng.random((*lost.shape[:2], 1, 1)) < _MOST_HIDDEN / share)


def _window_evidence(
    x: np.ndarray,
    channel: int,
    graph: sp.csr_array,
    usual: np.ndarray,
    cells: tuple[np.ndarray, ...],
) -> np.ndarray:
    """For `cells` of a channel, as nodes, windows and steps. `usual` is each node's mean."""
    values = x[..., channel] - usual
    nodes, windows, steps = cells
    near, diffused, share = around(values, graph)
    everywhere = np.broadcast_to(_observed_mean(values, 0), values.shape)
    nearby = np.where(np.isnan(diffused), everywhere, diffused)

    length = values.shape[2]
    places = np.arange(length)
    before = np.maximum.accumulate(np.where(np.isnan(values), -1, places), 2)[cells]
    backwards = np.where(np.isnan(values), length, places)[..., ::-1]
    after = np.minimum.accumulate(backwards, 2)[..., ::-1][cells]
    back = np.where(before < 0, np.nan, steps - before)
    ahead = np.where(after == length, np.nan, after - steps)

    def along(series: np.ndarray) -> list[np.ndarray]:
        """At the last observed step, at the next, and between them."""
        # Adding 0 times the distance gives NaN where there is no such step.
        last = series[nodes, windows, before.clip(0, length - 1)] + 0 * back
        following = series[nodes, windows, after.clip(0, length - 1)] + 0 * ahead
        between = (last * ahead + following * back) / (back + ahead)
        return [last, following, np.where(np.isnan(between), np.fmax(last, following), between)]

    window_mean = _observed_mean(values, 2)[nodes, windows, 0]
    apart = _observed_mean(values - nearby, 2)[nodes, windows, 0]
    estimates = [*along(values), window_mean, near[cells], nearby[cells], everywhere[cells]]
    estimates += [nearby[cells] + offset for offset in (*along(values - nearby), apart)]
    level = usual[nodes, 0, 0]
    others = np.delete(x[cells], channel, 1)[:, :_OTHER_CHANNELS]
    return np.column_stack(
        [*(e + level for e in estimates), level, back, ahead, share[cells], others]
    )


def _observed_mean(x: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Along `axis`, which is kept. NaN where nothing is observed."""
    return _ratio(np.nansum(x, axis, keepdims=True), (~np.isnan(x)).sum(axis, keepdims=True))


def _ratio(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (sums / np.where(weights > 1e-20, weights, np.nan)).astype(np.float32)
