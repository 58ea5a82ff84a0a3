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
from rdl_pemix.nn.resnet import run_resnet
from rdl_pemix.relational.graph.frames import FrameSchema
from rdl_pemix.relational.graph.tensors import TableInputs
from rdl_pemix.relational.network.encoders import Encoder, OwnEncoder, make_encoder
from rdl_pemix.relational.settings import NetworkSettings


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
    """One summand of some nodes' states: node i holds `values[slots[i]]`, or `values[i]`."""

    values: Tensor
    slots: Tensor | None


Level = dict[str, list[Part]]  # the states of each table's nodes at one depth


def node_sum(parts: list[Part]) -> Tensor:
    """The nodes' states. A slot of -1 adds nothing."""
    dense = [part.values for part in parts if part.slots is None]
    if looked_up := [(values, slots) for values, slots in parts if slots is not None]:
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
                rows = resnet(frame)
            else:
                rows = run_resnet(resnet, frame, self.settings.expected_relu)
            encoded_ages = None if ages is None else self._encode_ages(table, ages)
            for depth, slots in row_slots.items():
                levels[depth][table] = [Part(rows, slots)]
                if encoded_ages is not None:
                    levels[depth][table].append(Part(encoded_ages, age_slots[depth]))
        return levels

    def _encode_ages(self, table: str, seconds: Tensor) -> Tensor:
        name = self.names[table]
        days = seconds.to(self.ages.lin_dict[name].weight.dtype) / DAY
        waves = self.ages.encoder_dict[name](days.log1p() if self.settings.log_age else days)
        return linear(waves, self.ages.lin_dict[name].weight, self.ages.lin_dict[name].bias)
