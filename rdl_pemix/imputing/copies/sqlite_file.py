"""A filled copy of a SQLite file, with its schema, indexes, views and triggers."""

import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from rdl_pemix.database.sql import quote
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.copies.patches import Patches

_WRITABLE = """
    SELECT c.name FROM sqlite_master t, pragma_table_xinfo(t.name) c
    WHERE t.name = ? AND t.type = 'table' AND t.rootpage > 0 AND c.hidden = 0
"""


def _open(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True))


def writable_in_sqlite(path: Path, names: Iterable[str]) -> dict[str, set[str]]:
    """The columns of each table that are stored, and neither generated nor a view's."""
    with _open(path) as database:
        return {
            name: {column for (column,) in database.execute(_WRITABLE, [name])} for name in names
        }


def write_sqlite(
    path: Path, patches: Mapping[str, Patches], target: Path
) -> dict[tuple[str, str], list[int]]:
    """Copy the database to `target` and fill it. Returns the rows that a constraint kept NULL."""
    refused: dict[tuple[str, str], list[int]] = {}
    try:
        with _open(path) as original, closing(sqlite3.connect(target)) as copy:
            original.backup(copy)
            # A trigger would change other cells, such as a time of last edit.
            triggers = copy.execute(
                "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
            ).fetchall()
            for name, _ in triggers:
                copy.execute(f"DROP TRIGGER {quote(name)}")
            for name in (name for name in patches if patches[name]):
                refused |= _fill(copy, name, patches[name])
            for _, definition in triggers:
                copy.execute(definition)
            copy.commit()
    except sqlite3.Error as error:
        raise InputError(f"Cannot write a filled copy of {path}: {error}.") from error
    return refused


def _fill(
    copy: sqlite3.Connection, name: str, patches: Patches
) -> dict[tuple[str, str], list[int]]:
    info = copy.execute(
        "SELECT name, pk FROM pragma_table_xinfo(?) WHERE hidden <> 1", [name]
    ).fetchall()
    columns = [column for column, _ in info]
    keys = [alias for alias in ("rowid", "_rowid_", "oid") if alias not in map(str.lower, columns)][
        :1
    ]
    try:
        copy.execute(f"SELECT {keys[0]} FROM {quote(name)} LIMIT 0")
    except (sqlite3.OperationalError, IndexError):  # WITHOUT ROWID
        keys = [quote(column) for column, place in info if place]
    # The reader's own columns, so that SQLite scans in the same order.
    rows = copy.execute(
        f"SELECT {', '.join([*map(quote, columns), *keys])} FROM {quote(name)}"
    ).fetchall()
    where, refused = " AND ".join(f"{key} = ?" for key in keys), {}
    for column, patch in patches.items():
        update = f"UPDATE OR IGNORE {quote(name)} SET {quote(column)} = ? WHERE {where}"
        place, kept_null = columns.index(column), []
        for row, donor, number in patch.changes():
            value = rows[donor][place]
            if number is not None and isinstance(value, str):
                value = patch.spell(number, value)
            elif number is not None:
                value = int(number) if isinstance(value, int) and number.is_integer() else number
            if not copy.execute(update, [value, *rows[row][len(columns) :]]).rowcount:
                kept_null.append(row)
        refused[name, column] = kept_null
    return refused
