"""The chains of foreign keys that lead from an entity to the items it may be recommended."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rdl_pemix.context.schema import Relation, relations_of
from rdl_pemix.context.visibility import count_visible, is_visible
from rdl_pemix.database.tables import Database

_MAX_LINKS = 4
_MAX_PATHS = 4
_MAX_PAIRS_A_ROW = 10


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
