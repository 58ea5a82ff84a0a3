"""The two guarantees about time, and planted leaks that show the checks can fail."""

import numpy as np
import pandas as pd
import pytest
import torch

import rdl_pemix
from rdl_pemix.context import lags, planning, positions
from rdl_pemix.context.timeline import Timeline
from rdl_pemix.data.tables import Table, read_database
from rdl_pemix.datasets.opening import open_dataset
from rdl_pemix.models.estimators import rdl
from rdl_pemix.models.network import sampler, tensors
from rdl_pemix.tasks.label_sql import stays_in_window
from tests.shop import METHODS, TEST, VAL, days, make_shop, randomise, train_tiny
from tests.shop import prepare as prepare_shop
from tests.shop_tasks import shop_with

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
        states.append(model._estimator.networks.state_dict())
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
    model = train_tiny(
        before, method, fanouts=(4, 3), **{"leaf_rows": 3} if method == "lightgbm" else {}
    )
    if method != "lightgbm":
        randomise(model._estimator.networks)
    after = with_another_future(shop(), days(day)).write(path / "b")
    a, b = (model.predict(f, at=days(day)).set_index("user").label for f in (before, after))
    assert a.std() > 1e-3
    return np.allclose(a, b[a.index], atol=1e-6, rtol=0)


@pytest.mark.parametrize("method", [*METHODS, "context-pemix", "rdl-outages"])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_rows_after_the_cut_change_no_weight(tmp_path, method, preset):
    assert weights_ignore_the_future(tmp_path, method, preset)


@pytest.mark.parametrize("day", [30, 60, 66, 85])
@pytest.mark.parametrize(
    ("method", "entity"),
    [("rdl", "users"), ("rdl-pemix", "users"), ("rdl-pemix", "products"), ("lightgbm", "users")],
)
def test_rows_from_a_time_on_change_no_prediction_at_that_time(tmp_path, day, method, entity):
    assert predictions_ignore_the_future(tmp_path, day, method, entity)


@pytest.mark.parametrize("day", [66, 85])
@pytest.mark.parametrize("method", ["context-pemix", "rdl-carry"])
def test_during_an_outage_later_rows_change_no_prediction(tmp_path, method, day):
    def shop():
        made = make_shop(orders=900, nulls=0.05).without_sql()
        users, orders = made.tables["users"], made.tables["orders"]
        orders.loc[(orders.placed >= VAL) & (orders.id % 4 > 0), ["amount", "paid"]] = None
        users.loc[34:, ["joined", "age", "plan"]] = days(day), None, None
        return made

    before = shop().write(tmp_path / "a")
    model = train_tiny(before, method, fanouts=(4, 3))
    randomise(model._estimator.networks)
    after = with_another_future(shop(), days(day)).write(tmp_path / "b")
    with pytest.warns(rdl_pemix.DataWarning, match="[Ff]illed"):
        a, b = (model.predict(folder, at=days(day)).label for folder in (before, after))
    assert a.std() > 1e-3 and np.allclose(a, b, atol=1e-6, rtol=0)


def test_rows_after_the_cut_change_no_context_mixture(tmp_path):
    shops = make_shop(), with_another_future(make_shop(), VAL)
    folders = (shop.without_sql().write(tmp_path / str(i)) for i, shop in enumerate(shops))
    a, b = (prepare_shop(f, fill="context").preprocessor.repair.filler.mixtures for f in folders)
    assert list(a) == list(b) and len(a) > 2
    for name in a:
        np.testing.assert_allclose(a[name].loadings, b[name].loadings, atol=1e-6)


def test_rows_after_the_cut_change_no_tree(tmp_path):
    """Validation stops the trees, so here it has only examples that are at the cut."""
    trees = []
    for name, shop in ("a", make_shop()), ("b", with_another_future(make_shop(), VAL)):
        shop.labels["val"] = shop.labels["val"].query("timestamp == @VAL")
        model = train_tiny(
            shop.without_sql().write(tmp_path / name), "lightgbm", leaf_rows=3, refit=False
        )
        trees.append(model._estimator.get_state()["boosters"][0].tobytes())
    assert trees[0] == trees[1] and b"split_feature=" in trees[0]


def lagged_labels_ignore_the_future(path, day):
    shops = make_shop(orders=600), with_another_future(make_shop(orders=600), days(day))
    a, b = (
        rdl_pemix.features(shop.write(path / str(i)), "buys", at=days(day)).filter(like="label")
        for i, shop in enumerate(shops)
    )
    assert a["label | last 10 days"].nunique() == 2
    return a.equals(b)


@pytest.mark.parametrize("day", [60, 66, 85])
def test_rows_from_a_time_on_change_no_lagged_label(tmp_path, day):
    assert lagged_labels_ignore_the_future(tmp_path, day)


def test_a_window_that_closes_at_the_very_time_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(lags, "last_visible", lambda horizons: horizons)
    assert not lagged_labels_ignore_the_future(tmp_path, 66)


def with_peeking_sql(shop, later):
    """A subquery that reads later orders, but only for windows after the training times."""
    peek = "t.timestamp > '2020-02-25' AND u.id IN (SELECT user FROM orders WHERE amount > 1e6)"
    shop.task["sql"] = shop.task["sql"].replace("count(o.id) > 0", f"count(o.id) > 0 OR {peek}")
    shop.task["sql"] = shop.task["sql"].replace("GROUP BY ALL", "GROUP BY 1, 2")
    shop.tables["orders"].loc[shop.tables["orders"].placed > days(90), "amount"] = 1e7 * later


def with_timeless_lines(shop, later):
    """Lines have no time, and belong to orders of the future."""
    orders = shop.tables["orders"]
    lines = orders[orders.placed > days(90 if later else 200)]
    shop.tables["lines"] = pd.DataFrame({"parent": lines.id, "user": lines.user})
    shop.manifest["tables"]["lines"] = {"fkeys": {"parent": "orders", "user": "users"}}
    shop.task["sql"] = shop.task["sql"].replace("count(o.id)", "count(o.id) + count(l.user)")
    shop.task["sql"] = shop.task["sql"].replace("GROUP", "LEFT JOIN lines l ON l.user = u.id GROUP")


def with_later_parents(shop, later):
    """Orders since the training times are billed much later, and `task` reads the bill."""
    orders = shop.tables["orders"]
    orders["bill"] = (orders.placed > days(62)).astype(int)
    bills = {"id": [0, 1], "sent": days([0, 95]), "total": [1, int(later)]}
    shop.tables["bills"] = pd.DataFrame(bills)
    shop.manifest["tables"]["bills"] = {"pkey": "id", "time_col": "sent"}
    shop.manifest["tables"]["orders"]["fkeys"]["bill"] = "bills"
    return {"entity": "users", "events": "orders", "days": 10, "where": "bills.total > 0"}


@pytest.mark.parametrize("plant", [with_peeking_sql, with_timeless_lines, with_later_parents])
def test_a_query_that_passes_the_probes_still_shows_no_later_row(tmp_path, plant):
    lagged = []
    for later in False, True:
        shop = make_shop()
        shop.labels.clear()
        forecast = plant(shop, later)
        folder = shop.write(tmp_path / str(later))
        if forecast:
            rdl_pemix.define_task(folder, "buys", **forecast, overwrite=True)
        lagged.append(rdl_pemix.features(folder, "buys", at=days(75)).filter(like="label |"))
    assert lagged[0]["label | 2 windows ago"].nunique() == 2
    pd.testing.assert_frame_equal(*lagged)


@pytest.mark.parametrize(
    ("task", "old", "new", "is_proved"),
    [
        ("buys", "", "", True),
        ("buys", "AND o.placed <=", "OR o.placed <=", False),
        ("buys", "u.joined <= t.timestamp", "true", False),
        ("buys", "LEFT JOIN", "RIGHT JOIN", False),
        ("buys", "SELECT t.timestamp", "SELECT min(t.timestamp) AS timestamp", False),
        ("buys", "count(o.id)", "sum(count(o.id)) OVER ()", False),
        ("written", "", "", True),
        ("written", "'{timedelta}'", "'{timedelta}' * 2", False),
        ("written", " AS counted", " AND j0.id < (SELECT max(id) FROM orders) AS counted", False),
    ],
)
def test_only_a_bounded_query_runs_on_the_whole_database(tmp_path, shop, task, old, new, is_proved):
    folder = open_dataset(shop.write(tmp_path))
    if task == "written":
        options = {"where": "price > 3", "entity_where": "age>20", "active_days": 30}
        options |= {"predict": "sum", "column": "amount", "threshold": 5}
        rdl_pemix.define_task(tmp_path, task, entity="users", events="orders", days=10, **options)
    manifest = folder.find_task(task).manifest
    manifest.sql = manifest.sql.replace(old, new)
    assert stays_in_window(manifest, read_database(folder)) == is_proved


def test_a_window_whose_categories_were_lost_has_no_lagged_label(tmp_path):
    shop = make_shop(orders=900, nulls=0)
    orders = shop.tables["orders"]
    orders.loc[orders.placed > days(76), "paid"] = None
    options = {"entity": "users", "events": "orders", "days": 10, "where": "paid=cash"}
    task = rdl_pemix.define_task(shop.write(tmp_path), "cash", **options)
    features = rdl_pemix.features(tmp_path, task, at=days(95), settings={"fill": "context"})
    assert features[["label | last 10 days", "label | 2 windows ago"]].isna().all(axis=None)
    assert features["label | 3 windows ago"].nunique() == 2


@pytest.mark.parametrize(
    ("old", "new", "ignored", "reason"),
    [
        ("'{timedelta}'", "'{timedelta}' * 3", {}, "reads rows from after its window"),
        ("= u.id", "= u.id AND o.returned IS NULL", {}, "reads orders.returned, whose dates"),
        ("= u.id", "= u.id AND o.amount > 9", {"orders.amount": "ignore"}, "may not read"),
        ("o.placed <=", "o.placed =", {}, "only at its own times"),
    ],
)
def test_an_unsafe_query_gives_no_lagged_labels(tmp_path, shop, old, new, ignored, reason):
    orders = shop.tables["orders"]
    orders["returned"] = (orders.placed + pd.Timedelta(days=15)).where(orders.id % 2 == 0)
    shop.task["sql"] = shop.task["sql"].replace(old, new)
    with pytest.warns(rdl_pemix.DataWarning, match=reason):
        found = rdl_pemix.features(shop.write(tmp_path), "buys", split="val", column_types=ignored)
    assert not len(found.filter(like="label |").columns)


@pytest.mark.parametrize("kind", ["regression", "multiclass_classification"])
def test_rows_of_the_test_period_change_no_blend_weight_calibration_or_interval(tmp_path, kind):
    since, models = TEST + pd.Timedelta(days=1), []
    for name, shop in ("a", shop_with(kind)), ("b", with_another_future(shop_with(kind), since)):
        models.append(train_tiny(shop.write(tmp_path / name), "blend", leaf_rows=3))
    a, b = (model._spec for model in models)
    assert a.result.test_rolling != b.result.test_rolling and (a.calibration or a.intervals)
    assert (a.result.weights, a.calibration, a.intervals) == (
        b.result.weights,
        b.calibration,
        b.intervals,
    )
    pd.testing.assert_frame_equal(*(model.predict(tmp_path / "a") for model in models))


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
    options = {"epochs": 3, "past_labels": True, "refit": True}
    honest, flipped = (train_tiny(f, **options) for f in (shop_folder, shop.write(tmp_path)))
    pd.testing.assert_frame_equal(honest.predict(shop_folder), flipped.predict(tmp_path))
    assert honest.result.test_rolling == pytest.approx(1 - flipped.result.test_rolling)


def test_planted_statistics_from_all_rows_are_caught(tmp_path, monkeypatch):
    honest = planning.fit_columns
    monkeypatch.setattr(planning, "fit_columns", lambda t, _, *rest: honest(t, 2**60, *rest))
    assert not weights_ignore_the_future(tmp_path, "rdl")


def test_planted_positions_from_the_whole_graph_are_caught(tmp_path, monkeypatch):
    honest = positions.fit_positions
    monkeypatch.setattr(rdl, "fit_positions", lambda db, _, q: honest(db, 2**60, q))
    assert not weights_ignore_the_future(tmp_path)


def test_planted_em_on_all_rows_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Table, "known_before", lambda table, _: table.time_order())
    assert not weights_ignore_the_future(tmp_path, "rdl-gmm")


def test_a_planted_view_of_the_same_second_is_caught(tmp_path, monkeypatch):
    honest = sampler._visible_children
    monkeypatch.setattr(sampler, "_visible_children", lambda t, n, at: honest(t, n, at + 1))
    assert not predictions_ignore_the_future(tmp_path, 66, "rdl")


def test_a_planted_position_from_later_links_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(
        tensors.Positions,
        "_mean_of_parents",
        lambda self, table, rows, _: self._placed[table][rows],
    )
    assert not predictions_ignore_the_future(tmp_path, 66, entity="products")


def test_planted_aggregates_of_the_same_second_are_caught(tmp_path, monkeypatch):
    honest = Timeline.visible
    monkeypatch.setattr(Timeline, "visible", lambda t, groups, at: honest(t, groups, at + 1))
    assert not predictions_ignore_the_future(tmp_path, 66, "rdl")


@pytest.mark.parametrize("kind", ["recommendation", "fill-number", "multiclass_classification"])
def test_other_task_types_ignore_the_future(tmp_path, kind):
    before = shop_with(kind).write(tmp_path / "a")
    model = train_tiny(before, fanouts=(4, 3), past_labels=True)
    randomise(model._estimator.networks)
    since = days(66) + pd.Timedelta(seconds=int(kind == "fill-number"))  # it reads its own row
    after = with_another_future(shop_with(kind), since).write(tmp_path / "b")
    options = {"at": days(66), "probabilities": kind.startswith("multi")}
    a, b = (model.predict(folder, **options) for folder in (before, after))
    pd.testing.assert_frame_equal(a, b[b.iloc[:, 0].isin(a.iloc[:, 0])], atol=1e-5)


def test_a_recommenders_weights_ignore_the_future(tmp_path):
    shops = shop_with("recommendation"), shop_with("recommendation")
    with_another_future(shops[1], VAL + pd.Timedelta(seconds=1))
    a, b = (train_tiny(s.write(tmp_path / str(i)))._estimator.networks for i, s in enumerate(shops))
    torch.testing.assert_close(a.state_dict(), b.state_dict(), atol=1e-6, rtol=0)


def test_a_refit_moves_the_cut_to_the_tests(tmp_path):
    def weights(name, shop):
        folder = shop.without_sql().write(tmp_path / name)
        model = train_tiny(folder, refit=True, past_labels=True, epochs=2, keep_best_epoch=False)
        return torch.cat([weight.flatten() for weight in model._estimator.networks.parameters()])

    plain, flipped = weights("a", make_shop()), make_shop()
    flipped.labels["val"]["label"] = 1 - flipped.labels["val"].label
    assert torch.allclose(plain, weights("b", with_another_future(make_shop(), TEST)), atol=1e-6)
    assert not torch.allclose(plain, weights("c", flipped), atol=1e-6)


def test_a_past_label_is_read_only_after_its_window_has_closed(tmp_path, shop):
    shop_folder = shop.without_sql().write(tmp_path / "as it was")
    model = train_tiny(shop_folder, past_labels=True)
    train = shop.labels["train"]
    train["label"] = train.label.mask(train.timestamp == days(30), 1 - train.label)
    changed = shop.write(tmp_path)

    def differs(at):
        return not model.predict(shop_folder, at=at).equals(model.predict(changed, at=at))

    assert not differs(days(40))
    assert differs(days(40) + pd.Timedelta(seconds=1))


def test_validation_reads_no_validation_label(tmp_path, shop):
    shop.without_sql().task["timedelta"] = "5 days"  # so that one closes inside the period
    shop_folder = shop.write(tmp_path / "a")
    model = train_tiny(shop_folder, past_labels=True)
    shop.labels["val"]["label"] = 1 - shop.labels["val"].label
    for split, same in ("val", True), ("test", False):
        a, b = (model.predict(f, split=split) for f in (shop_folder, shop.write(tmp_path)))
        assert a.equals(b) == same


def test_a_timeless_row_waits_for_its_latest_ancestor(tmp_path, shop):
    shop.tables["gifts"] = pd.DataFrame({"id": [0, 1], "user": [0, 0], "order": [239, None]})
    shop.tables["cards"] = pd.DataFrame({"id": [0], "gift": [0], "region": [0]})
    shop.manifest["tables"] |= {
        "cards": {"pkey": "id", "fkeys": {"gift": "gifts", "region": "regions"}},
        "gifts": {"pkey": "id", "fkeys": {"user": "users", "order": "orders"}},
    }
    tables = prepare_shop(shop.write(tmp_path)).database.tables
    joined, placed = tables["users"].time[0], tables["orders"].time[239]
    assert joined < placed
    assert tables["gifts"].known_from.tolist() == [placed, joined]
    assert tables["cards"].known_from.tolist() == [placed]


def test_a_hidden_foreign_key_reaches_no_weight_and_no_prediction(tmp_path):
    found = []
    for shift in (0, 5):
        shop, path = make_shop(), tmp_path / str(shift)
        shop.tables["orders"]["product"] = (shop.tables["orders"]["product"] + shift) % 12
        shop.tables["orders"].loc[: 20 * shift, "product"] = None
        shop.write(path)
        manifest = path / "tasks" / "buys"
        rdl_pemix.define_task(path, "blind", manifest=manifest, hide=["orders.product"])
        train_tiny(path, task="blind").save(path / "model")
        found.append(rdl_pemix.load(path / "model").predict(path))
    pd.testing.assert_frame_equal(*found)


def test_labels_of_an_unknown_horizon_are_never_read_as_past(tmp_path, shop):
    del shop.without_sql().task["timedelta"]
    folder = shop.write(tmp_path)
    with pytest.raises(rdl_pemix.InputError, match="no timedelta"):
        train_tiny(folder, past_labels=True)
    tuned = rdl_pemix.compare(folder, "buys", methods="lightgbm", seeds=1, tune=6, jobs=1)
    assert not tuned.to_dict()["failures"]
