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

_TILTS = np.linspace(-2, 2, 41)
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
    return Parts(
        rng.permutation(order[2 * held :])[:most_trained], order[:held], order[held : 2 * held]
    )


def blocks_like_gaps(
    rows: np.ndarray, orderings: Iterable[tuple[OrderedRows, np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, float]:
    """A block for each of the observed `rows`, as long as the runs in which real NULLs come, and
    the share of the NULLs that come so. A run may be all the rows of one parent.

    With each line come the steps to the nearest observed cells, from observed cells and from gaps.
    """
    blocks = rows
    most = 0.0
    for line, *steps in orderings:
        ours, theirs = (part.min(1).clip(max=len(line.rows)) for part in steps)
        usual = np.quantile(ours, 0.75)
        far = theirs[theirs > usual]
        by_chance = (ours > usual).mean()
        share = (len(far) / len(theirs) - by_chance) / (1 - by_chance)
        if share > max(most, _IN_RUNS, 2 / len(theirs)):
            run = int(4 * np.median(far))  # the middle cell of a run's half is a quarter in
            starts = np.searchsorted(line.groups[line.rows], line.groups[rows])
            found = starts + (line.places[rows] - starts) // run
            found = np.where(line.groups[rows] < 0, line.places[rows], found)
            if np.unique(found, return_counts=True)[1].max() <= _LARGEST_BLOCK * len(rows):
                blocks = found
                most = share
    return blocks, most


def lose_like_gaps(x: np.ndarray, gaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The evidence `x` of observed cells, with NaN as often as in the evidence of real `gaps`."""
    if not len(gaps):
        return x
    lacking = np.isnan(gaps)
    ours = np.isnan(x).mean(0)
    theirs = lacking.mean(0)
    excess = (theirs - ours) * (theirs - ours > _SURE * np.sqrt((ours + 0.01) / len(gaps)))
    chance = excess / np.maximum((1 - ours) * theirs, 1e-9)
    lost = lacking[rng.integers(len(gaps), size=len(x))] & (rng.random((len(x), 1)) < chance)
    return np.where(lost, np.nan, x)


def reach_like_gaps(
    ours: np.ndarray, theirs: np.ndarray, tie_break: np.ndarray
) -> np.ndarray | None:
    """How far observed cells must look for neighbours to find them as far away as real gaps do.

    `ours` and `theirs` are [cells, 2] steps to the nearest observed cells. `tie_break` breaks ties,
    alike on both sides and in every order. None if the gaps are no lonelier.
    """
    if not len(theirs):
        return None
    near, theirs_near = (1 / steps for steps in (ours, theirs))
    if near.mean() - theirs_near.mean() <= _SURE * (near.std() + 0.05) / np.sqrt(len(theirs)):
        return None
    reach = np.empty(ours.shape)
    for side in (0, 1):
        matched = np.sort(theirs[:, side])[np.arange(len(ours)) * len(theirs) // len(ours)]
        reach[np.lexsort((tie_break, ours[:, side])), side] = matched
    return reach


def find_tilt(values: np.ndarray, estimates: np.ndarray, of_gaps: np.ndarray) -> float:
    """From the hidden cells' `values` and `estimates`, and the estimates of real gaps, all as
    normal scores. 0 unless the estimates differ beyond chance."""
    if min(len(values), len(of_gaps)) < 2:
        return 0
    doubt = np.sqrt(estimates.var() / len(estimates) + of_gaps.var() / len(of_gaps))
    if abs(of_gaps.mean() - estimates.mean()) <= _SURE_OF_TILT * doubt:
        return 0
    weights = np.exp(_TILTS[:, None] * values)
    weights /= weights.sum(1, keepdims=True)
    misses = np.abs(weights @ estimates - of_gaps.mean())
    enough = 1 / (weights**2).sum(1) >= _LEAST_SHARE * len(values)
    return float(_TILTS[np.where(enough, misses, np.inf).argmin()])
