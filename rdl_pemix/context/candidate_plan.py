"""Learning from the training labels which sources of candidates pay, and whether items recur."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
import scipy.sparse as sp

from rdl_pemix.context.candidates import Candidates, Drawing
from rdl_pemix.context.interactions import Interactions, labelled_interactions
from rdl_pemix.context.item_sources import look_up
from rdl_pemix.context.schema import ItemSource, Schema, SourceKind
from rdl_pemix.data.tables import Database
from rdl_pemix.data.visibility import ask
from rdl_pemix.tasks.labels import Labels, Target

_EXAMPLES = 1500  # of the latest times
_MOST_TIMES = 6
_TRIED_COLUMNS = 6  # of the entities, and of the items
_KEPT_COLUMNS = {"alike": 3, "peers": 2}
_LEAST_SHARE = 0.03
_EXPECTED_HITS = 20  # that a path must have missed, to be called spent


def with_item_sources(database: Database, schema: Schema, target: Target, labels: Labels) -> Schema:
    """Each item of the latest `labels` is credited to the source that offers it first."""
    assert target.item_table is not None
    sources = list(_possible_sources(schema, target.entity_table, target.item_table))
    trial = schema.model_copy(update={"item_sources": sources})
    candidates = Candidates(database, trial, target.entity_table, target.item_table)
    past = labelled_interactions(labels, schema.window) if schema.past_labels else None
    labels = _latest(labels.select(labels.known))
    trials = [
        _Trial(drawing, labelled_interactions(labels.select(places), 0), schema.candidates)
        for places, drawing in candidates.drawings(ask(labels.rows, labels.times), past)
    ]
    popular = [source.kind for source in sources].index("popular")
    hits, expected = np.sum([trial.repeats(popular) for trial in trials], 0)
    spent = np.flatnonzero((expected >= _EXPECTED_HITS) & (hits < expected / 20)).tolist()
    places = np.concatenate([trial.places(spent) for trial in trials], 1)
    kept = _best_columns(sources, (1 / (10 + places)).sum(1))
    places = places[kept][:, np.isfinite(places[kept]).any(0)]
    firsts = places == places.min(0, initial=np.inf)
    shares = (firsts / firsts.sum(0)).sum(1) / max(places.shape[1], 1)
    shares[shares < _LEAST_SHARE] = 0
    shares[popular] = max(shares[popular], _LEAST_SHARE)
    chosen = [sources[j]._replace(share=round(s, 3)) for j, s in zip(kept, shares, strict=True)]
    return schema.model_copy(update={"item_sources": chosen, "spent_paths": spent})


class _Trial:
    """The sources at one time, beside the items that were `then` met."""

    def __init__(self, drawing: Drawing, then: Interactions, count: int) -> None:
        self._drawing = drawing
        self._count = count
        self._entities = np.unique(then.entities)
        self._right = drawing.pairs_of([then], self._entities).sign()
        self._met = drawing.met(self._entities)
        self._scores = drawing.scores(self._entities)

    def repeats(self, popular: int) -> np.ndarray:
        """[2, paths]: how many popular items that an entity had met it met again, and how many it
        would have if meeting them had made no difference."""
        rows, items, _ = self._drawing.offers(self._scores[popular], self._pairs([]), self._count)
        is_right = look_up(self._right, rows, items)
        counts = []
        for path in range(len(self._met)):
            pairs = self._pairs([path]).sign()
            expected = look_up(pairs, rows, items).sum() * is_right.sum() / max(len(rows), 1)
            counts.append([pairs.multiply(self._right).sum(), expected])
        return np.transpose(counts)

    def places(self, spent_paths: list[int]) -> np.ndarray:
        """[sources, right items]: where each source offers each, or infinity."""
        spent = self._pairs(spent_paths)
        places = []
        for scores in self._scores:
            rows, items, offered_at = self._drawing.offers(scores, spent, self._count)
            offers = sp.csr_array((offered_at + 1.0, (rows, items)), spent.shape)
            places.append(look_up(offers, *self._right.nonzero()))
        return np.where(places, places, np.inf)

    def _pairs(self, paths: list[int]) -> sp.csr_array:
        return self._drawing.pairs_of([self._met[path] for path in paths], self._entities)


def _possible_sources(schema: Schema, entity: str, item: str) -> Iterator[ItemSource]:
    yield from (ItemSource(kind) for kind in get_args(SourceKind) if kind not in _KEPT_COLUMNS)
    yield from (ItemSource("alike", column) for column in _attributes(schema, item))
    yield from (ItemSource("peers", column) for column in _attributes(schema, entity))


def _attributes(schema: Schema, table: str) -> list[str]:
    """The foreign keys and the columns whose values rows can share."""
    keys = [key for child, key, _ in schema.links if child == table]
    shared = ("categorical", "multicategorical", "text")
    columns = [name for name, kind in schema.kinds[table].items() if kind in shared]
    return [*keys, *columns][:_TRIED_COLUMNS]


def _best_columns(sources: list[ItemSource], worth: np.ndarray) -> list[int]:
    """The places of the sources that read no column, and of the best that do."""
    dropped: set[int] = set()
    for kind, most in _KEPT_COLUMNS.items():
        places = [j for j in np.argsort(-worth, kind="stable") if sources[j].kind == kind]
        dropped.update(places[most:])
    return [j for j in range(len(sources)) if j not in dropped]


def _latest(labels: Labels) -> Labels:
    since = np.sort(labels.times)[-_EXAMPLES:][0]
    since = max(since, np.unique(labels.times)[-_MOST_TIMES:][0])
    late = np.flatnonzero(labels.times >= since)
    return labels.select(late[:: 1 + len(late) // (2 * _EXAMPLES)])
