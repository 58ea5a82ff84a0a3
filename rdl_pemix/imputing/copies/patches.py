"""Fills as changes to a stored column. A value that the column holds already is copied from a cell
that holds it, so its type and spelling are the source's own."""

import re
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.database.columns import is_number
from rdl_pemix.database.tables import plain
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
        elif is_number(stored.type):
            made = pa.array(self.numbers[fresh]).cast(stored.type, safe=False)
        else:  # such as a time of day, which keeps to those that occur
            return copied
        return _replaced(copied, np.flatnonzero(fresh), made)

    def apply(self, stored: pa.ChunkedArray) -> pa.Array:
        """The whole column, filled. Its type and all its other cells stay as they are."""
        values = plain(stored)
        filled = _replaced(values, self.rows, self.values(values))
        if not pa.types.is_dictionary(stored.type):
            return filled.cast(stored.type)
        labels = stored.unify_dictionaries().chunk(0).dictionary  # whose order may have a meaning
        places = pc.index_in(filled, value_set=labels.cast(filled.type))
        if places.null_count > filled.null_count:
            return filled.cast(stored.type.value_type).dictionary_encode()
        places = places.cast(stored.type.index_type)
        return pa.DictionaryArray.from_arrays(places, labels, ordered=stored.type.ordered)


Patches = dict[str, Patch]  # of one table, by column


def _replaced(values: pa.Array, rows: np.ndarray, new: pa.Array) -> pa.Array:
    source = np.arange(len(values))
    source[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, new]).take(source)


def patched(data: pa.Table, patches: Patches) -> pa.Table:
    """`data` with its columns filled, and its schema's metadata kept."""
    for name, patch in patches.items():
        filled = patch.apply(data[name])
        data = data.set_column(
            data.column_names.index(name), data.field(name).with_type(filled.type), filled
        )
    return data
