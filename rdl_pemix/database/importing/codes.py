"""Integers that are codes, which training would otherwise take for amounts."""

from rdl_pemix.database.columns import is_code_name
from rdl_pemix.database.importing.names import name_parts, names_a_code
from rdl_pemix.database.importing.samples import Samples
from rdl_pemix.database.schema_file import key_columns
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import quote

_MAX_CATEGORIES = 1000
_LONG_CODE = 6  # digits, past which two columns seldom share values by chance


def propose_categories(source: Source, views: dict[str, str], samples: Samples) -> None:
    """Retype such columns as categories, in the schema and in `views`.

    They are those named like REASONCODE, and those that hold the values of a column of codes.
    """
    schemas = {name: source.schema.table(name) for name in views}
    referred = {
        (key.parent, column)
        for schema in schemas.values()
        for key in schema.foreign_keys
        for column in key.parent_columns
    }
    integers = [
        (name, column)
        for name, schema in schemas.items()
        for column, spec in schema.columns.items()
        if spec.type == "integer"
        and column in source.tables[name].proposed
        and column not in {*schema.drop, *key_columns(schema.primary_key, schema.foreign_keys)}
        and (name, column) not in referred
        and not is_code_name(column)  # training knows these
    ]
    if not integers:
        return
    shared = {
        (overlap.table, overlap.column)
        for name, view in views.items()
        for column in source.space.types(view)
        if name_parts(column)[-1:] == ["code"]
        for overlap in samples.found_in(name, column)
        if overlap.length >= _LONG_CODE and overlap.found >= 0.5 * overlap.sampled
    }
    for name, column in integers:
        if not (names_a_code(column) or (name, column) in shared):
            continue
        cell, view = quote(column), views[name]
        if source.space.value(f"SELECT count(DISTINCT {cell}) FROM {view}") > _MAX_CATEGORIES:
            continue
        schemas[name].columns[column].type = "category"
        query = f"SELECT * REPLACE ({cell}::VARCHAR AS {cell}) FROM {view}"
        views[name] = source.space.create("VIEW", query)
        source.changes = [
            change
            for change in source.changes
            if change[:2] != (name, column) or not change.what.endswith("converted to integer")
        ]
