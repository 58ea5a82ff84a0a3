"""RelBench's GraphSAGE, run on sampled blocks with no work done twice."""

from itertools import accumulate

import torch
from relbench.modeling.nn import HeteroGraphSAGE
from torch import Tensor, nn

from rdl_pemix.models.network.levels import Frontier, OnLevels
from rdl_pemix.models.network.rows import GraphTypes, Part, node_sum
from rdl_pemix.nn.layers import gather_sum, linear, norm_relu_dropout
from rdl_pemix.settings import NetworkSettings


class FusedSage(OnLevels):
    """The weights live in RelBench's own module, whose `forward` computes the same function."""

    def __init__(self, types: GraphTypes, layers: int, settings: NetworkSettings) -> None:
        super().__init__(layers)
        self.settings = settings
        self.relations = list(types.edges)
        self.node_types = types.nodes
        self.edge_types = types.edges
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

    def update(self, layer: int, nodes: Frontier) -> list[Part]:
        convs = {
            relation: self.sage.convs[layer].convs[edge_type]
            for relation, edge_type in self.edge_types.items()
            if relation.target == nodes.table
        }
        if not convs:  # a table without links keeps its embedding
            return nodes.parts
        root = torch.stack([conv.lin_r.weight for conv in convs.values()]).sum(0)
        bias = torch.stack([conv.lin_l.bias for conv in convs.values()]).sum(0)
        # Whatever a node gets from just one row is looked up in a single pass.
        singles = nodes.times(root, bias)
        messages = []
        for relation, conv in convs.items():
            if (edges := nodes.edges(relation)) is None:
                continue
            sources, counts, degrees = edges
            weight = conv.lin_l.weight
            parts = nodes.across(relation).parts
            if relation.from_parent and sum(len(part.values) for part in parts) < len(nodes):
                singles += nodes.parents_times(relation, weight)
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
        norm = self.sage.norms[layer][self.node_types[nodes.table]]
        return [Part(norm_relu_dropout(total, norm), None)]


def _edge_sum(parts: list[Part], sources: Tensor, counts: Tensor, weight: Tensor) -> Tensor:
    """Each target's sum of its sources' states, times `weight` on whichever side has fewer rows."""
    indices = [sources if part.slots is None else part.slots[sources] for part in parts]
    if sum(len(part.values) for part in parts) < len(counts):
        return _sum_of_all([part.times(weight) for part in parts], indices, counts)
    if all(part.pending is None for part in parts):
        return linear(_sum_of_all([part.values for part in parts], indices, counts), weight)
    sums = []
    for (values, _, layer), index in zip(parts, indices, strict=True):
        summed = gather_sum(values, index, counts)
        if layer is not None:
            summed = linear(summed, layer.weight).addr(counts.to(summed.dtype), layer.bias)
        sums.append(summed)
    return linear(sum(sums[1:], sums[0]), weight)


def _sum_of_all(tables: list[Tensor], indices: list[Tensor], counts: Tensor) -> Tensor:
    """The sum of each table's `gather_sum`, in one pass."""
    if len(tables) == 1:
        return gather_sum(tables[0], indices[0], counts)
    starts = accumulate(map(len, tables), initial=0)
    index = torch.stack([rows + start for rows, start in zip(indices, starts, strict=False)], 1)
    return gather_sum(torch.cat(tables), index.flatten(), counts * len(tables))
