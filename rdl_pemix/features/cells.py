"""The cells of some rows, and of their parents, as named numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rdl_pemix.data.columns import (
    CALENDAR_FIELDS,
    Column,
    category_codes,
    date_fields,
    number_scores,
)
from rdl_pemix.data.kinds import to_strings
from rdl_pemix.data.tables import Database
from rdl_pemix.data.text import TextVectors
from rdl_pemix.data.visibility import dates_known_from, is_visible, visible_parents
from rdl_pemix.features.schema import Feature, Schema

_KINDS = ("numerical", "categorical", "timestamp", "text")  # tags are for networks alone


class Place(NamedTuple):
    """Where cells are read: in a row of `table`, which the example's foreign `key` may lead to."""

    table: str
    key: str | None = None


def places_around(schema: Schema, table: str) -> list[Place]:
    """A row of `table`, then each of its parents."""
    parents = (Place(parent, key) for child, key, parent in schema.links if child == table)
    return [Place(table), *parents]


def cell_features(schema: Schema, place: Place, role: str = "") -> list[Feature]:
    """The names of the columns that `CellReader.read` gives. `role` is put before each."""
    features = []
    for column in _columns(schema, place.table):
        parts = [""]
        if column.kind == "timestamp":
            parts = [f": {field}" for field in CALENDAR_FIELDS]
        elif column.kind == "text":
            parts = [f": text vector {i}" for i in range(column.dimensions)]
        name = " > ".join(filter(None, [role, place.key, f"{place.table}.{column.name}"]))
        features += [Feature(name=name + p, table=place.table, column=column.name) for p in parts]
    return features


def coded_columns(schema: Schema, place: Place) -> list[Column | None]:
    """For each of `cell_features`: its column if it holds a category's code, else None."""
    coded = {c.name: c for c in _columns(schema, place.table) if c.kind == "categorical"}
    return [coded.get(feature.column or "") for feature in cell_features(schema, place)]


def _columns(schema: Schema, table: str) -> Iterator[Column]:
    return (c for kind in _KINDS for c in schema.tables[table].columns if c.kind == kind)


class CellReader(NamedTuple):
    database: Database
    schema: Schema
    text_model: str | None

    def parents(self, child: str, key: str, rows: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        """The visible parent of each row of `child`, or -1."""
        link = next(x for x in self.database.links if (x.child, x.column) == (child, key))
        parents = np.append(link.parent_rows, -1)[rows]
        return visible_parents(self.database.tables[link.parent], parents, horizons)

    def read(self, name: str, rows: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        """[rows, features] float32 of one table. NULLs, and all of a row -1, are NaN."""
        table = self.database.tables[name]
        parts = [np.empty((len(rows), 0), np.float32)]
        distinct, slots = np.unique(rows, return_inverse=True)
        for column in _columns(self.schema, name):
            values = table.column(column.name).take(pa.array(distinct, mask=distinct < 0))
            cells = self._encode(column, values, f"{name}.{column.name}")[slots]
            if column.kind == "timestamp" and self.schema.hides_future_dates:
                known_from = np.append(dates_known_from(table, column.name), 0)[rows]
                cells[~is_visible(known_from, horizons)] = np.nan
            parts.append(cells)
        return np.concatenate(parts, 1)

    def _encode(self, column: Column, values: pa.Array, where: str) -> np.ndarray:
        if column.kind == "numerical":
            return number_scores(column, values, where)[:, None]
        if column.kind == "text":
            vectors = np.empty((len(values), column.dimensions), np.float32)
            texts = TextVectors(to_strings(values, where), self.text_model, column.dimensions)
            texts.read(np.arange(len(values)), vectors)
            return vectors
        if column.kind == "timestamp":
            codes = date_fields(column, values, where)
        else:
            codes = category_codes(column, values, where)[:, None]
        return np.where(codes < 0, np.nan, codes).astype(np.float32)
