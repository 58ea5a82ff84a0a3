"""CSV files, Parquet files and folders of Parquet parts, one table each."""

import re
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.data.provenance import DRAWS, IMPUTATION_RECORD, UNCERTAINTY, record_folder
from rdl_pemix.data.sql import Workspace, parquet_parts_scan, parquet_scan, quote
from rdl_pemix.data.times import PER_SECOND, is_moment, is_text
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.sources.csv_file import read_csv
from rdl_pemix.sources.source import (
    DATE_INDEX,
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
    for name in source.wanted(sure, on_request):
        entry = sure.get(name) or maybe[name]
        is_parquet = entry.is_dir() or entry.suffix.lower() == ".parquet"
        read = read_parquet_table if is_parquet else read_csv
        source.tables[name] = read(source, name, entry)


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
