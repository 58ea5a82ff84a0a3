import numpy as np
import scipy.sparse as sp

from rdl_pemix.data.laplacian import from_edge_index
from rdl_pemix.homogeneous.context import around, fill_nodes, fill_windows
from rdl_pemix.homogeneous.imputers import feature_propagation
from tests.graphs import communities, random_edges


def test_neighbours_are_weighted_and_gaps_do_not_count_as_zero():
    path = sp.csr_array(np.diag([1.0, 3, 1, 1], 1))
    near, diffused, share = around(np.array([2, np.nan, 6, np.nan, np.nan]), path + path.T)
    np.testing.assert_allclose(near, [np.nan, 5, np.nan, 6, np.nan])
    np.testing.assert_allclose(diffused[[1, 3, 4]], [5, 6, 6], rtol=1e-6)
    np.testing.assert_allclose(share, [0, 1, 0, 0.5, 0])


def test_many_columns_share_a_model_that_fills_whole_rows():
    graph, rng = communities(nodes=240), np.random.default_rng(0)
    truth = (rng.random((3, 40)) < 0.5)[graph["y"]].astype(float)
    lost = np.tile(rng.random((240, 1)) < 0.4, 40)
    filled = fill_nodes(np.where(lost, np.nan, truth), from_edge_index(graph["edge_index"], 240), 0)
    assert (filled == truth)[~lost].all() and (filled == truth)[lost].mean() > 0.93


def test_many_columns_of_noise_keep_their_own_scales():
    rng = np.random.default_rng(0)
    scales = 2.0 ** np.arange(30)
    truth, lost = scales * rng.normal(10, 1, (100, 30)), rng.random((100, 30)) < 0.3
    x = np.where(lost, np.nan, truth)
    filled = fill_nodes(x, from_edge_index(random_edges(100, 0), 100), 0)
    assert (np.abs(filled - truth) / scales)[lost].mean() < 0.85  # 0.8 for the true median


def test_a_window_is_filled_from_its_own_steps_and_better_than_by_diffusion():
    rng, graph = np.random.default_rng(0), from_edge_index(random_edges(10, 0), 10)
    common, own = rng.normal(size=(1, 60, 12, 1)), rng.normal(0, 0.1, (10, 60, 12, 1)).cumsum(2)
    truth = common + own + rng.normal(size=(10, 60, 1, 1))
    lost = rng.random(truth.shape) < 0.2
    x = np.where(lost, np.nan, truth)
    filled = fill_windows(x, graph, np.arange(40), 0)
    diffused = feature_propagation(x.reshape(10, -1), graph).reshape(x.shape)
    assert np.abs(filled - truth)[lost].mean() < 0.4 * np.abs(diffused - truth)[lost].mean()

    x[:, 50:] *= -5
    np.testing.assert_array_equal(fill_windows(x, graph, np.arange(40), 0)[:, :50], filled[:, :50])
