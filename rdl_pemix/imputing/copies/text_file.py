"""A filled copy of a delimited file. Every other character stays as it was."""

import io
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rdl_pemix.database.sources.source import Source, TextLayout
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.copies.patches import Patches
from rdl_pemix.imputing.copies.proof import Contents

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
_BLANKS = " \t\xa0"


class _Text(NamedTuple):
    above: str  # the header, and the lines before it
    records: list[tuple[list[str], str]]  # the cells and the end of each line below
    rows: list[list[str]]  # the very cells of those that the table has
    mark: str


def write_text(source: Source, name: str, patches: Patches, target: Path) -> None:
    """Write the file of the table `name` to `target`, with the same encoding and compression."""
    table = source.tables[name]
    (path,), layout = table.files, table.layout
    assert layout
    above, records, rows, mark = _read(source, name, path)
    expected = source.space.value(f"SELECT count(*) FROM {table.relation}")
    if len(rows) != expected or any(len(cells) < len(layout.header) for cells in rows):
        raise InputError(
            f"{path} is quoted in a way that cannot be written back. Save it with standard "
            "quoting or as Parquet, or `import` it and fill the data set."
        )
    for column, patch in patches.items():
        place = layout.header.index(column)
        for row, donor, number in patch.changes():
            cell = rows[donor][place] if number is None else patch.spell(number, rows[donor][place])
            bare = layout.delimiter in cell and not cell.lstrip().startswith(mark)
            rows[row][place] = f"{mark}{cell}{mark}" if bare else cell
    text = above + "".join(layout.delimiter.join(cells) + end for cells, end in records)
    with pa.output_stream(target) as out:
        out.write(text.encode(source.schema.encoding))


def text_contents(source: Source, name: str, path: Path) -> Contents:
    """What the file at `path` holds, which is laid out like that of the table `name`."""
    layout = source.tables[name].layout
    assert layout
    above, records, rows, _ = _read(source, name, path)
    shape = hash((above, *((len(cells), end) for cells, end in records)))
    columns = [
        np.fromiter(map(hash, cells), np.int64) for cells in zip_longest(*rows, fillvalue="")
    ]
    titles = [title or f"column {place + 1}" for place, title in enumerate(layout.header)]
    return Contents(
        {f"the lines of {name}": shape}, {name: dict(zip(titles, columns, strict=False))}
    )


def _read(source: Source, name: str, path: Path) -> _Text:
    layout, options = source.tables[name].layout, source.schema.table(name)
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
    at = 0
    while at < len(text):
        found = _LINE.match(text, at)
        assert found
        cells = found[1].split(delimiter)
        if mark and mark in found[1]:
            cells = []
            for found in cell.finditer(text, at):
                cells.append(found[1])
                if found[2] != delimiter:
                    break
        yield cells, found[2]
        at = found.end()


def _is_data(cells: list[str], layout: TextLayout, mark: str) -> bool:
    """As the reader has it: neither empty, nor a repeat of the header."""
    bare = [c.strip(_BLANKS).removeprefix(mark).removesuffix(mark).strip(_BLANKS) for c in cells]
    return any(bare) and bare[: len(layout.header)] != layout.header
