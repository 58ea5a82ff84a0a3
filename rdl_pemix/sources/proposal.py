"""From a source to typed, linked and dated views, completing its schema on the way."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa

from rdl_pemix.data.names import (
    is_code_name,
    name_parts,
    names_a_code,
    names_a_key,
    names_a_serial,
)
from rdl_pemix.data.sql import quote, workspace
from rdl_pemix.errors import InputError, listed
from rdl_pemix.sources.column_types import check_conversions, propose_column_types, typed_view
from rdl_pemix.sources.keys import Keys, entity_views
from rdl_pemix.sources.links import Samples, as_text
from rdl_pemix.sources.number_dates import read_named_dates, read_unnamed_dates
from rdl_pemix.sources.readers import open_source
from rdl_pemix.sources.schema_file import ColumnType, SchemaFile, key_columns
from rdl_pemix.sources.source import Source

_MAX_CATEGORIES = 1000
_LONG_CODE = 6  # digits, past which two columns seldom share values by chance

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")  # pandas' row numbers, saved and read again


def propose_codes(source: Source, views: dict[str, str], samples: Samples) -> None:
    """Retype the numbers that measure nothing, in the schema and in `views`.

    They are those named like REASONCODE or basket_id, and those that hold the values of a column
    of codes. With few values they are categories, and otherwise text.
    """
    numbers = _plain_numbers(source)
    if not numbers:
        return
    shared = {
        (overlap.table, overlap.column)
        for name, view in views.items()
        for column in source.space.types(view)
        if name_parts(column)[-1:] == ["code"]
        for overlap in samples.found_in(name, column)
        if overlap.length >= _LONG_CODE and overlap.found >= 0.5 * overlap.sampled
    }
    for name, column in numbers:
        if kind := _type_of_code(source, name, column, views[name], (name, column) in shared):
            source.schema.table(name).columns[column].type = kind
            text = as_text(quote(column), source.space.types(views[name])[column])
            query = f"SELECT * REPLACE ({text} AS {quote(column)}) FROM {views[name]}"
            views[name] = source.space.create("VIEW", query)
            source.forget_conversion(name, column)


def _plain_numbers(source: Source) -> list[tuple[str, str]]:
    """Each table and column that is proposed as a number, and is part of no key."""
    schemas = {name: source.schema.table(name) for name in source.tables}
    keys = set[tuple[str, str]]()
    for name, schema in schemas.items():
        # What the source declares counts until the schema has keys of its own.
        primary = (schema if schema.gives("primary_key") else source.tables[name]).primary_key
        foreign = (schema if schema.gives("foreign_keys") else source.tables[name]).foreign_keys
        keys.update((name, column) for column in key_columns(primary, foreign))
        keys.update((key.parent, column) for key in foreign for column in key.parent_columns)
    return [
        (name, column)
        for name, schema in schemas.items()
        for column, spec in schema.columns.items()
        if spec.type in ("integer", "number")
        and column in source.tables[name].proposed
        and column not in schema.drop
        and (name, column) not in keys
    ]


def _type_of_code(
    source: Source, name: str, column: str, view: str, is_shared: bool
) -> ColumnType | None:
    """The type of a column of numbers that are codes, and None for quantities."""
    is_code = names_a_code(column) or is_shared
    is_id = names_a_key(column) or name_parts(column)[:1] == ["id"]
    is_identifier = is_code or is_id or is_code_name(column)
    if not (is_identifier or names_a_serial(column)):
        return None
    cell = f"c.{quote(column)}"
    distinct, whole, lowest = source.space.row(
        f"""SELECT count(DISTINCT {cell}), bool_and({cell} % 1 = 0 AND abs({cell}::DOUBLE) < 1e19),
            min({cell}) FROM {view} c"""
    )
    if distinct > _MAX_CATEGORIES:
        # A count that is named like view_num has small values too.
        return "string" if whole and (is_identifier or lowest >= _MAX_CATEGORIES) else None
    is_integer = source.schema.table(name).columns[column].type == "integer"
    is_known = is_code_name(column)  # to training
    return "category" if is_code and is_integer and not is_known else None


def propose_types(source: Source, keep_all: bool = False) -> None:
    """Drops bytes, nested values and row numbers, unless they are keys or `keep_all` is set."""
    given = {name: set(source.schema.table(name).columns) for name in source.tables}
    propose_column_types(source, *source.tables)
    for name, table in source.tables.items():
        schema = source.schema.table(name)
        in_keys = key_columns(table.primary_key, table.foreign_keys)
        in_keys |= key_columns(schema.primary_key, schema.foreign_keys)
        for column, spec in schema.columns.items():
            is_index = spec.type == "integer" and _SAVED_INDEX.fullmatch(column)
            unwanted = spec.type is None or (is_index and column not in given[name])
            if keep_all or column in in_keys:
                spec.type = spec.type or "string"
            elif unwanted and column not in schema.drop:
                schema.drop = [*schema.drop, column]
            if column in schema.drop:
                values = source.space.value(f"SELECT count(*) FROM {table.relation}")
                source.note(name, column, "values dropped with their column", values)


def linked_views(source: Source) -> tuple[dict[str, str], Keys]:
    """Each table in its schema's types, with its keys proposed but not yet verified."""
    views = {name: typed_view(source, name) for name in source.tables}
    for name, table in source.tables.items():
        check_conversions(source, name)
        if table.untyped:  # parse text once, not in every later query
            views[name] = source.space.create("TABLE", f"FROM {views[name]}")
    views |= entity_views(source, views)
    read_named_dates(source, views, _plain_numbers(source))
    samples = Samples(source.space, views)
    keys = Keys(source, views)
    keys.propose(samples)
    read_unnamed_dates(source, views, _plain_numbers(source))
    propose_codes(source, views, samples)
    return views, keys


def read_one_table(given: str | Path | pd.DataFrame, option: str, schema: SchemaFile) -> pa.Table:
    """The DataFrame, or the CSV or Parquet file, that was `given` as `option`, read by `schema`."""
    with workspace() as space:
        tables = given if isinstance(given, str | Path) else {option.strip("-"): given}
        source = open_source(tables, space, schema)
        if len(source.tables) != 1:
            raise InputError(f"{option} takes one table, but got {listed(source.tables)}.")
        (name,) = source.tables
        propose_types(source)
        view = typed_view(source, name)
        check_conversions(source, name)
        return space.connection.sql(f"FROM {view}").to_arrow_table()
