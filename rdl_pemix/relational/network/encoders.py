"""What takes the place of a table model's stock encoder, and how that is fitted."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_frame import TensorFrame
from torch_frame.nn import StypeWiseFeatureEncoder

from rdl_pemix.errors import InputError
from rdl_pemix.nn.em import fit_em
from rdl_pemix.nn.encoders import (
    IndicatorEncoder,
    LostColumnEncoder,
    MeanFillEncoder,
    MixtureEncoder,
)
from rdl_pemix.relational.settings import NetworkSettings

Encoder = str | Callable[[int, int], nn.Module]  # a name, or a module from columns and channels

_EM_ROWS = 8192
_NAMED: dict[str, Callable[[StypeWiseFeatureEncoder, NetworkSettings], MeanFillEncoder]] = {
    "stock": lambda stock, _: LostColumnEncoder(stock),
    "mean": lambda stock, _: MeanFillEncoder(stock),
    "mim": lambda stock, _: IndicatorEncoder(stock),
    "gmm": lambda stock, settings: MixtureEncoder(stock, settings.components, 0),
    "pemix": lambda stock, settings: MixtureEncoder(stock, settings.components, settings.positions),
}


class OwnEncoder(MeanFillEncoder):
    """A user's module, which may change any of the mean-filled tokens."""

    def __init__(
        self, stock: StypeWiseFeatureEncoder, make: Callable[[int, int], nn.Module]
    ) -> None:
        super().__init__(stock)
        self.own = make(sum(map(len, self.columns.values())), self.channels)

    def forward(self, tf: TensorFrame) -> tuple[Tensor, list[str]]:
        cells = self.cells(tf)
        tokens, names = self.tokens(cells)  # [rows, columns, channels]
        changed = self.own(tokens, torch.cat(list(cells.nulls.values()), 1))
        if getattr(changed, "shape", None) != tokens.shape:
            raise InputError(
                f"{type(self.own).__name__} must return tokens of the shape that it is given, "
                "[rows, columns, channels]."
            )
        return changed, names


def make_encoder(
    encoder: Encoder, stock: StypeWiseFeatureEncoder, settings: NetworkSettings
) -> MeanFillEncoder:
    """The encoder for one table, around its `stock` one."""
    return (
        _NAMED[encoder](stock, settings) if isinstance(encoder, str) else OwnEncoder(stock, encoder)
    )


def em_sample(rows: int) -> Tensor:
    """The places, among that many rows, of those that EM reads."""
    count = min(rows, _EM_ROWS)
    return torch.arange(count) * rows // max(count, 1)


def fit_encoder(encoder: MeanFillEncoder, known: TensorFrame) -> None:
    """Initialise an encoder from the rows known before the cut, oldest first, on the CPU."""
    if isinstance(encoder, LostColumnEncoder):
        encoder.lose_incomplete_columns(known)
    if isinstance(encoder, MixtureEncoder):
        sample = em_sample(len(known))
        numbers, codes = encoder.evidence(known)
        fit_em(encoder.mixture, numbers[sample], codes[sample])
