"""A filled copy of a delimited or Parquet file, or of a folder of them."""

import io
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rdl_pemix.data.sql import Workspace, parquet_parts_scan
from rdl_pemix.data.tables import plain
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.copies.parquet_columns import write_with_columns
from rdl_pemix.imputing.copies.patches import (
    Contents,
    Patch,
    Patches,
    Refused,
    cell_hashes,
    replaced,
)
from rdl_pemix.sources.csv_file import read_csv
from rdl_pemix.sources.files import read_parquet_table, read_pieces
from rdl_pemix.sources.source import Source, TextLayout

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
_BLANKS = " \t\xa0"


class TableFiles:
    """The `Storage` of a `source` that was read from the file or folder at `path`."""

    def __init__(self, source: Source, path: Path) -> None:
        self.source = source
        (first, table), *others = source.tables.items()
        is_one_table = len(table.files) > 1 and not others and first == path.resolve().stem
        is_one_table = is_one_table and not table.pieces
        # A table of parts keeps its own folder, apart from the record.
        self.root = path.parent if path.is_file() or is_one_table else path

    def writable(self) -> dict[str, set[str]]:
        return {
            name: set(table.layout.header) if table.layout else _writable_in_parts(table.files)
            for name, table in self.source.tables.items()
        }

    def write(self, patches: Mapping[str, Patches], target: Path) -> Refused:
        refused: Refused = {}
        for name, table in self.source.tables.items():
            copies = self._files(name, target)
            for copy in copies:
                copy.parent.mkdir(parents=True, exist_ok=True)
            if name not in patches:
                for file, copy in zip(table.files, copies, strict=True):
                    shutil.copyfile(file, copy)
            elif table.layout:
                write_text(self.source, name, patches[name], copies)
            else:
                left = write_parts(table.files, patches[name], copies)
                refused |= {(name, column): rows for column, rows in left.items()}
        return refused

    def contents(self, target: Path | None) -> Contents:
        contents = Contents()
        for name, table in self.source.tables.items():
            files = self._files(name, target)
            if table.layout:
                contents.update(_text_contents(self.source, name, files))
            else:
                contents.update(parts_contents(self.source.space, name, files))
        return contents

    def read_back(self, copy: Source, target: Path) -> None:
        for name in copy.schema.tables:
            table = self.source.tables[name]
            files = self._files(name, target)
            if table.pieces:
                pieces = dict(zip(table.pieces, files, strict=True))
                copy.tables[name] = read_pieces(copy, name, pieces)
            else:
                read = read_csv if table.layout else read_parquet_table
                copy.tables[name] = read(copy, name, Path(os.path.commonpath(files)))

    def _files(self, name: str, target: Path | None) -> list[Path]:
        files = self.source.tables[name].files
        if target is None:
            return files
        return [target / f.relative_to(self.root) if target.is_dir() else target for f in files]


class _Text(NamedTuple):
    above: str  # the header, and the lines before it
    records: list[tuple[list[str], str]]  # the cells and the end of each line below
    rows: list[list[str]]  # the very cells of those that the table has
    mark: str


def write_text(source: Source, name: str, patches: Patches, targets: Sequence[Path]) -> None:
    """Write each file of the table `name` to its target, with the same encoding and compression."""
    table = source.tables[name]
    layout = table.layout
    assert layout
    texts = [_read_text(source, name, path) for path in table.files]
    rows = [cells for text in texts for cells in text.rows]
    mark = texts[0].mark
    expected = source.space.value(f"SELECT count(*) FROM {table.relation}")
    if len(rows) != expected or any(len(cells) < len(layout.header) for cells in rows):
        raise InputError(
            f"{' or '.join(map(str, table.files))} is quoted in a way that cannot be written back. "
            "Save it with standard quoting or as Parquet, or `import` it and fill the data set."
        )
    for column, patch in patches.items():
        place = layout.header.index(column)
        for row, donor, number in patch.changes():
            cell = rows[donor][place] if number is None else patch.spell(number, rows[donor][place])
            bare = layout.delimiter in cell and not cell.lstrip().startswith(mark)
            rows[row][place] = f"{mark}{cell}{mark}" if bare else cell
    for text, target in zip(texts, targets, strict=True):
        lines = "".join(layout.delimiter.join(cells) + end for cells, end in text.records)
        with pa.output_stream(target) as out:
            out.write((text.above + lines).encode(source.schema.encoding))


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


def _text_contents(source: Source, name: str, files: Sequence[Path]) -> Contents:
    """What the `files` hold, which are laid out like those of the table `name`."""
    layout = source.tables[name].layout
    assert layout
    texts = [_read_text(source, name, path) for path in files]
    rows = [cells for text in texts for cells in text.rows]
    shape = [hash((t.above, *((len(cells), end) for cells, end in t.records))) for t in texts]
    columns = [
        np.fromiter(map(hash, cells), np.int64) for cells in zip_longest(*rows, fillvalue="")
    ]
    titles = [title or f"column {place + 1}" for place, title in enumerate(layout.header)]
    return Contents(
        {f"the lines of {name}": shape}, {name: dict(zip(titles, columns, strict=False))}
    )


def _read_text(source: Source, name: str, path: Path) -> _Text:
    layout = source.tables[name].layout
    options = source.schema.table(name)
    assert layout
    with io.TextIOWrapper(pa.input_stream(path), source.schema.encoding, newline="") as file:
        above = "".join(file.readline() for _ in range(layout.lines_above))
        text = file.read()
    mark = '"' if options.quote is None else options.quote
    records = list(_records(text, layout.delimiter, mark, options.escape or mark))
    rows = [cells for cells, _ in records if _is_data(cells, layout, mark)]
    return _Text(above, records, rows, mark)


def _records(text: str, delimiter: str, mark: str, escape: str) -> Iterator[tuple[list[str], str]]:
    """Each record's cells as they are written, quotes included, and its line end."""
    split, quote, escaped = map(re.escape, (delimiter, mark, escape))
    inner = f"[^{quote}]|{quote}{quote}" if escape == mark else f"[^{quote}{escaped}]|{escaped}."
    quoted = f"(?: *{quote}(?:{inner})*+{quote})?" if mark else ""
    cell = re.compile(rf"({quoted}[^{split}\r\n]*)({split}|\r\n|\r|\n|\Z)", re.DOTALL)
    position = 0
    while position < len(text):
        match = _LINE.match(text, position)
        assert match
        cells = match[1].split(delimiter)
        if mark and mark in match[1]:
            cells = []
            for match in cell.finditer(text, position):
                cells.append(match[1])
                if match[2] != delimiter:
                    break
        yield cells, match[2]
        position = match.end()


def _is_data(cells: list[str], layout: TextLayout, mark: str) -> bool:
    """As the reader has it: neither empty, nor a repeat of the header."""
    bare = [c.strip(_BLANKS).removeprefix(mark).removesuffix(mark).strip(_BLANKS) for c in cells]
    return any(bare) and bare[: len(layout.header)] != layout.header


def _writable_in_parts(files: Sequence[Path]) -> set[str]:
    """The columns that `files` store in types that agree. A NAME=VALUE folder is none of them."""
    schemas = [pq.read_schema(file) for file in files]
    writable = set()
    for name in {name for schema in schemas for name in schema.names}:
        with suppress(pa.ArrowException):
            _joined([schema.empty_table() for schema in schemas], name)
            writable.add(name)
    return writable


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
