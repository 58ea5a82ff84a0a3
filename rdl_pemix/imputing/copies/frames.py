"""DataFrames as a database, and the same DataFrames filled."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.data.kinds import Kind, guess_kind, is_number
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.sql import workspace
from rdl_pemix.data.tables import Database, Table, linked, plain
from rdl_pemix.data.times import is_moment, is_text, to_seconds, to_timestamps
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.imputing.copies.originals import read_tables
from rdl_pemix.imputing.copies.patches import Patch
from rdl_pemix.imputing.imputer.column_model import Fills
from rdl_pemix.sources.readers import open_source
from rdl_pemix.sources.schema_file import DATING, ColumnSchema, SchemaFile, TableSchema

_STRUCTURE = {"primary_key", "foreign_keys", *DATING}
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "text": str,
    "number": pd.to_numeric,
    "boolean": "true".__eq__,
}


def to_arrow(name: str, frame: pd.DataFrame) -> pa.Table:
    """The columns of `frame` and its named or dated index. A column of mixed types becomes text."""
    titles = list(map(str, frame.columns))
    if len(set(titles)) < len(titles):
        twice = next(title for title in titles if titles.count(title) > 1)
        raise InputError(f"{name} has several columns named {twice!r}. Rename one of them.")
    columns = {title: _array(frame.iloc[:, i]) for i, title in enumerate(titles)}
    for i, title in enumerate(frame.index.names):
        level = frame.index.get_level_values(i)
        if title is not None or isinstance(level, pd.DatetimeIndex):
            columns.setdefault("index" if title is None else str(title), _array(level.to_series()))
    if not columns:
        raise InputError(f"{name} has no column.")
    return pa.table(columns)


def categorical_columns(frame: pd.DataFrame) -> dict[str, Kind]:
    """Those that pandas holds as categories, whatever their values are."""
    return {
        str(c): "categorical" for c, t in frame.dtypes.items() if isinstance(t, pd.CategoricalDtype)
    }


def lone_table(name: str, data: pa.Table, schema: SchemaFile) -> Database:
    """One table with no keys. Its fullest column of dates is its time, unless `schema` names one.

    What is settled here is added to `schema`.
    """
    table = schema.table(name)
    if not table.gives("time"):
        dates = [c for c in data.column_names if _is_dates(c, plain(data[c]))]
        table.columns = {c: ColumnSchema(type="timestamp") for c in dates}
        table.time = min(dates, key=lambda column: data[column].null_count, default=None)
    timestamps = [c for c, spec in table.columns.items() if spec.type == "timestamp"]
    for column in [*timestamps, table.time]:
        if column is not None:
            require_known(column, data.column_names, "column", name)
            parsed = to_timestamps(plain(data[column]), f"{name}.{column}")
            data = data.set_column(data.column_names.index(column), column, parsed)
    time = to_seconds(plain(data[table.time]), table.time) if table.time else None
    return linked({name: Table(name, data, TableManifest(time_col=table.time), None, time)}, [])


def linked_tables(
    tables: Mapping[str, pa.Table], schema: SchemaFile, past_only: bool
) -> tuple[Database, SchemaFile, int | None]:
    """The `tables` with the keys and times that `schema` gives or `import` would propose, a schema
    that fixes those, and the time from which a forecast would be validated.

    Only NaN and None are NULL: no text is taken for a marker.
    """
    with workspace() as space:
        source = open_source(tables, space, schema.model_copy(deep=True))
        database, cut = read_tables(source, past_only)
    settled = SchemaFile(entities=schema.entities, date_order=schema.date_order)
    for name in tables:
        if name not in database.tables:
            raise InputError(f"The schema ignores {name}. Leave it out of the dict instead.")
        table = database.tables[name]
        proposed = source.schema.table(name)
        kept = {c: spec for c, spec in proposed.columns.items() if spec.type == "timestamp"}
        kept |= {
            c: ColumnSchema(type="category")
            for c, spec in proposed.columns.items()
            if spec.type == "category"
        }
        settled.tables[name] = TableSchema(**proposed.model_dump(include=_STRUCTURE), columns=kept)
        columns = {}
        for column in table.data.column_names:
            origin = table.data if is_moment(table.data[column].type) else tables[name]
            columns[column] = origin[column]
        table.data = pa.table(columns)
    return database, settled, cut


def filled_frame(frame: pd.DataFrame, table: Table, filled: Mapping[str, Fills]) -> pd.DataFrame:
    """A copy of `frame`, which `table` was made from, with the same index, columns and dtypes."""
    result = frame.copy()
    for place, title in enumerate(map(str, frame.columns)):
        if title in filled:
            series = frame.iloc[:, place]
            values = _values(series, table.column(title), filled[title])
            result.isetitem(place, _assigned(series, filled[title].rows, values))
    return result


def _array(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array(series.astype(str).where(series.notna()), pa.string(), from_pandas=True)


def _is_dates(name: str, values: pa.Array) -> bool:
    with suppress(InputError):
        if is_text(values.type) and guess_kind(name, values, name) == "timestamp":
            return len(to_timestamps(values, name).drop_null()) > 0
    return is_moment(values.type)


def _values(series: pd.Series, stored: pa.Array, fills: Fills) -> list[Any]:
    patch = Patch.of(fills, stored)
    spelt = fills.spelt()
    if fills.column.kind == "numerical":
        if is_number(stored.type) and patch.donors.min() >= 0:
            return patch.values(stored).to_pylist()
        return pa.array(spelt).to_pylist()
    parse = _PARSERS[fills.column.domain.stored_as]
    copied = series.iloc[patch.donors].tolist()
    return [
        cell if np.isnan(number) else parse(label)
        for cell, number, label in zip(copied, patch.numbers, spelt, strict=True)
    ]


def _assigned(series: pd.Series, rows: np.ndarray, values: list[Any]) -> pd.Series:
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.cat.add_categories(
            [v for v in dict.fromkeys(values) if v not in series.cat.categories]
        )
    cells = series.to_numpy(object, copy=True)
    cells[rows] = values
    filled = pd.Series(cells, series.index, object)
    if series.isna().all() and isinstance(values[0], str | bool) and series.dtype.kind == "f":
        return filled  # pandas holds an empty column as floats, whatever it is meant for
    return filled.astype(series.dtype)
