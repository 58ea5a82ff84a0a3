"""Applying the schema's column types, with a count of every value that changes."""

import re
from typing import Any, NamedTuple

import duckdb

from rdl_pemix.database import sql
from rdl_pemix.database.importing import spellings
from rdl_pemix.database.limits import check_limit
from rdl_pemix.database.schema_file import ColumnSchema
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import alike, literal, literals, quote, stacked
from rdl_pemix.errors import InputError, warn

ZONED_TYPE = "TIMESTAMP WITH TIME ZONE"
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


class _Steps(NamedTuple):
    """One column's SQL after each step. Every step can only add NULLs."""

    unmarked: str
    converted: str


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
    space, relation = source.space, source.tables[name].relation
    types, specs = space.types(relation), source.schema.table(name).columns
    plan, counts = _plan(source, name), dict[str, Any]()
    for group in alike(plan, lambda column: (types[column], specs[column].model_dump_json())):
        step = _steps(source, name, group[0], "v", types[group[0]])
        cells = f"""(SELECT k, v, {step.unmarked} IS NOT NULL AS real, {step.converted} AS typed
            FROM {stacked(relation, group)})"""
        padded = spellings.matches("v", "0[0-9]+")
        if (specs[group[0]].type, types[group[0]]) != ("integer", "VARCHAR"):
            padded = "false"
        counts |= space.by_column(
            group,
            f"""count(*), count(*) FILTER (real), count(typed),
                count({_finite("typed", specs[group[0]])}),
                min(v::VARCHAR) FILTER (real AND typed IS NULL),
                count(*) FILTER ({padded}), min(v::VARCHAR) FILTER ({padded})""",
            cells,
        )
    for column, typed in plan.items():
        spec, found = specs[column], counts.get(column, [0] * 7)
        present, unmarked, converted, finite, example, *zeros = found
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
    found = source.space.rows(
        f"""SELECT DISTINCT s.{quote(column)}::VARCHAR FROM {source.tables[name].relation} s
            WHERE NOT {is_real_date(date)} ORDER BY 1"""
    )
    return [text for (text,) in found]


def is_real_date(date: str) -> str:
    """SQL that is false for 0001-01-01 and 9999-12-31, in whatever zone they were written."""
    return f"(year({date}) BETWEEN 2 AND 9998)"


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
    schema, types = source.schema.table(name), source.space.types(source.tables[name].relation)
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
