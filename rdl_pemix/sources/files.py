"""CSV files, Parquet files and folders of Parquet parts, as tables."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.data.provenance import DRAWS, IMPUTATION_RECORD, UNCERTAINTY, record_folder
from rdl_pemix.data.sql import Workspace, parquet_parts_scan, parquet_scan, quote
from rdl_pemix.data.times import PER_SECOND, is_moment, is_text
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.sources.csv_file import read_csv
from rdl_pemix.sources.file_groups import find_groups, joined, obstacle
from rdl_pemix.sources.schema_file import TableSchema
from rdl_pemix.sources.source import (
    DATE_INDEX,
    Change,
    Skipped,
    Source,
    SourceTable,
    check_columns,
    check_distinct,
    unused_name,
)

_PLAIN = (".csv", ".tsv", ".parquet")
_SURE_TABLE = re.compile(r"(.+)\.((csv|tsv)(\.(gz|bz2|zst))?|parquet)", re.IGNORECASE)
_MAYBE_TABLE = re.compile(r"(.+)\.(txt|asc|psv|tab|dat)(\.(gz|bz2|zst))?", re.IGNORECASE)
_DOCUMENT = re.compile(r"(readme|licen[cs]e|changelog)(\.\w+)?|.*\.(md|ya?ml)", re.IGNORECASE)
_PART = re.compile(r"(part[-._]?|data_)\d.*\.parquet")
_DUCKDB_DIGITS = 38


def is_table_file(path: Path) -> bool:
    """Whether the name is that of delimited text, compressed or not, or of a Parquet file."""
    return bool(_SURE_TABLE.fullmatch(path.name) or _MAYBE_TABLE.fullmatch(path.name))


def read_files(source: Source, path: Path) -> None:
    """Add the tables of a folder, or of one file, to `source`, and list what was passed over."""
    sure, maybe = _find_tables(source, path)
    if not sure and not maybe:
        raise InputError(
            f"{path} holds no CSV or Parquet file. Passed over: "
            f"{listed([entry.name for entry in source.skipped])}. Unpack archives, name delimited "
            "text .csv, or pass a database file itself."
        )
    if not sure and all(entry.is_file() for entry in maybe.values()):
        sure = maybe
        maybe = {}
    on_request = {
        name: Skipped(entry.name, "folder of Parquet parts" if entry.is_dir() else "file")
        for name, entry in maybe.items()
    }
    whole = _read_groups(source, sure, taken=maybe)
    in_pieces = {piece for table in whole.values() for piece in table.pieces}
    names = sorted({*(sure.keys() - in_pieces), *whole})
    for name in source.wanted(names, on_request):
        source.tables[name] = whole.get(name) or _read(source, name, sure.get(name) or maybe[name])


def read_pieces(source: Source, name: str, files: Mapping[str, Path]) -> SourceTable:
    """Load `files`, by their own names, that are known to make up the table `name`."""
    return joined(source, {piece: _read(source, name, file) for piece, file in files.items()})


def _read(source: Source, name: str, path: Path) -> SourceTable:
    is_parquet = path.is_dir() or path.suffix.lower() == ".parquet"
    return (read_parquet_table if is_parquet else read_csv)(source, name, path)


def _read_groups(
    source: Source, entries: Mapping[str, Path], taken: Collection[str]
) -> dict[str, SourceTable]:
    """The tables that several of the `entries` make up, under names that are not `taken`."""
    files = {name: entry for name, entry in entries.items() if entry.is_file()}
    tables = {}
    together = []
    apart = []
    for name, members in find_groups(source, files).items():
        if name in taken:
            continue
        given = source.schema.tables.get(name, TableSchema())
        if given.ignore and name not in files:
            tables[name] = SourceTable("", pieces=members)  # never read
            continue
        # Nothing of an attempt is kept unless it succeeds, and each file shows its own quoting.
        attempts = {member: _attempt(source, name, given) for member in members}
        pieces = {member: _read(attempts[member], name, files[member]) for member in members}
        options, *others = (attempt.schema.table(name) for attempt in attempts.values())
        reason = obstacle(source, name, pieces)
        if not reason and any(other != options for other in others):
            reason = "they are quoted differently"
        if reason and name in source.schema.tables and name not in files:
            raise InputError(
                f"{listed(members)} do not make the table {name!r}, since {reason}. Mend them, or "
                "list each as a table in the schema file."
            )
        if reason:
            apart.append(f"{' and '.join(members)} ({reason})")
            continue
        source.schema.tables[name] = options
        _add_changes(source, [change for a in attempts.values() for change in a.changes])
        tables[name] = joined(source, pieces)
        if len(members) > 1:
            together.append(f"{name} ({len(members)} files, {members[0]} to {members[-1]})")
    if together:
        warn(
            f"Files with the same columns are read as one table: {listed(together)}. To keep them "
            "apart, list each under tables in the schema file."
        )
    if apart:
        warn(f"These files are alike, but are read as tables of their own: {listed(apart)}.")
    return tables


def _attempt(source: Source, name: str, options: TableSchema) -> Source:
    schema = source.schema.model_copy(update={"tables": {name: options.model_copy(deep=True)}})
    return Source(source.name, source.space, schema)


def _add_changes(source: Source, changes: list[Change]) -> None:
    counts = Counter[tuple[str, str | None, str]]()
    for table, column, what, count in changes:
        counts[table, column, what] += count
    for change, count in counts.items():
        source.note(*change, count)


def read_parquet_table(source: Source, name: str, path: Path) -> SourceTable:
    """Load a Parquet file, or a folder of parts, as the table `name`.

    Columns that only Arrow's metadata explains are read as pandas meant them.
    """
    files = _parts(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no .parquet file.")
    if (path / "_delta_log").exists() or any(path.glob("metadata/*.metadata.json")):
        raise InputError(
            f"{path} is a Delta or Iceberg table, whose parts include replaced rows. Export its "
            "current rows to Parquet."
        )
    for file in files:
        parquet_view(source.space, file)  # refuses a damaged file
    fields = {field.name: field for file in files for field in pq.read_schema(file)}
    scan = parquet_scan(path)
    partitions = []
    if path.is_dir():
        for other in sorted(set(_parts(path, "*")) - set(files)):
            source.skipped.append(Skipped(str(other.relative_to(path.parent)), "file"))
        steps = files[0].relative_to(path).parts[:-1]
        partitions = [step.split("=")[0] for step in steps if "=" in step]
        scan = parquet_parts_scan(files, partitioned=bool(partitions))

    selected = []
    for title, field in fields.items():
        cell = quote(title)
        if title.startswith("__index_level_") and is_moment(field.type):
            title = unused_name(DATE_INDEX, fields)
        elif title.startswith("__index_level_"):
            if not is_text(field.type):
                rows = sum(pq.read_metadata(file).num_rows for file in files)
                source.note(name, title, "pandas row labels dropped", rows)
                continue
            title = title.strip("_") if "id" in map(str.lower, fields) else "id"
        if pa.types.is_duration(field.type):
            cell = f"{cell} / {PER_SECOND[field.type.unit]}"
        elif "pandas.period" in f"{field.type}{field.metadata}":
            warn(f"{name}.{title} holds pandas periods, read as counts. Save them as timestamps.")
        elif pa.types.is_decimal(field.type) and field.type.precision > _DUCKDB_DIGITS:
            warn(
                f"{name}.{title} is rounded to 16 digits. If it is a key or code, save it as text."
            )
        selected.append(f"{cell} AS {quote(title)}")
    selected += [quote(column) for column in partitions if column not in fields]
    try:
        view = source.space.create("VIEW", f"SELECT {', '.join(selected)} FROM {scan}")
    except duckdb.Error as error:
        raise InputError(f"The parts of {path} do not form one table: {error}") from error
    durations = {title for title, field in fields.items() if pa.types.is_duration(field.type)}
    return SourceTable(view, untyped=set(partitions), durations=durations, files=files)


def parquet_view(space: Workspace, file: Path) -> str:
    """A view in `space` of one Parquet `file`, without pandas' unnamed index."""
    try:
        names = [n for n in pq.read_schema(file).names if not n.startswith("__index_level_")]
        check_columns(names, str(file))
        return space.create(
            "VIEW", f"SELECT {', '.join(map(quote, names))} FROM {parquet_scan(file)}"
        )
    except (OSError, pa.ArrowException, duckdb.Error) as error:
        raise InputError(f"{file} is not a readable Parquet file: {error}") from error


def _find_tables(source: Source, path: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    """By table name, what is surely a table, and what may be one."""
    entries = sorted(path.iterdir()) if path.is_dir() else [path]
    entries = [entry for entry in entries if not entry.name.startswith((".", "~$"))]
    records = {record_folder(entry) for entry in entries if entry.is_file()}
    entries = [entry for entry in entries if entry not in records]
    if (path / IMPUTATION_RECORD).is_file():
        entries = [e for e in entries if e.name not in (IMPUTATION_RECORD, UNCERTAINTY, DRAWS)]
    if (
        path.is_dir()
        and source.schema.tables.keys() <= {source.name}
        and _are_parts(source, entries)
    ):
        return {source.name: path}, {}

    plain = [e for e in entries if e.suffix.lower() in _PLAIN and e.is_file()]
    check_distinct([file.stem for file in plain], str(path), "file")
    sure = {file.stem: file for file in plain}
    maybe: dict[str, Path] = {}
    for entry in entries:
        if entry in plain:
            continue
        packed = entry.is_file() and _SURE_TABLE.fullmatch(entry.name)
        if entry.is_dir():
            name = entry.name.removesuffix(".parquet") if _parts(entry) else None
        elif _DOCUMENT.fullmatch(entry.name):
            source.skipped.append(Skipped(entry.name, "document"))
            continue
        else:
            match = packed or _MAYBE_TABLE.fullmatch(entry.name)
            name = match[1] if match else None
        if name is None or name in sure or name in maybe:
            source.skipped.append(Skipped(entry.name, "folder" if entry.is_dir() else "file"))
        elif packed:
            sure[name] = entry
        else:
            maybe[name] = entry
    return dict(sorted(sure.items())), maybe


def _are_parts(source: Source, entries: list[Path]) -> bool:
    """Whether a folder's entries are NAME=VALUE folders, or numbered parts with equal columns."""
    data = [entry for entry in entries if not entry.name.startswith("_")]
    if data and all(entry.is_dir() and "=" in entry.name for entry in data):
        return True
    if len(data) < 2 or not all(_PART.fullmatch(entry.name) and entry.is_file() for entry in data):
        return False
    return len({tuple(source.space.types(parquet_view(source.space, file))) for file in data}) == 1


def _parts(folder: Path, pattern: str = "*.parquet") -> list[Path]:
    """Without what writers hide under a leading _ or dot, such as unfinished parts."""
    return sorted(
        file
        for file in folder.rglob(pattern)
        if file.is_file() and not any(step[0] in "._" for step in file.relative_to(folder).parts)
    )
