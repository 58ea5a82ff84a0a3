"""Making observed cells look like a column's real NULLs, to learn from and to be scored on.

A real NULL often lacks other cells of its row too, or lies in a run of NULLs. Each observed cell
loses just enough more evidence for the two kinds to lack it equally often.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rdl_pemix.imputing.imputer.neighbours import OrderedRows

_MOST_HELD = 2000
_SURE = 2.5  # standard errors, so that a few NULLs set no pattern by chance
_IN_RUNS = 0.2  # the least share of NULLs that must come in runs, for cells to be hidden so
_LARGEST_BLOCK = 0.1  # of the observed cells, or too little would be left to learn from
_TILTS = np.linspace(-2, 2, 41)  # the exponents that are tried for importance weights
_SURE_OF_TILT = 2  # standard errors
_LEAST_SHARE = 0.1  # of the cells, which the weighted ones must still be worth


class Parts(NamedTuple):
    """Disjoint places in a column's cells."""

    train: np.ndarray
    choose: np.ndarray  # to pick a model on
    score: np.ndarray  # to report its error on

    def holding_only(self, cells: np.ndarray) -> "Parts":
        """With only the marked `cells` held out, and the others trained on, if any remain."""
        if not (cells[self.choose].any() and cells[self.score].any()):
            return self
        held = np.concatenate([self.choose, self.score])
        train = np.concatenate([self.train, held[~cells[held]]])
        return Parts(train, self.choose[cells[self.choose]], self.score[cells[self.score]])


def split_cells(blocks: np.ndarray, most_trained: int, rng: np.random.Generator) -> Parts:
    """Split some cells at random, keeping those of one of their `blocks` together if it can."""
    codes = np.unique(blocks, return_inverse=True)[1]
    order = np.argsort(rng.random(len(codes))[codes], kind="stable")
    held = min(int(len(codes) * (0.1 if len(codes) > 2000 else 0.15)), _MOST_HELD)
    train = rng.permutation(order[2 * held :])[:most_trained]
    return Parts(train, order[:held], order[held : 2 * held])


def blocks_like_gaps(
    rows: np.ndarray, orderings: Iterable[tuple[OrderedRows, np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, float]:
    """A block for each of the observed `rows`, as long as the runs in which real NULLs come, and
    the share of the NULLs that come so. A run may be all the rows of one parent.

    With each ordering come the steps to the nearest observed cells, from `rows` and from gaps.
    """
    blocks = rows
    most = 0.0
    for ordered, steps, gap_steps in orderings:
        nearest = steps.min(1).clip(max=len(ordered.rows))
        gap_nearest = gap_steps.min(1).clip(max=len(ordered.rows))
        usual = np.quantile(nearest, 0.75)
        far = gap_nearest[gap_nearest > usual]
        by_chance = (nearest > usual).mean()
        share = (len(far) / len(gap_nearest) - by_chance) / (1 - by_chance)
        if share > max(most, _IN_RUNS, 2 / len(gap_nearest)):
            run = int(4 * np.median(far))  # the middle cell of a run's half is a quarter in
            starts = np.searchsorted(ordered.groups[ordered.rows], ordered.groups[rows])
            runs = starts + (ordered.places[rows] - starts) // run
            runs = np.where(ordered.groups[rows] < 0, ordered.places[rows], runs)
            if np.unique(runs, return_counts=True)[1].max() <= _LARGEST_BLOCK * len(rows):
                blocks = runs
                most = share
    return blocks, most


def lose_like_gaps(x: np.ndarray, gaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The evidence `x` of observed cells, with NaN as often as in the evidence of real `gaps`."""
    if not len(gaps):
        return x
    lacking = np.isnan(gaps)
    usual_share = np.isnan(x).mean(0)
    gap_share = lacking.mean(0)
    excess = gap_share - usual_share
    excess *= excess > _SURE * np.sqrt((usual_share + 0.01) / len(gaps))
    chance = excess / np.maximum((1 - usual_share) * gap_share, 1e-9)
    lost = lacking[rng.integers(len(gaps), size=len(x))] & (rng.random((len(x), 1)) < chance)
    return np.where(lost, np.nan, x)


def reach_like_gaps(
    steps: np.ndarray, gap_steps: np.ndarray, tie_break: np.ndarray
) -> np.ndarray | None:
    """How far observed cells must look for neighbours to find them as far away as real gaps do.

    `steps` and `gap_steps` are [cells, 2] steps to the nearest observed cells. `tie_break` breaks
    ties, alike on both sides and in every order. None if the gaps are no lonelier.
    """
    if not len(gap_steps):
        return None
    closeness = 1 / steps
    shortfall = closeness.mean() - (1 / gap_steps).mean()
    if shortfall <= _SURE * (closeness.std() + 0.05) / np.sqrt(len(gap_steps)):
        return None
    reach = np.empty(steps.shape)
    for side in (0, 1):
        matched = np.sort(gap_steps[:, side])[np.arange(len(steps)) * len(gap_steps) // len(steps)]
        reach[np.lexsort((tie_break, steps[:, side])), side] = matched
    return reach


def find_tilt(values: np.ndarray, estimates: np.ndarray, of_gaps: np.ndarray) -> float:
    """The t for which importance weights exp(t * value) make hidden cells stand for real gaps.

    It takes the hidden cells' `values` and `estimates`, and the estimates of real gaps, all as
    normal scores. 0 unless the estimates differ beyond chance.
    """
    if min(len(values), len(of_gaps)) < 2:
        return 0
    doubt = np.sqrt(estimates.var() / len(estimates) + of_gaps.var() / len(of_gaps))
    if abs(of_gaps.mean() - estimates.mean()) <= _SURE_OF_TILT * doubt:
        return 0
    weights = np.exp(_TILTS[:, None] * values)
    weights /= weights.sum(1, keepdims=True)
    misses = np.abs(weights @ estimates - of_gaps.mean())
    effective_sizes = 1 / (weights**2).sum(1)
    enough = effective_sizes >= _LEAST_SHARE * len(values)
    return float(_TILTS[np.where(enough, misses, np.inf).argmin()])
