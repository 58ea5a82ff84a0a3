"""A table's row and the rows that it refers to, under the names that a user gives them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from rdl_pemix.database.manifests import ORIGINAL
from rdl_pemix.database.tables import Database, Table
from rdl_pemix.database.task_sql import sql_name
from rdl_pemix.errors import InputError, listed

MAX_HOPS = 3

Route = tuple[str, ...]  # the foreign keys that lead from a row to an ancestor


def routes(database: Database, table: str, hops: int = MAX_HOPS) -> Iterator[tuple[Route, str]]:
    """Each chain of up to `hops` foreign keys from `table`, and the table at which it ends."""
    for column, parent in database.tables[table].spec.fkeys.items() if hops else ():
        yield (column,), parent
        yield from (((column, *rest), end) for rest, end in routes(database, parent, hops - 1))


class Cell(NamedTuple):
    table: Table
    column: str
    sql: str


class Ancestors:
    """Resolves names for a query that calls `table` j0, and collects the joins that they need."""

    def __init__(self, database: Database, table: str) -> None:
        self.database, self.table = database, database.tables[table]
        self._ends: dict[Route, str] = {(): table, **dict(routes(database, table))}
        self._aliases: dict[Route, str] = {(): "j0"}
        self.joins = ""
        self.links: list[tuple[str, str]] = []  # the table and foreign key of each join

    def cell(self, parts: Sequence[str], option: str) -> Cell:
        """The column that is named COLUMN, TABLE.COLUMN or KEY.COLUMN, given as its `parts`."""
        *qualifier, name = parts
        among = self._named(qualifier) if qualifier else list(self._ends)
        found = [route for route in among if _spelt(name, self._end(route))]
        if not found:
            known = dict.fromkeys(
                ".".join([self._ends[route]] * bool(route) + [column])
                for route in sorted(among or self._ends, key=len)
                for column in _columns(self._end(route))
            )
            raise InputError(
                f"{option}: there is no column {'.'.join(parts)!r} in {self.table.name} or its "
                f"parents. Text goes in single quotes. Choose from: {listed(known)}."
            )
        route = _nearest(found, ".".join(parts), f".{name}", option)
        return self._cell(route, _spelt(name, self._end(route)) or name, option)

    def key(self, name: str, option: str) -> tuple[Table, str]:
        """The ancestor that `name` stands for, as a table or as keys, and the SQL of its key."""
        found = [route for route in self._named([name]) + self._named(name.split(".")) if route]
        if not found:
            known = dict.fromkeys(end for route, end in self._ends.items() if route)
            raise InputError(
                f"{option}: {self.table.name} refers to no table {name!r}. Choose from: "
                f"{listed(known)}."
            )
        route = _nearest(list(dict.fromkeys(found)), name, "", option)
        return self._end(route), f"{self._alias(route)}.{sql_name(self._key_of(route))}"

    def _end(self, route: Route) -> Table:
        return self.database.tables[self._ends[route]]

    def _key_of(self, route: Route) -> str:
        return self._end(route).spec.pkey or ""

    def _named(self, qualifier: Sequence[str]) -> list[Route]:
        words = [word.lower() for word in qualifier]
        by_keys = [route for route in self._ends if list(map(str.lower, route)) == words]
        by_table = [route for route, end in self._ends.items() if end.lower() == ".".join(words)]
        return by_keys or by_table

    def _cell(self, route: Route, column: str, option: str) -> Cell:
        """An import replaces keys by row numbers, but a user means the ids of the source."""
        table = self._end(route)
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
                route, table, column = (*route, column), parent, ids[0]
                self._ends[route] = parent.name
        sql = f"{self._alias(route)}.{sql_name(column)}"
        if pa.types.is_floating(table.data.schema.field(column).type):
            sql = f"nullif({sql}, 'NaN')"
        return Cell(table, column, sql)

    def _alias(self, route: Route) -> str:
        if route not in self._aliases:
            child = self._alias(route[:-1])
            alias = self._aliases[route] = f"p{len(self._aliases)}"
            self.links.append((self._ends[route[:-1]], route[-1]))
            self.joins += (
                f"\n  LEFT JOIN {sql_name(self._ends[route])} {alias} "
                f"ON {alias}.{sql_name(self._key_of(route))} = {child}.{sql_name(route[-1])}"
            )
        return self._aliases[route]


def _columns(table: Table) -> list[str]:
    return list(dict.fromkeys(name.removesuffix(ORIGINAL) for name in table.data.column_names))


def _spelt(name: str, table: Table) -> str | None:
    return next((column for column in _columns(table) if column.lower() == name.lower()), None)


def _nearest(found: list[Route], name: str, ending: str, option: str) -> Route:
    nearest = [route for route in found if len(route) == min(map(len, found))]
    if len(nearest) > 1:
        spellings = listed([".".join(route) + ending for route in nearest])
        raise InputError(
            f"{option}: {name} can be reached in several ways. Write one: {spellings}."
        )
    return nearest[0]
