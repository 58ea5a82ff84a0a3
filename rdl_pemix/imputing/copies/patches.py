"""Fills as changes to a stored column. A value that the column holds already is copied from a cell
that holds it, so its type and spelling are the source's own."""

import re
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rdl_pemix.database.times import is_text
from rdl_pemix.imputing.imputer.column_model import Fills

_DIGITS = re.compile(r"[.,]?\d([\d.,'\u2019\s]*\d)?([eE][+-]?\d+)?")


class Patch(NamedTuple):
    rows: np.ndarray
    donors: np.ndarray  # rows that hold the same value, or else the nearest; -1 if none holds any
    numbers: np.ndarray  # NaN where the donor's value is the very one
    decimals: int | None
    mark: str  # the decimal mark, if the numbers are stored as text

    @classmethod
    def of(cls, fills: Fills, stored: pa.Array, mark: str | None = None) -> Self:
        """For the `fills` of a column whose typed values are `stored`."""
        cells = fills.column.encode(stored, fills.column.name)
        levels, firsts = np.unique(cells, return_index=True)
        known = ~np.isnan(levels)
        levels, firsts = np.append(levels[known], np.inf), np.append(firsts[known], -1)
        nearest = np.searchsorted(levels[1:] / 2 + levels[:-1] / 2, fills.values)
        numbers = np.where(levels[nearest] == fills.values, np.nan, fills.values)
        return cls(fills.rows, firsts[nearest], numbers, fills.column.decimals, mark or ".")

    def without(self, rows: np.ndarray) -> Self:
        """The fills of all other rows."""
        kept = ~np.isin(self.rows, rows)
        return self._replace(
            rows=self.rows[kept], donors=self.donors[kept], numbers=self.numbers[kept]
        )

    def changes(self) -> Iterator[tuple[int, int, float | None]]:
        """Each row with its donor, and with its number unless the donor holds that."""
        numbers = (None if np.isnan(number) else number for number in self.numbers.tolist())
        return zip(self.rows.tolist(), self.donors.tolist(), numbers, strict=True)

    def spell(self, number: float, example: str) -> str:
        """`number` as text, with the unit and the decimals of an `example` from its column.

        >>> Patch(*np.zeros((3, 0)), decimals=1, mark=",").spell(1250.5, "1.199,00 €")
        '1250,50 €'
        """
        shown = re.search(rf"{re.escape(self.mark)}(\d+)", example)
        digits = repr(abs(number))
        if self.decimals is not None:
            digits = f"{abs(number):.{max(self.decimals, len(shown[1]) if shown else 0)}f}"
        digits, found = digits.replace(".", self.mark), _DIGITS.search(example)
        around = (example[: found.start()], example[found.end() :]) if found else ("", "")
        if bool(re.search("[-(\u2212]", around[0])) != (number < 0):
            return "-" * (number < 0) + digits
        return digits.join(around)

    def values(self, stored: pa.Array) -> pa.Array:
        """The new cells, in the type of the column as it is `stored`."""
        copied, fresh = stored.take(self.donors), ~np.isnan(self.numbers)
        if is_text(stored.type):
            pairs = zip(self.numbers[fresh].tolist(), copied.filter(fresh).to_pylist(), strict=True)
            made = pa.array([self.spell(*pair) for pair in pairs], stored.type)
        elif fresh.any():
            made = pa.array(self.numbers[fresh]).cast(stored.type, safe=False)
        else:
            return copied
        return replaced(copied, np.flatnonzero(fresh), made)


Patches = dict[str, Patch]  # of one table, by column
Refused = dict[tuple[str, str], np.ndarray]  # by table and column, rows that cannot take their fill


def replaced(values: pa.Array, rows: np.ndarray, new: pa.Array) -> pa.Array:
    """`values` with the `new` ones in their `rows`."""
    source = np.arange(len(values))
    source[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, new]).take(source)
