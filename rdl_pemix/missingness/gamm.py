"""The GAMM taxonomy: missingness driven by attributes, structure or neighbours, as MAR or MNAR.

A cell vanishes with probability sigmoid(strength * score + bias), with the bias set to reach the
rate. The scores are our reconstruction, and each is standardised so that strengths compare.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from rdl_pemix.errors import InputError
from rdl_pemix.missingness.neighbourhoods import Setting

DRIVERS = {
    "a": ["attributes"],
    "s": ["structure"],
    "n": ["neighbours"],
    "g": ["attributes", "structure", "neighbours"],
}
NEED_COMPLETE_COLUMNS = ("a-mar", "n-mar", "g-mar")
NEED_HIDDEN_EDGES = ("s-mnar", "g-mnar")
NEED_NEIGHBOURS = ("s-mar", "s-mnar", "n-mar", "n-mnar")


def complete_columns(columns: int, rate: float) -> int:
    """How many columns a MAR mechanism keeps whole, to have something observed to depend on."""
    return max(1, round((0.25 if rate <= 0.6 else 0.1) * columns))


def refuse_infeasible(rate: float, highest: float) -> None:
    """Refuse a `rate` above the `highest` that a MAR mechanism can reach."""
    if rate > highest + 1e-12:
        raise InputError(
            f"A MAR mechanism keeps some columns complete, so it cannot reach a rate of {rate:g}. "
            f"The highest feasible rate here is {np.floor(1000 * highest + 1e-9) / 1000:g}."
        )


def check_feasible(mechanism: str, rates: Sequence[float], columns: int) -> None:
    """Refuse any of the `rates` that `mechanism` cannot reach with that many `columns`."""
    if mechanism not in NEED_COMPLETE_COLUMNS:
        return
    for rate in rates:
        refuse_infeasible(rate, 1 - complete_columns(columns, rate) / columns)


def mcar(setting: Setting, rate: float, rng: np.random.Generator) -> np.ndarray:
    """A mask in which each cell vanishes with the chance `rate`."""
    return rng.random(setting.features.shape) < rate


def gamm(
    drivers: Sequence[str], at_random: bool, setting: Setting, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """A mask whose chances follow the `drivers`: observed ones if `at_random`, else hidden ones."""
    nodes, columns = setting.features.shape
    maskable = np.ones(columns, bool)
    if at_random and drivers != ["structure"]:
        kept = setting.complete_columns or complete_columns(columns, rate)
        refuse_infeasible(rate, 1 - kept / columns)
        public = np.flatnonzero(~np.broadcast_to(setting.private, (nodes, columns)).all(0))
        candidates = public if len(public) >= kept else np.arange(columns)
        maskable[rng.choice(candidates, kept, replace=False)] = False
    if not (rate and maskable.any()):
        return np.zeros((nodes, columns), bool)

    def shared() -> np.ndarray:
        values = np.where(setting.private, np.nan, setting.features)
        if at_random:
            return _standardised(values[:, ~maskable]).mean(1, keepdims=True)
        return _standardised(values)

    def structure() -> np.ndarray:
        degrees = setting.neighbours.sizes() if at_random else setting.hidden_degrees
        if degrees is None:
            raise InputError(
                "s-mnar and g-mnar depend on edges that are hidden. Pass hidden_edges, "
                "or put a hidden_edge_index in the graph's .npz file."
            )
        return np.log1p(degrees)[:, None]

    terms = {
        "attributes": lambda: shared() if at_random else _standardised(setting.features),
        "structure": structure,
        "neighbours": lambda: setting.neighbours.mean(shared()),
    }
    score = sum(_standardised(terms[driver]()) for driver in drivers) / np.sqrt(len(drivers))
    scores = setting.strength * np.asarray(score)
    # Only cells that still have a value count towards the rate.
    weights = (~np.isnan(setting.features) & maskable & setting.counted).astype(float)
    if scores.shape != weights.shape:
        weights = weights.sum(1, keepdims=True)
    chances = _calibrated(scores, weights, rate / maskable.mean())
    return (rng.random((nodes, columns)) < chances) & maskable


def _standardised(values: np.ndarray) -> np.ndarray:
    """By column. A value that is already missing counts as average, as does a constant column."""
    observed = ~np.isnan(values)
    counts = observed.sum(0).clip(1)
    filled = np.nan_to_num(values.astype(float))
    centred = (filled - filled.sum(0) / counts) * observed
    deviations = np.sqrt((centred**2).sum(0) / counts)
    return centred / np.where(deviations > 1e-12 * np.abs(filled).max(0), deviations, np.inf)


def _calibrated(scores: np.ndarray, weights: np.ndarray, rate: float) -> np.ndarray:
    if rate >= 1 - 1e-12 or not weights.any():
        return np.full_like(scores, rate)
    reach = np.abs(scores).max() + 800
    total = weights.sum()

    def excess(bias: float) -> float:
        return float(np.vdot(expit(scores + bias), weights) / total - rate)

    return expit(scores + brentq(excess, -reach, reach, xtol=1e-6))
