import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm

from rdl_pemix.nn.mixture import Mixture, fit_em
from tests.shop import randomise


@pytest.mark.parametrize("seed", range(5))
def test_responsibilities_and_moments_equal_a_direct_computation(seed):
    rng, sizes = np.random.default_rng(seed), [3, 2]
    mixture = randomise(Mixture(4, 5, sizes, min_variance=0.01), seed)
    with torch.no_grad():
        for weight in mixture.parameters():
            weight *= 10
    numbers = np.where(rng.random((30, 5)) < 0.4, np.nan, rng.normal(0, 3, (30, 5))).astype("f4")
    codes = np.stack([rng.integers(-1, size, 30) for size in sizes], 1)
    numbers[0], codes[0] = np.nan, -1
    p = {name: weight.detach().double().numpy() for name, weight in mixture.named_parameters()}
    variances = 0.01 + np.exp(p["log_variances"])
    tables = [softmax(p["category_logits"][:, :3], 1), softmax(p["category_logits"][:, 3:], 1)]

    found = mixture(torch.from_numpy(numbers), torch.from_numpy(codes)).detach()
    mean, deviation = (m.detach() for m in mixture.moments(found, 3))

    for i in range(30):
        joint = p["logits"].copy()
        for j in np.flatnonzero(~np.isnan(numbers[i])):
            joint += norm.logpdf(float(numbers[i, j]), p["means"][:, j], variances[:, j] ** 0.5)
        for j in np.flatnonzero(codes[i] >= 0):
            joint += np.log(tables[j][:, codes[i, j]])
        gamma = softmax(joint)
        expected = gamma @ p["means"]
        spread = np.sqrt(gamma @ (variances + (p["means"] - expected) ** 2))
        np.testing.assert_allclose(found[i], gamma, atol=1e-5)
        np.testing.assert_allclose(mean[i], expected[:3], atol=1e-5)
        np.testing.assert_allclose(deviation[i], spread[:3], atol=1e-5, rtol=1e-5)


def two_clusters(rows=2000):
    rng = np.random.default_rng(0)
    cluster = rng.random(rows) < 0.3
    numbers = np.where(cluster, 1.5, -0.6)[:, None] + rng.normal(0, 0.3, (rows, 3))
    codes = np.where(rng.random(rows) < 0.9, cluster, ~cluster).astype(int)[:, None]
    numbers[rng.random(numbers.shape) < 0.5] = np.nan
    codes[rng.random(codes.shape) < 0.5] = -1
    return torch.from_numpy(numbers).float(), torch.from_numpy(codes)


def test_em_recovers_planted_components_from_half_the_cells():
    mixture = Mixture(2, 3, [2], min_variance=0.01)
    fit_em(mixture, *two_clusters())
    with torch.no_grad():
        order = mixture.means[:, 0].argsort()
        np.testing.assert_allclose(mixture.logits.softmax(0)[order], [0.7, 0.3], atol=0.03)
        np.testing.assert_allclose(mixture.means[order], [[-0.6] * 3, [1.5] * 3], atol=0.05)
        np.testing.assert_allclose(mixture.variances, 0.09, atol=0.03)
        shares = mixture.category_log_probabilities()[0].exp()[order]
        np.testing.assert_allclose(shares, [[0.9, 0.1], [0.1, 0.9]], atol=0.04)


def test_a_constant_column_stops_at_the_variance_floor():
    mixture = Mixture(1, 1, [], min_variance=0.01)
    fit_em(mixture, torch.zeros(10_000, 1), torch.zeros(10_000, 0).long())
    assert 0.01 <= mixture.variances.item() < 0.012


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_em_stays_finite_with_fewer_rows_than_components(rows):
    mixture = Mixture(5, 2, [2], min_variance=0.01)
    fit_em(mixture, torch.full((rows, 2), torch.nan), torch.full((rows, 1), -1))
    assert all(weight.isfinite().all() for weight in mixture.parameters())
