"""Which entity met which item and when, along the paths that join their tables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rdl_pemix.context.engine import Context
from rdl_pemix.data.paths import KeyPath, Step, steps_from, walks
from rdl_pemix.data.tables import Database
from rdl_pemix.data.visibility import at_any_time, count_visible, is_visible
from rdl_pemix.tasks.labels import Labels

_MAX_LINKS = 4
_MAX_PATHS = 4
_MAX_PAIRS_A_ROW = 10


class Interactions(NamedTuple):
    """One entry for each chain of rows from an entity to an item, oldest first."""

    entities: np.ndarray
    items: np.ndarray
    times: np.ndarray  # when the whole chain was known

    def select(self, index: np.ndarray | slice) -> "Interactions":
        return Interactions(*(part[index] for part in self))

    def visible(self, horizon: int) -> "Interactions":
        return self.select(slice(count_visible(self.times, horizon)))

    def since(self, start: int) -> "Interactions":
        return self.select(slice(np.searchsorted(self.times, start), None))


def labelled_interactions(labels: Labels, delay: int) -> Interactions:
    """Those that a recommendation's `labels` list, each dated so long after its label's time."""
    labels = labels.select(labels.known)
    sizes = [len(items) for items in labels.values]
    times = np.repeat(labels.times + delay, sizes)
    return _in_time_order(np.repeat(labels.rows, sizes), np.concatenate(labels.values), times)


def _in_time_order(entities: np.ndarray, items: np.ndarray, times: np.ndarray) -> Interactions:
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


def interactions_along(database: Database, path: KeyPath) -> Interactions:
    times = database.tables[path.start].known_from
    everyone = at_any_time(np.arange(len(times)), times)
    entities, *rows = Context(database).chains(path, everyone)
    times = times[entities]
    for step, reached in zip(path.steps, rows, strict=True):
        times = np.maximum(times, database.tables[step.table].known_from[reached])
    return _in_time_order(entities, rows[-1], times)
