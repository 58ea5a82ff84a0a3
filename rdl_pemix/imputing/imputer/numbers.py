"""The model of a numeric column: trees, the mixture or the median, with a calibrated spread."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from rdl_pemix.imputing.imputer.formulas import Formula
from rdl_pemix.imputing.imputer.hiding import Parts, find_tilt
from rdl_pemix.imputing.imputer.learners import (
    BoostedTrees,
    RankMixture,
    clearly_better,
    from_normal,
    quantiles,
)
from rdl_pemix.imputing.variables import to_normal
from rdl_pemix.storage import Array, Stored

_LEVEL = 0.9
_ROUNDS = 200
_SPREAD_ROUNDS = 25
_SPREAD_ROWS = 5000
_REFIT_BELOW = 3000  # cells; with more, the hidden ones would add little
_FEWEST_TRAINED = 12
_START_BELOW = 0.7  # a formula's error as a share of the fallback's, for trees to start from it
_KEPT_RESIDUALS = 1000


class FeatureHints(NamedTuple):
    """What is known of the features before a model is fitted."""

    categorical: Sequence[int] = ()
    strongest: Sequence[int] = ()  # the few that the mixture reads
    formulas: Sequence[Formula] = ()


class Estimates(NamedTuple):
    centre: np.ndarray
    scale: np.ndarray  # a value is its centre plus its scale times one of the model's residuals


class NumberModel(Stored):
    """Gives a cell's best estimate, and how far off that may be."""

    method: Literal["trees", "mixture", "median"] = "median"
    median: float
    knots: Array
    mixture: RankMixture | None = None
    formulas: list[Formula] = []  # the best first
    starts: int = 0  # how many of them the trees may start from
    from_mixture: bool = False  # whether they otherwise start from the mixture, or the median
    trees: BoostedTrees | None = None
    spread: BoostedTrees | None = None
    unit: float = 1  # the trees' targets are divided by it, since they are held as float32
    least_scale: float = 0
    residuals: Array = np.zeros(1)  # of hidden cells, in scales
    ends: tuple[float, float] = (0, 0)  # of the interval, in scales
    deviation: float = 0  # of one scale
    tilt: float = 0  # of the importance weights; above 0 if the NULLs seem to be the high values

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        parts: Parts,
        hints: FeatureHints,
        possible: Callable[[np.ndarray], np.ndarray],
        gaps: np.ndarray,
    ) -> tuple[Self, np.ndarray]:
        """Fit on features `x` and values `y`. `possible` gives the nearest values that can occur,
        and `gaps` has the features of some real NULLs.

        Returns the model, and its estimates of the cells to score, made before it saw them.
        """
        train, choose, score = parts
        plain = cls(median=np.median(y[train]), knots=quantiles(y[train]))
        model = plain
        if len(train) >= _FEWEST_TRAINED and x.shape[1] and np.ptp(y[train]):
            full = plain._trained(x[train], y[train], hints, (x[choose], y[choose]))
            mixture = plain.model_copy(update={"method": "mixture", "mixture": full.mixture})
            options = [plain, mixture, full]
            errors = [np.abs(possible(m.centre(x[choose])) - y[choose]) for m in options]
            best = 1 if errors[1].mean() <= errors[2].mean() else 2
            if clearly_better(errors[best], errors[0]):
                model = options[best]
        scored = possible(model.centre(x[score]))
        if model is plain:
            model = cls(median=np.median(y), knots=plain.knots)
            model._calibrate(x, y)
            return model, scored
        model._fit_spread(x[train[:_SPREAD_ROWS]], y[train[:_SPREAD_ROWS]], hints)
        held = np.concatenate([choose, score])
        compared = y[held], model.centre(x[held]), model.centre(gaps)
        model.tilt = find_tilt(*(to_normal(values, model.knots) for values in compared))
        model._calibrate(x[held], y[held])
        if len(y) < _REFIT_BELOW:
            model._refit(x, y, hints)
        return model, scored

    def estimate(self, x: np.ndarray) -> Estimates:
        """The centre and the scale for each row of features."""
        centre = self.centre(x)
        if self.spread is None:
            return Estimates(centre, np.ones(len(x)))
        scale = self.spread(np.column_stack([x, centre])).clip(0) ** 2 * self.unit
        return Estimates(centre, scale + self.least_scale)

    def centre(self, x: np.ndarray) -> np.ndarray:
        """The best estimate for each row of features."""
        if self.method == "median" or not len(x):
            return np.full(len(x), self.median)
        if self.trees is None:
            return self._mixed(x)
        features, start = self._start(x)
        return start + self.unit * self.trees(features)

    def interval(self, estimates: Estimates) -> np.ndarray:
        """[2, rows]: ends that hold the true value with a chance of 90%."""
        return estimates.centre + estimates.scale * np.array(self.ends)[:, None]

    def weights(self, y: np.ndarray) -> np.ndarray:
        """Importance weights, by which the observed values `y` stand for the real NULLs."""
        return np.exp(self.tilt * to_normal(y, self.knots))

    def _trained(
        self,
        x: np.ndarray,
        y: np.ndarray,
        hints: FeatureHints,
        check: tuple[np.ndarray, np.ndarray],
    ) -> Self:
        model = self.model_copy(update={"method": "trees"})
        model.mixture = RankMixture.fit(x, to_normal(y, self.knots)[:, None], hints.strongest)
        mixed = model._mixed(x)
        errors = [np.abs(y - self.median), np.abs(y - mixed)]
        model.from_mixture = bool(errors[1].mean() < 0.9 * errors[0].mean())

        def share(formula: Formula) -> float:
            misses = np.abs(formula(x) - y)
            known = ~np.isnan(misses)
            fallback = errors[model.from_mixture]
            return (misses[known].sum() + 1e-300) / (fallback[known].sum() + 1e-300)

        model.formulas = sorted(hints.formulas, key=share)
        model.starts = int(sum(share(formula) < _START_BELOW for formula in model.formulas))
        model.unit = float(errors[0].mean())
        model.trees = BoostedTrees.fit(
            model._task(x, y, mixed),
            model._task(*check),
            hints.categorical,
            _ROUNDS,
            objective="l1",
        )
        return model

    def _refit(self, x: np.ndarray, y: np.ndarray, hints: FeatureHints) -> None:
        if self.trees:
            task = self._task(x, y)
            self.trees = BoostedTrees.fit(
                task, None, hints.categorical, self.trees.rounds, objective="l1"
            )
        else:
            self.knots = quantiles(y)
            self.mixture = RankMixture.fit(x, to_normal(y, self.knots)[:, None], hints.strongest)

    def _mixed(self, x: np.ndarray) -> np.ndarray:
        assert self.mixture
        return from_normal(self.mixture(x)[:, 0], self.knots)

    def _start(
        self, x: np.ndarray, mixed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The trees' features, and the estimate that they correct."""
        mixed = self._mixed(x) if mixed is None else mixed
        guesses = [formula(x).clip(*self._bounds()) for formula in self.formulas]
        start = mixed if self.from_mixture else np.full(len(x), self.median)
        source = np.full(len(x), self.starts)
        for i in reversed(range(self.starts)):
            known = ~np.isnan(guesses[i])
            start = np.where(known, guesses[i], start)
            source = np.where(known, i, source)
        gaps = [guess - start for guess in (*guesses, mixed)]
        return np.column_stack([x, start, source, *gaps]), start

    def _bounds(self) -> tuple[float, float]:
        span = self.knots[-1] - self.knots[0]
        return self.knots[0] - span, self.knots[-1] + span

    def _task(
        self, x: np.ndarray, y: np.ndarray, mixed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        features, start = self._start(x, mixed)
        return features, (y - start) / self.unit

    def _fit_spread(self, x: np.ndarray, y: np.ndarray, hints: FeatureHints) -> None:
        centre = self.centre(x)
        errors = np.abs(y - centre)
        if not self.trees:
            self.unit = float(errors.mean()) or 1.0
        roots = np.sqrt(errors / self.unit)  # the root tames outliers
        task = np.column_stack([x, centre]), roots
        small = {"num_leaves": 8, "min_data_in_leaf": 40, "learning_rate": 0.2, "max_bin": 31}
        self.spread = BoostedTrees.fit(task, None, hints.categorical, _SPREAD_ROUNDS, **small)
        self.least_scale = 0.1 * float(roots.mean() ** 2 + 1e-9) * self.unit

    def _calibrate(self, x: np.ndarray, y: np.ndarray) -> None:
        centre, scale = self.estimate(x)
        residuals = (y - centre) / scale
        weights = self.weights(y)
        count = min(len(y), _KEPT_RESIDUALS)
        self.residuals = np.sort(residuals)[((np.arange(count) + 0.5) * len(y) / count).astype(int)]
        self.deviation = float(np.sqrt(weights @ (y - centre) ** 2 / (weights @ scale**2)))
        tails = [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2]
        # The data cannot tell whether the value or its context made a cell NULL, so allow for both.
        plain = np.quantile(residuals, tails, method="weibull")
        weighted = np.quantile(residuals, tails, method="inverted_cdf", weights=weights)
        # The extremes of a few cells would cover too little.
        widening = max(1, 2 / (1 - _LEVEL) / (len(y) + 1)) ** 0.5
        low = widening * float(min(plain[0], weighted[0]))
        high = widening * float(max(plain[1], weighted[1]))
        self.ends = low, high
