"""A cell's neighbours: the nearest observed cells of its own column, in several orders."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rdl_pemix.context.feature import Feature
from rdl_pemix.data.visibility import Queries, is_visible
from rdl_pemix.imputing.imputer.evidence import MOST_KEYS, Evidence

WIDTH = 8  # neighbours on each side
_KEPT_ORDERS = 24


class Ordering(NamedTuple):
    """The rows that agree in some foreign keys and features, sorted by time or by a feature."""

    keys: tuple[str, ...] = ()
    alike: tuple[Feature, ...] = ()
    by: Feature | None = None


class OrderedRows(NamedTuple):
    """A table's rows, laid out in one order."""

    rows: np.ndarray
    places: np.ndarray  # of each row
    groups: np.ndarray  # of each row; -1 has no neighbours
    scale: np.ndarray  # what each row was sorted by
    queries: Queries | None  # each row's time and horizon, unless it sees all others


class Neighbours(NamedTuple):
    """For some rows, their neighbours before [:, 0] and after [:, 1], the nearest first."""

    values: np.ndarray  # [rows, 2, width], NaN where there is none
    steps: np.ndarray  # [rows, 2]: places to the nearest, or infinity
    distances: np.ndarray  # [rows, 2]: the same on the order's scale, or NaN


class Orderings:
    """Lays out a table's rows. Unless `in_order`, the rows of a timeless table have no order."""

    def __init__(self, evidence: Evidence, in_order: bool) -> None:
        self.evidence = evidence
        self.in_order = in_order
        self._kept: dict[Ordering, OrderedRows] = {}

    def orders(self, categories: Sequence[Feature], numbers: Sequence[Feature]) -> list[Ordering]:
        """Those worth trying for a column, given the features that say most about it."""
        table = self.evidence.table
        if self.evidence.past_only and table.time is None:
            return []
        keys = list(table.parents)[: MOST_KEYS + 2]
        orders = [Ordering()] if self.in_order or table.time is not None else []
        orders += [Ordering((key,)) for key in keys]
        orders += [Ordering(pair) for pair in combinations(keys[:3], 2)]
        orders += [Ordering(alike=(feature,)) for feature in categories[:4]]
        orders += [Ordering(alike=pair) for pair in combinations(categories[:3], 2)]
        orders += [Ordering((key,), (feature,)) for key in keys[:3] for feature in categories[:2]]
        orders += [Ordering((key,), by=feature) for key in keys[:3] for feature in numbers[:2]]
        orders += [Ordering(by=feature) for feature in numbers[:2]]
        return orders + [Ordering(alike=(a,), by=b) for a in categories[:2] for b in numbers[:1]]

    def laid_out(self, order: Ordering) -> OrderedRows:
        """The rows in that order."""
        ordered = self._kept.pop(order, None) or self._lay_out(order)
        self._kept[order] = ordered
        if len(self._kept) > _KEPT_ORDERS:
            del self._kept[next(iter(self._kept))]
        return ordered

    def _lay_out(self, order: Ordering) -> OrderedRows:
        table = self.evidence.table
        past_only = self.evidence.past_only
        every = np.arange(table.size)
        # Each guest stands just before the first row, as it would if it came alone.
        time = np.maximum(every + 1.0, table.guests) if table.time is None else table.time
        keys = [_as_floats(table.parents[key].parent_rows) for key in order.keys]
        keys += list(self.evidence.read(order.alike, every).T)
        scale = time if order.by is None else self.evidence.read([order.by], every)[:, 0]
        if past_only and order.by:  # or later rows would come between a row and its neighbours
            keys.append(time)
        groups = np.where(np.isnan(scale), -1, _group_ids(keys, table.size))
        rows = np.lexsort((time, scale, groups) if order.by else (time, groups))
        places = np.empty_like(rows)
        places[rows] = every
        queries = self.evidence.queries(every) if past_only else None
        return OrderedRows(rows, places, groups, scale, queries)


def neighbours_of(
    ordered: OrderedRows,
    values: np.ndarray,
    rows: np.ndarray,
    reach: np.ndarray | None = None,
    width: int = WIDTH,
    blocks: np.ndarray | None = None,
) -> Neighbours:
    """The observed `values` around each of `rows`, never its own.

    `reach`, [rows, 2], passes over all that lies fewer places before and after a row. With
    `blocks`, one for each row of the table and -1 for none, a row sees nothing of its own block.
    """
    seen = np.flatnonzero(~np.isnan(values[ordered.rows]))
    if not len(seen):
        nothing = np.full((len(rows), 2, width), np.nan)
        return Neighbours(nothing, np.full((len(rows), 2), np.inf), nothing[..., 0])
    places = ordered.places[rows]
    least = np.ones((1, 2), int) if reach is None else reach.clip(max=len(values)).astype(int)
    before = np.searchsorted(seen, places - least[:, 0], "right") - 1
    after = np.searchsorted(seen, places + least[:, 1])
    if blocks is not None:
        row_blocks = np.where(blocks[rows] < 0, -2, blocks[rows])
        seen_blocks = blocks[ordered.rows[seen]]
        ends = np.flatnonzero(np.diff(seen_blocks, prepend=-3, append=-3))
        for side, nearest in enumerate((before, after)):
            inside = nearest.clip(0, len(seen) - 1)
            past = ends[np.searchsorted(ends, inside, "right") - 1 + side] - 1 + side
            in_block = (seen_blocks[inside] == row_blocks) & (inside == nearest)
            np.copyto(nearest, past, where=in_block)
    index = np.stack([before[:, None] - np.arange(width), after[:, None] + np.arange(width)], 1)
    others = ordered.rows[seen].take(index, mode="clip")
    groups = ordered.groups[rows, None, None]
    valid = (index >= 0) & (index < len(seen)) & (ordered.groups[others] == groups) & (groups >= 0)
    if blocks is not None:
        valid &= blocks[others] != row_blocks[:, None, None]
    if ordered.queries is not None:
        horizons = ordered.queries.horizons[rows, None, None]
        valid &= is_visible(ordered.queries.times[others], horizons)
    nearest = others[..., 0]
    has_nearest = valid[..., 0]
    return Neighbours(
        np.where(valid, values[others], np.nan),
        np.where(has_nearest, np.abs(ordered.places[nearest] - places[:, None]), np.inf),
        np.where(has_nearest, np.abs(ordered.scale[nearest] - ordered.scale[rows, None]), np.nan),
    )


def summarise(near: Neighbours) -> np.ndarray:
    """A window of numbers as features, [rows, 8]. The first five are estimates of the cell."""
    before, after = near.values[..., 0].T
    flat = np.hstack([near.values[:, 0], near.values[:, 1]])
    span = near.distances.sum(1)
    share = np.divide(near.distances[:, 0], span, out=np.full(len(span), 0.5), where=span > 0)
    between = np.where(np.isnan(span), np.fmax(before, after), before + share * (after - before))
    count = (~np.isnan(flat)).sum(1)
    ordered = np.sort(flat, 1)
    rows = np.arange(len(flat))
    median = (ordered[rows, (count - 1) // 2] + ordered[rows, count // 2 % flat.shape[1]]) / 2
    mean = np.nansum(flat, 1) / np.where(count, count, np.nan)
    spread = ordered[rows, count - 1] - ordered[:, 0]
    return np.column_stack([before, after, between, median, mean, spread, near.distances])


def copied_category(
    evidence: Evidence, feature: Feature, labels: Sequence[str], x: np.ndarray
) -> Neighbours:
    """The values `x` of a categorical `feature` as one neighbour, in a column with these `labels`.

    A shop's city may simply be its owner's.
    """
    feature_labels = evidence.tables[feature.table].columns[feature.column or ""].vocabulary
    place_of = {label: place for place, label in enumerate(labels)}
    places = np.array([*(place_of.get(label, np.nan) for label in feature_labels), np.nan])
    values = np.full((len(x), 2, 1), np.nan)
    values[:, 0, 0] = places[np.nan_to_num(x, nan=len(feature_labels)).astype(int)]
    return Neighbours(values, np.ones((len(x), 2)), np.zeros((len(x), 2)))


def _group_ids(keys: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Number the distinct combinations of some float arrays. A NaN in any of them gives -1."""
    groups = np.zeros(size, np.int64)
    unknown = np.zeros(size, bool)
    for key in keys:
        levels, codes = np.unique(key, return_inverse=True)
        groups = groups * len(levels) + codes
        if groups.max(initial=0) > size:
            groups = np.unique(groups, return_inverse=True)[1]
        unknown |= np.isnan(key)
    return np.where(unknown, -1, groups)


def _as_floats(rows: np.ndarray) -> np.ndarray:
    """Row numbers with NaN for -1."""
    return np.where(rows < 0, np.nan, rows)
