"""Completing each column's entry in the schema, from all of its values."""

from rdl_pemix.database import sql
from rdl_pemix.database.importing.names import names_a_code
from rdl_pemix.database.importing.numeric_dates import numeric_date_formats
from rdl_pemix.database.importing.text_columns import propose_text_types
from rdl_pemix.database.schema_file import ColumnSchema, ColumnType, key_columns
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import quote
from rdl_pemix.errors import require_known

_WIDE_INTEGERS = ("UBIGINT", "HUGEINT", "UHUGEINT")


def propose_column_types(source: Source, name: str) -> None:
    """Give every column of the table `name` an entry in the schema, with a type if it has one."""
    table, schema = source.tables[name], source.schema.table(name)
    types = source.space.types(table.relation)
    for column in [*schema.columns, *schema.drop]:
        require_known(column, types, "column", f"The schema file, table {name!r}")
    schema.columns = {column: schema.columns.get(column, ColumnSchema()) for column in types}

    table.proposed = {column for column, spec in schema.columns.items() if not spec.type}
    keys = key_columns(table.primary_key, table.foreign_keys)
    keys |= key_columns(schema.primary_key, schema.foreign_keys)

    texts = {}
    for column, stored in types.items():
        spec, is_code = schema.columns[column], column in keys or names_a_code(column)
        if column in table.dates and not spec.type and not spec.format:
            _read_declared_date(source, name, column)
        if stored != "VARCHAR":
            if not spec.type and (stored in _WIDE_INTEGERS or _is_decimal(stored)):
                spec.type = _exact_type(source, name, column, stored, is_code)
            spec.type = spec.type or _native_type(stored)
        elif column not in schema.drop:
            texts[column] = is_code
    propose_text_types(source, name, texts)


def _read_declared_date(source: Source, name: str, column: str) -> None:
    """SQLite has no type for dates, so a declared one may hold numbers."""
    space, relation = source.space, source.tables[name].relation
    spec, cell = source.schema.table(name).columns[column], f"c.{quote(column)}"
    numbers, values, zeros = space.row(
        f"""SELECT count(TRY_CAST({cell} AS DOUBLE)), count({cell}),
            count_if({cell}::VARCHAR IN ('0', '0.0')) FROM {relation} c"""
    )
    if numbers > values / 2 and (format := numeric_date_formats(space, relation, [column])[column]):
        spec.type, spec.format = "timestamp", format
        if zeros and spec.nulls is None:
            spec.nulls = ["0"]


def _is_decimal(stored: str) -> bool:
    return stored.startswith("DECIMAL") and sql.is_numeric(stored)


def _exact_type(source: Source, name: str, column: str, stored: str, is_code: bool) -> ColumnType:
    """Of wide integers and decimals, in which a float would merge long ids."""
    cell = f"c.{quote(column)}"
    whole, fits, long = source.space.row(
        f"""SELECT coalesce(bool_and({cell} % 1 = 0), true),
            count({cell}) = count(TRY_CAST({cell} AS BIGINT)), max(abs({cell}::DOUBLE)) >= 2 ** 53
            FROM {source.tables[name].relation} c"""
    )
    if whole and (is_code or long or stored.endswith(("INT", ",0)"))):
        return "integer" if fits else "string"
    return "number"


def _native_type(stored: str) -> ColumnType | None:
    """None for bytes and nested values, which are dropped unless they are keys."""
    if sql.is_integer(stored):
        return "integer"
    if sql.is_datetime(stored):
        return "timestamp"
    if sql.is_numeric(stored) or stored in ("TIME", "TIME WITH TIME ZONE", "INTERVAL"):
        return "number"
    if stored.startswith("ENUM"):
        return "tags" if stored.endswith("]") else "string"
    named: dict[str, ColumnType] = {"BOOLEAN": "boolean", "VARCHAR[]": "tags", "UUID": "string"}
    return "string" if "NULL" in stored else named.get(stored)
