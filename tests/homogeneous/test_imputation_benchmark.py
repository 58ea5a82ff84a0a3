import tarfile

import numpy as np
import pytest
import torch
import yaml
from scipy.sparse.csgraph import connected_components

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.homogeneous.catalogue import load_graph
from rdl_pemix.homogeneous.imputation_benchmark import (
    IMPUTERS,
    Case,
    Trial,
    adjusted_homophily,
    as_benchmark,
)
from rdl_pemix.homogeneous.imputers import fused_points
from rdl_pemix.homogeneous.own_files import from_arrays
from rdl_pemix.study.graph_study import contrasts
from tests.graphs import communities


def separated(features=6):
    graph = communities(features=features)
    graph["x"] = 0.2 * graph["x"] + np.tile(np.eye(3), features // 3)[graph["y"]]
    return as_benchmark(from_arrays(graph))


@pytest.mark.parametrize("imputer", list(IMPUTERS)[2:])
def test_every_imputer_beats_the_column_mean_where_it_should(imputer):
    if imputer in ("ot-tab", "griot"):
        pytest.importorskip("geomloss")
    # GRIOT's width is the root of the number of columns, so it needs many.
    trial = Trial(separated(36 if imputer == "griot" else 6), "mcar", 0.3, 0, 1, 1)
    found = trial.score(imputer, 150)
    assert found["mae"] < 0.8 * trial.score("mean", None)["mae"]
    assert trial.score(imputer, 2) == trial.score(imputer, 2)


def test_errors_cover_hidden_entries_of_test_nodes_only():
    data = separated()
    trial = Trial(data, "a-mnar", 0.5, 0, 1, 1)
    x = np.where(trial.mask, np.nan, data.values)
    errors = (np.nanmean(x, 0) - data.values)[trial.scored]
    assert not trial.scored[trial.train].any() and not (trial.scored & ~trial.mask).any()
    assert len(trial.train) / data.nodes == pytest.approx(0.6, abs=0.01)
    assert trial.scored.sum() / trial.mask.sum() == pytest.approx(0.2, abs=0.04)
    expected = {
        "mae": np.abs(errors).mean(),
        "rmse": np.sqrt((errors**2).mean()),
        "reached": trial.mask.mean(),
    }
    assert trial.score("mean", None) == pytest.approx(expected)


def test_neighbour_mean_falls_back_to_the_column_mean():
    x = np.array([[1.0], [np.nan], [3], [np.nan], [np.nan], [8]])
    data = from_arrays({"x": x, "y": np.zeros(6), "edge_index": np.array([[0, 1, 3], [1, 2, 4]])})
    assert IMPUTERS["neighbour-mean"](Case(x, data, None, None))[[1, 3], 0].tolist() == [2, 4]


def test_preparation_scales_columns_and_keeps_one_component():
    graph = communities()
    graph["x"][:, 0], graph["y"][:2] = 7, 3
    graph["edge_index"] = graph["edge_index"][:, (graph["edge_index"] != 5).all(0)]
    data = as_benchmark(from_arrays(graph))
    assert (data.values[:, 0] == 7).all() and 0 <= data.values[:, 1:].min() < data.values[
        :, 1:
    ].max() <= 1
    assert (
        data.labels.max() == 2
        and data.nodes <= 147
        and connected_components(data.adjacency)[0] == 1
    )


def test_s_mnar_hides_edges_from_the_imputers_and_keeps_the_graph_connected():
    data = separated()
    shown = Trial(data, "s-mnar", 0.5, 0, 1, 1).shown.adjacency
    assert 0.7 < shown.sum() / data.adjacency.sum() < 0.95 and connected_components(shown)[0] == 1


def test_griots_points_have_its_cost():
    features, hops = torch.rand(1, 6, 3), torch.randint(5, (1, 6, 9)).float()
    cost = 0.25 * torch.cdist(features, features) ** 2 + 0.25 * torch.cdist(hops, hops) ** 2
    points = fused_points(features, hops)
    torch.testing.assert_close(torch.cdist(points, points) ** 2 / 2, cost / cost.max())


@pytest.mark.parametrize(("shift", "verdict"), [(10, "harder"), (-10, "easier"), (0.5, "same")])
def test_mann_whitney_verdicts(shift, verdict):
    runs = [
        {"imputer": "fp", "rate": 0.5, "mechanism": name, "mae": i + extra, "rmse": i + extra}
        for name, extra in (("a-mnar", 0), ("n-mnar", shift))
        for i in range(8)
    ]
    first, second = contrasts(runs)
    assert first["verdict"] == second["verdict"] == verdict
    assert verdict == "same" or first["p_value"] == pytest.approx(2 / 12870)  # 16 choose 8


@pytest.mark.parametrize(
    ("name", "expected"), [("texas", -0.294), ("minesweeper", 0.009), ("Cora", 0.771)]
)
def test_adjusted_homophily_of_real_graphs(real_data, tmp_path, name, expected):
    with tarfile.open(real_data / "graphs/pyg.tar.gz") as archive:
        archive.extractall(tmp_path, [m for m in archive if f"/{name}/" in m.name], filter="data")
    assert adjusted_homophily(load_graph(name, tmp_path / "pyg", False)) == pytest.approx(
        expected, abs=5e-4
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"imputers": ["mean", "griot"]}, "griot would need about"),
        ({"mechanisms": ["mcar", "a-mar"]}, "highest feasible rate here is 0.75"),
        ({"imputers": ["knn"]}, "no imputer 'knn'"),
    ],
)
def test_what_cannot_run_is_refused_up_front(tmp_path, monkeypatch, changes, message):
    monkeypatch.setattr("rdl_pemix.homogeneous.imputation_benchmark.free_memory", lambda: 100_000)
    np.savez(tmp_path / "g.npz", **communities())
    fine = {"data": "g.npz", "imputers": ["mean"], "mechanisms": ["mcar"]}
    (tmp_path / "s.yaml").write_text(
        yaml.safe_dump({"title": "t", "imputations": [fine, fine | changes]})
    )
    with pytest.raises(InputError, match=message):
        rdl_pemix.run_study(tmp_path / "s.yaml", data_folder=tmp_path, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
