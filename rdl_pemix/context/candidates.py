"""The items that a recommender ranks for an entity, and what the past says about each pair.

Candidates are drawn from several sources in turn, each as often as it paid in training. An entity
without a past gets the popular items.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.stats import rankdata

from rdl_pemix.context.feature import span_name
from rdl_pemix.context.interactions import Interactions, interactions_along
from rdl_pemix.context.item_sources import Moment, Side, look_up, places_in, ranked
from rdl_pemix.context.reductions import WINDOWS
from rdl_pemix.context.schema import ItemSource, Schema
from rdl_pemix.context.timeline import spread_out
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import ALWAYS
from rdl_pemix.data.visibility import Queries, is_visible
from rdl_pemix.mapped import new_array

_PAIRS_AT_ONCE = 400_000
_DEPTH = 3  # times its share of the candidates that a source may offer, since others overlap it
_TITLES = {
    "latest": "the latest items",
    "habit": "the usual items",
    "related": "related items",
    "similar": "similar items",
    "alike": "items with a like",
    "peers": "items of entities with a like",
    "popular": "popular items",
    "rising": "rising items",
    "repeated": "items that are met again",
}


class Offers(NamedTuple):
    """Items for some entities, each with its place in its source's list."""

    rows: np.ndarray  # among those entities
    items: np.ndarray
    places: np.ndarray


class Candidates:
    def __init__(self, database: Database, schema: Schema, entity: str, item: str) -> None:
        self._database = database
        self._schema = schema
        self._sides = Side.of(database.tables[entity]), Side.of(database.tables[item])
        self._paths = [interactions_along(database, path) for path in schema.item_paths]
        self._is_deleted = database.tables[item].is_deleted
        uses = (path.times[self._is_deleted[path.items]] for path in self._paths)
        self._deleted_by = max((times.max(initial=ALWAYS) for times in uses), default=ALWAYS)
        self._latest: tuple[tuple[int, int], Drawing] | None = None  # the next chunk may share it

    def compute(
        self, queries: Queries, past: Interactions | None, count: int, spare: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """[queries, count] items, padded with -1, and [queries, count, features]. Those end with
        room for `spare` more."""
        items = np.full((len(queries.rows), count), -1)
        width = len(pair_names(self._schema))
        features = new_array((*items.shape, width + spare), np.float16)
        step = max(_PAIRS_AT_ONCE // count, 1)
        for places, drawing in self.drawings(queries, past):
            for block in np.split(places, range(step, len(places), step)):
                entities, slots = np.unique(queries.rows[block], return_inverse=True)
                their_items, their_features = drawing.draw(entities, count)
                items[block] = their_items[slots]
                features[block, :, :width] = their_features[slots]
        return items, features

    def drawings(
        self, queries: Queries, past: Interactions | None
    ) -> Iterator[tuple[np.ndarray, "Drawing"]]:
        """One for each distinct time and horizon, after the places of its queries."""
        paths = self._paths + ([] if past is None else [past])
        moments, group = np.unique(np.stack(queries[1:], 1), axis=0, return_inverse=True)
        for number, (time, horizon) in enumerate(moments):
            if past is not None or self._latest is None or self._latest[0] != (time, horizon):
                self._latest = (time, horizon), self._drawing(paths, time, horizon)
            yield np.flatnonzero(group.ravel() == number), self._latest[1]

    def _drawing(self, paths: list[Interactions], time: int, horizon: int) -> "Drawing":
        visible = [path.visible(horizon) for path in paths]
        moment = Moment(self._database, self._schema, self._sides, visible, time, horizon)
        is_gone = self._is_deleted & is_visible(self._deleted_by, horizon)
        is_known = is_visible(moment.items.table.known_from, horizon)
        return Drawing(moment, self._schema, is_known & ~is_gone)


class Drawing:
    """Candidates at one `moment`, from the items that are `on_offer` then."""

    def __init__(self, moment: Moment, schema: Schema, on_offer: np.ndarray) -> None:
        self.moment = moment
        self._sources = schema.item_sources
        self._spent_paths = schema.spent_paths
        self._on_offer = on_offer
        self._scorers = [moment.scorer(source) for source in self._sources]
        self._likenesses = [moment.likeness(s.column) for s in self._sources if s.kind == "alike"]

    def draw(self, entities: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """As `Candidates.compute`, for sorted and distinct entities."""
        scores = self.scores(entities)
        met = self.met(entities)
        spent = self.pairs_of([met[path] for path in self._spent_paths], entities)
        offers = []
        for source, its_scores in zip(self._sources, scores, strict=True):
            if source.share:
                share = 1 if source.kind == "popular" else min(_DEPTH * source.share, 1)
                offer = self.offers(its_scores, spent, math.ceil(count * share))
                offers.append(offer._replace(places=(offer.places + 1) / source.share))
        items = _merged(offers, len(entities), count)
        return items, self._features(entities, items, scores, met)

    def scores(self, entities: np.ndarray) -> list[sp.csr_array | np.ndarray]:
        """Of each source. In single precision, sums in another order give the same ties."""
        return [scorer(entities).astype(np.float32) for scorer in self._scorers]

    def met(self, entities: np.ndarray) -> list[Interactions]:
        """The entities' own, along each path."""
        is_asked = np.zeros(len(self.moment.entities.table), bool)
        is_asked[entities] = True
        return [path.select(is_asked[path.entities]) for path in self.moment.paths]

    def pairs_of(self, paths: list[Interactions], entities: np.ndarray) -> sp.csr_array:
        """[entities, items], which is positive where they met."""
        none = sp.csr_array((len(entities), len(self._on_offer)))
        return sum((self.moment.counts(path)[entities] for path in paths), none)

    def offers(self, scores: sp.csr_array | np.ndarray, spent: sp.csr_array, depth: int) -> Offers:
        """Each entity's best `depth` items that are not `spent`."""
        if isinstance(scores, np.ndarray):
            best = self.moment.best_first(scores, np.flatnonzero(self._on_offer))
            depths = (depth + np.diff(spent.indptr)).clip(max=len(best))
            places, rows = spread_out(0 * depths, depths)
            items = best[places]
        else:
            rows, items, _, _ = ranked(scores, self.moment.items.ranks)
        is_open = self._on_offer[items]
        if spent.nnz:
            is_open &= look_up(spent, rows, items) == 0
        offers = Offers(rows[is_open], items[is_open], places_in(rows[is_open]))
        return Offers(*(part[offers.places < depth] for part in offers))

    def _features(
        self,
        entities: np.ndarray,
        items: np.ndarray,
        scores: list[sp.csr_array | np.ndarray],
        met: list[Interactions],
    ) -> np.ndarray:
        """In the order of `pair_names`."""
        moment = self.moment
        rows = np.repeat(np.arange(len(entities)), items.shape[1])
        columns = items.ravel().clip(0)

        def of_pairs(values: sp.csr_array) -> np.ndarray:
            return look_up(values[entities], rows, columns)

        by_source = [look_up(some, rows, columns) * (items.ravel() >= 0) for some in scores]
        related = [source.kind for source in self._sources].index("related")
        features = [np.log1p(by_source[related])]
        for path, of_items in zip(met, moment.popularity, strict=True):
            features += [np.log1p(of_pairs(moment.counts(part))) for part in moment.windows(path)]
            features.append(of_pairs(moment.freshness(path)))
            features += [values[columns] for values in of_items.T]
        for source, values in zip(self._sources, by_source, strict=True):
            if source.is_feature:
                places = rankdata(-values.reshape(items.shape), "min", axis=1)
                features += [np.log1p(values), np.log(places).ravel()]
        features += [likeness(entities[rows], columns) for likeness in self._likenesses]
        return np.array(features, np.float16).T.reshape(*items.shape, -1)


def _merged(offers: list[Offers], entities: int, count: int) -> np.ndarray:
    """[entities, count]: the items in the order of their earliest places, padded with -1."""
    rows, columns, places = map(np.concatenate, zip(*offers, strict=True))
    order = np.lexsort((places, rows))
    keys = rows[order].astype(np.int64) * (columns.max(initial=0) + 1) + columns[order]
    order = order[np.sort(np.unique(keys, return_index=True)[1])]
    places = places_in(rows[order])
    kept = places < count
    items = np.full((entities, count), -1)
    items[rows[order[kept]], places[kept]] = columns[order[kept]]
    return items


def source_name(source: ItemSource) -> str:
    return f"{_TITLES[source.kind]} {source.column}".strip()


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
    sources = schema.item_sources
    return [
        "pair: log count of related items",
        *(
            f"{whose} via {way}: {measure}"
            for way in ways
            for whose in ("pair", "item")
            for measure in measures
        ),
        *(
            f"pair: log {measure} among {source_name(source)}"
            for source in sources
            if source.is_feature
            for measure in ("score", "rank")
        ),
        *(f"pair: likeness by {source.column}" for source in sources if source.kind == "alike"),
    ]
