"""One column's model: what it reads, how it was scored, and the fills that it gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rdl_pemix.imputing.imputer.categories import CategoryModel, Cells
from rdl_pemix.imputing.imputer.columns import Column
from rdl_pemix.imputing.imputer.evidence import Feature
from rdl_pemix.imputing.imputer.neighbours import Lines, Order, echo, summarise, window
from rdl_pemix.imputing.imputer.numbers import NumberModel
from rdl_pemix.imputing.imputer.stored import Stored

_CHUNK_ROWS = 50_000


class Fills(NamedTuple):
    """The filled cells of one column."""

    column: Column
    rows: np.ndarray
    values: np.ndarray  # numbers, or places among the column's labels
    low: np.ndarray  # a number's 90% interval; NaN for a category
    high: np.ndarray
    uncertainty: np.ndarray  # a number's standard deviation, or a category's chance of being wrong

    def spelt(self) -> np.ndarray:
        """The numbers, or the labels as text."""
        if self.column.kind == "numerical":
            return self.values
        return np.array(self.column.labels, object)[self.values.astype(int)]


class Scores(Stored):
    """On hidden cells that took no part in fitting or choosing. None if there were too few."""

    scored_cells: int = 0
    error: float | None = None  # the RMSE, or the share of wrong categories
    baseline_error: float | None = None  # of the mean, or of the mode
    mae: float | None = None
    baseline_mae: float | None = None  # of the median


class ColumnModel(Stored):
    features: list[Feature]
    orders: list[Order]
    echoes: list[int] = []  # places of the features that often hold the very category
    model: NumberModel | CategoryModel
    scores: Scores

    def fill(
        self, lines: Lines, column: Column, rows: np.ndarray, rng: np.random.Generator | None
    ) -> Fills:
        """The best estimates for `rows` or, with `rng`, values drawn from their distributions."""
        chunks = np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS)
        found = np.hstack([self._fill(lines, column, chunk, rng) for chunk in chunks])
        return Fills(column, rows, *found)

    def _fill(
        self, lines: Lines, column: Column, rows: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        values, model = lines.evidence.sheet.cells[column.name], self.model
        windows = [window(lines.line(order), values, rows) for order in self.orders]
        x = lines.evidence.read(self.features, rows)
        echoes = [
            echo(lines.evidence, self.features[j], column.labels, x[:, j]) for j in self.echoes
        ]
        cells = Cells(x, echoes + windows)
        if isinstance(model, CategoryModel):
            found, none = model.estimate(cells), np.full(len(rows), np.nan)
            codes = model.draw(found, rng) if rng else found.codes[:, 0]
            return np.stack([codes, none, none, 1 - found.chances[:, 0]])
        estimates = model.estimate(as_numbers(cells))
        centre, scale = estimates
        best = column.nearest_possible(centre)
        low, high = _possible_ends(column, model.interval(estimates), best)
        if rng:
            best = column.nearest_possible(centre + scale * rng.choice(model.residuals, len(rows)))
        return np.stack([best, low, high, scale * model.deviation])


def as_numbers(cells: Cells) -> np.ndarray:
    """The features of a numeric column: its context, then a summary of each of its windows."""
    return np.hstack([cells.x, *map(summarise, cells.windows)])


def _possible_ends(column: Column, ends: np.ndarray, best: np.ndarray) -> Sequence[np.ndarray]:
    """Moved inwards to values that can occur, which loses no coverage, but never past `best`."""
    low, high = ends.clip(column.levels[0], column.levels[-1])
    if column.listed:
        low = column.levels[np.searchsorted(column.levels, low)]
        high = column.levels[np.searchsorted(column.levels, high, "right") - 1]
    elif column.decimals is not None:
        unit = 10.0**column.decimals
        low, high = np.ceil(low * unit - 1e-6) / unit, np.floor(high * unit + 1e-6) / unit
    return np.minimum(low, best), np.maximum(high, best)
