"""The mechanisms as a PyG transform."""

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from rdl_pemix.mechanisms.registry import check_mechanism, missing_mask


class InjectMissing(BaseTransform):
    """Sets some of `data.x` to NaN, and marks those entries in `data.injected_mask`."""

    def __init__(self, mechanism: str, rate: float, seed: int = 0) -> None:
        check_mechanism(mechanism, rate)
        self.mechanism, self.rate, self.seed = mechanism, rate, seed

    def forward(self, data: Data) -> Data:
        x, labels = data.x.detach().cpu(), None if data.y is None else data.y.cpu()
        mask = missing_mask(
            self.mechanism, x, data.edge_index.cpu(), self.rate, seed=self.seed, y=labels
        )
        data.injected_mask = torch.tensor(mask, device=data.x.device)
        data.x = torch.where(data.injected_mask, torch.nan, data.x)
        return data

    def __repr__(self) -> str:
        return f"InjectMissing({self.mechanism!r}, {self.rate}, seed={self.seed})"
