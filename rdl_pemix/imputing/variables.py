"""Numbers, categories and NULL flags as standardised variables, for a Gaussian model."""

from itertools import groupby
from typing import Literal

import numpy as np
from scipy.special import ndtri

from rdl_pemix.data.columns import Column, flags
from rdl_pemix.data.tables import Table
from rdl_pemix.mapped import new_array
from rdl_pemix.storage import Stored

_QUANTILES = 101
_CATEGORIES = 8
_MAX_VARIABLES = 64
_FEWEST_ROWS = 5


class Variable(Stored):
    """A number by its rank, whether a cell holds one category, or whether it is NULL."""

    column: str
    kind: Literal["number", "category", "null"]
    quantiles: list[float] = []  # of a number's scores, evenly spaced
    code: int = 0  # of a category
    share: float = 0.0  # of the rows in which a category or a NULL is found

    def of(self, scores: np.ndarray) -> np.ndarray:
        """Its values, from the column's `scores`."""
        if self.kind == "number":
            return to_normal(scores, np.array(self.quantiles, np.float32))
        is_set = np.isnan(scores) if self.kind == "null" else flags(scores, self.code)
        return (is_set - self.share) / self._deviation

    def chance(self, values: np.ndarray) -> np.ndarray:
        """Of a category or a NULL, from expected values of this variable."""
        return (self.share + self._deviation * values).clip(0, 1)

    @property
    def _deviation(self) -> float:
        return float(np.sqrt(self.share * (1 - self.share)).clip(0.2))


def fit_variables(table: Table, columns: list[Column], rows: np.ndarray) -> list[Variable]:
    """The variables of the numbers and categories that vary in `rows`. A wide table gets the
    first 64, taken from its columns in turn."""
    encoded = (column for column in columns if column.kind in ("numerical", "categorical"))
    by_column = [_variables_of(column, column.scores_in(table, rows)) for column in encoded]
    turns = sorted((turn, j) for j, some in enumerate(by_column) for turn in range(len(some)))
    taken = sorted((j, turn) for turn, j in turns[:_MAX_VARIABLES])
    return [by_column[j][turn] for j, turn in taken]


def read_variables(table: Table, columns: list[Column], variables: list[Variable]) -> np.ndarray:
    """[rows, variables] float32, with NaN where a number or category is NULL."""
    by_name = {column.name: column for column in columns}
    values = new_array((len(variables), len(table)), np.float32)
    for name, of_column in groupby(enumerate(variables), lambda pair: pair[1].column):
        scores = by_name[name].scores_in(table)
        for j, variable in of_column:
            values[j] = variable.of(scores)
    return values.T


def to_normal(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Each value's rank among evenly spaced `quantiles`, as a normal score.

    Ties take their middle, and NaN stays.
    """
    levels, first, counts = np.unique(quantiles, return_index=True, return_counts=True)
    scores = np.interp(values, levels, ndtri((first + counts / 2) / len(quantiles)))
    return np.where(np.isnan(values), np.nan, scores)


def _variables_of(column: Column, scores: np.ndarray) -> list[Variable]:
    """The most important first."""
    name = column.name
    observed = scores[~np.isnan(scores)]
    if len(observed) < _FEWEST_ROWS:
        return []
    if column.kind == "numerical":
        quantiles = np.quantile(observed, np.linspace(0, 1, _QUANTILES), method="nearest")
        variables = [Variable(column=name, kind="number", quantiles=quantiles.tolist())]
    else:
        counts = np.bincount(observed.astype(int))[: len(column.vocabulary)]
        variables = [
            Variable(column=name, kind="category", code=code, share=counts[code] / len(observed))
            for code in np.argsort(-counts, kind="stable")[:_CATEGORIES]
            if counts[code]
        ]
    if variables and len(observed) < len(scores):
        null_share = 1 - len(observed) / len(scores)
        variables.insert(1, Variable(column=name, kind="null", share=null_share))
    return variables
