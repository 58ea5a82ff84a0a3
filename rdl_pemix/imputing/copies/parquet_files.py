"""A filled copy of a Parquet file, or of a folder of parts."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rdl_pemix.database.sql import Workspace, parquet_parts_scan
from rdl_pemix.database.tables import plain
from rdl_pemix.imputing.copies.parquet_columns import write_with_columns
from rdl_pemix.imputing.copies.patches import Patch, Patches, replaced
from rdl_pemix.imputing.copies.proof import Contents, cell_hashes


def writable_in_parts(files: Sequence[Path]) -> set[str]:
    """The columns that `files` store in types that agree. A NAME=VALUE folder is none of them."""
    schemas = [pq.read_schema(file) for file in files]
    writable = set()
    for name in {name for schema in schemas for name in schema.names}:
        with suppress(pa.ArrowException):
            _joined([schema.empty_table() for schema in schemas], name)
            writable.add(name)
    return writable


def write_parts(
    files: Sequence[Path],
    patches: Patches,
    targets: Sequence[Path],
    added: Mapping[str, np.ndarray] = {},
) -> dict[str, np.ndarray]:
    """Write each of a table's `files` to its target, with any `added` columns after its own.

    Returns each column's rows that stay NULL, since their part lacks it or cannot hold the fill.
    """
    parts = [read_columns(file, patches) for file in files]
    values = {name: patch.values(_joined(parts, name)) for name, patch in patches.items()}
    refused = {name: patch.rows for name, patch in patches.items()}
    start = 0
    for file, part, target in zip(files, parts, targets, strict=True):
        for place, field in enumerate(part.schema):
            rows, cells = _within(patches[field.name], values[field.name], start, part[field.name])
            refused[field.name] = np.setdiff1d(refused[field.name], start + rows)
            if len(rows):
                filled = _filled(part[field.name], rows, cells)
                part = part.set_column(place, field.with_type(filled.type), filled)
        for name, cells in added.items():
            part = part.append_column(name, pa.array(cells[start : start + len(part)]))
        if part.num_columns:
            write_with_columns(file, part, target)
        else:
            shutil.copyfile(file, target)
        start += pq.read_metadata(file).num_rows
    return refused


def read_columns(file: Path, names: Collection[str]) -> pa.Table:
    """Those of the columns `names` that a Parquet `file` has."""
    table = pq.ParquetFile(file).read(list(names))
    # PyArrow takes a.b for the field b of a struct a as well.
    return table.select([name for name in names if name in table.column_names])


def parts_contents(space: Workspace, name: str, files: Sequence[Path]) -> Contents:
    """What the `files` of the table `name` hold, as both PyArrow and DuckDB read them."""
    contents = Contents()
    for number, file in enumerate(files):
        types = space.types(parquet_parts_scan([file], partitioned=False))
        for field in pq.read_schema(file):
            if not pa.types.is_null(field.type):  # which takes the type of its fills
                where = f"the type of {name}.{field.name} in part {number + 1}"
                contents.definitions[where] = field, types.get(field.name)
    contents.cells[name] = cell_hashes(space, parquet_parts_scan(list(files), partitioned=False))
    return contents


def _joined(parts: Sequence[pa.Table], name: str) -> pa.Array:
    """The column `name` of those `parts` that have it, and NULLs for the rows of the others."""
    columns = [plain(p[name]) if name in p.column_names else pa.nulls(len(p)) for p in parts]
    tables = [pa.table({name: column}) for column in columns]
    return plain(pa.concat_tables(tables, promote_options="permissive")[name])


def _within(
    patch: Patch, values: pa.Array, start: int, stored: pa.ChunkedArray
) -> tuple[np.ndarray, pa.Array]:
    """The rows and `values` of the fills that belong in a part, and that its type can hold."""
    inside = (start <= patch.rows) & (patch.rows < start + len(stored))
    rows = patch.rows[inside] - start
    values = values.filter(inside)
    kind = plain(stored[:0]).type
    if pa.types.is_null(kind) or kind == values.type:
        return rows, values
    narrowed = values.cast(kind, safe=False)
    if pa.types.is_floating(kind):
        return rows, narrowed
    exact = pc.equal(narrowed.cast(values.type, safe=False), values)
    return rows[exact.to_numpy(zero_copy_only=False)], narrowed.filter(exact)


def _filled(stored: pa.ChunkedArray, rows: np.ndarray, cells: pa.Array) -> pa.Array:
    """The column with `cells` in its `rows`, and with its labels if it has a dictionary."""
    filled = replaced(plain(stored).cast(cells.type), rows, cells)
    if not pa.types.is_dictionary(stored.type):
        return filled
    labels = stored.unify_dictionaries().chunk(0).dictionary  # whose order may have a meaning
    labels = pa.concat_arrays([labels.cast(cells.type), cells]).unique()
    return pa.DictionaryArray.from_arrays(pc.index_in(filled, value_set=labels), labels)
