"""What `impute` fills: a RelBench data set, or any source that `import` reads."""

import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

from rdl_pemix.access import Access
from rdl_pemix.database.columns import Kind
from rdl_pemix.database.filled import Provenance
from rdl_pemix.database.importing.conversions import typed_view
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import is_numeric, literal, literals, quote, workspace
from rdl_pemix.database.tables import Database, plain
from rdl_pemix.errors import DataWarning
from rdl_pemix.imputing.copies.duckdb_file import DuckdbFile
from rdl_pemix.imputing.copies.patches import Patch, Patches, Refused
from rdl_pemix.imputing.copies.proof import (
    Contents,
    cell_hashes,
    prove_filled,
    prove_rest_unchanged,
)
from rdl_pemix.imputing.copies.reading import declared_kinds, read_tables, words_for_none
from rdl_pemix.imputing.copies.sqlite_file import SqliteFile
from rdl_pemix.imputing.copies.table_files import TableFiles
from rdl_pemix.imputing.imputer.database_model import Filled, Unfilled
from rdl_pemix.imputing.imputer.plan import Name


class Original(Protocol):
    database: Database
    cut: int | None  # from when a forecast is validated
    kinds: dict[str, dict[str, Kind]]
    locked: dict[Name, str]
    listed: set[Name]
    secrets: list[set[Name]]
    access: Access
    provenance: Provenance | None  # of earlier fills
    words: list[Unfilled]  # among numbers, that may not stand for NULL
    empty_rows: dict[str, int]  # that a table's file has, and that are no rows of the table

    def write(self, filled: Filled, target: Path) -> Refused:
        """Write a filled copy: into `target` if that is a folder, and else as that file.

        Raises InputError unless it reads back as the source with those fills that are not refused.
        """


class Storage(Protocol):
    """The format of a source. A `target` is a folder for a copy, or the copy's one file."""

    def writable(self) -> dict[str, set[str]]:
        """The columns of each table that can take a fill."""

    def write(self, patches: Mapping[str, Patches], target: Path) -> Refused:
        """Write the source with its `patches`, and return those that it could not take."""

    def contents(self, target: Path | None) -> Contents:
        """What is stored in a copy or, for None, in the source."""

    def read_back(self, copy: Source, target: Path) -> None:
        """Add to `copy` the tables that its schema names, read as the source was."""


class RawSource:
    """Files, SQLite and DuckDB are written as they came. Postgres, with no `path`, as Parquet."""

    def __init__(self, source: Source, path: Path | None, past_only: bool) -> None:
        self.source = source
        self.storage = _storage(source, path)
        self.contents = self.storage.contents(None)
        if path is None:
            for name, table in source.tables.items():
                self.contents.cells[name] = cell_hashes(source.space, table.relation)
        self.database, self.cut = read_tables(source, past_only)
        self.kinds = declared_kinds(source.schema)
        self.access = source.access
        self.provenance = source.provenance()
        self.secrets: list[set[Name]] = []
        self.words = [cells for name in source.tables for cells in self._words(name)]
        self.empty_rows = {
            change.table: change.count
            for change in source.changes
            if change.what == "empty rows dropped"
        }
        self.listed = {
            (name, column)
            for name, table in source.tables.items()
            for column, kind in source.space.types(table.relation).items()
            if column in table.durations or not (kind == "VARCHAR" or is_numeric(kind))
        }
        writable = self.storage.writable()
        self.locked = {
            (name, column): "which the source computes, keeps unique or stores in several types"
            for name, column in self.database.feature_names().values()
            if column not in writable.get(name, ())
        }

    def write(self, filled: Filled, target: Path) -> Refused:
        patches = {name: self._patches(name, filled) for name in filled if filled[name]}
        refused = self.storage.write(patches, target)
        for (name, column), rows in refused.items():
            patches[name][column] = patches[name][column].without(rows)
        prove_rest_unchanged(self.contents, self.storage.contents(target), patches)
        if patches:
            self._prove_filled(patches, target)
        return refused

    def _words(self, name: str) -> Iterator[Unfilled]:
        relation = self.source.tables[name].relation
        for column, words in words_for_none(self.source, name).items():
            count = self.source.space.value(
                f"SELECT count_if({quote(column)}::VARCHAR IN ({literals(words)})) FROM {relation}"
            )
            reason = (
                f"since they hold {' or '.join(map(repr, words))}, which may mean zero. To fill "
                "them, list that under nulls in a schema file"
            )
            yield Unfilled(name, column, count, reason)

    def _patches(self, name: str, filled: Filled) -> Patches:
        table = self.database.tables[name]
        specs = self.source.schema.table(name).columns
        return {
            column: Patch.of(fills, table.column(column), specs[column].decimal)
            for column, fills in filled[name].items()
        }

    def _prove_filled(self, patches: Mapping[str, Patches], target: Path) -> None:
        schema = self.source.schema.model_copy(deep=True)
        schema.tables = {name: schema.tables[name] for name in patches}
        with workspace() as space, warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # the source's own, once more
            copy = Source(self.source.name, space, schema)
            self.storage.read_back(copy, target)
            for name, columns in patches.items():
                table = schema.tables[name]
                table.columns = {column: table.columns[column] for column in columns}
                cells = space.arrow(f"FROM {typed_view(copy, name)}")
                for column, patch in columns.items():
                    prove_filled(f"{name}.{column}", plain(cells[column]), patch)


def _storage(source: Source, path: Path | None) -> Storage:
    if path is None:
        return TableFiles(source, _exported(source))
    if any(table.files for table in source.tables.values()):
        return TableFiles(source, path)
    with path.open("rb") as file:
        is_sqlite = file.read(6) == b"SQLite"
    return SqliteFile(source, path) if is_sqlite else DuckdbFile(source, path)


def _exported(source: Source) -> Path:
    """A folder with a Parquet file for each table, which `source` then takes for its files."""
    folder = source.space.folder / "exported"
    folder.mkdir()
    for name, table in source.tables.items():
        table.files = [folder / f"{file_name(name)}.parquet"]
        file = literal(str(table.files[0]))
        source.space.connection.execute(f"COPY {table.relation} TO {file} (FORMAT parquet)")
    return folder


def file_name(table: str) -> str:
    """A table's name, with what a file's name cannot hold spelt out.

    >>> file_name("../a/b%")
    '%2E.%2Fa%2Fb%25'
    """
    return re.sub(r"[/\\\0%]|^\.", lambda found: f"%{ord(found[0]):02X}", table)
