import numpy as np
import pytest
import torch
from torch_geometric.nn import GCNConv

from rdl_pemix import InputError
from rdl_pemix.homogeneous.catalogue import graphmso
from rdl_pemix.homogeneous.methods import METHODS, PAPER_METHODS, make_settings
from rdl_pemix.homogeneous.own_files import from_arrays
from rdl_pemix.homogeneous.problems import make_problem
from rdl_pemix.homogeneous.training import TwoLayerNetwork, fit, network_inputs, run_method
from tests.graphs import communities, waves


def run(arrays, name, rate=0.3, **settings):
    problem = make_problem(from_arrays(arrays), "rt", rate, 1)
    return run_method(problem, name, make_settings(name, {"epochs": 40, "lr": 0.03} | settings), 1)


@pytest.mark.parametrize("name", list(METHODS)[1:])
def test_every_method_learns_a_classification(name):
    result = run(communities(), name)
    assert result["test"] > 0.7 and result["test_auroc"] > 0.85


@pytest.mark.parametrize("name", [*PAPER_METHODS, "context-pemix"])
def test_every_method_beats_the_constant_forecast(name):
    assert run(waves(), name, hidden=16, dropout=0)["test"] < 0.5 * run(waves(), "constant")["test"]


def test_the_constant_is_the_commonest_class():
    graph = communities()
    graph["y"] = (graph["y"] > 0).astype(int)
    result = run(graph, "constant")
    assert (result["test"], result["test_auroc"]) == pytest.approx((0.4, 0.5))


def test_graphmso_has_the_papers_windows_and_constant():
    problem = make_problem(graphmso(), "u-mcar", 0.5, 1)
    assert [len(samples) for samples in problem.samples.values()] == [192, 25, 53]
    result = run_method(problem, "constant", make_settings("constant", {}), 1)
    assert result["test"] == pytest.approx(1.3953, abs=5e-5)


def test_windows_hold_the_masked_past_and_targets_only_native_gaps():
    arrays = waves()
    problem = make_problem(from_arrays(arrays), "u-mcar", 0.4, 1)
    native = np.where(arrays["observed"], arrays["values"], np.nan)
    visible = np.where(problem.injected.transpose(1, 0, 2), np.nan, native)
    scaled = (visible - np.nanmean(visible[:280], (0, 1))) / np.nanstd(visible[:280], (0, 1))

    for split, (start, end) in {"train": (0, 280), "val": (280, 320), "test": (320, 400)}.items():
        for sample, t in zip(problem.samples[split], range(start + 24, end - 5, 6), strict=True):
            np.testing.assert_allclose(
                problem.x[3, sample], scaled[t - 24 : t, 3].ravel(), atol=1e-5
            )
            np.testing.assert_allclose(
                problem.targets[3, sample], native[t : t + 6, 3].ravel(), 1e-6
            )
            day = 2 * np.pi * t / 24
            np.testing.assert_allclose(
                problem.calendar[sample, :2], [np.sin(day), np.cos(day)], atol=1e-6
            )
            assert problem.calendar[sample, 4:].tolist() == np.eye(7)[t // 24 % 7].tolist()


@pytest.mark.parametrize("name", [*PAPER_METHODS, "context-pemix"])
def test_calendar_columns_are_never_masked(name):
    problem = make_problem(from_arrays(waves()), "rt", 1, 1)
    x = network_inputs(problem, METHODS[name], make_settings(name, {}), 1)
    assert (x[..., -11:] == problem.calendar).all()
    assert name in ("gcnmf", "pemix") or np.isfinite(x).all()


@pytest.mark.parametrize("name", [*PAPER_METHODS, "context-pemix"])
def test_the_test_period_and_hidden_values_do_not_reach_training(name):
    honest, changed = waves(), waves()
    changed["values"][320:] *= -3
    a, b = (run(arrays, name, epochs=2) for arrays in (honest, changed))
    assert a["val"] == b["val"] and a["test"] != b["test"]

    honest, changed = communities(), communities()
    changed["x"][make_problem(from_arrays(honest), "rt", 0.3, 1).injected] = 99
    assert run(honest, name, epochs=3)["test_auroc"] == run(changed, name, epochs=3)["test_auroc"]


def test_splits_are_stratified_disjoint_and_the_same_for_every_mask():
    graph = communities(nodes=330)
    graph["y"][300:] = -1
    a, b = (make_problem(from_arrays(graph), m, 0.5, 43).nodes for m in ("rt", "s-mcar"))
    assert all((a[split] == b[split]).all() for split in a)
    assert sorted(np.concatenate(list(a.values()))) == list(range(300))
    counts = [np.bincount(graph["y"][nodes]).tolist() for nodes in a.values()]
    assert counts == [[70] * 3, [10] * 3, [20] * 3]


def test_the_plain_network_is_pygs_gcn():
    data = from_arrays(communities())
    network = TwoLayerNetwork(
        data, 4, 3, METHODS["gnn-zero"], make_settings("gnn-zero", {"hidden": 32})
    ).eval()
    x = expected = torch.from_numpy(data.values)
    for layer in (network.first, network.last):
        conv = GCNConv(*layer.weight.shape)
        conv.lin.weight.data, conv.bias = layer.weight.data.T, layer.bias
        layer.bias.data.normal_()
        expected = conv(
            expected if expected is x else expected.relu(), torch.from_numpy(data.edge_index)
        )
    torch.testing.assert_close(network(x.unsqueeze(1))[:, 0], expected)


def fitted(name, epochs):
    problem = make_problem(from_arrays(waves()), "rt", 0.5, 1)
    settings = make_settings(name, {"epochs": epochs})
    x = torch.from_numpy(network_inputs(problem, METHODS[name], settings, 1))
    torch.manual_seed(0)
    network = TwoLayerNetwork(problem.data, x.size(2), problem.outputs, METHODS[name], settings)
    fit(network, x, problem, settings)
    return network.first


def test_only_a_frozen_mixture_stays_where_em_left_it():
    for name, moves in (("pemix", True), ("pemix-frozen", False)):
        early, late = fitted(name, 1), fitted(name, 3)
        assert not torch.equal(early.weight, late.weight)
        assert torch.equal(early.mixture.means, late.mixture.means) != moves


def test_positions_are_what_places_nodes_that_have_lost_everything():
    with_pe, without = (run(communities(), name, rate=0.97) for name in ("pemix", "pemix-no-pe"))
    assert with_pe["test"] > without["test"] + 0.15


@pytest.mark.parametrize(
    ("name", "quirk"),
    [("fp", "mute_test_nodes"), ("pcfi", "first_column_distances"), ("pemix", "raw_adjacency")],
)
def test_each_quirk_changes_its_method(name, quirk):
    plain, quirky = (
        run(communities(), name, rate=0.8, epochs=3, **{quirk: on}) for on in (False, True)
    )
    assert plain["test_auroc"] != quirky["test_auroc"]


def test_too_little_data_is_explained():
    with pytest.raises(InputError, match="val part of the series has no window of 24"):
        run(waves(steps=200), "fp")
    with pytest.raises(InputError, match="11 non-trivial eigenvectors"):
        run(waves(), "pemix", positions=16)
    with pytest.raises(InputError, match="Too few labelled nodes"):
        run(communities(nodes=9), "fp")
