"""`import`: a source becomes a RelBench folder, with rows in time order and numbered keys."""

import hashlib
import json
import keyword
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import duckdb

from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.manifests import (
    IMPORT_RECORD,
    MANIFEST,
    ORIGINAL,
    RESTORED,
    DatasetManifest,
    TableManifest,
    read_yaml,
    write_yaml,
)
from rdl_pemix.data.sql import Workspace, literal, quote, workspace
from rdl_pemix.data.times import DAY, format_moment
from rdl_pemix.datasets.changes import changing_columns
from rdl_pemix.datasets.summaries import ImportRecord
from rdl_pemix.errors import InputError, as_list, gathered_warnings, is_address, warn
from rdl_pemix.outputs import check_output, scratch_folder, staged
from rdl_pemix.report.datasets import DECISIONS_TITLE, decision_lines
from rdl_pemix.report.schema_picture import schema_svg
from rdl_pemix.sources.dating import FILE_ORDER, dated_views, settle_split_dates, time_key
from rdl_pemix.sources.deleted_rows import with_deleted_rows
from rdl_pemix.sources.frames import Frames
from rdl_pemix.sources.keys import ask_for_entities, columns_named, join_condition, repeated_ids
from rdl_pemix.sources.proposal import linked_views, propose_types
from rdl_pemix.sources.readers import open_source
from rdl_pemix.sources.review import review
from rdl_pemix.sources.schema_file import (
    DATING,
    SchemaLike,
    for_later_exports,
    read_schema,
    write_schema,
)
from rdl_pemix.sources.source import DANGLING, TIME, UNDATED, Source, check_distinct, unused_name
from rdl_pemix.tasks.label_files import refresh_labels

SCHEMA_FILE = "schema.yaml"
_SCHEMA_PICTURE = "schema.svg"
_FORMAT_VERSION = 1
_MODEL_KINDS = {"category": "categorical", "text": "text"}
_ROW = quote("__row__")
_NANOSECOND_YEARS = "BETWEEN 1678 AND 2261"


def import_database(
    source: str | Path | Frames,
    out: str | Path | None = None,
    *,
    schema: SchemaLike = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    include: Sequence[str] = (),
    entities: Sequence[str] = (),
    times: Sequence[str] = (),
    overwrite: bool = False,
) -> ImportRecord:
    """Turn tables into a RelBench data set that keeps your ids.

    Types, keys, times and split dates are proposed, unless `schema` gives them. The decisions worth
    checking are under "decisions", and in one warning: a wrong time lets a model see the future.

    Args:
        source: A dict of pandas, Polars or Arrow tables, or one such table; a CSV or Parquet file,
            or a folder of them; a SQLite or DuckDB file; or a Postgres URL.
        out: The folder to write. Without it, the data set is held in memory.
        schema: A schema file, or its content as a dict. What it leaves out is proposed.
        encoding: That of CSV files, such as "cp1252". By default UTF-8.
        decimal: "." or ",", where numbers leave it open.
        date_order: "dmy" or "mdy", where dates such as 01/02/2023 leave it open.
        include: Views, folders of Parquet parts or .txt files, which are otherwise skipped.
        entities: Id columns that get a table of their own, each as COLUMN or TABLE.COLUMN.
            NAME=COLUMN also names that table.
        times: The columns that date their tables, each as COLUMN or TABLE.COLUMN.
        overwrite: Replace an earlier import. Its tasks stay, as do any other files in its folder.

    Returns:
        An `ImportRecord`: the dict that is saved as import.json. It also stands for the data set in
        later calls, and a notebook shows it as the schema.

    Example:
        >>> import pandas as pd
        >>> import rdl_pemix
        >>> days = pd.date_range("2024-01-01", periods=30)
        >>> customers = pd.DataFrame({"customer_id": ["a", "b", "c"], "age": [31, None, 58]})
        >>> orders = pd.DataFrame({"customer_id": ["a", "b", "c"] * 10, "placed": days})
        >>> shop = rdl_pemix.import_database({"customers": customers, "orders": orders})
        >>> shop["tables"]["customers"]["primary_key"], shop["tables"]["orders"]["time"]
        (['customer_id'], 'placed')
    """
    target = None if out is None else check_output(out, overwrite, IMPORT_RECORD)
    in_memory = not isinstance(source, str | PathLike)
    on_disk = isinstance(source, str | Path) and not is_address(source)
    include = as_list(include)
    entities = as_list(entities)
    times = as_list(times)
    if target and on_disk and Path(str(source)).expanduser().resolve().is_relative_to(target):
        raise InputError(
            f"{source} is inside {out}, which would be replaced. Choose another --out."
        )
    given = read_schema(schema, encoding=encoding, decimal=decimal, date_order=date_order)
    for name in include:
        given.table(name).ignore = False
    if target:
        _protect_edits(target, schema)
    with workspace() as space, gathered_warnings() as decisions:
        opened = open_source(source, space, given)
        _ask_for_times(opened, times)
        # A flat table that is passed as it is has no other way to name its entities.
        is_flat = in_memory and len(opened.tables) == 1 and "entities" not in given.model_fields_set
        if is_flat and not entities:
            entities = repeated_ids(opened)
        ask_for_entities(opened, entities or ())
        place = staged(out, overwrite, IMPORT_RECORD, opened.access) if out else scratch_folder()
        with place as draft:
            record = _write_dataset(opened, draft) | {"decisions": decisions}
            if target and (target / IMPORT_RECORD).is_file():
                _record_changes(record, space, target, draft)
            _write_record(record, draft)
            if provenance := opened.provenance():
                provenance.write(draft)
            if target:
                _renew_tasks(target, draft)
                _write_record(record, draft)  # with what was said of the tasks
            dataset = target or Dataset.read(draft).in_memory(opened.access)
    if decisions:
        warn("\n".join([f"{DECISIONS_TITLE}:", *decision_lines(record)]))
    return ImportRecord(record, dataset)


def _ask_for_times(source: Source, options: Sequence[str]) -> None:
    """A column that the user calls a time may hold one as a number, as if it were declared so."""
    for option in options:
        for name, column in columns_named(source, option, "--time"):
            table = source.schema.table(name)
            table.time = column
            table.time_from = None
            spec = table.columns.get(column)
            if spec and spec.type != "timestamp":
                spec.type = None
            source.tables[name].dates.add(column)


def _protect_edits(target: Path, schema: SchemaLike) -> None:
    file = target / SCHEMA_FILE
    is_passed = isinstance(schema, str | Path) and Path(schema).expanduser().resolve() == file
    if is_passed or not file.is_file():
        return
    if _digest(file).encode() not in (target / IMPORT_RECORD).read_bytes():
        raise InputError(f"{file} was edited and would be lost. Pass it as --schema, or delete it.")


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _record_changes(record: dict[str, Any], space: Workspace, earlier: Path, draft: Path) -> None:
    """Add each table's `changing` columns: since the `earlier` import, or before it."""
    # A damaged import may be replaced like any other.
    with suppress(InputError, duckdb.Error):
        before = Dataset.read(earlier)
        for name, table in read_yaml(draft / MANIFEST, DatasetManifest).tables.items():
            if name in before.tables:
                old, new = (folder / "db" / f"{name}.parquet" for folder in (earlier, draft))
                known = [column for owner, column in before.changing_columns if owner == name]
                if changing := {*known, *changing_columns(space, old, new, table)}:
                    record["tables"][name]["changing"] = sorted(changing)


def _renew_tasks(earlier: Path, draft: Path) -> None:
    """Keep an earlier import's tasks, with labels that fit the new rows."""
    if (earlier / "tasks").is_dir():
        shutil.copytree(earlier / "tasks", draft / "tasks")
    for manifest in draft.glob(f"tasks/*/{MANIFEST}"):
        refresh_labels(draft, manifest.parent)


def _write_dataset(source: Source, folder: Path) -> dict[str, Any]:
    schema = source.schema
    schema.name = schema.name or source.name
    source.drops_stray_words = True
    propose_types(source)
    views, keys = linked_views(source)
    keys.verify()
    views = dated_views(source, views)
    proposed_dates = schema.open_split_dates()
    cuts = settle_split_dates(source, views)
    if not cuts:
        warn(
            "No row has a time, so columns can be autocompleted but nothing can be forecast. To "
            "forecast, set `time` in the schema file."
        )
        cuts = (0, DAY)
    views = with_deleted_rows(source, views)
    val, test = map(format_moment, cuts)

    (folder / "db").mkdir()
    writer = Writer(source, views)
    manifests = {}
    tables = {}
    for name, file_name in writer.file_names.items():
        manifests[file_name], rows = writer.write(name, folder / "db")
        table = schema.table(name)
        tables[file_name] = {
            "rows": rows,
            **table.model_dump(include={"primary_key", "foreign_keys", *DATING}),
            "column_types": {
                column: _MODEL_KINDS[spec.type]
                for column, spec in table.columns.items()
                if spec.type in _MODEL_KINDS and column not in table.drop
            },
        }
    review(source, writer.numbered)
    manifest = DatasetManifest(
        name=schema.name, val_timestamp=val, test_timestamp=test, tables=manifests
    )
    write_yaml(folder / MANIFEST, manifest)
    write_schema(folder / SCHEMA_FILE, schema, proposed_dates)
    record = {
        "format_version": _FORMAT_VERSION,
        "name": schema.name,
        "val_timestamp": val,
        "test_timestamp": test,
        "proposed_dates": proposed_dates,
        "schema_sha256": _digest(folder / SCHEMA_FILE),
        "schema": for_later_exports(folder / SCHEMA_FILE),
        "tables": tables,
        "changes": [change._asdict() for change in source.changes],
        "skipped": [entry._asdict() for entry in source.skipped],
    }
    (folder / _SCHEMA_PICTURE).write_text(schema_svg(record), encoding="utf-8")
    return record


def _write_record(record: Mapping[str, Any], folder: Path) -> None:
    text = json.dumps(record, indent=1, ensure_ascii=False)
    (folder / IMPORT_RECORD).write_text(text, encoding="utf-8")


class Writer:
    """Writes the dated `views` of a source as Parquet, in time order, with row numbers as keys."""

    def __init__(self, source: Source, views: Mapping[str, str]) -> None:
        self.source = source
        self.space = source.space
        self.file_names = {name: re.sub(r"[/\\\0]|^\.", "_", name) for name in views}
        check_distinct(list(self.file_names.values()), source.name, "table")
        self.numbered = {name: self._number(name, view) for name, view in views.items()}

    def _number(self, name: str, view: str) -> str:
        key = self.source.schema.table(name).primary_key
        tie_breakers = [quote(column) for column in key] or [FILE_ORDER]
        order = ", ".join([f"{TIME} NULLS LAST", *tie_breakers])
        query = f"SELECT *, row_number() OVER (ORDER BY {order}) - 1 AS {_ROW} FROM {view}"
        return self.space.create("TABLE", query)

    def write(self, name: str, folder: Path) -> tuple[TableManifest, int]:
        """Write the table `name` into `folder`. Returns its manifest entry and number of rows."""
        schema = self.source.schema.table(name)
        relation = self.numbered[name]
        names = [column for column in schema.columns if column not in schema.drop]
        if reserved := [column for column in names if column.endswith(ORIGINAL)]:
            raise InputError(
                f"{name}.{reserved[0]}: names that end in {ORIGINAL} are reserved for original "
                "ids. Rename the column, or drop it in the schema file."
            )
        columns = {column: f"c.{quote(column)}" for column in names}
        manifest = TableManifest(fkeys={})
        joins = []
        for i, key in enumerate(schema.foreign_keys):
            column = key.columns[0]
            if len(key.columns) > 1 or column in (*manifest.fkeys, schema.time):
                column = unused_name(f"{key.parent}_key", columns)
            parent = self.numbered[key.parent]
            condition = join_condition(self.space, relation, parent, key)
            self._count_links(name, key.columns, condition, parent)
            joins.append(
                f"LEFT JOIN (SELECT c.{_ROW} AS child, p.{_ROW} AS parent FROM {relation} c "
                f"JOIN {parent} p ON {condition}) k{i} ON k{i}.child = c.{_ROW}"
            )
            columns[column] = f"k{i}.parent"
            manifest.fkeys[column] = self.file_names[key.parent]

        referred = any(
            key.parent == name
            for other in self.source.schema.tables.values()
            for key in other.foreign_keys
        )
        if schema.primary_key or referred:
            manifest.pkey = next(iter(schema.primary_key), "")
            if len(schema.primary_key) != 1 or manifest.pkey in (*manifest.fkeys, schema.time):
                manifest.pkey = unused_name(f"{self.file_names[name]}_row", columns)
            columns.pop(manifest.pkey, None)
            columns = {manifest.pkey: f"c.{_ROW}", **columns}
        if schema.is_dated:
            manifest.time_col, columns = self._with_time(name, columns)
        columns |= {column + ORIGINAL: f"c.{quote(column)}" for column in schema.primary_key}
        if RESTORED in self.space.types(relation):
            columns[RESTORED] = f"c.{quote(RESTORED)}"

        if self.file_names[name] != name:
            self.source.note(name, None, f"table renamed to {self.file_names[name]}", 1)
        selected = ", ".join(f"{value} AS {quote(column)}" for column, value in columns.items())
        file = literal(str(folder / f"{self.file_names[name]}.parquet"))
        query = f"SELECT {selected} FROM {relation} c {' '.join(joins)} ORDER BY c.{_ROW}"
        return manifest, self.space.value(f"COPY ({query}) TO {file} (FORMAT parquet)")

    def _count_links(self, name: str, columns: list[str], condition: str, parent: str) -> None:
        complete = " AND ".join(f"c.{quote(column)} IS NOT NULL" for column in columns)
        dangling = self.space.value(
            f"""SELECT count(*) FROM {self.numbered[name]} c
                ANTI JOIN {parent} p ON {condition} WHERE {complete}"""
        )
        self.source.note(name, "+".join(columns), DANGLING, dangling)

    def _with_time(self, name: str, columns: dict[str, str]) -> tuple[str, dict[str, str]]:
        schema = self.source.schema.table(name)
        relation = self.numbered[name]
        origin = schema
        owner = name
        while origin.time_from:
            owner = time_key(owner, origin).parent
            origin = self.source.schema.table(owner)
        # RelBench puts this name into a pandas query and into SQL, unquoted.
        column = re.sub(r"\W|^(?=\d)", "_", origin.time or "first_event")
        if keyword.iskeyword(column):
            column += "_"
        column = unused_name(column, [other for other in columns if other != schema.time])
        if schema.time and column != schema.time:
            self.source.note(name, schema.time, f"column renamed to {column}", 1)

        rows, dated, extreme = self.space.row(
            f"SELECT count(*), count({TIME}), count_if(year({TIME}) NOT {_NANOSECOND_YEARS}) "
            f"FROM {relation}"
        )
        if schema.time_from:
            self.source.note(name, column, f"times taken from {owner}", dated)
        self.source.note(name, column, UNDATED, rows - dated)
        if extreme:
            warn(
                f"{name}.{column} is outside the years 1678 to 2261 in {extreme:,} rows, which "
                "stock RelBench misreads. If they stand for 'unknown', list them under nulls."
            )
        # Stock RelBench takes every time for nanoseconds.
        value = f"c.{TIME}" if extreme else f"c.{TIME}::TIMESTAMP_NS"
        renamed = {column if old == schema.time else old: sql for old, sql in columns.items()}
        return column, renamed | {column: value}
