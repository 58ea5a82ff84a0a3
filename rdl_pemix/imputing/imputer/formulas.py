"""Short linear formulas, such as a total that is the last one plus this row's amount.

Trees cannot copy or add numbers, so they start from the best formula that a row has the terms for.
"""

import numpy as np

from rdl_pemix.storage import Stored

_MOST_TERMS = 4
_SEARCHES = 3
_COPIES = 4
_FEWEST_ROWS = 20
_WORTH_A_TERM = 0.85  # the error with it, as a share of that without


class Formula(Stored):
    """A weighted sum of a few features, plus a constant."""

    terms: list[int]  # places among the features
    weights: list[float]
    constant: float = 0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The estimate for each row of `x`, or NaN if it lacks a term."""
        return x[:, self.terms] @ np.array(self.weights) + self.constant


def find_formulas(x: np.ndarray, y: np.ndarray) -> list[Formula]:
    """Copies of one feature and sums of a few that estimate `y` better than its median does."""
    known = ~np.isnan(x)
    deviations = np.abs(y - np.median(y))
    errors = np.nansum(np.abs(x - y[:, None]), 0) / (deviations @ known).clip(1e-12)
    errors[(known.sum(0) < _FEWEST_ROWS) | (deviations @ known == 0)] = np.inf
    copies = [int(j) for j in np.argsort(errors, kind="stable")[:_COPIES] if errors[j] < 1]
    formulas = [Formula(terms=[j], weights=[1]) for j in copies]
    usable = known.sum(0) >= max(_FEWEST_ROWS, len(y) // 5)
    for start in [None, *formulas[:_SEARCHES]]:
        grown = _grow(x, y, start, usable)
        if grown is None or grown == start:
            continue
        if sorted(grown.terms) not in [sorted(f.terms) for f in formulas if f != start]:
            formulas.append(grown)
    return formulas


def _grow(
    x: np.ndarray, y: np.ndarray, formula: Formula | None, usable: np.ndarray
) -> Formula | None:
    """Add the term that best fits what is left, for as long as the error falls enough."""
    for _ in range(_MOST_TERMS - 1 if formula else _MOST_TERMS):
        terms = formula.terms if formula else []
        residuals = y - (formula(x) if formula else np.median(y))
        rows = ~np.isnan(residuals)
        gains = _gains(x[rows], residuals[rows], terms) * usable
        best = None
        least = _WORTH_A_TERM
        for term in np.argsort(-gains, kind="stable")[:2].tolist():
            both = rows & ~np.isnan(x[:, term])
            if gains[term] > 0 and both.sum() >= _FEWEST_ROWS * (len(terms) + 1):
                longer = _fit(x[both][:, [*terms, term]], y[both], [*terms, term])
                error_before = np.abs(residuals[both]).sum()
                error = np.abs(longer(x)[both] - y[both]).sum() / max(error_before, 1e-300)
                if error < least and error_before > 1e-9 * np.abs(y[both]).sum():
                    best = longer
                    least = error
        if best is None:
            break
        formula = best
    return formula


def _gains(x: np.ndarray, residuals: np.ndarray, terms: list[int]) -> np.ndarray:
    """Each feature's squared correlation with `residuals`, given the terms. Outliers count less."""
    known = ~np.isnan(x)
    weights = 1 / np.maximum(np.abs(residuals), np.quantile(np.abs(residuals), 0.95) + 1e-300)
    weights /= weights.max()
    values = np.where(known, x, 0)
    values = (values - values.sum(0) / known.sum(0).clip(1)) * known * weights[:, None]
    size = (values**2).sum(0)
    if terms:
        basis = np.linalg.qr(values[:, terms])[0]
        values = (values - basis @ (basis.T @ values)) * known
    residuals = residuals * weights
    rest = (values**2).sum(0)
    gains = (residuals @ values) ** 2 / np.maximum(rest * (residuals**2 @ known), 1e-300)
    return gains * np.sqrt(known.mean(0)) * (rest > 1e-9 * size)


def _fit(x: np.ndarray, y: np.ndarray, terms: list[int]) -> Formula:
    """Least absolute error by reweighting. Whole weights are taken if they are about as good."""
    centre = x.mean(0)
    scale = x.std(0) + 1e-300
    design = np.column_stack([(x - centre) / scale, np.ones(len(x))])
    weights = np.ones(len(x))
    for _ in range(8):
        weighted = design.T * (weights / weights.mean())
        solved = np.linalg.solve(weighted @ design + 1e-9 * np.eye(len(terms) + 1), weighted @ y)
        errors = np.abs(y - design @ solved)
        weights = 1 / (errors + 1e-3 * errors.mean() + 1e-100)
    slopes = solved[:-1] / scale
    whole = y - x @ slopes.round()
    if np.abs(whole - np.median(whole)).mean() <= 1.02 * errors.mean():
        slopes = slopes.round()
    return Formula(terms=terms, weights=slopes.tolist(), constant=np.median(y - x @ slopes))
