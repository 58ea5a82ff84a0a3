"""The conditions of `task --where`, as SQL on the events table."""

import re
from typing import NamedTuple

import pyarrow as pa

from rdl_pemix.database.columns import is_number
from rdl_pemix.database.tables import Table
from rdl_pemix.database.task_sql import sql_name, sql_text
from rdl_pemix.database.times import is_text
from rdl_pemix.errors import InputError, require_known

_COMPARISON = r"\s*(<=|>=|!=|<>|==?|<|>)\s*(['\"]?)(.*)\3"


class Condition(NamedTuple):
    column: str
    operator: str
    value: str


def parse_condition(events: Table, text: str) -> Condition:
    """Split `text` after the longest column name that fits, since a name may hold an operator."""
    names = sorted(events.feature_columns, key=len, reverse=True)
    pattern = f"({'|'.join([*map(re.escape, names), '.+?'])}){_COMPARISON}"
    if not (parts := re.fullmatch(pattern, text.strip(), re.DOTALL)):
        raise InputError(f"--where takes COLUMN=VALUE, or != < <= > >= for =, but got {text!r}.")
    column, operator, _, value = parts.groups()
    require_known(column, events.feature_columns, f"feature column of {events.name}", "--where")
    return Condition(column, operator, value)


def condition_sql(events: Table, condition: Condition) -> str:
    """The `condition` on a row of `events`, which the query calls j0."""
    column, operator, value = condition
    kind, cell = events.data.schema.field(column).type, f"j0.{sql_name(column)}"
    if not is_number(kind) or pa.types.is_decimal(kind):
        if (is_text(kind) or pa.types.is_dictionary(kind)) and operator in ("=", "==", "!=", "<>"):
            present = events.column(column).drop_null().unique().to_pylist()
            require_known(value, list(map(str, present)), f"value of {column}", "--where")
        return f"{cell} {operator} {sql_text(value)}"
    try:
        number = repr(int(value) if value.lstrip("+-").isdigit() else float(value))
    except ValueError:
        raise InputError(f"--where: {column} is numeric, but {value!r} is no number.") from None
    if pa.types.is_floating(kind):
        return f"nullif({cell}, 'NaN') {operator} {sql_text(number)}"
    return f"{cell} {operator} {number}"
