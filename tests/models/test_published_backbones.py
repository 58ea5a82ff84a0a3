"""RelGNN and HGT against a recursion over each example that calls PyG's layers as they are."""

from functools import cache

import pytest
import torch

import rdl_pemix
from rdl_pemix import RDL, InputError
from rdl_pemix.context.schema import relations_of
from rdl_pemix.models.network.relgnn import atomic_routes
from tests.models.test_backbone import (
    assert_close,
    examples_of,
    first_state,
    gradients,
    visible_neighbours,
)
from tests.shop import TINY, prepare, randomise, train_tiny, untrained
from tests.shop_tasks import KINDS, shop_with

BACKBONES = ["relgnn", "hgt"]


def star(sources):
    return torch.stack([torch.arange(sources), torch.zeros(sources, dtype=torch.long)])


class Recursion:
    """The states around one example. A node is a table, a row and a depth."""

    def __init__(self, network, prepared, graph, time):
        self.network, self.prepared, self.graph, self.time = network, prepared, graph, time
        self.state = cache(self.state)

    def state(self, layer, node):
        if not layer:
            return first_state(self.network, self.prepared, self.graph, *node[:2], self.time)
        backbone = self.network.backbone
        norm = backbone.norms[layer - 1][backbone.types.nodes[node[0]]]
        return norm(getattr(self, type(backbone).__name__.lower())(layer - 1, node)).relu()

    def around(self, relation, node):
        _, row, depth = node
        fanouts = self.network.settings.fanouts
        if depth == len(fanouts):
            return []
        rows = visible_neighbours(self.prepared, relation, row, self.time)[-fanouts[depth] :]
        return [(relation.source, row, depth + 1) for row in rows]

    def stacked(self, states):
        return torch.cat([torch.empty(0, self.network.settings.channels), *states])

    def relgnn(self, layer, node):
        def fused(conv, bridge):
            parents = [self.state(layer, p) for p in self.around(conv.route.fused, bridge)]
            states = self.stacked(parents), self.state(layer, bridge)
            return conv.fusion(states, star(len(parents)))

        total = 0
        for conv in self.network.backbone.routes[layer]:
            attended, fused_with = conv.route
            if fused_with and attended.source == node[0]:
                total = total + fused(conv, node)
            if attended.target == node[0]:
                others = self.around(attended, node)
                sources = [fused(conv, n) if fused_with else self.state(layer, n) for n in others]
                states = self.stacked(sources), self.state(layer, node)
                total = total + conv.join(conv.attention(states, star(len(sources))))
        return total

    def hgt(self, layer, node):
        types = self.network.backbone.types
        x = {name: [] for name in types.nodes.values()}
        x[types.nodes[node[0]]].append(self.state(layer, node))
        edges = {}
        for relation, edge_type in types.edges.items():
            others = self.around(relation, node) if relation.target == node[0] else []
            edges[edge_type] = star(len(others)) + torch.tensor([[len(x[edge_type[0]])], [0]])
            x[edge_type[0]] += [self.state(layer, other) for other in others]
        x = {name: self.stacked(states) for name, states in x.items()}
        return self.network.backbone.convs[layer](x, edges)[types.nodes[node[0]]][:1]


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(
    ("layers", "heads", "fanouts", "merged_from"),
    [(1, 4, (9, 2), 6), (2, 2, (4, 2), 0), (None, None, (2, 2, 1), 6), (3, 1, (3,), 6)],
)
def test_outputs_and_gradients_equal_a_recursion_over_each_example(
    shop_folder, monkeypatch, backbone, layers, heads, fanouts, merged_from
):
    monkeypatch.setattr("rdl_pemix.models.network.rows._MERGED_FROM", merged_from)
    prepared = prepare(shop_folder, window_reach=0, fanouts=fanouts, layers=layers, heads=heads)
    model = randomise(untrained(prepared, RDL("mim", backbone))).eval()
    graph = prepared.graph("rdl-mim")
    examples = examples_of(prepared)[-6:]
    states = [
        Recursion(model, prepared, graph, time).state(layers or len(fanouts), ("users", row, 0))
        for row, time in zip(examples.rows.tolist(), examples.times.tolist(), strict=True)
    ]
    slow = model.head(torch.cat(states))

    fast = model(graph, examples)

    assert fast.std() > 0.01
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    assert_close(gradients(model, fast), gradients(model, slow))


def test_a_bridge_has_a_route_for_each_ordered_pair_of_its_keys():
    links = [("results", key, key) for key in ("race", "driver", "team")] + [
        ("race", "at", "track")
    ]
    routes = atomic_routes([relation for link in links for relation in relations_of(*link)])
    ways = [
        [*([r.fused.source] if r.fused else []), r.attended.source, r.attended.target]
        for r in routes
    ]
    assert sorted(map(" ".join, ways)) == [
        "driver results race",
        "driver results team",
        "race results driver",
        "race results team",
        "race track",
        "team results driver",
        "team results race",
        "track race",
    ]


@pytest.mark.parametrize("backbone", BACKBONES)
def test_no_tensor_is_made_on_the_default_device(shop_folder, backbone):
    prepared = prepare(shop_folder, fanouts=(3, 2))
    model, examples = untrained(prepared, RDL(backbone=backbone)), examples_of(prepared)
    graph = prepared.graph("rdl")
    with torch.device("meta"):
        loss = model(graph, examples).sum()
        loss.backward()
    assert loss.isfinite()


@pytest.mark.parametrize(
    ("backbone", "encoder"),
    [("relgnn", "pemix"), ("relgnn", "stock"), ("hgt", "gmm"), ("hgt", "mean")],
)
def test_a_saved_model_predicts_as_it_did(shop_folder, tmp_path, backbone, encoder):
    model = train_tiny(shop_folder, RDL(encoder, backbone), layers=1, heads=2)
    model.save(tmp_path / "model")
    before = model.predict(shop_folder, split="test")
    assert before.label.nunique() > 5
    assert rdl_pemix.load(tmp_path / "model").predict(shop_folder, split="test").equals(before)


@pytest.mark.parametrize("kind", KINDS)
def test_every_type_of_task_trains(tmp_path, kind):
    encoder = ["stock", "mean", "mim", "gmm", "pemix"][KINDS.index(kind) % 5]
    grid = {"encoders": [encoder], "backbones": BACKBONES, "seeds": 1, "jobs": 1}
    found = rdl_pemix.compare(shop_with(kind).write(tmp_path), "buys", settings=TINY, **grid)
    assert not found.failures
    assert found.summary().test_rolling_mean.between(0, 100).tolist() == [True, True]


def test_heads_that_cannot_share_the_channels_are_refused(shop_folder):
    with pytest.raises(InputError, match="3 heads cannot share 8 channels"):
        train_tiny(shop_folder, RDL(backbone="hgt"), heads=3)
