"""A table's cells as PyTorch Frame's TensorFrame."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_frame import TensorFrame, stype
from torch_frame.data import MultiEmbeddingTensor, MultiNestedTensor, StatType

from rdl_pemix.data.columns import Column, calendar
from rdl_pemix.data.kinds import to_strings, to_tags
from rdl_pemix.data.tables import Table
from rdl_pemix.data.text import TextVectors
from rdl_pemix.data.times import null_mask
from rdl_pemix.mapped import is_large, new_array

_STYPES = {
    "numerical": stype.numerical,
    "categorical": stype.categorical,
    "multicategorical": stype.multicategorical,
    "timestamp": stype.timestamp,
    "text": stype.embedding,
}
_HOST = torch.device("cpu")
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


@dataclass(frozen=True)
class HostFrame:
    """A frame that stays in the host's memory with its text compact. Some rows of it are a
    TensorFrame on the `device`."""

    features: dict[stype, Any]  # but text
    texts: list[TextVectors]
    names: dict[stype, list[str]]
    device: torch.device

    def __getitem__(self, rows: Tensor) -> TensorFrame:
        rows = rows.cpu()
        features = {kind: values[rows] for kind, values in self.features.items()}
        if self.texts:
            offsets = torch.tensor([0, *(text.dimensions for text in self.texts)]).cumsum(0)
            vectors = np.empty((len(rows), int(offsets[-1])), np.float32)
            parts = np.split(vectors, offsets[1:-1].tolist(), 1)
            for text, part in zip(self.texts, parts, strict=True):
                text.read(rows.numpy(), part)
            cells = torch.from_numpy(vectors)
            features[stype.embedding] = MultiEmbeddingTensor(len(rows), len(parts), cells, offsets)
        return TensorFrame(features, self.names).to(self.device)


Frame: TypeAlias = TensorFrame | HostFrame  # either gives a TensorFrame for a tensor of rows


def make_frame(
    table: Table, columns: list[Column], text_model: str | None, device: torch.device = _HOST
) -> Frame:
    """Encode every row. A NULL is NaN in numbers and text, and -1 in codes and timestamps.

    The frame is whole on the `device`, unless its text is large or the device short of room.
    """
    features: dict[stype, Any] = {}
    texts: list[TextVectors] = []
    for kind, group in _by_stype(columns).items():
        inputs = [(c, table.column(c.name), f"{table.name}.{c.name}") for c in group]
        if kind == stype.embedding:
            texts = [
                TextVectors(to_strings(*rest), text_model, c.dimensions) for c, *rest in inputs
            ]
        elif kind == stype.multicategorical:
            features[kind] = _nest([_tags(*args) for args in inputs], len(table))
        else:
            encode = {
                stype.numerical: Column.scores,
                stype.categorical: Column.codes,
                stype.timestamp: Column.date_fields,
            }
            first = encode[kind](*inputs[0])
            stacked = new_array((len(table), len(group), *first.shape[1:]), first.dtype)
            for j, args in enumerate(inputs):
                stacked[:, j] = encode[kind](*args) if j else first
            features[kind] = torch.from_numpy(stacked)
    if not (features or texts):
        features = {stype.numerical: torch.ones(len(table), 1)}
    names = frame_schema(columns).names
    vectors = 4 * len(table) * sum(t.dimensions for t in texts)
    cells = sum((v if isinstance(v, Tensor) else v.values).nbytes for v in features.values())
    frame = HostFrame(features, texts, names, device)
    if is_large(vectors) or not _has_room(device, cells + vectors):
        return frame
    return frame[torch.arange(len(table))] if texts else TensorFrame(features, names).to(device)


def _has_room(device: torch.device, size: int) -> bool:
    """Frames leave half of a GPU to the graph and the batches."""
    if device.type != "cuda":
        return True
    free, total = torch.cuda.mem_get_info(device)
    return free - size >= total // 2


def without_dates(frame: TensorFrame, hidden: Tensor) -> TensorFrame:
    """A copy in which the marked cells, [rows, date columns], are NULL."""
    dates = frame.feat_dict[stype.timestamp].masked_fill(hidden.unsqueeze(2), -1)
    return TensorFrame(frame.feat_dict | {stype.timestamp: dates}, frame.col_names_dict)


def _tags(column: Column, values: pa.Array, where: str) -> tuple[np.ndarray, np.ndarray]:
    rows, tags = to_tags(values, where)
    nulls = np.flatnonzero(null_mask(values))
    codes = np.concatenate([column.codes(tags, where), np.full(len(nulls), -1)])
    return np.concatenate([rows, nulls]), codes


def _nest(columns: list[tuple[np.ndarray, np.ndarray]], rows: int) -> MultiNestedTensor:
    cells = np.concatenate([at * len(columns) + j for j, (at, _) in enumerate(columns)])
    codes = np.concatenate([codes for _, codes in columns])[np.argsort(cells, kind="stable")]
    offsets = np.append(0, np.bincount(cells, minlength=rows * len(columns)).cumsum())
    return MultiNestedTensor(rows, len(columns), torch.from_numpy(codes), torch.from_numpy(offsets))
