"""A row's context: its own cells and time, its parents, its children and its relatives."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rdl_pemix.data.times import DAY
from rdl_pemix.imputing.imputer.sheets import EncodedTable, as_floats, group_ids, take

MOST_KEYS = 4
_MOST_RELATIVES = 6
_MOST_COLUMNS = 40  # of another table, or of a neighbouring row
_PERIODS = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


class Route(NamedTuple):
    """The way from a row to rows of `table`."""

    sort: Literal["own", "parent", "children", "nearest", "together"]
    table: str
    ours: tuple[str, ...] = ()  # foreign keys; relatives share the parents that these name
    theirs: tuple[str, ...] = ()


class Feature(NamedTuple):
    """One column of evidence."""

    route: Route
    column: str | None  # None for the time, or for a count
    reading: str = "value"  # or mean, sum, count, age, change, or one of the periods
    step: int = 0  # read from the row before (-1) or after (1), among those with the same...
    along: str | None = None  # ...foreign key


class Evidence:
    """The features of one table. With `past_only`, none depends on a row with a later time."""

    def __init__(self, sheets: Mapping[str, EncodedTable], name: str, past_only: bool) -> None:
        self.sheets = sheets
        self.name = name
        self.sheet = sheets[name]
        self.past_only = past_only
        # A timeless row may be read at any time, so nothing with a time lies in its past.
        self._timeless_only = past_only and self.sheet.time is None
        self._reached: dict[Route, tuple[np.ndarray, np.ndarray]] = {}
        self._adjacent: dict[tuple[str | None, int], np.ndarray] = {}
        self._totals: dict[tuple[Route, str | None], tuple[np.ndarray, np.ndarray]] = {}

    def features(self) -> list[Feature]:
        """All that can be read, the row's own cells first."""
        routes = [Route("own", self.name), *self._parents(), *self._others()]
        found = [feature for route in routes for feature in self._features_of(route)]
        if self.sheet.time is None:
            return found
        found += [Feature(routes[0], None, reading) for reading in ("value", *_PERIODS)]
        twinned = {route.table for route in routes if route.sort == "together"}
        moving = [
            f
            for f in found
            if f.column
            and self.sheets[f.route.table].columns[f.column].kind == "numerical"
            and (f.route.sort == "own" or (f.reading == "sum" and f.route.table in twinned))
        ][:_MOST_COLUMNS]
        steps = [(-1, "change")] + [(1, "change"), (1, "value")] * (not self.past_only)
        for key in list[str | None](self.sheet.parents)[:3] or [None]:
            for step, reading in steps:
                found += [f._replace(reading=reading, step=step, along=key) for f in moving]
        return found

    def is_category(self, feature: Feature) -> bool:
        """Whether the feature holds places in a list of labels."""
        columns = self.sheets[feature.route.table].columns
        return feature.column is not None and columns[feature.column].kind == "categorical"

    def read(self, features: Sequence[Feature], rows: np.ndarray) -> np.ndarray:
        """[rows, features], with NaN for what is NULL or not there."""
        found = np.empty((len(features), len(rows)))
        for j, feature in enumerate(features):
            found[j] = self._read(feature, rows)
        return found.T

    def _read(self, feature: Feature, rows: np.ndarray) -> np.ndarray:
        route, column, reading, step, along = feature
        if step:
            plain = Feature(route, column, "value" if route.sort == "own" else "sum")
            others = self._step(along, step)[rows]
            there = np.where(others < 0, np.nan, self._read(plain, others))
            return there if reading == "value" else there - self._read(plain, rows)
        other = self.sheets[route.table]
        if reading in ("mean", "sum", "count"):
            sums, counts = (
                take(t, self._reach(route)[0][rows]) for t in self._total(route, column)
            )
            if reading == "count":
                return counts
            return np.where(counts > 0, sums / (counts.clip(1) if reading == "mean" else 1), np.nan)
        values = other.time if column is None else other.cells[column]
        assert values is not None
        values = values[rows] if route.sort == "own" else take(values, self._reach(route)[1][rows])
        if reading == "age":
            assert self.sheet.time is not None
            return self.sheet.time[rows] - values
        return values % _PERIODS[reading] if reading in _PERIODS else values

    def _parents(self) -> Iterator[Route]:
        for key, parent in self.sheet.parents.items():
            if not (self._timeless_only and self.sheets[parent.table].time is not None):
                yield Route("parent", parent.table, (key,))

    def _others(self) -> list[Route]:
        """Children, and rows of other tables with the same parents; the closest kin first."""
        if self._timeless_only:
            return []
        children = []
        relatives = []
        ours = {parent.table: key for key, parent in reversed(self.sheet.parents.items())}
        for name, other in self.sheets.items():
            theirs = {parent.table: key for key, parent in reversed(other.parents.items())}
            if self.name in theirs and not self.past_only:
                children.append(Route("children", name, (), (theirs[self.name],)))
            shared = sorted((t for t in ours if t in theirs), key=self._rarity)[:2]
            if shared and name != self.name and not (self.past_only and other.time is None):
                keys = tuple(ours[t] for t in shared), tuple(theirs[t] for t in shared)
                relatives.append(Route("together" if len(shared) > 1 else "nearest", name, *keys))
        relatives.sort(key=lambda route: -len(route.ours))
        return children[: 2 * _MOST_RELATIVES] + relatives[:_MOST_RELATIVES]

    def _rarity(self, table: str) -> int:
        # How many rows a table will have is not known in the past.
        return 0 if self.past_only else -self.sheets[table].size

    def _features_of(self, route: Route) -> Iterator[Feature]:
        other = self.sheets[route.table]
        many = route.sort in ("children", "together")
        dated = self.sheet.time is not None
        if many:
            yield Feature(route, None, "count")
        elif route.sort != "own" and other.time is not None:
            yield Feature(route, None, "age" if dated else "value")
        useful = [
            c
            for c in other.columns.values()
            if c.informative or (route.sort == "parent" and len(c.labels) > 1)
        ]
        for column in useful if route.sort == "own" else useful[:_MOST_COLUMNS]:
            if column.kind == "date":
                yield Feature(route, column.name, "age" if dated else "value")
            elif many and column.kind == "numerical":
                yield from (Feature(route, column.name, reading) for reading in ("mean", "sum"))
            else:
                yield Feature(route, column.name)

    def _reach(self, route: Route) -> tuple[np.ndarray, np.ndarray]:
        """For each row, its group among the other table's rows, and the one nearest in time."""
        if route not in self._reached:
            other = self.sheets[route.table]
            if route.sort == "parent":
                rows = self.sheet.parents[route.ours[0]].rows
                if self.past_only and other.time is not None:
                    rows = np.where(take(other.time, rows) <= self.sheet.time, rows, -1)
                self._reached[route] = rows, rows
            else:
                nearest = self._nearest(other, *self._groups(route, False))
                self._reached[route] = self._groups(route, self.past_only)[0], nearest
        return self._reached[route]

    def _groups(self, route: Route, same_time: bool) -> tuple[np.ndarray, np.ndarray]:
        """Groups for this table's rows and the other's, equal where the route joins them."""
        sheet = self.sheet
        other = self.sheets[route.table]
        if route.sort == "children":
            return np.arange(sheet.size), other.parents[route.theirs[0]].rows
        parts = [
            as_floats(np.concatenate([sheet.parents[ours].rows, other.parents[theirs].rows]))
            for ours, theirs in zip(route.ours, route.theirs, strict=True)
        ]
        if same_time and sheet.time is not None and other.time is not None:
            parts.append(np.concatenate([sheet.time, other.time]))
        groups = group_ids(parts, sheet.size + other.size)
        return groups[: sheet.size], groups[sheet.size :]

    def _nearest(self, other: EncodedTable, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        def timeline(sheet: EncodedTable, groups: np.ndarray) -> pd.DataFrame:
            time = np.zeros(sheet.size) if sheet.time is None else sheet.time
            frame = pd.DataFrame({"group": groups, "time": time, "row": np.arange(sheet.size)})
            return frame[groups >= 0].dropna().sort_values("time", kind="stable")

        pairs = pd.merge_asof(
            timeline(self.sheet, ours),
            timeline(other, theirs),
            on="time",
            by="group",
            direction="backward" if self.past_only else "nearest",
        )
        nearest = np.full(self.sheet.size, -1)
        nearest[pairs.row_x] = pairs.row_y.fillna(-1)
        return nearest

    def _total(self, route: Route, column: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Each group's sum and count of observed values. For no column, the count of its rows."""
        if (route, column) not in self._totals:
            ours, theirs = self._groups(route, self.past_only)
            size = max(ours.max(initial=0), theirs.max(initial=0)) + 1
            other = self.sheets[route.table]
            for name in (None, *list(other.cells)):
                if name is None or other.columns[name].kind == "numerical":
                    values = np.ones(other.size) if name is None else other.cells[name]
                    seen = (theirs >= 0) & ~np.isnan(values)
                    sums = np.bincount(theirs[seen], values[seen], size)
                    self._totals[route, name] = sums, np.bincount(theirs[seen], minlength=size)
        return self._totals[route, column]

    def _step(self, key: str | None, step: int) -> np.ndarray:
        """Each row's neighbour in time among the rows with the same `key`, or -1."""
        if (key, step) not in self._adjacent:
            sheet = self.sheet
            assert sheet.time is not None
            groups = np.zeros(sheet.size, int) if key is None else sheet.parents[key].rows
            order = np.lexsort((sheet.time, groups))[::-step]
            hosts = np.where(order >= sheet.guests, np.arange(sheet.size), -1)
            last_host = np.maximum.accumulate(hosts)[:-1]
            rows = order[1:]
            before = order[last_host]
            joined = (last_host >= 0) & (groups[rows] == groups[before]) & (groups[rows] >= 0)
            self._adjacent[key, step] = np.full(sheet.size, -1)
            self._adjacent[key, step][rows[joined]] = before[joined]
        return self._adjacent[key, step]
