"""Fitting one column: hide cells as its NULLs are hidden, pick the evidence, choose and score."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rdl_pemix.context.feature import Feature
from rdl_pemix.data.columns import Column
from rdl_pemix.imputing.imputer import hiding, screening
from rdl_pemix.imputing.imputer.categories import EVEN_CHANCE, CategoryModel, Chances, Predictors
from rdl_pemix.imputing.imputer.column_model import ColumnModel, FillScores, as_numbers
from rdl_pemix.imputing.imputer.evidence import MOST_KEYS, is_adjacent, is_own
from rdl_pemix.imputing.imputer.formulas import find_formulas
from rdl_pemix.imputing.imputer.neighbours import (
    WIDTH,
    Neighbours,
    OrderedRows,
    Ordering,
    Orderings,
    copied_category,
    neighbours_of,
)
from rdl_pemix.imputing.imputer.numbers import FeatureHints, NumberModel

_MOST_TRAINED = {"numerical": 20_000, "categorical": 10_000}
_SAMPLE = 1500  # cells on which the evidence is picked
_COPIED = 0.2  # the least share of cells that a feature must repeat, to be offered as a candidate
_OWN_FEATURES = 16
_FEATURES = 28
_LATE_FEATURES = 8
_ORDERS = 5
_MIXED_FEATURES = 9


class ColumnFitter:
    """Fits one column's model on its `observed` rows, hidden in the pattern of its `gaps`.

    Only the `supported` among the observed are like the cells that will be filled, and so are fit
    to be scored. If `selective`, neither is a category that is most likely wrong.
    """

    def __init__(
        self,
        orderings: Orderings,
        column: Column,
        observed: np.ndarray,
        gaps: np.ndarray,
        rng: np.random.Generator,
        supported: np.ndarray,
        selective: bool,
    ) -> None:
        self.least_chance = EVEN_CHANCE if selective else 0
        self.orderings = orderings
        self.evidence = orderings.evidence
        self.column = column
        self.rng = rng
        self.values = self.evidence.table.cells[column.name]
        self.categorical = column.kind == "categorical"
        self.gaps = rng.permutation(gaps)[:_SAMPLE]
        blocks, in_runs = self._blocks(observed)
        parts = hiding.split_cells(blocks, _MOST_TRAINED[column.kind], rng).holding_only(supported)
        self.rows = observed[np.concatenate(parts)]
        ends = np.cumsum([len(part) for part in parts])
        self.parts = hiding.Parts(*np.split(np.arange(ends[-1]), ends[:-1]))
        self.sample = self.rows[self.parts.train[:_SAMPLE]]
        self.tie_break = np.zeros(len(self.values))
        self.tie_break[observed] = rng.random(len(self.values))[blocks]
        # As many blocks are hidden whole as real NULLs come in runs.
        self.blocks = np.full(len(self.values), -1) if in_runs else None
        if self.blocks is not None:
            self.blocks[observed] = np.where(self.tie_break[observed] > 1 - in_runs, blocks, -1)

    def fit(self, offered: Sequence[Feature] | None) -> ColumnModel:
        """A model on the best of the `offered` features. None gives the median or mode."""
        if offered is None:
            return self._fit([], [], FeatureHints())
        return self._fit(*self._pick(offered))

    def _fit(
        self, features: list[Feature], orders: list[Ordering], hints: FeatureHints
    ) -> ColumnModel:
        windows = [self._window(order, self.rows, WIDTH) for order in orders]
        x = self._read(features, self.rows)
        y = self.values[self.rows]
        copies = self._copies(features, x[self.parts.train], y[self.parts.train])
        cells = Predictors(x, [self._copy(features[j], x[:, j]) for j in copies] + windows)
        model: NumberModel | CategoryModel
        if self.categorical:
            model, chances = CategoryModel.fit(
                cells, y, self.parts, hints, len(self.column.vocabulary)
            )
            scores = self._score_categories(chances, y[self.parts.train], y[self.parts.score])
        else:
            near = [
                neighbours_of(self.orderings.laid_out(order), self.values, self.gaps)
                for order in orders
            ]
            gaps = as_numbers(Predictors(self.evidence.read(features, self.gaps), near))
            possible = self.column.domain.nearest
            model, estimates = NumberModel.fit(
                as_numbers(cells), y, self.parts, hints, possible, gaps
            )
            scores = self._score_numbers(model, estimates, y[self.parts.train], y[self.parts.score])
        if model.method in ("median", "mode"):
            features = []
            orders = []
            copies = []
        return ColumnModel(
            features=features, orders=orders, copies=copies, model=model, scores=scores
        )

    def _score_categories(
        self, estimates: Chances, known: np.ndarray, truth: np.ndarray
    ) -> FillScores:
        sure = estimates.chances[:, 0] >= self.least_chance
        if not sure.any():
            return FillScores()
        mode = np.bincount(known.astype(int))[: len(self.column.vocabulary)].argmax()
        return FillScores(
            scored_cells=sure.sum(),
            error=(estimates.codes[:, 0] != truth)[sure].mean(),
            baseline_error=(mode != truth)[sure].mean(),
        )

    def _score_numbers(
        self, model: NumberModel, estimates: np.ndarray, known: np.ndarray, truth: np.ndarray
    ) -> FillScores:
        if not len(truth):
            return FillScores()
        median = self.column.domain.nearest(np.median(known, keepdims=True))
        mean = partial(np.average, weights=model.weights(truth))
        return FillScores(
            scored_cells=len(truth),
            error=np.sqrt(mean((estimates - truth) ** 2)),
            baseline_error=np.sqrt(mean((known.mean() - truth) ** 2)),
            mae=mean(np.abs(estimates - truth)),
            baseline_mae=mean(np.abs(median - truth)),
        )

    def _blocks(self, observed: np.ndarray) -> tuple[np.ndarray, float]:
        orders = self.orderings.orders([], [])[: MOST_KEYS + 1] if len(self.gaps) else []
        sample = self.rng.permutation(observed)[:_SAMPLE]
        steps = (
            (ordered, self._steps(ordered, sample), self._steps(ordered, self.gaps))
            for ordered in map(self.orderings.laid_out, orders)
        )
        return hiding.blocks_like_gaps(observed, steps)

    def _steps(
        self, ordered: OrderedRows, rows: np.ndarray, blocks: np.ndarray | None = None
    ) -> np.ndarray:
        return neighbours_of(ordered, self.values, rows, width=1, blocks=blocks).steps

    def _read(self, features: Sequence[Feature], rows: np.ndarray) -> np.ndarray:
        x = self.evidence.read(features, rows)
        gaps = self.evidence.read(features, self.gaps)
        return hiding.lose_like_gaps(x, gaps, self.rng)

    def _window(self, order: Ordering, rows: np.ndarray, width: int) -> Neighbours:
        ordered = self.orderings.laid_out(order)
        steps = self._steps(ordered, rows, self.blocks)
        gap_steps = self._steps(ordered, self.gaps)
        reach = hiding.reach_like_gaps(steps, gap_steps, self.tie_break[rows])
        return neighbours_of(ordered, self.values, rows, reach, width, self.blocks)

    def _copy(self, feature: Feature, x: np.ndarray) -> Neighbours:
        return copied_category(self.evidence, feature, self.column.vocabulary, x)

    def _copies(self, features: Sequence[Feature], x: np.ndarray, y: np.ndarray) -> list[int]:
        """The few features that most often hold the column's own category."""
        if not self.categorical:
            return []
        coded = [j for j, feature in enumerate(features) if self.evidence.is_category(feature)]
        same = {j: (self._copy(features[j], x[:, j]).values[:, 0, 0] == y).mean() for j in coded}
        return sorted((j for j in coded if same[j] > _COPIED), key=lambda j: -same[j])[:2]

    def _pick(
        self, offered: Sequence[Feature]
    ) -> tuple[list[Feature], list[Ordering], FeatureHints]:
        """The features and orders to read, judged on a sample of the training cells."""
        x = self._read(offered, self.sample)
        y = self.values[self.sample]
        targets = screening.as_targets(y, self.categorical)
        merits = screening.relevance(x, targets)
        coded = np.array([self.evidence.is_category(feature) for feature in offered], bool)
        ranked = _distinct(x, np.argsort(-merits, kind="stable").tolist())
        orders = self._pick_orders(offered, ranked, coded, merits)
        in_row = [j for j in ranked if is_own(offered[j])]
        kept = list(dict.fromkeys(in_row[:_OWN_FEATURES] + ranked))[:_FEATURES]
        if self.categorical:
            kept = list(dict.fromkeys(kept + self._copies(offered, x, y)))
            strongest = np.argsort(-merits[kept], kind="stable")[:_MIXED_FEATURES].tolist()
            hints = FeatureHints(np.flatnonzero(coded[kept]).tolist(), strongest)
            return [offered[j] for j in kept], orders, hints

        x = as_numbers(Predictors(x, [self._window(order, self.sample, WIDTH) for order in orders]))
        summaries = list(range(len(offered), x.shape[1]))
        numeric = np.array([j for j in ranked if not coded[j]] + summaries, int)
        formulas = find_formulas(x[:, numeric], y)
        for formula in formulas:
            formula.terms = numeric[formula.terms].tolist()
            kept += [j for j in formula.terms if j < len(offered)]
        if formulas:  # and what explains the errors of a plain guess, such as a change
            residuals = y - formulas[0](x)
            known = ~np.isnan(residuals)
            residual_targets = screening.as_targets(residuals[known], False)
            late = screening.relevance(x[known][:, ranked], residual_targets)
            kept += [ranked[i] for i in np.argsort(-late, kind="stable")[:_LATE_FEATURES]]
        kept = list(dict.fromkeys(kept))
        places = {j: place for place, j in enumerate(kept + summaries)}
        for formula in formulas:
            formula.terms = [places[j] for j in formula.terms]
        strongest = screening.complementary(x[:, kept + summaries], targets[:, 0], _MIXED_FEATURES)
        hints = FeatureHints(np.flatnonzero(coded[kept]).tolist(), strongest, formulas)
        return [offered[j] for j in kept], orders, hints

    def _pick_orders(
        self, offered: Sequence[Feature], ranked: list[int], coded: np.ndarray, merits: np.ndarray
    ) -> list[Ordering]:
        plain = [j for j in ranked if offered[j].column and not is_adjacent(offered[j])]
        in_row = [offered[j] for j in plain if coded[j] and is_own(offered[j])]
        elsewhere = [offered[j] for j in plain if coded[j] and not is_own(offered[j])]
        numbers = [offered[j] for j in plain if not coded[j] and merits[j] > 0.02]
        categories = [*in_row[:2], *elsewhere[:1], *in_row[2:], *elsewhere[1:]]
        tried = self.orderings.orders(categories, numbers)
        if not tried:
            return []
        # Bins say little of a category with many labels, such as a name, so each gets a try.
        columns = self.evidence.table.columns
        tried += [
            Ordering(alike=(f,))
            for f in in_row[3:9]
            if len(columns[f.column or ""].vocabulary) > 12
        ]
        y = self.values[self.sample]
        windows = (self._window(order, self.sample, 3) for order in tried)
        agreements = [screening.agreement(window, y, self.categorical) for window in windows]
        best = screening.best_orders(np.stack(agreements, 1), y, self.categorical, _ORDERS)
        return [tried[i] for i in best]


def _distinct(x: np.ndarray, features: list[int]) -> list[int]:
    """Without those that are constant, or that repeat an earlier one."""
    varies = np.fmax.reduce(x, 0) > np.fmin.reduce(x, 0)
    varies |= np.isnan(x).any(0) & ~np.isnan(x).all(0)
    first: dict[bytes, int] = {}
    for j in features:
        if varies[j]:
            first.setdefault(x[:, j].tobytes(), j)
    return list(first.values())
