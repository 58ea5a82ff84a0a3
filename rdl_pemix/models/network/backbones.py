"""The backbones by name, and any heterogeneous PyG module as one."""

from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch_geometric.nn import HeteroConv, TransformerConv

from rdl_pemix.errors import InputError
from rdl_pemix.models.network.hgt import HGT
from rdl_pemix.models.network.relgnn import RelGNN
from rdl_pemix.models.network.rows import GraphTypes, Level, node_sum
from rdl_pemix.models.network.sage import FusedSage
from rdl_pemix.models.network.sampler import Block
from rdl_pemix.nn.layers import gather
from rdl_pemix.settings import NetworkSettings

_EdgeType = tuple[str, str, str]

# A name, or a module from node types, edge types, channels and layers.
Backbone = str | Callable[[list[str], list[_EdgeType], int, int], nn.Module]
BACKBONES = ("sage", "relgnn", "hgt", "attention")


def make_backbone(
    backbone: Backbone, types: GraphTypes, settings: NetworkSettings, hops: int
) -> nn.Module:
    """A module from a block of that many `hops` and its encoded levels to [examples, channels]."""
    channels = settings.channels
    layers = settings.layers or hops
    if backbone == "sage":
        return FusedSage(types, layers, settings)
    if backbone == "relgnn":
        return RelGNN(types, channels, layers, settings.heads or 1)
    if backbone == "hgt":
        return HGT(types, channels, layers, _narrow_heads(settings))
    if isinstance(backbone, str):
        return OnSubgraph(HeteroAttention(types, channels, layers, _narrow_heads(settings)), types)
    module = backbone(list(types.nodes.values()), list(types.edges.values()), channels, layers)
    return OnSubgraph(module, types)


def _narrow_heads(settings: NetworkSettings) -> int:
    """Of a backbone whose heads share the channels between them."""
    channels = settings.channels
    heads = settings.heads or (2 if channels % 4 else 4)
    if channels % heads:
        raise InputError(f"{heads} heads cannot share {channels} channels. Change one of the two.")
    return heads


class HeteroAttention(nn.Module):
    """One TransformerConv (Shi et al., 2021) for each relation, added to the row's own state."""

    def __init__(self, types: GraphTypes, channels: int, layers: int, heads: int) -> None:
        super().__init__()

        def attention() -> TransformerConv:
            return TransformerConv(channels, channels // heads, heads, root_weight=False)

        self.convs = nn.ModuleList(
            HeteroConv({edge_type: attention() for edge_type in types.edges.values()})
            for _ in range(layers)
        )
        self.norms = types.layer_norms(channels, layers)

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
