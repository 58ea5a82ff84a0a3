"""What `impute` fills: a RelBench data set, or any source that `import` reads."""

import re
import shutil
from pathlib import Path
from typing import Protocol

import pyarrow.parquet as pq

from rdl_pemix.database.columns import Kind
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.tables import Database
from rdl_pemix.imputing.copies.duckdb_file import writable_in_duckdb, write_duckdb
from rdl_pemix.imputing.copies.parquet_files import write_parts
from rdl_pemix.imputing.copies.patches import Patch, Patches, patched
from rdl_pemix.imputing.copies.reading import declared_kinds, read_tables
from rdl_pemix.imputing.copies.sqlite_file import writable_in_sqlite, write_sqlite
from rdl_pemix.imputing.copies.text_file import write_text
from rdl_pemix.imputing.imputer.database_model import Filled
from rdl_pemix.imputing.imputer.plan import Name

Refused = dict[Name, list[int]]  # rows that a constraint of the database kept NULL


class Original(Protocol):
    database: Database
    cut: int | None  # from when a forecast is validated
    kinds: dict[str, dict[str, Kind]]
    locked: dict[Name, str]
    secrets: list[set[Name]]

    def write(self, filled: Filled, target: Path) -> Refused:
        """Write a filled copy: into `target` if that is a folder, and else as that file."""


class RawSource:
    """Files, SQLite and DuckDB are written as they came. Postgres, with no `path`, as Parquet."""

    def __init__(self, source: Source, path: Path | None, past_only: bool) -> None:
        self.source, self.path, self.secrets = source, path, list[set[Name]]()
        self.database, self.cut = read_tables(source, past_only)
        self.kinds = declared_kinds(source.schema)
        self.in_files = any(table.files for table in source.tables.values())
        writable = self._writable()
        self.locked = {
            (name, column): "which the source computes or keeps unique"
            for name, column in self.database.feature_names().values()
            if name in writable and column not in writable[name]
        }

    def write(self, filled: Filled, target: Path) -> Refused:
        made_up = self.source.schema.entities
        patches = {name: self._patches(name, filled) for name in filled if name not in made_up}
        if self.path is None:
            for name in patches:
                data = self.source.space.arrow(f"FROM {self.source.tables[name].relation}")
                pq.write_table(patched(data, patches[name]), target / f"{file_name(name)}.parquet")
        elif self.in_files:
            for name in patches:
                self._write_files(name, patches[name], target)
        else:
            file = target / self.path.name if target.is_dir() else target
            if self._is_sqlite():
                return write_sqlite(self.path, patches, file)
            return write_duckdb(self.source, self.path, patches, file)
        return {}

    def _is_sqlite(self) -> bool:
        assert self.path
        with self.path.open("rb") as file:
            return file.read(6) == b"SQLite"

    def _writable(self) -> dict[str, set[str]]:
        if self.path is None or self.in_files:  # but for the NAME=VALUE folders of Parquet parts
            return {
                name: {column for file in table.files for column in pq.read_schema(file).names}
                for name, table in self.source.tables.items()
                if table.files and not table.layout
            }
        if self._is_sqlite():
            return writable_in_sqlite(self.path, self.source.tables)
        return writable_in_duckdb(self.source)

    def _patches(self, name: str, filled: Filled) -> Patches:
        table, specs = self.database.tables[name], self.source.schema.table(name).columns
        return {
            c: Patch.of(fills, table.column(c), specs[c].decimal)
            for c, fills in filled[name].items()
        }

    def _write_files(self, name: str, patches: Patches, target: Path) -> None:
        table, root = self.source.tables[name], self.path
        assert root
        if root.is_file() or (
            len(table.files) > 1
            and name == self.source.name == root.resolve().stem
            and len(self.source.tables) == 1
        ):
            root = root.parent  # a table of parts keeps its own folder, apart from the record
        copies = [target / f.relative_to(root) if target.is_dir() else target for f in table.files]
        for copy in copies:
            copy.parent.mkdir(parents=True, exist_ok=True)
        if not patches:
            for file, copy in zip(table.files, copies, strict=True):
                shutil.copyfile(file, copy)
        elif table.layout:
            write_text(self.source, name, patches, copies[0])
        else:
            write_parts(table.files, patches, copies)


def file_name(table: str) -> str:
    """A table's name, with what a file's name cannot hold spelt out.

    >>> file_name("../a/b%")
    '%2E.%2Fa%2Fb%25'
    """
    return re.sub(r"[/\\\0%]|^\.", lambda found: f"%{ord(found[0]):02X}", table)
