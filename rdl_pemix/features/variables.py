"""A table's numbers, categories and NULL flags as standardised variables, for a Gaussian model."""

from functools import lru_cache
from typing import Literal

import numpy as np
from scipy.special import ndtri

from rdl_pemix.data.columns import Column, category_codes, number_scores
from rdl_pemix.data.manifests import Strict
from rdl_pemix.data.tables import Table
from rdl_pemix.mapped import new_array

_QUANTILES = 101
_CATEGORIES = 8
_MAX_VARIABLES = 64
_FEWEST_ROWS = 5


class Variable(Strict):
    """A number by its rank, whether a cell holds one category, or whether it is NULL."""

    column: str
    sort: Literal["number", "category", "null"]
    quantiles: list[float] = []  # of a number's scores, evenly spaced
    code: int = 0  # of a category
    share: float = 0.0  # of the rows in which a category or a NULL is found

    @property
    def deviation(self) -> float:
        return float(np.sqrt(self.share * (1 - self.share)).clip(0.2))


def cell_codes(table: Table, column: Column, rows: np.ndarray | None = None) -> np.ndarray:
    """A numerical column's scores or a categorical one's codes, with NaN for NULL."""
    values = table.column(column.name)
    where = f"{table.name}.{column.name}"
    values = values if rows is None else values.take(rows)
    if column.kind == "numerical":
        return number_scores(column, values, where)
    codes = category_codes(column, values, where)
    return np.where(codes < 0, np.nan, codes).astype(np.float32)


def fit_variables(table: Table, columns: list[Column], rows: np.ndarray) -> list[Variable]:
    """The variables of the numbers and categories that vary in `rows`. A wide table gets the
    first 64, taken from its columns in turn."""
    turns: list[list[Variable]] = []
    for column in (c for c in columns if c.kind in ("numerical", "categorical")):
        cells = cell_codes(table, column, rows)
        own = []
        found = cells[~np.isnan(cells)]
        if len(found) < _FEWEST_ROWS:
            continue
        if column.kind == "numerical":
            quantiles = np.quantile(found, np.linspace(0, 1, _QUANTILES), method="nearest")
            own.append(Variable(column=column.name, sort="number", quantiles=quantiles.tolist()))
        else:
            counts = np.bincount(found.astype(int))[: len(column.vocabulary)]
            common = [c for c in np.argsort(-counts, kind="stable")[:_CATEGORIES] if counts[c]]
            own += [
                Variable(column=column.name, sort="category", code=c, share=counts[c] / len(found))
                for c in common
            ]
        if own and len(found) < len(cells):
            own.insert(
                1, Variable(column=column.name, sort="null", share=1 - len(found) / len(cells))
            )
        turns.append(own)
    ranked = sorted((place, i) for i, own in enumerate(turns) for place in range(len(own)))
    return [turns[i][place] for place, i in sorted(ranked[:_MAX_VARIABLES], key=lambda p: p[::-1])]


def read_variables(table: Table, columns: list[Column], variables: list[Variable]) -> np.ndarray:
    """[rows, variables] float32, with NaN where a number or category is NULL."""
    by_name = {column.name: column for column in columns}
    cells = lru_cache(1)(lambda name: cell_codes(table, by_name[name]))
    values = new_array((len(table), len(variables)), np.float32)
    for j, variable in enumerate(variables):
        own = cells(variable.column)
        if variable.sort == "number":
            knots, counts = np.unique(np.array(variable.quantiles, np.float32), return_counts=True)
            middles = (counts.cumsum() - counts / 2) / counts.sum()
            values[:, j] = np.where(np.isnan(own), np.nan, np.interp(own, knots, ndtri(middles)))
            continue
        flags = np.isnan(own)
        if variable.sort == "category":
            flags = np.where(flags, np.nan, own == variable.code)
        values[:, j] = (flags - variable.share) / variable.deviation
    return values
