"""The conditions of `task`: COLUMN=VALUE without quotes, or SQL on a row and its parents."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rdl_pemix.database.ancestors import Ancestors, Cell
from rdl_pemix.database.columns import is_number
from rdl_pemix.database.comparisons import condition_sql, spells_number
from rdl_pemix.database.expressions import (
    Node,
    UnparsedError,
    arguments_of,
    nodes,
    parse_expression,
    text_of,
)
from rdl_pemix.database.sql import literal, quote
from rdl_pemix.database.tables import Database, Table
from rdl_pemix.database.task_sql import run_sql, sql_name
from rdl_pemix.database.times import is_text
from rdl_pemix.errors import InputError, listed, require_known, warn

_COMPARISON = r"\s*(<=|>=|!=|<>|==?|<|>)\s*(['\"]?)(.*)\3"
_EQUALITIES = ("=", "==", "!=", "<>")
_EQUALITY_NODES = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN")


class Condition(NamedTuple):
    sql: str  # on j0 and the joins of its `Ancestors`
    cells: list[Cell]  # what it reads
    is_short: bool  # written as COLUMN=VALUE


def read_condition(row: Ancestors, text: str, option: str) -> Condition:
    """The condition that `text` puts on a `row`. Errors and warnings name the `option`."""
    names = sorted(row.table.feature_columns, key=len, reverse=True)  # one may hold an operator
    parts = re.fullmatch(f"({'|'.join(map(re.escape, names))}){_COMPARISON}", text.strip(), re.S)
    if not (names and parts):
        return _from_sql(row, text, option)
    column, operator, mark, value = parts.groups()
    one_value = bool(mark) and mark not in value
    if not (one_value or value in _texts(row.table, column)) and _is_compound(text, option):
        return _from_sql(row, text, option)
    try:
        return _short(row, column, operator, value, one_value, option)
    except InputError:
        # Such as shipped > placed, or a value with a doubled quote.
        if not (one_value and mark == "'") and value.upper() != "NULL":
            with suppress(InputError):
                return _from_sql(row, text, option)
        raise


def outcomes(row: Ancestors, condition: str, option: str) -> tuple[int, int]:
    """How many rows meet the SQL of a `condition`, and for how many a NULL leaves it open."""
    query = f"""SELECT count(*) FILTER (met), count(*) FILTER (met IS NULL) FROM (
        SELECT {condition} AS met FROM {sql_name(row.table.name)} j0{row.joins})"""
    met, undecided = (column[0].as_py() for column in run_sql(query, row.database, option).columns)
    return met, undecided


def keys_query(row: Ancestors, conditions: Sequence[Condition]) -> str:
    """SQL for the primary keys of the rows that meet all `conditions`."""
    key, met = sql_name(row.table.spec.pkey or ""), " AND ".join(c.sql for c in conditions)
    return f"SELECT j0.{key} FROM {sql_name(row.table.name)} j0{row.joins}\n  WHERE {met}"


def rows_that_meet(database: Database, table: str, texts: Sequence[str]) -> np.ndarray:
    """For each row of `table`, whether it meets the `texts` of a task's --entity-where."""
    row, option = Ancestors(database, table), "The task's --entity-where"
    query = keys_query(row, [read_condition(row, text, option) for text in texts])
    keys = run_sql(query, database, option).column(0).combine_chunks()
    return np.bincount(row.table.rows_of(keys, option), minlength=len(row.table)) > 0


def _is_compound(text: str, option: str) -> bool:
    """Whether what follows the operator is SQL, and not the spelling of one value."""
    try:
        tree = parse_expression(text, option)
    except UnparsedError:
        return False
    calls = [n for n in nodes(tree) if n["class"] == "FUNCTION" and not n.get("is_operator")]
    quotes = any(text_of(node) is not None for node in nodes(tree))
    return bool(calls) or quotes or tree["class"] != "COMPARISON"


def _texts(table: Table, column: str) -> list[str]:
    """The distinct values of a text column, and none for any other."""
    if not _holds_text(table, column):
        return []
    return list(map(str, table.column(column).drop_null().unique().to_pylist()))


def _holds_text(table: Table, column: str) -> bool:
    kind = table.data.schema.field(column).type
    return column != table.spec.time_col and (is_text(kind) or pa.types.is_dictionary(kind))


def _short(
    row: Ancestors, column: str, operator: str, value: str, is_quoted: bool, option: str
) -> Condition:
    cell = row.cell([column], option)
    constant = literal(value)
    if _holds_text(row.table, column):
        texts = _texts(row.table, column)
        if operator in _EQUALITIES:
            require_known(value, texts, f"value of {column}", option)
        elif not is_quoted and spells_number(value) and any(map(spells_number, texts)):
            constant = value
    elif is_number(row.table.data.schema.field(column).type):
        try:
            constant = literal(value if spells_number(value) else repr(float(value)))
        except ValueError:
            raise InputError(
                f"{option}: {column} is numeric, but {value!r} is no number."
            ) from None
    tree = parse_expression(f"{quote(column)} {operator} {constant}", option)
    sql = condition_sql(row, tree, option)
    outcomes(row, sql, option)  # fails on a value of another type
    return Condition(sql, [cell], is_short=True)


def _from_sql(row: Ancestors, text: str, option: str) -> Condition:
    tree = parse_expression(text, option)
    names = [node["column_names"] for node in nodes(tree) if node["class"] == "COLUMN_REF"]
    cells = [row.cell(parts, option) for parts in names]
    sql = condition_sql(row, tree, option)
    _warn_of_absent_values(row, tree, option)
    return Condition(f"({sql})", cells, is_short=False)


def _warn_of_absent_values(row: Ancestors, tree: Node, option: str) -> None:
    """A misspelt value in a list would only make the labels a little rarer."""
    for node in (node for node in nodes(tree) if node["type"] in _EQUALITY_NODES):
        first, *others = arguments_of(node)
        if first["class"] == "COLUMN_REF":
            table, column, _ = row.cell(first["column_names"], option)
            asked = {text for other in others if (text := text_of(other)) is not None}
            if (present := _texts(table, column)) and (absent := asked.difference(present)):
                warn(
                    f"{option}: {table.name}.{column} is never "
                    f"{' or '.join(map(repr, sorted(absent)))}. It holds: {listed(present)}."
                )
