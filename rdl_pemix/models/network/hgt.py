"""The heterogeneous graph transformer (Hu, Dong, Wang and Sun, 2020).

PyG's `HGTConv` holds the weights. Keys and values are computed once for each distinct row.
"""

import torch
from torch import Tensor, nn
from torch_geometric.nn import HGTConv

from rdl_pemix.context.schema import Relation
from rdl_pemix.models.network.levels import Frontier, OnLevels, selected, softmax_terms
from rdl_pemix.models.network.rows import GraphTypes, Part, node_sum
from rdl_pemix.nn.layers import gather, gather_sum, linear, norm_relu_dropout

_KEY, _QUERY, _VALUE = range(3)  # in the order of HGTConv's one layer for all three


class HGT(OnLevels):
    """Each layer is followed by a layer norm and a ReLU, as in RelBench's GraphSAGE."""

    def __init__(self, types: GraphTypes, channels: int, layers: int, heads: int) -> None:
        super().__init__(layers)
        self.types = types
        self.relations = list(types.edges)
        metadata = list(types.nodes.values()), list(types.edges.values())
        self.convs = nn.ModuleList(
            HGTConv(channels, channels, metadata, heads)
            for _ in range(layers if self.relations else 0)
        )
        self.norms = types.layer_norms(channels, layers)

    def update(self, layer: int, nodes: Frontier) -> list[Part]:
        incoming = [relation for relation in self.relations if relation.target == nodes.table]
        if not incoming:  # a table without links keeps its embedding
            return nodes.parts
        conv: HGTConv = self.convs[layer]
        name = self.types.nodes[nodes.table]
        out = conv.out_lin.lins[name]
        states = node_sum(nodes.parts)
        new = out.bias
        if any(map(nodes.edges, incoming)):
            messages = self._messages(conv, nodes, incoming)
            new = linear(nn.functional.gelu(messages), out.weight, out.bias)
        mixed = torch.lerp(states, new, conv.skip[name].sigmoid())
        return [Part(norm_relu_dropout(mixed, self.norms[layer][name]), None)]

    def _messages(self, conv: HGTConv, nodes: Frontier, incoming: list[Relation]) -> Tensor:
        """[nodes, channels]. One softmax spans the edges of all relations."""
        shape = conv.heads, conv.out_channels // conv.heads
        queries = node_sum(nodes.times(*self._projection(conv, nodes.table, _QUERY)))
        sampled = {relation: edges for relation in incoming if (edges := nodes.edges(relation))}
        owners = [torch.repeat_interleave(edges.counts) for edges in sampled.values()]
        scores = []
        for (relation, edges), its_owners in zip(sampled.items(), owners, strict=True):
            keys = self._of_sources(conv, nodes, relation, edges.sources, _KEY)
            products = (keys * gather(queries, its_owners)).unflatten(1, shape).sum(2)
            prior = conv.p_rel["__".join(self.types.edges[relation])]
            scores.append(products * (prior / shape[1] ** 0.5))
        terms = softmax_terms(torch.cat(scores), torch.cat(owners), len(nodes))
        sums = totals = queries.new_zeros(())
        by_relation = terms.split(list(map(len, owners)))
        for (relation, edges), weights in zip(sampled.items(), by_relation, strict=True):
            values = self._of_sources(conv, nodes, relation, edges.sources, _VALUE)
            weighted = (values.unflatten(1, shape) * weights.unsqueeze(2)).flatten(1)
            every = torch.arange(len(weights), device=weights.device)
            sums = sums + gather_sum(weighted, every, edges.counts)
            totals = totals + gather_sum(weights, every, edges.counts)
        return (sums.unflatten(1, shape) / (totals + (totals == 0)).unsqueeze(2)).flatten(1)

    def _of_sources(
        self, conv: HGTConv, nodes: Frontier, relation: Relation, sources: Tensor, role: int
    ) -> Tensor:
        """[edges, channels]: keys or values, after each head's matrix for the `relation`."""
        matrices = (conv.k_rel if role == _KEY else conv.v_rel).weight
        of_heads = matrices[self.relations.index(relation) :: len(self.relations)]
        mixing = torch.block_diag(*of_heads.mT)
        weight, bias = self._projection(conv, relation.source, role)
        parts = nodes.across(relation).times(mixing @ weight, mixing @ bias)
        return node_sum(selected(parts, sources))

    def _projection(self, conv: HGTConv, table: str, role: int) -> tuple[Tensor, Tensor]:
        layer = conv.kqv_lin.lins[self.types.nodes[table]]
        return layer.weight.chunk(3)[role], layer.bias.chunk(3)[role]
