"""RelGNN (Chen, Kanatsoulis and Leskovec, 2025): attention along atomic routes.

PyG's layers hold the weights. Their linear maps are merged, and moved to the side with fewer rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv, TransformerConv

from rdl_pemix.context.schema import Relation, relations_of
from rdl_pemix.models.network.levels import Frontier, OnLevels, selected, softmax_terms
from rdl_pemix.models.network.rows import GraphTypes, Part, node_sum
from rdl_pemix.models.network.sampler import Edges
from rdl_pemix.nn.layers import gather, gather_sum, norm_relu_dropout


class AtomicRoute(NamedTuple):
    """The target of `attended` attends over its sources. If those are rows of a bridge, a table
    with several foreign keys, each is first `fused` with its parent under another key."""

    attended: Relation
    fused: Relation | None = None


def atomic_routes(relations: Sequence[Relation]) -> Iterator[AtomicRoute]:
    """Both directions of a table's only key, and each ordered pair of a bridge's keys."""
    keys = [relation for relation in relations if relation.from_parent]
    for key in keys:
        _, from_child = relations_of(key.target, key.column, key.source)
        others = [other for other in keys if other.target == key.target and other != key]
        yield from (AtomicRoute(from_child, other) for other in others)
        if not others:
            yield from (AtomicRoute(key), AtomicRoute(from_child))


class RouteLayer(nn.Module):
    """Each head has the full width, and `join` maps them to one."""

    def __init__(self, route: AtomicRoute, channels: int, heads: int) -> None:
        super().__init__()
        self.route = route
        self.attention = TransformerConv(channels, channels, heads)
        self.join = nn.Linear(heads * channels, channels)
        if route.fused:
            self.fusion = SAGEConv(channels, channels, "sum")

    def joined(self, layer: nn.Linear) -> tuple[Tensor, Tensor]:
        """The weight and bias of one of the attention's layers followed by `join`'s weight."""
        return self.join.weight @ layer.weight, self.join.weight @ layer.bias

    def from_children(self, nodes: Frontier, edges: Edges) -> Tensor:
        """[nodes, channels]: the attention's messages, without its root term."""
        children = nodes.across(self.route.attended)
        parts = children.parts
        if self.route.fused:
            of_parent = self.fusion.lin_l
            parts = children.times(self.fusion.lin_r.weight, of_parent.bias)
            parts += children.parents_times(self.route.fused, of_parent.weight)
        attention = self.attention
        shape = attention.heads, attention.out_channels
        queries = node_sum(nodes.times(attention.lin_query.weight, attention.lin_query.bias))
        # A key's bias adds the same to all of a node's scores.
        keys = attention.lin_key.weight.unflatten(0, shape) / attention.out_channels**0.5
        probes = torch.einsum("nhd,hdc->nhc", queries.unflatten(1, shape), keys)
        means = _attended_means(parts, edges, probes)
        values = attention.lin_value.weight.unflatten(0, shape)
        weight = torch.einsum("ohd,hdc->hco", self.join.weight.unflatten(1, shape), values)
        bias = self.join.weight @ attention.lin_value.bias
        return (means.flatten(1) @ weight.flatten(0, 1)).addr((edges.counts > 0).to(bias), bias)


class RelGNN(OnLevels):
    """A node sums its routes, and a bridge's row also its own fusions."""

    def __init__(self, types: GraphTypes, channels: int, layers: int, heads: int) -> None:
        super().__init__(layers)
        self.types = types
        routes = list(atomic_routes(list(types.edges)))
        self.routes: Any = nn.ModuleList(
            nn.ModuleList(RouteLayer(route, channels, heads) for route in routes)
            for _ in range(layers)
        )
        self.norms = types.layer_norms(channels, layers)

    def update(self, layer: int, nodes: Frontier) -> list[Part]:
        roots = []
        of_parents = defaultdict(list)
        messages = []
        for conv in self.routes[layer]:
            attended, fused = conv.route
            if fused and fused.target == nodes.table:
                of_parent = conv.fusion.lin_l
                roots.append((conv.fusion.lin_r.weight, of_parent.bias))
                of_parents[fused].append((of_parent.weight, torch.zeros_like(of_parent.bias)))
            if attended.target != nodes.table:
                continue
            weight, bias = conv.joined(conv.attention.lin_skip)
            roots.append((weight, bias + conv.join.bias))
            if attended.from_parent:  # which gets all the attention
                of_parents[attended].append(conv.joined(conv.attention.lin_value))
            elif edges := nodes.edges(attended):
                messages.append(Part(conv.from_children(nodes, edges), None))
        if not roots:  # a table without links keeps its embedding
            return nodes.parts
        messages += nodes.times(*_summed(roots))
        for relation, maps in of_parents.items():
            messages += nodes.parents_times(relation, *_summed(maps))
        norm = self.norms[layer][self.types.nodes[nodes.table]]
        return [Part(norm_relu_dropout(node_sum(messages), norm), None)]


def _summed(maps: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    weights, biases = zip(*maps, strict=True)
    return torch.stack(weights).sum(0), torch.stack(biases).sum(0)


def _attended_means(parts: list[Part], edges: Edges, probes: Tensor) -> Tensor:
    """[nodes, heads, channels]: the mean of each node's sources, weighted by a softmax of their
    products with its `probes`.

    Edges are laid in tiles of one size, so that all heads share one batched product. The size is
    the mean degree, at which padding at most doubles them.
    """
    counts = edges.counts
    size = -(-len(edges.sources) // int(counts.count_nonzero()))
    tiles = -(-counts // size)
    owners = torch.repeat_interleave(tiles)
    tile = torch.arange(len(owners), device=owners.device)
    left = counts[owners] - size * (tile - (tiles.cumsum(0) - tiles)[owners])
    is_edge = torch.arange(size, device=owners.device) < left.unsqueeze(1)
    sources = torch.full_like(is_edge, -1, dtype=torch.long).masked_scatter_(is_edge, edges.sources)
    states = node_sum(selected(parts, sources.flatten())).unflatten(0, is_edge.shape)
    shape = probes.shape[1:]
    scores = states @ gather(probes.flatten(1), owners).unflatten(1, shape).mT
    scores = scores.masked_fill(~is_edge.unsqueeze(2), -torch.inf).flatten(0, 1)
    weights = softmax_terms(scores, owners.repeat_interleave(size), len(counts))
    weights = weights.unflatten(0, is_edge.shape)
    sums = gather_sum((weights.mT @ states).flatten(1), tile, tiles).unflatten(1, shape)
    totals = gather_sum(weights.sum(1), tile, tiles) + (counts == 0).unsqueeze(1)
    return sums / totals.unsqueeze(2)
