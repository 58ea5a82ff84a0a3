"""The features that a cell may be filled from: of its row, parents, children and relatives."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rdl_pemix.context.engine import CellReader, Context
from rdl_pemix.context.events import WholeColumn
from rdl_pemix.context.feature import Feature, Window
from rdl_pemix.data.paths import KeyPath, Step, child_steps, parent_steps, relative_steps
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import ALWAYS, NEVER
from rdl_pemix.data.visibility import Queries, at_any_time
from rdl_pemix.imputing.imputer.encoding import EncodedTable

MOST_KEYS = 4
_MOST_CHILDREN = 12
_MOST_RELATIVES = 6
_MOST_SEQUENCES = 3
_MOST_COLUMNS = 40  # of another table, or of a neighbouring row
_TIME_READINGS = ("value", "time of day", "time of week", "time of year")


class _OwnUnits(CellReader):
    standardised = False

    def __init__(self, tables: Mapping[str, EncodedTable]) -> None:
        self._tables = tables

    def columns(self, features: Sequence[Feature]) -> list[WholeColumn]:
        table = self._tables[features[0].table]
        columns = (table.time if f.column is None else table.cells[f.column] for f in features)
        return [WholeColumn(np.asarray(values)) for values in columns]


class Evidence:
    """The features of one table. With `past_only`, none depends on a row with a later time."""

    def __init__(self, tables: Mapping[str, EncodedTable], name: str, past_only: bool) -> None:
        self.tables = tables
        self.name = name
        self.table = tables[name]
        self.past_only = past_only
        links = [link for table in tables.values() for link in table.parents.values()]
        self._database = Database({name: table.rows for name, table in tables.items()}, links)
        guests = self.table.guests
        self._context = Context(self._database, _OwnUnits(tables), guests=guests, reused=True)

    def features(self) -> list[Feature]:
        """All that can be read, the row's own cells first."""
        row = KeyPath(self.name)
        features = list(self._features_of(row))
        for step in self._steps():
            features += self._features_of(row.then(step))
        if self.table.time is None:
            return features
        times = [Feature(row, None, reading) for reading in _TIME_READINGS]
        return [*features, *times, *self._of_adjacent_rows(features)]

    def read(self, features: Sequence[Feature], rows: np.ndarray) -> np.ndarray:
        """[rows, features], with NaN for what is NULL or not there."""
        return self._context.read(features, self.queries(rows))

    def queries(self, rows: np.ndarray) -> Queries:
        times = self.table.rows.known_from[rows]
        if not self.past_only:
            return at_any_time(rows, times)
        # A row without a time may be read at any, so nothing with a time lies in its past.
        has_time = (times != NEVER) & (self.table.time is not None)
        return Queries(rows, times, np.where(has_time, times + 1, ALWAYS))

    def is_category(self, feature: Feature) -> bool:
        """Whether the feature holds places in a vocabulary."""
        columns = self.tables[feature.table].columns
        return feature.column is not None and columns[feature.column].kind == "categorical"

    def _steps(self) -> list[Step]:
        """To parents, to children, and to rows of other tables with the same parents."""
        database = self._database
        parents = parent_steps(database, self.name)
        if not self.past_only:
            children: dict[str, Step] = {}
            for step in child_steps(database, self.name):
                children.setdefault(step.table, step)
            relatives = relative_steps(database, self.name, lambda name: -self.tables[name].size)
            return [*parents, *[*children.values()][:_MOST_CHILDREN], *relatives[:_MOST_RELATIVES]]
        dated = {name for name, table in self.tables.items() if table.time is not None}
        if self.name not in dated:
            return [step for step in parents if step.table not in dated]
        # How many rows a table will have is not known in the past.
        relatives = [step for step in relative_steps(database, self.name) if step.table in dated]
        return [*parents, *relatives[:_MOST_RELATIVES]]

    def _features_of(self, path: KeyPath) -> Iterator[Feature]:
        """Of one row; or of many, which are summed up unless they merely share one parent."""
        other = self.tables[path.end]
        of_date = "value" if self.table.time is None else "age"
        window = Window(0) if self.past_only else Window()
        one = path
        is_summed = False
        if path.leads_to_many:
            one = path.but_last.then(path.steps[-1]._replace(kind="nearest"))
            is_summed = len(path.steps[-1].keys) != 1
        if is_summed:
            yield Feature(path, None, "count", window)
        elif path.steps and other.time is not None:
            yield Feature(one, None, of_date)
        columns = [
            column
            for column in other.columns.values()
            if column.domain.informative or (is_parent(path) and len(column.vocabulary) > 1)
        ]
        for column in columns[:_MOST_COLUMNS] if path.steps else columns:
            if is_summed and column.kind == "numerical":
                yield Feature(path, column.name, "mean", window)
                yield Feature(path, column.name, "sum", window)
            else:
                yield Feature(one, column.name, of_date if column.kind == "timestamp" else "value")

    def _of_adjacent_rows(self, features: list[Feature]) -> Iterator[Feature]:
        """Numbers of the row before and after, among those with the same parent."""
        twinned = {f.table for f in features if f.path.steps and len(f.path.steps[0].keys) > 1}
        numbers = [
            feature
            for feature in features
            if feature.column
            and self.tables[feature.table].columns[feature.column].kind == "numerical"
            and (is_own(feature) or (feature.reduction == "sum" and feature.table in twinned))
        ][:_MOST_COLUMNS]
        sequences: Sequence[tuple[str, ...]] = [(key,) for key in self.table.parents][
            :_MOST_SEQUENCES
        ]
        for keys in sequences or [()]:
            readings = [(Step("previous", self.name, keys, keys), True)]
            if not self.past_only:
                readings += [(Step("next", self.name, keys, keys), c) for c in (True, False)]
            for step, change in readings:
                for feature in numbers:
                    path = KeyPath(self.name, (step, *feature.path.steps))
                    yield feature._replace(path=path, change=change)


def is_own(feature: Feature) -> bool:
    """Whether it reads the row itself."""
    return not feature.path.steps


def is_parent(path: KeyPath) -> bool:
    return bool(path.steps) and path.steps[0].kind == "parent"


def is_adjacent(feature: Feature) -> bool:
    """Whether it reads the row before or after."""
    return bool(feature.path.steps) and feature.path.steps[0].kind in ("previous", "next")
