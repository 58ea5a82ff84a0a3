"""The row encoders: each row's cells and age as one vector, with a NULL encoder of choice."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import torch
from relbench.modeling.nn import HeteroEncoder, HeteroTemporalEncoder
from torch import Tensor, nn
from torch_frame import TensorFrame
from torch_frame.nn import ResNet, StypeWiseFeatureEncoder

from rdl_pemix.context.schema import Relation
from rdl_pemix.data.times import DAY
from rdl_pemix.errors import InputError
from rdl_pemix.models.network.frames import FrameSchema
from rdl_pemix.models.network.tensors import TableInputs
from rdl_pemix.nn.encoders import (
    IndicatorEncoder,
    LostColumnEncoder,
    MeanFillEncoder,
    MixtureEncoder,
)
from rdl_pemix.nn.layers import gather_sum, linear
from rdl_pemix.nn.mixture import fit_em
from rdl_pemix.nn.resnet import before_last_layer
from rdl_pemix.settings import NetworkSettings

Encoder = str | Callable[[int, int], nn.Module]  # a name, or a module from columns and channels

_EM_ROWS = 8192
_MERGED_FROM = 6  # rows for each channel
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
    if isinstance(encoder, str):
        return _NAMED[encoder](stock, settings)
    return OwnEncoder(stock, encoder)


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


class GraphTypes(NamedTuple):
    """PyG's names for tables and relations. Modules cannot be named `items` or `public.orders`."""

    nodes: dict[str, str]
    edges: dict[Relation, tuple[str, str, str]]

    @classmethod
    def of(cls, tables: Sequence[str], relations: Sequence[Relation]) -> Self:
        nodes = {table: f"t{i}" for i, table in enumerate(tables)}
        edges = {r: (nodes[r.source], f"r{i}", nodes[r.target]) for i, r in enumerate(relations)}
        return cls(nodes, edges)

    def layer_norms(self, channels: int, layers: int) -> Any:
        """One for each layer and node type."""
        return nn.ModuleList(
            nn.ModuleDict({name: nn.LayerNorm(channels) for name in self.nodes.values()})
            for _ in range(layers)
        )


class Part(NamedTuple):
    """One summand of some nodes' states: node i holds `values[slots[i]]`, or `values[i]`.

    A `pending` layer has yet to be applied to the values. It may be merged with the next one.
    """

    values: Tensor
    slots: Tensor | None
    pending: nn.Linear | None = None

    @classmethod
    def of(cls, values: Tensor, layer: nn.Linear) -> Self:
        """The `layer`'s outputs. Merging two layers pays only where there are many rows."""
        part = cls(values, None, layer)
        return part if len(values) >= _MERGED_FROM * values.size(1) else cls(part.applied(), None)

    def applied(self) -> Tensor:
        layer = self.pending
        return self.values if layer is None else linear(self.values, layer.weight, layer.bias)

    def times(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """`linear` of the applied values, in one product."""
        if self.pending is not None:
            merged_bias = weight @ self.pending.bias
            weight = weight @ self.pending.weight
            bias = merged_bias if bias is None else merged_bias + bias
        return linear(self.values, weight, bias)


Level = dict[str, list[Part]]  # the states of each table's nodes at one depth


def node_sum(parts: list[Part]) -> Tensor:
    """The nodes' states. A slot of -1 adds nothing."""
    dense = [part.applied() for part in parts if part.slots is None]
    looked_up = [(part.applied(), part.slots) for part in parts if part.slots is not None]
    if looked_up:
        tables, slots = zip(*looked_up, strict=True)
        index = torch.stack(slots, 1)
        present = index >= 0
        index += index.new_tensor([0, *accumulate(map(len, tables[:-1]))])
        dense.append(gather_sum(torch.cat(tables), index[present], present.sum(1)))
    return sum(dense[1:], dense[0])


class RowEncoders(nn.Module):
    """RelBench's ResNet for each table, and its encoder of ages for the `dated` ones."""

    def __init__(
        self, schemas: Mapping[str, FrameSchema], dated: Sequence[str], settings: NetworkSettings
    ) -> None:
        super().__init__()
        self.settings = settings
        self.names = GraphTypes.of(list(schemas), []).nodes
        self.tables = HeteroEncoder(
            settings.channels,
            {self.names[table]: schema.names for table, schema in schemas.items()},
            {self.names[table]: schema.statistics for table, schema in schemas.items()},
            torch_frame_model_kwargs={
                "channels": settings.channels,
                "num_layers": settings.blocks,
                "dropout_prob": settings.dropout,
            },
        )
        self.ages = HeteroTemporalEncoder([self.names[table] for table in dated], settings.channels)
        for module in self.tables.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                module.weight.data *= settings.category_scale

    def encode_nulls_by(self, encoder: Encoder) -> Self:
        """Put an encoder of NULL cells in each table's model. Call it once, before any use."""
        for resnet in self.tables.encoders.values():
            resnet.encoder = make_encoder(encoder, resnet.encoder, self.settings)
        return self

    def table_model(self, table: str) -> ResNet:
        return self.tables.encoders[self.names[table]]

    def forward(self, inputs: Mapping[str, TableInputs], depths: int) -> list[Level]:
        """The first states of a block's nodes. Each distinct row and age is encoded once."""
        levels: list[Level] = [{} for _ in range(depths)]
        for table, (frame, ages, row_slots, age_slots) in inputs.items():
            resnet = self.table_model(table)
            if isinstance(resnet.encoder, OwnEncoder):  # its tokens need not be linear in the cells
                rows = Part(resnet(frame), None)
            else:
                hidden = before_last_layer(resnet, frame, self.settings.expected_relu)
                rows = Part.of(hidden, resnet.decoder[2])
            encoded_ages = None if ages is None else self._encode_ages(table, ages)
            for depth, slots in row_slots.items():
                levels[depth][table] = [rows._replace(slots=slots)]
                if encoded_ages is not None:
                    levels[depth][table].append(encoded_ages._replace(slots=age_slots[depth]))
        return levels

    def _encode_ages(self, table: str, seconds: Tensor) -> Part:
        name = self.names[table]
        days = seconds.to(self.ages.lin_dict[name].weight.dtype) / DAY
        waves = self.ages.encoder_dict[name](days.log1p() if self.settings.log_age else days)
        return Part.of(waves, self.ages.lin_dict[name])
