"""The row encoders: each row's cells and age as one vector, ready for any backbone."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from relbench.modeling.nn import HeteroEncoder, HeteroTemporalEncoder
from torch import Tensor, nn
from torch_frame.nn import ResNet

from rdl_pemix.context.schema import Relation
from rdl_pemix.database.times import DAY
from rdl_pemix.nn.gather import gather_sum
from rdl_pemix.nn.products import linear
from rdl_pemix.nn.resnet import before_last_layer
from rdl_pemix.relational.graph.frames import FrameSchema
from rdl_pemix.relational.graph.tensors import TableInputs
from rdl_pemix.relational.network.encoders import Encoder, OwnEncoder, make_encoder
from rdl_pemix.relational.settings import NetworkSettings

_MERGED_FROM = 6  # rows for each channel


class GraphTypes(NamedTuple):
    """PyG's names for tables and relations. Modules cannot be named `items` or `public.orders`."""

    nodes: dict[str, str]
    edges: dict[Relation, tuple[str, str, str]]

    @classmethod
    def of(cls, tables: Sequence[str], relations: Sequence[Relation]) -> Self:
        nodes = {table: f"t{i}" for i, table in enumerate(tables)}
        edges = {r: (nodes[r.source], f"r{i}", nodes[r.target]) for i, r in enumerate(relations)}
        return cls(nodes, edges)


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
            own = weight @ self.pending.bias
            weight, bias = weight @ self.pending.weight, own if bias is None else own + bias
        return linear(self.values, weight, bias)


Level = dict[str, list[Part]]  # the states of each table's nodes at one depth


def node_sum(parts: list[Part]) -> Tensor:
    """The nodes' states. A slot of -1 adds nothing."""
    dense = [part.applied() for part in parts if part.slots is None]
    if looked_up := [(part.applied(), part.slots) for part in parts if part.slots is not None]:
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
        self.settings, self.names = settings, GraphTypes.of(list(schemas), []).nodes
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
