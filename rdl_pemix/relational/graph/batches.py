"""Examples as the tensors that a network reads."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from rdl_pemix.relational.inputs import Inputs


@dataclass(frozen=True)
class Batch:
    rows: Tensor
    times: Tensor
    horizons: Tensor  # only rows known before these are visible
    unborn: Tensor  # the entity's own row is dated later, and must not be read
    aggregates: Tensor  # [examples, features]
    items: Tensor  # [examples, candidates] of a recommendation, padded with -1
    pairs: Tensor  # [examples, candidates, features]

    @classmethod
    def of(cls, inputs: Inputs, lose_columns: bool = False) -> Self:
        arrays = *inputs.asked, inputs.unborn, inputs.aggregates(lose_columns), *inputs.candidates()
        return cls(*map(torch.from_numpy, arrays))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(*(part[index] for part in vars(self).values()))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(part.to(device) for part in vars(self).values()))
