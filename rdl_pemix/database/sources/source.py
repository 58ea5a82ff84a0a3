"""What every reader returns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rdl_pemix.database.limits import check_limit
from rdl_pemix.database.schema_file import ForeignKey, Schema
from rdl_pemix.database.sql import Workspace
from rdl_pemix.errors import InputError, require_known


class Change(NamedTuple):
    """Something converted or dropped on the way in."""

    table: str
    column: str | None
    what: str
    count: int  # type: ignore[assignment]


@dataclass
class SourceTable:
    relation: str
    untyped: set[str] = field(default_factory=set)  # text that may spell numbers
    decimal: str | None = "."  # what to assume of 1.234 if nothing else tells
    primary_key: list[str] = field(default_factory=list)
    foreign_keys: list[ForeignKey] = field(default_factory=list)


@dataclass
class Source:
    name: str
    space: Workspace
    schema: Schema
    tables: dict[str, SourceTable] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)

    def note(self, table: str, column: str | None, what: str, count: int) -> None:
        if count:
            self.changes.append(Change(table, column, what, int(count)))

    def wanted(self, names: Iterable[str]) -> list[str]:
        """The tables to read, checked before any of them is read."""
        names = list(names)
        for name in self.schema.tables:
            require_known(name, names, "table", "The schema file")
        kept = [name for name in names if not self.schema.table(name).ignore]
        for name in sorted(set(names) - set(kept)):
            self.note(name, None, "table left out", 1)
        check_limit("tables", len(kept), self.name)
        check_distinct(kept, self.name, "table")
        if not kept:
            raise InputError(f"{self.name} holds no table.")
        return kept


def check_distinct(names: Sequence[str], where: str, what: str) -> None:
    # DuckDB and some file systems ignore letter case, and would rename one of them silently.
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise InputError(f"{where} has {count} {what}s named {name!r}. Rename one of them.")


def check_columns(names: Sequence[str], where: str) -> None:
    check_limit("columns", len(names), where)
    check_distinct(names, where, "column")
