"""The fast path against RelBench's own modules, run on the whole visible graph."""

import copy

import numpy as np
import pytest
import torch
from relbench.modeling.nn import HeteroEncoder, HeteroGraphSAGE
from torch_frame import NAStrategy, stype
from torch_frame import nn as frame_nn

from rdl_pemix import RDL
from rdl_pemix.models.network.frames import frame_schema
from rdl_pemix.nn.encoders import with_positions
from tests.shop import METHODS, make_shop, prepare, randomise, train_tiny, untrained

EVERYTHING = 1000


def examples_of(prepared):
    examples = prepared.batch()
    examples = examples[
        torch.tensor(prepared.database.tables["users"].time)[examples.rows] < examples.times
    ]
    return examples[torch.tensor([*range(0, len(examples), 3), 0])]  # one stands twice


def through_stock_modules(network, rows_encoder, prepared, graph):
    backbone, examples = network.backbone, examples_of(prepared)
    rows, times = examples.rows, examples.times
    tables, names = prepared.database.tables, backbone.node_types
    outputs = torch.zeros(len(rows))
    for time in times.unique():
        frames = dict(graph.frames)
        for name in frames if graph.positions else ():
            every = torch.arange(len(tables[name]))
            found = graph.positions.at(name, every, time.expand(len(every)))
            frames[name] = with_positions(frames[name], found)
        x = rows_encoder({names[name]: frame for name, frame in frames.items()})
        dates = {
            names[n]: torch.tensor(tables[n].time) for n in names if tables[n].time is not None
        }
        owners = {name: torch.zeros_like(date) for name, date in dates.items()}
        ages = network.rows.ages(time.view(1), dates, owners)
        x = {name: value + ages.get(name, 0) for name, value in x.items()}

        edges = {}
        for relation, edge_type in backbone.edge_types.items():
            child = relation.target if relation.from_parent else relation.source
            link = next(
                x
                for x in prepared.database.links
                if (x.child, x.column) == (child, relation.column)
            )
            pairs = [(c, p) for c, p in enumerate(link.parent_rows) if p >= 0]
            pairs = [pair[::-1] for pair in pairs] if relation.from_parent else pairs
            source = tables[relation.source]
            always = relation.from_parent and source.time is None
            pairs = [pair for pair in pairs if always or source.known_from[pair[0]] < time]
            edges[edge_type] = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
        states = backbone.sage(x, edges)[names["users"]]
        outputs = torch.where(times == time, network.head(states[rows]).flatten(), outputs)
    return outputs[:, None]


def gradients(module, outputs):
    module.zero_grad()
    (outputs.flatten() * torch.linspace(-1, 2, len(outputs))).sum().backward()
    return {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad.clone()
        for name, weight in module.named_parameters()
    }


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=5e-4, rtol=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("layers", "aggregation", "merged_from"),
    [(1, "sum", 6), (2, "sum", 0), (2, "sum", 1000), (3, "mean", 6)],
)
def test_outputs_and_gradients_equal_the_modules_own(
    shop_folder, monkeypatch, method, layers, aggregation, merged_from
):
    monkeypatch.setattr("rdl_pemix.models.network.rows._MERGED_FROM", merged_from)
    prepared = prepare(
        shop_folder, "paper", fanouts=(EVERYTHING,) * layers, aggregation=aggregation, blocks=2
    )
    torch.manual_seed(0)
    model, graph = untrained(prepared, method), prepared.graph(method)
    randomise(model).eval()

    fast = model(graph, examples_of(prepared))
    slow = through_stock_modules(model, model.rows.tables, prepared, graph)

    assert fast.std() > 0.01
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    assert_close(gradients(model, fast), gradients(model, slow))


def test_rdl_equals_an_untouched_hetero_encoder_with_mean_filling(shop_folder):
    prepared = prepare(shop_folder, "paper", fanouts=(EVERYTHING, EVERYTHING))
    torch.manual_seed(0)
    model, graph = untrained(prepared, "rdl"), copy.copy(prepared.graph("rdl"))
    backbone = randomise(model).eval().backbone
    schemas = {
        backbone.node_types[name]: frame_schema(table.columns)
        for name, table in prepared.schema.tables.items()
    }
    stock = HeteroEncoder(
        8,
        {name: schema.names for name, schema in schemas.items()},
        {name: schema.statistics for name, schema in schemas.items()},
        torch_frame_model_kwargs={"channels": 8, "num_layers": 1},
        default_stype_encoder_cls_kwargs={
            stype.numerical: (frame_nn.LinearEncoder, {"na_strategy": NAStrategy.MEAN}),
            stype.categorical: (frame_nn.EmbeddingEncoder, {}),
            stype.multicategorical: (frame_nn.MultiCategoricalEmbeddingEncoder, {}),
            stype.embedding: (frame_nn.LinearEmbeddingEncoder, {}),
            stype.timestamp: (frame_nn.TimestampEncoder, {}),
        },
    ).eval()
    ours = {n.replace(".stock", ""): w for n, w in model.rows.tables.named_parameters()}
    with torch.no_grad():
        for name, weight in stock.named_parameters():
            weight.copy_(ours[name])
    fast = model(graph, examples_of(prepared))

    # The stock modules take no NaN in text, and no year before their first.
    graph.frames = copy.deepcopy(graph.frames)
    graph.frames["orders"].feat_dict[stype.embedding].values.nan_to_num_()
    born = graph.frames["users"].feat_dict[stype.timestamp][:, 1, 0]
    born[born > 0] = born[born > 0].clamp(min=prepared.schema.tables["users"].columns[4].first_year)
    slow = through_stock_modules(model, stock, prepared, graph)

    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    found = {n.replace(".stock", ""): g for n, g in gradients(model.rows.tables, fast).items()}
    assert_close(found, gradients(stock, slow))


def test_methods_agree_on_a_database_without_nulls(tmp_path):
    prepared = prepare(make_shop(nulls=0).write(tmp_path))
    trained = train_tiny(tmp_path, "rdl-pemix")._estimator.networks[0]
    weights = randomise(trained).state_dict()
    outputs = []
    for method in METHODS:
        model = untrained(prepared, method)
        shared = {n: w for n, w in weights.items() if "mixture" not in n}
        model.load_state_dict(shared, strict=False)
        model.eval()
        outputs.append(model(prepared.graph(method), examples_of(prepared)))
    for other in outputs[1:]:
        torch.testing.assert_close(other, outputs[0])


@pytest.mark.parametrize("method", METHODS)
def test_every_gradient_is_finite(tmp_path, method):
    shop = make_shop(nulls=0.6)
    shop.tables["users"]["income"] = np.nan
    prepared = prepare(shop.write(tmp_path))
    model = untrained(prepared, method)
    outputs = model(prepared.graph(method), examples_of(prepared))
    assert all(g.isfinite().all() for g in gradients(model, outputs).values())


def test_the_task_loss_reaches_every_part_of_the_mixture(shop_folder):
    prepared = prepare(shop_folder)
    model = untrained(prepared, "rdl-pemix")
    randomise(model)
    outputs = model(prepared.graph("rdl-pemix"), examples_of(prepared))
    mixture = model.rows.table_model("users").encoder.mixture
    assert all(gradient.abs().sum() > 0 for gradient in gradients(mixture, outputs).values())


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_no_tensor_is_made_on_the_default_device(shop_folder, preset):
    """Such a tensor would stay on the CPU in a GPU run. Here it is `meta`, and the pass fails."""
    prepared = prepare(shop_folder, preset, fanouts=(3, 2))
    model, examples = untrained(prepared, "rdl-pemix"), examples_of(prepared)
    graph = prepared.graph("rdl-pemix")
    with torch.device("meta"):
        loss = model(graph, examples).sum()
        loss.backward()
    assert loss.isfinite()


def visible_neighbours(prepared, relation, row, time):
    """Oldest first."""
    child = relation.target if relation.from_parent else relation.source
    link = next(
        x for x in prepared.database.links if (x.child, x.column) == (child, relation.column)
    )
    source = prepared.database.tables[relation.source]
    if relation.from_parent:
        parent = link.parent_rows[row]
        return [parent] * bool(parent >= 0 and (source.time is None or source.time[parent] < time))
    found = np.flatnonzero((link.parent_rows == row) & (source.known_from < time))
    return sorted(found, key=lambda child: (source.known_from[child], child))


def first_state(network, prepared, graph, table, row, time):
    rows, times = network.rows, prepared.database.tables[table].time
    x = rows.table_model(table)(graph.frames[table][[int(row)]])
    if times is None:
        return x
    name = rows.names[table]
    age = torch.tensor([(time - times[row]) / 86_400]).float().log1p()
    return x + rows.ages.lin_dict[name](rows.ages.encoder_dict[name](age))


def by_recursion(network, prepared, graph, row, time):
    """One example's output under the default preset, by the textbook rule and nothing shared."""
    sage, fanouts = network.backbone, network.settings.fanouts

    def state(table, row, layer, depth):
        name = sage.node_types[table]
        if not layer:
            return first_state(network, prepared, graph, table, row, time)
        own, total = state(table, row, layer - 1, depth), 0
        for place, (relation, edge_type) in enumerate(sage.edge_types.items()):
            if relation.target != table:
                continue
            conv = sage.sage.convs[layer - 1].convs[edge_type]
            found = visible_neighbours(prepared, relation, row, time)
            latest = [
                state(relation.source, r, layer - 1, depth + 1) for r in found[-fanouts[depth] :]
            ]
            total = (
                total
                + conv.lin_l(sum(latest) / len(latest) if latest else 0 * own)
                + conv.lin_r(own)
            )
            if not relation.from_parent:
                total = total + np.log1p(len(found)) * sage.degree_vectors[layer - 1, place]
        return sage.sage.norms[layer - 1][name](total).relu()

    return state("users", row, len(fanouts), 0)


def test_the_default_backbone_equals_a_recursion_over_each_example(shop_folder):
    prepared = prepare(shop_folder, fanouts=(3, 2))
    model, graph = randomise(untrained(prepared, "rdl-mim")).eval(), prepared.graph("rdl-mim")
    examples = examples_of(prepared)[-8:]
    pairs = zip(examples.rows.tolist(), examples.times.tolist(), strict=True)
    states = torch.cat([by_recursion(model, prepared, graph, *pair) for pair in pairs])
    scores = ((examples.aggregates - model.aggregates.mean) / model.aggregates.scale).nan_to_num()
    slow = model.head(states + model.blend(torch.cat([states, scores.clamp(-10, 10)], 1)))

    fast = model(graph, examples)

    assert fast.std() > 0.01
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    assert_close(gradients(model, fast), gradients(model, slow))


def test_relbenchs_sage_as_a_users_backbone_equals_the_fused_one(shop_folder):
    def stock(node_types, edge_types, channels, layers):
        return HeteroGraphSAGE(node_types, edge_types, channels, "sum", layers)

    prepared = prepare(shop_folder, "paper", fanouts=(4, 3))
    fused, plain = (untrained(prepared, RDL(backbone=b)).eval() for b in ("sage", stock))
    weights = randomise(fused).state_dict()
    plain.load_state_dict(
        {n.replace("backbone.sage", "backbone.module"): w for n, w in weights.items()}
    )
    found = [model(prepared.graph("rdl"), examples_of(prepared)) for model in (fused, plain)]
    assert found[0].std() > 0.01
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_an_indicator_as_a_users_encoder_equals_mim(shop_folder):
    class Indicator(torch.nn.Module):
        def __init__(self, columns, channels):
            super().__init__()
            self.vectors = torch.nn.Parameter(torch.zeros(columns, channels))

        def forward(self, tokens, nulls):
            return tokens + nulls.unsqueeze(2) * self.vectors

    prepared = prepare(shop_folder)
    ours, theirs = (untrained(prepared, RDL(encoder=e)).eval() for e in ("mim", Indicator))
    theirs.load_state_dict(randomise(ours).state_dict(), strict=False)
    for table in prepared.schema.tables:
        vectors = ours.rows.table_model(table).encoder
        vectors = torch.cat([vectors.null_vectors[kind.value] for kind in vectors.columns])
        theirs.rows.table_model(table).encoder.own.vectors.data = vectors.squeeze(1)
    found = [model(prepared.graph("rdl"), examples_of(prepared)) for model in (ours, theirs)]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
