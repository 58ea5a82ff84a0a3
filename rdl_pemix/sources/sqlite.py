"""SQLite files, through the standard library. A column there may hold values of any type."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from rdl_pemix.data.sql import quote
from rdl_pemix.errors import InputError
from rdl_pemix.sources.schema_file import ForeignKey
from rdl_pemix.sources.source import Skipped, Source, SourceTable, check_columns

_BATCH_ROWS = 50_000
_SHADOW_SUFFIXES = (  # of the tables in which full-text and R-tree indexes keep their data
    *("config", "content", "data", "docsize", "idx", "segdir", "segments", "stat"),
    *("node", "parent", "rowid"),
)
_ARROW_TYPES = {
    frozenset({"integer"}): pa.int64(),
    frozenset({"real"}): pa.float64(),
    frozenset({"blob"}): pa.binary(),
}


def open_sqlite(path: Path) -> closing[sqlite3.Connection]:
    """A connection that cannot write, and closes at the end of its block."""
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True))


def read_sqlite(source: Source, path: Path) -> None:
    """Add the tables of the file at `path` to `source`, with their declared keys."""
    try:
        with open_sqlite(path) as database:
            database.execute("BEGIN")  # one snapshot for all tables
            tables, on_request = find_tables(database)
            for name in source.wanted(tables, on_request):
                try:
                    source.tables[name] = _read_table(source, database, name)
                except sqlite3.Error as error:
                    raise InputError(
                        f"Cannot read {name!r} in {path}: {str(error)[:200]}. Mend it, or set "
                        "`ignore: true` for it in the schema file."
                    ) from error
    except sqlite3.Error as error:
        raise InputError(f"Cannot read the SQLite file {path}: {error}.") from error


def find_tables(database: sqlite3.Connection) -> tuple[list[str], dict[str, Skipped]]:
    """Ordinary tables, and views and virtual tables. pragma_table_list would need SQLite 3.37."""
    entries = database.execute(
        "SELECT name, CASE WHEN type = 'table' AND coalesce(rootpage, 0) = 0 THEN 'virtual table' "
        "ELSE type END FROM sqlite_master WHERE type IN ('table', 'view') "
        "AND substr(name, 1, 7) <> 'sqlite_' ORDER BY name"
    ).fetchall()
    virtual = [name for name, kind in entries if kind == "virtual table"]
    shadows = {f"{name}_{suffix}" for name in virtual for suffix in _SHADOW_SUFFIXES}
    tables = [name for name, kind in entries if kind == "table" and name not in shadows]
    return tables, {name: Skipped(name, kind) for name, kind in entries if kind != "table"}


def row_address(database: sqlite3.Connection, name: str) -> list[str]:
    """SQL for what names a row of a table whatever its cells hold: its rowid, or else its primary
    key. Empty for a view, and for a table with neither."""
    info = database.execute(
        "SELECT c.name, pk FROM sqlite_master t, pragma_table_xinfo(t.name) c "
        "WHERE t.name = ? AND t.rootpage > 0 ORDER BY pk",
        [name],
    ).fetchall()
    taken = {column.lower() for column, _ in info}
    aliases = [alias for alias in ("rowid", "_rowid_", "oid") if alias not in taken]
    if info and aliases:
        with suppress(sqlite3.OperationalError):  # WITHOUT ROWID
            database.execute(f"SELECT {aliases[0]} FROM {quote(name)} LIMIT 0")
            return aliases[:1]
    return [quote(column) for column, place in info if place]


def scan(database: sqlite3.Connection, name: str, cells: Iterable[str]) -> sqlite3.Cursor:
    """Some `cells`, as SQL, of each row. Left to itself, SQLite may give an index's order."""
    address = ", ".join(row_address(database, name))
    order = f"ORDER BY {address}" if address else ""
    return database.execute(f"SELECT {', '.join(cells)} FROM {quote(name)} {order}")


def _read_table(source: Source, database: sqlite3.Connection, name: str) -> SourceTable:
    info = database.execute(
        "SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden <> 1", [name]
    ).fetchall()
    columns = [column for column, _, _ in info]
    check_columns(columns, f"Table {name!r}")

    all_text = all(_is_text(declared) for _, declared, _ in info)  # as sqlite3's .import leaves it
    fields = []
    untyped = set()
    for column, declared, _ in info:
        query = f"SELECT typeof({quote(column)}), count(*) FROM {quote(name)} GROUP BY 1"
        counts = {kind: count for kind, count in database.execute(query) if kind != "null"}
        fields.append(pa.field(column, _ARROW_TYPES.get(frozenset(counts), pa.string())))
        if fields[-1].type == pa.string() and (all_text or not _is_text(declared)):
            untyped.add(column)
        if len(counts) > 1 and set(counts) != {"integer", "real"}:
            others = sum(counts.values()) - max(counts.values())
            what = f"values not stored as {max(counts, key=counts.__getitem__)}, like the rest"
            source.note(name, column, what, others)

    space = source.space
    schema = pa.schema(fields)
    space.connection.register("batch", schema.empty_table())
    relation = space.create("TABLE", "FROM batch")
    rows = scan(database, name, map(quote, columns))
    while batch := rows.fetchmany(_BATCH_ROWS):
        by_column = zip(*batch, strict=True)
        arrays = [_array(values, field) for values, field in zip(by_column, fields, strict=True)]
        space.connection.register("batch", pa.table(arrays, schema=schema))
        space.connection.execute(f"INSERT INTO {relation} FROM batch")

    key = [column for column, _, place in sorted(info, key=lambda row: row[2]) if place]
    dates = {column for column, declared, _ in info if re.search("(?i)DATE|TIMESTAMP", declared)}
    return SourceTable(relation, untyped, ".", key, _foreign_keys(database, name), dates)


def _is_text(declared: str) -> bool:
    return any(word in declared.upper() for word in ("CHAR", "TEXT", "CLOB"))


def _array(values: tuple[Any, ...], field: pa.Field) -> pa.Array:
    if field.type == pa.string():
        values = tuple(None if value is None else _as_text(value) for value in values)
    return pa.array(values, field.type)


def _as_text(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _foreign_keys(database: sqlite3.Connection, name: str) -> list[ForeignKey]:
    rows = database.execute(
        'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq',
        [name],
    )
    keys = []
    for _, group in groupby(rows, key=lambda row: row[0]):
        _, parents, columns, targets = zip(*group, strict=True)
        targets_named = [target for target in targets if target]
        keys.append(
            ForeignKey(columns=list(columns), parent=parents[0], parent_columns=targets_named)
        )
    return keys
