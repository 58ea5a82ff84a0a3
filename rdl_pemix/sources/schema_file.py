"""The editable schema file. Whatever it leaves out is proposed from the data."""

from collections.abc import Collection, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import yaml
from pydantic import BeforeValidator, Field, NonNegativeInt

from rdl_pemix.data.manifests import read_yaml
from rdl_pemix.storage import Strict, validated

ColumnType = Literal[
    "integer", "number", "boolean", "timestamp", "string", "category", "text", "tags"
]
SchemaLike: TypeAlias = str | Path | Mapping[str, Any] | None

DATING = {"time", "time_from", "undated"}  # the fields of a table that say how it is dated

_SPLIT_DATES = ("val_timestamp", "test_timestamp")
_HOW_TO_READ = {
    "delimiter",
    "quote",
    "escape",
    "skip_lines",
    "visible_rows_only",
    "restore_deleted",
}
_HEADER = """\
# Edit this file, and pass it back with: rdl-pemix import SOURCE --schema FILE --out DATASET
# Anything that you delete is proposed again. To switch a key or time off, set it to null.
#
# entities: new tables, each made of the ids in some TABLE.COLUMN
# time: the column that says when a row became known
# time_from: a foreign-key column, whose parent's time the row takes instead
# undated: with neither, a row is known from its first_event, or is left_out of forecasts
# drop: columns to leave out; `ignore: true` leaves out a whole table
# type: integer, number, boolean, timestamp, string, category, text or tags
# nulls: values to read as NULL, in quotes
# format: dmy, mdy, unix_s, unix_ms, unix_us, unix_ns, julian, excel, month, quarter, week, or a
#   pattern like '%Y%m%d'
# timezone: of times that give no offset, such as Europe/Paris; by default UTC
"""


def _as_list(names: Any) -> Any:
    if names is None:
        return []
    return [names] if isinstance(names, str) else names


Names = Annotated[list[str], BeforeValidator(_as_list)]


class ColumnSchema(Strict):
    """A column's type, and how its values are spelt."""

    type: ColumnType | None = None
    nulls: Names | None = None
    format: str | None = None
    timezone: str | None = None
    decimal: Literal[".", ","] | None = None
    unit: str | None = Field(default=None, min_length=1)  # such as $, beside each number
    separator: str | None = Field(default=None, min_length=1)


class ForeignKey(Strict):
    """Columns that name a row of the table `parent`."""

    columns: Names = Field(min_length=1)
    parent: str
    parent_columns: Names = []  # by default the parent's primary key


class TableSchema(Strict):
    """A table's layout in its file, its keys, its time and its columns."""

    ignore: bool = False
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    quote: Literal['"', "'", ""] | None = None
    escape: Literal['"', "'", "\\"] | None = None
    skip_lines: NonNegativeInt | None = None
    visible_rows_only: bool | None = None  # accepts what Postgres' row security lets through
    restore_deleted: bool | None = None  # false leaves out the rows that only events still name
    primary_key: Names = []
    foreign_keys: Annotated[list[ForeignKey], BeforeValidator(lambda v: v or [])] = []
    time: str | None = None
    time_from: str | None = None
    undated: Literal["first_event", "left_out"] | None = None  # heeded only without those two
    drop: Names = []
    columns: dict[
        str,
        Annotated[
            ColumnSchema, BeforeValidator(lambda v: {"type": v} if isinstance(v, str) else v)
        ],
    ] = {}

    @property
    def is_dated(self) -> bool:
        return bool(self.time or self.time_from or self.undated == "first_event")

    def gives(self, *fields: str) -> bool:
        """Whether any of the `fields` was set, if only to null."""
        return bool(self.model_fields_set.intersection(fields))


class SchemaFile(Strict):
    """The schemas of all tables, and the settings that they share."""

    format_version: Literal[1] = 1
    name: str | None = None
    val_timestamp: str | datetime | date | None = None
    test_timestamp: str | datetime | date | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    nulls: Names = []  # markers for every column
    entities: dict[str, Names] = {}  # a new table, and each TABLE.COLUMN that holds its ids
    tables: dict[str, TableSchema] = {}
    skip_absent: bool = False  # whether tables and columns that the source lacks are passed over

    def table(self, name: str) -> TableSchema:
        """The schema of the table `name`. An empty one is added if there is none."""
        return self.tables.setdefault(name, TableSchema())

    def open_split_dates(self) -> list[str]:
        """The names of the split dates that are not set."""
        return [field for field in _SPLIT_DATES if not getattr(self, field)]


def for_later_exports(path: Path) -> dict[str, Any]:
    """The content of a schema file that `write_schema` wrote, as a model keeps it."""
    content = yaml.safe_load(path.read_bytes())
    kept = {name: value for name, value in content.items() if name not in ("name", *_SPLIT_DATES)}
    return kept | {"skip_absent": True}


def read_schema(content: SchemaLike, **options: str | None) -> SchemaFile:
    """A schema file or its `content` as a dict, if any, with command-line options laid over it."""
    if isinstance(content, Mapping):
        schema = validated(SchemaFile, content, "schema")
    else:
        schema = read_yaml(Path(content).expanduser(), SchemaFile) if content else SchemaFile()
    given = {name: value for name, value in options.items() if value is not None}
    return validated(SchemaFile, schema.model_dump(exclude_unset=True) | given, "Options")


def key_columns(primary_key: list[str], foreign_keys: list[ForeignKey]) -> set[str]:
    """All columns that are part of any of these keys."""
    return {*primary_key, *(column for key in foreign_keys for column in key.columns)}


def write_schema(path: Path, schema: SchemaFile, proposed_dates: Collection[str]) -> None:
    """Write a completed `schema` as YAML for a user to edit.

    The split dates named in `proposed_dates` are comments, so that the next import proposes anew.
    """
    content = {"format_version": 1, **schema.model_dump(mode="json", exclude_defaults=True)}
    dates = [f"# {field}: {content.pop(field)}\n" for field in proposed_dates if field in content]
    if dates:
        dates.insert(0, "#\n# Proposed afresh by each import. To fix a date, uncomment it.\n")
    for name, table in schema.tables.items():
        if name in schema.entities:
            del content["tables"][name]
            continue
        if table.ignore:
            content["tables"][name] = {"ignore": True}
            continue
        columns = content["tables"][name].get("columns", {})
        content["tables"][name] = {
            **table.model_dump(include=_HOW_TO_READ, exclude_none=True),
            "primary_key": table.primary_key,
            "foreign_keys": [
                _Line(k.model_dump(exclude_defaults=True)) for k in table.foreign_keys
            ],
            **(table.model_dump(include=DATING, exclude_none=True) or {"time": None}),
            "drop": table.drop,
            "columns": {
                column: spec["type"] if list(spec) == ["type"] else _Line(spec)
                for column, spec in columns.items()
            },
        }
    text = yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=200)
    path.write_text("".join([_HEADER, *dates, text]), encoding="utf-8")


class _Line(dict[str, Any]):
    """A mapping that is written on one line."""


class _Dumper(yaml.SafeDumper):
    def represent_line(self, data: _Line | list[Any]) -> yaml.Node:
        if isinstance(data, _Line):
            return self.represent_mapping("tag:yaml.org,2002:map", data, flow_style=True)
        flat = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=flat)


_Dumper.add_representer(_Line, _Dumper.represent_line)
_Dumper.add_representer(list, _Dumper.represent_line)
