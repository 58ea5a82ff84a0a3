"""What each method puts in place of a table model's stock encoder, and how that is fitted."""

import torch
from torch import Tensor
from torch_frame import TensorFrame
from torch_frame.nn import StypeWiseFeatureEncoder

from rdl_pemix.nn.em import fit_em
from rdl_pemix.nn.encoders import (
    IndicatorEncoder,
    LostColumnEncoder,
    MeanFillEncoder,
    MixtureEncoder,
)
from rdl_pemix.relational.settings import Settings

_EM_ROWS = 8192
_PLAIN_ENCODERS = {
    "rdl-stock": LostColumnEncoder,
    "rdl": MeanFillEncoder,
    "rdl-mim": IndicatorEncoder,
}


def uses_positions(method: str) -> bool:
    return method == "rdl-pemix"


def loses_columns(method: str) -> bool:
    return method == "rdl-stock"


def make_encoder(
    method: str, stock: StypeWiseFeatureEncoder, settings: Settings
) -> MeanFillEncoder:
    if method in _PLAIN_ENCODERS:
        return _PLAIN_ENCODERS[method](stock)
    positions = settings.positions if uses_positions(method) else 0
    return MixtureEncoder(stock, settings.components, positions)


def em_sample(rows: int) -> Tensor:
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
