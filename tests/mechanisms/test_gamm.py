"""On independent columns, each mechanism depends on what it should and on nothing else."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import shortest_path
from sklearn.linear_model import LogisticRegression

from rdl_pemix import missing_mask
from rdl_pemix.data.laplacian import from_edge_index
from rdl_pemix.missingness.neighbourhoods import ByEdges, ByGroups
from tests.graphs import random_edges

NODES = 3000
X = np.random.default_rng(0).normal(size=(NODES, 8))
EDGES, HIDDEN = random_edges(NODES, 1), random_edges(NODES, 2)[:, ::-1] * 7 % NODES
DEPENDS_ON = {
    "mcar": set(),
    "a-mar": {"observed"},
    "a-mnar": {"observed", "hidden"},
    "s-mar": {"edges"},
    "s-mnar": {"hidden edges"},
    "n-mar": {"observed", "edges"},
    "n-mnar": {"observed", "hidden", "edges"},
    "g-mar": {"observed", "edges"},
    "g-mnar": {"observed", "hidden", "edges", "hidden edges"},
}


def draw(name, x=X, edges=EDGES, hidden=HIDDEN, rate=0.4, **options):
    return missing_mask(name, x, edges, rate, seed=5, hidden_edges=hidden, **options)


@pytest.mark.parametrize("name", DEPENDS_ON)
def test_only_the_right_changes_move_the_mask(name):
    mask, noise = draw(name), np.random.default_rng(9).normal(size=X.shape)
    changed = {
        "hidden": draw(name, np.where(mask, noise, X)),
        "observed": draw(name, np.where(mask, X, noise)),
        "edges": draw(name, edges=random_edges(NODES, 3)),
        "hidden edges": draw(name, hidden=random_edges(NODES, 4)),
    }
    assert {what for what, other in changed.items() if (other != mask).any()} == DEPENDS_ON[name]


@pytest.mark.parametrize("name", list(DEPENDS_ON)[1:])
def test_a_regression_recovers_the_right_cause_and_its_strength(name):
    mask = draw(name, strength=1.5)
    complete, graph = ~mask.any(0), from_edge_index(EDGES, NODES)
    own = X[:, complete].sum(1, keepdims=True) if complete.any() else np.zeros((NODES, 1))
    degrees = graph.sum(axis=1)[:, None]
    causes = {
        "a-mar": own,
        "a-mnar": X,
        "s-mar": np.log1p(degrees),
        "s-mnar": np.log1p(from_edge_index(HIDDEN, NODES).sum(axis=1))[:, None],
        "n-mar": graph @ own / degrees,
        "n-mnar": graph @ X / degrees,
    }
    scaled = [(c - c.mean(0)) / c.std(0).clip(1e-9) for c in causes.values()]
    design = np.stack([np.broadcast_to(c, X.shape)[:, ~complete].ravel() for c in scaled], 1)

    found = LogisticRegression(C=1e6).fit(design, mask[:, ~complete].ravel()).coef_[0]

    letter, sort = name.split("-")
    general = [1.5 / 3**0.5 * cause.endswith(f"-{sort}") for cause in causes]
    expected = general if letter == "g" else [1.5 * (cause == name) for cause in causes]
    np.testing.assert_allclose(found, expected, atol=0.1)


@pytest.mark.parametrize("name", DEPENDS_ON)
@pytest.mark.parametrize(("rate", "strength"), [(0.01, 1), (0.5, 30), (0.8, -2), (0.875, 1)])
def test_the_rate_is_reached_on_skewed_and_constant_columns(name, rate, strength):
    x = np.c_[np.exp(3 * X[:, :4]), X[:, 4:7] > 2, np.ones(NODES)]
    error = 4 * (rate * (1 - rate) / x.size) ** 0.5
    assert draw(name, x, rate=rate, strength=strength).mean() == pytest.approx(rate, abs=error)


@pytest.mark.parametrize(("rate", "complete"), [(0.2, 10), (0.5, 10), (0.8, 4)])
def test_mar_keeps_a_quarter_of_the_columns_or_at_high_rates_a_tenth(rate, complete):
    assert (~draw("n-mar", np.tile(X, 5), rate=rate).any(0)).sum() == complete


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_neighbours_are_the_other_nodes_within_the_hop_count(hops):
    graph = from_edge_index(random_edges(2100, 0, extra=50), 2101)
    distances = shortest_path(graph, unweighted=True)
    near = (distances > 0) & (distances <= hops)
    np.testing.assert_array_equal(ByEdges(graph, hops).sizes(), near.sum(1))
    expected = near @ X[:2101] / near.sum(1, keepdims=True).clip(1)
    np.testing.assert_allclose(ByEdges(graph, hops).mean(X[:2101]), expected, atol=1e-12)
    assert (draw("n-mnar", hops=hops) != draw("n-mnar", hops=hops + 1)).any()


def test_groups_equal_the_listed_pairs():
    membership = np.random.default_rng(0).random((30, 6)) < 0.2
    known_from, horizons = np.random.default_rng(1).integers(8, size=(2, 30))
    seen = known_from < horizons[:, None]
    pairs = membership @ membership.T.astype(float) * (1 - np.eye(30)) * seen
    groups = ByGroups(sp.csr_array(membership.astype(float)), known_from, horizons)
    np.testing.assert_allclose(groups.sizes(), pairs.sum(1))
    np.testing.assert_allclose(
        groups.mean(X[:30]), pairs @ X[:30] / pairs.sum(1)[:, None].clip(1), atol=1e-12
    )


@pytest.mark.parametrize("name", [*DEPENDS_ON, "fd-mnar"])
@pytest.mark.parametrize("rate", [0.1, 0.8])
def test_the_rate_holds_among_the_cells_that_were_observed(name, rate):
    observed = np.random.default_rng(1).random(X.shape) < 0.3
    mask = draw(name, np.where(observed, X, np.nan), rate=rate)
    assert mask[observed].mean() == pytest.approx(rate, abs=0.02)
