"""Real predictions are of the kind that the test score describes, or a warning says why not."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from tests.shop import TINY, days, make_shop, randomise, train_tiny
from tests.shop_tasks import shop_with


@pytest.fixture(scope="module")
def constant(shop_folder):
    return train_tiny(shop_folder, "constant")


def default_time(model, folder):
    (time,) = model.predict(folder).timestamp.unique()
    return time


@pytest.mark.parametrize(
    ("shift", "step"), [("0s", "1D"), ("7h", "1h"), ("7s", "1s"), ("12h", "12h")]
)
def test_the_default_time_is_the_next_on_the_grid_of_events_and_labels(
    constant, shop, tmp_path, shift, step
):
    placed = shop.tables["orders"]["placed"] = shop.tables["orders"].placed + pd.Timedelta(shift)
    assert default_time(constant, shop.write(tmp_path)) == placed.max() + pd.Timedelta(step)


def test_calendar_rows_and_planned_events_do_not_set_the_default_time(constant, shop, tmp_path):
    last = shop.tables["orders"].placed.max()
    shop.tables["holidays"] = pd.DataFrame({"day": days([5, 400])})
    shop.manifest["tables"]["holidays"] = {"time_col": "day"}
    shop.tables["orders"].loc[0, "placed"] = pd.Timestamp("2199-01-01")
    with pytest.warns(DataWarning, match="not seen: 1 of orders, 1 of holidays.*--at"):
        assert default_time(constant, shop.write(tmp_path)) == last + pd.Timedelta(days=1)


def test_a_time_outside_the_events_is_warned_of_or_refused(constant, shop_folder, tmp_path):
    with pytest.warns(DataWarning, match="gone quiet"):
        constant.predict(shop_folder, at=days(200))
    shop = shop_with("recommendation")
    model = train_tiny(shop.write(tmp_path), "constant")
    shop.tables["users"]["joined"] -= pd.Timedelta(days=90)
    with pytest.warns(DataWarning, match="before the first row of orders"):
        constant.predict(shop.write(tmp_path), at=days(-1))
    with pytest.raises(InputError, match="No row of products is known before"):
        model.predict(tmp_path, at=days(-1))


def test_entities_outside_the_tasks_population_are_left_out_or_counted(shop, tmp_path):
    options = {"entity": "users", "events": "orders", "days": 10, "active_days": 15}
    rdl_pemix.define_task(shop.write(tmp_path), "active", **options)
    orders = shop.tables["orders"]
    active = orders.user[orders.placed.between(days(75), days(90), "right")].nunique()
    model = train_tiny(tmp_path, "constant", task="active")
    assert len(model.predict(tmp_path, at=days(90))) == active
    with pytest.warns(DataWarning, match=f"{40 - active} of the 40 rows of users were not active"):
        model.predict(tmp_path, at=days(90), population="all")


def test_past_labels_reach_up_to_the_time_of_a_prediction(shop, shop_folder, tmp_path):
    class LatestLabel:
        def fit(self, train, val, seed):
            pass

        def predict(self, examples):
            return examples.features()["past labels: mean, at the latest"].fillna(-1)

    model = train_tiny(shop_folder, LatestLabel(), past_labels=True)
    latest = shop.labels["test"][shop.labels["test"].timestamp == days(90)]
    assert model.predict(shop_folder, at=days(101)).label.tolist() == latest.label.tolist()
    del shop.without_sql().labels["test"]["label"]
    with pytest.warns(DataWarning, match="stop at 2020-03-11"):
        model.predict(shop.write(tmp_path), task="buys", at=days(101))


@pytest.mark.parametrize("method", ["rdl-mim", "lightgbm"])
def test_a_date_is_null_until_it_has_passed(tmp_path, method):
    def with_deaths(name, until):
        shop = make_shop(users=200).without_sql()
        died = pd.Series(days(np.random.default_rng(0).integers(200, size=200)))
        shop.tables["users"]["died"] = died.where(died < days(until))
        shop.tables["users"]["joined"] = days(-1)
        for labels in shop.labels.values():
            labels["label"] = (died[labels.user].to_numpy() < labels.timestamp).astype(int)
        return shop.write(tmp_path / name)

    everything, then = with_deaths("a", 999), with_deaths("b", 85)
    model = train_tiny(everything, method)
    if method != "lightgbm":
        randomise(model._estimator.networks)
    for day, same in (85, True), (95, False):
        a, b = (model.predict(folder, at=days(day)) for folder in (everything, then))
        assert np.allclose(a.label, b.label, atol=1e-6, rtol=0) == same
    with pytest.warns(DataWarning, match=r"came after their row was known: users\.died"):
        train_tiny(everything, "constant", preset="paper")


def test_a_model_without_any_input_is_warned_of(shop, tmp_path):
    shop.without_sql().manifest["tables"] = {"users": {"pkey": "id"}, "products": {"pkey": "id"}}
    shop.tables["users"] = shop.tables["users"][["id"]]
    with pytest.warns(DataWarning, match="no input.*not linked to: products"):
        train_tiny(shop.write(tmp_path), "lightgbm")


@pytest.mark.parametrize("method", ["rdl", "lightgbm"])
def test_one_changed_byte_of_the_weights_is_noticed(shop_folder, tmp_path, method):
    train_tiny(shop_folder, method).save(tmp_path)
    content = bytearray((tmp_path / "model.safetensors").read_bytes())
    content[-9] ^= 1
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        rdl_pemix.load(tmp_path)


def test_a_text_models_folder_cannot_run_code(shop_folder, tmp_path, monkeypatch):
    (tmp_path / "modules.json").write_text(
        json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Module"}])
    )
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="Cannot load the text model"):
        train_tiny(shop_folder, text_model=str(tmp_path))
    monkeypatch.setattr("rdl_pemix.data.text.version", lambda _: "5.1.0")
    with pytest.raises(InputError, match="Upgrade it to 6"):
        train_tiny(shop_folder, text_model=str(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_no_setting_is_ignored_in_silence(cli, shop_folder):
    def run(*words):
        found = cli("train", shop_folder, "buys", "--method=lightgbm", "--json", *words)
        return json.loads(found.stdout), found.stderr

    assert run("--set=threads=null")[0]["settings"] == {"threads": None}
    assert "epochs is given twice" in run("--epochs=2", "--set=epochs=3")[1]
    assert "refit is given twice" in run("--refit", "--set=refit=false")[1]
    assert "No effect on lightgbm: the setting channels" in run("--set=channels=8")[1]
    assert "sample of 50 of the" in run("--set=tree_rows=50")[1]
    assert run("--set=window_reach=0")[0]["settings"] == {"window_reach": 0}
    assert not train_tiny(shop_folder, "lightgbm", window_reach=0)._spec.preprocessor.aggregates


def test_the_trees_train_on_every_label(shop, shop_folder):
    with warnings.catch_warnings(action="ignore"):
        model = train_tiny(shop_folder, "lightgbm", max_steps=1, batch_size=8, leaf_rows=2)
    root = model._estimator._boosters[0].dump_model()["tree_info"][0]["tree_structure"]
    assert root["internal_count"] > 0.6 * len(shop.labels["train"])  # bagging takes 80%


def test_the_callers_precision_is_left_alone(shop_folder):
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        rdl_pemix.train(
            shop_folder, "buys", method="rdl", settings=TINY | {"bfloat16": True}, final=False
        )
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before


def test_a_task_without_a_time_has_one_test_score(cli, tmp_path):
    folder = shop_with("fill-timeless").write(tmp_path)
    for words in ["train", "--method=constant"], ["compare", "--methods=constant,lightgbm"]:
        printed = cli(words[0], folder, "buys", words[1]).stdout.lower()
        assert "test" in printed and "frozen" not in printed and "rolling" not in printed
