"""Graphs from the distances between sensors, by the recipes of Marisca et al. (2024)."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from sklearn.metrics.pairwise import haversine_distances

_EARTH_KM = 6371.0088
_CUT = 0.1


def kilometres(latitudes_and_longitudes: np.ndarray) -> np.ndarray:
    return _EARTH_KM * haversine_distances(np.radians(latitudes_and_longitudes.astype(float)))


def road_distances(table: pd.DataFrame, sensors: list[int]) -> np.ndarray:
    """From rows of origin, destination and distance. An unlisted pair is infinitely far."""
    distances = np.full((len(sensors), len(sensors)), np.inf, np.float32)
    origins, ends = (pd.Index(sensors).get_indexer(table.iloc[:, i]) for i in (0, 1))
    listed = (origins >= 0) & (ends >= 0)
    distances[origins[listed], ends[listed]] = table.iloc[:, 2].to_numpy()[listed]
    return distances


def kernel_graph(
    distances: np.ndarray, width: float, nearest: int | None = None, join: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Edges and weights of a Gaussian kernel. Row i of `distances` is the receiver."""
    kernel = np.exp(-((distances / width) ** 2))
    np.fill_diagonal(kernel, 0)
    weights = kernel.copy()
    if nearest is not None and nearest < len(kernel):
        np.put_along_axis(weights, np.argpartition(kernel, -nearest)[:, :-nearest], 0, axis=1)
        weights = np.maximum(weights, weights.T)
    weights[weights < _CUT] = 0
    while join and (bridges := _bridges(kernel, weights)):
        for i, j in bridges:
            weights[i, j] = weights[j, i] = _CUT
    receivers, senders = weights.nonzero()
    return np.stack([senders, receivers]), weights[receivers, senders]


def _bridges(kernel: np.ndarray, weights: np.ndarray) -> list[tuple[int, int]]:
    """Each component's closest tie to the outside, unless the kernel is 0 there."""
    count, component = connected_components(weights, directed=False)
    bridges = []
    for members in (np.flatnonzero(component == number) for number in range(count)):
        outward = kernel[members] * (component != component[members[0]])
        if outward.any():
            member, other = divmod(int(outward.argmax()), len(kernel))
            bridges.append((int(members[member]), other))
    return bridges
