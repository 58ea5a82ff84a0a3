"""Choosing the reader for a source."""

from pathlib import Path

from rdl_pemix.database.schema_file import Schema
from rdl_pemix.database.sources.files import TABLE_SUFFIXES, read_duckdb, read_files
from rdl_pemix.database.sources.postgres import read_postgres
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sources.sqlite import read_sqlite
from rdl_pemix.database.sql import Workspace
from rdl_pemix.errors import InputError, is_address

_SOURCES = "a folder of CSV or Parquet files, a SQLite or DuckDB file, or a postgresql:// URL"


def open_source(location: str | Path, space: Workspace, schema: Schema) -> Source:
    if is_address(location):
        source = Source("database", space, schema)
        read_postgres(source, str(location))
        return source
    path = Path(location).expanduser()
    source = Source(path.resolve().stem, space, schema)
    try:
        if path.is_dir() or (path.suffix.lower() in TABLE_SUFFIXES and path.exists()):
            read_files(source, path)
            return source
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error.strerror}. Pass {_SOURCES}.") from error
    if start == b"SQLite format 3\0":
        read_sqlite(source, path)
    elif start[8:12] == b"DUCK":
        read_duckdb(source, path)
    else:
        raise InputError(f"{location} is not {_SOURCES}.")
    return source
