"""RelBench's RDL model, run on sampled blocks with no work done twice.

The weights live in RelBench's own modules. Their `forward` methods compute the same function.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from relbench.modeling.nn import HeteroEncoder, HeteroGraphSAGE, HeteroTemporalEncoder
from torch import Tensor, nn
from torch_frame.nn import ResNet

from rdl_pemix.database.times import DAY
from rdl_pemix.nn.activation import norm_relu_dropout
from rdl_pemix.nn.gather import gather, gather_sum
from rdl_pemix.nn.products import linear
from rdl_pemix.nn.resnet import run_resnet
from rdl_pemix.relational.features import FrameSchema
from rdl_pemix.relational.graph import TableInputs
from rdl_pemix.relational.methods import make_encoder
from rdl_pemix.relational.sampler import Block, Edges, Relation
from rdl_pemix.relational.settings import Settings


class _Part(NamedTuple):
    """One summand of some nodes' states: node i holds `values[slots[i]]`, or `values[i]`."""

    values: Tensor
    slots: Tensor | None


_State = dict[str, list[_Part]]


class Backbone(nn.Module):
    def __init__(
        self,
        schemas: Mapping[str, FrameSchema],
        dated: Sequence[str],
        relations: Sequence[Relation],
        method: str,
        settings: Settings,
    ) -> None:
        super().__init__()
        self.settings, self.relations = settings, list(relations)
        # Modules cannot be named `items` or `public.orders`, so tables get names of our own.
        self.node_types = {table: f"t{i}" for i, table in enumerate(schemas)}
        self.edge_types = {
            r: (self.node_types[r.source], f"r{i}", self.node_types[r.target])
            for i, r in enumerate(relations)
        }
        channels, layers = settings.channels, len(settings.fanouts)
        self.rows = HeteroEncoder(
            channels,
            {self.node_types[table]: schema.names for table, schema in schemas.items()},
            {self.node_types[table]: schema.statistics for table, schema in schemas.items()},
            torch_frame_model_kwargs={
                "channels": channels,
                "num_layers": settings.blocks,
                "dropout_prob": settings.dropout,
            },
        )
        self.ages = HeteroTemporalEncoder([self.node_types[table] for table in dated], channels)
        self.sage = HeteroGraphSAGE(
            list(self.node_types.values()),
            list(self.edge_types.values()),
            channels,
            settings.aggregation,
            layers,
        )
        if settings.use_degrees:
            self.degree_vectors = nn.Parameter(torch.zeros(layers, len(relations), channels))
        for resnet in self.rows.encoders.values():
            resnet.encoder = make_encoder(method, resnet.encoder, settings)
        for module in self.rows.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                module.weight.data *= settings.category_scale

    def table_model(self, table: str) -> ResNet:
        return self.rows.encoders[self.node_types[table]]

    def forward(self, block: Block, inputs: Mapping[str, TableInputs]) -> Tensor:
        """Each seed's state."""
        states: list[_State] = [{} for _ in block.levels]
        for table, (frame, ages, row_slots, age_slots) in inputs.items():
            rows = run_resnet(self.table_model(table), frame, self.settings.expected_relu)
            encoded_ages = None if ages is None else self._encode_ages(table, ages)
            for depth, slots in row_slots.items():
                states[depth][table] = [_Part(rows, slots)]
                if encoded_ages is not None:
                    states[depth][table].append(_Part(encoded_ages, age_slots[depth]))
        # Each layer needs one level fewer than the last.
        for layer in range(len(block.edges)):
            states = [
                {
                    table: self._update(layer, table, own, states[depth + 1], block.edges[depth])
                    for table, own in states[depth].items()
                }
                for depth in range(len(states) - 1)
            ]
        (seeds,) = states[0].values()
        return gather(_node_sum(seeds), block.seeds)

    def _encode_ages(self, table: str, seconds: Tensor) -> Tensor:
        name = self.node_types[table]
        days = seconds.to(self.ages.lin_dict[name].weight.dtype) / DAY
        waves = self.ages.encoder_dict[name](days.log1p() if self.settings.log_age else days)
        return linear(waves, self.ages.lin_dict[name].weight, self.ages.lin_dict[name].bias)

    def _update(
        self,
        layer: int,
        table: str,
        own: list[_Part],
        neighbours: _State,
        edges: Mapping[Relation, Edges],
    ) -> list[_Part]:
        convs = {
            relation: self.sage.convs[layer].convs[edge_type]
            for relation, edge_type in self.edge_types.items()
            if relation.target == table
        }
        if not convs:  # a table without links keeps its embedding
            return own
        root = torch.stack([conv.lin_r.weight for conv in convs.values()]).sum(0)
        bias = torch.stack([conv.lin_l.bias for conv in convs.values()]).sum(0)
        nodes = len(own[0].values if own[0].slots is None else own[0].slots)
        # Whatever a node gets from just one row is looked up in a single pass.
        singles = [
            _Part(linear(values, root, None if i else bias), slots)
            for i, (values, slots) in enumerate(own)
        ]
        messages = []
        for relation, conv in convs.items():
            if relation not in edges:
                continue
            (sources, counts, degrees), weight = edges[relation], conv.lin_l.weight
            parts = neighbours[relation.source]
            if relation.from_parent and sum(len(part.values) for part in parts) < nodes:
                for values, slots in parts:
                    found = sources if slots is None else slots[sources]
                    slots = torch.full_like(counts, -1).masked_scatter_(counts > 0, found)
                    singles.append(_Part(linear(values, weight), slots))
                continue
            message = _edge_sum(parts, sources, counts, weight)
            if self.settings.aggregation == "mean" and not relation.from_parent:
                message = message / counts.clamp(min=1).unsqueeze(1)
            if self.settings.use_degrees and not relation.from_parent:
                vector = self.degree_vectors[layer, self.relations.index(relation)]
                message = message.addr(degrees.to(message.dtype).log1p(), vector)
            messages.append(message)
        total = _node_sum(singles)
        for message in messages:
            total += message
        return [
            _Part(norm_relu_dropout(total, self.sage.norms[layer][self.node_types[table]]), None)
        ]


def _node_sum(parts: list[_Part]) -> Tensor:
    """The nodes' states. A slot of -1 adds nothing."""
    dense = [part.values for part in parts if part.slots is None]
    if looked_up := [(values, slots) for values, slots in parts if slots is not None]:
        tables, slots = zip(*looked_up, strict=True)
        index = torch.stack(slots, 1)
        present = index >= 0
        index += index.new_tensor([0, *accumulate(map(len, tables[:-1]))])
        dense.append(gather_sum(torch.cat(tables), index[present], present.sum(1)))
    return sum(dense[1:], dense[0])


def _edge_sum(parts: list[_Part], sources: Tensor, counts: Tensor, weight: Tensor) -> Tensor:
    """Each target's sum of its sources' states, times `weight` on whichever side has fewer rows."""
    values = parts[0].values if len(parts) == 1 else torch.cat([part.values for part in parts])
    columns, start = [], 0
    for part in parts:
        columns.append(start + (sources if part.slots is None else part.slots[sources]))
        start += len(part.values)
    index, counts = torch.stack(columns, 1).flatten(), counts * len(parts)
    if len(values) < len(counts):
        return gather_sum(linear(values, weight), index, counts)
    return linear(gather_sum(values, index, counts), weight)
