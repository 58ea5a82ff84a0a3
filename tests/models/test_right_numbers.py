"""Scores, intervals and names that could be wrong without any sign of it."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import rdl_pemix
from rdl_pemix.models.calibration import ConformalIntervals
from rdl_pemix.tasks.task_types import Regression
from tests.shop import TEST, TINY, days, make_shop, train_tiny
from tests.shop_tasks import shop_with

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
QUICK_TREES = {"tree_rate": 0.3, "leaves": 4, "leaf_rows": 5, "tree_features": 1}


def parcels(cost, validated=100):
    """Each of 500 parcels costs `cost(kind)`, for a kind from 0 to 3."""
    kinds = np.random.default_rng(0).integers(4, size=500)
    table = pd.DataFrame({"parcel_id": range(500), "created": days(range(500)), "size": kinds})
    cuts = {"val_timestamp": days(300), "test_timestamp": days(300 + validated)}
    cuts = {name: str(day.date()) for name, day in cuts.items()}
    data = rdl_pemix.import_database({"parcels": table}, schema=cuts)
    labels = pd.DataFrame({"parcel_id": range(500), "cost": cost(kinds)})
    rdl_pemix.define_task(data, "cost", entity="parcels", labels=labels)
    return data


@pytest.mark.parametrize(
    ("offset", "step", "loss"),
    [
        (1e9, 1, "median"),
        (-1e12, 0.5, "mean"),
        (1e9, 1, "poisson"),
        (0, 1e-40, "median"),
        (1e-12, 1e-12, "poisson"),
        (0, 1e37, "mean"),
    ],
)
def test_the_trees_learn_labels_of_any_offset_and_scale(tmp_path, offset, step, loss):
    data = parcels(lambda kinds: offset + step * kinds)
    model = rdl_pemix.train(data, "cost", method="lightgbm", settings=QUICK_TREES | {"loss": loss})
    model.save(tmp_path / "model")
    table = rdl_pemix.load(tmp_path / "model").predict(data, split="test", label=True)
    assert (table.cost - table.cost_true).abs().max() < 0.05 * step


def test_an_interval_needs_enough_validation_labels():
    noise = np.random.default_rng(1).normal(size=500)
    data = parcels(lambda kinds: 10 * kinds + noise, validated=15)
    model = rdl_pemix.train(data, "cost", method="lightgbm", settings=QUICK_TREES)
    with pytest.raises(rdl_pemix.InputError, match=r"0.9 needs 19 validation labels.* had 15"):
        model.predict(data, split="test", interval=0.9)
    assert "cost_low" in model.predict(data, split="test", interval=0.85)
    coverage = model.evaluate(data, split="test").to_dict()["coverage"]
    assert [row["level"] for row in coverage] == [0.5, 0.8]


def test_an_interval_holds_for_a_rare_prediction_beside_many_equal_ones():
    rng = np.random.default_rng(0)
    predictions = np.repeat([0.0, 1.0], [995, 5])
    covered = []
    for _ in range(20):
        labels = predictions + rng.normal(size=1000)
        errors = ConformalIntervals.fit(Regression(name="regression"), labels, predictions)
        low, high = errors.interval(np.ones(1), 0.99)
        new = 1 + rng.normal(size=1000)
        covered.append(((low <= new) & (new <= high)).mean())
    assert np.mean(covered) > 0.93


def test_a_final_model_answers_for_the_test_as_it_was_scored(shop_folder, tmp_path):
    settings = QUICK_TREES | TINY
    first = rdl_pemix.train(shop_folder, "buys", settings=settings, final=False)
    rdl_pemix.train(shop_folder, "buys", settings=settings, final=True).save(tmp_path / "model")
    final = rdl_pemix.load(tmp_path / "model")

    table = final.predict(shop_folder, split="test", label=True)
    pd.testing.assert_frame_equal(table, first.predict(shop_folder, split="test", label=True))
    score = roc_auc_score(table.label_true, table.label)
    assert final.result.test_rolling == pytest.approx(score)
    assert final.evaluate(shop_folder).to_dict()["score"] == pytest.approx(score)
    assert not np.allclose(final.predict(shop_folder).label, first.predict(shop_folder).label)


@pytest.mark.parametrize("lost_in", ["training", "use"])
def test_a_column_that_comes_or_goes_leaves_relative_trees_near_the_labels(tmp_path, lost_in):
    shop = shop_with("regression", nulls=0)
    orders = shop.tables["orders"]
    orders["amount"] = (70 + orders.user.astype(float) / 2) * (orders.user > 1).astype(float)
    shop.task["sql"] = shop.task["sql"].replace("count(*)", "avg(o.amount)")
    whole = shop.write(tmp_path / "whole")
    constant = train_tiny(whole, "constant")
    for split in ("train", "val", "test"):
        table = constant.predict(whole, split=split, label=True)
        shop.labels[split] = table.drop(columns="label").rename(columns={"label_true": "label"})
    orders["amount"] = np.nan
    lost = shop.write(tmp_path / "lost")

    if lost_in == "training":
        with pytest.raises(rdl_pemix.InputError, match="as when a column is NULL"):
            train_tiny(lost, "lightgbm", relative=True)
        predicted = train_tiny(lost, "lightgbm", **QUICK_TREES).predict(whole, at=TEST)
    else:
        predicted = train_tiny(whole, "lightgbm", relative=True).predict(lost, at=TEST, accept=True)
    assert 60 < predicted.label.median() < 100


def test_lightgbm_takes_features_whose_names_it_would_confuse(tmp_path):
    shop = make_shop()
    plans = ["on hold", "on_hold", "on\nhold", "on hold #2", "on\0hold"]
    shop.tables["users"]["plan"] = np.array(plans, object)[np.arange(40) % 5]
    table = rdl_pemix.features(shop.write(tmp_path), "buys", split="train").filter(like="plan =")
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(table, table.iloc[:, 0]), 1)
    names = lightgbm.Booster(model_str=booster.model_to_string()).feature_name()
    assert len(set(names)) == table.shape[1] >= len(plans)


def test_groups_of_rare_nulls_have_names_that_differ(tmp_path):
    shop = make_shop(nulls=0, users=12, orders=24_000)
    orders = shop.tables["orders"]
    orders.loc[orders.groupby("user").head(1).index, "amount"] = np.nan
    folder = shop.write(tmp_path)
    shop.labels["val"]["label"] = shop.labels["val"].index % 2
    shop.labels["train"]["label"] = shop.labels["train"].index % 2
    shop.without_sql().write(tmp_path)
    groups = train_tiny(folder, "constant").evaluate(folder, split="val").to_dict()["by_nulls"]
    first, second, third = (float(group["group"].partition("%")[0]) for group in groups)
    assert 0 < first < second < third
