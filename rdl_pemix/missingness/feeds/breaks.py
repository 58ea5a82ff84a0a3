"""What happened to a table's rows, or to one of its columns, and when."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from rdl_pemix.data.manifests import TaskManifest
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import ALWAYS, DAY, NEVER, format_moment
from rdl_pemix.tasks.label_sql import columns_read, tables_read

Kind = Literal[
    "null", "dangling", "stuck", "codes", "range", "unit", "rows", "stopped", "purged", "duplicates"
]

_WORDS = {
    "null": "is NULL in {now:.0%} of the rows {when}, against {usual:.0%} before",
    "dangling": "names no row in {now:.0%} of the rows {when}, against {usual:.0%} before",
    "stuck": "is {value} in {now:.0%} of its cells {when}, against {usual:.0%} before",
    "codes": "has values that training did not know, such as {value}, in {now:.0%} of its cells "
    "{when}",
    "range": "is outside its usual range, with values such as {value}, in {now:.0%} of its cells "
    "{when}",
    "unit": "is {factor:.3g} times its usual size {when}",
    "rows": "lacks {share:.0%} of its usual rows {when}",
    "parents": "has no row {when} from parents that used to send {share:.0%} of the rows",
    "stopped": "has had no row {when}, where it had {usual:,.1f} a day",
    "purged": "has no row {when}, and so lacks {share:.0%} of the history that the model reads",
    "duplicates": "repeats an earlier row in {now:.0%} of its rows {when}, against {usual:.0%} "
    "before",
}
_BINS = 120


class Trace(NamedTuple):
    """A feed over time, for a plot."""

    measure: str
    times: list[int]
    values: list[float]

    @classmethod
    def of(
        cls, measure: str, times: np.ndarray, values: np.ndarray, since: int, is_rate: bool = False
    ) -> Self:
        """The mean of some rows' `values` or, if it `is_rate`, their sum for each day.

        It runs from well before `since` to the last of the sorted `times`.
        """
        end = int(times[-1]) + 1
        start = max(int(times[0]), end - max(5 * (end - since), 120 * DAY))
        if start < ALWAYS // 2:
            return cls(measure, [], [])
        days = -((start - end) // (_BINS * DAY))
        days = days if days < 2 else 7 * -(-days // 7)  # whole weeks, so that weekends do not show
        edges = np.arange(end, start - 1, -days * DAY)[::-1]
        places = np.searchsorted(times, edges)
        sums = np.diff(np.append(0, values.cumsum())[places])
        sizes = np.full(len(sums), days) if is_rate else np.diff(places)
        has_rows = sizes > 0
        middles = edges[1:] - days * DAY // 2
        return cls(measure, middles[has_rows].tolist(), (sums[has_rows] / sizes[has_rows]).tolist())


@dataclass(frozen=True, eq=False)
class Break:
    """It hit a `share` of the cells or rows that are known from `since` on, and before `until`.

    `since` is ALWAYS where no older row is whole, and `until` is NEVER while it goes on. Of lost
    rows, `column` is the foreign key to the parents that fell silent, if some did.
    """

    table: str
    column: str | None
    kind: Kind
    since: int
    until: int = NEVER
    share: float = 1.0
    usual: float = 0.0  # the share that looked like this anyway, or a table's rows in a day
    factor: float = 1.0  # of a unit
    values: pa.Array | None = None  # that stand in place of the true ones
    trace: Trace | None = None
    in_new_rows: bool = False  # of a table that has no times

    @property
    def name(self) -> str:
        return f"{self.table}.{self.column}" if self.column else self.table

    @property
    def is_exact(self) -> bool:
        """Whether undoing it gives the whole data back."""
        return self.kind in ("unit", "duplicates")

    @property
    def is_of_rows(self) -> bool:
        return self.kind in ("rows", "stopped", "purged", "duplicates")

    def covers(self, table: Table) -> np.ndarray:
        """A mask of the rows of its time."""
        return (table.known_from >= self.since) & (table.known_from < self.until)

    def spoils(self, task: TaskManifest, database: Database) -> bool:
        """Whether the SQL of a `task` reads what it hit."""
        if not task.sql or self.table not in tables_read(task, database):
            return False
        if self.column in database.tables[self.table].feature_columns:
            read = columns_read(task, database)
            return any((table.name, column) == (self.table, self.column) for table, column in read)
        return self.is_of_rows or (self.column or "") in task.sql

    def moved(self, today: int, then: int) -> Self:
        """The break that stands to the time `then` as this one does to `today`."""
        until = min(self.until, today)
        return replace(self, since=self.since - today + then, until=until - today + then)

    def in_words(self) -> str:
        when = "at all times" if self.since == ALWAYS else f"since {_day(self.since)}"
        if self.until != NEVER:
            start = "up" if self.since == ALWAYS else f"from {_day(self.since)}"
            when = f"{start} to {_day(self.until - 1)}"
        if self.in_new_rows:
            when = "that came after training"
        share = self.share / (1 + self.share) if self.kind == "duplicates" else self.share
        words = _WORDS["parents" if self.kind == "rows" and self.column else self.kind].format(
            when=when,
            share=share,
            usual=self.usual,
            now=self.usual + share * (1 - self.usual),
            factor=self.factor,
            value=self.values and repr(self.values[0].as_py()),
        )
        return f"{self.name} {words}."

    def as_json(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "column": self.column,
            "kind": self.kind,
            "since": None if self.since == ALWAYS else format_moment(self.since),
            "until": None if self.until == NEVER else format_moment(self.until),
            "share": round(float(self.share), 4),
            "message": self.in_words(),
        }


def _day(seconds: int) -> str:
    return format_moment(seconds // DAY * DAY)
