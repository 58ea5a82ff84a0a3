"""Against the outputs of the authors' own code, and against closed forms."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.stats import norm
from torch_geometric.nn import GCNConv

from rdl_pemix import InputError, PEMixConv, laplacian_positions, missing_mask
from rdl_pemix.data.laplacian import from_edge_index
from rdl_pemix.homogeneous import imputers
from rdl_pemix.missingness.comissingness import observed_boundary
from rdl_pemix.nn.mixture_conv import expected_relu
from tests.graphs import random_edges


@pytest.fixture(scope="module")
def reference(real_data):
    return dict(np.load(real_data / "reference_vectors.npz"))


def masked(reference, prefix=""):
    x = np.where(reference[f"{prefix}missing"], np.nan, reference["x"])
    return x, from_edge_index(reference[f"{prefix}edge_index"], 40)


@pytest.mark.parametrize(
    ("name", "imputer", "options"),
    [
        ("fp", imputers.feature_propagation, {}),
        ("edge_fp", imputers.feature_propagation, {}),
        ("pcfi", imputers.pcfi, {}),
        ("edge_pcfi", imputers.pcfi, {}),
        ("pcfi_stage1", imputers.pcfi, {"beta": 0}),
        ("pcfi_col0", imputers.pcfi, {"steps": 40, "first_column_only": True}),
        ("fisf", imputers.fisf, {}),
        ("edge_fisf", imputers.fisf, {}),
        ("fisf_b", imputers.fisf, {"alpha": 0.5, "beta": 0.1, "steps": 50}),
    ],
)
def test_imputers(reference, name, imputer, options):
    x, graph = masked(reference, "edge_" * name.startswith("edge_"))
    before = x.copy()
    injections = [reference[f"{name}_{part}"] for part in ("nodes", "values") if "fisf" in name]
    np.testing.assert_allclose(
        imputer(x, graph, *injections, **options), reference[name], atol=1e-5, rtol=0
    )
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize(
    ("name", "q", "likelihood"), [("gcnmf", 0, "legacy"), ("pemix", 4, "gaussian")]
)
def test_mixture_layers(reference, name, q, likelihood):
    given = {key: torch.from_numpy(value) for key, value in reference.items()}
    conv = PEMixConv(6, 4, 3, q, likelihood)
    weights = {
        "weight": given["weight"],
        "bias": given["bias"],
        "mixture.logits": given["gmm_logits"],
        "mixture.means": torch.cat([given["gmm_means"], given["pe_means"][:, :q]], 1),
        "mixture.log_variances": torch.cat([given["gmm_logvars"], given["pe_logvars"][:, :q]], 1),
    }
    conv.load_state_dict(weights, strict=False)
    x, pe = (
        torch.from_numpy(masked(reference)[0]),
        torch.from_numpy(laplacian_positions(given["edge_index"], 40, 4)),
    )

    found = [pe, conv.responsibilities(x, pe), conv(x, given["edge_index"], pe)]
    expected = [given["pe"], given[f"{name}_gamma"], given[f"{name}_out"]]
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("mean", [-30, -2, 0, 0.3, 5])
@pytest.mark.parametrize("variance", [1e-4, 0.5, 9])
def test_expected_relu_equals_its_integral(mean, variance):
    deviation = variance**0.5
    start = max(-mean / deviation, -12)
    expected, _ = quad(lambda z: (mean + deviation * z) * norm.pdf(z), start, max(start, 12))
    inputs = [
        torch.tensor(float(v), dtype=torch.float64, requires_grad=True) for v in (mean, variance)
    ]
    assert expected_relu(*inputs).item() == pytest.approx(expected, abs=1e-8)
    assert torch.autograd.gradcheck(expected_relu, inputs, eps=1e-8, atol=1e-5)


def test_expected_relu_is_relu_at_zero_variance():
    mean, variance = (
        torch.tensor([-1.0, 0, 2], requires_grad=True),
        torch.zeros(3, requires_grad=True),
    )
    found = expected_relu(mean, variance)
    found.sum().backward()
    assert (found.tolist(), mean.grad.tolist(), variance.grad.tolist()) == (
        [0, 0, 2],
        [0, 0, 1],
        [0, 0, 0],
    )


def test_the_layer_is_a_gcn_where_nothing_is_uncertain_and_has_exact_gradients():
    torch.manual_seed(0)
    edges, x = torch.from_numpy(random_edges(12, 0)), torch.randn(12, 3).double()
    weights, pe = torch.rand(edges.size(1)).double() + 0.1, torch.randn(12, 2).double()
    conv, plain = PEMixConv(3, 2, 2, 2).double(), GCNConv(3, 2).double()
    plain.lin.weight.data = conv.weight.data.T
    torch.testing.assert_close(conv(x, edges, pe, weights), plain(x, edges, weights).relu())

    holes = torch.rand(12, 3) < 0.4
    conv.initialize(x.masked_fill(holes, torch.nan), pe)

    def run(x, means):
        arguments = (x.masked_fill(holes, torch.nan), edges, pe, weights)
        return torch.func.functional_call(conv, {"mixture.means": means}, arguments)

    assert torch.autograd.gradcheck(run, (x.requires_grad_(), conv.mixture.means))
    with pytest.raises(InputError, match=r"pe must have the shape \[12, 2\]"):
        conv(x.masked_fill(holes, torch.nan), edges)


def test_samples_on_one_graph_do_not_mix():
    torch.manual_seed(0)
    x = torch.randn(12, 4, 3).masked_fill(torch.rand(12, 4, 3) < 0.4, torch.nan)
    conv, edges, pe = (
        PEMixConv(3, 5, 2, 2),
        torch.from_numpy(random_edges(12, 0)),
        torch.randn(12, 2),
    )
    conv.initialize(x, pe)
    alone = torch.stack([conv(x[:, i], edges, pe) for i in range(4)], 1)
    torch.testing.assert_close(conv(x, edges, pe), alone)


def test_em_copes_with_fewer_distinct_rows_than_components():
    conv = PEMixConv(2, 3, components=5, positions=0)
    conv.initialize(torch.tensor([[1.0, torch.nan], [2.0, torch.nan]] * 4))
    assert sorted(set(conv.mixture.means[:, 0].round().tolist())) == [1, 2]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("mechanism", ["rt", "u-mcar"])
def test_fp_reaches_proposition_2s_closed_form_within_its_rank_bound(seed, mechanism):
    edges, x = random_edges(30, seed, extra=5), np.random.default_rng(seed).normal(size=(30, 1))
    graph, mask = from_edge_index(edges, 30), missing_mask(mechanism, x, edges, 0.5, seed=seed)
    dense, lost = graph.toarray(), mask[:, 0]
    normalised = dense / np.sqrt(np.outer(dense.sum(0), dense.sum(0)))
    closed = np.linalg.solve(
        np.eye(lost.sum()) - normalised[lost][:, lost], normalised[lost][:, ~lost]
    )

    # One column for each observed node gives FP's whole linear map.
    basis = np.where(mask, np.nan, np.eye(30)[:, ~lost])
    found = imputers.feature_propagation(basis, graph, steps=3000)[lost]

    np.testing.assert_allclose(found, closed, atol=1e-8)
    boundary = sum(dense[node, lost].any() for node in np.flatnonzero(~lost))
    assert np.linalg.matrix_rank(found, 1e-8) <= boundary == observed_boundary(mask, graph)[0]


def test_a_muted_node_sends_nothing():
    x, graph = np.array([[5.0], [np.nan], [1.0]]), from_edge_index([[0, 1], [1, 2]], 3)
    found = imputers.feature_propagation(x, graph, muted=np.array([True, False, False]))
    assert found[1, 0] == pytest.approx(0.5**0.5)


def test_positions_reweight_edges_by_the_papers_kernel():
    graph = from_edge_index([[0, 1, 2, 3], [1, 2, 3, 4]], 5)
    found = imputers.weighted_by_position(graph, np.array([[0], [0], [1], [3], [103]]))
    np.testing.assert_allclose(found.diagonal(1), [1, np.exp(-1 / 8), np.exp(-4 / 8), 1e-6])


def test_diffusion_does_not_underflow_on_a_long_path():
    graph = from_edge_index([range(1999), range(1, 2000)], 2000)
    x = np.r_[7.0, np.full(1999, np.nan)][:, None]
    assert imputers.pcfi(x, graph, alpha=0.01, steps=2500)[-1, 0] == pytest.approx(7)


def test_the_layer_explains_misuse(monkeypatch):
    conv, x = PEMixConv(1, 2, components=2, positions=0), torch.rand(9, 1)
    with pytest.raises(InputError, match="Name edge_weight="):
        conv(x, torch.tensor([[0], [1]]), torch.ones(1))

    # Whether huge values make a variance negative depends on rounding, so the failure is staged.
    monkeypatch.setattr("sklearn.mixture.GaussianMixture.fit", Mock(side_effect=ValueError))
    with pytest.raises(InputError, match="Standardise"):
        conv.initialize(x)
