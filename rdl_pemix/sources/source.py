"""What every reader returns."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rdl_pemix.access import OPEN, Access
from rdl_pemix.data.provenance import Provenance
from rdl_pemix.data.sql import Workspace, quote
from rdl_pemix.errors import InputError, check_limit, listed, require_known
from rdl_pemix.sources.schema_file import ForeignKey, SchemaFile

TIME = quote("__time__")  # the column of a dated view that says when each row became known
MODEL_COLUMN = "rdl_pemix_model"  # in a table of predictions, the model that made each row
DATE_INDEX = "index"  # the name for an index of dates that pandas saved without one
# The changes that an import also lists among its decisions.
DANGLING = "dangling keys read as NULL"
RESTORED_ROWS = "deleted rows restored from their events"
UNDATED = "rows without a time, placed last"


class Change(NamedTuple):
    """Something converted or dropped on the way in."""

    table: str
    column: str | None
    what: str
    count: int  # type: ignore[assignment]


class Skipped(NamedTuple):
    """A file, folder, view or table that was not read."""

    name: str
    what: str
    include: str | None = None  # the table name under which it can be asked for


class TextLayout(NamedTuple):
    """How the rows of a delimited file were found."""

    delimiter: str
    header: list[str]
    lines_above: int  # with the header


@dataclass
class SourceTable:
    """A table as it was read: its relation in the workspace, and what its source declares."""

    relation: str
    untyped: set[str] = field(default_factory=set)  # text that may spell numbers
    decimal: str | None = "."  # what to assume of 1.234 if nothing else tells
    primary_key: list[str] = field(default_factory=list)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    dates: set[str] = field(default_factory=set)  # declared as dates, however they are stored
    durations: set[str] = field(default_factory=set)  # which the relation shows as seconds
    date_like: dict[str, str] = field(default_factory=dict)  # text left unread, with an example
    number_like: dict[str, str] = field(default_factory=dict)  # likewise, with what is in the way
    with_empty_text: list[str] = field(default_factory=list)  # which may stand for NULL
    passed_over: dict[str, str] = field(default_factory=dict)  # dates that are no time, and why
    proposed: set[str] = field(default_factory=set)  # whose type the schema file left open
    proposed_markers: set[str] = field(default_factory=set)  # likewise, whose `nulls` it did
    stray_words: dict[str, list[str]] = field(default_factory=dict)  # among those, by column
    files: list[Path] = field(default_factory=list)  # that hold its rows, in their order
    pieces: list[str] = field(default_factory=list)  # their names, if each could be a table
    layout: TextLayout | None = None
    provenance: Provenance | None = None  # if it was filled


@dataclass
class Source:
    """The tables that were read, their schema, and what was changed or skipped on the way."""

    name: str
    space: Workspace
    schema: SchemaFile
    tables: dict[str, SourceTable] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    access: Access = OPEN
    # Whether a stray word among numbers is NULL. An audit or a filled copy keeps it as observed.
    drops_stray_words: bool = False

    def provenance(self) -> Provenance | None:
        """What any fills in its tables were made from. Call it once their times are settled."""
        return Provenance.of_all(
            table.provenance.in_table(self.schema.table(name).is_dated)
            for name, table in self.tables.items()
            if table.provenance
        )

    def note(self, table: str, column: str | None, what: str, count: int) -> None:
        """Record a change to `count` values or rows, unless there were none."""
        if count:
            self.changes.append(Change(table, column, what, int(count)))

    def forget_conversion(self, table: str, column: str) -> None:
        """Take back the note of a column's conversion, since it gets another type."""
        self.changes = [
            change
            for change in self.changes
            if change[:2] != (table, column) or "values converted to" not in change.what
        ]

    def wanted(
        self, names: Iterable[str], on_request: Mapping[str, Skipped] | None = None
    ) -> list[str]:
        """The tables to read, checked before any of them is read.

        Those `on_request` are read if the schema names them, and are otherwise listed as skipped.
        """
        names = list(names)
        on_request = on_request or {}
        for name in list(self.schema.tables):
            if self.schema.skip_absent and name not in (*names, *on_request):
                del self.schema.tables[name]
                continue
            require_known(name, [*names, *on_request], "table", "The schema file or --include")
        for name, entry in on_request.items():
            if name in self.schema.tables:
                names.append(name)
            else:
                self.skipped.append(entry._replace(include=name))
                self.note(name, None, f"{entry.what} left out", 1)
        kept = [name for name in names if not self.schema.table(name).ignore]
        for name in sorted(set(names) - set(kept)):
            self.skipped.append(Skipped(name, "ignored table"))
            self.note(name, None, "table left out", 1)
        check_limit("tables", len(kept), self.name)
        check_distinct(kept, self.name, "table")
        if not kept:
            offer = f" With --include, it can read: {listed(on_request)}." if on_request else ""
            raise InputError(f"{self.name} holds no table.{offer}")
        return kept


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, with as many underscores after it as set it apart from those `taken`."""
    while name.lower() in map(str.lower, taken):
        name += "_"
    return name


def check_distinct(names: Sequence[str], where: str, what: str) -> None:
    """Refuse `names` that repeat, in whatever letter case."""
    # DuckDB and some file systems ignore letter case, and would rename one of them silently.
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise InputError(f"{where} has {count} {what}s named {name!r}. Rename one of them.")


def check_columns(names: Sequence[str], where: str) -> None:
    """Refuse a table with too many columns, or with two of one name."""
    check_limit("columns", len(names), where)
    check_distinct(names, where, "column")
