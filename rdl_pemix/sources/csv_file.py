"""A CSV file as a table of text. Its layout is fixed first, so that a stray row is an error."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from rdl_pemix.data.sql import csv_scan, literal, quote, stacked
from rdl_pemix.errors import InputError, warn
from rdl_pemix.sources.schema_file import TableSchema
from rdl_pemix.sources.source import (
    DATE_INDEX,
    Source,
    SourceTable,
    TextLayout,
    check_columns,
    unused_name,
)
from rdl_pemix.sources.spellings import DATE_LIKE, ROUGH_DATE

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_LONGEST_ROW = 2**25  # bytes
_DATA_CELL = re.compile(r"[+-]?\d[\d.,:/ -]*")
_SUM_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)
_BLANKS = literal(" \t\xa0")


class _Layout(NamedTuple):
    copy: Path  # the rows below the header, in UTF-8
    above: int  # lines of the file that the copy lacks
    width: int
    delimiter: str


class _Swallowed(NamedTuple):
    cell: str  # that seems to hold whole rows
    is_sure: bool


def read_csv(source: Source, name: str, path: Path) -> SourceTable:
    """Load delimited text, compressed or not, as the table `name`. Every column is text."""
    options = source.schema.table(name)
    encoding = source.schema.encoding
    # DuckDB reads few encodings and one kind of line end; Python's text mode evens out both.
    copy = source.space.folder / "table.csv"
    field_limit = csv.field_size_limit(_LONGEST_ROW)
    try:
        with (
            io.TextIOWrapper(pa.input_stream(path), encoding) as text,
            copy.open("w", encoding="utf-8") as out,
        ):
            lines = list(islice(text, _SAMPLE_LINES))
            lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
            delimiter = options.delimiter or _find_delimiter(lines[options.skip_lines :], options)
            skipped, body, header = _find_header(path, lines, delimiter, options)
            rows = chain(lines[body:], text)
            out.writelines("\n" if line.strip(" ") == "\n" else line for line in rows)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding} ({error}). Name its encoding with --encoding, "
            "such as cp1252 or utf-16."
        ) from error
    except (OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    finally:
        csv.field_size_limit(field_limit)
    source.note(name, None, "lines above the header skipped", skipped)

    raw = _load(source, name, path, _Layout(copy, body, len(header), delimiter))
    relation = _tidy(source, name, path, raw, header)
    columns = set(source.space.types(relation))
    decimal = "." if delimiter == "," else None
    layout = TextLayout(delimiter, header, body)
    return SourceTable(relation, columns, decimal, files=[path], layout=layout)


def _split(lines: list[str], delimiter: str, options: TableSchema) -> Any:
    return csv.reader(
        lines,
        delimiter=delimiter,
        skipinitialspace=True,
        quotechar=options.quote or '"',
        quoting=csv.QUOTE_NONE if options.quote == "" else csv.QUOTE_MINIMAL,
    )


def _find_delimiter(lines: list[str], options: TableSchema) -> str:
    """The one that splits the most lines into one and the same number of fields."""

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in _split(lines, delimiter, options))
        return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))

    return max(_DELIMITERS, key=agreement)


def _find_header(
    path: Path, lines: list[str], delimiter: str, options: TableSchema
) -> tuple[int, int, list[str]]:
    """The line on which the header starts, the line after it, and its names."""
    skip = options.skip_lines
    reader = _split(lines[skip:], delimiter, options)
    rows = [([cell.strip() for cell in row], reader.line_num + (skip or 0)) for row in reader]
    filled = Counter(sum(map(bool, cells)) for cells, _ in rows if any(cells))
    usual = max(filled, key=lambda count: (filled[count], count), default=0)
    start = skip or 0
    for cells, end in rows:
        count = sum(map(bool, cells))
        is_comment = count < usual and "".join(cells).startswith("#")
        is_title = not count or is_comment or (cells[0] and 2 * count <= usual)
        if skip is None and is_title:
            start = end
            continue
        data = next(filter(_DATA_CELL.fullmatch, cells), None)
        if skip is None and data:
            raise InputError(
                f"{path}: line {start + 1} should name the columns, but holds {data!r}. Add a "
                "header row, or set the table's skip_lines in the schema file to the number of "
                "lines above the header."
            )
        check_columns([cell for cell in cells if cell], str(path))
        if any("\0" in cell for cell in cells):
            raise InputError(f"{path} holds NUL bytes. If it is text, name its --encoding.")
        return start, end, cells
    raise InputError(f"{path} has no header row in its first {_SAMPLE_LINES} lines.")


def _load(source: Source, name: str, path: Path, layout: _Layout) -> str:
    """With standard quoting if that fits, else with another, which the schema file then records."""
    options = source.schema.table(name)
    space = source.space
    mark = '"' if options.quote is None else options.quote
    quotings = [(mark, mark and (options.escape or mark))]
    if mark and not options.escape:
        quotings.append((mark, "\\"))  # as MySQL writes
    may_be_plain = options.quote is None and not options.escape
    if may_be_plain:
        quotings.append(("", ""))

    longest = min(layout.copy.stat().st_size, _LONGEST_ROW)
    errors = []
    swallowed = None
    for quoting in quotings:
        # Many programs write TSV without quoting. Other files have to show it.
        is_shown = layout.delimiter == "\t" or (swallowed and swallowed.is_sure)
        if may_be_plain and not (quoting[0] or is_shown):
            break
        scan = csv_scan(layout.copy, layout.width, longest, layout.delimiter, *quoting)
        try:
            raw = space.create("TABLE", f"FROM {scan}")
        except duckdb.InvalidInputException as error:
            errors.append(error)
            continue
        if options.quote is None and (found := _swallowed_rows(source, raw, layout)):
            swallowed = found
            continue
        if quoting != quotings[0]:
            if quoting[0]:
                options.escape = "\\"
                how = "backslash escapes"
            else:
                options.quote = ""
                options.escape = None
                how = "quotes as plain text"
            source.note(name, None, f"file read with {how}", 1)
        return raw
    if not swallowed:
        raise _misfit(path, layout, str(errors[0])) from errors[0]
    raise InputError(
        f"{path}: the quoted cell that begins {swallowed.cell[:40]!r} seems to hold whole rows. "
        'Mend its quotes, or set `quote: ""` for the table in the schema file if quotes are plain '
        "text, or `quote: '\"'` if that is one cell."
    )


def _swallowed_rows(source: Source, raw: str, layout: _Layout) -> _Swallowed | None:
    """A cell between two stray quotes holds one row's delimiters for each of its line ends.

    So may prose, but its lines lack the numbers and dates that the other rows have.
    """
    if layout.width == 1:
        return None
    space = source.space
    delimiters, ends = (
        f"(length(v) - length(replace(v, {literal(mark)}, '')))"
        for mark in (layout.delimiter, "\n")
    )
    every = ", ".join(f"c{place}" for place in range(layout.width))
    broken = f"[v FOR v IN [{every}] IF contains(v, chr(10))]"
    fitting = f"[v FOR v IN {broken} IF {delimiters} = {ends} * {layout.width - 1}]"
    suspects = space.rows(f"FROM {raw} WHERE len({fitting}) > 0 LIMIT {_SAMPLE_LINES}")
    if not suspects:
        return None
    others = space.rows(f"FROM {raw} WHERE len({broken}) = 0 LIMIT {_SAMPLE_LINES}")
    columns = enumerate(zip(*others, strict=True))
    numeric = [place for place, cells in columns if _data_share(cells) > 0.9]
    for row in suspects:
        cell = next(cell for cell in row if cell and "\n" in cell)
        if not numeric:
            is_prose = space.rows(f"FROM {raw} WHERE len({fitting}) < len({broken}) LIMIT 1")
            return None if is_prose and layout.delimiter != "\t" else _Swallowed(cell, False)
        text = layout.delimiter.join(cell or "" for cell in row)
        lines = [line.split(layout.delimiter) for line in text.split("\n")]
        whole = [line for line in lines if len(line) == layout.width]
        if len(whole) > 1 and _data_share(line[i] for line in whole for i in numeric) > 0.9:
            return _Swallowed(cell, True)
    return None


def _data_share(cells: Iterable[str | None]) -> float:
    """The share of the filled `cells` that are spelt like numbers or dates."""
    filled = [cell.strip() for cell in cells if cell]
    return sum(bool(_DATA_CELL.fullmatch(cell)) for cell in filled) / max(len(filled), 1)


def _misfit(path: Path, layout: _Layout, error: str) -> InputError:
    line = re.search(r"Line: (\d+)", error)
    place = f"{path}, line {int(line[1]) + layout.above}" if line else str(path)
    if "Maximum line size" in error:
        return InputError(
            f"{place} is longer than {_LONGEST_ROW >> 20} MiB. Close its quote if one is left "
            "open, or save the table as Parquet."
        )
    cause = re.search(r"Original Line: (.*?)\n\s*Possible", error, re.DOTALL)
    detail = " ".join((cause[1] if cause else error).split())
    detail = detail if len(detail) < 240 else f"{detail[:120]} ... {detail[-100:]}"
    return InputError(
        f"{place} does not fit the header's {layout.width} columns split at {layout.delimiter!r}: "
        f"{detail.rstrip('.')}. Mend or remove that line, or set the table's delimiter, skip_lines "
        'or quote in the schema file (`quote: ""` if quotes are plain text).'
    )


def _trimmed(cell: str) -> str:
    return f"CASE WHEN {cell} = '' THEN '' ELSE nullif(trim({cell}, {_BLANKS}), '') END"


def _tidy(source: Source, name: str, path: Path, raw: str, header: list[str]) -> str:
    """Trim the cells, and drop what a spreadsheet leaves around a table."""
    space = source.space
    cells = [f"c{i}" for i in range(len(header))]
    trimmed = list(map(_trimmed, cells))
    blank = " AND ".join(f"coalesce({cell}, '') = ''" for cell in trimmed)
    repeat = " AND ".join(
        f"coalesce({cell}, '') = {literal(title)}"
        for cell, title in zip(trimmed, header, strict=True)
    )
    for what, condition in (("empty rows", blank), ("repeats of the header", repeat)):
        dropped = space.value(f"DELETE FROM {raw} WHERE {condition}")
        source.note(name, None, f"{what} dropped", dropped)
    _refuse_totals_row(source, path, raw, cells)

    untidy = f"v IS DISTINCT FROM {_trimmed('v')}"
    padded = space.by_column(cells, f"count(*) FILTER ({untidy})", stacked(raw, cells))
    selected = []
    for i, title in enumerate(header):
        if not title and i == 0 and _holds_dates(source, raw, trimmed[i]):
            title = unused_name(DATE_INDEX, header)
        if not title:
            values = space.value(f"SELECT count_if({trimmed[i]} <> '') FROM {raw}")
            if values and i > 0:  # pandas and R write their row numbers first, without a name
                raise InputError(
                    f"{path}: column {i + 1} holds values but has no name. Name it, or, if "
                    f"{header[0]!r} begins a title, set the table's skip_lines in the schema file."
                )
            source.note(name, None, f"values dropped with the unnamed column {i + 1}", values)
            label = f"SELECT min(c{i}) FROM {raw} WHERE TRY_CAST(c{i} AS BIGINT) IS NULL"
            example = space.value(label) if values else None
            if example:
                warn(
                    f"{path}: the first column has no name and is dropped, though it holds "
                    f"values like {example!r}. To keep it, name it in the header."
                )
            continue
        (count,) = padded.get(cells[i], [0])
        source.note(name, title, "values trimmed of spaces", count)
        selected.append(f"{trimmed[i] if count else cells[i]} AS {quote(title)}")
    return space.create("VIEW", f"SELECT {', '.join(selected)} FROM {raw}")


def _holds_dates(source: Source, raw: str, cell: str) -> bool:
    first = source.space.rows(f"SELECT {cell} FROM {raw} WHERE {cell} <> '' LIMIT {_SAMPLE_LINES}")
    dates = [text for (text,) in first if re.fullmatch(f"{DATE_LIKE}|{ROUGH_DATE}", text)]
    return 2 * len(dates) > len(first)


def _refuse_totals_row(source: Source, path: Path, raw: str, cells: list[str]) -> None:
    """Total may also be a name. A totals row has gaps, or doubles the sum of some column."""
    trimmed = ", ".join(map(_trimmed, cells))
    for row in source.space.rows(f"SELECT {trimmed} FROM {raw} ORDER BY rowid DESC LIMIT 1"):
        label = next(filter(None, row))
        if not _SUM_LABEL.fullmatch(label):
            return
        sums = [
            f"sum(TRY_CAST({c} AS DOUBLE)) / TRY_CAST(last({c} ORDER BY rowid) AS DOUBLE)"
            for c in cells
        ]
        ratios = source.space.row(f"SELECT {', '.join(sums)} FROM {raw}")
        if not all(row) or any(ratio and abs(ratio - 2) < 1e-3 for ratio in ratios):
            raise InputError(f"{path} ends in a {label!r} row, which is not a record. Remove it.")
