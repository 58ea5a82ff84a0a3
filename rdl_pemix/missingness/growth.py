"""The compiled loop by which a region of Recursive Transmission grows."""

import heapq
from typing import Any

import numpy as np
from numba import njit


@njit(cache=True)
def grow(
    starts: np.ndarray,
    neighbours: np.ndarray,
    sources: np.ndarray,
    quotas: np.ndarray,
    ranks: np.ndarray,
    counted: np.ndarray,
) -> np.ndarray:
    """From each source, keep taking the node with most neighbours taken. Low ranks win ties.

    What a source cannot reach of its quota passes to the next.
    """
    taken = np.zeros_like(counted)
    support = np.zeros(len(counted), np.int64)
    left = 0
    for i in range(len(sources)):
        frontier: list[tuple[Any, Any, Any]] = [(0, 0, np.int64(sources[i]))]
        left += quotas[i]
        while left and frontier:
            node = heapq.heappop(frontier)[2]
            if taken[node]:  # an entry from when it had less support
                continue
            taken[node] = True
            left -= counted[node]
            for other in neighbours[starts[node] : starts[node + 1]]:
                if not taken[other]:
                    support[other] += 1
                    heapq.heappush(frontier, (-support[other], ranks[other], np.int64(other)))
    return taken
