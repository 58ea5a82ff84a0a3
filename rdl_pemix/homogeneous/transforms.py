"""The mechanisms as a PyG transform."""

from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from rdl_pemix.errors import InputError
from rdl_pemix.missingness.mechanisms import check_mechanism, missing_mask


class InjectMissing(BaseTransform):
    """Sets some of `data.x` to NaN, and marks those entries in `data.injected_mask`."""

    def __init__(self, mechanism: str, rate: float, seed: int = 0, **options: Any) -> None:
        """`options` are `strength`, `hops` and `hidden_edges`, as in `missing_mask`."""
        check_mechanism(mechanism, rate)
        self.mechanism = mechanism
        self.rate = rate
        self.seed = seed
        self.options = options

    def forward(self, data: Data) -> Data:
        if data.x is None or data.edge_index is None:
            raise InputError("InjectMissing needs a Data object with x and edge_index.")
        x = data.x.detach().cpu()
        labels = None if data.y is None else data.y.cpu()
        mask = missing_mask(
            self.mechanism,
            x,
            data.edge_index.cpu(),
            self.rate,
            seed=self.seed,
            y=labels,
            **self.options,
        )
        data.injected_mask = torch.tensor(mask, device=data.x.device)
        data.x = torch.where(data.injected_mask, torch.nan, data.x)
        return data

    def __repr__(self) -> str:
        return f"InjectMissing({self.mechanism!r}, {self.rate}, seed={self.seed})"
