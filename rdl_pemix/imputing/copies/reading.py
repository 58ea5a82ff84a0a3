"""A source's tables in memory: typed, linked and dated as by `import`, but in their own order."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.database.columns import Kind, is_number
from rdl_pemix.database.importing.conversions import is_real_date
from rdl_pemix.database.importing.dating import dated_views, settle_split_dates, time_key
from rdl_pemix.database.importing.keys import join_condition
from rdl_pemix.database.importing.proposal import linked_views, propose_types
from rdl_pemix.database.manifests import TableManifest
from rdl_pemix.database.schema_file import ForeignKey, Schema, key_columns
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import literals, quote
from rdl_pemix.database.tables import Database, Link, Table, linked, plain
from rdl_pemix.database.times import NEVER, to_seconds
from rdl_pemix.errors import DataWarning

_ROW = quote("__row__")
_MAY_MEAN_ZERO = ("None", "none", "-", "--", "\u2013", "\u2014")


def read_tables(source: Source, past_only: bool) -> tuple[Database, int | None]:
    """The tables of `source`, and the time from which `import` would validate, if any has a time.

    Completes the source's schema. Keys keep their values, and need not be unique.
    """
    propose_types(source)
    views = linked_views(source)[0]
    with warnings.catch_warnings():
        if not past_only:  # they say what a forecast would see
            warnings.simplefilter("ignore", DataWarning)
        cuts = settle_split_dates(source, dated_views(source, views))
    numbered = {
        name: source.space.create("TABLE", f"SELECT *, row_number() OVER () - 1 AS {_ROW} FROM {v}")
        for name, v in views.items()
    }
    tables = {name: _read(source, name, relation) for name, relation in numbered.items()}
    links: dict[tuple[str, str], Link] = {}
    for name, table in tables.items():
        for key in source.schema.table(name).foreign_keys:
            rows = _parent_rows(source, numbered, name, key, len(table))
            title = "+".join(key.columns)
            links.setdefault((name, title), Link(name, title, key.parent, rows))

    def time_of(name: str) -> np.ndarray | None:
        if not (schema := source.schema.table(name)).time_from:
            return tables[name].time
        link = links[name, "+".join(time_key(name, schema).columns)]
        inherited = time_of(link.parent)
        return None if inherited is None else np.append(inherited, NEVER)[link.parent_rows]

    for name, table in tables.items():
        table.time = time_of(name)
    return linked(tables, list(links.values())), cuts[0] if cuts else None


def _read(source: Source, name: str, relation: str) -> Table:
    schema, time = source.schema.table(name), None
    data = source.space.arrow(f"SELECT * EXCLUDE ({_ROW}) FROM {relation}")
    if name in source.tables:
        data = _with_observed(source, name, data)
    if schema.time:
        cell = quote(schema.time)
        real = source.space.arrow(f"SELECT if({is_real_date(cell)}, {cell}, NULL) FROM {relation}")
        time = to_seconds(plain(real.column(0)), f"{name}.{schema.time}")
    key = schema.primary_key[0] if len(schema.primary_key) == 1 else None
    foreign = dict.fromkeys(key_columns([], schema.foreign_keys), "")
    spec = TableManifest(pkey=key, time_col=schema.time, fkeys=foreign)
    return Table(name, data, spec, plain(data[key]) if key else None, time)


def _with_observed(source: Source, name: str, data: pa.Table) -> pa.Table:
    """An import reads infinities, and words like None among numbers, as NULL. They are observed
    cells, and so become infinite here: neither evidence, nor to be filled."""
    words = words_for_none(source, name)
    numbers = [f.name for f in data.schema if is_number(f.type) and data[f.name].null_count]
    tests = [
        f"isinf(TRY_CAST({text} AS DOUBLE)) OR {text} IN ({literals(words.get(column, ['inf']))})"
        for column in numbers
        for text in [f"{quote(column)}::VARCHAR"]
    ]
    if not tests:
        return data
    masks = source.space.arrow(f"SELECT {', '.join(tests)} FROM {source.tables[name].relation}")
    for column, observed in zip(numbers, masks.columns, strict=True):
        if pc.any(observed).as_py():
            floats = data[column].cast(pa.float64(), safe=False)
            kept = pc.if_else(observed.fill_null(False), np.inf, floats)
            data = data.set_column(data.column_names.index(column), column, kept)
    return data


def words_for_none(source: Source, name: str) -> dict[str, list[str]]:
    """The markers that were proposed for each column of a table, and that may as well mean zero."""
    table = source.tables[name]
    return {
        column: words
        for column, spec in source.schema.table(name).columns.items()
        if column in table.proposed_markers and spec.type in ("integer", "number")
        if (words := [word for word in spec.nulls or () if word in _MAY_MEAN_ZERO])
    }


def _parent_rows(
    source: Source, views: dict[str, str], name: str, key: ForeignKey, size: int
) -> np.ndarray:
    child, parent = views[name], views[key.parent]
    pairs = source.space.connection.execute(
        f"SELECT c.{_ROW} AS child, min(p.{_ROW}) AS parent FROM {child} c JOIN {parent} p "
        f"ON {join_condition(source.space, child, parent, key)} GROUP BY 1"
    ).fetchnumpy()
    rows = np.full(size, -1)
    rows[pairs["child"]] = pairs["parent"]
    return rows


def declared_kinds(schema: Schema) -> dict[str, dict[str, Kind]]:
    """For each table, the columns that a completed `schema` calls categories."""
    return {
        name: {c: "categorical" for c, spec in table.columns.items() if spec.type == "category"}
        for name, table in schema.tables.items()
    }
