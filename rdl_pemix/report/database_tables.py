"""Predictions as a table in SQLite, DuckDB or Postgres, written in one transaction."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import duckdb
import pandas as pd

from rdl_pemix.access import OPEN, Access
from rdl_pemix.data.sql import literal, quote, silence
from rdl_pemix.errors import InputError, is_address
from rdl_pemix.sources.postgres import postgres_connection

_System = Literal["sqlite", "duckdb", "postgres"]
_SUFFIXES: dict[str, _System] = {
    ".sqlite": "sqlite",
    ".sqlite3": "sqlite",
    ".db": "sqlite",
    ".duckdb": "duckdb",
}
_TYPES = {"i": "BIGINT", "u": "BIGINT", "f": "DOUBLE PRECISION", "b": "BOOLEAN", "M": "TIMESTAMP"}
_MARK = "Predictions of rdl-pemix, for "
_PATIENCE = 120  # seconds, for which another writer is waited for
_ONE_THREAD = threading.Lock()  # DuckDB's lock keeps out only other processes
_INCOMING = "rdl_pemix_incoming"
_LONGEST_NAME = 63  # bytes; Postgres would cut it short


def system_of(out: str | Path) -> _System | None:
    """The kind of database that `out` names: by its content or, if it is new, by its name."""
    if is_address(out):
        return "postgres"
    path = Path(out).expanduser()
    if path.is_file() and path.suffix.lower() not in (".csv", ".parquet"):
        with path.open("rb") as file:
            start = file.read(16)
        if start == b"SQLite format 3\0" or start[8:12] == b"DUCK":
            return "duckdb" if start[8:12] == b"DUCK" else "sqlite"
    return _SUFFIXES.get(path.suffix.lower())


def write_database_table(
    rows: pd.DataFrame, out: str | Path, table: str, keys: Sequence[str], task: str, access: Access
) -> None:
    """Put `rows` into a `table` of the database `out`, in place of those with the same `keys`.

    The table is made if need be. One that was not made here, and for this `task`, is refused.
    """
    system = system_of(out)
    assert system
    if not table or "\0" in table or len(table.encode()) > _LONGEST_NAME:
        raise InputError(f"--table takes a name of 1 to {_LONGEST_NAME} bytes, not {table!r}.")
    if "." in table:
        raise InputError(f"--table takes a name in the default schema, without a dot: {table!r}.")
    mark = _MARK + json.dumps(task).replace("/", "|")  # which cannot end a comment
    types = {name: _TYPES.get(rows[name].dtype.kind, "TEXT") for name in rows}
    definitions = ", ".join(f"{quote(name)} {kind}" for name, kind in types.items())
    name = quote(table)
    with _transaction(system, out, table, access) as connection:
        comment = _comment(connection, system, table)
        if comment is None and system == "sqlite":
            connection.execute(f"CREATE TABLE {name} (/* {mark} */ {definitions})")
        elif comment is None:
            connection.execute(f"CREATE TABLE {name} ({definitions})")
            connection.execute(f"COMMENT ON TABLE {name} IS {literal(mark)}")
        elif mark not in comment:
            whose = "holds another task's predictions" if _MARK in comment else "is not one of ours"
            raise InputError(f"The table {table!r} {whose}. Name a new one with --table.")
        present = {
            c[0].lower() for c in connection.execute(f"SELECT * FROM {name} LIMIT 0").description
        }
        for column in (column for column in types if column.lower() not in present):
            connection.execute(f"ALTER TABLE {name} ADD COLUMN {quote(column)} {types[column]}")
        connection.execute(f"CREATE TEMP TABLE {_INCOMING} ({definitions})")
        _insert(connection, system, rows, types)
        same = ", ".join(map(quote, keys))
        connection.execute(f"DELETE FROM {name} WHERE ({same}) IN (SELECT {same} FROM {_INCOMING})")
        columns = ", ".join(map(quote, types))
        connection.execute(f"INSERT INTO {name} ({columns}) SELECT * FROM {_INCOMING}")


def has_table(out: str | Path, table: str) -> bool:
    """Whether the database `out` is there, with a table of that name."""
    system = system_of(out)
    assert system
    if system != "postgres" and not Path(out).expanduser().exists():
        return False
    with _transaction(system, out, table, OPEN) as connection:
        return _comment(connection, system, table) is not None


@contextmanager
def _transaction(system: _System, out: str | Path, table: str, access: Access) -> Iterator[Any]:
    """A connection that is the table's only writer, and commits if the block succeeds."""
    if system == "postgres":
        with postgres_connection(str(out), "write to") as outer:
            connection = outer.connection.driver_connection
            connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [table])
            yield connection
            connection.commit()
        return
    path = Path(out).expanduser()
    is_new = not path.exists()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _ONE_THREAD, closing(_connect(system, path)) as connection:
            if is_new:
                access.restrict(path.resolve())
            connection.execute("BEGIN IMMEDIATE" if system == "sqlite" else "BEGIN")
            yield connection
            connection.execute("COMMIT")
    except (sqlite3.Error, duckdb.Error, OSError) as error:
        raise InputError(f"Cannot write to {out}: {error}") from error


def _connect(system: _System, path: Path) -> Any:
    if system == "sqlite":
        return sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None)
    deadline = time.monotonic() + _PATIENCE
    while True:  # DuckDB does not wait for a lock by itself
        try:
            return silence(duckdb.connect(path))
        except duckdb.IOException as error:
            if "lock" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def _comment(connection: Any, system: _System, table: str) -> str | None:
    """Of the table or view of that name. None if there is none."""
    name = literal(table)
    here = "WHERE database_name = current_database() AND schema_name = current_schema()"
    query = {
        "sqlite": f"SELECT sql FROM sqlite_master WHERE lower(name) = lower({name})",
        "duckdb": f"""SELECT comment FROM duckdb_tables() {here}
            AND lower(table_name) = lower({name})
            UNION ALL SELECT '' FROM duckdb_views() {here} AND lower(view_name) = lower({name})""",
        "postgres": f"""SELECT obj_description(oid, 'pg_class') FROM pg_class
            WHERE oid = to_regclass({literal(quote(table))})""",
    }[system]
    found = connection.execute(query).fetchall()
    return (found[0][0] or "") if found else None


def _insert(connection: Any, system: _System, rows: pd.DataFrame, types: dict[str, str]) -> None:
    rows = rows.copy()
    for name, kind in types.items():
        if kind == "TEXT":
            rows[name] = rows[name].map(_as_text, na_action="ignore")
        elif kind == "TIMESTAMP":
            rows[name] = rows[name].dt.strftime("%Y-%m-%d %H:%M:%S")
    if system == "duckdb":
        connection.from_df(rows).insert_into(_INCOMING)
        return
    cells = rows.astype(object).where(rows.notna(), None).itertuples(index=False)
    if system == "sqlite":
        connection.executemany(
            f"INSERT INTO {_INCOMING} VALUES ({', '.join('?' * len(types))})", cells
        )
        return
    with connection.cursor().copy(f"COPY {_INCOMING} FROM STDIN") as copy:
        for row in cells:
            copy.write_row(row)


def _as_text(cell: Any) -> str:
    return (
        json.dumps(cell, default=str, ensure_ascii=False) if isinstance(cell, list) else str(cell)
    )
