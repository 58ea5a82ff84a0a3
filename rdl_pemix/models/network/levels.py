"""Message passing on a sampled block, with no state computed that the examples do not read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor, nn

from rdl_pemix.context.schema import Relation
from rdl_pemix.models.network.rows import Level, Part, node_sum
from rdl_pemix.models.network.sampler import Block, Edges
from rdl_pemix.nn.layers import gather

_States = Callable[[int, str], list[Part]]  # by depth and table


@dataclass(frozen=True)
class Frontier:
    """One table's nodes at one depth of a block, as a layer finds them."""

    block: Block
    states: _States
    depth: int
    table: str

    def __len__(self) -> int:
        return len(self.block.levels[self.depth][self.table].rows)

    @property
    def parts(self) -> list[Part]:
        return self.states(self.depth, self.table)

    def edges(self, relation: Relation) -> Edges | None:
        """Those that lead into these nodes, if any were sampled."""
        edges = self.block.edges
        return edges[self.depth].get(relation) if self.depth < len(edges) else None

    def across(self, relation: Relation) -> "Frontier":
        """The nodes that the `edges` of a relation come from."""
        return replace(self, depth=self.depth + 1, table=relation.source)

    def times(self, weight: Tensor, bias: Tensor | None = None) -> list[Part]:
        """A linear map of the states. It is applied to each distinct row and age, not each node."""
        return [
            Part(part.times(weight, None if place else bias), part.slots)
            for place, part in enumerate(self.parts)
        ]

    def parents_times(
        self, relation: Relation, weight: Tensor, bias: Tensor | None = None
    ) -> list[Part]:
        """A linear map of each node's parent, and nothing for a node that sees none."""
        if (edges := self.edges(relation)) is None:
            return []
        parents = torch.full_like(edges.counts, -1).masked_scatter_(edges.counts > 0, edges.sources)
        return selected(self.across(relation).times(weight, bias), parents)


class OnLevels(nn.Module):
    """A backbone whose `update` is called for just the frontiers that the examples depend on."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, block: Block, levels: list[Level]) -> Tensor:
        """[examples, channels], from the encoded rows of each of the block's levels."""

        def encoded(depth: int, table: str) -> list[Part]:
            return levels[depth][table]

        def updated(layer: int, before: _States, depth: int, table: str) -> list[Part]:
            return self.update(layer, Frontier(block, before, depth, table))

        states: _States = encoded
        for layer in range(self.layers):
            states = cache(partial(updated, layer, states))
        (entity,) = levels[0]
        return gather(node_sum(states(0, entity)), block.examples)

    def update(self, layer: int, nodes: Frontier) -> list[Part]:
        """The states of the `nodes` after that `layer`."""
        raise NotImplementedError


def selected(parts: list[Part], nodes: Tensor) -> list[Part]:
    """The states of some `nodes`. A node of -1 has none."""
    return [
        part._replace(
            slots=nodes if part.slots is None else part.slots[nodes].where(nodes >= 0, -1)
        )
        for part in parts
    ]


def softmax_terms(scores: Tensor, owners: Tensor, nodes: int) -> Tensor:
    """The exponentials of [edges, heads] `scores`, scaled so that each owner's largest is 1."""
    index = owners.unsqueeze(1).expand_as(scores)
    largest = scores.new_zeros(nodes, scores.size(1))
    largest.scatter_reduce_(0, index, scores.detach(), "amax", include_self=False)
    return (scores - largest[owners]).exp()
