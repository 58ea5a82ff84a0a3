"""Columns that are kept up to date from a row's children, such as a customer's number of orders."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.context.engine import CellReader, Context
from rdl_pemix.context.events import WholeColumn
from rdl_pemix.context.feature import Feature
from rdl_pemix.data.kinds import is_number, to_numbers
from rdl_pemix.data.paths import KeyPath, child_steps
from rdl_pemix.data.tables import Database, Table, plain
from rdl_pemix.data.times import DAY, NEVER, is_moment, to_seconds
from rdl_pemix.data.visibility import Queries, at_any_time

_ROWS = 1000
_FEWEST_ROWS = 20
_MOST_STATES = 8
_NEWEST_SHARE = 0.05
_EQUAL_SHARE = 0.9
_DATE_SLACK = 0.02  # of the data's span: a last login is close to the last order
_KNOWN_FROM = ""  # in place of a column's name


class RawCells(CellReader):
    """Numbers as they are, and dates in seconds."""

    standardised = False

    def __init__(self, database: Database) -> None:
        self._tables = database.tables

    def columns(self, features: Sequence[Feature]) -> list[WholeColumn]:
        return [WholeColumn(_numbers(self._tables[f.table], f.column or "")) for f in features]


def running_totals(database: Database, names: Collection[tuple[str, str]]) -> dict[str, str]:
    """Those of the (table, column) `names` that equal a count, sum, mean or latest date of children
    that came later, or follow from that date. For each, as TABLE.COLUMN, what it follows."""
    context = Context(database, RawCells(database), reused=True)
    equals: dict[str, str] = {}
    for table in database.tables.values():
        columns = [c for c in _measures(table) if (table.name, c) in names]
        states = _states(table, names)
        for step in child_steps(database, table.name) if len(table) else ():
            path = KeyPath(table.name, (step,))
            for column, feature in _matches(context, path, columns) if columns else ():
                equals.setdefault(f"{table.name}.{column}", _in_words(feature))
            for column in _set_by_silence(context, path, states) if states else ():
                equals.setdefault(f"{table.name}.{column}", f"the time of its last {path.end}")
    return equals


def _sampled(table: Table) -> np.ndarray:
    """Some of its rows, oldest first."""
    order = table.time_order()
    order = order[~table.is_deleted[order]]
    return order[np.linspace(0, len(order) - 1, min(len(order), _ROWS)).astype(int)]


def _states(table: Table, names: Collection[tuple[str, str]]) -> dict[str, np.ndarray]:
    """The codes of the sampled rows, in each of those columns that has a few values."""
    columns = [c for c in table.feature_columns if (table.name, c) in names]
    rows = _sampled(table) if columns else np.zeros(0, int)
    states = {}
    for column in columns:
        cells = plain(table.data[column].take(rows))
        if not pa.types.is_nested(cells.type):
            codes, values = pd.factorize(cells.to_pandas(), use_na_sentinel=False)
            if 1 < len(values) <= _MOST_STATES:
                states[column] = codes
    return states


def _set_by_silence(context: Context, path: KeyPath, states: Mapping[str, np.ndarray]) -> list[str]:
    """The `states` that the time of a row's last child all but decides, and that of its first does
    not, as with "active" and "lapsed"."""
    table = context.database.tables[path.start]
    rows = _sampled(table)
    ends = [Feature(path, _KNOWN_FROM, reduction) for reduction in ("minimum", "maximum")]
    times = context.read(ends, at_any_time(rows, table.known_from[rows]))
    has_child = ~np.isnan(times[:, 0])
    orders = np.argsort(times[has_child], axis=0, kind="stable")
    found = []
    for column, codes in states.items():
        by_first, by_last = (np.diff(codes[has_child][orders], axis=0) != 0).sum(0)
        if by_first >= _FEWEST_ROWS and by_last <= (1 - _EQUAL_SHARE) * by_first:
            found.append(column)
    return found


def _matches(context: Context, path: KeyPath, columns: list[str]) -> Iterator[tuple[str, Feature]]:
    """Each of a table's `columns` with an aggregate along `path` that it keeps up with."""
    table = context.database.tables[path.start]
    children = context.database.tables[path.end]
    rows = _sampled(table)
    today = at_any_time(rows, table.known_from[rows])
    (first,) = context.read([Feature(path, _KNOWN_FROM, "minimum")], today).T
    # Children of the first day say nothing: lines come with their order, and copy their product.
    settled = np.fmax(first, table.known_from[rows]).clip(max=NEVER / 2).astype(np.int64) + DAY
    features = list(_aggregates(path, children, {_is_date(table, c) for c in columns}))
    now = context.read(features, today)
    then = context.read(features, Queries(rows, today.times, settled))
    # A loan's amount is the sum of its repayments too, but not while the loan is new.
    newest = slice(-max(int(_NEWEST_SHARE * len(rows)), _FEWEST_ROWS), None)
    span = np.ptp(first[first < NEVER]) if (first < NEVER).any() else 0
    for column in columns:
        is_date = _is_date(table, column)
        slack = max(DAY - 1, _DATE_SLACK * span) if is_date else None
        cells = _numbers(table, column, rows)
        for feature, total, early in zip(features, now.T, then.T, strict=True):
            if is_date != (feature.reduction == "maximum"):
                continue
            moved = ~_close(total, early, slack) & ~np.isnan(cells)
            equal = _close(cells, total, slack)
            if moved.sum() < _FEWEST_ROWS or equal[moved].mean() < _EQUAL_SHARE:
                continue
            if (equal | np.isnan(cells) | (is_date & np.isnan(total)))[
                newest
            ].mean() >= _EQUAL_SHARE:
                yield column, feature
                break


def _aggregates(path: KeyPath, children: Table, of_dates: set[bool]) -> Iterator[Feature]:
    """The latest dates if `of_dates` holds True, and counts, sums and means if it holds False."""
    if False in of_dates:
        yield Feature(path, None, "count")
    for column in _measures(children):
        if _is_date(children, column) in of_dates:
            reductions = ["maximum"] if _is_date(children, column) else ["sum", "mean"]
            yield from (Feature(path, column, reduction) for reduction in reductions)


def _in_words(feature: Feature) -> str:
    if feature.column is None:
        return f"the number of its rows of {feature.table}"
    what = "latest" if feature.reduction == "maximum" else f"{feature.reduction} of"
    return f"the {what} {feature.table}.{feature.column}"


def _measures(table: Table) -> list[str]:
    types = table.data.schema
    return [
        c for c in table.feature_columns if _is_date(table, c) or is_number(types.field(c).type)
    ]


def _is_date(table: Table, column: str) -> bool:
    return is_moment(table.data.schema.field(column).type)


def _numbers(table: Table, column: str, rows: np.ndarray | None = None) -> np.ndarray:
    """A column's cells in some or all rows, with NaN for NULL."""
    if column == _KNOWN_FROM:
        return table.known_from.astype(float)
    cells = table.column(column) if rows is None else plain(table.data[column].take(rows))
    if not _is_date(table, column):
        return to_numbers(cells, f"{table.name}.{column}")
    seconds = to_seconds(cells, f"{table.name}.{column}")
    return np.where(seconds == NEVER, np.nan, seconds)


def _close(one: np.ndarray, other: np.ndarray, slack: float | None) -> np.ndarray:
    """Whether they differ by at most `slack`, or else by rounding. No children count as 0."""
    rounding = 0.006 + 1e-3 * np.abs(np.nan_to_num(other))
    return np.abs(np.nan_to_num(one) - np.nan_to_num(other)) <= (slack or rounding)
