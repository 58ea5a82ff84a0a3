"""A filled copy of a DuckDB file, with its schema, indexes and views."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import literal, quote, silence
from rdl_pemix.database.tables import plain
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.copies.patches import Patch, Patches


def writable_in_duckdb(source: Source) -> dict[str, set[str]]:
    """The columns of each table that are stored, and neither generated, unique nor a view's."""
    found: dict[str, set[str]] = {name: set() for name in source.tables}
    for schema, table, column, definition, default in source.space.rows(
        """SELECT schema_name, table_name, column_name, t.sql, column_default
        FROM duckdb_columns() JOIN duckdb_tables() t USING (database_name, schema_name, table_name)
        WHERE database_name = 'origin' AND NOT EXISTS (
            FROM duckdb_constraints() k WHERE k.table_oid = t.table_oid
            AND k.database_name = 'origin' AND constraint_type = 'UNIQUE'
            AND column_name IN constraint_column_names)"""
    ):
        name = table if schema == "main" else f"{schema}.{table}"
        if name in found and not (default and _is_generated(column, definition)):
            found[name].add(column)
    return found


def _is_generated(column: str, definition: str) -> bool:
    name = f"({re.escape(quote(column))}|{re.escape(column)})"
    return bool(re.search(rf"(\(|, ){name} \w+(\([\d, ]*\))? GENERATED ALWAYS", definition))


def write_duckdb(
    source: Source, path: Path, patches: Mapping[str, Patches], target: Path
) -> dict[tuple[str, str], list[int]]:
    """Copy the database to `target` and fill it. Returns the rows that a constraint kept NULL."""
    shutil.copyfile(path, target)
    if (log := path.with_name(f"{path.name}.wal")).exists():
        shutil.copyfile(log, target.with_name(f"{target.name}.wal"))
    refused = {}
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as copy:
            silence(copy).execute(f"ATTACH {literal(str(target))} AS origin; USE origin")
            # With an index on a column, an update would move its row to the table's end.
            indexes = copy.execute(
                "SELECT schema_name, index_name, sql FROM duckdb_indexes() WHERE NOT is_unique"
            ).fetchall()
            for schema, index, _ in indexes:
                copy.execute(f"DROP INDEX {quote(schema)}.{quote(index)}")
            for name, columns in patches.items():
                for column, patch in columns.items():
                    refused[name, column] = _fill(copy, source.tables[name].relation, column, patch)
            for _, _, definition in indexes:
                copy.execute(definition)
            copy.execute("CHECKPOINT origin")
    except duckdb.Error as error:
        raise InputError(f"Cannot write a filled copy of {path}: {error}") from error
    return refused


def _fill(copy: duckdb.DuckDBPyConnection, table: str, column: str, patch: Patch) -> list[int]:
    stored: Any = copy.sql(f"SELECT rowid, {quote(column)} FROM {table}").to_arrow_table()
    ids, values = stored.column(0).take(patch.rows), patch.values(plain(stored.column(1)))
    changes = pa.table({"id": ids, "value": values})

    def update(places: np.ndarray) -> list[int]:
        """One statement if the constraints allow it, and else each half by itself."""
        copy.register("changes", changes.take(places))
        try:
            copy.execute(
                f"UPDATE {table} t SET {quote(column)} = c.value FROM changes c "
                "WHERE t.rowid = c.id"
            )
        except duckdb.ConstraintException:
            if len(places) == 1:
                return patch.rows[places].tolist()
            return [row for half in np.array_split(places, 2) for row in update(half)]
        return []

    return update(np.arange(len(changes)))
