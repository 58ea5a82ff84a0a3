"""Whether the day or the month comes first, in columns of dates that could be read either way."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rdl_pemix.errors import InputError
from rdl_pemix.sources import spellings
from rdl_pemix.sources.source import Source

_FEWEST_DAYS = 12
_MORE_EVEN = 4  # times


class OpenOrder(NamedTuple):
    """A column whose own values fit both orders."""

    table: str
    column: str
    example: str
    cells: str  # SQL for its values, as v
    formats: Mapping[str, str]  # for dmy and for mdy


class _Shown(NamedTuple):
    table: str
    mark: str
    order: str


@dataclass
class DateOrders:
    """What a source's unambiguous dates show, and which of its columns need that."""

    shown: list[_Shown] = field(default_factory=list)
    open: list[OpenOrder] = field(default_factory=list)

    def show(self, table: str, example: str, order: str) -> None:
        """Record that a `table` holds a date, the `example`, that fits one `order` alone."""
        self.shown.append(_Shown(table, _mark(example), order))

    def settle(self, source: Source) -> None:
        """Give each open column its format in the schema, or refuse the first that has none."""
        for column in self.open:
            order = source.schema.date_order or self._order(source, column)
            if not order:
                raise InputError(
                    f"{column.table}.{column.column} holds {column.example!r}, where the day or "
                    "the month may come first. Say which with --date-order dmy or --date-order mdy."
                )
            source.schema.table(column.table).columns[column.column].format = column.formats[order]

    def _order(self, source: Source, column: OpenOrder) -> str | None:
        """By the same table, else by the column's own rhythm, else by dates spelt alike."""
        mark = _mark(column.example)
        # 13.02.2023 says nothing of columns that are written with slashes.
        near = {s.order for s in self.shown if s.table == column.table and s.mark in (mark, "/")}
        if len(near) == 1:
            return near.pop()
        alike = {shown.order for shown in self.shown if shown.mark == mark}
        return _more_even(source, column) or (alike.pop() if len(alike) == 1 else None)


def _mark(example: str) -> str:
    return "." if re.match(r"\s*\d+\.", example) else "/"


def _more_even(source: Source, column: OpenOrder) -> str | None:
    """The order under which the dates have no long gap, if the other leaves one.

    Years of monthly bills, read the wrong way, are twelve days of each January.
    """
    gaps = {}
    for order, format in column.formats.items():
        days = (
            f"SELECT DISTINCT ({spellings.timestamp('v', format)})::DATE AS d FROM {column.cells}"
        )
        steps = f"SELECT d - lag(d) OVER (ORDER BY d) AS step FROM ({days})"
        count, gaps[order] = source.space.row(
            f"SELECT count(step) + 1, max(step) / sum(step) FROM ({steps})"
        )
        if count < _FEWEST_DAYS:
            return None
    even, uneven = sorted(gaps, key=gaps.__getitem__)
    return even if _MORE_EVEN * gaps[even] < gaps[uneven] else None
