"""The backbones: RelBench's GraphSAGE, attention, and any heterogeneous PyG module."""

from collections.abc import Callable, Mapping
from itertools import accumulate

import torch
from relbench.modeling.nn import HeteroGraphSAGE
from torch import Tensor, nn
from torch_geometric.nn import HeteroConv, TransformerConv

from rdl_pemix.context.schema import Relation
from rdl_pemix.errors import InputError
from rdl_pemix.models.network.rows import GraphTypes, Level, Part, node_sum
from rdl_pemix.models.network.sampler import Block, Edges
from rdl_pemix.nn.layers import gather, gather_sum, linear, norm_relu_dropout
from rdl_pemix.settings import NetworkSettings

_EdgeType = tuple[str, str, str]

# A name, or a module from node types, edge types, channels and layers.
Backbone = str | Callable[[list[str], list[_EdgeType], int, int], nn.Module]
BACKBONES = ("sage", "attention")


def make_backbone(
    backbone: Backbone, types: GraphTypes, layers: int, settings: NetworkSettings
) -> nn.Module:
    """A module from a block and its encoded levels to [examples, channels]."""
    if backbone == "sage":
        return FusedSage(types, layers, settings)
    make = {"attention": HeteroAttention}[backbone] if isinstance(backbone, str) else backbone
    module = make(list(types.nodes.values()), list(types.edges.values()), settings.channels, layers)
    return OnSubgraph(module, types)


class FusedSage(nn.Module):
    """RelBench's GraphSAGE, run on sampled blocks with no work done twice.

    The weights live in RelBench's own module, whose `forward` computes the same function.
    """

    def __init__(self, types: GraphTypes, layers: int, settings: NetworkSettings) -> None:
        super().__init__()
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

    def forward(self, block: Block, levels: list[Level]) -> Tensor:
        """[examples, channels], from the encoded rows of each of the block's levels."""
        # Each layer needs one level fewer than the last.
        for layer in range(len(block.edges)):
            levels = [
                {
                    table: self._update(layer, table, parts, levels[depth + 1], block.edges[depth])
                    for table, parts in levels[depth].items()
                }
                for depth in range(len(levels) - 1)
            ]
        (states,) = levels[0].values()
        return gather(node_sum(states), block.examples)

    def _update(
        self,
        layer: int,
        table: str,
        states: list[Part],
        neighbours: Level,
        edges: Mapping[Relation, Edges],
    ) -> list[Part]:
        convs = {
            relation: self.sage.convs[layer].convs[edge_type]
            for relation, edge_type in self.edge_types.items()
            if relation.target == table
        }
        if not convs:  # a table without links keeps its embedding
            return states
        root = torch.stack([conv.lin_r.weight for conv in convs.values()]).sum(0)
        bias = torch.stack([conv.lin_l.bias for conv in convs.values()]).sum(0)
        nodes = len(states[0].values if states[0].slots is None else states[0].slots)
        # Whatever a node gets from just one row is looked up in a single pass.
        singles = [
            Part(part.times(root, bias if i == 0 else None), part.slots)
            for i, part in enumerate(states)
        ]
        messages = []
        for relation, conv in convs.items():
            if relation not in edges:
                continue
            sources, counts, degrees = edges[relation]
            weight = conv.lin_l.weight
            parts = neighbours[relation.source]
            if relation.from_parent and sum(len(part.values) for part in parts) < nodes:
                for part in parts:
                    source_rows = sources if part.slots is None else part.slots[sources]
                    slots = torch.full_like(counts, -1).masked_scatter_(counts > 0, source_rows)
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
        norm = self.sage.norms[layer][self.node_types[table]]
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


class HeteroAttention(nn.Module):
    """One TransformerConv (Shi et al., 2021) for each relation, added to the row's own state."""

    def __init__(
        self, node_types: list[str], edge_types: list[_EdgeType], channels: int, layers: int
    ) -> None:
        super().__init__()
        heads = 2 if channels % 4 else 4

        def attention() -> TransformerConv:
            return TransformerConv(channels, channels // heads, heads, root_weight=False)

        self.convs = nn.ModuleList(
            HeteroConv({edge_type: attention() for edge_type in edge_types}) for _ in range(layers)
        )
        self.norms = nn.ModuleList(
            nn.ModuleDict({name: nn.LayerNorm(channels) for name in node_types}) for _ in self.convs
        )

    def forward(
        self, x_dict: dict[str, Tensor], edge_index_dict: dict[_EdgeType, Tensor]
    ) -> dict[str, Tensor]:
        for conv, norms in zip(self.convs, self.norms, strict=True):
            messages = conv(x_dict, edge_index_dict)
            x_dict = {
                name: norms.get_submodule(name)(x + messages.get(name, 0)).relu()
                for name, x in x_dict.items()
            }
        return x_dict


class OnSubgraph(nn.Module):
    """Calls `module(x_dict, edge_index_dict)` on all levels of a block, as one graph.

    Edges lead only from one level to the one before, so each example sees its own time alone.
    """

    def __init__(self, module: nn.Module, types: GraphTypes) -> None:
        super().__init__()
        self.module = module
        self.types = types

    def forward(self, block: Block, levels: list[Level]) -> Tensor:
        ((entity, entity_parts),) = levels[0].items()
        like = entity_parts[0].values
        x = {}
        starts = {}
        for table, name in self.types.nodes.items():
            states = [node_sum(level[table]) if table in level else like[:0] for level in levels]
            x[name] = torch.cat(states)
            starts[table] = [0, *accumulate(map(len, states))]
        edge_index = {}
        for relation, edge_type in self.types.edges.items():
            by_depth = [block.examples.new_empty(2, 0)]
            for depth, edges in enumerate(block.edges):
                if relation in edges:
                    sources, counts, _ = edges[relation]
                    sources = sources + starts[relation.source][depth + 1]
                    targets = torch.repeat_interleave(counts) + starts[relation.target][depth]
                    by_depth.append(torch.stack([sources, targets]))
            edge_index[edge_type] = torch.cat(by_depth, 1)
        name = self.types.nodes[entity]
        shape = x[name].shape
        outputs = self.module(x, edge_index)
        if not isinstance(outputs, dict) or getattr(outputs.get(name), "shape", None) != shape:
            raise InputError(
                f"{type(self.module).__name__} must return a dict like its x_dict, with "
                "[nodes, channels] for each node type."
            )
        return gather(outputs[name], block.examples)
