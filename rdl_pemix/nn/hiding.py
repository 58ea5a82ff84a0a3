"""Hiding observed cells at random, so that training sees more NULLs than the data have."""

import torch
from torch_frame import TensorFrame, stype
from torch_frame.data import MultiEmbeddingTensor


def hide_cells(frame: TensorFrame, rate: float) -> TensorFrame:
    """Numbers, categories and text become NULL, each cell with probability `rate`."""
    features = dict(frame.feat_dict)
    for kind in (stype.numerical, stype.categorical, stype.embedding):
        if (cells := features.get(kind)) is None:
            continue
        hidden = torch.rand(len(frame), cells.size(1), device=cells.device) < rate
        if kind == stype.embedding:
            wide = hidden.repeat_interleave(cells.offset.diff(), 1)
            values = cells.values.masked_fill(wide, torch.nan)
            features[kind] = MultiEmbeddingTensor(*hidden.shape, values, cells.offset)
        else:
            features[kind] = cells.masked_fill(hidden, torch.nan if kind == stype.numerical else -1)
    return TensorFrame(features, frame.col_names_dict)
