"""Loaders, on small files of the upstream layout that a server on loopback hands out."""

import hashlib
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Data

from rdl_pemix import InputError
from rdl_pemix.homogeneous import sensors as sensor_graphs
from rdl_pemix.homogeneous.catalogue import load_graph
from rdl_pemix.homogeneous.graphs import AbsentData
from rdl_pemix.homogeneous.sensors import SENSOR_SETS
from tests.graphs import communities


def dense(edges, weights):
    matrix = np.zeros((edges.max() + 1,) * 2)
    matrix[edges[1], edges[0]] = weights
    return matrix


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves what is in tmp_path/upstream as a data set's download, and loads it."""
    pytest.importorskip("tables")
    (upstream := tmp_path / "upstream").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=upstream))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def load(name, **changes):
        file, members = upstream / SENSOR_SETS[name].file, list(upstream.iterdir())
        if not file.exists():
            with zipfile.ZipFile(file, "w") as archive:
                for member in members:
                    archive.write(member, member.name)
        served = {
            "url": f"http://127.0.0.1:{server.server_port}/{file.name}",
            "sha256": hashlib.sha256(file.read_bytes()).hexdigest(),
        }
        monkeypatch.setitem(SENSOR_SETS, name, SENSOR_SETS[name]._replace(**served | changes))
        return load_graph(name, tmp_path / "data", download=True)

    yield upstream, load
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("name", "speeds", "roads", "header"),
    [
        ("metr-la", "metr_la.h5", "distances_la.csv", True),
        ("pems-bay", "pems_bay.h5", "distances_bay.csv", False),
    ],
)
def test_traffic(publish, tmp_path, name, speeds, roads, header):
    upstream, load = publish
    times = pd.date_range("2012-03-01", periods=4, freq="5min").delete(2)
    pd.DataFrame({"7": [60.0, 0, 62], "5": [30.0, 31, 32]}, times).to_hdf(
        upstream / speeds, key="df"
    )
    pairs = [(7, 7, 0), (7, 5, 100), (5, 7, 900), (5, 5, 0), (7, 99, 1)]
    pd.DataFrame(pairs, columns=["from", "to", "cost"]).to_csv(
        upstream / roads, index=False, header=header
    )

    data = load(name)

    np.testing.assert_array_equal(
        data.values[..., 0], [[60, np.nan, np.nan, 62], [30, 31, np.nan, 32]]
    )
    assert data.edge_index.tolist() == [[1], [0]]
    assert data.edge_weight == pytest.approx(np.exp(-((100 / np.std([0, 100, 900, 0])) ** 2)))
    assert (data.window, data.horizon, data.weekdays) == (24, 12, True)
    assert load_graph(name, tmp_path / "data", download=False).fingerprint == data.fingerprint


def test_aqi_and_its_checksum(publish, tmp_path):
    upstream, load = publish
    stations = pd.DataFrame(
        {"latitude": [40, 40.01, 40.3, 40.31], "longitude": 116.0}, [4, 3, 2, 1]
    )
    readings = pd.DataFrame(
        [[1.0, np.nan, 0, 4]] * 3, pd.date_range("2014-05-01", periods=3, freq="h"), [1, 2, 3, 4]
    )
    readings.to_hdf(upstream / "full437.h5", key="pm25")
    stations.to_hdf(upstream / "full437.h5", key="stations")

    with pytest.raises(InputError, match="has the SHA-256"):
        load("aqi", sha256="0" * 64)
    assert not list((tmp_path / "data").iterdir())
    data = load("aqi")

    np.testing.assert_array_equal(data.values[:, 0, 0], [1, np.nan, 0, 4])
    weights = dense(data.edge_index, data.edge_weight)
    assert weights[0, 1] > 0.99 and weights[1, 2] == weights[2, 1] == pytest.approx(0.1)
    assert np.count_nonzero(weights) == 6
    (tmp_path / "data" / "aqi.zip").write_bytes(b"tampered")
    with pytest.raises(InputError, match="has the SHA-256"):
        load("aqi")


def test_pv_us(publish):
    upstream, load = publish
    ids = [f"{i:05}" for i in range(488)]
    plants = pd.DataFrame(
        {"state": "Arizona", "lat": 30 + np.arange(488) ** 1.1 / 99, "lon": -110.0}, ids
    )
    plants.loc["00000", "state"] = "California"
    power = np.arange(12.0)[:, None] + np.arange(488)
    power[:2, 1] = 0
    columns = pd.MultiIndex.from_product([ids, [0]])
    actual = pd.DataFrame(power, pd.date_range("2006-01-01", periods=12, freq="10min"), columns)
    actual.iloc[:, ::-1].to_hdf(upstream / "pv-us.h5", key="actual")
    plants[::-1].to_hdf(upstream / "pv-us.h5", key="metadata")

    data, nan = load("pv-us"), np.nan

    assert data.times[0] == np.datetime64("2006-01-01T07:00")
    np.testing.assert_array_equal(data.values[0, :5, 0], [nan, nan, nan, 0.5, 2.5])
    np.testing.assert_array_equal(
        data.values[1, :, 0], [nan, 3.5, 5.5, 7.5, 9.5, 11.5, nan, nan, nan]
    )
    assert data.values[484:, 0, 0].tolist() == [484.5, 486.5, 487.5]
    weights = dense(data.edge_index, data.edge_weight)
    assert (weights == weights.T).all() and np.count_nonzero(weights, 1).min() == 8
    assert (data.window, data.horizon, data.weekdays) == (72, 6, False)


def test_engrad(publish):
    upstream, load = publish
    times = pd.date_range("2019-09-30", "2020-01-02", freq="h", tz="UTC")
    columns = pd.MultiIndex.from_product([[9, 8], ["temperature_2m", "precipitation"]])
    pd.DataFrame([[1.0, 20, 3, 0]] * len(times), times, columns).to_hdf(
        upstream / "engrad.h5", key="data"
    )
    pd.DataFrame({"lat": [51, 51.1], "lon": 0.0}, [8, 9]).to_hdf(
        upstream / "engrad.h5", key="metadata"
    )

    data = load("engrad")

    assert data.values[:, 0].tolist() == [[1, 2], [3, 0]]
    assert data.cuts == (24, 24 * 93)
    assert data.edge_weight == pytest.approx([np.exp(-((11.1195 / 50) ** 2))] * 2, abs=1e-5)


def test_the_recipes_give_the_real_sensor_graphs(real_data):
    aqi = np.load(real_data / "sensors/aqi36/aqi36.npz")
    distances = sensor_graphs.kilometres(aqi["lat_lon"])
    assert distances.std() == pytest.approx(26.677869724607756)
    found = sensor_graphs.kernel_graph(distances, distances.std(), join=True)
    np.testing.assert_allclose(
        dense(*found), dense(aqi["edge_index"], aqi["edge_weight"]), atol=1e-6
    )

    folder = real_data / "sensors/pems_bay_graph"
    bay, roads = (
        np.load(folder / "pems_bay_graph.npz"),
        pd.read_csv(folder / "raw/distances_bay_2017.csv", header=None),
    )
    distances = sensor_graphs.road_distances(roads, list(map(int, bay["node_ids"])))
    found = sensor_graphs.kernel_graph(distances, distances[np.isfinite(distances)].std())
    np.testing.assert_allclose(
        dense(*found), dense(bay["edge_index"], bay["edge_weight"]), atol=1e-6
    )
    assert (len(found[1]), connected_components(dense(*found))[0]) == (2369, 7)


def test_graphmso_equals_the_check_values(real_data, tmp_path):
    expected = np.load(real_data / "sensors/graphmso_reference/graphmso_reference.npz")
    data = load_graph("GraphMSO", tmp_path, False)
    np.testing.assert_array_equal(dense(data.edge_index, 1), dense(expected["edge_index"], 1))
    np.testing.assert_allclose(data.values[:, :200, 0].T, expected["values_first_200"], atol=1e-6)
    np.testing.assert_allclose(data.values[:, -200:, 0].T, expected["values_last_200"], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("Cora", (2708, 1433)), ("texas", (183, 1703)), ("minesweeper", (10_000, 7))],
)
def test_pyg_data_sets_by_name(real_data, tmp_path, name, shape):
    with tarfile.open(real_data / "graphs/pyg.tar.gz") as archive:
        archive.extractall(tmp_path, [m for m in archive if f"/{name}/" in m.name], filter="data")
    assert load_graph(name, tmp_path / "pyg", False).values.shape == shape


@pytest.mark.parametrize(
    ("name", "message"),
    [("aqi", "--download"), ("cora", "--download"), ("tadpole", "forbid"), ("g.npz", "anywhere")],
)
def test_absent_data_is_never_fetched_unasked(tmp_path, name, message):
    with pytest.raises(AbsentData, match=message):
        load_graph(name, tmp_path, False)


def test_tadpole_loads_from_a_users_pyg_file(tmp_path):
    graph = communities(nodes=555, features=15)
    torch.save(
        Data(**{key: torch.tensor(value) for key, value in graph.items()}), tmp_path / "tadpole.pt"
    )
    np.testing.assert_allclose(load_graph("tadpole", tmp_path, False).values, graph["x"], rtol=1e-6)


NODES = "id;label;age;size\n007;ill;31,5;1\n7;well;NA;2\nx;;40;3\n"
EDGES = "source,target\n007,x\nx,007\n7,x\n"


def csv_graph(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.csv").write_text(content)
    return load_graph(folder, folder, False)


def test_a_labelled_graph_from_csv(tmp_path):
    data = csv_graph(tmp_path, nodes=NODES, edges=EDGES)
    np.testing.assert_array_equal(data.values, [[31.5, 1], [np.nan, 2], [40, 3]])
    assert data.labels.tolist() == [0, 1, -1]
    assert dense(data.edge_index, data.edge_weight).tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]


def test_a_series_from_csv(tmp_path):
    series = "time,001,002\n2020/01/01 00:00,1,\n2020/01/01 01:00,3,4\n"
    data = csv_graph(tmp_path, series=series, edges="source,target,weight\n002,001,0.5\n")
    np.testing.assert_array_equal(data.values[..., 0], [[1, 3], [np.nan, 4]])
    assert dense(data.edge_index, data.edge_weight).tolist() == [[0, 0.5], [0.5, 0]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"nodes": NODES, "edges": "source,target,Weight\n7,x,2\n"}, "no edge column 'Weight'"),
        ({"nodes": NODES}, r"edges\.csv"),
        ({"nodes": NODES, "edges": "from,to\n7,x\n"}, "no column 'source'"),
        ({"nodes": NODES, "edges": EDGES + "7,y\n"}, "names 'y', which is not a node"),
        ({"nodes": NODES + "x;ill;1;1\n", "edges": EDGES}, "repeated id: 'x'"),
        ({"nodes": "id,label,name\nx,1,Ann\n", "edges": EDGES}, "'name' holds 'Ann'"),
        ({"nodes": NODES, "edges": "source,target,weight\n7,x,-1\n"}, "positive and finite"),
        (
            {
                "series": "t,7,x,007\n2020-01-01,1,1,1\n2020-01-02,1,1,1\n2020-01-04,1,1,1\n",
                "edges": EDGES,
            },
            "rising evenly",
        ),
    ],
)
def test_a_wrong_csv_graph_names_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        csv_graph(tmp_path, **files)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"values": np.ones((2, 150)), "timestamps": [1.6e9, 1.7e9]}, "not seconds"),
        ({"y": np.arange(3)}, r"x must be \[nodes, features\]"),
        ({"y": np.linspace(0, 1, 150)}, "fractions"),
        ({"x": np.full((150, 2), np.inf)}, "finite or NaN"),
        ({"x": np.array([{}] * 150)}, "plain arrays"),
        ({"edge_index": np.array([[1], [150]])}, "names node 150"),
    ],
)
def test_a_wrong_npz_graph_names_the_cause(tmp_path, changes, message):
    np.savez(tmp_path / "g.npz", **communities() | changes)
    with pytest.raises(InputError, match=message):
        load_graph(tmp_path / "g.npz", tmp_path, False)


def test_months_are_even_steps(tmp_path):
    series = "t,7,x,007\n" + "".join(f"2020-0{month}-01,1,2,3\n" for month in (1, 2, 3))
    assert csv_graph(tmp_path, series=series, edges=EDGES).values.shape == (3, 3, 1)
