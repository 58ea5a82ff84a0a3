"""Tables in memory: of pandas, Polars or Arrow, by name."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.data.provenance import FRAME_MARK, PANDAS_ATTRS
from rdl_pemix.errors import InputError
from rdl_pemix.sources.files import read_parquet_table
from rdl_pemix.sources.source import Source, check_columns

Frames: TypeAlias = Mapping[str, pd.DataFrame] | pd.DataFrame

_LONE_TABLE = "events"  # the name of a DataFrame that is passed by itself


def is_frames(given: object) -> bool:
    """Whether `given` is meant as tables in memory. The record of an import is a data set."""
    return (isinstance(given, Mapping) or _is_table(given)) and not hasattr(given, "__fspath__")


def arrow_tables(frames: Frames) -> dict[str, pa.Table]:
    """Each of the `frames` as an Arrow table. A named index becomes a column."""
    if not is_frames(frames):
        raise InputError(f"Pass a path or a dict of DataFrames, not a {type(frames)}.")
    named: Mapping[Any, Any] = frames if isinstance(frames, Mapping) else {_LONE_TABLE: frames}
    for name, frame in named.items():
        if not (name and isinstance(name, str) and _is_table(frame)):
            raise InputError(
                "A dict of tables maps names to pandas, Polars or Arrow tables, but this one maps "
                f"{name!r} to a {type(frame).__name__}."
            )
    return {
        name: _to_arrow(name, frame) if isinstance(frame, pd.DataFrame) else pa.table(frame)
        for name, frame in named.items()
    }


def read_frames(source: Source, frames: Frames) -> None:
    """Add the `frames` to `source`. They pass through Parquet, and so are read as files are."""
    tables = arrow_tables(frames)
    for place, name in enumerate(source.wanted(tables)):
        file = source.space.folder / f"frame-{place}.parquet"
        write_table(name, tables[name], file)
        source.tables[name] = read_parquet_table(source, name, file)


def write_table(name: str, table: pa.Table, file: Path | pa.NativeFile) -> None:
    """Write the `table` as Parquet, or say under its `name` why that cannot be done."""
    if not table.column_names:
        raise InputError(f"The table {name!r} has no column.")
    try:
        pq.write_table(table, file)
    except pa.ArrowException as error:
        raise InputError(f"The table {name!r} cannot be read: {error}") from error


def _is_table(given: object) -> bool:
    """Polars and others hand over their tables through Arrow's PyCapsule interface."""
    has_columns = hasattr(given, "__arrow_c_stream__") and not hasattr(given, "dtype")
    return isinstance(given, pd.DataFrame) or has_columns


def _to_arrow(name: str, frame: pd.DataFrame) -> pa.Table:
    if frame.columns.nlevels > 1:
        raise InputError(f"The table {name!r} has several levels of column names. Flatten them.")
    mark = frame.attrs.get(FRAME_MARK)
    frame = frame.rename(columns=str)
    levels = [n for n in frame.index.names if n is not None and str(n) not in frame.columns]
    if levels:
        frame = frame.reset_index(levels).rename(columns=str)
    if any(level is not None for level in frame.index.names):  # it repeats a column
        frame = frame.reset_index(drop=True)
    check_columns(list(frame.columns), f"The table {name!r}")
    try:
        table = pa.Table.from_pandas(frame, nthreads=1)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(
            f"The table {name!r} has a column of mixed or unusual values: "
            f"{'; '.join(map(str, error.args[::-1]))}. Give it one type, as with .astype('string')."
        ) from error
    attrs = {PANDAS_ATTRS: json.dumps({FRAME_MARK: mark})} if mark else {}
    return table.replace_schema_metadata(table.schema.metadata | attrs)
