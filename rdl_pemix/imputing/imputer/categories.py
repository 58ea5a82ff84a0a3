"""The model of a categorical column: trees, the mixture or the mode, with calibrated chances.

The trees score pairs of a cell and a candidate, so their cost does not grow with the categories.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from rdl_pemix.imputing.imputer.hiding import Parts
from rdl_pemix.imputing.imputer.learners import BoostedTrees, RankMixture, clearly_better
from rdl_pemix.imputing.imputer.neighbours import Neighbours
from rdl_pemix.imputing.imputer.numbers import FeatureHints
from rdl_pemix.storage import Array, Stored

_CANDIDATES = 5
_ROUNDS = 150
_REFIT_BELOW = 3000
_FEWEST_TRAINED = 8
EVEN_CHANCE = 0.5  # below it, a fill is most likely wrong


class Predictors(NamedTuple):
    """The evidence for some cells."""

    x: np.ndarray
    windows: Sequence[Neighbours]

    def select(self, rows: np.ndarray) -> "Predictors":
        windows = [Neighbours(*(array[rows] for array in window)) for window in self.windows]
        return Predictors(self.x[rows], windows)


class Chances(NamedTuple):
    """[cells, candidates], the likeliest first. What the chances leave is for all other codes."""

    codes: np.ndarray
    chances: np.ndarray


class CategoryModel(Stored):
    """Gives a cell's likeliest categories, and the chance of each."""

    method: Literal["trees", "mixture", "mode"] = "mode"
    shares: Array  # of each code
    mixture: RankMixture | None = None
    trees: BoostedTrees | None = None
    calibration: tuple[float, float] = (1, 0)  # slope and shift of the best candidate's log odds

    @classmethod
    def fit(
        cls, cells: Predictors, y: np.ndarray, parts: Parts, hints: FeatureHints, codes: int
    ) -> tuple[Self, Chances]:
        """Fit on `cells` whose values `y` are below `codes`, or equal to it if they are too rare.

        Returns the model, and its estimates of the cells to score, made before it saw them.
        """
        train, choose, score = parts
        plain = cls(shares=_shares(y[train], codes))
        model = plain
        if len(train) >= _FEWEST_TRAINED and codes > 1 and (cells.x.shape[1] or cells.windows):
            training = (cells.select(train), y[train])
            check = (cells.select(choose), y[choose])
            options = [
                plain,
                plain._with_mixture(*training, hints),
                plain._with_trees(*training, hints, check),
            ]
            wrong = [1.0 * (m.estimate(check[0]).codes[:, 0] != check[1]) for m in options]
            best = 1 if wrong[1].mean() < wrong[2].mean() else 2
            if clearly_better(wrong[best], wrong[0]):
                model = options[best]
        if model is plain:
            model = cls(shares=_shares(y, codes))
            mode = plain.estimate(cells.select(score)).codes
            return model, Chances(mode, model.estimate(cells.select(score)).chances)
        held = np.concatenate([choose, score])
        estimates = model.estimate(cells.select(held))
        model.calibration = _calibration(estimates.chances[:, 0], estimates.codes[:, 0] == y[held])
        scored = model.estimate(cells.select(score))
        if model.trees and len(y) < _REFIT_BELOW:
            model = model._with_trees(cells, y, hints, None)
        return model, scored

    def estimate(self, cells: Predictors) -> Chances:
        """The candidates for each of `cells`, and their chances."""
        count = len(cells.x)
        commonest = self._commonest()
        codes = np.tile(commonest, (count, 1))
        chances = np.tile(self.shares[commonest], (count, 1))
        if self.method == "mode" or not count:
            return Chances(codes, chances)
        if self.trees:
            codes, pairs = self._pairs(cells)
            chances = self.trees(pairs).reshape(codes.shape)
            if len(self.shares) == 2:
                codes = np.hstack([codes, 1 - codes])
                chances = np.hstack([chances, 1 - chances])
        elif self.mixture:
            chances = chances + self.mixture(cells.x) * self._deviations()
        chances = chances.clip(1e-4, 1 - 1e-4)
        least = 0 if len(self.shares) <= _CANDIDATES else 1
        chances /= chances.sum(1, keepdims=True).clip(least)
        order = np.argsort(-chances, 1, kind="stable")
        codes = np.take_along_axis(codes, order, 1)
        chances = np.take_along_axis(chances, order, 1)
        best = expit(self.calibration[0] * logit(chances[:, :1]) + self.calibration[1])
        return Chances(codes, np.hstack([best, chances[:, 1:] * (1 - best) / (1 - chances[:, :1])]))

    def draw(self, estimates: Chances, rng: np.random.Generator) -> np.ndarray:
        """One code for each cell, at random by its chances."""
        count = len(estimates.codes)
        others = self.shares.copy()
        if self.method == "mode":
            return rng.choice(len(others), count, p=others / others.sum())
        others[self._commonest()] *= 1e-6  # these were mostly candidates already
        picks = (estimates.chances.cumsum(1) < rng.random((count, 1))).sum(1)
        rest = rng.choice(len(others), count, p=others / others.sum())
        return np.column_stack([estimates.codes, rest])[np.arange(count), picks]

    def _commonest(self) -> np.ndarray:
        return np.argsort(-self.shares, kind="stable")[:_CANDIDATES]

    def _deviations(self) -> np.ndarray:
        shares = self.shares[self._commonest()]
        return np.sqrt(shares * (1 - shares)).clip(0.01)

    def _with_mixture(self, cells: Predictors, y: np.ndarray, hints: FeatureHints) -> Self:
        flags = (y[:, None] == self._commonest()) - self.shares[self._commonest()]
        mixture = RankMixture.fit(cells.x, flags / self._deviations(), hints.strongest)
        return self.model_copy(update={"method": "mixture", "mixture": mixture})

    def _with_trees(
        self,
        cells: Predictors,
        y: np.ndarray,
        hints: FeatureHints,
        check: tuple[Predictors, np.ndarray] | None,
    ) -> Self:
        def task(cells: Predictors, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            codes, pairs = self._pairs(cells)
            return pairs, (codes == y[:, None]).ravel()

        trees = BoostedTrees.fit(
            task(cells, y),
            task(*check) if check else None,
            [*hints.categorical, cells.x.shape[1]],
            self.trees.rounds if self.trees else _ROUNDS,
            objective="binary",
            learning_rate=0.2,
            lambda_l2=1,
            feature_fraction=0.7,
        )
        return self.model_copy(update={"method": "trees", "trees": trees})

    def _pairs(self, cells: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """[cells, candidates] of codes, and a row of features for each of those in turn."""
        codes = self._candidates(cells)
        columns = [codes, self.shares[codes]]
        for near in cells.windows:
            same = near.values[:, None] == codes[..., None, None]
            count = (~np.isnan(near.values)).sum((1, 2))[:, None]
            closeness = 0.5 ** np.arange(near.values.shape[2])
            unknown = np.where(count, 0, np.nan)
            columns += [
                same.sum((2, 3)) / count.clip(1) + unknown,
                same.sum(2) @ closeness + unknown,
            ]
            columns += [count, np.fmin(*near.distances.T)[:, None]]
        of_candidates = np.stack(np.broadcast_arrays(*columns), 2).reshape(codes.size, -1)
        return codes, np.hstack([np.repeat(cells.x, codes.shape[1], 0), of_candidates])

    def _candidates(self, cells: Predictors) -> np.ndarray:
        """The codes that a cell's neighbours hold most, and then the commonest."""
        count = len(cells.x)
        commonest = self._commonest()
        if len(self.shares) <= _CANDIDATES:
            return np.tile(commonest[:1] if len(self.shares) == 2 else commonest, (count, 1))
        offers = [np.tile(commonest, (count, 1))]
        weights = [self.shares[commonest] + 1e-6]
        for rank, near in enumerate(cells.windows):
            offers.append(near.values.reshape(count, -1))
            weights.append(np.tile(0.7 ** np.arange(near.values.shape[2]), 2) / (1 + rank))
        offered = np.hstack(offers)
        rows, places = np.nonzero(offered < len(self.shares))
        keys = rows * len(self.shares) + offered[rows, places].astype(int)
        keys, index = np.unique(keys, return_inverse=True)
        votes = np.bincount(index, np.concatenate(weights)[places])
        rows, codes = np.divmod(keys, len(self.shares))
        firsts = np.searchsorted(rows, np.arange(count))
        return codes[np.lexsort((-votes, rows))][firsts[:, None] + np.arange(_CANDIDATES)]


def _shares(y: np.ndarray, codes: int) -> np.ndarray:
    return (np.bincount(y.astype(int), minlength=codes)[:codes] + 1 / codes) / (len(y) + 1)


def _calibration(chances: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    """Platt's scaling, pulled towards no change so that a few cells cannot upset it."""
    odds = logit(chances.clip(1e-6, 1 - 1e-6))

    def loss(slope_and_shift: np.ndarray) -> float:
        slope, shift = slope_and_shift
        scores = slope * odds + shift
        pull = 2 * (slope - 1) ** 2 + shift**2 / 2
        return float((np.logaddexp(0, scores) - right * scores).sum() + pull)

    slope, shift = minimize(loss, [1.0, 0.0], bounds=[(0, None), (None, None)]).x
    return float(slope), float(shift)
