"""Each column's type: proposed from all of its values, and applied with a count of changes."""

import re
from typing import Any, NamedTuple

import duckdb

from rdl_pemix.data import sql
from rdl_pemix.data.names import names_a_code
from rdl_pemix.data.sql import alike, literal, literals, quote, stacked
from rdl_pemix.errors import InputError, check_limit, require_known, warn
from rdl_pemix.sources import spellings
from rdl_pemix.sources.date_orders import DateOrders
from rdl_pemix.sources.schema_file import ColumnSchema, ColumnType, key_columns
from rdl_pemix.sources.source import Source
from rdl_pemix.sources.text_columns import propose_text_types, warn_of_text

ZONED_TYPE = "TIMESTAMP WITH TIME ZONE"

_WIDE_INTEGERS = ("UBIGINT", "HUGEINT", "UHUGEINT")
# The stored types that already are each type of the schema, in whatever width.
_UNCHANGED = {
    "integer": r"\w*INT(EGER)?",
    "number": "FLOAT|DOUBLE",
    "boolean": "BOOLEAN",
    "timestamp": r"TIMESTAMP(_\w+)?",
    "tags": r"VARCHAR\[\]",
}
_HINTS = {
    "timestamp": ", give it a format like '%d/%m/%y' or a timezone like America/Chicago,",
    "number": ", give it a unit like '$',",
}


def propose_column_types(source: Source, *names: str) -> None:
    """Give every column of the tables `names` an entry in the schema, with a type if it has one."""
    orders = DateOrders()
    for name in names:
        _propose_table(source, name, orders)
    orders.settle(source)
    warn_of_text({name: source.tables[name] for name in names})


def _propose_table(source: Source, name: str, orders: DateOrders) -> None:
    table = source.tables[name]
    schema = source.schema.table(name)
    types = source.space.types(table.relation)
    for column in [*schema.columns, *schema.drop]:
        require_known(column, types, "column", f"The schema file, table {name!r}")
    schema.columns = {column: schema.columns.get(column, ColumnSchema()) for column in types}

    table.proposed = {column for column, spec in schema.columns.items() if not spec.type}
    keys = key_columns(table.primary_key, table.foreign_keys)
    keys |= key_columns(schema.primary_key, schema.foreign_keys)

    texts = {}
    for column, stored in types.items():
        spec = schema.columns[column]
        is_code = column in keys or names_a_code(column)
        if column in table.dates and not spec.type and not spec.format:
            _read_declared_date(source, name, column)
        if stored != "VARCHAR":
            if not spec.type and (stored in _WIDE_INTEGERS or _is_decimal(stored)):
                spec.type = _exact_type(source, name, column, stored, is_code)
            spec.type = spec.type or _native_type(stored)
        elif column not in schema.drop:
            texts[column] = is_code
    propose_text_types(source, name, texts, orders)


def typed_view(source: Source, name: str) -> str:
    """The table's columns in their schema types, without those that have no type."""
    plan = _plan(source, name)
    if not plan:
        raise InputError(f"Table {name!r} has no column left. Set `ignore: true` for it.")
    selected = ", ".join(f"{typed} AS {quote(column)}" for column, typed in plan.items())
    try:
        return source.space.create(
            "VIEW", f"SELECT {selected} FROM {source.tables[name].relation} s"
        )
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"The schema file's types for {name!r} do not apply: {cause}") from error


def check_conversions(source: Source, name: str) -> None:
    """Count what the types change, and refuse a value that would be lost."""
    space = source.space
    relation = source.tables[name].relation
    types = space.types(relation)
    specs = source.schema.table(name).columns
    plan = _plan(source, name)
    counts = dict[str, Any]()
    for group in alike(plan, lambda column: (types[column], specs[column].model_dump_json())):
        step = _steps(source, name, group[0], "v", types[group[0]])
        cells = f"""(SELECT k, v, {step.unmarked} IS NOT NULL AS real, {step.converted} AS typed
            FROM {stacked(relation, group)})"""
        may_lose_zeros = specs[group[0]].type == "integer" and types[group[0]] == "VARCHAR"
        padded = spellings.matches("v", "0[0-9]+") if may_lose_zeros else "false"
        counts |= space.by_column(
            group,
            f"""count(*), count(*) FILTER (real), count(typed),
                count({_finite("typed", specs[group[0]])}),
                min(v::VARCHAR) FILTER (real AND typed IS NULL),
                count(*) FILTER ({padded}), min(v::VARCHAR) FILTER ({padded})""",
            cells,
        )
    for column, typed in plan.items():
        spec = specs[column]
        present, unmarked, converted, finite, example, *zeros = counts.get(column, [0] * 7)
        if converted < unmarked:
            hint = _HINTS.get(spec.type or "", ",")
            raise InputError(
                f"{name}.{column} is read as {spec.type}, but {unmarked - converted:,} of its "
                f"{present:,} values cannot be, such as {example!r}. In the schema file, add that "
                f"to the column's nulls{hint} or change its type."
            )
        source.note(name, column, "NULL markers read as NULL", present - unmarked)
        source.note(name, column, "NaN or infinite values read as NULL", converted - finite)
        if not re.fullmatch(_UNCHANGED.get(spec.type or "", "VARCHAR"), types[column]):
            origin = "text" if types[column] == "VARCHAR" else types[column].split("(")[0].lower()
            source.note(name, column, f"{origin} values converted to {spec.type}", finite)
        _warn_of_leading_zeros(source, name, column, *zeros)
        if spec.type == "category":
            distinct = space.value(f"SELECT count(DISTINCT {typed}) FROM {relation} s")
            check_limit("categories", distinct, f"{name}.{column}")


def placeholder_dates(source: Source, name: str, column: str) -> list[str]:
    """How a timestamp column spells its dates in the years 1 and 9999, which stand for none."""
    date = _plan(source, name)[column]
    rows = source.space.rows(
        f"""SELECT DISTINCT s.{quote(column)}::VARCHAR FROM {source.tables[name].relation} s
            WHERE NOT {is_real_date(date)} ORDER BY 1"""
    )
    return [text for (text,) in rows]


def is_real_date(date: str) -> str:
    """SQL that is false for 0001-01-01 and 9999-12-31, in whatever zone they were written."""
    return f"(year({date}) BETWEEN 2 AND 9998)"


def _read_declared_date(source: Source, name: str, column: str) -> None:
    """SQLite has no type for dates, so a declared one may hold numbers."""
    space = source.space
    relation = source.tables[name].relation
    spec = source.schema.table(name).columns[column]
    cell = f"c.{quote(column)}"
    numbers, values, zeros = space.row(
        f"""SELECT count(TRY_CAST({cell} AS DOUBLE)), count({cell}),
            count_if({cell}::VARCHAR IN ('0', '0.0')) FROM {relation} c"""
    )
    if numbers <= values / 2:
        return
    if format := spellings.numeric_date_formats(space, relation, [column])[column]:
        spec.type = "timestamp"
        spec.format = format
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


def _warn_of_leading_zeros(
    source: Source, name: str, column: str, count: int, example: str
) -> None:
    """A column that held plain integers when its schema was written may have gained a code."""
    source.note(name, column, "values that lost leading zeros", count)
    if count:
        warn(
            f"{name}.{column} has type integer, so {count:,} values like {example!r} lose their "
            "leading zeros. To keep them, make it a string in the schema file."
        )


def _plan(source: Source, name: str) -> dict[str, str]:
    """SQL for each kept column in its type."""
    schema = source.schema.table(name)
    types = source.space.types(source.tables[name].relation)
    plan = {}
    for column, spec in schema.columns.items():
        if spec.type is None or column in schema.drop:
            continue
        if spec.timezone and not source.space.rows(
            f"FROM pg_timezone_names() WHERE name = {literal(spec.timezone)} "
            "AND (contains(name, '/') OR name = 'UTC')"
        ):
            raise InputError(
                f"{name}.{column}: there is no timezone {spec.timezone!r}. In the schema file, "
                "name one like America/Chicago."
            )
        step = _steps(source, name, column, f"s.{quote(column)}", types[column])
        plan[column] = _finite(step.converted, spec)
    return plan


class _Steps(NamedTuple):
    """One column's SQL after each step. Every step can only add NULLs."""

    unmarked: str
    converted: str


def _steps(source: Source, name: str, column: str, cell: str, stored: str) -> _Steps:
    spec = source.schema.table(name).columns[column]
    unmarked = _without_markers(cell, stored, [*(spec.nulls or []), *source.schema.nulls])
    return _Steps(unmarked, _convert(unmarked, stored, spec, f"{name}.{column}"))


def _finite(value: str, spec: ColumnSchema) -> str:
    can_be_endless = spec.type in ("number", "timestamp")
    return f"CASE WHEN isfinite({value}) THEN {value} END" if can_be_endless else value


def _without_markers(value: str, stored: str, markers: list[str]) -> str:
    if not markers:
        return value
    marked = f"{value}::VARCHAR IN ({literals(markers)})"
    if sql.is_numeric(stored) or sql.is_datetime(stored):
        kind = "DOUBLE" if sql.is_numeric(stored) else "TIMESTAMP"
        marked = f"list_contains(TRY_CAST([{literals(markers)}] AS {kind}[]), {value}::{kind})"
    return f"CASE WHEN {marked} THEN NULL ELSE {value} END"


def _convert(value: str, stored: str, spec: ColumnSchema, where: str) -> str:
    text = f"hex({value})" if stored == "BLOB" else f"({value})::VARCHAR"
    if sql.is_float(stored):
        text = rf"regexp_replace(nullif({text}, 'nan'), '\.0$', '')"
    if spec.type in ("integer", "number"):
        text = spellings.without_unit(text, spec.unit)
    if spec.type == "integer":
        if sql.is_integer(stored):
            return f"TRY_CAST({value} AS BIGINT)"
        return spellings.whole_number(spellings.plain_number(text, spec.decimal or "."))
    if spec.type == "number":
        if stored == "INTERVAL" or (stored.startswith("TIME") and not sql.is_datetime(stored)):
            return f"epoch({value})"
        plain = spellings.plain_number(text, spec.decimal or ".")
        return f"TRY_CAST({value if sql.is_numeric(stored) else plain} AS DOUBLE)"
    if spec.type == "boolean":
        return f"TRY_CAST({text} AS BOOLEAN)"
    if spec.type == "timestamp":
        if sql.is_datetime(stored):
            zone = None if stored == ZONED_TYPE else spec.timezone
            return spellings.from_zone(f"({value})::TIMESTAMP", zone)
        return spellings.timestamp(text, spec.format, spec.timezone)
    if spec.type != "tags":
        return text
    if stored.endswith("]"):
        return f"({value})::VARCHAR[]"
    if not spec.separator:
        raise InputError(f"{where} has type tags, which needs a separator in the schema file.")
    split = f"string_split({text}, {literal(spec.separator)})"
    return f"[trim(tag) FOR tag IN {split} IF trim(tag) <> '']"
