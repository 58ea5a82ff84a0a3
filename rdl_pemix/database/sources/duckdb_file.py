"""DuckDB files, attached read-only."""

from pathlib import Path
from typing import Literal

import duckdb

from rdl_pemix.database.schema_file import ForeignKey
from rdl_pemix.database.sources.source import Skipped, Source, SourceTable, check_columns
from rdl_pemix.database.sql import Workspace, literal, quote
from rdl_pemix.errors import InputError

_IN_ORIGIN = "WHERE database_name = 'origin'"


def attach(space: Workspace, path: Path, read_only: bool = True) -> None:
    """Attach the file at `path` to `space` as `origin`."""
    try:
        space.connection.execute(f"ATTACH {literal(str(path))} AS origin (READ_ONLY {read_only})")
        # Its tables may name its own macros and types.
        space.connection.execute("SET search_path = 'scratch.main,origin.main'")
    except duckdb.Error as error:
        raise InputError(f"Cannot open {path}: {error}") from error


def relations(space: Workspace, sort: Literal["table", "view"]) -> dict[str, tuple[str, str]]:
    """The schema and the name of each table or view of `origin`, under the name that we give it."""
    query = f"SELECT schema_name, {sort}_name FROM duckdb_{sort}s() {_IN_ORIGIN} AND NOT internal"
    return {_name_of(*row): (row[0], row[1]) for row in space.rows(f"{query} ORDER BY ALL")}


def _name_of(schema: str, table: str) -> str:
    return table if schema == "main" else f"{schema}.{table}"


def read_duckdb(source: Source, path: Path) -> None:
    """Add the tables of the file at `path` to `source`, with their declared keys."""
    space = source.space
    attach(space, path)
    tables, views = (
        {name: f"origin.{quote(schema)}.{quote(table)}" for name, (schema, table) in named.items()}
        for named in (relations(space, "table"), relations(space, "view"))
    )
    for name in source.wanted(tables, {view: Skipped(view, "view") for view in views}):
        relation = tables.get(name) or _copy_view(source, name, views[name])
        check_columns(list(space.types(relation)), f"Table {name!r}")
        source.tables[name] = SourceTable(relation)
    for schema, table, sort, columns, parent, parent_columns in space.rows(
        f"""SELECT schema_name, table_name, constraint_type, constraint_column_names,
            referenced_table, referenced_column_names FROM duckdb_constraints() {_IN_ORIGIN}"""
    ):
        if (declared := source.tables.get(_name_of(schema, table))) is None:
            continue
        if sort == "PRIMARY KEY":
            declared.primary_key = columns
        elif sort == "FOREIGN KEY":
            parent = _name_of(schema, parent)
            key = ForeignKey(columns=columns, parent=parent, parent_columns=parent_columns)
            declared.foreign_keys.append(key)


def _copy_view(source: Source, name: str, view: str) -> str:
    """A view may give other rows, or another order, each time that it runs."""
    try:
        return source.space.create("TABLE", f"FROM {view}")
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Cannot read the view {name!r}: {cause} Leave it out.") from error
