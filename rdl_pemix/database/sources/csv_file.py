"""A CSV file as a table of text. Its layout is fixed first, so that a stray row is an error."""

import csv
import re
from collections import Counter
from itertools import chain, islice
from pathlib import Path

import duckdb

from rdl_pemix.database.sources.source import Source, SourceTable, check_columns
from rdl_pemix.database.sql import literal, quote
from rdl_pemix.errors import InputError

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_DATA_CELL = re.compile(r"[+-]?\d[\d.,:/ -]*")
_SUM_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)
_BLANKS = literal(" \t\xa0")


def read_csv(source: Source, name: str, path: Path) -> SourceTable:
    options, encoding = source.schema.table(name), source.schema.encoding
    # DuckDB reads few encodings and one kind of line end; Python's text mode evens out both.
    copy = source.space.folder / "table.csv"
    try:
        with path.open(encoding=encoding) as text, copy.open("w", encoding="utf-8") as out:
            lines = list(islice(text, _SAMPLE_LINES))
            lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
            delimiter = options.delimiter or _find_delimiter(lines[options.skip_lines :])
            skipped, body, header = _find_header(path, lines, delimiter, options.skip_lines)
            rows = chain(lines[body:], text)
            out.writelines("\n" if line.strip(" ") == "\n" else line for line in rows)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding} ({error}). Name its encoding with --encoding, "
            "such as cp1252 or utf-16."
        ) from error
    except (OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    source.note(name, None, "lines above the header skipped", skipped)

    raw = _load(source, path, copy, delimiter, len(header), body)
    relation = _tidy(source, name, path, raw, header)
    columns = set(source.space.types(relation))
    return SourceTable(relation, columns, decimal="." if delimiter == "," else None)


def _find_delimiter(lines: list[str]) -> str:
    """The one that splits the most lines into one and the same number of fields."""

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter))
        return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))

    return max(_DELIMITERS, key=agreement)


def _find_header(
    path: Path, lines: list[str], delimiter: str, skip: int | None
) -> tuple[int, int, list[str]]:
    """The line on which the header starts, the line after it, and its names."""
    reader = csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=True)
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
        if skip is None and (data := next(filter(_DATA_CELL.fullmatch, cells), None)):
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


def _load(source: Source, path: Path, copy: Path, delimiter: str, width: int, above: int) -> str:
    columns = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(width))
    try:
        return source.space.create(
            "TABLE",
            f"""FROM read_csv({literal(str(copy))}, auto_detect = false, header = false,
                delim = {literal(delimiter)}, quote = '"', escape = '"', new_line = '\\n',
                columns = {{{columns}}}, allow_quoted_nulls = false, strict_mode = true)""",
        )
    except duckdb.Error as error:
        line = re.search(r"Line: (\d+)", str(error))
        place = f", line {int(line[1]) + above}" if line else ""
        cause = re.search(r"Original Line: (.*?)\n\s*Possible", str(error), re.DOTALL)
        detail = " ".join((cause[1] if cause else str(error)).split())
        detail = detail if len(detail) < 240 else f"{detail[:120]} ... {detail[-100:]}"
        raise InputError(
            f"{path}{place} does not fit the header's {width} columns split at {delimiter!r}: "
            f"{detail.rstrip('.')}. Mend or remove that line; if the header was misjudged, set the "
            "table's delimiter or skip_lines in the schema file."
        ) from error


def _tidy(source: Source, name: str, path: Path, raw: str, header: list[str]) -> str:
    """Trim the cells, and drop what a spreadsheet leaves around a table."""
    space, cells = source.space, [f"c{i}" for i in range(len(header))]
    trimmed = [
        f"CASE WHEN {c} = '' THEN '' ELSE nullif(trim({c}, {_BLANKS}), '') END" for c in cells
    ]
    blank = " AND ".join(f"coalesce({cell}, '') = ''" for cell in trimmed)
    repeat = " AND ".join(
        f"coalesce({cell}, '') = {literal(title)}"
        for cell, title in zip(trimmed, header, strict=True)
    )
    for what, condition in (("empty rows", blank), ("repeats of the header", repeat)):
        source.note(
            name, None, f"{what} dropped", space.value(f"DELETE FROM {raw} WHERE {condition}")
        )

    for row in space.rows(f"SELECT {', '.join(trimmed)} FROM {raw} ORDER BY rowid DESC LIMIT 1"):
        if not _SUM_LABEL.fullmatch(label := next(filter(None, row))):
            continue
        # Total may also be a name. A totals row has gaps, or doubles the sum of some column.
        sums = [
            f"sum(TRY_CAST({c} AS DOUBLE)) / TRY_CAST(last({c} ORDER BY rowid) AS DOUBLE)"
            for c in cells
        ]
        ratios = space.row(f"SELECT {', '.join(sums)} FROM {raw}")
        if not all(row) or any(ratio and abs(ratio - 2) < 1e-3 for ratio in ratios):
            raise InputError(f"{path} ends in a {label!r} row, which is not a record. Remove it.")

    tests = [f"count_if({c} IS DISTINCT FROM {t})" for c, t in zip(cells, trimmed, strict=True)]
    padded = space.row(f"SELECT {', '.join(tests)} FROM {raw}")
    selected = []
    for i, title in enumerate(header):
        if not title:
            values = space.value(f"SELECT count_if({trimmed[i]} <> '') FROM {raw}")
            if not values or i == 0:  # pandas and R write their row numbers first, without a name
                source.note(name, None, f"values dropped with the unnamed column {i + 1}", values)
                continue
            raise InputError(
                f"{path}: column {i + 1} holds values but has no name. Name it, or, if "
                f"{header[0]!r} begins a title, set the table's skip_lines in the schema file."
            )
        source.note(name, title, "values trimmed of spaces", padded[i])
        selected.append(f"{trimmed[i] if padded[i] else cells[i]} AS {quote(title)}")
    return space.create("VIEW", f"SELECT {', '.join(selected)} FROM {raw}")
