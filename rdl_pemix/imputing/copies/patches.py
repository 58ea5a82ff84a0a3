"""Fills as changes to a stored column, and the proof that a copy differs in those alone."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, Self

import numpy as np
import pyarrow as pa

from rdl_pemix.data.kinds import to_numbers
from rdl_pemix.data.sql import Workspace, quote
from rdl_pemix.data.times import is_text, null_mask
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.imputer.column_model import Fills

_DIGITS = re.compile(r"[.,]?\d([\d.,'\u2019\s]*\d)?([eE][+-]?\d+)?")
_ROUNDING = 2.0**-10  # of a number that is stored in 16 bits


class Patch(NamedTuple):
    """The fills of one column, each as a copy of another row's cell or as a new number."""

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
        levels = np.append(levels[known], np.inf)
        firsts = np.append(firsts[known], -1)
        nearest = np.searchsorted(levels[1:] / 2 + levels[:-1] / 2, fills.values)
        numbers = np.where(levels[nearest] == fills.values, np.nan, fills.values)
        return cls(fills.rows, firsts[nearest], numbers, fills.column.domain.decimals, mark or ".")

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
        digits = digits.replace(".", self.mark)
        match = _DIGITS.search(example)
        prefix = example[: match.start()] if match else ""
        suffix = example[match.end() :] if match else ""
        is_example_negative = bool(re.search("[-(\u2212]", prefix))
        if is_example_negative != (number < 0):
            return f"-{digits}" if number < 0 else digits
        return prefix + digits + suffix

    def values(self, stored: pa.Array) -> pa.Array:
        """The new cells, in the type of the column as it is `stored`."""
        copied = stored.take(self.donors)
        fresh = ~np.isnan(self.numbers)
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


@dataclass
class Contents:
    """What a source or its copy holds, in a form that can be compared."""

    definitions: dict[str, object] = field(default_factory=dict)  # such as types, by description
    # A hash of each cell, by table and column.
    cells: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)

    def update(self, other: "Contents") -> None:
        self.definitions |= other.definitions
        self.cells |= other.cells


def cell_hashes(space: Workspace, relation: str) -> dict[str, np.ndarray]:
    """For each column of a DuckDB `relation`, a hash of each cell's text."""
    columns = list(space.types(relation))
    hashes = ", ".join(f"hash(encode({quote(column)}::VARCHAR))" for column in columns)
    table = space.arrow(f"SELECT {hashes} FROM {relation}")
    return {column: table.column(place).to_numpy() for place, column in enumerate(columns)}


def prove_rest_unchanged(source: Contents, copy: Contents, patches: Mapping[str, Patches]) -> None:
    """Raise InputError unless the `copy` has all that the `source` has, the `patches` aside."""
    for description, definition in source.definitions.items():
        if copy.definitions.get(description) != definition:
            _fail(description)
    for name, columns in source.cells.items():
        for column, before in columns.items():
            after = copy.cells.get(name, {}).get(column, ())
            if len(after) != len(before):
                _fail(f"the rows of {name}, {len(after):,} for {len(before):,}")
            changed = before != after
            if patch := patches.get(name, {}).get(column):
                changed[patch.rows] = False
            if changed.any():
                _fail(f"{changed.sum():,} observed cells of {name}.{column}")


def prove_filled(where: str, values: pa.Array, patch: Patch) -> None:
    """Raise InputError unless each fill of the `patch` is in its own row of a column's `values`."""
    cells = values.take(patch.rows)
    donors = values.take(patch.donors)
    right = np.equal(cells.to_numpy(zero_copy_only=False), donors.to_numpy(zero_copy_only=False))
    fresh = ~np.isnan(patch.numbers)
    if fresh.any():
        written = to_numbers(cells, where)
        right[fresh] = np.isclose(written, patch.numbers, _ROUNDING, 1e-9)[fresh]
    wrong = ~right | null_mask(cells)
    if wrong.any():
        _fail(f"{wrong.sum():,} fills of {where}, which do not read back as they were made")


def _fail(difference: str) -> NoReturn:
    raise InputError(
        f"Nothing was written, since the copy would differ from its source in {difference}. If "
        "the source was changed meanwhile, try again. Otherwise leave that table's columns with "
        "--skip, or `import` the source and fill the data set."
    )
