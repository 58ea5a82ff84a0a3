"""Backbones by name, and how any heterogeneous PyG module runs as one."""

from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor, nn

from rdl_pemix.errors import InputError
from rdl_pemix.nn.gather import gather
from rdl_pemix.relational.graph.sampler import Block
from rdl_pemix.relational.network.attention import HeteroAttention
from rdl_pemix.relational.network.rows import GraphTypes, Level, node_sum
from rdl_pemix.relational.network.sage import FusedSage
from rdl_pemix.relational.settings import NetworkSettings

# A name, or a module from node types, edge types, channels and layers.
Backbone = str | Callable[[list[str], list[tuple[str, str, str]], int, int], nn.Module]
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


class OnSubgraph(nn.Module):
    """Calls `module(x_dict, edge_index_dict)` on all levels of a block, as one graph.

    Edges lead only from one level to the one before, so each example sees its own time alone.
    """

    def __init__(self, module: nn.Module, types: GraphTypes) -> None:
        super().__init__()
        self.module, self.types = module, types

    def forward(self, block: Block, levels: list[Level]) -> Tensor:
        ((entity, own),) = levels[0].items()
        like, x, starts = own[0].values, {}, {}
        for table, name in self.types.nodes.items():
            states = [node_sum(level[table]) if table in level else like[:0] for level in levels]
            x[name], starts[table] = torch.cat(states), [0, *accumulate(map(len, states))]
        edge_index = {}
        for relation, edge_type in self.types.edges.items():
            parts = [block.examples.new_empty(2, 0)]
            for depth, edges in enumerate(block.edges):
                if relation in edges:
                    sources, counts, _ = edges[relation]
                    sources = sources + starts[relation.source][depth + 1]
                    targets = torch.repeat_interleave(counts) + starts[relation.target][depth]
                    parts.append(torch.stack([sources, targets]))
            edge_index[edge_type] = torch.cat(parts, 1)
        name = self.types.nodes[entity]
        shape, found = x[name].shape, self.module(x, edge_index)
        if not isinstance(found, dict) or getattr(found.get(name), "shape", None) != shape:
            raise InputError(
                f"{type(self.module).__name__} must return a dict like its x_dict, with "
                "[nodes, channels] for each node type."
            )
        return gather(found[name], block.examples)
