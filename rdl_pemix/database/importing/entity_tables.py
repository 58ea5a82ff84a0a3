"""A table of its own for an id column that has none, such as the users of a ratings file."""

import re
from collections.abc import Sequence

from rdl_pemix.database.importing.names import name_parts
from rdl_pemix.database.importing.samples import as_text
from rdl_pemix.database.schema_file import ColumnSchema, ForeignKey, TableSchema
from rdl_pemix.database.sources.source import Source, SourceTable
from rdl_pemix.database.sql import quote
from rdl_pemix.errors import InputError, listed


def columns_named(source: Source, name: str, option: str) -> list[tuple[str, str]]:
    """The (table, column) that is written TABLE.COLUMN, or all that are written COLUMN."""
    every = [(t, c) for t in source.tables for c in source.space.types(source.tables[t].relation)]
    found = [p for p in every if ".".join(p) == name] or [p for p in every if p[1] == name]
    if not found:
        known = listed([".".join(pair) for pair in every])
        raise InputError(f"{option}: there is no column {name!r}. Choose from: {known}.")
    return found


def ask_for_entities(source: Source, options: Sequence[str]) -> None:
    """Enter each [NAME=]COLUMN of --entity in the schema."""
    for option in options:
        name, _, column = option.partition("=") if "=" in option else ("", "", option)
        found = columns_named(source, column, "--entity")
        name = name or table_name(found[0][1])
        columns = [*source.schema.entities.get(name, ()), *map(".".join, found)]
        source.schema.entities = source.schema.entities | {name: list(dict.fromkeys(columns))}


def repeated_ids(source: Source) -> list[str]:
    """As TABLE.COLUMN, the columns that are named as ids, and whose values vary and repeat."""
    return [
        f"{name}.{column}"
        for name, table in source.tables.items()
        for column in source.space.types(table.relation)
        if name_parts(column)[-1:] == ["id"]
        and column not in source.schema.table(name).drop
        and table_name(column).lower() != name.lower()
        and source.space.value(
            f"SELECT count(DISTINCT c.{quote(column)}) BETWEEN 2 AND count(c.{quote(column)}) - 1 "
            f"FROM {table.relation} c"
        )
    ]


def table_name(column: str) -> str:
    """
    >>> table_name("userId"), table_name("company_id"), table_name("address"), table_name("id")
    ('users', 'companies', 'addresses', 'ids')
    """
    stem = re.sub(r"(?<=.)([_ -](id|Id|ID)|Id|ID)$", "", column)
    if re.search(r"[^aeiou]y$", stem):
        return f"{stem[:-1]}ies"
    return stem + ("es" if stem.endswith(("s", "x", "ch", "sh")) else "s")


def entity_views(source: Source, views: dict[str, str]) -> dict[str, str]:
    """Add the schema's `entities` to `source`, with keys to them. Returns their relations.

    `views` holds the other tables in their final types. An entity has no time of its own: it is
    known from the first dated row that names it.
    """
    wanted = {
        name: [pair for text in columns for pair in columns_named(source, text, "entities")]
        for name, columns in source.schema.entities.items()
    }
    made = {}
    for name, columns in wanted.items():
        if name.lower() in map(str.lower, source.tables):
            raise InputError(
                f"There is a table {name!r} already. Link to it under foreign_keys in the schema "
                "file, or name the new one: --entity NAME=COLUMN."
            )
        if not columns or any(column not in source.space.types(views[t]) for t, column in columns):
            raise InputError(f"entities: {name} needs a column, and none that is dropped.")
        made[name] = _add_table(source, views, name, columns)
        for table, column in columns:
            _add_key(source, table, ForeignKey(columns=[column], parent=name))
    return made


def _add_table(
    source: Source, views: dict[str, str], name: str, columns: list[tuple[str, str]]
) -> str:
    space, key = source.space, columns[0][1]
    kinds = [space.types(views[table])[column] for table, column in columns]
    is_alike, parts = len(set(kinds)) == 1, []
    for (table, column), kind in zip(columns, kinds, strict=True):
        cell = f"c.{quote(column)}"
        value = cell if is_alike else as_text(cell, kind)
        parts.append(f"SELECT {value} AS id FROM {views[table]} c WHERE {cell} IS NOT NULL")
    ids = f"SELECT DISTINCT id FROM ({' UNION ALL '.join(parts)})"
    value, kind_of_key = "id", source.schema.table(columns[0][0]).columns[key].type
    if not is_alike:
        kind_of_key = "string"
    elif kinds[0] == "DOUBLE" and space.value(
        f"SELECT bool_and(id % 1 = 0 AND abs(id) < 2 ** 53) FROM ({ids})"
    ):
        value, kind_of_key = "id::BIGINT", "integer"  # a NULL makes pandas store them as floats
    relation = space.create("TABLE", f"SELECT {value} AS {quote(key)} FROM ({ids}) ORDER BY 1")
    source.tables[name] = SourceTable(relation)
    source.schema.tables[name] = TableSchema(
        primary_key=[key], foreign_keys=[], time=None, columns={key: ColumnSchema(type=kind_of_key)}
    )
    source.note(name, key, "ids given a table", space.value(f"SELECT count(*) FROM {relation}"))
    return relation


def _add_key(source: Source, table: str, key: ForeignKey) -> None:
    schema = source.schema.table(table)
    keys = (
        schema.foreign_keys if schema.gives("foreign_keys") else source.tables[table].foreign_keys
    )
    keys[:] = [*(other for other in keys if other.columns != key.columns), key]
