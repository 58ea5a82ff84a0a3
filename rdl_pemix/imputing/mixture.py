"""A mixture of factor analysers (Ghahramani and Hinton, 1996) for rows with missing values.

Each component's covariance is low rank plus diagonal. Missing values are marginalised exactly, by
Woodbury's identity, and rows with the same pattern of them share that work.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

_MIN_NOISE = 0.02
_PRIOR_ROWS = 3.0  # each column's regression also sees this many rows of pure unit noise
_CHUNK_ROWS = 2048


class _Patterns(NamedTuple):
    """Rows grouped by which of their values are there."""

    seen: np.ndarray  # [patterns, columns] of 0 and 1
    of_row: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> Self:
        seen = ~np.isnan(x)
        packed = np.ascontiguousarray(np.packbits(seen, 1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, of_row = np.unique(keys, return_index=True, return_inverse=True)
        return cls(seen[first].astype(float), of_row)


class _Posterior(NamedTuple):
    log_joint: np.ndarray  # [rows, K]
    latent: np.ndarray  # [K, rows, rank], the factors' means
    covariance: np.ndarray  # [K, patterns, rank, rank], the factors' covariances


@dataclass(frozen=True)
class FactorMixture:
    """Component k is N(means[k], loadings[k] loadings[k]ᵀ + diag(noise[k])). NaN is missing."""

    weights: np.ndarray  # [K]
    means: np.ndarray  # [K, columns]
    loadings: np.ndarray  # [K, columns, rank]
    noise: np.ndarray  # [K, columns]

    @classmethod
    def fit(cls, x: np.ndarray, components: int, rank: int, iterations: int = 12) -> Self:
        """By EM on the observed values of standardised rows. The start is deterministic."""
        patterns = _Patterns.of(x)
        mixture = cls._start(x, components, min(rank, x.shape[1]))
        for _ in range(iterations):
            mixture = cls._maximise(x, patterns, mixture._infer(x, patterns))
        return mixture

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        """Of each row's observed values."""
        return logsumexp(self._infer(x, _Patterns.of(x)).log_joint, 1)

    def conditionals(self, x: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each row's first `columns` values, given all it observes."""
        mean, variance = np.empty((2, len(x), columns))
        loadings = self.loadings[:, :columns]
        outer = (loadings[..., None] * loadings[..., None, :]).reshape(*loadings.shape[:2], -1)
        for start in range(0, len(x), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            patterns = _Patterns.of(x[chunk])
            log_joint, latent, covariance = self._infer(x[chunk], patterns)
            shares = softmax(log_joint, 1).T[..., None]
            means = self.means[:, None, :columns] + latent @ loadings.mT
            spreads = covariance.reshape(*covariance.shape[:2], -1) @ outer.mT
            spreads = spreads[:, patterns.of_row] + self.noise[:, None, :columns]
            mean[chunk] = (shares * means).sum(0)
            variance[chunk] = (shares * (spreads + (means - mean[chunk]) ** 2)).sum(0)
        missing = np.isnan(x[:, :columns])
        return np.where(missing, mean, x[:, :columns]), variance * missing

    def _infer(self, x: np.ndarray, patterns: _Patterns) -> _Posterior:
        components, columns, rank = self.loadings.shape
        seen, of_row = patterns
        scaled = self.loadings / self.noise[..., None]
        outer = (scaled[..., None] * self.loadings[..., None, :]).reshape(components, columns, -1)
        precision = (seen @ outer).reshape(components, len(seen), rank, rank) + np.eye(rank)
        covariance = np.linalg.inv(precision)
        log_volume = np.linalg.slogdet(precision)[1] + np.log(2 * np.pi * self.noise) @ seen.T
        gap = (np.nan_to_num(x) - self.means[:, None]) * seen[of_row]
        pull = gap @ scaled
        latent = np.einsum("knrs,kns->knr", covariance[:, of_row], pull)
        distance = (gap**2 @ (1 / self.noise)[..., None])[..., 0] - (pull * latent).sum(2)
        log_joint = np.log(self.weights)[:, None] - (distance + log_volume[:, of_row]) / 2
        return _Posterior(log_joint.T, latent, covariance)

    @classmethod
    def _maximise(cls, x: np.ndarray, patterns: _Patterns, posterior: _Posterior) -> Self:
        """Each column is regressed on the factors and a constant, over the rows that observe it."""
        seen, of_row = patterns
        shares = softmax(posterior.log_joint, 1).T
        components, rows, rank = posterior.latent.shape
        inputs = np.concatenate([posterior.latent, np.ones((components, rows, 1))], 2)
        weighted = inputs * shares[..., None]
        order = np.argsort(of_row, kind="stable")
        moments = np.empty((components, len(seen), rank + 1, rank + 1))
        rows_by_pattern = np.split(order, np.bincount(of_row).cumsum()[:-1])
        for pattern, members in enumerate(rows_by_pattern):
            moments[:, pattern] = weighted[:, members].mT @ inputs[:, members]
        moments[..., :rank, :rank] += moments[..., -1:, -1:] * posterior.covariance
        gram = seen.T @ moments.reshape(components, len(seen), -1)
        gram = gram.reshape(components, -1, rank + 1, rank + 1)
        values = np.nan_to_num(x)
        cross = values.T @ weighted
        counts = gram[..., -1, -1].copy()
        slopes = np.linalg.solve(gram + _PRIOR_ROWS * np.eye(rank + 1), cross[..., None])[..., 0]
        residual = shares @ values**2 - (slopes * cross).sum(2)
        noise = ((residual + _PRIOR_ROWS) / (counts + _PRIOR_ROWS)).clip(_MIN_NOISE)
        weights = shares.sum(1) + 1
        return cls(weights / weights.sum(), slopes[..., -1], slopes[..., :-1], noise)

    @classmethod
    def _start(cls, x: np.ndarray, components: int, rank: int) -> Self:
        """The principal components, around the centres of slices along the first of them."""
        values = np.nan_to_num(x)
        variances, directions = np.linalg.eigh(values.T @ values / len(values))
        variances = variances[::-1].clip(0)
        directions = directions[:, ::-1]
        largest_entries = directions[np.abs(directions).argmax(0), range(len(variances))]
        directions = directions * np.sign(largest_entries)  # an eigenvector's sign is arbitrary
        loadings = 0.9 * directions[:, :rank] * np.sqrt(variances[:rank])
        slices = np.array_split(np.argsort(values @ directions[:, 0], kind="stable"), components)
        means = np.array([values[rows].sum(0) / max(len(rows), 1) for rows in slices])
        noise = (1 - (loadings**2).sum(1)).clip(0.1)
        weights = np.full(components, 1 / components)
        loadings = np.tile(loadings, (components, 1, 1))
        return cls(weights, means, loadings, np.tile(noise, (components, 1)))
