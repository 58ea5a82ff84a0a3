"""A source's tables in memory: typed, linked and dated as by `import`, but in their own order."""

import warnings

import numpy as np

from rdl_pemix.database.columns import Kind
from rdl_pemix.database.importing.dating import TIME, dated_views, settle_split_dates
from rdl_pemix.database.importing.keys import join_condition
from rdl_pemix.database.importing.proposal import linked_views, propose_types
from rdl_pemix.database.manifests import TableManifest
from rdl_pemix.database.schema_file import ForeignKey, Schema, key_columns
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import quote
from rdl_pemix.database.tables import Database, Link, Table, linked, plain
from rdl_pemix.database.times import to_seconds
from rdl_pemix.errors import DataWarning

_ROW = quote("__row__")


def read_tables(source: Source, past_only: bool) -> tuple[Database, int | None]:
    """The tables of `source`, and the time from which `import` would validate, if any has a time.

    Completes the source's schema. Keys keep their values, and need not be unique.
    """
    space = source.space
    propose_types(source)
    numbered = {
        name: space.create("TABLE", f"SELECT *, row_number() OVER () - 1 AS {_ROW} FROM {view}")
        for name, view in linked_views(source)[0].items()
    }
    with warnings.catch_warnings():
        if not past_only:  # they say what a forecast would see
            warnings.simplefilter("ignore", DataWarning)
        dated = dated_views(source, numbered)
    tables, links = {}, []
    for name, view in dated.items():
        schema = source.schema.table(name)
        columns = [c for c, spec in schema.columns.items() if spec.type and c not in schema.drop]
        selected = ", ".join([*map(quote, columns), TIME])
        once = f"QUALIFY row_number() OVER (PARTITION BY {_ROW} ORDER BY {TIME}) = 1"
        query = f"SELECT {selected} FROM {view} {once * bool(schema.time_from)} ORDER BY {_ROW}"
        data = space.connection.execute(query).to_arrow_table()
        time = to_seconds(plain(data.column(len(columns))), name) if schema.is_dated else None
        keys = dict.fromkeys(key_columns([], schema.foreign_keys), "")
        key = schema.primary_key[0] if len(schema.primary_key) == 1 else None
        spec = TableManifest(pkey=key, time_col=schema.time, fkeys=keys)
        data = data.select(range(len(columns)))
        tables[name] = Table(name, data, spec, plain(data[key]) if key else None, time)
        named = {"+".join(key.columns): key for key in reversed(schema.foreign_keys)}
        for title, foreign in reversed(named.items()):
            rows = _parent_rows(source, numbered, name, foreign, len(data))
            links.append(Link(name, title, foreign.parent, rows))
    cuts = settle_split_dates(source, dated)
    return linked(tables, links), cuts[0] if cuts else None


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
