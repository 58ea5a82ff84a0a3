"""From a source to typed, linked and dated views, completing its schema on the way."""

import re

from rdl_pemix.database.importing.codes import propose_categories
from rdl_pemix.database.importing.column_types import propose_column_types
from rdl_pemix.database.importing.conversions import check_conversions, typed_view
from rdl_pemix.database.importing.entity_tables import entity_views
from rdl_pemix.database.importing.keys import Keys
from rdl_pemix.database.importing.samples import Samples
from rdl_pemix.database.schema_file import key_columns
from rdl_pemix.database.sources.source import Source

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")  # pandas' row numbers, saved and read again


def propose_types(source: Source, keep_all: bool = False) -> None:
    """Drops bytes, nested values and row numbers, unless they are keys or `keep_all` is set."""
    for name, table in source.tables.items():
        schema = source.schema.table(name)
        listed = set(schema.columns)
        propose_column_types(source, name)
        in_keys = key_columns(table.primary_key, table.foreign_keys)
        in_keys |= key_columns(schema.primary_key, schema.foreign_keys)
        for column, spec in schema.columns.items():
            is_index = spec.type == "integer" and _SAVED_INDEX.fullmatch(column)
            unwanted = spec.type is None or (is_index and column not in listed)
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
    samples = Samples(source.space, views)
    keys = Keys(source, views)
    keys.propose(samples)
    propose_categories(source, views, samples)
    return views, keys
