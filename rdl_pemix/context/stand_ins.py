"""Keeping from a model which rows will be deleted, since that is their future."""

from dataclasses import replace

import numpy as np

from rdl_pemix.data.tables import Database, Link, Table

_FEWEST_EXPECTED = 10


def with_stand_ins(database: Database) -> Database:
    """With the cells and parents of a kept row in each deleted one, in place of telltale NULLs."""
    donors = {name: _donors(t) for name, t in database.tables.items() if t.is_deleted.any()}
    if not donors:
        return database
    tables = dict(database.tables)
    for name, rows in donors.items():
        table = tables[name]
        data = table.data
        for column in set(table.feature_columns) - {table.spec.time_col or ""}:
            data = data.set_column(data.column_names.index(column), column, data[column].take(rows))
        tables[name] = table.holding(data)
    links = [
        replace(link, parent_rows=link.parent_rows[donors[link.child]])
        if link.child in donors
        else link
        for link in database.links
    ]
    return Database(tables, links)


def went_with_their_parents(database: Database, link: Link) -> bool:
    """Whether the children by a `link` were deleted too, so that having one shows a survivor."""
    is_deleted = database.tables[link.parent].is_deleted
    if not is_deleted.any():
        return False
    has_child = np.bincount(link.parent_rows + 1, minlength=len(is_deleted) + 1)[1:] > 0
    expected = has_child[~is_deleted].mean() * is_deleted.sum()
    return bool(expected >= _FEWEST_EXPECTED and not has_child[is_deleted].any())


def _donors(table: Table) -> np.ndarray:
    """The row that each takes its cells from. The kept rows give in turn, from the oldest on."""
    order = table.time_order()
    deleted = order[table.is_deleted[order]]
    kept = order[~table.is_deleted[order]]
    rows = np.arange(len(table))
    rows[deleted] = kept[np.arange(len(deleted)) * len(kept) // len(deleted)]
    return rows
