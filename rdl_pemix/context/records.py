"""Track records: how the labels ran for earlier examples that share a parent, category or word.

These are ordered target statistics (Prokhorenkova et al., 2018): a training example reads only the
labels that were known by its horizon. A saved model keeps the totals, under hashes of the values.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.context.cells import paths_around
from rdl_pemix.context.engine import LATEST_EVENTS, Context
from rdl_pemix.context.feature import Feature
from rdl_pemix.context.schema import Schema
from rdl_pemix.context.timeline import spread_out
from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import to_strings, to_tags
from rdl_pemix.data.paths import KeyPath
from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import ALWAYS
from rdl_pemix.data.visibility import Queries, count_visible
from rdl_pemix.storage import Array, Stored

RECORD_WORDS = {
    "record": "how earlier labels ran",
    "best record": "the highest that earlier labels ran",
    "worst record": "the lowest that earlier labels ran",
    "record size": "log count of earlier labels",
}
_PRIOR_LABELS = 8  # a record is drawn to the usual label, as if it had so many more of those
_FEWEST_CATEGORIES = 12  # trees learn fewer by themselves
_FEWEST_FOR_A_WORD = 5
_MOST_FIELDS = 24
_TEXT_LENGTH = 400
_PERIODS = 20


class TrackRecord(Stored):
    """Of one field: a cell's value, its words or tags or, without a column, a row's id."""

    path: KeyPath
    column: str | None
    kind: str  # of the column
    tokens: Array  # sorted hashes
    times: Array  # sorted, at which labels became known
    keys: Array  # sorted: a token's place times the number of times, plus a time's place
    totals: Array  # [keys, 1 + label values] the count and sums of the token's labels by then

    @classmethod
    def fit(
        cls,
        context: Context,
        field: Feature,
        kind: str,
        queries: Queries,
        known_from: np.ndarray,
        surprises: np.ndarray,
    ) -> Self:
        """`surprises` are the [queries, values] labels less the usual ones."""
        owners, hashes = _tokens(context, field.path, field.column, kind, queries)
        places, tokens = pd.factorize(hashes, sort=True)
        times, moments = np.unique(known_from, return_inverse=True)
        slots, keys = pd.factorize(places * len(times) + moments[owners], sort=True)
        weights = [None, *surprises[owners].T]
        sums = pd.DataFrame(np.column_stack([np.bincount(slots, w, len(keys)) for w in weights]))
        totals = sums.groupby(keys // len(times)).cumsum().to_numpy(np.float32)
        fitted = {"tokens": tokens, "times": times, "keys": keys, "totals": totals}
        return cls(path=field.path, column=field.column, kind=kind, **fitted)

    def final(self) -> Self:
        """With each token's last totals alone, which every query sees."""
        totals = self.totals[np.diff(self.keys // len(self.times), append=len(self.tokens)) > 0]
        kept = totals[:, 0] >= self._fewest_labels
        moment = {"times": np.array([ALWAYS]), "keys": np.arange(kept.sum())}
        return self.model_copy(
            update=moment | {"tokens": self.tokens[kept], "totals": totals[kept]}
        )

    @property
    def _fewest_labels(self) -> int:
        """That count as a record. A rare word may be someone's name, and is not to be saved."""
        return _FEWEST_FOR_A_WORD if self.kind == "text" else 1

    def read(self, context: Context, features: list[Feature], queries: Queries) -> np.ndarray:
        """[queries, features], NaN where a query has no token."""
        owners, hashes = _tokens(context, self.path, self.column, self.kind, queries)
        values = np.full((len(queries.rows), len(features)), np.nan, np.float16)
        if not len(owners):
            return values
        first_keys = pd.Index(self.tokens).get_indexer(hashes) * len(self.times)
        ends = first_keys + count_visible(self.times, queries.horizons)[owners]
        places = np.searchsorted(self.keys, ends) - 1
        is_found = (places >= 0) & (np.append(self.keys, 0)[places] >= first_keys)
        totals = np.zeros((len(owners), self.totals.shape[1]), np.float32)
        totals[is_found] = self.totals[places[is_found]]
        totals[totals[:, 0] < self._fewest_labels] = 0
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        sizes = np.diff(starts, append=len(owners))
        for j, feature in enumerate(features):
            scores = np.log1p(totals[:, 0])
            if feature.part is not None:
                scores = totals[:, 1 + feature.part] / (totals[:, 0] + _PRIOR_LABELS)
            extreme = {"best record": np.maximum, "worst record": np.minimum}.get(feature.reduction)
            reduced = (extreme or np.add).reduceat(scores, starts)
            values[owners[starts], j] = reduced if extreme else reduced / sizes
        return values


def plan_records(schema: Schema, entity: str, label_width: int) -> list[Feature]:
    """For the fields of the entity and its parents, and for its latest events' other parents."""
    features = []
    for path, column in list(_fields(schema, entity))[:_MOST_FIELDS]:
        name = column.name if column else None
        has_many = path.leads_to_many or (column and column.kind != "categorical")
        reductions = list(RECORD_WORDS)[: 3 if has_many and label_width == 1 else 1]
        features += [Feature(path, name, r, part=p) for r in reductions for p in range(label_width)]
        features.append(Feature(path, name, "record size"))
    return features


def fit_records(
    context: Context,
    schema: Schema,
    features: Sequence[Feature],
    queries: Queries,
    known_from: np.ndarray,
    labels: np.ndarray,
) -> list[TrackRecord]:
    """One for each field of the `features`. `labels` are [queries, values], of about unit size."""
    # Against its own period, or a record would tell a token's age wherever labels drift.
    ranks = np.searchsorted(np.sort(queries.times), queries.times)
    usual = pd.DataFrame(labels).groupby(ranks * _PERIODS // len(ranks)).transform("mean")
    surprises = labels - usual.to_numpy()
    kinds = schema.kinds
    fields = [next(run) for _, run in groupby(features, _field)]
    return [
        TrackRecord.fit(
            context, f, kinds[f.table].get(f.column or "", ""), queries, known_from, surprises
        )
        for f in fields
    ]


def read_records(
    context: Context, records: Sequence[TrackRecord], features: Sequence[Feature], queries: Queries
) -> np.ndarray:
    """[queries, features], from the `records` that were fitted for those."""
    runs = (list(run) for _, run in groupby(features, _field))
    pairs = zip(records, runs, strict=True)
    return np.column_stack([record.read(context, run, queries) for record, run in pairs])


def _field(feature: Feature) -> tuple[KeyPath, str | None]:
    return feature.path, feature.column


def _fields(schema: Schema, entity: str) -> Iterator[tuple[KeyPath, Column | None]]:
    def is_rich(column: Column) -> bool:
        is_varied = column.kind == "categorical" and len(column.vocabulary) >= _FEWEST_CATEGORIES
        return is_varied or column.kind in ("text", "multicategorical")

    around = paths_around(schema, entity)
    yield from ((path, None) for path in around[1:])
    for path in schema.far_paths:
        if path.steps[0].kind == "all" and path.steps[-1].kind == "parent":
            yield path, None
    for path in around:
        yield from ((path, c) for c in schema.tables[path.end].columns if is_rich(c))


def _tokens(
    context: Context, path: KeyPath, column: str | None, kind: str, queries: Queries
) -> tuple[np.ndarray, np.ndarray]:
    """In order, the place of a query, and the hash of a token that it has."""
    chains = context.chains(path, queries, LATEST_EVENTS)
    owners = chains[0]
    rows = chains[-1] if path.steps else queries.rows
    table = context.database.tables[path.end]
    pairs = pd.unique(owners[rows >= 0] * len(table) + rows[rows >= 0])
    owners, rows = np.divmod(pairs, max(len(table), 1))
    slots, distinct = pd.factorize(rows)
    holders, texts = _texts(table, column, kind, distinct)
    encoded = texts.dictionary_encode()
    hashes = pd.util.hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    bounds = np.searchsorted(holders, np.arange(len(distinct) + 1))
    places, spans = spread_out(bounds[slots], bounds[slots + 1])
    return owners[spans], hashes.view(np.int64)[encoded.indices.to_numpy()[places]]


def _texts(
    table: Table, column: str | None, kind: str, rows: np.ndarray
) -> tuple[np.ndarray, pa.Array]:
    """In order, a place among the `rows`, and a token that its row has."""
    where = f"{table.name}.{column}"
    if column is None:
        assert table.ids is not None
        parts = (to_strings(ids.combine_chunks(), where) for ids in table.ids.take(rows).columns)
        values = pc.binary_join_element_wise(*parts, pa.scalar(" ", pa.large_string()))
    elif kind == "multicategorical":
        return to_tags(table.column(column).take(rows), where)
    else:
        values = to_strings(table.column(column).take(rows), where)
    if kind == "text":
        starts = pc.utf8_lower(pc.utf8_slice_codeunits(values, 0, _TEXT_LENGTH))
        return to_tags(pc.split_pattern_regex(starts, r"[^\pL\pN]+"), where)
    return np.flatnonzero(values.is_valid()), values.drop_null()
