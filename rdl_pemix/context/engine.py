"""The one feature engine, for predictions, the repair, the imputer and reasons."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse as sp

from rdl_pemix.cache import Memo
from rdl_pemix.context.events import Events, WholeColumn, take
from rdl_pemix.context.feature import Feature
from rdl_pemix.context.reductions import REDUCTIONS
from rdl_pemix.context.timeline import Timeline, spread_out
from rdl_pemix.data.paths import KeyPath, Step
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import DAY, NEVER
from rdl_pemix.data.visibility import Queries, is_visible, parent_horizons, visible_parents
from rdl_pemix.mapped import new_array

_Index = TypeVar("_Index")

# What can be read of a single row, from its cell and the query's time.
ROW_READINGS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "value": lambda cells, times: cells,
    "age": lambda cells, times: np.where(times == NEVER, np.nan, times - cells),
    "time of day": lambda cells, times: cells % DAY,
    "time of week": lambda cells, times: cells % (7 * DAY),
    "time of year": lambda cells, times: cells % (365.2425 * DAY),
}
LATEST_EVENTS = 8  # through which a path leads on to other parents' children, or to their outcomes
_BLOCK_ROWS = 2**16  # events and queries, so that their work stays in the processor's cache


class CellReader:
    """A database's cells as numbers. Each use of a `Context` encodes them in its own way."""

    standardised = True  # whether they are of about unit size

    def columns(self, features: Sequence[Feature]) -> list[WholeColumn]:
        """For each of some features of one table, its cells in all rows."""
        raise NotImplementedError

    def at(self, features: Sequence[Feature], queries: Queries) -> np.ndarray:
        """[queries, features] for features of the queries' own table. The row -1 is all NaN."""
        cells = np.empty((len(features), len(queries.rows)))
        for j, column in enumerate(self.columns(features)):
            cells[j] = take(column.values, queries.rows)
        return cells.T


class _Join(NamedTuple):
    groups: np.ndarray | None  # of the rows that a step starts from; None if each is its own
    timeline: Timeline  # of the rows that it leads to
    ranks: np.ndarray | None  # of the first in time, for a step to the previous or next row


class Context:
    """Computes features of a database's rows, each from the rows that its horizon shows.

    With `own_parents`, a query also sees its parents that are dated at its very time. The first
    `guests` rows of a table have the others for neighbours, but are nobody's. A context that is
    `reused` for many reads keeps its timelines, and a small database keeps them for all.
    """

    def __init__(
        self,
        database: Database,
        cells: CellReader | None = None,
        *,
        own_parents: bool = False,
        guests: int = 0,
        reused: bool = False,
    ) -> None:
        self.database = database
        self._cells = cells or CellReader()
        self._own_parents = own_parents
        self._guests = guests
        is_small = database.is_small
        self._reused = reused or is_small
        self._indexes = database.memo.get(("indexes", guests), Memo) if is_small else Memo()

    def read(
        self, features: Sequence[Feature], queries: Queries, out: np.ndarray | None = None
    ) -> np.ndarray:
        """[queries, features], with NaN for what is NULL or not there. It is written to `out`."""
        if out is None:
            out = np.empty((len(features), len(queries.rows))).T
        by_path: dict[KeyPath, list[int]] = {}
        for place, feature in enumerate(features):
            by_path.setdefault(feature.path, []).append(place)
        for path, places in by_path.items():
            of_path = [features[place] for place in places]
            blocks: Iterable[tuple[slice | np.ndarray, np.ndarray]]
            if turn := turning_place(path):
                blocks = [(slice(None), self._average(of_path, turn, queries))]
            elif path.leads_to_many:
                blocks = self._reduce(of_path, queries, out.dtype)
            else:
                blocks = [(slice(None), self._look_up(of_path, queries))]
            for block, values in blocks:
                for taken, given in _runs(places):
                    out[block, given] = values[:, taken]
        if changes := [place for place, feature in enumerate(features) if feature.change]:
            out[:, changes] -= self.read([_unmoved(features[place]) for place in changes], queries)
        return out

    def follow(self, path: KeyPath, queries: Queries) -> Queries:
        """The queries, each about the one row that `path` leads to, or about -1."""
        table = path.start
        for hop, step in enumerate(path.steps):
            if step.kind == "parent":
                queries = queries._replace(rows=self._parents(table, step, queries, not hop))
            elif step.kind == "nearest":
                queries = queries._replace(rows=self._nearest(table, step, queries))
            else:
                queries = self._adjacent(table, step, queries)
            table = step.table
        return queries

    def chains(self, path: KeyPath, queries: Queries, latest: int = 0) -> list[np.ndarray]:
        """Every visible chain of rows along a path of parents and children: for each, the place
        of its query, and then its row after each step. Only the `latest` children count, if given.
        """
        chains = [np.arange(len(queries.rows))]
        table = path.start
        for hop, step in enumerate(path.steps):
            if step.kind == "parent":
                parents = self._parents(table, step, queries, not hop)
                kept = np.flatnonzero(parents >= 0)
                rows = parents[kept]
            else:
                timeline, groups = self._groups(table, step, queries.rows)
                start, end = timeline.visible(groups, queries.horizons)
                places, kept = spread_out(start.clip(end - latest) if latest else start, end)
                rows = timeline.rows[places]
            chains = [*(part[kept] for part in chains), rows]
            queries = queries.select(kept)._replace(rows=rows)
            table = step.table
        return chains

    def _look_up(self, features: list[Feature], queries: Queries) -> np.ndarray:
        values = self._cells.at(features, self.follow(features[0].path, queries))
        for j, feature in enumerate(features):
            if feature.reduction != "value":
                values[:, j] = ROW_READINGS[feature.reduction](values[:, j], queries.times)
        return values

    def _average(self, features: list[Feature], turn: int, queries: Queries) -> np.ndarray:
        """Over the parents that the latest events lead to, of what the rest of the path gives."""
        to_parents, onward = features[0].path.split(turn)
        owners, *_, parents = self.chains(to_parents, queries, LATEST_EVENTS)
        reached, slots = queries.select(owners)._replace(rows=parents).distinct()
        values = self.read([feature._replace(path=onward) for feature in features], reached)
        shape = len(queries.rows), len(values)
        incidence = sp.csr_array((np.ones(len(slots)), (owners, slots)), shape)
        known = ~np.isnan(values)
        counts = incidence @ known
        return incidence @ np.where(known, values, 0) / np.where(counts, counts, np.nan)

    def _reduce(
        self, features: list[Feature], queries: Queries, dtype: np.dtype
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of queries, each with its values."""
        to_owner, to_events, to_cells = _parts(features[0].path)
        step = to_events.steps[0]
        queries = self.follow(to_owner, queries)
        if len(to_events.steps) == 1:
            timeline, groups = self._groups(to_owner.end, step, queries.rows)
        else:
            timeline, groups = self._index(self._descendants, to_events), queries.rows
        queries = queries._replace(rows=groups)
        if step.keys and step.table == to_owner.end:  # siblings count only if they are earlier
            queries = queries._replace(horizons=np.minimum(queries.horizons, queries.times))
        cell_rows = self._index(self._ancestors, to_cells) if to_cells.steps else None

        by_cells: dict[tuple[str | None, int | None], list[int]] = {}
        for j, feature in enumerate(features):
            by_cells.setdefault((feature.column, feature.part), []).append(j)
        wanted = {
            key: features[places[0]] for key, places in by_cells.items() if key[0] is not None
        }
        columns = {}
        if wanted:
            columns = dict(zip(wanted, self._cells.columns(list(wanted.values())), strict=True))

        for part, block in _blocks(timeline, groups):
            events = Events(
                part,
                queries.select(block),
                lambda feature: columns[feature.column, feature.part],
                self._cells.standardised,
                cell_rows,
            )
            values = new_array((len(features), len(block)), dtype)
            for places in by_cells.values():  # so each column is gathered once
                for j in places:
                    values[j] = REDUCTIONS[features[j].reduction].compute(events, features[j])
            yield block, values.T

    def _ancestors(self, path: KeyPath) -> np.ndarray:
        """Where a path of parents leads from each row of its start, or -1. An event has only the
        parents that were known with it."""
        known_from = self.database.tables[path.start].known_from
        with_them = Queries(np.arange(len(known_from)), known_from, known_from + 1)
        return self.follow(path, with_them).rows

    def _descendants(self, path: KeyPath) -> Timeline:
        """The rows at the end of a path of children, by the row that it starts from."""
        tables = [path.start, *(step.table for step in path.steps)]
        pairs = zip(path.steps, tables, strict=False)
        upward = [Step("parent", table, step.their_keys) for step, table in pairs]
        children = self._ancestors(KeyPath(path.end, tuple(reversed(upward[1:]))))
        link = self.database.link(tables[1], upward[0].key)
        return Timeline.of(self.database.tables[path.end], take_rows(link.parent_rows, children))

    def _parents(self, table: str, step: Step, queries: Queries, is_first: bool) -> np.ndarray:
        link = self.database.link(table, step.key)
        parents = take_rows(link.parent_rows, queries.rows)
        horizons = parent_horizons(queries.times, queries.horizons, self._own_parents and is_first)
        return visible_parents(self.database.tables[link.parent], parents, horizons)

    def _nearest(self, table: str, step: Step, queries: Queries) -> np.ndarray:
        """The earlier one on a tie. If the horizon hides later rows, that is the latest."""
        timeline, groups = self._groups(table, step, queries.rows)
        start, end = timeline.visible(groups, queries.horizons.clip(max=NEVER))
        later = timeline.since(groups, queries.times + 1).clip(start, end)
        ahead = timeline.time_at(later) - queries.times
        behind = queries.times - timeline.time_at(later - 1)
        takes_later = (later < end) & ((later == start) | (ahead < behind))
        rows = timeline.row_at(np.where(takes_later, later, later - 1), start, end)
        return np.where(queries.times == NEVER, -1, rows)

    def _adjacent(self, table: str, step: Step, queries: Queries) -> Queries:
        """The previous or next row, asked about at its own time."""
        timeline, groups = self._groups(table, step, queries.rows)
        ranks = self._join(table, step).ranks
        assert ranks is not None
        if step.kind == "previous":
            places = timeline.place(groups, ranks[queries.rows]) - 1
        else:
            places = timeline.place(groups, ranks[queries.rows] + 1)
        rows = timeline.row_at(places, *timeline.visible(groups, queries.horizons))
        times = np.where(rows < 0, queries.times, timeline.time_at(places))
        sees_all = is_visible(NEVER, queries.horizons)
        moved = queries.horizons + (times - queries.times)
        return Queries(rows, times, np.where(sees_all, queries.horizons, moved))

    def _groups(self, table: str, step: Step, rows: np.ndarray) -> tuple[Timeline, np.ndarray]:
        """The timeline of a step, and the group in it of each of some rows of `table`."""
        join = self._join(table, step)
        return join.timeline, rows if join.groups is None else take_rows(join.groups, rows)

    def _join(self, table: str, step: Step) -> _Join:
        is_adjacent = step.kind in ("previous", "next")
        return self._index(
            self._new_join, table, step._replace(kind="next" if is_adjacent else "all")
        )

    def _index(self, make: Callable[..., _Index], *arguments: Any) -> _Index:
        """What `make` gives. A context that is not reused keeps only the latest."""
        key = make.__name__, *arguments
        if key not in self._indexes and not self._reused:
            self._indexes = Memo()
        return self._indexes.get(key, lambda: make(*arguments))

    def _new_join(self, table: str, step: Step) -> _Join:
        other = self.database.tables[step.table]
        groups, their_groups = self._shared_groups(table, step)
        if self._guests:
            their_groups = np.where(np.arange(len(other)) < self._guests, -1, their_groups)
        ranks = np.argsort(other.time_order()) if step.kind == "next" else None
        return _Join(groups, Timeline.of(other, their_groups), ranks)

    def _shared_groups(self, table: str, step: Step) -> tuple[np.ndarray | None, np.ndarray]:
        """Groups for the rows of both tables, which are equal where the step joins them."""
        parents = [self.database.link(table, key).parent_rows for key in step.keys]
        theirs = [self.database.link(step.table, key).parent_rows for key in step.their_keys]
        if not theirs:
            everyone = np.zeros(len(self.database.tables[table]), np.int64)
            return everyone, everyone
        if len(theirs) == 1:
            return parents[0] if parents else None, theirs[0]
        first, second = (np.concatenate(pair) for pair in zip(parents, theirs, strict=True))
        groups, _ = pd.factorize(first * (second.max(initial=0) + 1) + second)
        groups[(first < 0) | (second < 0)] = -1
        return groups[: len(parents[0])], groups[len(parents[0]) :]


def turning_place(path: KeyPath) -> int:
    """Of the step by which a path goes down again from its events' parents. Without one, 0."""
    kinds = [step.kind for step in path.steps]
    turns = (p for p in range(2, len(kinds)) if kinds[p - 2 : p + 1] == ["all", "parent", "all"])
    return next(turns, 0)


def _parts(path: KeyPath) -> tuple[KeyPath, KeyPath, KeyPath]:
    """To the row whose events are reduced, on to those, and on to the rows that hold the cells."""
    places = [place for place, step in enumerate(path.steps) if step.kind == "all"]
    to_events, to_cells = path.split(places[-1] + 1)
    return *to_events.split(places[0]), to_cells


def take_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Row numbers at `rows`, with -1 for -1."""
    return np.where(rows < 0, -1, values[rows]) if len(values) else np.full(rows.shape, -1)


def _blocks(timeline: Timeline, groups: np.ndarray) -> Iterator[tuple[Timeline, np.ndarray]]:
    """Parts of a timeline, each with the places of the queries about its groups."""
    order = np.argsort(groups, kind="stable")
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-2))
    distinct = groups[order[firsts]]
    events = timeline.place(distinct + 1) - timeline.place(distinct)
    cuts = np.flatnonzero(np.diff((events.cumsum() + firsts) // _BLOCK_ROWS)) + 1
    for some, block in zip(np.split(distinct, cuts), np.split(order, firsts[cuts]), strict=True):
        if len(block):
            yield timeline.only(some), block


def _runs(places: list[int]) -> Iterator[tuple[slice, slice]]:
    """Each run of consecutive `places`: where it stands in the list, and the places themselves."""
    for _, pairs in groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
        run = list(pairs)
        index, place = run[0]
        yield slice(index, index + len(run)), slice(place, place + len(run))


def _unmoved(feature: Feature) -> Feature:
    path = KeyPath(feature.path.start, feature.path.steps[1:])
    return feature._replace(path=path, change=False)
