"""Reading a copy back, to prove that it differs from its source in its fills alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import pyarrow as pa

from rdl_pemix.database.columns import to_numbers
from rdl_pemix.database.sql import Workspace, quote
from rdl_pemix.database.times import null_mask
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.copies.patches import Patch, Patches

_ROUNDING = 2.0**-10  # of a number that is stored in 16 bits


@dataclass
class Contents:
    """What a source or its copy holds, in a form that can be compared."""

    definitions: dict[str, object] = field(default_factory=dict)  # such as types, by description
    cells: dict[str, dict[str, np.ndarray]] = field(
        default_factory=dict
    )  # hashes, by table, column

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
    right = np.equal(*(part.to_numpy(zero_copy_only=False) for part in (cells, donors)))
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
