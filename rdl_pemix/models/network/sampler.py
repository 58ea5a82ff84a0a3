"""A temporal neighbour sampler made of tensor operations, for any device.

A node is a (row, query time) pair at one depth. Examples that share a time share their nodes, and
all nodes of a row share one encoding of it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rdl_pemix.context.schema import Relation, relations_of
from rdl_pemix.context.timeline import Timeline
from rdl_pemix.data.tables import Database
from rdl_pemix.data.visibility import count_visible, is_visible, parent_horizons


class Nodes(NamedTuple):
    rows: Tensor
    queries: Tensor  # indices into the block's times


class Edges(NamedTuple):
    """The neighbours of one level's nodes, grouped by those nodes."""

    sources: Tensor  # indices into the next level's nodes of the source table
    counts: Tensor
    degrees: Tensor  # the visible neighbours, before sampling


@dataclass
class Block:
    times: Tensor  # of the distinct queries
    horizons: Tensor  # for each of them: rows dated before this are visible
    examples: Tensor  # each example's index among the first level's nodes
    levels: list[dict[str, Nodes]]
    edges: list[dict[Relation, Edges]]  # from level d + 1 into level d


class Sampler:
    def __init__(self, database: Database, tables: Sequence[str], device: torch.device) -> None:
        self.device = device
        self.known_from = {t: self._tensor(database.tables[t].known_from) for t in database.tables}
        self.dated = {name for name, table in database.tables.items() if table.time is not None}
        self.parent_rows: dict[Relation, Tensor] = {}
        self._children: dict[Relation, Timeline] = {}
        for link in database.links:
            upward, downward = relations_of(link.child, link.column, link.parent)
            if link.child in tables:
                self.parent_rows[upward] = self._tensor(link.parent_rows)
                timeline = Timeline.of(database.tables[link.child], link.parent_rows)
                self._children[downward] = Timeline(*map(self._tensor, timeline))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def sample(
        self,
        table: str,
        rows: Tensor,
        times: Tensor,
        relations: Sequence[Relation],
        fanouts: Sequence[int],
        latest: bool,
        shuffle: bool = False,
        horizons: Tensor | None = None,
        own_parents: bool = False,
    ) -> Block:
        """The neighbourhoods of some rows, among rows dated before their horizons, or times.

        A node with too many children keeps the `latest`, or else ones spread evenly in time, from
        an offset that is random with `shuffle`. With `own_parents`, an example also sees its
        parents that are dated at its own time or earlier.
        """
        times, horizons, queries = _distinct_moments(times, times if horizons is None else horizons)
        nodes, examples = _distinct(Nodes(rows, queries), len(times))
        block = Block(times, horizons, examples, [{table: nodes}], [])
        for depth, fanout in enumerate(fanouts, 1):
            reached: dict[str, list[tuple[Relation, Nodes, Tensor, Tensor]]] = defaultdict(list)
            for relation in relations:
                if (targets := block.levels[-1].get(relation.target)) is None:
                    continue
                if relation.from_parent:
                    limits = parent_horizons(times, horizons, own_parents and depth == 1)
                    neighbours, counts = self._visible_parents(relation, targets, limits)
                    degrees = counts
                else:
                    start, degrees = _visible_children(self._children[relation], targets, horizons)
                    counts = degrees.clamp(max=fanout)
                    picks = _pick(start, degrees, counts, latest, shuffle)
                    neighbours = self._children[relation].rows[picks]
                if len(neighbours):
                    queries = targets.queries.repeat_interleave(counts, output_size=len(neighbours))
                    reached[relation.source].append(
                        (relation, Nodes(neighbours, queries), counts, degrees)
                    )
            _append_level(block, reached, deduplicate=depth < len(fanouts))
        return block

    def _visible_parents(
        self, relation: Relation, targets: Nodes, horizons: Tensor
    ) -> tuple[Tensor, Tensor]:
        parents = self.parent_rows[relation][targets.rows]
        visible = parents >= 0
        if relation.source in self.dated and visible.any():
            visible &= is_visible(
                self.known_from[relation.source][parents], horizons[targets.queries]
            )
        return parents[visible], visible.long()


def _visible_children(
    timeline: Timeline, parents: Nodes, horizons: Tensor
) -> tuple[Tensor, Tensor]:
    """Where each parent's children start, and how many its horizon shows."""
    ranks = count_visible(timeline.times, horizons, torch)[parents.queries]
    start = timeline.place(parents.rows, 0, torch)
    return start, timeline.place(parents.rows, ranks, torch) - start


def _pick(start: Tensor, degrees: Tensor, counts: Tensor, latest: bool, shuffle: bool) -> Tensor:
    owner = torch.repeat_interleave(counts)
    step = torch.arange(len(owner), device=start.device) - (counts.cumsum(0) - counts)[owner]
    if latest:
        return (start + degrees - counts)[owner] + step
    offsets = degrees // 2
    if shuffle:
        offsets = torch.randint_like(degrees, 2**62) % degrees.clamp(min=1)
    return start[owner] + (step * degrees[owner] + offsets[owner]) // counts[owner]


def _distinct_moments(times: Tensor, horizons: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct pairs by rising horizon, and each example's index among them."""
    times, by_time = times.unique(return_inverse=True)
    horizons, by_horizon = horizons.unique(return_inverse=True)
    pairs, queries = _distinct(Nodes(by_horizon, by_time), len(times))
    return times[pairs.queries], horizons[pairs.rows], queries


def _distinct(nodes: Nodes, queries: int) -> tuple[Nodes, Tensor]:
    keys, inverse = (nodes.rows * queries + nodes.queries).unique(return_inverse=True)
    return Nodes(keys // queries, keys % queries), inverse


def _append_level(
    block: Block,
    reached: dict[str, list[tuple[Relation, Nodes, Tensor, Tensor]]],
    deduplicate: bool,
) -> None:
    """The last level keeps its duplicates: nothing is computed for its nodes, only looked up."""
    level: dict[str, Nodes] = {}
    edges: dict[Relation, Edges] = {}
    for table, parts in reached.items():
        relations, neighbours, counts, degrees = zip(*parts, strict=True)
        nodes = Nodes(*map(torch.cat, zip(*neighbours, strict=True)))
        if deduplicate:
            nodes, sources = _distinct(nodes, len(block.times))
        else:
            sources = torch.arange(len(nodes.rows), device=nodes.rows.device)
        level[table] = nodes
        grouped = sources.split([len(part.rows) for part in neighbours])
        edges.update(zip(relations, map(Edges, grouped, counts, degrees), strict=True))
    block.levels.append(level)
    block.edges.append(edges)
