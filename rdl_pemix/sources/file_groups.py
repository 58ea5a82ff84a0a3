"""Files that are pieces of one table, such as orders_2021.csv and orders_2022.csv."""

import calendar
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.data.names import squash, stems, words
from rdl_pemix.data.sql import alike, literal, quote
from rdl_pemix.sources.source import Source, SourceTable, unused_name

_MONTH = "|".join(f"{name}|{name[:3]}" for name in calendar.month_name[1:])
_NUMBERING = re.compile(rf"(?<![a-z])({_MONTH}|q[1-4]|part)(?![a-z])|\d+", re.IGNORECASE)
_PERIOD = re.compile(rf"(?<![a-z])({_MONTH}|q[1-4])(?![a-z])|(?<!\d)(19|20)\d\d", re.IGNORECASE)
_HEAD_BYTES = 2**16
_FILE_COLUMN = "file"


def find_groups(source: Source, files: Mapping[str, Path]) -> dict[str, list[str]]:
    """Under a name for each table, the `files` that begin alike and are named as its pieces.

    Their names differ in a number or a month, or else share their first word. A file that the
    schema lists under its own name stays apart.
    """
    heads = {name: _head(file) for name, file in files.items()}
    groups: dict[str, list[str]] = {}
    for title_of in (_unnumbered, _first_word):
        taken = {name for names in groups.values() for name in names}
        free = [
            name
            for name in files
            if name not in taken and (name not in source.schema.tables or title_of(name) == name)
        ]
        for names in alike(free, {name: (title_of(name), heads[name]) for name in free}.get):
            title = title_of(names[0]) or source.name
            is_free = title not in groups and (title in names or title not in files)
            # Of a table that the schema names, a later export may have only one piece.
            is_named = title in source.schema.tables and title not in files
            if is_free and (len(names) > 1 or (is_named and title_of is _unnumbered)):
                groups[title] = sorted(names, key=_in_order)
    return groups


def obstacle(source: Source, name: str, pieces: Mapping[str, SourceTable]) -> str | None:
    """Why the `pieces`, by their files' names, do not make the table `name`, if they do not."""
    first, *others = pieces.values()
    columns = list(source.space.types(first.relation))
    if any(list(source.space.types(other.relation)) != columns for other in others):
        return "their columns differ"
    if any(other.layout != first.layout for other in others):
        return "they are laid out differently"
    titles = {title for stem in ("", *stems(name)) for title in (f"{stem}id", f"id{stem}")}
    key = next((column for column in columns if squash(column) in titles), None)
    if key is None:
        is_numbered = len(set(map(_unnumbered, pieces))) == 1
        return None if is_numbered else "no id shows that they hold different rows"
    ids = " UNION ALL ".join(
        f"SELECT DISTINCT c.{quote(key)}::VARCHAR AS id FROM {piece.relation} c"
        for piece in pieces.values()
    )
    if source.space.value(f"SELECT count(id) > count(DISTINCT id) FROM ({ids})"):
        return f"they repeat each other's {key}"
    return None


def joined(source: Source, pieces: Mapping[str, SourceTable]) -> SourceTable:
    """One table of the `pieces`. Unless their names are periods, one more column holds those:
    nothing else may say which sensor or branch a row is from."""
    first = next(iter(pieces.values()))
    column = quote(unused_name(_FILE_COLUMN, source.space.types(first.relation)))
    are_periods = any(map(_PERIOD.search, pieces))
    selects = [
        f"FROM {piece.relation}"
        if are_periods
        else f"SELECT *, {literal(name)} AS {column} FROM {piece.relation}"
        for name, piece in pieces.items()
    ]
    relation = source.space.create("VIEW", " UNION ALL ".join(selects))
    files = [file for piece in pieces.values() for file in piece.files]
    return replace(first, relation=relation, files=files, pieces=list(pieces))


def _head(file: Path) -> tuple[str | bytes, ...]:
    """A Parquet file's columns, or a text file's first line. A title may hold the year."""
    try:
        if file.suffix.lower() == ".parquet":
            return tuple(pq.read_schema(file).names)
        with pa.input_stream(file) as stream:
            line = re.split(rb"[\r\n]", stream.read(_HEAD_BYTES))[0]
    except (OSError, pa.ArrowException):
        line = b""  # its reader will say why
    return (re.sub(rb"\d", b"", line) or str(file),)


def _unnumbered(name: str) -> str:
    """
    >>> _unnumbered("sales_2021-03"), _unnumbered("Mar 2021 sales"), _unnumbered("2021")
    ('sales', 'sales', '')
    """
    return re.sub(r"([-_. ])[-_. ]+", r"\1", _NUMBERING.sub("", name)).strip("-_. ")


def _first_word(name: str) -> str:
    return name[: len("".join(words(name)[:1]))]


def _in_order(name: str) -> str:
    """So that part 2 precedes part 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
