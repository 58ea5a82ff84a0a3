"""Laplacian eigenvectors of a sparse graph: deterministic, sign-fixed, and cached by content."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

from rdl_pemix.cache import cached_array
from rdl_pemix.errors import InputError

_DENSE_NODES = 500
_EXACT_NODES = 300_000
_SPARE_VECTORS = 3
_FILTER_ROUNDS = 6
_FILTER_DEGREE = 50
_MIN_COMPONENT_SHARE = 0.01


def undirected(sources: np.ndarray, targets: np.ndarray, nodes: int) -> sp.csr_array:
    """A symmetric 0/1 adjacency without self-loops."""
    keep = sources != targets
    directed = sp.csr_array((np.ones(keep.sum()), (sources[keep], targets[keep])), (nodes, nodes))
    adjacency = (directed + directed.T).tocsr()
    adjacency.data[:] = 1
    adjacency.sort_indices()
    return adjacency


def checked_edges(edge_index: Any, nodes: int) -> np.ndarray:
    """`edge_index` as int64 of shape [2, edges]. Refuses any other shape, and unknown nodes."""
    edges = np.asarray(edge_index)
    if edges.ndim != 2 or len(edges) != 2 or (edges.size and edges.dtype.kind not in "iu"):
        given = f"{edges.dtype} of shape {list(edges.shape)}"
        raise InputError(f"edge_index must be integers of shape [2, edges], not {given}.")
    outside = edges[(edges < 0) | (edges >= nodes)]
    if len(outside):
        raise InputError(f"edge_index names node {outside[0]}, but the nodes are 0 to {nodes - 1}.")
    return edges.astype(np.int64)


def from_edge_index(edge_index: Any, nodes: int) -> sp.csr_array:
    """The `undirected` adjacency of a user's `edge_index`."""
    sources, targets = checked_edges(edge_index, nodes)
    return undirected(sources, targets, nodes)


def laplacian_positions(edge_index: Any, num_nodes: int, count: int = 8) -> np.ndarray:
    """Compute PEMix's positional encoding: standardised Laplacian eigenvectors.

    They are those of the normalised Laplacian's smallest non-trivial eigenvalues.

    Args:
        edge_index: The edges, as integers of shape [2, edges]. Their direction is not read.
        num_nodes: How many nodes the graph has.
        count: How many positions each node gets. A graph with fewer eigenvectors is refused.

    Returns:
        A float32 array of shape [num_nodes, count].

    Example:
        >>> import rdl_pemix
        >>> path = [[0, 1, 2, 3], [1, 2, 3, 4]]
        >>> rdl_pemix.laplacian_positions(path, 5, count=2).shape
        (5, 2)
    """
    _, vectors = smallest_eigenvectors(from_edge_index(edge_index, num_nodes), count)
    if vectors.shape[1] < count:
        raise InputError(
            f"The graph has {vectors.shape[1]} non-trivial eigenvectors, fewer than the {count} "
            "positions asked for. Ask for fewer."
        )
    return ((vectors - vectors.mean(0)) / vectors.std(0).clip(1e-8)).astype(np.float32)


def node_positions(adjacency: sp.csr_array, count: int) -> np.ndarray:
    """[nodes, count] eigenvectors over √degree, the form in which neighbours can be averaged.

    Nodes of small components get NaN. The result is cached on disk under the graph's content.
    """
    return cached_array(
        "positions",
        lambda: [adjacency.indptr, adjacency.indices, str(count)],
        (adjacency.shape[0], count),
        lambda: _solve_positions(adjacency, count),
    )


def smallest_eigenvectors(adjacency: sp.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` smallest non-trivial eigenpairs of the normalised Laplacian.

    Each component is solved alone, so that none of their zero eigenvalues enters the basis.
    A vector's entry of largest magnitude is positive.
    """
    _, component = connected_components(adjacency, directed=False)
    members = np.split(np.argsort(component, kind="stable"), np.bincount(component).cumsum()[:-1])
    pairs = [
        (value, nodes, vector)
        for nodes in members
        if len(nodes) > 1
        for value, vector in zip(*_solve_connected(adjacency[nodes][:, nodes], count), strict=True)
    ]
    pairs = sorted(pairs, key=lambda pair: pair[0])[:count]
    vectors = np.zeros((adjacency.shape[0], len(pairs)))
    for column, (_, nodes, vector) in enumerate(pairs):
        vectors[nodes, column] = vector * np.sign(vector[np.abs(vector).argmax()])
    return np.array([pair[0] for pair in pairs]), vectors


def _solve_connected(adjacency: sp.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes = adjacency.shape[0]
    scale = sp.diags_array(adjacency.sum(axis=1) ** -0.5)
    # The Laplacian's smallest eigenvalues are this matrix's largest, which need no factorising.
    smoothing = (scale @ adjacency @ scale).tocsr()
    if nodes <= max(_DENSE_NODES, 4 * count):
        values, vectors = np.linalg.eigh(smoothing.toarray())
    elif nodes > _EXACT_NODES:
        with threadpool_limits(1):
            values, vectors = _filtered(smoothing, count + 1)
    else:
        start = np.random.default_rng(0).standard_normal(nodes)
        with threadpool_limits(1):  # or the last digits would depend on the machine's cores
            values, vectors = eigsh(smoothing, count + 1, which="LA", v0=start, tol=1e-8)
    order = np.argsort(-values, kind="stable")[1 : count + 1]
    return 1 - values[order], vectors.T[order]


def _filtered(smoothing: sp.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Approximate top eigenpairs in time linear in the edges: subspace iteration with a Chebyshev
    filter (Zhou and Saad, 2007). Where many eigenvalues nearly tie, the vectors mix theirs."""
    # Neighbours that are close in memory make each product several times faster.
    order = reverse_cuthill_mckee(sp.csr_matrix(smoothing), symmetric_mode=True)
    matrix = smoothing[order][:, order].astype(np.float32)
    shape = len(order), count + _SPARE_VECTORS
    block = np.random.default_rng(0).standard_normal(shape, np.float32)
    edge = 0.8
    for _ in range(_FILTER_ROUNDS):
        # Maps [-1, edge] onto [-2, 2], where the polynomial stays small. Above, it grows, and its
        # degree stops short of the growth that float32 could not tell apart.
        shifted = (4 * matrix - sp.diags_array(np.full(len(order), 2 * (edge - 1)))) / (edge + 1)
        shifted = shifted.astype(np.float32).tocsr()
        degree = min(_FILTER_DEGREE, int(8 / np.arccosh((3 - edge) / (edge + 1))))
        previous = block
        block = shifted @ block / 2
        for _ in range(degree):
            following = shifted @ block
            following -= previous
            previous = block
            block = following
        del previous, following
        wide = block.astype(np.float64)
        values, rotation = eigh(wide.T @ (matrix @ block), wide.T @ wide)
        block = (wide @ rotation).astype(np.float32)
        edge = float(np.clip(values[0], 0, 0.999))
    return values, block[np.argsort(order)]


def _solve_positions(adjacency: sp.csr_array, count: int) -> np.ndarray:
    nodes = adjacency.shape[0]
    positions = np.full((nodes, count), np.nan, np.float32)
    _, component = connected_components(adjacency, directed=False)
    large = np.bincount(component)[component] > max(count, _MIN_COMPONENT_SHARE * nodes)
    if large.any():
        graph = adjacency[large][:, large]
        _, vectors = smallest_eigenvectors(graph, count)
        positions[large] = vectors / np.sqrt(graph.sum(axis=1))[:, None]
    return positions
