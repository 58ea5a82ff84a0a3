"""The items that a recommender ranks for an entity, and what the past says about each pair.

Candidates are drawn in turn from the entity's own items, from items that go with those, and from
the popular ones. An entity without a past thus gets the popular items.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import ALWAYS
from rdl_pemix.data.visibility import Queries, count_visible, is_visible
from rdl_pemix.features.aggregates import WINDOWS, log_days, span_name
from rdl_pemix.features.schema import Feature, Relation, Schema, relations_of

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


def plan_paths(database: Database, entity: str, item: str, cut: int) -> list[list[Relation]]:
    """The shortest paths, less those that hubs would blow up. Judged on rows before `cut`."""
    relations = [r for x in database.links for r in relations_of(x.child, x.column, x.parent)]
    known = {name: is_visible(table.known_from, cut) for name, table in database.tables.items()}
    limit = _MAX_PAIRS_A_ROW * sum(rows.sum() for rows in known.values())

    def extend(path: list[Relation], chains: np.ndarray) -> Iterator[tuple[list[Relation], float]]:
        visited = [entity, *(step.target for step in path)]
        for step in (r for r in relations if r.source == visited[-1]):
            undoes = bool(path) and step == _reversed(path[-1])
            if undoes or (step.target in visited and step.target != item):
                continue
            parents = _parent_rows(database, step)
            if step.from_parent:
                reached = np.append(chains, 0)[parents]
            else:
                reached = np.bincount(parents + 1, chains, len(known[step.target]) + 1)[1:]
            reached = reached * known[step.target]
            if not 0 < reached.sum() <= limit:
                continue
            if step.target == item:
                yield [*path, step], reached.sum()
            elif len(path) + 1 < _MAX_LINKS:
                yield from extend([*path, step], reached)

    found = sorted(extend([], known[entity].astype(float)), key=lambda p: (len(p[0]), -p[1]))
    return [path for path, _ in found[:_MAX_PATHS]]


def follow(database: Database, path: list[Relation]) -> Interactions:
    """Every chain of rows along a path."""
    entities = rows = np.arange(len(database.tables[path[0].source]))
    times = database.tables[path[0].source].known_from
    for step in path:
        parents = _parent_rows(database, step)
        if step.from_parent:
            children = np.argsort(parents, kind="stable")
            start = np.searchsorted(parents[children], rows)
            counts = np.searchsorted(parents[children], rows, side="right") - start
            kept = np.repeat(np.arange(len(rows)), counts)
            rows = children[np.arange(len(kept)) + (start - counts.cumsum() + counts)[kept]]
        else:
            kept = np.flatnonzero(parents[rows] >= 0)
            rows = parents[rows[kept]]
        entities = entities[kept]
        times = np.maximum(times[kept], database.tables[step.target].known_from[rows])
    return in_time_order(entities, rows, times)


def _reversed(step: Relation) -> Relation:
    return Relation(step.target, step.column, step.source, not step.from_parent)


def _parent_rows(database: Database, step: Relation) -> np.ndarray:
    child = step.target if step.from_parent else step.source
    return next(
        x for x in database.links if (x.child, x.column) == (child, step.column)
    ).parent_rows


class Candidates:
    def __init__(self, database: Database, schema: Schema, entity: str, item: str) -> None:
        entities = database.tables[entity]
        self._items = database.tables[item]
        self._spans = [schema.window * multiple for multiple in WINDOWS]
        self._paths = [follow(database, path) for path in schema.item_paths]
        self._shape = len(entities), len(self._items)
        # Ties go to the newer row, whatever the order of the files.
        self._entity_ranks, self._item_ranks = (
            np.argsort(table.time_order()) for table in (entities, self._items)
        )

    def compute(
        self, asked: Queries, past: Interactions | None, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """[questions, count] items, padded with -1, and [questions, count, features]."""
        paths = self._paths + ([] if past is None else [past])
        items = np.full((len(asked.rows), count), -1)
        features = np.zeros((*items.shape, _pair_width(len(paths))), np.float16)
        moments, group = np.unique(np.stack(asked[1:], 1), axis=0, return_inverse=True)
        for number, (time, horizon) in enumerate(moments):
            at = np.flatnonzero(group.ravel() == number)
            entities, slots = np.unique(asked.rows[at], return_inverse=True)
            visible = [path.visible(horizon) for path in paths]
            found = self._at(entities, visible, time, horizon, count)
            items[at] = found[0][slots]
            features[at] = found[1][slots]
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
        known = np.flatnonzero(is_visible(self._items.known_from, horizon))
        trend = np.sum([p[known, 0] + 0.1 * p[known, 1:-1].sum(1) for p in popularity], 0)
        popular = known[np.lexsort((self._item_ranks[known], trend))[::-1][:count]]
        items = self._merge([freshness[entities], related], popular, count)

        rows = np.repeat(np.arange(len(entities)), count)
        columns = items.ravel().clip(0)
        features = [np.log1p(related[rows, columns])[:, None]]
        for path, of_items in zip(paths, popularity, strict=True):
            own = Interactions(*(part[np.isin(path.entities, entities)] for part in path))
            tallies = [self._counts(own.since(start)) for start in self._starts(time)]
            cells = [np.log1p(tally[entities[rows], columns]) for tally in tallies]
            cells.append(self._freshness(own, time)[entities[rows], columns])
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


def pair_features(schema: Schema, item: str) -> list[Feature]:
    """The names of the features that `Candidates.compute` gives for an entity and an item."""
    spans = [f"last {span_name(schema.window * multiple)}" for multiple in WINDOWS]
    measures = [*(f"log count, {span}" for span in [*spans, "all time"]), "recency"]
    ways: list[tuple[str, str | None]] = [
        (" > ".join(f"{step.target} ({step.column})" for step in path), path[0].target)
        for path in schema.item_paths
    ]
    ways += [("past labels", None)] * schema.past_labels
    return [
        Feature(name="pair: log count of related items", table=item),
        *(
            Feature(name=f"{whose} via {way}: {measure}", table=table)
            for way, table in ways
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
