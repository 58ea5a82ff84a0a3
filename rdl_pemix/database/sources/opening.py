"""Choosing the reader for a source."""

from os import PathLike
from pathlib import Path

from rdl_pemix.access import OWNER_ONLY, Access
from rdl_pemix.database.filled import Provenance, provenance_of_file
from rdl_pemix.database.schema_file import Schema
from rdl_pemix.database.sources.duckdb_file import read_duckdb
from rdl_pemix.database.sources.files import is_table_file, read_files
from rdl_pemix.database.sources.frames import Frames, read_frames
from rdl_pemix.database.sources.postgres import read_postgres
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sources.sqlite import read_sqlite
from rdl_pemix.database.sql import Workspace
from rdl_pemix.errors import InputError, is_address, listed, warn

_SOURCES = "a folder of CSV or Parquet files, a SQLite or DuckDB file, or a postgresql:// URL"


def open_source(location: str | Path | Frames, space: Workspace, schema: Schema) -> Source:
    """Read the tables at a path, at a URL or in memory into `space`, and warn of any left out."""
    source = _read(location, space, schema)
    _trace_origin(source, location)
    unread = [entry for entry in source.skipped if entry.what not in ("document", "ignored table")]
    if unread:
        message = f"Not read: {listed([f'{entry.name} ({entry.what})' for entry in unread])}."
        if name := next((entry.include for entry in unread if entry.include), None):
            message += (
                f" To read one, such as {name!r}, pass its name to `import --include`, or list it "
                "under tables in the schema file."
            )
        warn(message)
    return source


def _trace_origin(source: Source, location: str | Path | Frames) -> None:
    """Note who may read the tables, and whether they were filled."""
    if isinstance(location, str | PathLike) and is_address(location):
        source.access = OWNER_ONLY  # the server lets in only those with a role
        return
    path = source.space.folder
    if on_disk := isinstance(location, str | PathLike):
        path = Path(location).expanduser().resolve()
    for table in source.tables.values():
        files = [file.resolve() for file in table.files] or [path]
        table.provenance = Provenance.of_all(provenance_of_file(file, path) for file in files)
        if on_disk:
            source.access |= Access.of(files)


def _read(location: str | Path | Frames, space: Workspace, schema: Schema) -> Source:
    if not isinstance(location, str | PathLike):
        source = Source("tables", space, schema)
        read_frames(source, location)
        return source
    if is_address(location):
        source = Source("database", space, schema)
        read_postgres(source, str(location))
        return source
    path = Path(location).expanduser()
    source = Source(path.resolve().stem, space, schema)
    try:
        if path.is_dir():
            read_files(source, path)
            return source
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error.strerror}. Pass {_SOURCES}.") from error
    if start == b"SQLite format 3\0":
        read_sqlite(source, path)
    elif start[8:12] == b"DUCK" and path.suffix.lower() not in (".csv", ".tsv"):
        read_duckdb(source, path)
    elif is_table_file(path):
        read_files(source, path)
    else:
        raise InputError(f"{location} is not {_SOURCES}. Name delimited text .csv.")
    return source
