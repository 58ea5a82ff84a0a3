"""A filled copy of a SQLite file, with its schema, indexes, views and triggers."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from rdl_pemix.data.sql import quote
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.copies.patches import Contents, Patch, Patches, Refused
from rdl_pemix.sources.source import Source
from rdl_pemix.sources.sqlite import find_tables, open_sqlite, read_sqlite, row_address, scan


class SqliteFile:
    """The `Storage` of a `source` that was read from the SQLite file at `path`."""

    def __init__(self, source: Source, path: Path) -> None:
        self.source = source
        self.path = path

    def writable(self) -> dict[str, set[str]]:
        with open_sqlite(self.path) as database:
            return {
                name: set(_stored_columns(database, name) if row_address(database, name) else ())
                for name in self.source.tables
            }

    def write(self, patches: Mapping[str, Patches], target: Path) -> Refused:
        refused: Refused = {}
        try:
            with (
                open_sqlite(self.path) as original,
                closing(sqlite3.connect(self._file(target), isolation_level=None)) as copy,
            ):
                original.backup(copy)
                copy.execute("BEGIN")
                with _search_indexes_in_step(copy), _triggers_for_indexes_only(copy):
                    for name, columns in patches.items():
                        refused |= _fill(copy, name, columns)
                copy.execute("COMMIT")
        except sqlite3.Error as error:
            raise InputError(f"Cannot write a filled copy of {self.path}: {error}.") from error
        return refused

    def contents(self, target: Path | None) -> Contents:
        contents = Contents()
        with open_sqlite(self._file(target)) as database:
            database.execute("BEGIN")
            for kind, name, sql in database.execute("SELECT type, name, sql FROM sqlite_master"):
                contents.definitions[f"the {kind} {name}"] = sql
            for name in find_tables(database)[0]:
                columns = _stored_columns(database, name)
                # With its storage class, since 1 equals 1.0, and as bytes, which may be no UTF-8.
                cells = [
                    f"CAST(typeof({cell}) || quote({cell}) || hex({cell}) AS BLOB)"
                    for cell in map(quote, columns)
                ]
                rows = scan(database, name, cells)
                hashes = np.fromiter((hash(cell) for row in rows for cell in row), np.int64)
                by_column = hashes.reshape(-1, len(columns)).T
                contents.cells[name] = dict(zip(columns, by_column, strict=True))
        return contents

    def read_back(self, copy: Source, target: Path) -> None:
        with open_sqlite(self.path) as database:
            for name in set(find_tables(database)[0]) - copy.schema.tables.keys():
                copy.schema.table(name).ignore = True
        read_sqlite(copy, self._file(target))

    def _file(self, target: Path | None) -> Path:
        if target is None:
            return self.path
        return target / self.path.name if target.is_dir() else target


def _stored_columns(database: sqlite3.Connection, name: str) -> list[str]:
    """Those that are not generated."""
    query = "SELECT name FROM pragma_table_xinfo(?) WHERE hidden = 0"
    return [column for (column,) in database.execute(query, [name])]


def _virtual_tables(database: sqlite3.Connection) -> list[str]:
    return [name for name, table in find_tables(database)[1].items() if table.what != "view"]


@contextmanager
def _triggers_for_indexes_only(copy: sqlite3.Connection) -> Iterator[None]:
    """Within the block, a trigger may keep a full-text or R-tree index in step, but change no
    ordinary table, as it would to note a time of last edit."""
    tables = find_tables(copy)[0]
    indexes = [name.lower() for name in _virtual_tables(copy)]
    triggers = dict(copy.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"))
    for name, sql in triggers.items():
        if not any(index in sql.lower() for index in indexes):
            copy.execute(f"DROP TRIGGER {quote(name)}")
    for number, name in enumerate(tables):  # an authorizer cannot skip a DELETE
        copy.execute(
            f"CREATE TEMP TRIGGER keep_{number} BEFORE DELETE ON main.{quote(name)} "
            "BEGIN SELECT RAISE(IGNORE); END"
        )

    def authorize(action: int, table: Any, column: Any, database: Any, trigger: Any) -> int:
        writes = action in (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE) and table in tables
        return sqlite3.SQLITE_IGNORE if writes and trigger else sqlite3.SQLITE_OK

    copy.set_authorizer(authorize)
    yield
    copy.set_authorizer(None)
    for name, sql in triggers.items():  # all of them, since they fire by the order of their making
        copy.execute(f"DROP TRIGGER IF EXISTS main.{quote(name)}")
        copy.execute(sql)


@contextmanager
def _search_indexes_in_step(copy: sqlite3.Connection) -> Iterator[None]:
    """A full-text index that agrees with its table before the block is made to agree after it."""
    sound = [name for name in _virtual_tables(copy) if _agrees(copy, name)]
    yield
    for name in sound:
        if not _agrees(copy, name):
            copy.execute(f"INSERT INTO {quote(name)}({quote(name)}) VALUES ('rebuild')")


def _agrees(copy: sqlite3.Connection, name: str) -> bool:
    (sql,) = copy.execute("SELECT sql FROM sqlite_master WHERE name = ?", [name]).fetchone()
    index = quote(name)
    checks = {
        "4": f"INSERT INTO {index}({index}) VALUES ('integrity-check')",
        "5": f"INSERT INTO {index}({index}, rank) VALUES ('integrity-check', 1)",
    }
    if module := re.search(r"\sUSING\s+fts([45])\b", sql, re.IGNORECASE):
        with suppress(sqlite3.DatabaseError):
            copy.execute(checks[module[1]])
            return True
    return False


def _fill(copy: sqlite3.Connection, name: str, patches: Patches) -> Refused:
    address = row_address(copy, name)
    rows = scan(copy, name, [*map(quote, patches), *address]).fetchall()
    fills: dict[int, dict[str, Any]] = {}
    for place, (column, patch) in enumerate(patches.items()):
        for row, donor, number in patch.changes():
            fills.setdefault(row, {})[column] = _value(patch, rows[donor][place], number)

    def update(row: int, cells: Mapping[str, Any]) -> bool:
        assigned = ", ".join(f"{quote(column)} = ?" for column in cells)
        where = " AND ".join(f"{key} IS ?" for key in address)
        # ABORT, since a table's own ON CONFLICT REPLACE would delete the other row.
        statement = f"UPDATE OR ABORT {quote(name)} SET {assigned} WHERE {where}"
        try:
            cursor = copy.execute(statement, [*cells.values(), *rows[row][len(patches) :]])
        except sqlite3.IntegrityError:
            return False
        return cursor.rowcount > 0

    refused: dict[str, list[int]] = {column: [] for column in patches}
    for row, cells in fills.items():
        if update(row, cells):  # together, since a constraint may ask for both or neither
            continue
        for column, cell in cells.items():
            if not update(row, {column: cell}):
                refused[column].append(row)
    return {(name, column): np.array(left, int) for column, left in refused.items()}


def _value(patch: Patch, example: Any, number: float | None) -> Any:
    """A fill, in the storage class of the `example` from its column."""
    if number is None:
        return example
    if isinstance(example, str):
        return patch.spell(number, example)
    return int(number) if isinstance(example, int) and number.is_integer() else number
