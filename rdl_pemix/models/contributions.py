"""What each group of features adds to the trees' output, along the path to each leaf.

A split's feature is credited with the change in the mean leaf below it (Saabas, 2014). That costs
about as much as predicting, where Shapley values cost the square of the depth more.
"""

import re
from typing import Any

import numpy as np
import scipy.sparse as sp

_CELLS_AT_ONCE = 10**7  # examples times trees
_FIELDS = ("split_feature", "left_child", "right_child", "leaf_value", "leaf_count")


class Contributions:
    """Of a LightGBM `booster`, whose features each belong to one of the `groups`, from 0."""

    def __init__(self, booster: Any, groups: np.ndarray) -> None:
        self._booster = booster
        trees = booster.model_to_string().split("\nTree=")[1:]
        by_tree = [_by_leaf(tree, groups) for tree in trees]
        self._starts = np.cumsum([0, *map(len, by_tree)])[:-1]
        self._by_leaf = np.concatenate(by_tree)

    def of(self, features: np.ndarray, output: int, threads: int) -> np.ndarray:
        """[examples, groups], for the `output` of that number: a class, or else 0."""
        outputs = self._booster.num_model_per_iteration()
        parts = []
        for some in np.array_split(
            features, len(features) * len(self._starts) // _CELLS_AT_ONCE + 1
        ):
            leaves = self._booster.predict(some, pred_leaf=True, num_threads=threads)
            leaves = (leaves.reshape(len(some), -1) + self._starts)[:, output::outputs]
            ends = np.arange(len(some) + 1) * leaves.shape[1]
            shape = len(some), len(self._by_leaf)
            reached = sp.csr_array((np.ones(leaves.size, np.float32), leaves.ravel(), ends), shape)
            parts.append(reached @ self._by_leaf)
        return np.concatenate(parts)


def _by_leaf(tree: str, groups: np.ndarray) -> np.ndarray:
    """[leaves, groups], from one `tree` of LightGBM's text. A child ~n is the leaf n."""
    lines = dict(re.findall(rf"^({'|'.join(_FIELDS)})=(.*)$", tree, re.M))
    features, lefts, rights = (list(map(int, lines[name].split())) for name in _FIELDS[:3])
    values, counts = (list(map(float, lines[name].split())) for name in _FIELDS[3:])
    nodes = len(features)
    added = np.zeros((2 * nodes + 1, groups.max() + 1), np.float32)
    # The leaves follow the inner nodes in reverse, so that ~n indexes them.
    means = [0.0] * nodes + values[::-1]
    sizes = [0.0] * nodes + counts[::-1]
    for node in reversed(range(nodes)):
        left, right = lefts[node], rights[node]
        sizes[node] = sizes[left] + sizes[right]
        means[node] = (means[left] * sizes[left] + means[right] * sizes[right]) / (sizes[node] or 1)
    for node in range(nodes):
        for child in lefts[node], rights[node]:
            added[child] = added[node]
            added[child, groups[features[node]]] += means[child] - means[node]
    return added[nodes:][::-1]
