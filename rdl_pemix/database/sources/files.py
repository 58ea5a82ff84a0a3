"""CSV and Parquet files, one table each, and DuckDB files."""

from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.database.schema_file import ForeignKey
from rdl_pemix.database.sources.csv_file import read_csv
from rdl_pemix.database.sources.source import Source, SourceTable, check_columns, check_distinct
from rdl_pemix.database.sql import Workspace, literal, parquet_scan, quote
from rdl_pemix.database.times import PER_SECOND, is_text
from rdl_pemix.errors import InputError, listed, warn

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")


def read_files(source: Source, path: Path) -> None:
    entries = sorted(path.iterdir()) if path.is_dir() else [path]
    entries = [entry for entry in entries if not entry.name.startswith((".", "~$"))]
    files = [e for e in entries if e.suffix.lower() in TABLE_SUFFIXES and e.is_file()]
    if not files:
        raise InputError(f"{path} holds no {', '.join(TABLE_SUFFIXES)} file.")
    unread = [
        e.name for e in entries if e not in files and e.suffix not in (".md", ".yaml", ".yml")
    ]
    if unread:
        warn(f"Not read, since they are not single CSV or Parquet files: {listed(unread)}.")
    check_distinct([file.stem for file in files], str(path), "file")
    by_name = {file.stem: file for file in files}
    for name in source.wanted(by_name):
        file = by_name[name]
        if file.suffix.lower() == ".parquet":
            source.tables[name] = SourceTable(_read_parquet(source, name, file))
        else:
            source.tables[name] = read_csv(source, name, file)


def _read_parquet(source: Source, name: str, file: Path) -> str:
    """With the columns that only Arrow's metadata explains, as pandas writes them."""
    parquet_view(source.space, file)  # refuses a damaged file
    schema, selected = pq.read_schema(file), []
    for field in schema:
        cell, title = quote(field.name), field.name
        if title.startswith("__index_level_"):
            if not is_text(field.type):
                rows = pq.read_metadata(file).num_rows
                source.note(name, title, "pandas row labels dropped", rows)
                continue
            title = title.strip("_") if "id" in map(str.lower, schema.names) else "id"
        if pa.types.is_duration(field.type):
            cell = f"{cell} / {PER_SECOND[field.type.unit]}"
        elif "pandas.period" in f"{field.type}{field.metadata}":
            warn(f"{name}.{title} holds pandas periods, read as counts. Save them as timestamps.")
        selected.append(f"{cell} AS {quote(title)}")
    return source.space.create("VIEW", f"SELECT {', '.join(selected)} FROM {parquet_scan(file)}")


def parquet_view(space: Workspace, file: Path) -> str:
    try:
        names = [n for n in pq.read_schema(file).names if not n.startswith("__index_level_")]
        check_columns(names, str(file))
        return space.create(
            "VIEW", f"SELECT {', '.join(map(quote, names))} FROM {parquet_scan(file)}"
        )
    except (OSError, pa.ArrowException, duckdb.Error) as error:
        raise InputError(f"{file} is not a readable Parquet file: {error}") from error


def read_duckdb(source: Source, path: Path) -> None:
    space = source.space
    try:
        space.connection.execute(f"ATTACH {literal(str(path))} AS origin (READ_ONLY)")
    except duckdb.Error as error:
        raise InputError(f"Cannot open {path}: {error}") from error

    def name_of(schema: str, table: str) -> str:
        return table if schema == "main" else f"{schema}.{table}"

    in_origin = "WHERE database_name = 'origin'"
    found = space.rows(
        f"SELECT schema_name, table_name FROM duckdb_tables() {in_origin} ORDER BY ALL"
    )
    relations = {name_of(s, t): f"origin.{quote(s)}.{quote(t)}" for s, t in found}
    for (view,) in space.rows(f"SELECT view_name FROM duckdb_views() {in_origin} AND NOT internal"):
        source.note(view, None, "view left out", 1)
    for name in source.wanted(relations):
        check_columns(list(space.types(relations[name])), f"Table {name!r}")
        source.tables[name] = SourceTable(relations[name])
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
