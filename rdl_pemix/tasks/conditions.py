"""The conditions of `task`, as SQL that compares numbers as numbers and times as moments."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rdl_pemix.data.kinds import guess_kind, is_number
from rdl_pemix.data.sql import literal, quote, sql_name
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import is_moment, is_text
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.sources import spellings
from rdl_pemix.tasks.expressions import (
    Ancestors,
    Cell,
    Node,
    UnparsedError,
    arguments_of,
    expression_sql,
    is_number_constant,
    nodes,
    parse_expression,
    text_of,
)
from rdl_pemix.tasks.label_sql import run_sql, with_plain_texts

_ORDERINGS = ("THAN", "THANOREQUALTO", "BETWEEN")  # how the types of such nodes end
_CHOICES = {"list_value", "nullif", "ifnull", "greatest", "least"}  # they pass an argument on
_ARITHMETIC = {"+", "-", "*", "/", "//", "%"}
_NUMBER = r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*"
_COMPARISON = r"\s*(<=|>=|!=|<>|==?|<|>)\s*(['\"]?)(.*)\3"
_EQUALITIES = ("=", "==", "!=", "<>")
_EQUALITY_NODES = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN")


class Condition(NamedTuple):
    """One --where or --entity-where, as SQL."""

    sql: str  # on j0 and the joins of its `Ancestors`
    cells: list[Cell]  # what it reads
    is_short: bool  # written as COLUMN=VALUE


def read_condition(row: Ancestors, text: str, option: str) -> Condition:
    """The condition that `text` puts on a `row`. Errors and warnings name the `option`."""
    names = sorted(row.table.feature_columns, key=len, reverse=True)  # one may hold an operator
    match = re.fullmatch(f"({'|'.join(map(re.escape, names))}){_COMPARISON}", text.strip(), re.S)
    if not (names and match):
        return _from_sql(row, text, option)
    column, operator, mark, value = match.groups()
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
    key = sql_name(row.table.spec.pkey or "")
    met = " AND ".join(c.sql for c in conditions)
    return f"SELECT j0.{key} FROM {sql_name(row.table.name)} j0{row.joins}\n  WHERE {met}"


def rows_that_meet(database: Database, table: str, texts: Sequence[str]) -> np.ndarray:
    """For each row of `table`, whether it meets the `texts` of a task's --entity-where."""
    row = Ancestors(database, table)
    option = "The task's --entity-where"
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
        elif not is_quoted and _spells_number(value) and any(map(_spells_number, texts)):
            constant = value
    elif is_number(row.table.data.schema.field(column).type):
        try:
            constant = literal(value if _spells_number(value) else repr(float(value)))
        except ValueError:
            raise InputError(
                f"{option}: {column} is numeric, but {value!r} is no number."
            ) from None
    tree = parse_expression(f"{quote(column)} {operator} {constant}", option)
    sql = _condition_sql(row, tree, option)
    outcomes(row, sql, option)  # fails on a value of another type
    return Condition(sql, [cell], is_short=True)


def _from_sql(row: Ancestors, text: str, option: str) -> Condition:
    tree = parse_expression(text, option)
    names = [node["column_names"] for node in nodes(tree) if node["class"] == "COLUMN_REF"]
    cells = [row.cell(parts, option) for parts in names]
    sql = _condition_sql(row, tree, option)
    _warn_of_absent_values(row, tree, option)
    return Condition(f"({sql})", cells, is_short=False)


def _warn_of_absent_values(row: Ancestors, tree: Node, option: str) -> None:
    """A misspelt value in a list would only make the labels a little rarer."""
    for node in nodes(tree):
        if node["type"] not in _EQUALITY_NODES:
            continue
        first, *others = arguments_of(node)
        if first["class"] != "COLUMN_REF":
            continue
        table, column, _ = row.cell(first["column_names"], option)
        asked = {text for text in map(text_of, others) if text is not None}
        present = _texts(table, column)
        absent = asked.difference(present)
        if present and absent:
            warn(
                f"{option}: {table.name}.{column} is never "
                f"{' or '.join(map(repr, sorted(absent)))}. It holds: {listed(present)}."
            )


def _condition_sql(row: Ancestors, tree: Node, option: str) -> str:
    """SQL for the condition `tree` on a `row`. Raises InputError, naming the `option`, if it or a
    part that is joined by AND, OR or NOT is not true or false."""
    writer = _Writer(row, option)
    for node in reversed(list(nodes(tree))):  # an operand's type depends on those inside it
        writer.settle(node)
    if not pa.types.is_boolean(writer.type_of(tree)):
        raise writer.no_condition(tree)
    return writer.sql(tree)


class _Writer:
    """Decides, from the data, how each column and constant of a tree is to be read."""

    def __init__(self, row: Ancestors, option: str) -> None:
        self._row = row
        self._option = option
        self._respelt: dict[int, str] = {}  # SQL, by the id of the node that it stands for

    def sql(self, tree: Node) -> str:
        def replacement(node: Node) -> str | None:
            if id(node) not in self._respelt and node["class"] == "COLUMN_REF":
                return self._row.cell(node["column_names"], self._option).sql
            return self._respelt.get(id(node))

        return with_plain_texts(expression_sql(tree, replacement))

    def type_of(self, node: Node) -> pa.DataType:
        if node["class"] != "COLUMN_REF" or id(node) in self._respelt:
            return self._select(self.sql(node), " LIMIT 0").schema.field(0).type
        table, column, _ = self._row.cell(node["column_names"], self._option)
        if column == table.spec.time_col:  # queries see it so, even if it is stored as text
            return pa.timestamp("us")
        kind = table.data.schema.field(column).type
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def no_condition(self, node: Node) -> InputError:
        return InputError(
            f"{self._option} takes a condition that is true or false, and {expression_sql(node)} "
            'is none. Write it like status=paid or, for several values, "fee IN (1, 2)".'
        )

    def settle(self, node: Node) -> None:
        """Choose how the operands of a `node` are read."""
        if node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
            for operand in arguments_of(node):
                self._require_truth(operand)
        elif node["class"] == "CAST":
            self._settle_cast(node)
        elif node["type"].startswith("COMPARE_"):
            self._settle_comparison(node)
        elif node["class"] == "FUNCTION" or node["type"] == "OPERATOR_COALESCE":
            self._settle_call(node)

    def _require_truth(self, node: Node) -> None:
        """A column of 0 and 1 is a condition, but the 2 of `fee=1 or 2` is not."""
        if node["type"].startswith(("COMPARE_", "CONJUNCTION_")):
            return
        if pa.types.is_boolean(self.type_of(node)):
            return
        reads_row = any(inner["class"] == "COLUMN_REF" for inner in nodes(node))
        if not reads_row or self._any(f"TRY_CAST({self.sql(node)} AS DOUBLE) NOT IN (0, 1)"):
            raise self.no_condition(node)

    def _settle_cast(self, node: Node) -> None:
        child = node["child"]
        if is_text(self.type_of(child)) and _is_naive_timestamp(self.type_of(node)):
            text = text_of(child)
            if text is not None:
                self._respelt[id(child)] = self._moment(text)
            else:
                self._respelt[id(child)] = spellings.timestamp(self.sql(child), None)

    def _settle_call(self, node: Node) -> None:
        arguments = arguments_of(node)
        if node.get("function_name") in _ARITHMETIC:
            for column in filter(self._is_text_column, arguments):
                if not self._holds_words(column):
                    self._read_as_number(column)
        # Any other text, such as the 'day' of date_diff, is no time.
        texts = [argument for argument in arguments if ":" in (text_of(argument) or "")]
        if texts and any(is_moment(self.type_of(argument)) for argument in arguments):
            for constant in texts:
                if moment := self._try_moment(text_of(constant) or ""):
                    self._respelt[id(constant)] = moment

    def _settle_comparison(self, node: Node) -> None:
        is_ordering = node["type"].endswith(_ORDERINGS)
        operands = [choice for operand in arguments_of(node) for choice in _choices(operand)]
        if is_ordering and any(operand["class"] == "COMPARISON" for operand in operands):
            raise InputError(f'{self._option}: write a range like "fee BETWEEN 1 AND 3".')
        texts = [operand for operand in operands if text_of(operand) is not None]
        columns = list(filter(self._is_text_column, operands))
        if not texts and not columns:
            return
        kinds = [self.type_of(operand) for operand in operands if text_of(operand) is None]
        if any(map(is_moment, kinds)) or self._are_written_times(columns, texts):
            for constant in texts:
                self._respelt[id(constant)] = self._moment(text_of(constant) or "")
            for column in columns:
                self._respelt[id(column)] = spellings.timestamp(self.sql(column), None)
        elif not is_ordering and any(map(self._holds_words, columns)):
            # 250 can be one code among others like V45.
            for constant in filter(is_number_constant, operands):
                self._respelt[id(constant)] = literal(expression_sql(constant).strip("()"))
        elif any(map(is_number, kinds)) or (is_ordering and self._are_numbers(columns, texts)):
            for column in columns:
                self._read_as_number(column)
            # A float reads a text in its own precision, in which 0.1 equals a stored 0.1.
            if any(map(pa.types.is_floating, kinds)):
                return
            for constant in texts:
                text = text_of(constant) or ""
                if _spells_number(text):
                    self._respelt[id(constant)] = text

    def _is_text_column(self, node: Node) -> bool:
        return node["class"] == "COLUMN_REF" and is_text(self.type_of(node))

    def _holds_words(self, column: Node) -> bool:
        return self._any(f"NOT {spellings.matches(self.sql(column), _NUMBER)}")

    def _are_numbers(self, columns: list[Node], texts: list[Node]) -> bool:
        """Whether all of them could have been stored as numbers. A code like 007 could not."""
        if not columns or not all(_spells_number(text_of(text) or "") for text in texts):
            return False
        padded = (spellings.matches(self.sql(column), r"0\d.*") for column in columns)
        return not any(map(self._holds_words, columns)) and not self._any(" OR ".join(padded))

    def _are_written_times(self, columns: list[Node], texts: list[Node]) -> bool:
        """A data set that was not imported may hold its times as ISO 8601 text."""
        for node in columns:
            table, column, _ = self._row.cell(node["column_names"], self._option)
            if guess_kind(column, table.column(column), column) != "timestamp":
                return False
        return bool(columns) and all(self._try_moment(text_of(text) or "") for text in texts)

    def _read_as_number(self, column: Node) -> None:
        """Text that is no number becomes NULL."""
        cell = self.sql(column)
        number = f"nullif(TRY_CAST({cell} AS DOUBLE), 'NaN')"
        if self._any(f"abs({number}) >= 2 ** 53") and not self._any(f"{number} % 1 <> 0"):
            number = f"TRY_CAST({cell} AS HUGEINT)"  # a float would merge long ids
        self._respelt[id(column)] = number

    def _moment(self, text: str) -> str:
        moment = self._try_moment(text)
        if not moment:
            raise InputError(
                f"{self._option}: {text!r} is not one clear time. Write it like 2023-01-31, or "
                "2023-01-31 10:30:00+01:00."
            )
        return moment

    def _try_moment(self, text: str) -> str | None:
        """SQL for the time in UTC that `import` would read in `text`, if any."""
        query = f"SELECT ({spellings.timestamp(literal(text), None)})::VARCHAR"
        utc = run_sql(query, self._row.database, self._option)[0][0].as_py()
        return utc and f"TIMESTAMP {literal(utc)}"

    def _any(self, condition: str) -> bool:
        return bool(self._select(f"bool_or({condition})")[0][0].as_py())

    def _select(self, columns: str, ending: str = "") -> pa.Table:
        source = f"{sql_name(self._row.table.name)} j0{self._row.joins}"
        return run_sql(f"SELECT {columns} FROM {source}{ending}", self._row.database, self._option)


def _spells_number(text: str) -> bool:
    """Whether `text` is a number as SQL writes one."""
    return bool(re.fullmatch(_NUMBER, text, re.ASCII))


def _is_naive_timestamp(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind)) and kind.tz is None


def _choices(node: Node) -> list[Node]:
    """The expressions of which `node` takes one's value."""
    if node["type"] == "OPERATOR_COALESCE" or node.get("function_name", "").lower() in _CHOICES:
        return [choice for argument in arguments_of(node) for choice in _choices(argument)]
    return [node]
