"""The mechanisms as a PyG transform."""

from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from rdl_pemix.errors import InputError
from rdl_pemix.missingness.mechanisms import check_mechanism, missing_mask


class InjectMissing(BaseTransform):
    """A PyG transform that sets some of `data.x` to NaN, by a missingness mechanism.

    It marks those entries in `data.injected_mask`. A mechanism that needs labels reads `data.y`.

    Args:
        mechanism: One of `missing_mask`, such as "u-mcar" or "rt".
        rate: The share of entries to remove, from 0 to 1.
        seed: One seed gives one mask, in every call.
        **options: `strength`, `hops` and `hidden_edges`, as in `missing_mask`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> import rdl_pemix
        >>> path = Data(x=torch.ones(4, 3), edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]))
        >>> data = rdl_pemix.InjectMissing("rt", 0.5)(path)
        >>> int(data.x.isnan().sum()), int(data.injected_mask.sum())
        (6, 6)
    """

    def __init__(self, mechanism: str, rate: float, seed: int = 0, **options: Any) -> None:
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
