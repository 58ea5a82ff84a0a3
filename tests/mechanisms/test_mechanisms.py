"""Each mechanism against its definition."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Data

from rdl_pemix import DataWarning, InjectMissing, InputError, missing_mask
from rdl_pemix.data.laplacian import from_edge_index
from rdl_pemix.missingness.growth import grow
from rdl_pemix.missingness.mechanisms import MECHANISMS, draw_mask
from rdl_pemix.missingness.neighbourhoods import ByEdges, Setting
from tests.graphs import communities, random_edges


def islands(seed):
    """Components of 25, 12 and 2 nodes, and an isolated one."""
    return np.hstack([random_edges(25, seed), 25 + random_edges(12, seed), [[37], [38]]])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rate", [0, 0.07, 0.29, 0.5, 0.99, 1])
def test_rt_spends_its_budget_on_connected_regions_around_shared_sources(seed, rate):
    mask = missing_mask("rt", np.zeros((40, 5)), islands(seed), rate, seed=seed)
    graph = from_edge_index(islands(seed), 40)

    assert mask.sum() == int(Fraction(str(rate)) * 200)
    assert np.ptp(mask.sum(0)) <= 1
    for nodes in np.split(np.arange(40), [25, 37, 39]):
        assert (np.abs(mask[nodes].sum(0) - mask.sum(0) * len(nodes) / 40) < 1).all()
        regions = [nodes[column] for column in mask[nodes].T if column.any()]
        assert all(connected_components(graph[r][:, r])[0] == 1 for r in regions)
        assert not regions or set.intersection(*map(set, regions))


@pytest.mark.parametrize("seed", range(10))
def test_rt_takes_the_node_with_most_missing_neighbours(seed):
    graph = from_edge_index(random_edges(30, seed, extra=50), 30)
    dense, ranks, region = graph.toarray(), np.random.default_rng(seed).permutation(30), [seed]
    for size in range(1, 30):
        taken = grow(
            graph.indptr,
            graph.indices,
            np.array([seed]),
            np.array([size]),
            ranks,
            np.ones(30, bool),
        )
        assert set(np.flatnonzero(taken)) == set(region)
        outside = set(range(30)) - set(region)
        region.append(max(outside, key=lambda node: (dense[node, region].sum(), -ranks[node])))


def test_rt_breaks_ties_anew_for_each_column_and_starts_anywhere():
    ring = [range(12), [*range(1, 12), 0]]
    assert len(np.unique(missing_mask("rt", np.zeros((12, 40)), ring, 0.5), axis=1).T) > 3
    sources = [
        missing_mask("rt", np.zeros((12, 1)), ring, 0.09, seed=s).argmax() for s in range(200)
    ]
    assert set(sources) == set(range(12))


@pytest.mark.parametrize("name", MECHANISMS)
@pytest.mark.parametrize("rate", [0, 0.3, 0.9])
def test_every_mechanism_reaches_its_rate_and_follows_its_seed(name, rate):
    graph = communities(nodes=900, features=10)
    x, edges = graph["x"], graph["edge_index"]
    first, again, other = (
        missing_mask(name, x, edges, rate, seed=s, y=graph["y"], hidden_edges=edges[:, :500])
        for s in (1, 1, 2)
    )
    assert first.mean() == pytest.approx(rate, abs=0.015)
    assert (first == again).all()
    assert name == "ld-mcar" or not rate or (first != other).any()


@pytest.mark.parametrize("name", ["u-mcar", "u-mcar-fixed", "s-mcar", "rt"])
def test_mcar_masks_ignore_the_data(name):
    edges = random_edges(50, 0)
    a, b = (missing_mask(name, communities(50, seed=s)["x"], edges, 0.4) for s in (0, 1))
    assert (a == b).all()


def test_fixed_budgets_whole_rows_and_emptied_columns():
    x, edges = np.zeros((50, 2)), random_edges(50, 0)
    assert missing_mask("u-mcar-fixed", x, edges, 0.29).sum() == 29
    assert (~missing_mask("u-mcar", x, edges, 1)).sum(0).tolist() == [1, 1]
    groups = np.arange(50) < 10
    rows = draw_mask(
        "s-mcar", Setting(x, ByEdges(from_edge_index(edges, 50)), groups=groups), 0.3, 0
    )
    assert (rows.all(1) == rows.any(1)).all()
    assert (rows[groups, 0].sum(), rows[~groups, 0].sum()) == (3, 12)


def test_informative_mechanisms_go_for_what_they_should():
    x = np.random.default_rng(0).normal(size=(20_000, 3))
    y, edges = (x[:, 1] > 0.5).astype(int), [[0], [1]]

    assert missing_mask("ld-mcar", x, edges, 0.34, y=y).mean(0).tolist() == [0, 1, 0]
    mask, high = missing_mask("fd-mnar", x, edges, 0.4), x >= np.quantile(x, 0.9, axis=0)
    assert mask[high].mean() / mask[~high].mean() == pytest.approx(0.95 / 0.65, abs=0.06)
    mask, decisive = missing_mask("cd-mnar", x, edges, 0.3, y=y), np.outer(y, [0, 1, 0]) > 0
    assert mask[decisive].mean() / mask[~decisive].mean() == pytest.approx(2, abs=0.08)


@pytest.mark.parametrize("name", MECHANISMS)
def test_the_transform_equals_the_function_and_keeps_native_gaps_apart(name):
    graph = communities()
    graph["x"][0, 0], hidden = np.nan, random_edges(150, 0)
    data = Data(**{key: torch.from_numpy(value) for key, value in graph.items()})
    expected = missing_mask(
        name, graph["x"], graph["edge_index"], 0.5, seed=3, y=graph["y"], hidden_edges=hidden
    )

    masked = InjectMissing(name, 0.5, seed=3, hidden_edges=hidden)(data)

    np.testing.assert_array_equal(masked.injected_mask, expected)
    np.testing.assert_array_equal(masked.x, np.where(expected, np.nan, graph["x"]))
    assert data.x.isnan().sum() == 1


@pytest.mark.parametrize(
    ("name", "edges", "rate", "message"),
    [
        ("mnar", [[0], [1]], 0.5, "Choose from: u-mcar"),
        ("s-mnar", [[0], [1]], 0.5, "Pass hidden_edges"),
        ("a-mar", [[0], [1]], 0.6, "highest feasible rate here is 0.5"),
        ("rt", [[0], [1]], 50, "between 0 and 1"),
        ("rt", [[0], [4]], 0.5, "names node 4"),
        ("rt", [[0, 1], [1, 2], [2, 3]], 0.5, r"shape \[2, edges\]"),
        ("cd-mnar", [[0], [1]], 0.5, "needs class labels"),
    ],
)
def test_mistakes(name, edges, rate, message):
    with pytest.raises(InputError, match=message):
        missing_mask(name, np.zeros((4, 2)), edges, rate)


def test_cd_mnar_says_when_it_has_nothing_to_go_on():
    with pytest.warns(DataWarning, match="its mask is uniform"):
        missing_mask("cd-mnar", np.eye(4), [[0], [1]], 0.5, y=[2, 3, 2, 3])
