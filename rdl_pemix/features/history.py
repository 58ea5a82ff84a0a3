"""Running totals of each row's events, as of any time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rdl_pemix.mapped import new_array

# Values are summed as integers, so that no total depends on the order of summing.
_UNIT = 4096
_BLOCK_ROWS = 2**16  # events and questions, so that their work stays in the processor's cache


class Events(NamedTuple):
    owners: np.ndarray  # -1 for none
    times: np.ndarray
    values: np.ndarray  # [events, columns], NaN for NULL
    weights: np.ndarray | None = None  # like the values: how many observations each is worth

    def select(self, index: np.ndarray) -> "Events":
        weights = None if self.weights is None else self.weights[index]
        return Events(self.owners[index], self.times[index], self.values[index], weights)


def in_blocks(events: Events, owners: np.ndarray) -> Iterator[tuple[Events, np.ndarray]]:
    """The events of some owners at a time, with the places of those among `owners`.

    A `History` of each block takes little memory, and all of them a time linear in the events.
    """
    wanted = np.zeros(max(events.owners.max(initial=0), owners.max(initial=0)) + 2, bool)
    wanted[owners[owners >= 0]] = True
    kept = np.flatnonzero(wanted[events.owners])
    count = min((len(kept) + len(owners)) // _BLOCK_ROWS + 1, 2**16)

    def split(own: np.ndarray) -> list[np.ndarray]:
        blocks = (own % count).astype(np.uint16)  # which NumPy sorts in linear time
        ends = np.bincount(blocks, minlength=count).cumsum()
        return np.split(np.argsort(blocks, kind="stable"), ends[:-1])

    for theirs, places in zip(split(events.owners[kept]), split(owners), strict=True):
        if len(places):
            yield events.select(kept[theirs]), places


class Totals(NamedTuple):
    count: np.ndarray  # type: ignore[assignment]
    first: np.ndarray  # the times of the first and the latest event, or 0
    latest: np.ndarray
    sums: np.ndarray  # [rows, columns]
    observed: np.ndarray


class History:
    """The events of some `owners`, sorted by owner and time, so any total is two look-ups."""

    def __init__(self, events: Events, owners: np.ndarray) -> None:
        kept = np.flatnonzero(np.isin(events.owners, owners[owners >= 0]))
        self._moments, ranks = np.unique(events.times[kept], return_inverse=True)
        keys = events.owners[kept] * len(self._moments) + ranks
        order = np.argsort(keys)
        self._keys = keys[order]
        kept = kept[order]
        self._kept = kept
        self._times = np.append(events.times[kept], 0)
        shape = events.values.shape[1], len(kept) + 1
        self._sums = new_array(shape, np.int64)
        self._observed = new_array(shape, np.int64)
        self._sums[:, 0] = self._observed[:, 0] = 0
        for j, column in enumerate(events.values.T):
            values = column[kept]
            weights = ~np.isnan(values) * (1 if events.weights is None else events.weights[kept, j])
            whole = (np.nan_to_num(values) * _UNIT).round().astype(np.int64) * weights
            np.cumsum(whole, out=self._sums[j, 1:])
            np.cumsum(weights, out=self._observed[j, 1:])

    def until(self, owners: np.ndarray, times: np.ndarray) -> Totals:
        """Each owner's totals over its events up to and including a time."""
        start, end = self._span(owners, times)
        first, latest = (np.where(end > start, self._times[at], 0) for at in (start, end - 1))
        sums, observed = (t[:, end] - t[:, start] for t in (self._sums, self._observed))
        return Totals(end - start, first, latest, sums.T / _UNIT, observed.T)

    def latest_means(self, owners: np.ndarray, times: np.ndarray, moments: int) -> np.ndarray:
        """[owners, columns] over each owner's events of its last few times, up to and including a
        time. NaN where none has a value."""
        start, end = self._span(owners, times)
        firsts = np.flatnonzero(np.diff(self._keys, prepend=-1, append=-1))
        firsts = firsts if len(firsts) else np.zeros(1, int)
        start = np.maximum(start, firsts[(np.searchsorted(firsts, end) - moments).clip(0)])
        sums, observed = (t[:, end] - t[:, start] for t in (self._sums, self._observed))
        return (sums / _UNIT / np.where(observed, observed, np.nan)).T

    def extremes(
        self, values: np.ndarray, owners: np.ndarray, after: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """[2, owners, columns] the least and the greatest of the events' `values`, over those later
        than `after`, up to and including a time. NaN where none has a value."""
        spans = np.stack([self._span(owners, edge)[1] for edge in (after, times)], 1)
        size = len(self._keys) + 1
        spans, of_owner = np.unique(spans[:, 0] * size + spans[:, 1], return_inverse=True)
        spans = np.stack(np.divmod(spans, size), 1)
        values = np.concatenate([values[self._kept], np.full((1, values.shape[1]), np.nan)])
        found = np.stack([f.reduceat(values, spans.ravel())[::2] for f in (np.fmin, np.fmax)])
        found[:, spans[:, 0] >= spans[:, 1]] = np.nan
        return found[:, of_owner]

    def _span(self, owners: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        base = owners * len(self._moments)
        reach = np.searchsorted(self._moments, times, "right")
        return np.searchsorted(self._keys, base), np.searchsorted(self._keys, base + reach)
