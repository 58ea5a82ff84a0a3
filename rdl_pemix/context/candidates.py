"""The items that a recommender ranks for an entity, and what the past says about each pair.

Candidates are drawn in turn from the entity's own items, from items that go with those, and from
the popular ones. An entity without a past thus gets the popular items.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rdl_pemix.context.aggregates import WINDOWS, log_days
from rdl_pemix.context.engine import Context
from rdl_pemix.context.feature import span_name
from rdl_pemix.context.schema import Schema
from rdl_pemix.data.paths import KeyPath, Step, steps_from, walks
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import ALWAYS
from rdl_pemix.data.visibility import Queries, at_any_time, count_visible, is_visible

_MAX_LINKS = 4
_MAX_PATHS = 4
_MAX_PAIRS_A_ROW = 10

_NEIGHBOURS = 16  # kept at each step from an entity to its items' other entities' items
_RECENT_INTERACTIONS = 2_000_000


class Interactions(NamedTuple):
    """One entry for each chain of rows from an entity to an item, oldest first."""

    entities: np.ndarray
    items: np.ndarray
    times: np.ndarray  # when the whole chain was known

    def visible(self, horizon: int) -> "Interactions":
        return Interactions(*(part[: count_visible(self.times, horizon)] for part in self))

    def since(self, start: int) -> "Interactions":
        return Interactions(*(part[np.searchsorted(self.times, start) :] for part in self))


def in_time_order(entities: np.ndarray, items: np.ndarray, times: np.ndarray) -> Interactions:
    """The entries, sorted by time."""
    order = np.argsort(times, kind="stable")
    return Interactions(entities[order], items[order], times[order])


def plan_paths(database: Database, entity: str, item: str, cut: int) -> list[KeyPath]:
    """The shortest paths, less those that hubs would blow up. Judged on rows before `cut`."""
    known = {name: is_visible(table.known_from, cut) for name, table in database.tables.items()}
    limit = _MAX_PAIRS_A_ROW * sum(rows.sum() for rows in known.values())
    chains = {KeyPath(entity): known[entity].astype(float)}  # how many end in each row

    def onward(path: KeyPath) -> Iterator[Step]:
        if path.steps and path.end == item:
            return
        visited = [entity, *(step.table for step in path.steps)]
        for step in steps_from(database, path.end):
            if _undoes(step, path) or (step.table in visited and step.table != item):
                continue
            if step.kind == "parent":
                parents = database.link(path.end, step.key).parent_rows
                reached = np.bincount(parents + 1, chains[path], len(known[step.table]) + 1)[1:]
            else:
                parents = database.link(step.table, step.key).parent_rows
                reached = np.append(chains[path], 0)[parents]
            reached = reached * known[step.table]
            if 0 < reached.sum() <= limit:
                chains[path.then(step)] = reached
                yield step
                del chains[path.then(step)]

    paths = walks(KeyPath(entity), _MAX_LINKS, onward)
    sizes = {path: chains[path].sum() for path in paths if path.end == item}
    return sorted(sizes, key=lambda path: (len(path.steps), -sizes[path]))[:_MAX_PATHS]


def _undoes(step: Step, path: KeyPath) -> bool:
    if not path.steps or step.table != path.but_last.end:
        return False
    return step.key == path.steps[-1].key and step.kind != path.steps[-1].kind


def _interactions(database: Database, path: KeyPath) -> Interactions:
    times = database.tables[path.start].known_from
    everyone = at_any_time(np.arange(len(times)), times)
    entities, *rows = Context(database).chains(path, everyone)
    times = times[entities]
    for step, reached in zip(path.steps, rows, strict=True):
        times = np.maximum(times, database.tables[step.table].known_from[reached])
    return in_time_order(entities, rows[-1], times)


class Candidates:
    def __init__(self, database: Database, schema: Schema, entity: str, item: str) -> None:
        entities = database.tables[entity]
        self._items = database.tables[item]
        self._spans = [schema.window * multiple for multiple in WINDOWS]
        self._paths = [_interactions(database, path) for path in schema.item_paths]
        self._shape = len(entities), len(self._items)
        self._is_deleted = self._items.is_deleted
        uses = (path.times[self._is_deleted[path.items]] for path in self._paths)
        self._deleted_by = max((times.max(initial=ALWAYS) for times in uses), default=ALWAYS)
        # Ties go to the newer row, whatever the order of the files.
        self._entity_ranks, self._item_ranks = (
            np.argsort(table.time_order()) for table in (entities, self._items)
        )

    def compute(
        self, queries: Queries, past: Interactions | None, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """[queries, count] items, padded with -1, and [queries, count, features]."""
        paths = self._paths + ([] if past is None else [past])
        items = np.full((len(queries.rows), count), -1)
        features = np.zeros((*items.shape, _pair_width(len(paths))), np.float16)
        moments, group = np.unique(np.stack(queries[1:], 1), axis=0, return_inverse=True)
        for number, (time, horizon) in enumerate(moments):
            at = np.flatnonzero(group.ravel() == number)
            entities, slots = np.unique(queries.rows[at], return_inverse=True)
            visible = [path.visible(horizon) for path in paths]
            their_items, their_features = self._at(entities, visible, time, horizon, count)
            items[at] = their_items[slots]
            features[at] = their_features[slots]
        return items, features

    def _at(
        self, entities: np.ndarray, paths: list[Interactions], time: int, horizon: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        recent = (np.concatenate([p[i][-_RECENT_INTERACTIONS:] for p in paths]) for i in range(3))
        freshness = self._freshness(Interactions(*recent), time)
        latest = self._largest(freshness, _NEIGHBOURS, self._item_ranks).sign()
        holders = self._largest(freshness.T, _NEIGHBOURS, self._entity_ranks).sign()
        together = self._largest(holders @ latest, _NEIGHBOURS + 1, self._item_ranks)
        related = latest[entities] @ together

        popularity = [self._popularity(path, time) for path in paths]
        is_gone = self._is_deleted & is_visible(self._deleted_by, horizon)
        known = np.flatnonzero(is_visible(self._items.known_from, horizon) & ~is_gone)
        trend = np.sum([p[known, 0] + 0.1 * p[known, 1:-1].sum(1) for p in popularity], 0)
        popular = known[np.lexsort((self._item_ranks[known], trend))[::-1][:count]]
        lists = [freshness[entities], related]
        if is_gone.any():
            lists = [scores @ sp.diags_array(1.0 - is_gone) for scores in lists]
        items = self._merge(lists, popular, count)

        rows = np.repeat(np.arange(len(entities)), count)
        columns = items.ravel().clip(0)
        features = [np.log1p(related[rows, columns])[:, None]]
        for path, of_items in zip(paths, popularity, strict=True):
            met = Interactions(*(part[np.isin(path.entities, entities)] for part in path))
            tallies = [self._counts(met.since(start)) for start in self._starts(time)]
            cells = [np.log1p(tally[entities[rows], columns]) for tally in tallies]
            cells.append(self._freshness(met, time)[entities[rows], columns])
            features += [np.stack(cells, 1), of_items[columns]]
        return items, np.concatenate(features, 1).reshape(*items.shape, -1)

    def _starts(self, time: int) -> list[int]:
        return [*(time - span for span in self._spans), ALWAYS]

    def _counts(self, past: Interactions) -> sp.csr_array:
        return sp.csr_array((np.ones(len(past.times)), (past.entities, past.items)), self._shape)

    def _freshness(self, past: Interactions, time: int) -> sp.csr_array:
        """For each pair that has met, a positive number that falls with the time since."""
        order = np.argsort(-past.times, kind="stable")
        keys = past.entities[order] * self._shape[1] + past.items[order]
        last = order[np.unique(keys, return_index=True)[1]]
        values = 1 / (1 + log_days(time - past.times[last]))
        return sp.csr_array((values, (past.entities[last], past.items[last])), self._shape)

    def _popularity(self, past: Interactions, time: int) -> np.ndarray:
        """[items, windows + 2]: log counts beside the top item's, then the item's freshness."""
        windows = (past.since(start).items for start in self._starts(time))
        counts = np.log1p([np.bincount(items, minlength=self._shape[1]) for items in windows])
        last = np.full(self._shape[1], ALWAYS)
        np.maximum.at(last, past.items, past.times)
        fresh = np.where(counts[-1] > 0, 1 / (1 + log_days(time - last)), 0)
        return np.stack([*(counts / counts.max(1, keepdims=True, initial=1)), fresh], 1)

    def _largest(self, scores: sp.csr_array, count: int, ties: np.ndarray) -> sp.csr_array:
        rows, columns, values, places = _ranked(scores, ties)
        kept = places < count
        return sp.csr_array((values[kept], (rows[kept], columns[kept])), scores.shape)

    def _merge(self, lists: list[sp.csr_array], popular: np.ndarray, count: int) -> np.ndarray:
        entities = lists[0].shape[0]
        turns = len(lists) + 1
        rows, places = (grid.ravel() for grid in np.indices((entities, len(popular))))
        offers = [(rows, popular[places], places * turns + len(lists))]
        for turn, scores in enumerate(lists):
            rows, columns, _, places = _ranked(scores, self._item_ranks)
            offers.append((rows, columns, places * turns + turn))
        rows, columns, places = map(np.concatenate, zip(*offers, strict=True))
        order = np.lexsort((places, rows))
        keys = rows[order].astype(np.int64) * self._shape[1] + columns[order]
        order = order[np.sort(np.unique(keys, return_index=True)[1])]
        rows = rows[order]
        columns = columns[order]
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        items = np.full((entities, count), -1)
        kept = places < count
        items[rows[kept], places[kept]] = columns[kept]
        return items


def pair_names(schema: Schema) -> list[str]:
    """Of the features that `Candidates.compute` gives for an entity and an item."""
    spans = [f"last {span_name(schema.window * multiple)}" for multiple in WINDOWS]
    measures = [*(f"log count, {span}" for span in [*spans, "all time"]), "recency"]
    ways = [
        " > ".join(f"{step.table} ({step.key})" for step in path.steps)
        for path in schema.item_paths
    ]
    if schema.past_labels:
        ways.append("past labels")
    return [
        "pair: log count of related items",
        *(
            f"{whose} via {way}: {measure}"
            for way in ways
            for whose in ("pair", "item")
            for measure in measures
        ),
    ]


def _pair_width(paths: int) -> int:
    return 1 + 2 * paths * (len(WINDOWS) + 2)


def _ranked(scores: sp.csr_array, ties: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows, columns and values of the entries, with each one's place in its row from the top."""
    entries = scores.tocoo()
    order = np.lexsort((-ties[entries.col], -entries.data, entries.row))
    rows = entries.row[order]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return rows, entries.col[order], entries.data[order], places
