"""A user's SQL condition, parsed by DuckDB and held to one expression on one row.

What reaches a query is printed from the checked syntax tree. The user's own text never does.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import duckdb

from rdl_pemix.errors import InputError

Node = dict[str, Any]

_FRAME = "SELECT 1 WHERE "
_FREE_PARTS = {"where_clause", "query_location", "query_location_length"}
_ROW_WISE = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"),
    *("CONSTANT", "FUNCTION", "OPERATOR", "TYPE"),
}
# They read the clock or the session, so the same database would give other labels tomorrow.
_UNREPEATABLE = re.compile(
    r"(get_)?current_.*|pg_.*|txid_.*|json_(de)?serialize.*|getenv|getvariable|now|today|ago"
    r"|transaction_timestamp"
)


class UnparsedError(InputError):
    """The text is no SQL at all, as opposed to SQL that is not allowed."""


def parse_expression(text: str, option: str) -> Node:
    """The syntax tree of `text`. Raises InputError, naming the `option`, for all but a condition
    that is computed from one row's values."""
    refusal = f"{option} takes one condition on a row, but {text!r}"
    try:
        statements = _parser().cursor().extract_statements(_FRAME + text)
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].removeprefix("Parser Error: ")
        raise UnparsedError(f"{refusal} is not valid SQL: {cause}.") from None
    if len(statements) != 1:
        raise InputError(f"{refusal} holds a second statement.")
    query, frame = _query(text), _query("true")
    own, usual = (q.get("statements", [{}])[0].get("node", {}) for q in (query, frame))
    if any(own.get(part) != usual[part] for part in ("type", *usual.keys() - _FREE_PARTS)):
        raise InputError(f"{refusal} goes on with other clauses.")
    for node in nodes(own["where_clause"]):
        if node["class"] not in _ROW_WISE:
            sort = node["class"].lower().replace("_", " ")
            raise InputError(f"{refusal} holds a {sort}. For a whole query, use --manifest.")
        if node["class"] == "FUNCTION" and not _is_row_wise(node):
            raise InputError(
                f"{refusal} calls {node['function_name']}, which is not a function of a row's "
                "values alone. Files, aggregates, chance and the clock are not allowed."
            )
    return own["where_clause"]


def nodes(tree: Any) -> Iterator[Node]:
    """Every expression in a syntax `tree`, the outermost first."""
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(branch)


def text_of(node: Node) -> str | None:
    """The value of a `node` that is a constant in quotes, in DuckDB 1's tree or DuckDB 2's."""
    if "literal" in node:
        return node["literal"].get("text") if node["literal"]["kind"] == "STRING" else None
    value = node.get("value", {}).get("value") if node["class"] == "CONSTANT" else None
    return value if isinstance(value, str) else None


def is_number_constant(node: Node) -> bool:
    """Whether a `node` is a number without quotes."""
    if node["class"] != "CONSTANT" or text_of(node) is not None:
        return False
    return bool(re.match(r"[-(]*\.?\d", expression_sql(node)))


def expression_sql(tree: Node, replacement: Callable[[Node], str | None] = lambda _: None) -> str:
    """The `tree` as SQL. Each outermost node for which `replacement` gives SQL becomes that."""

    def replaced(branch: Any) -> Any:
        if isinstance(branch, list):
            return list(map(replaced, branch))
        if not isinstance(branch, dict):
            return branch
        if "class" in branch and (sql := replacement(branch)) is not None:
            return _query(sql)["statements"][0]["node"]["where_clause"]
        return {key: replaced(part) for key, part in branch.items()}

    query = _query("true")
    query["statements"][0]["node"]["where_clause"] = replaced(tree)
    return _call("json_deserialize_sql", json.dumps(query)).removeprefix(_FRAME)


def parse_query(sql: str) -> Node | None:
    """The syntax tree of `sql`, or None unless it is one plain query."""
    statements = json.loads(_call("json_serialize_sql", sql)).get("statements", [])
    return statements[0]["node"] if len(statements) == 1 else None


def arguments_of(node: Node) -> list[Node]:
    """The operands of a comparison, an operator or a call, in DuckDB 1's tree or DuckDB 2's."""
    sides = [node[side] for side in ("left", "right", "input", "lower", "upper") if side in node]
    listed = node.get("arguments") or node.get("children") or []
    return sides or [argument.get("expression", argument) for argument in listed]


def _is_row_wise(call: Node) -> bool:
    name = call["function_name"].lower()
    since_today = name == "age" and len(arguments_of(call)) < 2
    return name in _scalar_functions() and not (since_today or _UNREPEATABLE.fullmatch(name))


@cache
def _scalar_functions() -> set[str]:
    query = """SELECT lower(function_name) FROM duckdb_functions()
        WHERE function_type IN ('scalar', 'macro') GROUP BY 1 HAVING NOT bool_or(
            coalesce(stability = 'VOLATILE' OR macro_definition ILIKE '%select %', false))"""
    return {name for (name,) in _parser().cursor().execute(query).fetchall()}


def _query(condition: str) -> Node:
    return json.loads(_call("json_serialize_sql", _FRAME + condition))


def _call(function: str, argument: str) -> str:
    return _parser().cursor().execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0]


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})
