"""What the database knew around a row at the row's own time."""

from collections.abc import Collection, Mapping

import numpy as np

from rdl_pemix.data.manifests import Strict
from rdl_pemix.data.tables import Database, Link
from rdl_pemix.data.visibility import last_visible, visible_parents
from rdl_pemix.features.history import Events, History

_MAX_KEYS = 4
_MAX_RELATIVES = 6
_SIBLING_MOMENTS = (1, 6)


class Source(Strict):
    """Rows of `table` that bear on a row: its parent, or the latest that share its parents."""

    table: str
    keys: list[tuple[str, str]]  # the row's foreign keys, each with the other table's
    moments: int = 0  # the mean is of the rows of this many latest times; 0 for a parent


def plan_sources(database: Database, name: str, usable: Collection[str]) -> list[Source]:
    """A table's parents, its earlier rows under each key, and other tables' rows with its parents.

    Only tables in `usable` are read. A timeless row may be read at any time, so it gets timeless
    parents alone.
    """

    def keys_of(child: str) -> list[Link]:
        return [link for link in database.links if link.child == child]

    dated = {n for n in usable if database.tables[n].time is not None}
    own = keys_of(name)[:_MAX_KEYS]
    parents = [Source(table=x.parent, keys=[(x.column, "")]) for x in own if x.parent in usable]
    if name not in dated:
        return [source for source in parents if source.table not in dated]
    siblings = [
        Source(table=name, keys=[(x.column, x.column)], moments=moments)
        for x in own
        for moments in _SIBLING_MOMENTS
    ]
    relatives = []
    for other in (n for n in database.tables if n in dated and n != name):
        theirs = {link.parent: link.column for link in reversed(keys_of(other))}
        shared = {x.parent: (x.column, theirs[x.parent]) for x in own if x.parent in theirs}
        if shared:
            relatives.append(Source(table=other, keys=list(shared.values())[:2], moments=1))
    relatives.sort(key=lambda source: -len(source.keys))
    return [*parents, *siblings, *relatives[:_MAX_RELATIVES]]


def read_source(
    database: Database,
    name: str,
    source: Source,
    values: np.ndarray,
    rows: np.ndarray,
    horizons: np.ndarray,
) -> np.ndarray:
    """For `rows` of table `name`, a source's `values`, [its rows, columns], or NaN.

    Rows of the same table count only if strictly earlier, and all others if before `horizons`.
    """
    links: Mapping[tuple[str, str], Link] = {(x.child, x.column): x for x in database.links}
    table = database.tables[name]
    other = database.tables[source.table]
    ours = np.stack([links[name, key].parent_rows[rows] for key, _ in source.keys])
    if not source.moments:
        parents = visible_parents(other, ours[0], horizons)
        return np.concatenate([values, np.full((1, values.shape[1]), np.nan, values.dtype)])[
            parents
        ]
    theirs = np.stack([links[source.table, key].parent_rows for _, key in source.keys])
    near = np.flatnonzero(np.isin(theirs[0], ours[0], kind="table"))
    both = np.concatenate([ours, theirs[:, near]], 1)
    groups = np.unique(both[0] * (both[-1].max() + 1) + both[-1], return_inverse=True)[1]
    asked, owners = np.split(np.where((both < 0).any(0), -1, groups), [len(rows)])
    horizons = table.known_from[rows] if other is table else horizons
    history = History(Events(owners, other.known_from[near], values[near]), asked)
    return history.latest_means(asked, last_visible(horizons), source.moments)
