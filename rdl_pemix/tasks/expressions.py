"""A user's SQL expression on one row and its ancestors, parsed by DuckDB."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from rdl_pemix.data.manifests import ORIGINAL
from rdl_pemix.data.paths import KeyPath, parent_steps, walks
from rdl_pemix.data.sql import sql_name
from rdl_pemix.data.tables import MAX_HOPS, Database, Table
from rdl_pemix.errors import InputError, listed

KeyChain = tuple[str, ...]  # the foreign keys that lead from a row to an ancestor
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


def ancestors_of(database: Database, table: str) -> dict[KeyChain, str]:
    """The table at the end of each chain of up to MAX_HOPS foreign keys from `table`."""
    paths = walks(KeyPath(table), MAX_HOPS, lambda path: parent_steps(database, path.end))
    return {tuple(step.key for step in path.steps): path.end for path in paths}


class Cell(NamedTuple):
    """A column of a row or of its ancestor, with the SQL that reads it."""

    table: Table
    column: str
    sql: str


class Ancestors:
    """Resolves names for a query that calls `table` j0, and collects the joins that they need."""

    def __init__(self, database: Database, table: str) -> None:
        self.database = database
        self.table = database.tables[table]
        self._ends: dict[KeyChain, str] = {(): table} | ancestors_of(database, table)
        self._aliases: dict[KeyChain, str] = {(): "j0"}
        self.joins = ""
        self.links: list[tuple[str, str]] = []  # the table and foreign key of each join

    def cell(self, parts: Sequence[str], option: str) -> Cell:
        """The column that is named COLUMN, TABLE.COLUMN or KEY.COLUMN, given as its `parts`."""
        *qualifier, name = parts
        among = self._named(qualifier) if qualifier else list(self._ends)
        holders = [chain for chain in among if _spelt(name, self._end(chain))]
        if not holders:
            known = dict.fromkeys(
                f"{self._ends[chain]}.{column}" if chain else column
                for chain in sorted(among or self._ends, key=len)
                for column in _columns(self._end(chain))
            )
            raise InputError(
                f"{option}: there is no column {'.'.join(parts)!r} in {self.table.name} or its "
                f"parents. Text goes in single quotes. Choose from: {listed(known)}."
            )
        chain = _nearest(holders, ".".join(parts), f".{name}", option)
        return self._cell(chain, _spelt(name, self._end(chain)) or name, option)

    def key(self, name: str, option: str) -> tuple[Table, str]:
        """The ancestor that `name` stands for, as a table or as keys, and the SQL of its key."""
        chains = [chain for chain in self._named([name]) + self._named(name.split(".")) if chain]
        if not chains:
            known = dict.fromkeys(end for chain, end in self._ends.items() if chain)
            raise InputError(
                f"{option}: {self.table.name} refers to no table {name!r}. Choose from: "
                f"{listed(known)}."
            )
        chain = _nearest(list(dict.fromkeys(chains)), name, "", option)
        return self._end(chain), f"{self._alias(chain)}.{sql_name(self._key_of(chain))}"

    def _end(self, chain: KeyChain) -> Table:
        return self.database.tables[self._ends[chain]]

    def _key_of(self, chain: KeyChain) -> str:
        return self._end(chain).spec.pkey or ""

    def _named(self, qualifier: Sequence[str]) -> list[KeyChain]:
        words = [word.lower() for word in qualifier]
        by_keys = [chain for chain in self._ends if list(map(str.lower, chain)) == words]
        by_table = [chain for chain, end in self._ends.items() if end.lower() == ".".join(words)]
        return by_keys or by_table

    def _cell(self, chain: KeyChain, column: str, option: str) -> Cell:
        """An import replaces keys by row numbers, but a user means the ids of the source."""
        table = self._end(chain)
        if column + ORIGINAL in table.data.column_names:
            column += ORIGINAL
        elif parent := self.database.tables.get(table.spec.fkeys.get(column, "")):
            ids = [name for name in parent.data.column_names if name.endswith(ORIGINAL)]
            if len(ids) > 1:
                raise InputError(
                    f"{option}: {table.name}.{column} holds row numbers. Name the columns of "
                    f"{parent.name} instead."
                )
            if ids:
                chain = (*chain, column)
                table = parent
                column = ids[0]
                self._ends[chain] = parent.name
        sql = f"{self._alias(chain)}.{sql_name(column)}"
        if pa.types.is_floating(table.data.schema.field(column).type):
            sql = f"nullif({sql}, 'NaN')"
        return Cell(table, column, sql)

    def _alias(self, chain: KeyChain) -> str:
        if chain not in self._aliases:
            child = self._alias(chain[:-1])
            alias = f"p{len(self._aliases)}"
            self._aliases[chain] = alias
            self.links.append((self._ends[chain[:-1]], chain[-1]))
            self.joins += (
                f"\n  LEFT JOIN {sql_name(self._ends[chain])} {alias} "
                f"ON {alias}.{sql_name(self._key_of(chain))} = {child}.{sql_name(chain[-1])}"
            )
        return self._aliases[chain]


def parse_expression(text: str, option: str, aggregates: Collection[str] = ()) -> Node:
    """The syntax tree of `text`. Raises InputError, naming the `option`, for all but a condition
    that is computed from one row's values, and by the `aggregates` that are named."""
    refusal = f"{option} takes one condition on a row, but {text!r}"
    try:
        statements = _parser().cursor().extract_statements(_FRAME + text)
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].removeprefix("Parser Error: ")
        raise UnparsedError(f"{refusal} is not valid SQL: {cause}.") from None
    if len(statements) != 1:
        raise InputError(f"{refusal} holds a second statement.")
    select = _select(text)
    bare = _select("true")
    if any(select.get(key) != bare[key] for key in ("type", *bare.keys() - _FREE_PARTS)):
        raise InputError(f"{refusal} goes on with other clauses.")
    for node in nodes(select["where_clause"]):
        if node["class"] not in _ROW_WISE:
            kind = node["class"].lower().replace("_", " ")
            raise InputError(f"{refusal} holds a {kind}. For a whole query, use --manifest.")
        is_call = node["class"] == "FUNCTION" and node["function_name"].lower() not in aggregates
        if is_call and not _is_row_wise(node):
            raise InputError(
                f"{refusal} calls {node['function_name']}, which is not a function of a row's "
                "values alone. Files, aggregates, chance and the clock are not allowed."
            )
    return select["where_clause"]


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
        sql = replacement(branch) if "class" in branch else None
        if sql is not None:
            return _query(sql)["statements"][0]["node"]["where_clause"]
        return {key: replaced(child) for key, child in branch.items()}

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
    arguments = node.get("arguments") or node.get("children") or []
    return sides or [argument.get("expression", argument) for argument in arguments]


def _columns(table: Table) -> list[str]:
    return list(dict.fromkeys(name.removesuffix(ORIGINAL) for name in table.data.column_names))


def _spelt(name: str, table: Table) -> str | None:
    return next((column for column in _columns(table) if column.lower() == name.lower()), None)


def _nearest(chains: list[KeyChain], name: str, ending: str, option: str) -> KeyChain:
    nearest = [chain for chain in chains if len(chain) == min(map(len, chains))]
    if len(nearest) > 1:
        spellings = listed([".".join(chain) + ending for chain in nearest])
        raise InputError(
            f"{option}: {name} can be reached in several ways. Write one: {spellings}."
        )
    return nearest[0]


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


def _select(condition: str) -> Node:
    return _query(condition).get("statements", [{}])[0].get("node", {})


def _query(condition: str) -> Node:
    return json.loads(_call("json_serialize_sql", _FRAME + condition))


def _call(function: str, argument: str) -> str:
    return _parser().cursor().execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0]


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})
