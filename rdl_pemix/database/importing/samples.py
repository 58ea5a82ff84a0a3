"""A sample of each column's distinct values, for finding them in other columns."""

from collections.abc import Mapping
from typing import NamedTuple

from rdl_pemix.database import sql
from rdl_pemix.database.sql import Workspace, alike, literal, literals, quote, stacked

_SAMPLED = 1000
_LONGEST_KEY = 64


class Overlap(NamedTuple):
    """How much of one column's sample stands in another column."""

    table: str
    column: str
    sampled: int
    found: int
    length: float  # of the values found, on average
    low: int | None  # the least and greatest of them, if they are all integers
    high: int | None


class Samples:
    """Of the columns that could be keys or codes: integers, whole floats and short text."""

    def __init__(self, space: Workspace, views: Mapping[str, str]) -> None:
        self.space, self.views = space, views
        self.relation = ""

    def _take(self) -> str:
        relation = self.space.create(
            "TABLE", "SELECT '' AS tab, '' AS col, '' AS v, 0 AS n LIMIT 0"
        )
        for name, view in self.views.items():
            types = self.space.types(view)
            for columns in alike(types, types.get):
                if (kind := types[columns[0]]) == "DOUBLE":
                    cells = stacked(view, columns)
                    whole = self.space.by_column(columns, "bool_and(v % 1 = 0)", cells)
                    columns = [column for column in columns if whole.get(column) == [True]]
                if kind not in ("BIGINT", "DOUBLE", "VARCHAR") or not columns:
                    continue
                distinct = f"""SELECT DISTINCT k, v FROM {stacked(view, columns)}
                    WHERE strlen(v::VARCHAR) <= {_LONGEST_KEY}"""
                samples = f"""SELECT [{literals(columns)}][k + 1] AS col,
                    min_by(v, hash(v), {_SAMPLED}) AS s FROM ({distinct}) GROUP BY k"""
                self.space.connection.execute(
                    f"""INSERT INTO {relation}
                        SELECT {literal(name)}, col, {as_text("v", kind)}, n
                        FROM (SELECT col, unnest(s) AS v, len(s) AS n FROM ({samples}))"""
                )
        return relation

    def found_in(self, name: str, column: str) -> list[Overlap]:
        """The other columns, of any table, that share values with this one."""
        self.relation = self.relation or self._take()
        view = self.views[name]
        value = as_text(f"c.{quote(column)}", self.space.types(view)[column])
        number = "TRY_CAST(v AS HUGEINT)"
        ends = (
            f"CASE WHEN count({number}) = count(*) THEN {end}({number}) END"
            for end in ("min", "max")
        )
        rows = self.space.rows(
            f"""SELECT tab, col, min(n), count(*), avg(length(v)), {", ".join(ends)}
                FROM {self.relation} SEMI JOIN (SELECT {value} AS v FROM {view} c) USING (v)
                WHERE (tab, col) <> ({literal(name)}, {literal(column)})
                GROUP BY ALL ORDER BY ALL"""
        )
        return [Overlap(*row) for row in rows]


def as_text(value: str, kind: str) -> str:
    """SQL for a key's value as text, in which 7.0 and 7 agree."""
    text = f"{value}::VARCHAR"
    return rf"regexp_replace({text}, '\.0$', '')" if sql.is_float(kind) else text
