"""Filling windows of a series from a node's other steps and from its neighbours.

A window is filled from its own steps alone, so nothing after a forecast's origin reaches it.
"""

import numpy as np
import scipy.sparse as sp

from rdl_pemix.homogeneous.context.diffusion import around, observed_mean
from rdl_pemix.homogeneous.context.learning import MOST_CELLS, learn

_MOST_HIDDEN = 0.15  # of the observed cells at a time, so that the rest is as full as it really is
_CHUNK_CELLS, _MOST_ROUNDS, _OTHER_CHANNELS = 500_000, 12, 8


def fill_windows(x: np.ndarray, graph: sp.csr_array, train: np.ndarray, seed: int) -> np.ndarray:
    """`x`, [nodes, windows, steps, channels], with its NaNs filled. It learns from the windows in
    `train`, by hiding in each the cells that are missing in another."""
    rng, filled = np.random.default_rng(seed), x.copy()
    at_once = max(1, _CHUNK_CELLS // x[:, 0, :, 0].size)
    for channel in np.flatnonzero(np.isnan(x).any((0, 1, 2))).tolist():
        usual = np.nan_to_num(observed_mean(x[..., channel][:, train], (1, 2)))
        examples, wanted = [], MOST_CELLS
        for _ in range(_MOST_ROUNDS):
            windows = rng.permutation(train)[:at_once]
            whole, lost = (
                x[:, windows],
                _like_gaps(x[:, rng.choice(train, len(windows))], channel, rng),
            )
            hidden = lost[..., channel] & ~np.isnan(whole[..., channel])
            cells = np.unravel_index(rng.permutation(np.flatnonzero(hidden))[:wanted], hidden.shape)
            evidence = _evidence(np.where(lost, np.nan, whole), channel, graph, usual, cells)
            examples.append((evidence, whole[..., channel][cells], windows[cells[1]]))
            if (wanted := wanted - len(evidence)) <= 0:
                break
        known, values, blocks = map(np.concatenate, zip(*examples, strict=True))
        fill = learn(known, values, blocks, rng)
        for start in range(0, x.shape[1], at_once):
            part = slice(start, start + at_once)
            gaps = np.nonzero(np.isnan(x[:, part, :, channel]))
            filled[:, part, :, channel][gaps] = fill(
                _evidence(x[:, part], channel, graph, usual, gaps)
            )
    return filled


def _like_gaps(others: np.ndarray, channel: int, rng: np.random.Generator) -> np.ndarray:
    """The gaps of some `others` windows: at fewer nodes if they are many, and random if none."""
    lost = np.isnan(others)
    if not (share := lost[..., channel].mean()):
        return rng.random(lost.shape) < _MOST_HIDDEN
    return lost & (rng.random((*lost.shape[:2], 1, 1)) < _MOST_HIDDEN / share)


def _evidence(
    x: np.ndarray,
    channel: int,
    graph: sp.csr_array,
    usual: np.ndarray,
    cells: tuple[np.ndarray, ...],
) -> np.ndarray:
    """For `cells` of a channel, as nodes, windows and steps. `usual` is each node's mean."""
    values, (nodes, windows, steps) = x[..., channel] - usual, cells
    near, diffused, share = around(values, graph)
    everywhere = np.broadcast_to(observed_mean(values, 0), values.shape)
    nearby = np.where(np.isnan(diffused), everywhere, diffused)

    places, length = np.arange(values.shape[2]), values.shape[2]
    before = np.maximum.accumulate(np.where(np.isnan(values), -1, places), 2)[cells]
    after = np.minimum.accumulate(np.where(np.isnan(values), length, places)[..., ::-1], 2)[
        ..., ::-1
    ][cells]
    back, ahead = (
        np.where(before < 0, np.nan, steps - before),
        np.where(after == length, np.nan, after - steps),
    )

    def along(series: np.ndarray) -> list[np.ndarray]:
        """At the last observed step, at the next, and between them."""
        last, following = (series[nodes, windows, at.clip(0, length - 1)] for at in (before, after))
        last, following = last + 0 * back, following + 0 * ahead
        between = (last * ahead + following * back) / (back + ahead)
        return [last, following, np.where(np.isnan(between), np.fmax(last, following), between)]

    own, apart = (observed_mean(part, 2)[nodes, windows, 0] for part in (values, values - nearby))
    estimates = [*along(values), own, near[cells], nearby[cells], everywhere[cells]]
    estimates += [nearby[cells] + offset for offset in (*along(values - nearby), apart)]
    level = usual[nodes, 0, 0]
    others = np.delete(x[cells], channel, 1)[:, :_OTHER_CHANNELS]
    return np.column_stack(
        [*(e + level for e in estimates), level, back, ahead, share[cells], others]
    )
