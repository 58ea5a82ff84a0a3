"""What a method is given: named features, the graph, and no label that is scored."""

import json

import numpy as np
import pandas as pd
import pytest

from rdl_pemix import DataWarning
from rdl_pemix.context import planning
from rdl_pemix.data import visibility
from tests.shop import VAL, days, prepare, train_tiny
from tests.shop_tasks import KINDS, shop_with


def test_each_name_says_what_its_column_holds(shop, shop_folder):
    prepared = prepare(shop_folder, compress_tails=False)
    examples = prepared.val[prepared.val.times == days(70)]
    found = examples.features().set_axis(examples.rows)
    users, orders = shop.tables["users"], shop.tables["orders"]
    orders, early = orders[orders.placed < days(70)], orders.amount[orders.placed < VAL]
    scores = (orders.amount - early.mean()) / early.std(ddof=0)
    latest = orders.groupby("user").placed.transform("max")
    basic = (users.plan == "b").where(users.plan.notna()).astype(float)
    expected = {
        "orders: log count, last 30 days": np.log1p(
            (orders.placed >= days(40)).groupby(orders.user).sum()
        ),
        "orders: log days since the first": np.log1p(
            (days(70) - orders.groupby("user").placed.min()).dt.days
        ),
        "orders.amount: mean, all time": scores.groupby(orders.user).mean(),
        "orders.amount: mean, 10 days to the latest": scores.where(
            orders.placed >= latest - pd.Timedelta(days=10)
        )
        .groupby(orders.user)
        .mean(),
        "orders.channel = web: share, all time": (orders.channel == "web")
        .where(orders.channel.notna())
        .astype(float)
        .groupby(orders.user)
        .mean(),
        "users.plan = b": basic,
        "users.born: year": users.born.dt.year,
        "inviter > users.plan = b": users.inviter.map(basic.where(users.joined < days(70))),
    }
    for name, values in expected.items():
        shared = found.index.intersection(values.index)
        np.testing.assert_allclose(
            found[name][shared], values[shared].astype(float), atol=4e-3, err_msg=name
        )
        assert len(shared) > 30


@pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_saves_one_distinct_name_for_each_feature(tmp_path, kind):
    model = train_tiny(shop_with(kind).write(tmp_path / "db"), "lightgbm", past_labels=True)
    model.save(tmp_path / "model")
    features = json.loads((tmp_path / "model/model.json").read_text())["features"]
    assert len({f["name"] for f in features}) == len(features)
    read = model._estimator._places or features  # a ranker leaves out the wide ones
    assert len(read) == model._estimator._boosters[0].num_feature()
    assert all(
        f["column"] in f["name"] and f["table"] in f["name"] for f in features if f["column"]
    )


def test_the_graph_ends_at_the_last_horizon_and_keeps_the_links(shop, shop_folder):
    examples, orders = prepare(shop_folder).val, shop.tables["orders"]
    graph = examples.graph()
    assert graph.validate()
    assert graph["orders"].n_id.tolist() == orders.id[orders.placed < days(70)].tolist()
    assert (graph["users"].n_id[graph["users"].example_index].numpy() == examples.rows).all()
    children, parents = graph["orders", "f2p_product", "products"].edge_index
    linked = orders["product"][orders.placed < days(70)].dropna()
    assert graph["orders"].n_id[children].tolist() == linked.index.tolist()
    assert graph["products"].n_id[parents].tolist() == linked.tolist()


def test_a_column_to_fill_in_is_gone_from_all_that_a_method_holds(tmp_path):
    prepared = prepare(shop_with("fill-number").write(tmp_path))
    assert prepared.database.tables["orders"].column("amount").null_count == 400
    assert not prepared.train.features().columns.str.contains("amount").any()


def test_the_cap_on_routes_names_what_it_drops(shop_folder, monkeypatch):
    monkeypatch.setattr(planning, "_MAX_PATHS", 3)
    dropped = "region > users, inviter > users, inviter > orders and 1 more"
    with pytest.warns(DataWarning, match=dropped):
        prepare(shop_folder)


def test_one_rule_decides_what_the_sampler_aggregates_and_candidates_see(tmp_path, monkeypatch):
    def seen():
        prepared = prepare(shop_with("recommendation").write(tmp_path))
        train, batch = prepared.train, prepared.batch()
        relations = prepared.schema.relations
        block = prepared.graph("rdl").sampler.sample(
            "users", batch.rows, batch.times, relations, [99], True
        )
        monkeypatch.undo()
        return [
            len(block.levels[1]["orders"].rows),
            train.history()[:, 0].sum(dtype=float),
            (train.candidate_items()[0] >= 0).sum(),
        ]

    honest = seen()
    monkeypatch.setattr(visibility, "last_visible", lambda horizons: horizons + 5 * 86_400)
    assert all(more > less for more, less in zip(seen(), honest, strict=True))
