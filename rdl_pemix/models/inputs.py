"""Questions about a database, without their labels, and the arrays that methods read for them."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from rdl_pemix.cache import cached_array
from rdl_pemix.data.visibility import Queries, is_not_yet_created, parent_horizons
from rdl_pemix.features.aggregates import Aggregator, aggregate_features, past_label_events
from rdl_pemix.features.candidates import Candidates, in_time_order
from rdl_pemix.features.cells import CellReader, places_around
from rdl_pemix.features.derived import Derived
from rdl_pemix.features.lags import (
    LabelHistory,
    Lagged,
    lag_values,
    lagged,
    repaired_history,
    season_values,
    window_starts,
)
from rdl_pemix.features.ranges import fill_ranges, range_features
from rdl_pemix.features.schema import LabelQuery
from rdl_pemix.mapped import new_array
from rdl_pemix.missingness.injection import masked, simulate_outages
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.tasks.labels import Labels

_CHUNK = 200_000
_RECOMMENDATION_CHUNK = 30_000
_KEPT_CELLS = 20_000  # questions; with text, each takes several kilobytes
_Value = TypeVar("_Value")


class _Share(NamedTuple):
    """Some questions as a part of more, whose aggregates take one pass over the events."""

    asked: Queries
    whole: "Inputs"
    places: np.ndarray | slice


@dataclass(frozen=True, eq=False)
class Inputs:
    source: Derived  # the database as it is
    basis: Preprocessor
    asked: Queries
    past: Labels | None = None  # labels that may be read once their window has closed
    cut: int = 0  # of training examples: only rows known before it may be fitted on
    lags: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))  # see `drawn`
    kept: bool = False  # whether other runs will ask the same
    simulated: bool = False  # whether the database is seen under simulated outages
    own_arrays: dict[Any, Any] | None = None  # see `remembering`
    share: _Share | None = None  # see `part`

    def __len__(self) -> int:
        return len(self.asked.rows)

    @cached_property
    def data(self) -> Derived:
        """The database as methods read it: repaired, if the basis has a repair."""
        if not self.simulated:
            return self.source if self.basis.repair is None else self.repaired[0]
        key = "simulated", self.basis.repair, self.basis.key, self.cut
        return self.source.keep(key, self._simulate)

    @property
    def repaired(self) -> tuple[Derived, dict[tuple[str, str], np.ndarray]]:
        """The repaired database, and the rows that were filled in each table and column."""

        def apply() -> tuple[Derived, dict[tuple[str, str], np.ndarray]]:
            assert self.basis.repair is not None
            database, rows = self.basis.repair.apply(self.source.database)
            return Derived(database, like=self.source), rows

        return self.source.keep(("repaired", self.basis.repair), apply)

    @property
    def unrepaired(self) -> "Inputs":
        """The same questions about the database as it is."""
        return Inputs(self.source, replace(self.basis, repair=None), self.asked, self.past)

    def under_outages(self) -> list[Self]:
        """These training examples under simulated outages, or nothing if the settings want none."""
        return [replace(self, simulated=True)] if self.basis.settings.outage_share else []

    def _simulate(self) -> Derived:
        database = self.source.database
        repair = self.basis.repair
        columns = {
            name: [
                c
                for c in kinds
                if kinds[c] != "ignore" and c != database.tables[name].spec.time_col
            ]
            for name, kinds in self.basis.schema.kinds.items()
        }
        lost = simulate_outages(database, columns, self.cut)
        database = masked(database, lost)
        return Derived(repair.apply(database, lost).database if repair else database)

    def select(self, index: np.ndarray | slice) -> Self:
        return replace(self, asked=self.asked.select(index), kept=False)

    def remembering(self) -> Self:
        """The same questions, with arrays that are computed once and go when the copy does."""
        return replace(self, own_arrays={})

    def part(self, index: np.ndarray | slice) -> Self:
        """As `select`, for one of many parts. All of them share one computing of aggregates."""
        asked = self.asked.select(index)
        return replace(self, asked=asked, kept=False, share=_Share(asked, self, index))

    @property
    def chunk(self) -> int:
        """How many questions are worked on at once."""
        return _RECOMMENDATION_CHUNK if self.basis.target.item_table else _CHUNK

    def chunks(self) -> Iterator[Self]:
        if len(self) <= self.chunk:
            yield self
            return
        whole = self.remembering()
        for start in range(0, len(self), self.chunk):
            yield whole.part(slice(start, start + self.chunk))

    def drawn(self, draw: int, size: int) -> tuple[Self, np.ndarray]:
        """At most `size` of the questions, and their places here. Each sees a database as stale
        as one of `lags`, so that training can imitate the frozen protocol."""
        rng = np.random.default_rng(draw)
        index = np.arange(len(self))
        if size < len(self):
            index = np.sort(rng.choice(len(self), size, replace=False))
            if self.kept and not self.lags.any():
                return self.part(index), index
        rows, times, _ = self.asked.select(index)
        asked = Queries(rows, times, times - rng.choice(self.lags, len(index)))
        return replace(self, asked=asked, kept=self.kept and (size >= len(self) or not draw)), index

    @property
    def unborn(self) -> np.ndarray:
        """Where the entity's own row is dated too late to be read."""
        target = self.basis.target
        own_row = self.basis.settings.own_row or target.autocomplete
        return is_not_yet_created(
            self.data.database.tables[target.entity_table], self.asked, own_row
        )

    def aggregates(self, lose_columns: bool = False) -> np.ndarray:
        """[questions, `Preprocessor.aggregates`]. `lose_columns` is as in `Aggregator.fill`."""
        if (share := self.share) and share.asked is self.asked and self._reads_as(share.whole):
            return share.whole.aggregates(lose_columns)[share.places]
        return self._keep(f"aggregates {lose_columns}", partial(self._aggregates, lose_columns))

    def _reads_as(self, other: "Inputs") -> bool:
        same = self.data is other.data and self.past is other.past
        return same and self.basis.key == other.basis.key

    def _aggregates(self, lose_columns: bool) -> np.ndarray:
        basis = self.basis
        events = None
        if (past := self._past) is not None and not basis.target.item_table:
            events = past_label_events(past, basis.output.scaled(past.values), self._label_delay)
        shape = len(self), len(basis.aggregates)

        def content() -> list[Any]:
            return [*self._content(), *(events[:3] if events else ()), str(lose_columns)]

        def compute() -> np.ndarray:
            out = new_array(shape, np.float16)
            database = self.data.database
            aggregator = Aggregator(database, basis.schema, basis.target)
            aggregator.fill(out, self.asked, events, lose_columns)
            if basis.schema.task_features:
                start = len(aggregate_features(basis.schema, basis.output.scaled_names()))
                fill_ranges(out[:, start:], database, basis.schema, self.asked)
                start += len(range_features(basis.schema))
                for rows in (slice(i, i + _CHUNK) for i in range(0, len(self), _CHUNK)):
                    out[rows, start:] = self.select(rows)._season_and_lags()
            return out

        lasting = self.kept and basis.aggregates
        return cached_array("aggregates", content, shape, compute) if lasting else compute()

    def _content(self) -> Iterator[str | np.ndarray]:
        """All that decides the features of these questions, but for past labels."""
        basis = self.basis
        yield from (self.source.digest(), *self.asked, basis.key, f"{self.simulated} {self.cut}")
        yield from (basis.target.model_dump_json(), basis.output.model_dump_json())
        for name, value in (basis.repair.state() if basis.repair else {}).items():
            yield from (name, value if isinstance(value, np.ndarray) else repr(value))

    def _season_and_lags(self) -> np.ndarray:
        basis = self.basis
        output = self.basis.output
        parts = [np.empty((len(self), 0))]
        if basis.is_forecast:
            parts.append(season_values(self.asked.times, basis.schema.window))
        if basis.reads_lags:
            assert basis.schema.label_query is not None
            past = self.lagged(basis.schema.label_query)
            own, year = map(output.scaled_vectors, (past.own, past.everyone[:, -1]))
            parts.append(lag_values(past, own, year, regression=output.task_type == "regression"))
        return np.concatenate(parts, 1)

    def lagged(self, query: LabelQuery, windows: list[int] | slice = slice(None)) -> Lagged:
        """The labels of all earlier `windows` or of some, in their own units."""
        starts = window_starts(self.asked, self.basis.schema.window)[:, windows]
        return lagged(self.label_history(query), self.asked.rows, starts, self.basis.output.width)

    def label_history(self, query: LabelQuery) -> LabelHistory:
        """Of the database as methods read it, so that an outage takes lagged labels too."""

        def make() -> LabelHistory:
            database = self.data.database
            if self.basis.repair is not None:
                return repaired_history(self.source.database, database, query, self.basis.target)
            return LabelHistory(database, query, self.basis.target)

        return self.data.keep(("label history", query.model_dump_json()), make)

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """[questions, candidates] item rows padded with -1, and their `Preprocessor.pairs`."""
        schema = self.basis.schema
        target = self.basis.target
        if not (item := target.item_table):
            return np.empty((len(self), 0), np.int64), np.empty((len(self), 0, 0), np.float16)

        def compute() -> tuple[np.ndarray, np.ndarray]:
            make = partial(Candidates, self.data.database, schema, target.entity_table, item)
            source = self.data.keep(("candidates", self.basis.key), make)
            met = None
            if (past := self._past) is not None:
                sizes = [len(items) for items in past.values]
                closed = np.repeat(past.times + self._label_delay, sizes)
                met = in_time_order(
                    np.repeat(past.rows, sizes), np.concatenate(past.values), closed
                )
            return source.compute(self.asked, met, schema.candidates)

        return self._keep("candidates", compute)

    def cells(self) -> np.ndarray:
        """[questions, `Preprocessor.cells`], with categories as codes."""
        return self._keep("cells", self._cells) if len(self) <= _KEPT_CELLS else self._cells()

    def _cells(self) -> np.ndarray:
        target = self.basis.target
        (rows, times, horizons) = self.asked
        rows = np.where(self.unborn, -1, rows)
        parts = []
        limits = parent_horizons(times, horizons, target.autocomplete)
        for table, key in places_around(self.basis.schema, target.entity_table):
            found = self._reader.parents(target.entity_table, key, rows, limits) if key else rows
            parts.append(self._reader.read(table, found, horizons))
        return np.concatenate(parts, 1)

    def pairs(self, items: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each real one of `candidates`: its question's place, and its `Preprocessor.pairs` and
        `Preprocessor.item_cells`."""
        table = self.basis.target.item_table
        assert table is not None
        owners = np.nonzero(items >= 0)[0]
        real = items >= 0
        cells = self._reader.read(table, items[real], self.asked.horizons[owners])
        return owners, np.concatenate([pairs[real], cells], 1)

    @property
    def _reader(self) -> CellReader:
        return CellReader(self.data.database, self.basis.schema, self.basis.settings.text_model)

    @property
    def _past(self) -> Labels | None:
        if not self.basis.schema.past_labels:
            return None
        assert self.past is not None
        return self.past.select(self.past.known)

    @property
    def _label_delay(self) -> int:
        return 0 if self.basis.target.autocomplete else self.basis.schema.window

    @cached_property
    def _key(self) -> tuple[str, bytes, int]:
        digest = hashlib.sha256(np.concatenate(self.asked).tobytes()).digest()
        return self.basis.key, digest, 0 if self.past is None else len(self.past)

    def _keep(self, name: str, compute: Callable[[], _Value]) -> _Value:
        if self.kept:
            return self.data.keep((name, self._key), compute)
        arrays = {} if self.own_arrays is None else self.own_arrays
        if (key := (name, self._key, self.data)) not in arrays:
            arrays[key] = compute()
        return arrays[key]
