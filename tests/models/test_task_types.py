"""Recommendation, autocomplete, multiclass, multilabel, and databases without time."""

import json

import numpy as np
import pandas as pd
import pytest
import relbench
from sklearn.metrics import roc_auc_score

import rdl_pemix
from rdl_pemix import InputError
from tests.shop import METHODS, TINY, make_shop, train_tiny
from tests.shop_tasks import KINDS, shop_with

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
LEARN = {"channels": 16, "epochs": 6, "min_steps": 12, "learning_rate": 0.01, "fanouts": (4,)}


@pytest.mark.parametrize("kind", KINDS)
def test_every_method_and_yardstick_runs(tmp_path, kind):
    folder = shop_with(kind).write(tmp_path)
    methods = [*METHODS, "constant", "lightgbm"]
    found = rdl_pemix.compare(folder, "buys", methods=methods, seeds=1, settings=TINY)
    assert [run.method for run in found.runs] == methods
    assert np.isfinite([[run.val, run.test_frozen, run.test_rolling] for run in found.runs]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_ensemble_predicts_the_same(cli, tmp_path, kind):
    folder = shop_with(kind).write(tmp_path / "db")
    model = train_tiny(folder, ensemble=2, refit=True, past_labels=True, protocol="frozen")
    model.save(tmp_path / "model")
    for name in ("p.parquet", "p.csv"):
        cli("predict", tmp_path / "model", folder, "--out", tmp_path / name)

    expected = model.predict(folder).iloc[:, 2].tolist()
    stored, text = pd.read_parquet(tmp_path / "p.parquet"), pd.read_csv(tmp_path / "p.csv")
    assert [np.asarray(cell).tolist() for cell in stored.iloc[:, 2]] == expected
    assert text.shape == (len(expected), 4 if kind == "fill-flag" else 3)
    if isinstance(expected[0], list):
        assert text.iloc[:, 2].map(json.loads).tolist() == expected


@pytest.mark.parametrize("kind", KINDS)
def test_saved_trees_and_constants_predict_the_same(tmp_path, kind):
    folder = shop_with(kind).write(tmp_path / "db")
    for method in ("lightgbm", "constant"):
        model = train_tiny(folder, method, refit=True)
        model.save(tmp_path / method)
        assert rdl_pemix.load(tmp_path / method).predict(folder).equals(model.predict(folder))


@pytest.mark.parametrize("kind", ["recommendation", "fill-class", "fill-timeless"])
def test_networks_and_trees_are_scored_under_an_outage(tmp_path, kind):
    methods = {
        "net": {"method": "context-pemix", "outage_share": 0.5},
        "trees": {"method": "lightgbm", "fill": "context", "outage_share": 0.5},
    }
    options = {"methods": methods, "outage": ["u-mcar:0.5"], "seeds": 1, "settings": TINY}
    found = rdl_pemix.compare(shop_with(kind).write(tmp_path), "buys", **options)
    refits = [run for run in found.runs if run.method.endswith("refit")]
    assert len(found.runs) - len(refits) == 4 and not found.failures


def test_a_recommenders_score_is_relbenchs(tmp_path):
    folder = shop_with("recommendation").write(tmp_path)
    rdl_pemix.define_task(folder, "stored", manifest=folder / "tasks" / "buys")
    model = train_tiny(folder, task="stored")
    theirs = relbench.load_dataset(folder).load_task("stored")
    lists = np.array(model.predict(folder, split="test").label.tolist())
    assert theirs.evaluate(lists) == {"map": pytest.approx(model.result.test_rolling)}
    assert all(len(set(items)) == 4 for items in lists)


def loyal_shop():
    """Users buy within their own club of five products, which has more than the candidates."""
    shop = shop_with("recommendation", users=200, orders=2500, products=150, nulls=0)
    orders, rng = shop.tables["orders"], np.random.default_rng(0)
    orders["product"] = orders.user % 30 * 5 + rng.integers(5, size=len(orders))
    return shop


def test_a_recommender_learns_personal_taste_that_popularity_lacks(tmp_path):
    options = {"methods": ["rdl-pemix", "constant"], "seeds": 1}
    settings = LEARN | {"candidates": 20, "epochs": 2}
    ours, popular = rdl_pemix.compare(
        loyal_shop().write(tmp_path), "buys", settings=settings, **options
    ).runs
    assert ours.test_rolling > 0.35 > 0.1 > popular.test_rolling


def test_a_user_without_a_past_gets_popular_items_under_their_own_ids(tmp_path):
    shop = shop_with("recommendation", nulls=0)
    orders, products = shop.tables["orders"], shop.tables["products"]
    orders["product"] = orders["product"].where(orders.id % 2 == 0, orders.id % 8 // 2)
    shop.tables["orders"] = orders[orders.user != 3]
    products["id__original"] = "sku" + products.id.astype(str)
    found = train_tiny(shop.write(tmp_path), **LEARN).predict(tmp_path).set_index("user").label
    assert set(found[3]) == {"sku0", "sku1", "sku2", "sku3"}


def test_items_that_no_key_leads_to_are_ranked_from_past_labels(tmp_path):
    shop = loyal_shop()
    del shop.manifest["tables"]["orders"]["fkeys"]["product"]
    del shop.manifest["tables"]["products"]["fkeys"]
    assert train_tiny(shop.write(tmp_path), **LEARN | {"epochs": 2}).result.val > 0.2


def test_autocomplete_fills_the_null_cells_from_a_parent_of_the_same_moment(tmp_path):
    shop = shop_with("fill-class", users=400, orders=400, nulls=0)
    users, orders = shop.tables["users"], shop.tables["orders"]
    orders["user"], users["joined"] = orders.id, orders.placed
    truth = users.plan.map({"a": "card", "b": "cash", "c": "later"})
    orders["paid"] = truth.mask(orders.id % 5 == 0)

    model = train_tiny(shop.write(tmp_path), **LEARN)
    filled = model.predict(tmp_path, probabilities=True)

    assert list(filled) == ["id", "placed", "paid", "p(card)", "p(cash)", "p(later)"]
    assert filled.id.tolist() == list(range(0, 400, 5))
    assert (filled.placed == orders.placed[::5].to_numpy()).all()
    assert (filled.paid == truth[::5].to_numpy()).mean() > 0.95
    assert model.result.metric == "accuracy" and model.result.test_frozen > 0.95


def test_a_two_valued_column_is_filled_with_its_own_values(tmp_path):
    shop = shop_with("fill-flag", nulls=0)
    orders = shop.tables["orders"]
    truth = orders.paid.map({"card": "web", "cash": "phone", "later": "phone"})
    orders["channel"] = truth.mask(orders.id % 5 == 0)
    filled = train_tiny(shop.write(tmp_path), **LEARN).predict(tmp_path)
    assert (filled.channel == truth[::5].to_numpy()).mean() > 0.9
    assert ((filled["p(web)"] > 0.5) == (filled.channel == "web")).all()


def test_the_autocompleted_column_reaches_no_prediction(tmp_path):
    shop = shop_with("fill-number")
    model = train_tiny(shop.write(tmp_path / "a"), fanouts=(4, 4))
    shop.tables["orders"]["amount"] *= -3
    a, b = (model.predict(f, split="test") for f in (tmp_path / "a", shop.write(tmp_path / "b")))
    pd.testing.assert_frame_equal(a, b)


def test_stored_class_codes_come_back_as_the_classes(tmp_path):
    shop = shop_with("fill-class")
    shop.tables["orders"]["statusId"] = shop.tables["orders"].id % 3 * 5 + 2
    rdl_pemix.define_task(shop.write(tmp_path), "status", autocomplete="orders.statusId")
    found = train_tiny(tmp_path, task="status").predict(tmp_path, split="val", probabilities=True)
    assert list(found)[3:] == ["p(2)", "p(7)", "p(12)"] and found.statusId.isin([2, 7, 12]).all()


@pytest.mark.parametrize("multi_hot", [False, True])
def test_multilabel_is_scored_by_the_mean_auroc_of_its_classes(tmp_path, multi_hot):
    shop = make_shop(users=200, nulls=0).without_sql()
    shop.task["task_type"] = "multilabel_classification"
    flags = (shop.tables["users"][["age", "income"]] > [40, 0]).to_numpy()
    for labels in shop.labels.values():
        rows = flags[labels.user]
        named = [np.array(["old", "rich"])[row].tolist() for row in rows]
        labels["label"] = rows.astype(int).tolist() if multi_hot else named

    model = train_tiny(shop.write(tmp_path), **LEARN)

    found = model.predict(tmp_path, split="test")
    expected = roc_auc_score(flags[found.user], np.array(found.label.tolist()), average="macro")
    assert model.result.test_rolling == pytest.approx(expected) and expected > 0.9


def test_a_class_that_training_never_saw_counts_as_wrong(tmp_path, shop):
    shop.without_sql().task["task_type"] = "multiclass_classification"
    shop.labels["test"]["label"] = 7
    assert train_tiny(shop.write(tmp_path)).result.test_rolling == 0


def test_csv_files_without_any_time_train_and_predict(cli, tmp_path):
    rng = np.random.default_rng(0)
    teams = pd.DataFrame({"team_id": range(40), "budget": rng.normal(0, 10, 40)})
    players = pd.DataFrame({"player_id": [f"p{i}" for i in range(500)]})
    players["team_id"] = rng.integers(40, size=500)
    wage = teams.budget[players.team_id].to_numpy()
    players["wage"] = np.where(players.index % 10, wage, np.nan)
    (tmp_path / "raw").mkdir()
    teams.to_csv(tmp_path / "raw/teams.csv", index=False)
    players.to_csv(tmp_path / "raw/players.csv", index=False)
    db, model, out = (tmp_path / name for name in ("db", "model", "wages.csv"))

    cli("import", tmp_path / "raw", "--out", db)
    cli("task", db, "wage", "--autocomplete", "players.wage")
    result = json.loads(cli("train", db, "wage", "--out", model, "--json").stdout)
    cli("predict", model, db, "--out", out)

    filled = pd.read_csv(out).set_index("player_id")
    assert result["test_frozen"] == result["test_rolling"] < 2
    assert np.abs(filled.wage[players.player_id[::10]] - wage[::10]).mean() < 2
    assert len(filled) == 50 and filled.time.isna().all()
    assert "no time" in cli("predict", model, db, "--at=2020-01-01", "--out=p.csv", status=2).stderr


def test_stored_labels_need_no_time_in_a_timeless_database(tmp_path, shop):
    shop.without_sql().task.pop("time_col")
    with pytest.raises(InputError, match="lacks time_col"):
        train_tiny(shop.write(tmp_path))
    for table in shop.manifest["tables"].values():
        table.pop("time_col", None)
    assert len(train_tiny(shop.write(tmp_path)).predict(tmp_path)) == 40


@pytest.mark.parametrize(
    ("kind", "label", "message"),
    [
        ("recommendation", "[999]", "name no row of products, such as 999"),
        ("recommendation", "1", "needs a list in each cell"),
        ("multilabel_classification", "'a'", "needs a list in each cell"),
        ("multiclass_classification", "'a'", "only the label 'a'"),
    ],
)
def test_labels_of_the_wrong_form_are_refused(tmp_path, kind, label, message):
    shop = shop_with(kind)
    shop.task["sql"] = f"SELECT timestamp, 0 AS user, {label} AS label FROM timestamps"
    with pytest.raises(InputError, match=message):
        train_tiny(shop.write(tmp_path))
