"""Writing tables by RelBench's rules: rows in time order, and keys that are row numbers."""

import keyword
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from rdl_pemix.database.importing.dating import FILE_ORDER, TIME, is_dated, time_key
from rdl_pemix.database.importing.keys import join_condition
from rdl_pemix.database.manifests import ORIGINAL, TableManifest
from rdl_pemix.database.sources.source import Source, check_distinct
from rdl_pemix.database.sql import literal, quote
from rdl_pemix.errors import InputError, warn

_ROW = quote("__row__")
_NANOSECOND_YEARS = "BETWEEN 1678 AND 2261"


class Writer:
    def __init__(self, source: Source, views: Mapping[str, str]) -> None:
        self.source, self.space = source, source.space
        self.file_names = {name: re.sub(r"[/\\\0]|^\.", "_", name) for name in views}
        check_distinct(list(self.file_names.values()), source.name, "table")
        self.numbered = {name: self._number(name, view) for name, view in views.items()}

    def _number(self, name: str, view: str) -> str:
        key = self.source.schema.table(name).primary_key
        order = ", ".join([f"{TIME} NULLS LAST", *(map(quote, key) if key else [FILE_ORDER])])
        query = f"SELECT *, row_number() OVER (ORDER BY {order}) - 1 AS {_ROW} FROM {view}"
        return self.space.create("TABLE", query)

    def write(self, name: str, folder: Path) -> tuple[TableManifest, int]:
        """Returns the table's manifest entry and its number of rows."""
        schema, relation = self.source.schema.table(name), self.numbered[name]
        names = [column for column in schema.columns if column not in schema.drop]
        if reserved := [column for column in names if column.endswith(ORIGINAL)]:
            raise InputError(
                f"{name}.{reserved[0]}: names that end in {ORIGINAL} are reserved for original "
                "ids. Rename the column, or drop it in the schema file."
            )
        columns = {column: f"c.{quote(column)}" for column in names}
        manifest, joins = TableManifest(fkeys={}), []
        for i, key in enumerate(schema.foreign_keys):
            column = key.columns[0]
            if len(key.columns) > 1 or column in (*manifest.fkeys, schema.time):
                column = _unused(f"{key.parent}_key", columns)
            parent = self.numbered[key.parent]
            condition = join_condition(self.space, relation, parent, key)
            self._count_links(name, key.columns, condition, parent)
            joins.append(
                f"LEFT JOIN (SELECT c.{_ROW} AS child, p.{_ROW} AS parent FROM {relation} c "
                f"JOIN {parent} p ON {condition}) k{i} ON k{i}.child = c.{_ROW}"
            )
            columns[column], manifest.fkeys[column] = f"k{i}.parent", self.file_names[key.parent]

        referred = any(
            key.parent == name
            for other in self.source.schema.tables.values()
            for key in other.foreign_keys
        )
        if schema.primary_key or referred:
            manifest.pkey = next(iter(schema.primary_key), "")
            if len(schema.primary_key) != 1 or manifest.pkey in (*manifest.fkeys, schema.time):
                manifest.pkey = _unused(f"{self.file_names[name]}_row", columns)
            columns = {manifest.pkey: "", **columns} | {manifest.pkey: f"c.{_ROW}"}
        if is_dated(schema):
            manifest.time_col, columns = self._with_time(name, columns)
        columns |= {column + ORIGINAL: f"c.{quote(column)}" for column in schema.primary_key}

        if self.file_names[name] != name:
            self.source.note(name, None, f"table renamed to {self.file_names[name]}", 1)
        selected = ", ".join(f"{value} AS {quote(column)}" for column, value in columns.items())
        file = literal(str(folder / f"{self.file_names[name]}.parquet"))
        query = f"SELECT {selected} FROM {relation} c {' '.join(joins)} ORDER BY c.{_ROW}"
        return manifest, self.space.value(f"COPY ({query}) TO {file} (FORMAT parquet)")

    def _count_links(self, name: str, columns: list[str], condition: str, parent: str) -> None:
        complete = " AND ".join(f"c.{quote(column)} IS NOT NULL" for column in columns)
        dangling, example = self.space.row(
            f"""SELECT count(*), min(c.{quote(columns[0])})::VARCHAR FROM {self.numbered[name]} c
                ANTI JOIN {parent} p ON {condition} WHERE {complete}"""
        )
        self.source.note(name, "+".join(columns), "dangling keys read as NULL", dangling)
        if dangling:
            warn(
                f"{name}.{'+'.join(columns)} names no parent row in {dangling:,} rows, such as "
                f"{example!r}. Those keys are NULL in the data set."
            )

    def _with_time(self, name: str, columns: dict[str, str]) -> tuple[str, dict[str, str]]:
        schema, relation = self.source.schema.table(name), self.numbered[name]
        origin, owner = schema, name
        while origin.time is None:
            owner = time_key(owner, origin).parent
            origin = self.source.schema.table(owner)
        # RelBench puts this name into a pandas query and into SQL, unquoted.
        column = re.sub(r"\W|^(?=\d)", "_", origin.time)
        column += "_" * keyword.iskeyword(column)
        column = _unused(column, [other for other in columns if other != schema.time])
        if schema.time and column != schema.time:
            self.source.note(name, schema.time, f"column renamed to {column}", 1)

        rows, dated, extreme = self.space.row(
            f"SELECT count(*), count({TIME}), count_if(year({TIME}) NOT {_NANOSECOND_YEARS}) "
            f"FROM {relation}"
        )
        if schema.time_from:
            self.source.note(name, column, f"times taken from {owner}", dated)
        if dated < rows:
            self.source.note(name, column, "rows without a time, placed last", rows - dated)
            warn(f"{name} has no time in {rows - dated:,} rows. No prediction will see those rows.")
        if extreme:
            warn(
                f"{name}.{column} is outside the years 1678 to 2261 in {extreme:,} rows, which "
                "stock RelBench misreads. If they stand for 'unknown', list them under nulls."
            )
        # Stock RelBench takes every time for nanoseconds.
        value = f"c.{TIME}" if extreme else f"c.{TIME}::TIMESTAMP_NS"
        renamed = {column if old == schema.time else old: sql for old, sql in columns.items()}
        return column, renamed | {column: value}


def _unused(name: str, taken: Collection[str]) -> str:
    while name.lower() in map(str.lower, taken):
        name += "_"
    return name
