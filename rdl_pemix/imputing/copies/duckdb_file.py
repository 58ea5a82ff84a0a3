"""A filled copy of a DuckDB file, with its schema, indexes, views and comments.

DuckDB carries out some updates as a delete and an insert, which moves the row. So a table's filled
rows are made apart from it, and then put in by one statement.
"""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from rdl_pemix.data.sql import Workspace, is_numeric, literal, quote, workspace
from rdl_pemix.errors import InputError
from rdl_pemix.imputing.copies.patches import Contents, Patch, Patches, Refused, cell_hashes
from rdl_pemix.sources.readers import attach, read_duckdb, relations
from rdl_pemix.sources.source import Source

_ROW = quote("__row__")
_ROWID = quote("__rowid__")
_IN_ORIGIN = "database_name = 'origin'"


class _Constraint(NamedTuple):
    columns: list[str]
    broken: str  # SQL that is true for a row that breaks it


class DuckdbFile:
    """The `Storage` of a `source` that was read from the DuckDB file at `path`."""

    def __init__(self, source: Source, path: Path) -> None:
        self.source = source
        self.path = path

    def writable(self) -> dict[str, set[str]]:
        space = self.source.space
        tables = {
            name: _Table(space, *address) for name, address in relations(space, "table").items()
        }
        return {
            name: set(tables[name].stored) - tables[name].unique() if name in tables else set()
            for name in self.source.tables
        }

    def write(self, patches: Mapping[str, Patches], target: Path) -> Refused:
        file = self._file(target)
        shutil.copyfile(self.path, file)
        log = self.path.with_name(f"{self.path.name}.wal")
        if log.exists():
            shutil.copyfile(log, file.with_name(f"{file.name}.wal"))
        refused: Refused = {}
        with workspace() as space:
            attach(space, file, read_only=False)
            try:
                space.connection.execute("RESET memory_limit")  # indexes cannot spill
                tables = relations(space, "table")
                for name, columns in patches.items():
                    written = _Table(space, *tables[name]).fill(columns)
                    for column, patch in columns.items():
                        refused[name, column] = np.setdiff1d(patch.rows, written[column].rows)
                space.connection.execute("CHECKPOINT origin")
            except duckdb.Error as error:
                raise InputError(f"Cannot write a filled copy of {self.path}: {error}") from error
        return refused

    def contents(self, target: Path | None) -> Contents:
        contents = Contents()
        with workspace() as space:
            attach(space, self._file(target))
            for kind, plural in ("table", "tables"), ("view", "views"), ("index", "indexes"):
                for schema, name, *definition in space.rows(
                    f"SELECT schema_name, {kind}_name, sql, comment FROM duckdb_{plural}() "
                    f"WHERE {_IN_ORIGIN}"
                ):
                    contents.definitions[f"the {kind} {schema}.{name}"] = definition
            for name, address in relations(space, "table").items():
                table = _Table(space, *address)
                stored = ", ".join(map(quote, table.stored))
                contents.cells[name] = cell_hashes(
                    space, f"(SELECT {stored} FROM {table.relation})"
                )
        return contents

    def read_back(self, copy: Source, target: Path) -> None:
        read_duckdb(copy, self._file(target))

    def _file(self, target: Path | None) -> Path:
        if target is None:
            return self.path
        return target / self.path.name if target.is_dir() else target


class _Table:
    """A table of the database that `space` has attached as `origin`."""

    def __init__(self, space: Workspace, schema: str, name: str) -> None:
        self.space = space
        self.schema = schema
        self.name = name
        self.relation = f"origin.{quote(schema)}.{quote(name)}"
        self.types = space.types(self.relation)
        ((definition,),) = self._about("tables", "sql")
        defaults = dict(self._about("columns", "column_name, column_default"))
        self.stored = [c for c in self.types if not (defaults[c] and _is_generated(c, definition))]

    def unique(self) -> set[str]:
        """The columns of its UNIQUE constraints."""
        keys = self._about("constraints", "constraint_column_names", "constraint_type = 'UNIQUE'")
        return {column for (columns,) in keys for column in columns}

    def fill(self, patches: Patches) -> Patches:
        """Write the `patches`, and return what the table's constraints allowed of them."""
        checks = self._checks()
        constraints = checks + self._unique_indexes()
        # An update of one of a CHECK's columns is taken for an update of all, keys included.
        moving = {c for check in checks if len(set(check.columns)) > 1 for c in check.columns}
        if not self._has_rowid():
            moving = set(patches)
        patches, filled = self._allowed(patches, constraints)
        with self._without_indexes():
            if moving & patches.keys():
                with suppress(duckdb.ConstraintException):  # a table refers to itself
                    with self._emptied():
                        self._insert(filled)
                    return patches
                patches = patches | {
                    c: patches[c].without(patches[c].rows) for c in moving & patches.keys()
                }
            assigned = [f"{quote(c)} = f.{quote(c)}" for c in patches if c not in moving]
            if assigned:
                self.space.connection.execute(
                    f"UPDATE {self.relation} t SET {', '.join(assigned)} FROM {filled} f "
                    f"WHERE t.rowid = f.{_ROWID}"
                )
        return patches

    def _allowed(self, patches: Patches, constraints: list[_Constraint]) -> tuple[Patches, str]:
        """The fills that break no constraint, and a table of all rows with those fills."""
        filled = self._filled(patches)
        for columns, broken in constraints:
            query = f"SELECT {_ROW} FROM (SELECT {_ROW}, {broken} AS b FROM {filled}) WHERE b"
            rows = self.space.arrow(query).column(0).to_numpy()
            fewer = {c: patches[c].without(rows) for c in columns if c in patches}
            if any(len(fewer[c].rows) < len(patches[c].rows) for c in fewer):
                return self._allowed(patches | fewer, constraints)
        return patches, filled

    def _filled(self, patches: Patches) -> str:
        rowid = "rowid" if self._has_rowid() else "NULL"
        filled = self.space.create(
            "TABLE",
            f"SELECT *, row_number() OVER () - 1 AS {_ROW}, {rowid} AS {_ROWID} "
            f"FROM {self.relation}",
        )
        for column, patch in patches.items():
            cell = quote(column)
            fresh = self._fresh_values(filled, column, patch)
            changes = pa.table({"place": patch.rows, "donor": patch.donors, "fresh": fresh})
            self.space.connection.register("changes", changes)
            self.space.connection.execute(
                f"""UPDATE {filled} t
                SET {cell} = coalesce(cast_to_type(c.fresh, d.{cell}), d.{cell})
                FROM changes c JOIN {filled} d ON d.{_ROW} = c.donor WHERE t.{_ROW} = c.place"""
            )
        return filled

    def _fresh_values(self, rows: str, column: str, patch: Patch) -> pa.Array:
        """The fills that no cell holds yet, and NULL for the others."""
        if is_numeric(self.types[column]):
            return pa.array(patch.numbers, from_pandas=True)
        if self.types[column] != "VARCHAR" or np.isnan(patch.numbers).all():
            return pa.nulls(len(patch.rows), pa.string())
        stored = self.space.arrow(f"SELECT {quote(column)} FROM {rows}").column(0)
        return patch.values(stored.cast(pa.large_string()).combine_chunks())

    def _has_rowid(self) -> bool:
        return "rowid" not in map(str.lower, self.types)

    def _checks(self) -> list[_Constraint]:
        cells = "constraint_column_names, expression"
        checks = self._about("constraints", cells, "constraint_type = 'CHECK'")
        return [_Constraint(columns, f"NOT ({sql})") for columns, sql in checks]

    def _unique_indexes(self) -> list[_Constraint]:
        constraints = []
        for (terms,) in self._about("indexes", "expressions::VARCHAR[]", "is_unique"):
            key = ", ".join(terms)
            complete = " AND ".join(f"({term}) IS NOT NULL" for term in terms)
            columns = [c for c in self.types if re.search(rf"(?<!\w){_spelt(c)}(?!\w)", key, re.I)]
            repeated = f"{complete} AND count(*) OVER (PARTITION BY {key}) > 1"
            constraints.append(_Constraint(columns, repeated))
        return constraints

    @contextmanager
    def _without_indexes(self) -> Iterator[None]:
        """With an index on a column, an update of it would move its row."""
        indexes = self._about("indexes", "index_name, sql, comment")
        execute = self.space.connection.execute
        for name, _, _ in indexes:
            execute(f"DROP INDEX origin.{quote(self.schema)}.{quote(name)}")
        yield
        path = self.space.value("SELECT current_setting('search_path')")
        execute(f"USE origin.{quote(self.schema)}")
        for name, definition, comment in indexes:
            execute(definition)
            if comment is not None:
                execute(f"COMMENT ON INDEX {quote(name)} IS {literal(comment)}")
        execute(f"SET search_path = {literal(path)}")

    @contextmanager
    def _emptied(self) -> Iterator[None]:
        """Within the block this table has no rows, and so neither have those that refer to it."""
        children = self.space.rows(
            f"""SELECT DISTINCT table_name FROM duckdb_constraints() WHERE {_IN_ORIGIN}
            AND schema_name = {literal(self.schema)} AND table_name <> {literal(self.name)}
            AND lower(referenced_table) = lower({literal(self.name)})"""
        )
        with ExitStack() as stack:
            for (name,) in children:
                child = _Table(self.space, self.schema, name)
                rows = self.space.create("TABLE", f"FROM {child.relation}")
                stack.enter_context(child._emptied())
                stack.callback(child._insert, rows)
            self.space.connection.execute(f"DELETE FROM {self.relation}")
            yield

    def _insert(self, rows: str) -> None:
        stored = ", ".join(map(quote, self.stored))
        query = f"INSERT INTO {self.relation} ({stored}) SELECT {stored} FROM {rows}"
        self.space.connection.execute(query)

    def _about(self, catalog: str, cells: str, condition: str = "true") -> list[tuple]:
        return self.space.rows(
            f"""SELECT {cells} FROM duckdb_{catalog}() WHERE {_IN_ORIGIN} AND {condition}
            AND schema_name = {literal(self.schema)} AND table_name = {literal(self.name)}"""
        )


def _spelt(column: str) -> str:
    """A pattern for a column's name in DuckDB's own SQL."""
    return f"({re.escape(quote(column))}|{re.escape(column)})"


def _is_generated(column: str, definition: str) -> bool:
    pattern = rf"(\(|, ){_spelt(column)} [\w ]+(\([\d, ]*\))?(\[\d*\])* GENERATED ALWAYS"
    return bool(re.search(pattern, definition))
