"""`import`: a source becomes a RelBench folder, with its schema file and a count of changes."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from rdl_pemix.database.dataset import Dataset
from rdl_pemix.database.importing.dating import dated_views, settle_split_dates
from rdl_pemix.database.importing.entity_tables import (
    ask_for_entities,
    columns_named,
    repeated_ids,
)
from rdl_pemix.database.importing.proposal import linked_views, propose_types
from rdl_pemix.database.importing.review import review
from rdl_pemix.database.importing.writer import Writer
from rdl_pemix.database.label_files import refresh_labels
from rdl_pemix.database.manifests import IMPORT_RECORD, MANIFEST, DatasetManifest, write_yaml
from rdl_pemix.database.schema_file import SchemaLike, read_schema, write_schema
from rdl_pemix.database.sources.frames import Frames
from rdl_pemix.database.sources.opening import open_source
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import workspace
from rdl_pemix.database.summaries import ImportRecord
from rdl_pemix.database.times import DAY, format_moment
from rdl_pemix.errors import InputError, is_address, warn
from rdl_pemix.outputs import check_output, scratch_folder, staged
from rdl_pemix.report.schema_picture import schema_svg

SCHEMA_FILE = "schema.yaml"
SCHEMA_PICTURE = "schema.svg"
_FORMAT_VERSION = 1
_MODEL_KINDS = {"category": "categorical", "text": "text"}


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
    """Write a RelBench data set, and return the dict that is saved as its import.json.

    That dict also stands for the data set in later calls, and a notebook shows it as the schema.

    `source` is a dict of pandas, Polars or Arrow tables, a folder of CSV or Parquet files, a SQLite
    or DuckDB file, or a Postgres URL. Without `out`, the data set is held in memory. `schema` is a
    schema file, or its content as a dict. `include` names views, folders of Parquet parts or .txt
    files, which are otherwise skipped. `entities` names id columns that get a table of their own,
    and `times` the columns that date their tables, each as COLUMN or TABLE.COLUMN.
    Replacing an earlier import keeps its tasks, and any other files in its folder.
    """
    target = None if out is None else check_output(out, overwrite, IMPORT_RECORD)
    in_memory = not isinstance(source, str | PathLike)
    on_disk = isinstance(source, str | Path) and not is_address(source)
    include, entities, times = (
        [n] if isinstance(n, str) else n for n in (include, entities, times)
    )
    if target and on_disk and Path(str(source)).expanduser().resolve().is_relative_to(target):
        raise InputError(
            f"{source} is inside {out}, which would be replaced. Choose another --out."
        )
    given = read_schema(schema, encoding=encoding, decimal=decimal, date_order=date_order)
    for name in include:
        given.table(name).ignore = False
    if target:
        _protect_edits(target, schema)
    with workspace() as space:
        opened = open_source(source, space, given)
        _ask_for_times(opened, times)
        # A flat table that is passed as it is has no other way to name its entities.
        is_flat = in_memory and len(opened.tables) == 1 and "entities" not in given.model_fields_set
        ask_for_entities(opened, entities or (repeated_ids(opened) if is_flat else ()))
        place = staged(out, overwrite, IMPORT_RECORD, opened.access) if out else scratch_folder()
        with place as draft:
            record = _write_dataset(opened, draft)
            if provenance := opened.provenance():
                provenance.write(draft)
            if target is None:
                return ImportRecord(record, Dataset.read(draft).in_memory(opened.access))
            _renew_tasks(target, draft)
    return ImportRecord(record, target)


def _ask_for_times(source: Source, options: Sequence[str]) -> None:
    """A column that the user calls a time may hold one as a number, as if it were declared so."""
    for option in options:
        for name, column in columns_named(source, option, "--time"):
            table = source.schema.table(name)
            table.time, table.time_from = column, None
            if (spec := table.columns.get(column)) and spec.type != "timestamp":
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


def _renew_tasks(earlier: Path, draft: Path) -> None:
    """Keep an earlier import's tasks, with labels that fit the new rows."""
    if (earlier / "tasks").is_dir():
        shutil.copytree(earlier / "tasks", draft / "tasks")
    for manifest in draft.glob(f"tasks/*/{MANIFEST}"):
        refresh_labels(draft, manifest.parent)


def _write_dataset(source: Source, folder: Path) -> dict[str, Any]:
    schema = source.schema
    schema.name = schema.name or source.name
    propose_types(source)
    views, keys = linked_views(source)
    keys.verify()
    views = dated_views(source, views)
    if not (cuts := settle_split_dates(source, views)):
        warn(
            "No row has a time, so columns can be autocompleted but nothing can be forecast. To "
            "forecast, set `time` in the schema file."
        )
        cuts = (0, DAY)
    val, test = map(format_moment, cuts)

    (folder / "db").mkdir()
    writer, manifests, tables = Writer(source, views), {}, {}
    for name, file_name in writer.file_names.items():
        manifests[file_name], rows = writer.write(name, folder / "db")
        table = schema.table(name)
        tables[file_name] = {
            "rows": rows,
            **table.model_dump(include={"primary_key", "foreign_keys", "time", "time_from"}),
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
    write_schema(folder / SCHEMA_FILE, schema)
    record = {
        "format_version": _FORMAT_VERSION,
        "name": schema.name,
        "val_timestamp": val,
        "test_timestamp": test,
        "schema_sha256": _digest(folder / SCHEMA_FILE),
        "tables": tables,
        "changes": [change._asdict() for change in source.changes],
        "skipped": [entry._asdict() for entry in source.skipped],
    }
    (folder / SCHEMA_PICTURE).write_text(schema_svg(record), encoding="utf-8")
    (folder / IMPORT_RECORD).write_text(
        json.dumps(record, indent=1, ensure_ascii=False), encoding="utf-8"
    )
    return record
