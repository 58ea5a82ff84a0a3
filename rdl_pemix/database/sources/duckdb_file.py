"""DuckDB files, attached read-only."""

from pathlib import Path

import duckdb

from rdl_pemix.database.schema_file import ForeignKey
from rdl_pemix.database.sources.source import Skipped, Source, SourceTable, check_columns
from rdl_pemix.database.sql import literal, quote
from rdl_pemix.errors import InputError


def read_duckdb(source: Source, path: Path) -> None:
    space = source.space
    try:
        space.connection.execute(f"ATTACH {literal(str(path))} AS origin (READ_ONLY)")
    except duckdb.Error as error:
        raise InputError(f"Cannot open {path}: {error}") from error

    def name_of(schema: str, table: str) -> str:
        return table if schema == "main" else f"{schema}.{table}"

    in_origin = "WHERE database_name = 'origin'"
    tables, views = (
        {
            name_of(schema, table): f"origin.{quote(schema)}.{quote(table)}"
            for schema, table in space.rows(
                f"SELECT schema_name, {sort}_name FROM duckdb_{sort}s() {in_origin} "
                "AND NOT internal ORDER BY ALL"
            )
        }
        for sort in ("table", "view")
    )
    for name in source.wanted(tables, {view: Skipped(view, "view") for view in views}):
        relation = tables.get(name) or _copy_view(source, name, views[name])
        check_columns(list(space.types(relation)), f"Table {name!r}")
        source.tables[name] = SourceTable(relation)
    for schema, table, sort, columns, parent, parent_columns in space.rows(
        f"""SELECT schema_name, table_name, constraint_type, constraint_column_names,
            referenced_table, referenced_column_names FROM duckdb_constraints() {in_origin}"""
    ):
        if (declared := source.tables.get(name_of(schema, table))) is None:
            continue
        if sort == "PRIMARY KEY":
            declared.primary_key = columns
        elif sort == "FOREIGN KEY":
            parent = name_of(schema, parent)
            key = ForeignKey(columns=columns, parent=parent, parent_columns=parent_columns)
            declared.foreign_keys.append(key)


def _copy_view(source: Source, name: str, view: str) -> str:
    """A view may give other rows, or another order, each time that it runs."""
    try:
        return source.space.create("TABLE", f"FROM {view}")
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Cannot read the view {name!r}: {cause} Leave it out.") from error
