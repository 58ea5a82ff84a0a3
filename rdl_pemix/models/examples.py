"""The examples that an estimator is fitted on or predicts for, and their features."""

import copy
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, count
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import pandas as pd

from rdl_pemix.cache import Memo, cached_array, digest
from rdl_pemix.context.aggregates import MOST_LABEL_VALUES
from rdl_pemix.context.candidates import Candidates
from rdl_pemix.context.cells import ScoredCells
from rdl_pemix.context.engine import Context
from rdl_pemix.context.feature import Feature
from rdl_pemix.context.interactions import labelled_interactions
from rdl_pemix.context.lags import (
    LabelHistory,
    Lagged,
    lag_values,
    lagged,
    repaired_history,
    season_values,
    window_starts,
    with_past_labels,
)
from rdl_pemix.context.records import TrackRecord, read_records
from rdl_pemix.context.schema import LabelQuery
from rdl_pemix.data.columns import flags
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import to_datetimes
from rdl_pemix.data.visibility import Queries, is_not_yet_created
from rdl_pemix.errors import InputError
from rdl_pemix.mapped import new_array
from rdl_pemix.missingness.injection import masked, simulate_outages
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.tasks.labels import Labels

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_Value = TypeVar("_Value")
FilledRows = dict[tuple[str, str], np.ndarray]  # by table and column

_CHUNK = 200_000
_RECOMMENDATION_CHUNK = 30_000
_RANKED_TIMES = 8  # the latest, from which a sample of a recommendation is drawn
_KEPT_CELLS = 20_000  # examples; with text, each takes several kilobytes
_INDICATORS = 20


@dataclass(eq=False, repr=False)
class Examples:
    """Rows of the task's entity table, each at a time. The harness makes them for a method.

    `len` counts them, and a slice, a mask or an array of places selects some.

    Example:
        >>> import numpy as np
        >>> import rdl_pemix
        >>> class Peek:
        ...     def fit(self, train, val, seed):
        ...         some = train[:5]
        ...         print(some.task_type, some.labels.shape, len(some.features()))
        ...
        ...     def predict(self, examples):
        ...         return np.zeros(len(examples))
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> model = rdl_pemix.train(shop, "customer-spend", method=Peek(), final=False)
        regression (5,) 5
    """

    preprocessor: Preprocessor
    source: Database  # as it is, before any repair
    queries: Queries
    past: Labels | None = None  # labels that may be read once their window has closed
    values: np.ndarray | None = None  # the labels, if these are to be fitted on
    staleness: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))  # see `drawn`
    shared: bool = False  # whether other runs will ask the same, so that features are kept
    simulated: bool = False  # whether the database is seen under simulated outages
    lost: tuple[int, ...] = ()  # times whose windows have no true label, since a feed was broken
    records: Sequence[TrackRecord] = ()  # as they grew, for those whose own labels are in them
    _memo: Memo = field(init=False, default_factory=Memo)
    # Those that these are a selection or a sequence of, and that hold their features.
    _wholes: Sequence[tuple["Examples", np.ndarray | slice]] = field(init=False, default=())

    def __len__(self) -> int:
        return len(self.queries.rows)

    def __getitem__(self, index: Any) -> Self:
        places = index if isinstance(index, slice) else np.atleast_1d(np.arange(len(self))[index])
        some = self.only(places)
        some._wholes = [(self, places)]
        return some

    def __repr__(self) -> str:
        return f"<{len(self):,} Examples of {self.preprocessor.target.entity_table}>"

    @property
    def labels(self) -> np.ndarray | None:
        """The examples' labels in `fit`, and None in `predict`.

        Each is a number, 0 or 1, a place among `classes`, a 0/1 vector over `classes`, or an array
        of item rows.
        """
        return None if self.values is None else self.values.copy()

    @property
    def task_type(self) -> str:
        """RelBench's name for the task's type, such as "regression" or "binary_classification"."""
        return self.preprocessor.target.task_type

    @property
    def classes(self) -> list[Any]:
        """The names of a multiclass or multilabel task's classes, in the order of predictions."""
        return list(self.preprocessor.task_type.classes)

    @property
    def rows(self) -> np.ndarray:
        """Each example's row number in the entity table."""
        return self.queries.rows.copy()

    @property
    def times(self) -> np.ndarray:
        """Each example's time, as datetime64 in UTC."""
        return to_datetimes(self.queries.times)

    def features(self) -> pd.DataFrame:
        """One row of named numbers for each example, as of its time, with NaN for NULL.

        They are the window aggregates, then the cells of the entity and its parents. Numbers are
        standardised, and each of a column's 20 commonest categories is a 0/1 column.
        """
        preprocessor = self.preprocessor
        return self._named(self.matrix(), preprocessor.example_features, preprocessor.name_of)

    def candidates(self) -> pd.DataFrame:
        """For a recommendation, the features of each example's candidate items.

        The index holds the example's place and the item's row number.
        """
        preprocessor = self.preprocessor
        if not preprocessor.target.item_table:
            raise InputError("Only a recommendation's examples have candidates.")
        items, pairs = self.candidate_items()
        owners, values = self.pair_matrix(items, pairs, preprocessor.item_cells)
        features = preprocessor.candidate_features
        index = pd.MultiIndex.from_arrays([owners, items[items >= 0]], names=["example", "item"])
        return self._named(values, features, preprocessor.item_name_of).set_axis(index)

    def graph(self) -> "HeteroData":
        """The database as PyG's `HeteroData`, up to the last of the examples' horizons.

        Each table has its cells in `tf`, their `col_stats`, each row's number in `n_id`, and in
        `time` the second from which each row is known. The entity table also has `example_index`,
        `example_time` and `example_horizon`. **An example may read only its own row, and rows
        whose `time` is below its horizon**; `check_predictor` tests that.
        """
        from rdl_pemix.models.network.hetero import hetero_data

        return hetero_data(self.database, self.preprocessor, self.queries)

    # Other examples

    def only(self, index: np.ndarray | slice) -> Self:
        """Some of them. Unlike a selection by [], they compute no features of the others."""
        values = None if self.values is None else self.values[index]
        return replace(self, queries=self.queries.select(index), values=values, shared=False)

    def but(self, **changes: Any) -> Self:
        """A copy that shares the features of these, so the `changes` must not bear on those."""
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin

    def under(self, preprocessor: Preprocessor, records: Sequence[TrackRecord]) -> Self:
        """With other track records, which the `preprocessor` holds the totals of."""
        twin = replace(self, preprocessor=preprocessor, records=records)
        twin._wholes = self._wholes
        return twin

    def reading(self, features: Collection[Feature]) -> Self:
        """With only some of the aggregates and track records."""
        whole = self.preprocessor
        aggregates = [feature for feature in whole.aggregates if feature in features]
        track_records = [feature for feature in whole.track_records if feature in features]
        fields = {feature[:2] for feature in track_records}
        records = [record for record in self.records if (record.path, record.column) in fields]
        totals = [record.final() for record in records]
        narrow = replace(whole, aggregates=aggregates, track_records=track_records, records=totals)
        twin = replace(self, preprocessor=narrow, records=records)
        if self.shared and ("aggregates", self._key) in self.database.memo:
            is_kept = [feature in features for feature in whole.aggregates]
            is_kept += [True] * len([*whole.season, *whole.lags])
            twin._once("aggregates", lambda: self._aggregates()[:, is_kept])
        return twin

    def followed_by(self, later: Self, kept: np.ndarray) -> Self:
        """With the `kept` ones of some `later` labelled examples. No feature is computed again."""
        labels = self.labelled().followed_by(later.labelled().select(kept))
        pairs = zip(self.queries, later.queries.select(kept), strict=True)
        queries = Queries(*map(np.concatenate, pairs))
        both = replace(self, queries=queries, values=labels.values, shared=False)
        both._wholes = [(self, slice(None)), (later, kept)]
        return both

    @property
    def chunk_size(self) -> int:
        """How many are worked on at once."""
        return _RECOMMENDATION_CHUNK if self.preprocessor.target.item_table else _CHUNK

    def chunks(self) -> Iterator[Self]:
        if len(self) <= self.chunk_size:
            yield self
            return
        for start in range(0, len(self), self.chunk_size):
            yield self[start : start + self.chunk_size]

    def drawn(self, draw: int, size: int) -> Self:
        """At most `size` of them. Each sees a database as stale as one of `staleness`, so that
        training can imitate the frozen protocol."""
        rng = np.random.default_rng(draw)
        is_all = size >= len(self)
        index = np.arange(len(self))
        if not is_all:
            times = self.queries.times
            if self.preprocessor.target.item_table:  # whose every time costs a pass over the events
                since = min(np.unique(times)[-_RANKED_TIMES:][0], np.sort(times)[-size])
                index = index[times >= since]
            index = np.sort(rng.choice(index, size, replace=False))
        if not self.staleness.any() and (is_all or self.shared):
            return self if is_all else self[index]
        some = self.only(index)
        rows, times, _ = some.queries
        queries = Queries(rows, times, times - rng.choice(self.staleness, len(index)))
        return replace(some, queries=queries, shared=self.shared and (is_all or not draw))

    def under_outages(self) -> list[Self]:
        """These training examples under simulated outages, or nothing if the settings want none."""
        return [replace(self, simulated=True)] if self.preprocessor.settings.outage_share else []

    def unrepaired(self) -> "Examples":
        """The same queries about the database as it is."""
        preprocessor = replace(self.preprocessor, repair=None)
        return Examples(preprocessor, self.source, self.queries, self.past)

    def labelled(self) -> Labels:
        """Those of examples that were given to `fit`."""
        if self.values is None:
            raise InputError("These examples have no labels, so nothing can be fitted on them.")
        return Labels(self.queries.rows, self.queries.times, self.values, np.ones(len(self), bool))

    # The database, as estimators read it

    @property
    def database(self) -> Database:
        """Repaired, if the preprocessor has a repair."""
        return self._repaired()[0] or self.source

    def filled_rows(self) -> FilledRows:
        """Those in which the repair filled a cell."""
        return self._repaired()[1]

    def _repaired(self) -> tuple[Database | None, FilledRows]:
        preprocessor = self.preprocessor
        repair = preprocessor.repair
        if repair is None and not self.simulated:
            return None, {}
        # What is kept holds the repair, so that no other can take its id.
        key = "repaired", id(repair), preprocessor.key, self.simulated and preprocessor.cut
        return self.source.memo.get(key, lambda: (repair, self._repair()))[1]

    def _repair(self) -> tuple[Database | None, FilledRows]:
        preprocessor = self.preprocessor
        database = self.source
        lost = None
        if self.simulated:
            columns = {
                name: [
                    c
                    for c in kinds
                    if kinds[c] != "ignore" and c != database.tables[name].spec.time_col
                ]
                for name, kinds in preprocessor.schema.kinds.items()
            }
            lost = simulate_outages(database, columns, preprocessor.cut)
            database = masked(database, lost)
        if preprocessor.repair is None:
            return database, {}
        tables, rows = preprocessor.repair.apply(
            database, preprocessor.schema, preprocessor.target, lost
        )
        if not tables and lost is None:
            return None, {}
        return Database(database.tables | tables, database.links), rows

    # Features as arrays, each computed once

    @property
    def not_yet_created(self) -> np.ndarray:
        """Where the entity's own row is dated too late to be read."""
        target = self.preprocessor.target
        own_row = self.preprocessor.settings.own_row or target.autocomplete
        return is_not_yet_created(self.source.tables[target.entity_table], self.queries, own_row)

    def matrix(self) -> np.ndarray:
        """[examples, `Preprocessor.example_features`], with categories as codes."""
        return np.concatenate([self.history(), self.cells()], 1)

    def history(self) -> np.ndarray:
        """[examples, features] float16: the aggregates, season, lagged labels and track records."""
        if not self.preprocessor.track_records:
            return self._aggregates()
        return np.concatenate([self._aggregates(), self._track_records()], 1)

    def cells(self) -> np.ndarray:
        """[examples, `Preprocessor.cells`]."""
        rows = np.where(self.not_yet_created, -1, self.queries.rows)
        read = partial(self._read_cells, self.preprocessor.cells, self.queries._replace(rows=rows))
        name = f"{len(self.preprocessor.cells)} cells"
        return self._once(name, read) if len(self) <= _KEPT_CELLS else read()

    def candidate_items(self) -> tuple[np.ndarray, np.ndarray]:
        """[examples, candidates] item rows padded with -1, and their `Preprocessor.pairs`."""
        if not self.preprocessor.target.item_table:
            return np.empty((len(self), 0), np.int64), np.empty((len(self), 0, 0), np.float16)
        return self._once("candidates", self._candidate_items)

    def pair_matrix(
        self, items: np.ndarray, pairs: np.ndarray, item_cells: list[Feature]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each real one of `candidate_items`: its example's place, and its `pairs`, and those
        `item_cells`."""
        is_real = items >= 0
        owners = np.nonzero(is_real)[0]
        queries = self.queries.select(owners)._replace(rows=items[is_real])
        cells = self._read_cells(item_cells, queries)
        return owners, np.concatenate([pairs[is_real], cells], 1)

    def lagged(self, query: LabelQuery) -> Lagged:
        """The labels of earlier windows, in their own units."""
        starts = window_starts(self.queries, self.preprocessor.schema.window)
        history = self.label_history(query)
        return lagged(history, self.queries.rows, starts, self.preprocessor.task_type)

    def label_history(self, query: LabelQuery) -> LabelHistory:
        """Of the database as estimators read it, so that an outage takes lagged labels too."""
        database = self.database
        target = self.preprocessor.target
        make = partial(LabelHistory, database, query, target)
        if self.preprocessor.repair and database is not self.source:
            make = partial(repaired_history, self.source, database, query, target)
        history = database.memo.get(("label history", query.model_dump_json()), make)
        return history.without(np.array(self.lost, np.int64))

    def _once(self, name: str, compute: Callable[[], _Value]) -> _Value:
        if self.shared:
            return self.database.memo.get((name, self._key), compute)
        return self._memo.get(name, compute)

    @cached_property
    def _key(self) -> Hashable:
        return (
            self.preprocessor.key,
            digest(self.queries),
            0 if self.past is None else len(self.past),
        )

    def _aggregates(self) -> np.ndarray:
        """With the season and the lagged labels."""
        if len(self._wholes) == 1:
            whole, places = self._wholes[0]
            return whole._aggregates()[places]
        return self._once("aggregates", self._read_aggregates)

    def _read_aggregates(self) -> np.ndarray:
        if self._wholes:
            return np.concatenate([whole._aggregates()[kept] for whole, kept in self._wholes])
        preprocessor = self.preprocessor
        shape = len(self), preprocessor.history_width - len(preprocessor.track_records)
        past = self._past_labels()
        label_cells = None
        if past is not None and not preprocessor.target.item_table:
            task_type = preprocessor.task_type
            label_cells = task_type.as_features(task_type.vectors(past.values))[
                :, :MOST_LABEL_VALUES
            ]

        def content() -> Iterator[str | np.ndarray]:
            yield from (self.source.digest, self.database.digest, preprocessor.key, *self.queries)
            yield str(preprocessor.repair is None)
            if past is not None and label_cells is not None:
                yield from (past.rows, past.times, label_cells)

        def compute() -> np.ndarray:
            out = new_array(shape, np.float16)
            aggregates, others = np.split(out, [len(preprocessor.aggregates)], 1)
            database = self.database
            cells = ScoredCells(
                database, preprocessor.schema.event_columns, past_labels=label_cells
            )
            own_parents = preprocessor.target.autocomplete
            if past is not None and label_cells is not None:
                database = with_past_labels(database, preprocessor.schema, past, own_parents)
            context = Context(database, cells, own_parents=own_parents)
            context.read(preprocessor.aggregates, self.queries, aggregates)
            for start in range(0, len(self), _CHUNK):
                chunk = slice(start, start + _CHUNK)
                others[chunk] = self.only(chunk)._season_and_lags()
            return out

        if self.shared and shape[1]:
            return cached_array("aggregates", content, shape, compute)
        return compute()

    def _track_records(self) -> np.ndarray:
        preprocessor = self.preprocessor

        def read() -> np.ndarray:
            rows = np.where(self.not_yet_created, -1, self.queries.rows)
            context = Context(self.database, own_parents=preprocessor.target.autocomplete)
            records = self.records or preprocessor.records
            return read_records(
                context, records, preprocessor.track_records, self.queries._replace(rows=rows)
            )

        return self._memo.get("track records", read)

    def _season_and_lags(self) -> np.ndarray:
        preprocessor = self.preprocessor
        task_type = preprocessor.task_type
        parts = [np.empty((len(self), 0))]
        if preprocessor.season:
            parts.append(season_values(self.queries.times, preprocessor.schema.window))
        if preprocessor.lags:
            assert preprocessor.schema.label_query is not None
            past = self.lagged(preprocessor.schema.label_query)
            scaled = task_type.as_features(past.own)
            year = task_type.as_features(past.everyone[:, -1])
            parts.append(lag_values(past, scaled, year, task_type.is_number))
        return np.concatenate(parts, 1)

    def _read_cells(self, features: list[Feature], queries: Queries) -> np.ndarray:
        preprocessor = self.preprocessor
        schema = preprocessor.schema
        text_model = preprocessor.settings.text_model
        cells = ScoredCells(self.database, schema.columns, schema.hides_future_dates, text_model)
        context = Context(self.database, cells, own_parents=preprocessor.target.autocomplete)
        out = np.empty((len(queries.rows), len(features)), np.float32)
        return context.read(features, queries, out)

    def _candidate_items(self) -> tuple[np.ndarray, np.ndarray]:
        if self._wholes and all(len(whole) <= self.chunk_size for whole, _ in self._wholes):
            parts = ([a[kept] for a in whole.candidate_items()] for whole, kept in self._wholes)
            items, pairs = map(np.concatenate, zip(*parts, strict=True))
            return items, pairs
        schema = self.preprocessor.schema
        target = self.preprocessor.target
        assert target.item_table is not None
        make = partial(Candidates, self.database, schema, target.entity_table, target.item_table)
        candidates = self.database.memo.get(("candidates", self.preprocessor.key), make)
        past = self._past_labels()
        met = None if past is None else labelled_interactions(past, 0)
        of_items = self.preprocessor.item_aggregates
        items, pairs = candidates.compute(self.queries, met, schema.candidates, len(of_items))
        if of_items:
            owners = np.repeat(np.arange(len(self)), schema.candidates)
            queries, slots = self.queries.select(owners)._replace(rows=items.ravel()).distinct()
            values = self._read_cells(of_items, queries).astype(np.float16)
            pairs[..., -len(of_items) :] = values[slots].reshape(*items.shape, -1)
        return items, pairs

    def _past_labels(self) -> Labels | None:
        """Those that are read, each dated when its window closed."""
        if not self.preprocessor.schema.past_labels:
            return None
        assert self.past is not None
        delay = 0 if self.preprocessor.target.autocomplete else self.preprocessor.schema.window
        past = self.past.select(self.past.known)
        return replace(past, times=past.times + delay)

    def _named(
        self,
        values: np.ndarray,
        features: Sequence[Feature | str],
        name_of: Callable[[Feature | str], str],
    ) -> pd.DataFrame:
        """With a 0/1 column for each of a category's commonest values."""
        names = []
        columns = []
        for feature, cells in zip(features, values.T, strict=True):
            column = self.preprocessor.column_of(feature)
            if isinstance(feature, str) or not column or not self.preprocessor.holds_codes(feature):
                names.append(name_of(feature))
                columns.append(cells)
                continue
            for code in range(min(max(len(column.vocabulary), 1), _INDICATORS)):
                names.append(name_of(feature._replace(part=code)))
                columns.append(flags(cells, code))
        table = np.reshape(np.array(columns, np.float64), (len(columns), len(values))).T
        return pd.DataFrame(table, columns=distinct(names))


def distinct(names: list[str]) -> list[str]:
    """`names`, numbered until they differ even to LightGBM, which reads a space as `_`.

    >>> distinct(["a", "a #2", "a", "on hold", "on_hold"])
    ['a', 'a #2', 'a #3', 'on hold', 'on_hold #2']
    """
    taken: dict[str, str] = {}
    for name in names:
        numbered = chain([name], (f"{name} #{number}" for number in count(2)))
        free = next(n for n in numbered if n.replace(" ", "_") not in taken)
        taken[free.replace(" ", "_")] = free
    return list(taken.values())
