import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import laplacian

from rdl_pemix.data import laplacian as ours
from rdl_pemix.data.laplacian import node_positions, smallest_eigenvectors, undirected
from tests.graphs import random_edges


def connected_graph(nodes, seed=0):
    return undirected(*random_edges(nodes, seed), nodes)


@pytest.mark.parametrize("sizes", [[40], [700], [600, 30, 2]])
def test_equals_a_dense_solver(sizes):
    graph = sp.block_diag([connected_graph(size) for size in sizes], format="csr")
    values, vectors = np.linalg.eigh(laplacian(graph.toarray(), normed=True))
    wanted = slice(len(sizes), len(sizes) + 6)
    expected = vectors[:, wanted]
    expected *= np.sign(expected[np.abs(expected).argmax(0), range(6)])

    found_values, found = smallest_eigenvectors(graph, 6)

    np.testing.assert_allclose(found_values, values[wanted], atol=1e-8)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_positions_skip_tiny_components_and_follow_the_neighbours_mean():
    main = connected_graph(300)
    positions = node_positions(sp.block_diag([main, *[connected_graph(3)] * 20], format="csr"), 4)
    assert np.isnan(positions[300:]).all()
    averaged = main @ positions[:300] / main.sum(axis=1)[:, None]
    values, _ = smallest_eigenvectors(main, 4)
    np.testing.assert_allclose(averaged, positions[:300] * (1 - values), atol=1e-6)


def test_the_solver_for_large_graphs_spans_the_exact_vectors(monkeypatch):
    rng, nodes = np.random.default_rng(0), 3000
    sources = rng.integers(nodes, size=8 * nodes)
    targets = sources // 600 * 600 + rng.integers(600, size=len(sources))
    targets[:300] = rng.integers(nodes, size=300)
    graph = undirected(sources, targets, nodes)
    values, exact = smallest_eigenvectors(graph, 4)
    monkeypatch.setattr(ours, "_EXACT_NODES", 1000)

    found_values, found = smallest_eigenvectors(graph, 4)

    np.testing.assert_allclose(found_values, values, atol=1e-4)
    np.testing.assert_allclose(np.linalg.svdvals(exact.T @ found), 1, atol=1e-3)
    assert not np.array_equal(found, exact)
