"""Where a recommender's candidates come from. Each source scores items for entities at one time."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp

from rdl_pemix.context.interactions import Interactions
from rdl_pemix.context.reductions import WINDOWS, log_days
from rdl_pemix.context.schema import ItemSource, Schema
from rdl_pemix.data.kinds import to_strings, to_tags
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import ALWAYS
from rdl_pemix.data.visibility import is_visible, visible_parents

# For some entities: [entities, items], or [items] if all get the same.
Scorer = Callable[[np.ndarray], sp.csr_array | np.ndarray]

_NEIGHBOURS = 16  # kept at each step of a walk
_PEER_ITEMS = 100
_RECENT_INTERACTIONS = 2_000_000
_SIMILAR_ITEMS = 1000  # the most popular; their inverse takes a tenth of a second
_RIDGE = 300
_LETTERS = 80  # of a text, whose words count as its attributes


class Side(NamedTuple):
    """The entities or the items."""

    table: Table
    ranks: np.ndarray  # ties go to the newer row, whatever the order of the files

    @classmethod
    def of(cls, table: Table) -> "Side":
        return cls(table, np.argsort(table.time_order()))


class Moment:
    """What the visible `paths` of interactions say at one time."""

    def __init__(
        self,
        database: Database,
        schema: Schema,
        sides: tuple[Side, Side],
        paths: list[Interactions],
        time: int,
        horizon: int,
    ) -> None:
        self.entities, self.items = sides
        self.paths = paths
        self._database = database
        self._schema = schema
        self._time = time
        self._horizon = horizon
        self._shape = len(self.entities.table), len(self.items.table)
        recent = (np.concatenate([p[i][-_RECENT_INTERACTIONS:] for p in paths]) for i in range(3))
        self._recent = Interactions(*recent)
        self._age = (time - self._recent.times.astype(float)) / schema.window

    def scorer(self, source: ItemSource) -> Scorer:
        makers: dict[str, Callable[[], Scorer]] = {
            "latest": lambda: self._latest.__getitem__,
            "habit": lambda: self._habit.__getitem__,
            "related": self._related,
            "similar": self._similar,
            "alike": partial(self._alike, source.column),
            "peers": partial(self._peers, source.column),
            "popular": lambda: _for_all(self._trend),
            "rising": lambda: _for_all(self._per_item(1 / (1 + (7 * self._age) ** 2))),
            "repeated": self._repeated,
        }
        return makers[source.kind]()

    def likeness(self, column: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """For pairs of entity and item: how much of the entity's past shares the item's values."""
        values = self._values(self.items.table, column)

        def of_pairs(entities: np.ndarray, items: np.ndarray) -> np.ndarray:
            distinct, slots = np.unique(entities, return_inverse=True)
            theirs = values[items].tocoo()
            tastes = look_up(self._taste[distinct] @ values, slots[theirs.row], theirs.col)
            return np.bincount(theirs.row, tastes * theirs.data, len(items))

        return of_pairs

    def counts(self, past: Interactions, weights: np.ndarray | None = None) -> sp.csr_array:
        weights = np.ones(len(past.times)) if weights is None else weights
        return sp.csr_array((weights, (past.entities, past.items)), self._shape)

    def windows(self, past: Interactions) -> list[Interactions]:
        """Those of each of the last spans, and then all."""
        starts = (self._time - self._schema.window * multiple for multiple in WINDOWS)
        return [*map(past.since, starts), past]

    def freshness(self, past: Interactions) -> sp.csr_array:
        """For each pair that has met, a positive number that falls with the time since."""
        order = np.argsort(-past.times, kind="stable")
        keys = past.entities[order] * self._shape[1] + past.items[order]
        last = past.select(order[np.unique(keys, return_index=True)[1]])
        return self.counts(last, 1 / (1 + log_days(self._time - last.times)))

    @cached_property
    def popularity(self) -> list[np.ndarray]:
        """For each path, [items, windows + 2]: log counts beside the top item's, then freshness."""
        by_path = []
        for past in self.paths:
            size = self._shape[1]
            counts = np.log1p([np.bincount(p.items, minlength=size) for p in self.windows(past)])
            last = np.full(size, ALWAYS)
            np.maximum.at(last, past.items, past.times)
            fresh = np.where(counts[-1] > 0, 1 / (1 + log_days(self._time - last)), 0)
            by_path.append(
                np.stack([*(counts / counts.max(1, keepdims=True, initial=1)), fresh], 1)
            )
        return by_path

    def best_first(self, scores: np.ndarray, items: np.ndarray) -> np.ndarray:
        return items[np.lexsort((self.items.ranks[items], scores[items]))[::-1]]

    @cached_property
    def _trend(self) -> np.ndarray:
        return np.sum([p[:, 0] + 0.1 * p[:, 1:-1].sum(1) for p in self.popularity], 0)

    @cached_property
    def _latest(self) -> sp.csr_array:
        return self.freshness(self._recent)

    @cached_property
    def _habit(self) -> sp.csr_array:
        return self.counts(self._recent, 1 / (1 + self._age / WINDOWS[1]))

    @cached_property
    def _taste(self) -> sp.csr_array:
        return _row_shares(self._habit)

    def _per_item(self, weights: np.ndarray) -> np.ndarray:
        totals = np.bincount(self._recent.items, weights, self._shape[1])
        return totals / (totals.max(initial=0) or 1)

    def _repeated(self) -> Scorer:
        """The share of an item's entities that met it again."""
        counts = self.counts(self._recent)
        return _for_all((counts > len(self.paths)).sum(0) / (counts.sign().sum(0) + 5))

    def _related(self) -> Scorer:
        """From an entity's latest items to their latest entities, and on to their latest items."""
        latest = largest(self._latest, _NEIGHBOURS, self.items.ranks).sign()
        holders = largest(self._latest.T, _NEIGHBOURS, self.entities.ranks).sign()
        together = largest(holders @ latest, _NEIGHBOURS + 1, self.items.ranks)
        return lambda entities: latest[entities] @ together

    def _similar(self) -> Scorer:
        """A linear model of each popular item, from the others that an entity met (Steck, 2019)."""
        pool = self.best_first(self._trend, np.unique(self._recent.items))[:_SIMILAR_ITEMS]
        met = self._habit[:, pool].astype(np.float32)
        gram = (met.sign().T @ met.sign()).toarray()
        inverse = np.linalg.inv(gram + _RIDGE * np.eye(len(pool), dtype=np.float32))
        weights = -inverse / inverse.diagonal()
        np.fill_diagonal(weights, 0)

        def scores(entities: np.ndarray) -> sp.csr_array:
            dense = met[entities].minimum(1) @ weights
            least = np.sort(dense, 1)[:, -2 * _PEER_ITEMS :][:, :1].clip(0)
            rows, places = np.nonzero(dense > least)
            shape = len(entities), self._shape[1]
            return sp.csr_array((dense[rows, places], (rows, pool[places])), shape)

        return scores

    def _alike(self, column: str) -> Scorer:
        """The popular items that have the values of an entity's own."""
        values = self._values(self.items.table, column)
        leaders = largest(values.T @ sp.diags_array(self._trend), _NEIGHBOURS, self.items.ranks)

        def scores(entities: np.ndarray) -> sp.csr_array:
            tastes = self._taste[entities] @ values
            return _above_rank(tastes, _NEIGHBOURS // 2) @ leaders

        return scores

    def _peers(self, column: str) -> Scorer:
        """The items of the entities that have the same values."""
        values = self._values(self.entities.table, column)
        liked = largest(values.T @ self._habit, _PEER_ITEMS, self.items.ranks)
        liked = _row_shares(liked)
        return lambda entities: values[entities] @ liked

    def _values(self, table: Table, column: str) -> sp.csr_array:
        """[rows, values] of the visible rows, with more weight on rare values."""
        if column in table.spec.fkeys:
            link = self._database.link(table.name, column)
            parent = self._database.tables[link.parent]
            codes = visible_parents(parent, link.parent_rows, np.array(self._horizon))
            rows = np.arange(len(table))
        else:
            kind = self._schema.kinds[table.name][column]
            rows, codes = table.memo.get(
                ("values", column, kind), partial(_coded, table, column, kind)
            )
        is_known = is_visible(table.known_from, self._horizon)
        kept = is_known[rows] & (codes >= 0)
        shape = len(table), codes.max(initial=0) + 1
        has = sp.csr_array((np.ones(kept.sum()), (rows[kept], codes[kept])), shape).sign()
        rarity = np.log1p(is_known.sum() / has.sum(0).clip(1))
        return _row_shares(has @ sp.diags_array(rarity)).sqrt()


def _coded(table: Table, column: str, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows and codes of a column's categories, tags or first words."""
    values = table.column(column)
    where = f"{table.name}.{column}"
    if kind == "text":
        start = pc.utf8_slice_codeunits(to_strings(values, where), 0, _LETTERS)
        values = pc.utf8_split_whitespace(pc.utf8_lower(start))
    if kind == "categorical":
        rows, values = np.arange(len(table)), to_strings(values, where)
    else:
        rows, values = to_tags(values, where)
    return rows, values.dictionary_encode().indices.fill_null(-1).to_numpy()


def ranked(scores: sp.csr_array, ties: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows, columns and values of the entries, with each one's place in its row from the top."""
    entries = scores.tocoo()
    # One sort of whole numbers takes a fraction of the time of one by three keys.
    order = np.argsort(_dense_ranks(-entries.data) * (len(ties) + 1) - ties[entries.col])
    order = order[
        np.argsort(entries.row[order].astype(np.min_scalar_type(scores.shape[0])), kind="stable")
    ]
    rows = entries.row[order]
    return rows, entries.col[order], entries.data[order], places_in(rows)


def _dense_ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def places_in(rows: np.ndarray) -> np.ndarray:
    """Of each of some sorted `rows` among its equals.

    >>> places_in(np.array([0, 0, 2, 2, 2]))
    array([0, 1, 0, 1, 2])
    """
    sizes = np.bincount(rows)
    return np.arange(len(rows)) - (sizes.cumsum() - sizes)[rows]


def largest(scores: sp.csr_array, count: int, ties: np.ndarray) -> sp.csr_array:
    """Each row's highest entries."""
    rows, columns, values, places = ranked(scores, ties)
    kept = places < count
    return sp.csr_array((values[kept], (rows[kept], columns[kept])), scores.shape)


def look_up(scores: sp.csr_array | np.ndarray, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    if isinstance(scores, np.ndarray):
        return scores[items]
    scores.sum_duplicates()  # sorted rows are searched by bisection
    return scores[rows, items] if len(rows) else np.zeros(0)


def _above_rank(scores: sp.csr_array, count: int) -> sp.csr_array:
    """The entries above each row's one in place `count`. Ties go together, so need no order."""
    rows, columns, values, places = ranked(scores.astype(np.float32), np.arange(scores.shape[1]))
    bar = np.zeros(scores.shape[0])
    bar[rows[places == count]] = values[places == count]
    kept = values > bar[rows]
    return sp.csr_array((values[kept], (rows[kept], columns[kept])), scores.shape)


def _row_shares(scores: sp.csr_array) -> sp.csr_array:
    totals = scores.sum(1)
    return sp.diags_array(1 / np.where(totals > 0, totals, 1)) @ scores


def _for_all(scores: np.ndarray) -> Scorer:
    return lambda entities: scores
