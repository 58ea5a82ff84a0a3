"""A RelBench data set or a raw source, in the one form that an audit reads."""

from dataclasses import dataclass
from typing import Any

from rdl_pemix.access import Access
from rdl_pemix.data import sql
from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.files import on_disk
from rdl_pemix.data.manifests import ORIGINAL, RESTORED
from rdl_pemix.data.sql import Workspace, quote
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.sources import spellings
from rdl_pemix.sources.dating import dated_views, settle_split_dates
from rdl_pemix.sources.files import parquet_view
from rdl_pemix.sources.proposal import linked_views, propose_types
from rdl_pemix.sources.readers import open_source
from rdl_pemix.sources.schema_file import ForeignKey, SchemaFile, key_columns
from rdl_pemix.sources.source import TIME


@dataclass
class AuditedTable:
    """A table as a SQL relation, with its types, keys and time."""

    relation: str  # every row, with its time as one more column
    types: dict[str, str]
    primary_key: list[str]
    foreign_keys: list[ForeignKey]
    time_column: str | None
    dated: bool

    @property
    def features(self) -> list[str]:
        keys = key_columns(self.primary_key, self.foreign_keys)
        return [column for column in self.types if column not in keys]

    def is_null(self, column: str) -> str:
        """SQL for whether `column` of relation c is NULL or NaN."""
        cell = f"c.{quote(column)}"
        nan = f" OR isnan({cell})" if sql.is_float(self.types[column]) else ""
        return f"({cell} IS NULL{nan})"


@dataclass
class AuditInput:
    """The tables to audit, the workspace that holds them, and the validation and test cuts."""

    name: str
    space: Workspace
    tables: dict[str, AuditedTable]
    cuts: tuple[int, int] | None
    up_to_test_cut: bool  # as RelBench's get_db() shows a data set
    access: Access

    @property
    def in_scope(self) -> str:
        """SQL for the rows of relation c that the audit's counts cover."""
        if not (self.up_to_test_cut and self.cuts):
            return "true"
        return f"coalesce(c.{TIME} <= {moment(self.cuts[1])}, true)"


def moment(seconds: int) -> str:
    """SQL for the timestamp that many `seconds` after 1970."""
    return f"make_timestamp({seconds * 10**6}::BIGINT)"


def from_dataset(dataset: Dataset, space: Workspace) -> AuditInput:
    """The tables of a `dataset`, as views in `space`."""
    specs = dataset.manifest.tables
    tables = {}
    for place, (name, spec) in enumerate(specs.items()):
        view = parquet_view(space, on_disk(dataset.tables[name], space.folder / f"{place}.parquet"))
        types = {c: kind for c, kind in space.types(view).items() if not c.endswith(ORIGINAL)}
        types.pop(RESTORED, None)
        for column in filter(None, (spec.pkey, spec.time_col, *spec.fkeys)):
            require_known(column, types, "column", f"Table {name!r}")
        keys = []
        for column, parent in spec.fkeys.items():
            require_known(parent, specs, "table", f"The foreign key {name}.{column}")
            target = specs[parent].pkey
            if not target:
                raise InputError(f"{name}.{column} refers to {parent!r}, which has no pkey.")
            keys.append(ForeignKey(columns=[column], parent=parent, parent_columns=[target]))
        time = _time(f"{name}.{spec.time_col}", spec.time_col, types)
        relation = space.create("VIEW", f"SELECT *, {time} AS {TIME} FROM {view}")
        key = [spec.pkey] if spec.pkey else []
        tables[name] = AuditedTable(relation, types, key, keys, spec.time_col, bool(spec.time_col))
    dated = any(table.dated for table in tables.values())
    cuts = (dataset.val_time, dataset.test_time) if dated else None
    return AuditInput(dataset.manifest.name, space, tables, cuts, dated, dataset.access)


def from_source(location: Any, space: Workspace, schema: SchemaFile) -> AuditInput:
    """The source at `location`, with the types, NULLs, keys and times that an import gives it."""
    source = open_source(location, space, schema)
    propose_types(source, keep_all=True)
    views, _ = linked_views(source)
    dated = dated_views(source, views)

    tables = {}
    for name, view in views.items():
        table = schema.table(name)
        tables[name] = AuditedTable(
            dated[name],
            space.types(view),
            table.primary_key,
            table.foreign_keys,
            table.time,
            table.is_dated,
        )
    cuts = settle_split_dates(source, dated)
    return AuditInput(schema.name or source.name, space, tables, cuts, False, source.access)


def _time(where: str, column: str | None, types: dict[str, str]) -> str:
    if column is None:
        return "NULL::TIMESTAMP"
    if types[column] == "VARCHAR":
        return spellings.timestamp(quote(column), None)
    if not sql.is_datetime(types[column]):
        raise InputError(f"The time column {where} has type {types[column]}. Store a timestamp.")
    return f"{quote(column)}::TIMESTAMP"
