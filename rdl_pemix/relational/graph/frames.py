"""A table's cells as PyTorch Frame's TensorFrame."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_frame import TensorFrame, stype
from torch_frame.data import MultiEmbeddingTensor, MultiNestedTensor, StatType

from rdl_pemix.context.columns import (
    Column,
    calendar,
    category_codes,
    date_fields,
    embed,
    number_scores,
)
from rdl_pemix.context.mapped import new_array
from rdl_pemix.database.columns import to_strings, to_tags
from rdl_pemix.database.tables import Table
from rdl_pemix.database.times import null_mask

_STYPES = {
    "numerical": stype.numerical,
    "categorical": stype.categorical,
    "multicategorical": stype.multicategorical,
    "timestamp": stype.timestamp,
    "text": stype.embedding,
}
_CONSTANT = "__constant__"  # stands in for the features of a table that has none


class FrameSchema(NamedTuple):
    """What PyTorch Frame's models are built from."""

    names: dict[stype, list[str]]
    statistics: dict[str, dict[StatType, Any]]


def _by_stype(columns: list[Column]) -> dict[stype, list[Column]]:
    groups = {_STYPES[kind]: [c for c in columns if c.kind == kind] for kind in _STYPES}
    return {kind: group for kind, group in groups.items() if group}


def frame_schema(columns: list[Column]) -> FrameSchema:
    """The names and statistics of the frames that `make_frame` gives for these columns."""
    groups = _by_stype(columns) or {stype.numerical: [Column(name=_CONSTANT, kind="numerical")]}
    statistics = {}
    for column in (column for group in groups.values() for column in group):
        codes = list(range(len(column.vocabulary) + 1))
        statistics[column.name] = {
            StatType.MEAN: 0.0,  # frames hold numbers that are already standardised
            StatType.STD: 1.0,
            StatType.COUNT: (codes, codes),
            StatType.MULTI_COUNT: (codes, codes),
            StatType.YEAR_RANGE: [column.first_year, column.first_year],
            StatType.MEDIAN_TIME: torch.from_numpy(calendar(np.array([column.median_time]))[0]),
            StatType.EMB_DIM: column.dimensions,
        }
    names = {kind: [column.name for column in group] for kind, group in groups.items()}
    return FrameSchema(names, statistics)


def make_frame(table: Table, columns: list[Column], text_model: str | None) -> TensorFrame:
    """Encode every row. A NULL is NaN in numbers and text, and -1 in codes and timestamps."""
    features: dict[stype, Any] = {}
    for kind, group in _by_stype(columns).items():
        inputs = [(c, table.column(c.name), f"{table.name}.{c.name}") for c in group]
        if kind == stype.embedding:
            offsets = torch.tensor([0, *(column.dimensions for column in group)]).cumsum(0)
            vectors = new_array((len(table), int(offsets[-1])), np.float32)
            for (_, values, where), part in zip(
                inputs, np.split(vectors, offsets[1:-1].tolist(), 1), strict=True
            ):
                embed(to_strings(values, where), text_model, part)
            cells = torch.from_numpy(vectors)
            features[kind] = MultiEmbeddingTensor(len(table), len(group), cells, offsets)
        elif kind == stype.multicategorical:
            features[kind] = _nest([_tags(*args) for args in inputs], len(table))
        else:
            encode = {
                stype.numerical: number_scores,
                stype.categorical: category_codes,
                stype.timestamp: date_fields,
            }
            first = encode[kind](*inputs[0])
            stacked = new_array((len(table), len(group), *first.shape[1:]), first.dtype)
            for j, args in enumerate(inputs):
                stacked[:, j] = encode[kind](*args) if j else first
            features[kind] = torch.from_numpy(stacked)
    features = features or {stype.numerical: torch.ones(len(table), 1)}
    return TensorFrame(features, frame_schema(columns).names)


def without_dates(frame: TensorFrame, hidden: Tensor) -> TensorFrame:
    """A copy in which the marked cells, [rows, date columns], are NULL."""
    dates = frame.feat_dict[stype.timestamp].masked_fill(hidden.unsqueeze(2), -1)
    return TensorFrame(frame.feat_dict | {stype.timestamp: dates}, frame.col_names_dict)


def _tags(column: Column, values: pa.Array, where: str) -> tuple[np.ndarray, np.ndarray]:
    rows, tags = to_tags(values, where)
    nulls = np.flatnonzero(null_mask(values))
    codes = np.concatenate([category_codes(column, tags, where), np.full(len(nulls), -1)])
    return np.concatenate([rows, nulls]), codes


def _nest(columns: list[tuple[np.ndarray, np.ndarray]], rows: int) -> MultiNestedTensor:
    cells = np.concatenate([at * len(columns) + j for j, (at, _) in enumerate(columns)])
    codes = np.concatenate([codes for _, codes in columns])[np.argsort(cells, kind="stable")]
    offsets = np.append(0, np.bincount(cells, minlength=rows * len(columns)).cumsum())
    return MultiNestedTensor(rows, len(columns), torch.from_numpy(codes), torch.from_numpy(offsets))
