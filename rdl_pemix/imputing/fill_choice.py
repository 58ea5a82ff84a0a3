"""Choosing how to fill each column on some hidden cells, and scoring that choice on others."""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rdl_pemix.database.columns import Kind
from rdl_pemix.database.tables import Link, Table
from rdl_pemix.database.times import null_mask
from rdl_pemix.imputing.filling import Estimate, Filler, cell_values, estimate

_COMPONENTS = (2, 5, 20, 60)
_HIDDEN_SHARE = 0.1

Masks = dict[str, np.ndarray]


class Choice(NamedTuple):
    components: int
    positions: bool
    siblings: str | None  # the foreign key whose other rows inform a cell


_BASELINE = Choice(1, False, None)  # one component is the mean or the mode
_Estimator = Callable[[str, Choice, np.ndarray], Estimate]


def hide_cells(truth: dict[str, np.ndarray], seed: int) -> tuple[Masks, Masks]:
    """Two disjoint tenths of each column's observed cells: one to choose on, one to score on."""
    rng, choosing, scoring = np.random.default_rng(seed), {}, {}
    for column, values in truth.items():
        observed = rng.permutation(np.flatnonzero(pd.notna(values)))
        count, rows = int(_HIDDEN_SHARE * len(observed)), np.arange(len(values))
        choosing[column] = np.isin(rows, observed[:count])
        scoring[column] = np.isin(rows, observed[count : 2 * count])
    return choosing, scoring


def error_of(estimates: np.ndarray, truth: np.ndarray) -> float | None:
    if not len(truth):
        return None
    if truth.dtype == object:
        return float((estimates != truth).mean())
    return float(np.sqrt(((estimates - truth) ** 2).mean()))


def fill_columns(
    table: Table,
    kinds: dict[str, Kind],
    wanted: list[str],
    positions: np.ndarray,
    links: list[Link],
    seed: int,
) -> dict[str, tuple[Estimate, dict[str, Any]]]:
    """For each wanted column, the estimates of its NULLs and how they were made and scored."""
    truth = {column: cell_values(table, column, kinds[column]) for column in wanted}
    nulls = {column: null_mask(table.column(column)) for column in wanted}
    families: dict[str | None, np.ndarray] = {None: np.full(len(table), -1)}
    families |= {link.column: link.parent_rows for link in links}

    def estimator(hidden: Masks) -> _Estimator:
        filler = Filler(table, kinds, positions, hidden)
        fit = cache(filler.fit)
        posterior = lru_cache(1)(lambda column, *model: filler.posterior(fit(*model), column))

        def run(column: str, choice: Choice, rows: np.ndarray) -> Estimate:
            values, family = filler.values[column], families[choice.siblings]
            if hidden:
                family = _as_lonely_as(nulls[column], rows, family, pd.notna(values), seed)
            weights = posterior(column, choice.components, choice.positions)
            return estimate(values, weights, rows, family)

        return run

    def error(run: _Estimator, column: str, choice: Choice, cells: Masks) -> float | None:
        return error_of(run(column, choice, cells[column]).values, truth[column][cells[column]])

    choosing, scoring = hide_cells(truth, seed)
    placed = [False, True] if np.isfinite(positions).any() else [False]
    models = [(1, False), *product(_COMPONENTS, placed)]
    candidates = [Choice(k, use, siblings) for (k, use), siblings in product(models, families)]
    trial = estimator({column: choosing[column] | scoring[column] for column in wanted})
    exam, final = estimator(scoring), estimator({})

    result = {}
    for column in wanted:
        errors = [error(trial, column, choice, choosing) or 0 for choice in candidates]
        choice = candidates[int(np.argmin(errors))]  # the simplest of equals
        scores = {
            "scored_cells": int(scoring[column].sum()),
            "error": error(exam, column, choice, scoring),
            "baseline_error": error(exam, column, _BASELINE, scoring),
        }
        result[column] = final(column, choice, nulls[column]), scores | choice._asdict()
    return result


def _as_lonely_as(
    real: np.ndarray, hidden: np.ndarray, family: np.ndarray, observed: np.ndarray, seed: int
) -> np.ndarray:
    """Real NULLs cluster, so they have observed siblings less often than hidden cells do.

    Cutting hidden cells off from their families until the shares match keeps the score fair.
    """
    informed = np.isin(family, family[observed & (family >= 0)])
    if not informed[hidden].any():
        return family
    keep = informed[real].mean() / informed[hidden].mean()
    return np.where(hidden & (np.random.default_rng(seed).random(len(family)) >= keep), -1, family)
