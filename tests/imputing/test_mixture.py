"""The low-rank mixture against dense Gaussians."""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from rdl_pemix.imputing.mixture import FactorMixture


def random_mixture(rng, components, columns, rank):
    means, loadings = (
        2 * rng.normal(size=(components, columns)),
        rng.normal(size=(components, columns, rank)),
    )
    noise = rng.uniform(0.1, 1, (components, columns))
    return FactorMixture(rng.dirichlet(np.full(components, 9)), means, loadings, noise)


def covariances(mixture):
    return [w @ w.T + np.diag(n) for w, n in zip(mixture.loadings, mixture.noise, strict=True)]


@pytest.mark.parametrize(("components", "rank"), [(1, 0), (3, 2), (2, 6)])
def test_likelihood_and_conditionals_equal_dense_gaussians_for_every_pattern(components, rank):
    rng = np.random.default_rng(rank)
    mixture = random_mixture(rng, components, 6, rank)
    patterns = rng.permutation(np.array(list(product([False, True], repeat=6)) * 2))
    x = np.where(patterns, 2 * rng.normal(size=patterns.shape), np.nan)

    found = zip(mixture.log_likelihood(x), *mixture.conditionals(x, 4), strict=True)

    for row, seen, (likelihood, mean, variance) in zip(x, patterns, found, strict=True):
        joint, means, variances = np.log(mixture.weights), [], []
        for k, (centre, full) in enumerate(zip(mixture.means, covariances(mixture), strict=True)):
            inner = full[np.ix_(seen, seen)]
            joint[k] += (
                multivariate_normal(centre[seen], inner).logpdf(row[seen]) if seen.any() else 0
            )
            slopes = full[:, seen] @ np.linalg.inv(inner)
            means.append(centre + slopes @ (row - centre)[seen])
            variances.append(np.diag(full - slopes @ full[seen]))
        expected = softmax(joint) @ means
        spread = softmax(joint) @ (np.array(variances) + (means - expected) ** 2)
        np.testing.assert_allclose(likelihood, logsumexp(joint), atol=1e-9)
        np.testing.assert_allclose([mean, variance], [expected[:4], spread[:4]], atol=1e-8)


def test_em_on_rows_with_holes_comes_close_to_the_true_likelihood():
    rng = np.random.default_rng(0)
    truth = random_mixture(rng, 2, 8, 2)
    draws = [
        rng.multivariate_normal(m, c, 4000)
        for m, c in zip(truth.means, covariances(truth), strict=True)
    ]
    x = np.where(rng.random((4000, 1)) < truth.weights[0], *draws)
    centre, scale = x.mean(0), x.std(0)
    holed = np.where(rng.random(x.shape) < 0.3, np.nan, (x - centre) / scale)[:3000]

    def gap(**sizes):
        fitted = FactorMixture.fit(holed, **sizes, iterations=30)
        ours = fitted.log_likelihood((x[3000:] - centre) / scale) - np.log(scale).sum()
        return (truth.log_likelihood(x[3000:]) - ours).mean()

    assert gap(components=2, rank=2) < 0.1 and gap(components=2, rank=0) > 1
