"""Doing to a database what some breaks describe, and undoing what can be undone."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import is_number, to_numbers, to_strings
from rdl_pemix.data.tables import Database, Table, linked
from rdl_pemix.data.times import NEVER, null_mask
from rdl_pemix.missingness.feeds.breaks import Break
from rdl_pemix.missingness.feeds.search import repeats


def damaged(
    database: Database, breaks: Iterable[Break], asked: Mapping[str, np.ndarray], seed: int
) -> Database:
    """With the `breaks`, in cells and rows drawn at random. Every row keeps its number.

    `asked` has the rows, by table, that predictions are about. They stay, and get no copies.
    """
    rng = np.random.default_rng(seed)
    for each in breaks:
        table = database.tables[each.table]
        hit = each.covers(table) & (rng.random(len(table)) < each.share)
        if each.kind == "duplicates":
            if each.table not in asked:
                database = _with_copies(database, table, np.flatnonzero(hit))
        elif each.is_of_rows:
            if each.column:
                parents = database.link(each.table, each.column).parent_rows
                is_silent = rng.random(parents.max() + 2) < each.share
                hit = each.covers(table) & is_silent[parents]
            hit[asked.get(each.table, [])] = False
            database = _without_rows(database, {each.table: hit})
        elif each.kind == "unit":
            database = _scaled(database, each, each.factor)
        elif each.values is None:
            database = _without_cells(database, each, hit)
        else:
            database = _with_values(database, each, hit, rng)
    return database


def undone(
    database: Database,
    breaks: Sequence[Break],
    asked: Collection[str],
    columns: Mapping[str, list[Column]],
) -> Database:
    """Without copies of rows, in the usual units, and with NULL in place of false values.

    The tables that are `asked` about keep all rows. `columns` are those that a model reads.
    """
    for each in reversed(breaks):
        table = database.tables[each.table]
        if each.kind == "duplicates" and each.table not in asked:
            rows = table.time_order()
            rows = rows[each.covers(table)[rows]]
            is_copy = np.zeros(len(table), bool)
            is_copy[rows] = repeats(database, table, columns[each.table], rows, breaks)
            gone = {each.table: is_copy}
            for link in database.links:  # the lines of an order that was loaded twice
                if link.parent == each.table and link.child not in (each.table, *asked):
                    gone[link.child] = np.append(is_copy, False)[link.parent_rows]
            database = _without_rows(database, gone)
        elif each.kind == "unit":
            database = _scaled(database, each, 1 / each.factor)
        elif each.values is not None:
            cells, values = _alike(table, each)
            is_false = pc.is_in(cells, value_set=values).to_numpy(zero_copy_only=False)
            database = _without_cells(database, each, each.covers(table) & is_false)
    return database


def _scaled(database: Database, each: Break, factor: float) -> Database:
    table = database.tables[each.table]
    numbers = to_numbers(table.column(each.column or ""), each.name)
    numbers = np.where(each.covers(table), numbers * factor, numbers)
    return _with_cells(database, each, pa.array(numbers, from_pandas=True))


def _with_values(
    database: Database, each: Break, hit: np.ndarray, rng: np.random.Generator
) -> Database:
    cells, values = _alike(database.tables[each.table], each)
    drawn = values.take(rng.integers(len(values), size=len(cells)))
    is_hit = hit if each.kind == "stuck" and each.share == 1 else hit & ~null_mask(cells)
    return _with_cells(database, each, pc.if_else(is_hit, drawn, cells))


def _alike(table: Table, each: Break) -> tuple[pa.Array, pa.Array]:
    """The cells of a break's column and its false values, in one type."""
    assert each.values is not None
    cells = table.column(each.column or "")
    if cells.type == each.values.type:
        return cells, each.values
    if is_number(each.values.type):
        numbers = pa.array(to_numbers(cells, each.name), from_pandas=True)
        return numbers, each.values.cast(pa.float64())
    return to_strings(cells, each.name), to_strings(each.values, each.name)


def _with_cells(database: Database, each: Break, cells: pa.Array) -> Database:
    table = database.tables[each.table]
    data = table.data.set_column(table.data.column_names.index(each.column), each.column, cells)
    return Database(database.tables | {each.table: table.holding(data)}, database.links)


def _without_cells(database: Database, each: Break, hit: np.ndarray) -> Database:
    blanked = database.tables[each.table].without({each.column or "": hit})
    links = [
        replace(link, parent_rows=np.where(hit, -1, link.parent_rows))
        if (link.child, link.column) == (each.table, each.column)
        else link
        for link in database.links
    ]
    return Database(database.tables | {each.table: blanked}, links)


def _without_rows(database: Database, gone: Mapping[str, np.ndarray]) -> Database:
    """A row without a time is never seen, and a timeless one goes with its parent."""
    tables = {name: t if t.time is not None else replace(t) for name, t in database.tables.items()}
    for name, is_gone in gone.items():
        table = tables[name]
        if table.time is not None and table.spec.time_col:
            data = table.without({table.spec.time_col: is_gone}).data
            tables[name] = replace(table, data=data, time=np.where(is_gone, NEVER, table.time))
    return linked(tables, database.links)


def _with_copies(database: Database, table: Table, rows: np.ndarray) -> Database:
    assert table.time is not None
    every = np.append(np.arange(len(table)), rows)
    data = pa.concat_tables([table.data, table.data.take(rows)])
    keys = None if table.keys is None else table.keys.take(every)
    longer = replace(table, data=data, keys=keys, time=table.time[every])
    longer.known_from = table.time[every]
    links = [
        replace(link, parent_rows=link.parent_rows[every]) if link.child == table.name else link
        for link in database.links
    ]
    return Database(database.tables | {table.name: longer}, links)
