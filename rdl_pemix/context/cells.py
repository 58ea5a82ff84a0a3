"""Cells as a model reads them: standardised numbers, codes, calendar fields and text vectors."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from rdl_pemix.context.engine import CellReader, take_rows
from rdl_pemix.context.events import WholeColumn
from rdl_pemix.context.feature import PAST_LABELS, Feature
from rdl_pemix.context.schema import Schema
from rdl_pemix.data.columns import CALENDAR_FIELDS, DATE_PARTS, SPREAD, Column, flags
from rdl_pemix.data.kinds import to_strings
from rdl_pemix.data.paths import KeyPath, Step
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.text import TextVectors
from rdl_pemix.data.times import DAY, NEVER, to_seconds
from rdl_pemix.data.visibility import Queries, is_visible
from rdl_pemix.mapped import new_array

_KINDS = ("numerical", "categorical", "timestamp", "text")  # tags are for networks alone
_FULL_WEIGHT = 256
_HALF_WEIGHT_SPREAD = 0.2


def paths_around(schema: Schema, table: str) -> list[KeyPath]:
    """A row of `table`, then each of its parents."""
    row = KeyPath(table)
    steps = [
        Step("parent", parent, (key,)) for child, key, parent in schema.links if child == table
    ]
    return [row, *map(row.then, steps)]


def cell_features(schema: Schema, path: KeyPath) -> list[Feature]:
    """One for each number that the cells of the row at the end of `path` make."""
    features = []
    for kind in _KINDS:
        for column in (c for c in schema.tables[path.end].columns if c.kind == kind):
            dates = DATE_PARTS if column.in_advance else CALENDAR_FIELDS
            width = {"timestamp": len(dates), "text": column.dimensions}.get(kind)
            parts = [None] if width is None else range(width)
            features += [Feature(path, column.name, part=part) for part in parts]
    return features


class ScoredCells(CellReader):
    """The cells of a database under some fitted `columns`, by table.

    With `hides_future_dates`, a date is NULL until it has passed. `past_labels` are the cells of
    the table PAST_LABELS.
    """

    def __init__(
        self,
        database: Database,
        columns: Mapping[str, Sequence[Column]],
        hides_future_dates: bool = False,
        text_model: str | None = None,
        past_labels: np.ndarray | None = None,
    ) -> None:
        self._tables = database.tables
        self._columns = {(table, c.name): c for table in columns for c in columns[table]}
        self._hides_future_dates = hides_future_dates
        self._text_model = text_model
        self._past_labels = past_labels

    def columns(self, features: Sequence[Feature]) -> list[WholeColumn]:
        if features[0].table == PAST_LABELS:
            assert self._past_labels is not None
            return [WholeColumn(self._past_labels[:, feature.part]) for feature in features]
        table = self._tables[features[0].table]
        values = new_array((len(features), len(table)), np.float32)
        columns: list[WholeColumn] = []
        for column, parts in self._by_column(features):
            scores = column.scores(table.column(column.name), f"{table.name}.{column.name}")
            weights = _weights(table, column)
            for part in parts:
                cells = values[len(columns)]
                cells[:] = scores if part is None else flags(scores, part)
                columns.append(WholeColumn(cells, weights, column.amounts_of))
        return columns

    def at(self, features: Sequence[Feature], queries: Queries) -> np.ndarray:
        table = self._tables[features[0].table]
        distinct, slots = np.unique(queries.rows, return_inverse=True)
        blocks = []
        for column, parts in self._by_column(features):
            values = table.column(column.name).take(pa.array(distinct, mask=distinct < 0))
            encoded = self._encode(column, values, f"{table.name}.{column.name}")
            cells = encoded[slots]
            if column.in_advance:
                ahead = days_until(values, slots, queries.times)
                cells = np.column_stack([cells, ahead])
            if len(parts) < cells.shape[1]:
                cells = cells[:, [part or 0 for part in parts]]
            if column.kind == "timestamp" and self._hides_future_dates:
                known_from = take_rows(column.known_from(table), queries.rows)
                cells[~is_visible(known_from, queries.horizons)] = np.nan
            blocks.append(cells)
        return np.concatenate(blocks, 1)

    def _by_column(self, features: Sequence[Feature]) -> list[tuple[Column, list[int | None]]]:
        return [
            (self._columns[features[0].table, name or ""], [feature.part for feature in run])
            for name, run in groupby(features, lambda feature: feature.column)
        ]

    def _encode(self, column: Column, values: pa.Array, where: str) -> np.ndarray:
        """[cells, parts] float32."""
        if column.kind == "text":
            vectors = np.empty((len(values), column.dimensions), np.float32)
            texts = TextVectors(to_strings(values, where), self._text_model, column.dimensions)
            texts.read(np.arange(len(values)), vectors)
            return vectors
        if column.kind == "timestamp":
            fields = column.date_fields(values, where)
            return np.where(fields < 0, np.nan, fields).astype(np.float32)
        return column.scores(values, where)[:, None]


def days_until(dates: pa.Array, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """From each of the `times` to the date in its one of the `rows`, or NaN."""
    seconds = to_seconds(dates, "A date")[rows]
    return np.where(seconds == NEVER, np.nan, (seconds - times) / DAY).astype(np.float32)


def _weights(table: Table, column: Column) -> np.ndarray | None:
    """A fill counts for less the wider its spread, since it lies nearer the mean than the truth."""
    if column.name + SPREAD not in table.data.column_names:
        return None
    spreads = table.column(column.name + SPREAD).to_numpy()
    if not spreads.any():
        return None
    return np.ceil(_FULL_WEIGHT / (1 + (spreads / _HALF_WEIGHT_SPREAD) ** 2)).astype(np.int16)
