"""Opening a source with the reader that fits it. A DuckDB file is attached read-only."""

from os import PathLike
from pathlib import Path
from typing import Literal

import duckdb

from rdl_pemix.access import OWNER_ONLY, Access
from rdl_pemix.data.provenance import Provenance, provenance_of_file
from rdl_pemix.data.sql import Workspace, literal, quote
from rdl_pemix.errors import InputError, is_address, listed, warn
from rdl_pemix.sources.files import is_table_file, read_files
from rdl_pemix.sources.frames import Frames, read_frames
from rdl_pemix.sources.postgres import read_postgres
from rdl_pemix.sources.schema_file import ForeignKey, SchemaFile
from rdl_pemix.sources.source import MODEL_COLUMN, Skipped, Source, SourceTable, check_columns
from rdl_pemix.sources.sqlite import read_sqlite

_IN_ORIGIN = "WHERE database_name = 'origin'"
_NO_NEWS = ("document", "ignored table", "predictions")
_SOURCES = "a folder of CSV or Parquet files, a SQLite or DuckDB file, or a postgresql:// URL"


def open_source(location: str | Path | Frames, space: Workspace, schema: SchemaFile) -> Source:
    """Read the tables at a path, at a URL or in memory into `space`, and warn of any left out."""
    source = _read(location, space, schema)
    _leave_out_predictions(source)
    if schema.skip_absent:
        _forget_absent(source)
    _trace_origin(source, location)
    unread = [entry for entry in source.skipped if entry.what not in _NO_NEWS]
    if unread:
        described = [f"{entry.name} ({entry.what})" for entry in unread]
        message = f"Not read: {listed(described)}."
        if name := next((entry.include for entry in unread if entry.include), None):
            message += (
                f" To read one, such as {name!r}, pass its name to `import --include`, or list it "
                "under tables in the schema file."
            )
        warn(message)
    return source


def _read(location: str | Path | Frames, space: Workspace, schema: SchemaFile) -> Source:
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


def _leave_out_predictions(source: Source) -> None:
    """A model must not learn from what `predict` wrote into the same database."""
    for name, table in list(source.tables.items()):
        if MODEL_COLUMN in source.space.types(table.relation) and len(source.tables) > 1:
            del source.tables[name]
            source.schema.tables.pop(name, None)
            source.skipped.append(Skipped(name, "predictions"))


def _forget_absent(source: Source) -> None:
    """Take the columns that the source lacks out of its schema, with the keys that need them."""
    schema = source.schema
    present = {name: set(source.space.types(t.relation)) for name, t in source.tables.items()}
    cells = {f"{name}.{column}" for name, columns in present.items() for column in columns}
    entities = {name: [c for c in ids if c in cells] for name, ids in schema.entities.items()}
    schema.entities = {name: ids for name, ids in entities.items() if ids}
    for name, columns in present.items():
        table = schema.table(name)
        table.columns = {c: spec for c, spec in table.columns.items() if c in columns}
        table.drop = [column for column in table.drop if column in columns]
        if table.foreign_keys:
            table.foreign_keys = [
                key
                for key in table.foreign_keys
                if key.parent in (*present, *schema.entities) and set(key.columns) <= columns
            ]


def _trace_origin(source: Source, location: str | Path | Frames) -> None:
    """Note who may read the tables, and whether they were filled."""
    if isinstance(location, str | PathLike) and is_address(location):
        source.access = OWNER_ONLY  # the server lets in only those with a role
        return
    path = source.space.folder
    if isinstance(location, str | PathLike):
        path = Path(location).expanduser().resolve()
    for table in source.tables.values():
        files = [file.resolve() for file in table.files] or [path]
        table.provenance = Provenance.of_all(provenance_of_file(file, path) for file in files)
        if isinstance(location, str | PathLike):
            source.access |= Access.of(files)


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
    for schema, table, constraint, columns, parent, parent_columns in space.rows(
        f"""SELECT schema_name, table_name, constraint_type, constraint_column_names,
            referenced_table, referenced_column_names FROM duckdb_constraints() {_IN_ORIGIN}"""
    ):
        declared = source.tables.get(_name_of(schema, table))
        if declared is None:
            continue
        if constraint == "PRIMARY KEY":
            declared.primary_key = columns
        elif constraint == "FOREIGN KEY":
            parent = _name_of(schema, parent)
            key = ForeignKey(columns=columns, parent=parent, parent_columns=parent_columns)
            declared.foreign_keys.append(key)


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


def _copy_view(source: Source, name: str, view: str) -> str:
    """A view may give other rows, or another order, each time that it runs."""
    try:
        return source.space.create("TABLE", f"FROM {view}")
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Cannot read the view {name!r}: {cause} Leave it out.") from error
