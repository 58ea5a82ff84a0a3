"""The two guarantees about time, and planted leaks that show the checks can fail."""

import numpy as np
import pandas as pd
import pytest
import torch

from rdl_pemix.database.tables import Table
from rdl_pemix.relational import graph, positions, prepare, sampler
from rdl_pemix.relational.settings import METHODS
from tests.shop import TEST, VAL, days, make_shop, randomise, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


def with_another_future(shop, since):
    """Every row dated from `since` gets other cells and links, and more rows follow."""
    other = make_shop(seed=99, users=40, orders=600).tables
    users, orders = shop.tables["users"], shop.tables["orders"]
    late = users.joined > since  # a user dated exactly then is a seed, which may read its own row
    for column in users.columns.drop(["id", "joined"]):
        users[column] = users[column].mask(late, other["users"][column])
    future = other["orders"][other["orders"].placed >= since].copy()
    future["id"] += 1000
    future["amount"] *= 50
    future["paid"] = "voucher"
    future.iloc[::3, future.columns.get_loc("product")] = 500
    shop.tables["orders"] = pd.concat([future, orders[orders.placed < since]])
    launched = pd.DataFrame({"id": [500], "region": pd.array([1], "Int64"), "price": [1e4]})
    shop.tables["products"] = pd.concat([launched, shop.tables["products"]]).sort_values("id")
    return shop


def weights_ignore_the_future(path, method="rdl-pemix", preset="default"):
    states = []
    for name, shop in ("a", make_shop()), ("b", with_another_future(make_shop(), VAL)):
        folder = shop.without_sql().write(path / name)
        model = train_tiny(
            folder, method, preset=preset, epochs=2, keep_best_epoch=False, fanouts=(4, 3)
        )
        states.append(model._backbone.state_dict())
    return all(
        a.shape == states[1][name].shape and torch.allclose(a, states[1][name], atol=1e-6, rtol=0)
        for name, a in states[0].items()
    )


def predictions_ignore_the_future(path, day, method="rdl-pemix", entity="users"):
    def shop():
        made = make_shop(products=150).without_sql()
        made.task["entity_table"] = entity
        return made

    before = shop().write(path / "a")
    model = train_tiny(before, method, fanouts=(4, 3))
    randomise(model._backbone)
    after = with_another_future(shop(), days(day)).write(path / "b")
    a, b = (model.predict(f, at=days(day)).set_index("user").label for f in (before, after))
    assert a.std() > 1e-3
    return np.allclose(a, b[a.index], atol=1e-6, rtol=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_rows_after_the_cut_change_no_weight(tmp_path, method, preset):
    assert weights_ignore_the_future(tmp_path, method, preset)


@pytest.mark.parametrize("day", [30, 60, 66, 85])
@pytest.mark.parametrize(
    ("method", "entity"), [("rdl", "users"), ("rdl-pemix", "users"), ("rdl-pemix", "products")]
)
def test_rows_from_a_time_on_change_no_prediction_at_that_time(tmp_path, day, method, entity):
    assert predictions_ignore_the_future(tmp_path, day, method, entity)


def test_a_frozen_prediction_ignores_rows_after_the_test_cut(tmp_path, shop_folder):
    model = train_tiny(shop_folder)
    changed = with_another_future(make_shop(), TEST + pd.Timedelta(seconds=1)).write(tmp_path)

    def differs(protocol):
        a, b = (model.predict(f, split="test", protocol=protocol) for f in (shop_folder, changed))
        return not np.allclose(a.label, b.label, atol=1e-6, rtol=0)

    assert differs("rolling")
    assert not differs("frozen")


def test_test_labels_change_no_prediction(tmp_path, shop, shop_folder):
    shop.labels["test"]["label"] = 1 - shop.labels["test"].label
    honest, flipped = (train_tiny(f, epochs=3) for f in (shop_folder, shop.write(tmp_path)))
    pd.testing.assert_frame_equal(honest.predict(shop_folder), flipped.predict(shop_folder))
    assert honest.result.test_rolling == pytest.approx(1 - flipped.result.test_rolling)


def test_planted_statistics_from_all_rows_are_caught(tmp_path, monkeypatch):
    honest = prepare.fit_columns
    monkeypatch.setattr(prepare, "fit_columns", lambda t, _, *rest: honest(t, 2**60, *rest))
    assert not weights_ignore_the_future(tmp_path, "rdl")


def test_planted_positions_from_the_whole_graph_are_caught(tmp_path, monkeypatch):
    honest = positions.fit_positions
    monkeypatch.setattr(prepare, "fit_positions", lambda db, _, q: honest(db, 2**60, q))
    assert not weights_ignore_the_future(tmp_path)


def test_planted_em_on_all_rows_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Table, "known_before", lambda table, _: table.time_order())
    assert not weights_ignore_the_future(tmp_path, "rdl-gmm")


def test_a_planted_view_of_the_same_second_is_caught(tmp_path, monkeypatch):
    honest = sampler._Children.visible
    monkeypatch.setattr(sampler._Children, "visible", lambda c, n, at: honest(c, n, at + 1))
    assert not predictions_ignore_the_future(tmp_path, 66, "rdl")


def test_a_planted_position_from_later_links_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(
        graph.Positions, "_mean_of_parents", lambda self, table, rows, _: self._placed[table][rows]
    )
    assert not predictions_ignore_the_future(tmp_path, 66, entity="products")
