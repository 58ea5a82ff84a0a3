"""Table-level encoders that differ only in the token of a NULL cell.

Each wraps a table model's stock encoder, whose weights still make every token. A NULL cell is
first filled with a harmless value, and then a method may add a linear `Term` to its token.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_frame import TensorFrame, stype
from torch_frame.data import MultiEmbeddingTensor, StatType
from torch_frame.nn import FeatureEncoder, StypeWiseFeatureEncoder

from rdl_pemix.data.columns import MAX_DEVIATIONS
from rdl_pemix.nn.mixture import Mixture

MIN_VARIANCE = 0.01
_POSITION = "__position__"


class Term(NamedTuple):
    """Adds `weights[i, j] @ vectors[j]` to the token of row i and column j."""

    weights: Tensor  # [rows, columns, rank]
    vectors: Tensor  # [columns, rank, channels]


@dataclass
class Cells:
    """A frame's cells by type, all safe to multiply. Numbers are standardised."""

    values: dict[stype, Any] = field(default_factory=dict)
    nulls: dict[stype, Tensor] = field(default_factory=dict)  # [rows, columns]
    terms: dict[stype, Term] = field(default_factory=dict)
    posterior: tuple[Tensor, Tensor] | None = None  # incomplete rows, and their responsibilities


def with_positions(frame: TensorFrame, positions: Tensor) -> TensorFrame:
    """Append positions to the numerical columns. They steer the mixture and yield no token."""
    names = [f"{_POSITION}{i}" for i in range(positions.size(1))]
    features = dict(frame.feat_dict)
    columns = dict(frame.col_names_dict)
    real = [name for name in columns.get(stype.numerical, []) if not name.startswith(_POSITION)]
    if real:
        positions = torch.cat([features[stype.numerical][:, : len(real)], positions], 1)
    features[stype.numerical] = positions
    columns[stype.numerical] = real + names
    return TensorFrame(features, columns, frame.y)


class MeanFillEncoder(FeatureEncoder):
    """A NULL number is the column's mean. Other types get PyTorch Frame's usual token."""

    mean: Tensor
    scale: Tensor
    median_time: Tensor
    first_year: Tensor

    def __init__(self, stock: StypeWiseFeatureEncoder) -> None:
        super().__init__()
        self.stock = stock
        self.columns = {
            kind: stock.col_names_dict[kind] for kind in stype if kind in stock.col_names_dict
        }
        self.channels = next(iter(stock.encoder_dict.values())).out_channels

        mean = torch.tensor(self.statistic(stype.numerical, StatType.MEAN)).nan_to_num()
        scale = torch.tensor(self.statistic(stype.numerical, StatType.STD))
        scale = torch.where(scale > 1e-6 * mean.abs(), scale, 1.0)  # constant or empty: unit scale
        medians = [m.tolist() for m in self.statistic(stype.timestamp, StatType.MEDIAN_TIME)]
        years = [int(y[0]) for y in self.statistic(stype.timestamp, StatType.YEAR_RANGE)]
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)
        self.register_buffer("median_time", torch.tensor(medians, dtype=torch.long).clamp(min=0))
        self.register_buffer("first_year", torch.tensor(years, dtype=torch.long))
        if stype.numerical in self.columns and hasattr(self.part(stype.numerical), "std"):
            self.part(stype.numerical).mean.copy_(mean)
            self.part(stype.numerical).std.copy_(scale)

    def __getattr__(self, name: str) -> Any:
        """A script may still look into the stock encoder that this one has replaced."""
        if name in ("col_names_dict", "col_stats", "encoder_dict"):
            return getattr(self.stock, name)
        return super().__getattr__(name)

    def part(self, kind: stype) -> Any:
        """PyTorch Frame's encoder of one type."""
        return self.stock.encoder_dict[kind.value]

    def statistic(self, kind: stype, which: StatType) -> list[Any]:
        return [self.stock.col_stats[name][which] for name in self.columns.get(kind, [])]

    def reset_parameters(self) -> None:
        for kind in self.columns:
            self.part(kind).reset_parameters()

    def standardise(self, numbers: Tensor) -> Tensor:
        """The real numerical columns, clipped, with NaN for NULL and infinity."""
        numbers = numbers[:, : len(self.mean)]
        scores = ((numbers - self.mean) / self.scale).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return scores.masked_fill(numbers.isinf(), torch.nan)

    def cells(self, frame: TensorFrame) -> Cells:
        """The `frame`'s cells with their NULLs filled, and the masks of those NULLs."""
        cells = Cells()
        for kind in self.columns:
            values = frame.feat_dict[kind]
            if kind == stype.numerical:
                values = self.standardise(values)
                null = values.isnan()
                values = values.nan_to_num()
            elif kind == stype.categorical:
                null = values < 0
            elif kind == stype.timestamp:
                null = values[..., 1] < 0
                values = torch.where(null.unsqueeze(2), self.median_time, values)
                values[..., 0].clamp_(min=self.first_year)  # the stock encoder asserts this
            elif kind == stype.embedding:
                null = values.values[:, values.offset[:-1]].isnan()
                if null.any():
                    filled = values.values.nan_to_num()
                    values = MultiEmbeddingTensor(*null.shape, filled, values.offset)
            else:  # a NULL list is stored as [-1]
                first = nn.functional.pad(values.values, (0, 1))[values.offset[:-1]]
                null = ((values.offset.diff() > 0) & (first < 0)).view(len(frame), values.num_cols)
            cells.values[kind] = values
            cells.nulls[kind] = null
        return cells

    def forward(self, tf: TensorFrame) -> tuple[Tensor, list[str]]:
        return self.tokens(self.cells(tf))

    def tokens(self, cells: Cells) -> tuple[Tensor, list[str]]:
        """[rows, columns, channels], and the columns' names."""
        tokens = []
        for kind, names in self.columns.items():
            values = cells.values[kind]
            if kind == stype.numerical:
                values = values * self.scale + self.mean
            token = self.part(kind).encode_forward(values, names)  # [rows, columns, channels]
            if kind in cells.terms:
                token = token + torch.einsum("njr,jrc->njc", *cells.terms[kind])
            tokens.append(self.part(kind).post_forward(token))
        return torch.cat(tokens, 1), [name for names in self.columns.values() for name in names]


class LostColumnEncoder(MeanFillEncoder):
    """Stock RelBench without its NaNs: a numeric column that held a NULL is zero in every row."""

    lost: Tensor

    def __init__(self, stock: StypeWiseFeatureEncoder) -> None:
        super().__init__(stock)
        self.register_buffer("lost", torch.zeros(len(self.mean), dtype=torch.bool))

    def lose_incomplete_columns(self, frame: TensorFrame) -> None:
        if stype.numerical in self.columns:
            self.lost.copy_(self.standardise(frame.feat_dict[stype.numerical]).isnan().any(0))

    def cells(self, frame: TensorFrame) -> Cells:
        cells = super().cells(frame)
        kind = stype.numerical
        if kind in self.columns:
            zeroed = cells.nulls[kind] | self.lost
            cells.values[kind] = cells.values[kind].masked_fill(zeroed, 0)
            cancel_bias = -zeroed.to(self.mean.dtype).unsqueeze(2)
            cells.terms[kind] = Term(cancel_bias, self.part(kind).bias.unsqueeze(1))
        return cells


class IndicatorEncoder(MeanFillEncoder):
    """A NULL cell of any type adds its column's learned vector."""

    def __init__(self, stock: StypeWiseFeatureEncoder) -> None:
        super().__init__(stock)
        # Zeros: every method starts from the same function and draws the same random numbers.
        self.null_vectors = nn.ParameterDict(
            {
                kind.value: nn.Parameter(torch.zeros(len(names), 1, self.channels))
                for kind, names in self.columns.items()
            }
        )

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for vectors in self.null_vectors.values():
            nn.init.zeros_(vectors)

    def cells(self, frame: TensorFrame) -> Cells:
        cells = super().cells(frame)
        for kind, null in cells.nulls.items():
            if null.any():
                indicator = null.to(self.mean.dtype).unsqueeze(2)
                cells.terms[kind] = Term(indicator, self.null_vectors[kind.value])
        return cells


class MixtureEncoder(IndicatorEncoder):
    """A NULL number or category gets its expected token under the mixture's posterior.

    For a number, the learned vector is scaled by the posterior's standard deviation.
    """

    def __init__(self, stock: StypeWiseFeatureEncoder, components: int, positions: int) -> None:
        super().__init__(stock)
        self.positions = positions
        categories = [len(c[0]) for c in self.statistic(stype.categorical, StatType.COUNT)]
        # A column with no category at all still needs a slot; it is never observed.
        sizes = [max(size, 1) for size in categories]
        self.mixture = Mixture(components, len(self.mean) + positions, sizes, MIN_VARIANCE)
        self._categories = categories

    def evidence(self, frame: TensorFrame) -> tuple[Tensor, Tensor]:
        """The mixture's input: standardised numbers then positions, and category codes."""
        numbers = frame.feat_dict.get(stype.numerical, self.mean.new_empty(len(frame), 0))
        codes = frame.feat_dict.get(stype.categorical, self.first_year.new_empty(len(frame), 0))
        positions = numbers.narrow(1, len(self.mean), self.positions)
        positions = positions.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return torch.cat([self.standardise(numbers), positions], 1), codes

    def cells(self, frame: TensorFrame) -> Cells:
        cells = super().cells(frame)
        kinds = [kind for kind in (stype.numerical, stype.categorical) if kind in cells.terms]
        if not kinds:
            return cells
        incomplete = torch.cat([cells.nulls[kind] for kind in kinds], 1).any(1).nonzero().flatten()
        posterior = self.mixture(*(columns[incomplete] for columns in self.evidence(frame)))
        cells.posterior = incomplete, posterior

        def spread(values: Tensor) -> Tensor:
            return values.new_zeros(len(frame), values.size(1)).index_copy(0, incomplete, values)

        if stype.numerical in kinds:
            mean, deviation = map(spread, self.mixture.moments(posterior, len(self.mean)))
            null, vectors = cells.terms[stype.numerical]
            cells.values[stype.numerical] = cells.values[stype.numerical] + null.squeeze(2) * mean
            cells.terms[stype.numerical] = Term(null * deviation.unsqueeze(2), vectors)
        if stype.categorical in kinds:
            null, vectors = cells.terms[stype.categorical]
            # Responsibilities sum to one, so the learned vector can ride on every component.
            vectors = vectors + self._expected_embeddings()
            cells.terms[stype.categorical] = Term(null * spread(posterior).unsqueeze(1), vectors)
        return cells

    def by_component(self, cells: Cells, maps: dict[stype, Tensor]) -> tuple[Tensor, Tensor]:
        """Under each component, how a linear layer's mean departs from its value at the expected
        tokens, and its variance: both [incomplete rows, K, outputs].

        `maps` holds the layer as [columns, channels, outputs]. Categories add no variance.
        """
        assert cells.posterior is not None
        rows, posterior = cells.posterior
        outputs = next(iter(maps.values())).size(2)
        mean = variance = posterior.new_zeros(*posterior.shape, outputs)
        for kind in (stype.numerical, stype.categorical):
            if kind not in cells.terms:
                continue
            null = cells.nulls[kind][rows].to(posterior.dtype)
            if kind == stype.numerical:
                slopes = self.part(kind).weight.unsqueeze(1) @ maps[kind]
                columns = slice(len(self.mean))
                shifts = self.mixture.means[:, columns].T.unsqueeze(2) * slopes
                spreads = self.mixture.variances[:, columns].T.unsqueeze(2) * slopes.square()
                variance = torch.einsum("nj,jko->nko", null, spreads)
            else:
                shifts = self._expected_embeddings() @ maps[kind]
            mean = mean + torch.einsum("nj,jko->nko", null, shifts)
        return mean - (posterior.unsqueeze(2) * mean).sum(1, keepdim=True), variance

    def _expected_embeddings(self) -> Tensor:
        """[columns, K, channels], less their mean over the components.

        The learned vector can make up that mean. Left in, it would start a NULL as a copy of the
        commonest category, and training would first have to tell the two apart.
        """
        tables = self.part(stype.categorical).emb.weight[1:].split(self._categories)
        pairs = zip(self.mixture.category_log_probabilities(), tables, strict=True)
        means = torch.stack([log_p[:, : len(table)].exp() @ table for log_p, table in pairs])
        return means - (self.mixture.logits.softmax(0) @ means).unsqueeze(1)
