"""Looks at the values of a table's text columns, taken for all of them at once."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rdl_pemix.database.importing import spellings
from rdl_pemix.database.sql import Workspace, literal, literals, quote, stacked

_GLANCE = 2000
_HEAD = 5000
_EXACT_DIGITS = 18  # with more, a digit's value decides whether a number is a BIGINT


def real_values(relation: str, columns: Sequence[str], markers: Sequence[str]) -> str:
    """SQL for the `stacked` cells that are none of the NULL `markers`."""
    return f"(FROM {stacked(relation, columns)} WHERE NOT list_contains([{literals(markers)}], v))"


def least_meeting(conditions: Sequence[str]) -> str:
    """SQL for the least `v` that meets each condition."""
    return ", ".join(f"min(v) FILTER ({condition})" for condition in conditions)


def glances(
    space: Workspace, relation: str, columns: Sequence[str], markers: Sequence[str]
) -> dict[str, list[str]]:
    """The beginnings of each column's first real values."""
    start, found = "left(trim(v), 100)", {}
    head = f"(SELECT {', '.join(map(quote, columns))} FROM {relation} LIMIT {_HEAD})"
    cells = space.arrow(f"SELECT k, {start} AS v FROM {real_values(head, columns, markers)}")
    lists = cells.group_by("k", use_threads=False).aggregate([("v", "list")])
    first = dict(zip(lists["k"].to_pylist(), lists["v_list"], strict=True))
    has_more = space.value(f"SELECT count(*) FROM {head}") == _HEAD
    for place, column in enumerate(columns):
        found[column] = first[place].values[:_GLANCE].to_pylist() if place in first else []
        if has_more and len(found[column]) < _GLANCE:
            query = f"SELECT {start} FROM {real_values(relation, [column], markers)}"
            found[column] = [value for (value,) in space.rows(f"{query} LIMIT {_GLANCE}")]
    return found


class Shapes:
    """The least value of each shape in some columns: 12.50 and 37.90 are of one shape.

    What makes a value a number is its shape, so these few answer for all.
    """

    def __init__(
        self, space: Workspace, relation: str, columns: Sequence[str], markers: Sequence[str]
    ) -> None:
        self._space, self._columns = space, columns
        self._cells = real_values(relation, columns, markers)
        self._answers: dict[tuple[str, str], dict[str, list[Any]]] = {}

    @cached_property
    def _least(self) -> str:
        digits = "translate(v, '23456789', '11111111')"
        shape = f"CASE WHEN strlen(v) > {_EXACT_DIGITS} THEN v ELSE {digits} END"
        query = f"SELECT k, min(v) AS v FROM {self._cells} GROUP BY k, {shape}"
        return self._space.create("TABLE", query)

    def examples(self, column: str, unit: str | None, *conditions: str) -> list[str | None]:
        """For each condition, the least value that meets it once the `unit` is gone."""
        found = self._ask(least_meeting(conditions), spellings.without_unit("v", unit))
        return found.get(column, [None] * len(conditions))

    def units(self, column: str) -> set[str]:
        """The units in the column, with "" for a value that has none."""
        found = self._ask(f"list(DISTINCT regexp_extract(v, {literal(spellings.UNIT)}))", "v")
        return set(found.get(column, [[]])[0])

    def _ask(self, aggregates: str, value: str) -> dict[str, list[Any]]:
        if (key := (aggregates, value)) not in self._answers:
            cells = f"(SELECT k, {value} AS v FROM {self._least})"
            self._answers[key] = self._space.by_column(self._columns, aggregates, cells)
        return self._answers[key]
