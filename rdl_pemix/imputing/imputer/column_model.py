"""One column's model: what it reads, how it was scored, and the fills that it gives."""

from typing import NamedTuple

import numpy as np

from rdl_pemix.context.feature import Feature
from rdl_pemix.data.columns import Column
from rdl_pemix.imputing.imputer.categories import CategoryModel, Predictors
from rdl_pemix.imputing.imputer.neighbours import (
    Ordering,
    Orderings,
    copied_category,
    neighbours_of,
    summarise,
)
from rdl_pemix.imputing.imputer.numbers import NumberModel
from rdl_pemix.imputing.imputer.support import Support
from rdl_pemix.storage import Stored

_CHUNK_ROWS = 50_000
_CLEARLY = 1.28  # standard errors of a coin's tosses


class Fills(NamedTuple):
    """The filled cells of one column."""

    column: Column
    rows: np.ndarray
    values: np.ndarray  # numbers, or places among the column's labels
    low: np.ndarray  # a number's 90% interval; NaN for a category
    high: np.ndarray
    uncertainty: np.ndarray  # a number's standard deviation, or a category's chance of being wrong

    def select(self, cells: np.ndarray) -> "Fills":
        """Only the marked `cells`."""
        return Fills(self.column, *(array[cells] for array in self[1:]))

    def spelt(self) -> np.ndarray:
        """The numbers, or the labels as text."""
        if self.column.kind == "numerical":
            return self.values
        return np.array(self.column.vocabulary, object)[self.values.astype(int)]


class FillScores(Stored):
    """On hidden cells that took no part in fitting or choosing, and that would have been filled.

    None if there were too few.
    """

    scored_cells: int = 0
    error: float | None = None  # the RMSE, or the share of wrong categories
    baseline_error: float | None = None  # of the mean, or of the mode
    mae: float | None = None
    baseline_mae: float | None = None  # of the median


class ColumnModel(Stored):
    """A column's fitted model, with the features and the orders of neighbours that it reads."""

    features: list[Feature]
    orders: list[Ordering]
    copies: list[int] = []  # places of the features that often hold the very category
    model: NumberModel | CategoryModel
    scores: FillScores
    support: Support = Support()

    def is_mostly_right(self) -> bool:
        """For a category: whether its chances can be trusted. The mode's is a plain count, and any
        other model's fills must have been right in clearly more than half of the hidden cells."""
        if self.model.method == "mode":
            return True
        lead = 1 - 2 * (self.scores.error or 0)
        return lead * self.scores.scored_cells**0.5 > _CLEARLY

    def evidence(self) -> list[Feature]:
        """All features that its fills depend on."""
        sorting = [f for order in self.orders for f in (*order.alike, order.by) if f]
        return self.features + sorting

    def fill(
        self,
        orderings: Orderings,
        column: Column,
        rows: np.ndarray,
        rng: np.random.Generator | None,
    ) -> Fills:
        """The best estimates for `rows` or, with `rng`, values drawn from their distributions."""
        chunks = np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS)
        arrays = np.hstack([self._fill(orderings, column, chunk, rng) for chunk in chunks])
        return Fills(column, rows, *arrays)

    def _fill(
        self,
        orderings: Orderings,
        column: Column,
        rows: np.ndarray,
        rng: np.random.Generator | None,
    ) -> np.ndarray:
        """[4, rows]: the values, lows, highs and uncertainties of `Fills`."""
        values = orderings.evidence.table.lent(column.name)
        model = self.model
        windows = [neighbours_of(orderings.laid_out(order), values, rows) for order in self.orders]
        x = orderings.evidence.read(self.features, rows)
        copies = [
            copied_category(orderings.evidence, self.features[j], column.vocabulary, x[:, j])
            for j in self.copies
        ]
        cells = Predictors(x, copies + windows)
        if isinstance(model, CategoryModel):
            candidates = model.estimate(cells)
            no_interval = np.full(len(rows), np.nan)
            codes = model.draw(candidates, rng) if rng else candidates.codes[:, 0]
            return np.stack([codes, no_interval, no_interval, 1 - candidates.chances[:, 0]])
        estimates = model.estimate(as_numbers(cells))
        centre, scale = estimates
        best = column.domain.nearest(centre)
        # Moved inwards to values that can occur, which loses no coverage, but never past `best`.
        low, high = column.domain.between(*model.interval(estimates))
        low = np.minimum(low, best)
        high = np.maximum(high, best)
        if rng:
            best = column.domain.nearest(centre + scale * rng.choice(model.residuals, len(rows)))
        return np.stack([best, low, high, scale * model.deviation])


def as_numbers(cells: Predictors) -> np.ndarray:
    """The features of a numeric column: its context, then a summary of each of its windows."""
    return np.hstack([cells.x, *map(summarise, cells.windows)])
