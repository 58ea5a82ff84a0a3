"""What `impute` needs of the tables that it fills, and any source of `import` in that form.

Unlike an import, this keeps the rows in the source's order, and the keys as they are.
"""

import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.access import Access
from rdl_pemix.data.kinds import Kind, is_number
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.provenance import Provenance
from rdl_pemix.data.sql import is_numeric, literal, literals, quote, workspace
from rdl_pemix.data.tables import Database, Link, Table, linked, plain
from rdl_pemix.data.times import NEVER, to_seconds
from rdl_pemix.errors import DataWarning
from rdl_pemix.imputing.copies.duckdb_file import DuckdbFile
from rdl_pemix.imputing.copies.patches import (
    Contents,
    Patch,
    Patches,
    Refused,
    cell_hashes,
    prove_filled,
    prove_rest_unchanged,
)
from rdl_pemix.imputing.copies.sqlite_file import SqliteFile
from rdl_pemix.imputing.copies.table_files import TableFiles
from rdl_pemix.imputing.imputer.database_model import Filled, Unfilled
from rdl_pemix.imputing.imputer.plan import Name
from rdl_pemix.sources.column_types import is_real_date, typed_view
from rdl_pemix.sources.dating import dated_views, settle_split_dates, time_key
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.proposal import linked_views, propose_types
from rdl_pemix.sources.schema_file import ForeignKey, SchemaFile, key_columns
from rdl_pemix.sources.source import Source

_ROW = quote("__row__")
_MAY_MEAN_ZERO = ("None", "none", "-", "--", "\u2013", "\u2014")


class Original(Protocol):
    """Tables to fill, what is known of their columns, and a way to write them back."""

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
        for column, words in _words_for_none(self.source, name).items():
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


def read_tables(source: Source, past_only: bool) -> tuple[Database, int | None]:
    """The tables of `source`, and the time from which `import` would validate, if any has a time.

    Completes the source's schema. Keys keep their values, and need not be unique.
    """
    propose_types(source)
    views = linked_views(source)[0]
    with warnings.catch_warnings():
        if not past_only:  # they say what a forecast would see
            warnings.simplefilter("ignore", DataWarning)
        cuts = settle_split_dates(source, dated_views(source, views))
    numbered = {
        name: source.space.create("TABLE", f"SELECT *, row_number() OVER () - 1 AS {_ROW} FROM {v}")
        for name, v in views.items()
    }
    tables = {name: _read(source, name, relation) for name, relation in numbered.items()}
    links: dict[tuple[str, str], Link] = {}
    for name, table in tables.items():
        for key in source.schema.table(name).foreign_keys:
            rows = _parent_rows(source, numbered, name, key, len(table))
            title = "+".join(key.columns)
            links.setdefault((name, title), Link(name, title, key.parent, rows))

    def time_of(name: str) -> np.ndarray | None:
        schema = source.schema.table(name)
        if not schema.time_from:
            return tables[name].time
        link = links[name, "+".join(time_key(name, schema).columns)]
        inherited = time_of(link.parent)
        return None if inherited is None else np.append(inherited, NEVER)[link.parent_rows]

    for name, table in tables.items():
        table.time = time_of(name)
    return linked(tables, list(links.values())), cuts[0] if cuts else None


def declared_kinds(schema: SchemaFile) -> dict[str, dict[str, Kind]]:
    """For each table, the columns that a completed `schema` calls categories."""
    return {
        name: {c: "categorical" for c, spec in table.columns.items() if spec.type == "category"}
        for name, table in schema.tables.items()
    }


def file_name(table: str) -> str:
    """A table's name, with what a file's name cannot hold spelt out.

    >>> file_name("../a/b%")
    '%2E.%2Fa%2Fb%25'
    """
    return re.sub(r"[/\\\0%]|^\.", lambda match: f"%{ord(match[0]):02X}", table)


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


def _read(source: Source, name: str, relation: str) -> Table:
    schema = source.schema.table(name)
    time = None
    data = source.space.arrow(f"SELECT * EXCLUDE ({_ROW}) FROM {relation}")
    if name in source.tables:
        data = _with_observed(source, name, data)
    if schema.time:
        cell = quote(schema.time)
        real = source.space.arrow(f"SELECT if({is_real_date(cell)}, {cell}, NULL) FROM {relation}")
        time = to_seconds(plain(real.column(0)), f"{name}.{schema.time}")
    key = schema.primary_key[0] if len(schema.primary_key) == 1 else None
    foreign = dict.fromkeys(key_columns([], schema.foreign_keys), "")
    spec = TableManifest(pkey=key, time_col=schema.time, fkeys=foreign)
    return Table(name, data, spec, plain(data[key]) if key else None, time)


def _with_observed(source: Source, name: str, data: pa.Table) -> pa.Table:
    """An import reads infinities, and words like None among numbers, as NULL. They are observed
    cells, and so become infinite here: neither evidence, nor to be filled."""
    words = _words_for_none(source, name)
    numbers = [f.name for f in data.schema if is_number(f.type) and data[f.name].null_count]
    tests = []
    for column in numbers:
        text = f"{quote(column)}::VARCHAR"
        markers = literals(words.get(column, ["inf"]))
        tests.append(f"isinf(TRY_CAST({text} AS DOUBLE)) OR {text} IN ({markers})")
    if not tests:
        return data
    masks = source.space.arrow(f"SELECT {', '.join(tests)} FROM {source.tables[name].relation}")
    for column, observed in zip(numbers, masks.columns, strict=True):
        if pc.any(observed).as_py():
            floats = data[column].cast(pa.float64(), safe=False)
            kept = pc.if_else(observed.fill_null(False), np.inf, floats)
            data = data.set_column(data.column_names.index(column), column, kept)
    return data


def _words_for_none(source: Source, name: str) -> dict[str, list[str]]:
    """The markers that were proposed for each column of a table, and that may as well mean zero."""
    table = source.tables[name]
    by_column = {}
    for column, spec in source.schema.table(name).columns.items():
        words = [word for word in spec.nulls or () if word in _MAY_MEAN_ZERO]
        if words and column in table.proposed_markers and spec.type in ("integer", "number"):
            by_column[column] = words
    return by_column


def _parent_rows(
    source: Source, views: dict[str, str], name: str, key: ForeignKey, size: int
) -> np.ndarray:
    child = views[name]
    parent = views[key.parent]
    pairs = source.space.connection.execute(
        f"SELECT c.{_ROW} AS child, min(p.{_ROW}) AS parent FROM {child} c JOIN {parent} p "
        f"ON {join_condition(source.space, child, parent, key)} GROUP BY 1"
    ).fetchnumpy()
    rows = np.full(size, -1)
    rows[pairs["child"]] = pairs["parent"]
    return rows
