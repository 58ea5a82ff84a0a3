"""What a node's neighbours say about it, for arrays whose first axis is the nodes."""

import numpy as np
import scipy.sparse as sp

_STEPS = 8


def around(x: np.ndarray, graph: sp.csr_array) -> list[np.ndarray]:
    """Arrays like `x`: the weighted mean of each node's observed neighbours, the mean of what is
    diffused to its neighbours, and the share of them that is observed. A mean of nothing is NaN."""
    mixing = (sp.diags_array(1 / graph.sum(axis=1).clip(1e-12)) @ graph).tocsr().astype(np.float32)
    flat = x.reshape(len(x), -1).astype(np.float32)
    seen, values = ~np.isnan(flat), np.nan_to_num(flat)
    sums, share = mixing @ values, mixing @ seen.astype(np.float32)
    near, reached = _ratio(sums, share), share
    # A value and its weight are diffused alike, so what never arrives does not count as 0.
    for _ in range(_STEPS):
        sums, reached = mixing @ np.where(seen, values, sums), mixing @ np.where(seen, 1, reached)
    return [part.reshape(x.shape) for part in (near, _ratio(sums, reached), share)]


def observed_mean(x: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Along `axis`, which is kept. NaN where nothing is observed."""
    return _ratio(np.nansum(x, axis, keepdims=True), (~np.isnan(x)).sum(axis, keepdims=True))


def _ratio(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (sums / np.where(weights > 1e-20, weights, np.nan)).astype(np.float32)
