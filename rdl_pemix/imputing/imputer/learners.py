"""Boosted trees and the context mixture, as both kinds of column use them."""

from collections.abc import Sequence
from typing import Any, Self

import lightgbm
import numpy as np
from scipy.special import ndtr

from rdl_pemix.imputing.mixture import FactorMixture
from rdl_pemix.imputing.variables import to_normal
from rdl_pemix.storage import Array, Stored

_MOST_CODES = 60
_PATIENCE = 12
_MIXTURE_ROWS = 2000
_KNOTS = 201
_ROWS_A_COMPONENT = 400
_COMPONENTS = 3
_RANK = 5
_ITERATIONS = 6


class BoostedTrees(Stored):
    """A LightGBM model, held as its text."""

    text: str
    rounds: int
    categorical: list[int]

    @classmethod
    def fit(
        cls,
        train: tuple[np.ndarray, np.ndarray],
        check: tuple[np.ndarray, np.ndarray] | None,
        categorical: Sequence[int],
        rounds: int,
        **settings: Any,
    ) -> Self:
        """Boost on (x, y) for `rounds`, or until the error on `check` stops falling."""
        rows = len(train[1])
        settings = {
            "num_leaves": int(np.clip(rows // 150, 6, 40)),
            "min_data_in_leaf": int(np.clip(rows // 40, 2, 15)),
            "min_data_in_bin": 1,
            "min_data_per_group": int(np.clip(rows // 40, 2, 40)),
            "learning_rate": 0.15,
            "feature_fraction": 0.5 if train[0].shape[1] > 16 else 1,
            "max_bin": 63,
            "bin_construct_sample_cnt": 5000,
            "enable_bundle": False,
            "feature_pre_filter": False,
            "force_col_wise": True,
            "deterministic": True,
            "num_threads": 1,
            "verbose": -1,
        } | settings

        def dataset(x: np.ndarray, y: np.ndarray) -> lightgbm.Dataset:
            return lightgbm.Dataset(
                _coded(x, categorical), y, categorical_feature=list(categorical)
            )

        booster = lightgbm.train(
            settings,
            dataset(*train),
            rounds,
            valid_sets=[dataset(*check)] if check else None,
            callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)] if check else None,
        )
        kept = booster.best_iteration or rounds
        return cls(text=booster.model_to_string(), rounds=kept, categorical=list(categorical))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The prediction for each row of `x`."""
        booster = lightgbm.Booster(model_str=self.text)
        return np.asarray(booster.predict(_coded(x, self.categorical), num_threads=1))


class RankMixture(Stored):
    """The context mixture of some targets and a few features, whose ranks are made Gaussian."""

    features: list[int]
    knots: Array  # [features, quantiles]
    parameters: list[Array]

    @classmethod
    def fit(cls, x: np.ndarray, targets: np.ndarray, features: Sequence[int]) -> Self:
        """`targets` is [rows, targets], and standardised."""
        x = x[:_MIXTURE_ROWS]
        targets = targets[:_MIXTURE_ROWS]
        features = [j for j in features if not np.isnan(x[:, j]).all()]
        knots = np.reshape([quantiles(x[:, j]) for j in features], (len(features), _KNOTS))
        mixture = cls(features=features, knots=knots, parameters=[])
        components = int(np.clip(len(x) // _ROWS_A_COMPONENT, 1, _COMPONENTS))
        rows = np.column_stack([targets, mixture._scores(x)])
        fitted = FactorMixture.fit(rows, components, _RANK, _ITERATIONS)
        mixture.parameters = [fitted.weights, fitted.means, fitted.loadings, fitted.noise]
        return mixture

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The expected targets of each row of `x`."""
        count = self.parameters[1].shape[1] - len(self.features)
        rows = np.column_stack([np.full((len(x), count), np.nan), self._scores(x)])
        return FactorMixture(*self.parameters).conditionals(rows, count)[0]

    def _scores(self, x: np.ndarray) -> np.ndarray:
        scores = [to_normal(x[:, j], k) for j, k in zip(self.features, self.knots, strict=True)]
        return np.reshape(scores, (len(scores), len(x))).T


def quantiles(values: np.ndarray) -> np.ndarray:
    """Evenly spaced quantiles of the `values` that are not NaN."""
    ordered = np.sort(values[~np.isnan(values)])
    return ordered[np.linspace(0, len(ordered) - 1, _KNOTS).round().astype(int)]


def from_normal(scores: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The value at each normal score."""
    return np.interp(ndtr(scores), (np.arange(_KNOTS) + 0.5) / _KNOTS, knots)


def clearly_better(errors: np.ndarray, baseline: np.ndarray) -> bool:
    """Whether some cells' `errors` are below the baseline's: beyond doubt, or likely and by a
    margin. Trees were stopped where these very cells did best, so a slight lead means nothing."""
    gain = baseline - errors
    if not len(gain):
        return False
    doubt = gain.std() / np.sqrt(len(gain))
    return bool(gain.mean() > min(2.5 * doubt, max(doubt, 0.025 * baseline.mean())))


def _coded(x: np.ndarray, categorical: Sequence[int]) -> np.ndarray:
    """Rare categories share a code, since a split on many of them fits noise."""
    coded = np.array(x, order="C")
    coded[:, categorical] = coded[:, categorical].clip(max=_MOST_CODES)
    return coded
