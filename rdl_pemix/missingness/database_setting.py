"""A database as the mechanisms see it.

A row's mask depends only on what every query that reads the row may see too. Otherwise its NULLs
would tell of the future.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from rdl_pemix.data.kinds import (
    guess_kind,
    is_list,
    is_number,
    is_text,
    to_numbers,
    to_strings,
    to_tags,
)
from rdl_pemix.data.names import is_code_name
from rdl_pemix.data.tables import Database, RowGraph, Table
from rdl_pemix.data.times import ALWAYS, is_moment, null_mask, to_seconds
from rdl_pemix.data.visibility import dates_known_from, is_visible, visible_parents
from rdl_pemix.missingness.mechanisms import Outage
from rdl_pemix.missingness.neighbourhoods import ByGroups, Setting

_HIDDEN_SHARE = 0.25  # of the neighbours, as of the edges in the imputation benchmark


class ForwardOutage(Outage):
    """Recursive Transmission that spreads to a row's children, and to its parents only if the row
    has always been known.

    No one source reaches much that way. So a region takes all that a source reaches, and goes on
    to the next, in a random order that the columns half share.
    """

    def __init__(
        self, database: Database, readable_from: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        self.nodes = RowGraph(database)
        parents = self.nodes.parents
        children = self.nodes.children
        readable = np.concatenate(list(readable_from.values()))
        down = readable[parents] <= readable[children]
        up = self.nodes.known_from[children] == ALWAYS
        senders = np.concatenate([parents[down], children[up]])
        receivers = np.concatenate([children[down], parents[up]])
        size = len(readable)
        graph = sp.csr_array((np.ones(len(senders), bool), (senders, receivers)), (size, size))
        super().__init__(graph, rng)

        # A source is a node of each strong component that no other one reaches.
        _, component = connected_components(graph, connection="strong")
        reached = component[receivers][component[senders] != component[receivers]]
        self._sources = np.delete(self._one_of_each(component), reached)
        self._shared = rng.random(size)

    def start(self, total: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = self._shared + self.rng.random(len(self._shared))
        quotas = np.zeros(len(self._sources), np.int64)
        quotas[0] = total
        return self._sources[np.argsort(places[self._sources])], quotas


def table_setting(
    database: Database,
    table: Table,
    columns: list[str],
    readable_from: np.ndarray,
    rng: np.random.Generator,
    hops: int,
) -> Setting:
    """The scores of those `columns` of a `table`, and its rows' neighbours within `hops`."""
    scores = np.stack([_scores(table, column, rng) for column in columns], 1)
    private = np.isnan(scores) | np.stack([_is_to_come(table, column) for column in columns], 1)
    # A query about a dated row at its own time sees no other row of that time.
    horizons = readable_from + (table.time is None)
    blocks = [
        sp.csr_array(
            (np.ones(len(rows)), (rows, groups)), (len(table), groups.max(initial=0) + 1)
        ).sign()
        for rows, groups in _memberships(database, table, horizons)
    ]
    membership = sp.hstack(blocks or [sp.csr_array((len(table), 1))], format="csr")
    neighbours = ByGroups(membership, table.known_from, horizons, hops)
    return Setting(scores, neighbours, keep_one=False, private=private)


def with_hidden_edges(setting: Setting, rng: np.random.Generator) -> Setting:
    """Keys are never removed, so what is hidden is which of the neighbours count."""
    assert isinstance(setting.neighbours, ByGroups)
    is_hidden = rng.random((len(setting.features), 1)) < _HIDDEN_SHARE
    return replace(setting, hidden_degrees=setting.neighbours.sum(is_hidden.astype(float))[:, 0])


def _memberships(
    database: Database, table: Table, horizons: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows and their groups: their parents or, without any, what their children also point at."""
    upward = [link for link in database.links if link.child == table.name]
    for link in upward:
        # A row comes with the parents of its own time.
        with_parents = horizons + (table.time is not None)
        parents = visible_parents(database.tables[link.parent], link.parent_rows, with_parents)
        rows = np.flatnonzero(parents >= 0)
        yield rows, parents[rows]
    downward = [] if upward else [link for link in database.links if link.parent == table.name]
    for link in downward:
        children = np.flatnonzero(link.parent_rows >= 0)
        known_from = database.tables[link.child].known_from[children]
        children = children[is_visible(known_from, horizons[link.parent_rows[children]])]
        for other in (x for x in database.links if x.child == link.child and x is not link):
            both = children[other.parent_rows[children] >= 0]
            yield link.parent_rows[both], other.parent_rows[both]


def _is_to_come(table: Table, column: str) -> np.ndarray:
    """Whether each cell is a date that may be read only later than its row."""
    values = table.column(column)
    may_be_dates = is_moment(values.type) or is_text(values.type)
    if may_be_dates and guess_kind(column, values, f"{table.name}.{column}") == "timestamp":
        return dates_known_from(table, column) != ALWAYS
    return np.zeros(len(table), bool)


def _scores(table: Table, column: str, rng: np.random.Generator) -> np.ndarray:
    """A number for each cell: its value, or a seeded random one for each category, text or tag."""
    values = table.column(column)
    where = f"{table.name}.{column}"
    stream = rng.spawn(1)[0]  # so that the number of categories shifts no other draw

    def random_values(strings: pa.Array) -> np.ndarray:
        codes, names = pd.factorize(strings.to_pandas(), sort=True)
        return np.append(stream.standard_normal(len(names)), 0)[codes]

    if is_moment(values.type):
        scores = to_seconds(values, where).astype(float)
    elif pa.types.is_temporal(values.type) or (is_number(values.type) and not is_code_name(column)):
        scores = to_numbers(values, where)
    elif is_list(values.type) and not values.type.value_type.num_fields:
        rows, tags = to_tags(values, where)
        scores = np.bincount(rows, random_values(tags), len(values))
    elif pa.types.is_nested(values.type):
        scores = np.zeros(len(values))
    else:
        scores = random_values(to_strings(values, where))
    return np.where(null_mask(values), np.nan, scores)
