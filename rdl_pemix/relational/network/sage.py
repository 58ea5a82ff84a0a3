"""RelBench's GraphSAGE, run on sampled blocks with no work done twice.

The weights live in RelBench's own module, whose `forward` computes the same function.
"""

from collections.abc import Mapping
from itertools import accumulate

import torch
from relbench.modeling.nn import HeteroGraphSAGE
from torch import Tensor, nn

from rdl_pemix.context.schema import Relation
from rdl_pemix.nn.activation import norm_relu_dropout
from rdl_pemix.nn.gather import gather, gather_sum
from rdl_pemix.nn.products import linear
from rdl_pemix.relational.graph.sampler import Block, Edges
from rdl_pemix.relational.network.rows import GraphTypes, Level, Part, node_sum
from rdl_pemix.relational.settings import NetworkSettings


class FusedSage(nn.Module):
    def __init__(self, types: GraphTypes, layers: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings, self.relations = settings, list(types.edges)
        self.node_types, self.edge_types = types
        self.sage = HeteroGraphSAGE(
            list(types.nodes.values()),
            list(types.edges.values()),
            settings.channels,
            settings.aggregation,
            layers,
        )
        if settings.use_degrees:
            shape = layers, len(self.relations), settings.channels
            self.degree_vectors = nn.Parameter(torch.zeros(shape))

    def forward(self, block: Block, levels: list[Level]) -> Tensor:
        """[examples, channels], from the encoded rows of each of the block's levels."""
        # Each layer needs one level fewer than the last.
        for layer in range(len(block.edges)):
            levels = [
                {
                    table: self._update(layer, table, own, levels[depth + 1], block.edges[depth])
                    for table, own in levels[depth].items()
                }
                for depth in range(len(levels) - 1)
            ]
        (states,) = levels[0].values()
        return gather(node_sum(states), block.examples)

    def _update(
        self,
        layer: int,
        table: str,
        own: list[Part],
        neighbours: Level,
        edges: Mapping[Relation, Edges],
    ) -> list[Part]:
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
        singles = [Part(p.times(root, None if i else bias), p.slots) for i, p in enumerate(own)]
        messages = []
        for relation, conv in convs.items():
            if relation not in edges:
                continue
            (sources, counts, degrees), weight = edges[relation], conv.lin_l.weight
            parts = neighbours[relation.source]
            if relation.from_parent and sum(len(part.values) for part in parts) < nodes:
                for part in parts:
                    found = sources if part.slots is None else part.slots[sources]
                    slots = torch.full_like(counts, -1).masked_scatter_(counts > 0, found)
                    singles.append(Part(part.times(weight), slots))
                continue
            message = _edge_sum(parts, sources, counts, weight)
            if self.settings.aggregation == "mean" and not relation.from_parent:
                message = message / counts.clamp(min=1).unsqueeze(1)
            if self.settings.use_degrees and not relation.from_parent:
                vector = self.degree_vectors[layer, self.relations.index(relation)]
                message = message.addr(degrees.to(message.dtype).log1p(), vector)
            messages.append(message)
        total = node_sum(singles)
        for message in messages:
            total += message
        return [
            Part(norm_relu_dropout(total, self.sage.norms[layer][self.node_types[table]]), None)
        ]


def _edge_sum(parts: list[Part], sources: Tensor, counts: Tensor, weight: Tensor) -> Tensor:
    """Each target's sum of its sources' states, times `weight` on whichever side has fewer rows."""
    found = [sources if part.slots is None else part.slots[sources] for part in parts]
    if sum(len(part.values) for part in parts) < len(counts):
        return _sum_of_all([part.times(weight) for part in parts], found, counts)
    if all(part.pending is None for part in parts):
        return linear(_sum_of_all([part.values for part in parts], found, counts), weight)
    sums = []
    for (values, _, layer), index in zip(parts, found, strict=True):
        own = gather_sum(values, index, counts)
        if layer is not None:
            own = linear(own, layer.weight).addr(counts.to(own.dtype), layer.bias)
        sums.append(own)
    return linear(sum(sums[1:], sums[0]), weight)


def _sum_of_all(tables: list[Tensor], found: list[Tensor], counts: Tensor) -> Tensor:
    """The sum of each table's `gather_sum`, in one pass."""
    if len(tables) == 1:
        return gather_sum(tables[0], found[0], counts)
    starts = accumulate(map(len, tables), initial=0)
    index = torch.stack([own + start for own, start in zip(found, starts, strict=False)], 1)
    return gather_sum(torch.cat(tables), index.flatten(), counts * len(tables))
