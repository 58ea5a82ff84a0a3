"""A model is never trained or scored on fills that saw what it must not."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import rdl_pemix
from rdl_pemix import Imputer, InputError

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


@pytest.fixture
def tables():
    rng = np.random.default_rng(0)
    orders = pd.DataFrame({"order_id": range(600), "customer_id": rng.integers(30, size=600)})
    orders["placed"] = pd.date_range("2021-01-01", periods=600)
    orders["items"] = rng.integers(1, 90, 600)
    orders["amount"] = (3.5 * orders["items"]).mask(rng.random(600) < 0.2)
    ages = pd.Series(rng.integers(18, 80, 30)).mask(np.arange(30) % 9 == 0)
    return {"orders": orders, "customers": pd.DataFrame({"customer_id": range(30), "age": ages})}


@pytest.fixture
def source(tables, tmp_path):
    (tmp_path / "shop").mkdir()
    for name, frame in tables.items():
        frame.to_csv(tmp_path / f"shop/{name}.csv", index=False)
    return tmp_path / "shop"


def forecast(source):
    shop = rdl_pemix.import_database(source)
    task = rdl_pemix.define_task(shop, "buys", entity="customers", events="orders", days=20)
    return rdl_pemix.train(shop, task, method="constant")


def as_folder(source, tables, out, past_only):
    rdl_pemix.impute(source, out, past_only=past_only)
    return out


def as_a_draw(source, tables, out, past_only):
    rdl_pemix.impute(source, out, past_only=past_only, draws=1)
    return out / "draws/1"


def as_database_file(source, tables, out, past_only):
    with closing(sqlite3.connect(source / "shop.db")) as database:
        for name, frame in tables.items():
            frame.to_sql(name, database, index=False)
    rdl_pemix.impute(source / "shop.db", out / "filled.db", past_only=past_only)
    return out / "filled.db"


def as_one_file_among_others(source, tables, out, past_only):
    rdl_pemix.impute(source / "orders.csv", out / "orders.csv", past_only=past_only)
    shutil.copy(source / "customers.csv", out)
    return out


def as_frames(source, tables, out, past_only):
    return Imputer(past_only=past_only).fit_transform(tables)


def as_saved_frames(source, tables, out, past_only):
    out.mkdir()
    for name, frame in as_frames(source, tables, out, past_only).items():
        frame.sort_index().to_parquet(out / f"{name}.parquet")
    return out


def filled_again(source, tables, out, past_only):
    rdl_pemix.impute(source, out / "once", past_only=past_only, columns=["orders.amount"])
    return as_folder(out / "once", tables, out / "twice", past_only=True)


@pytest.mark.parametrize(
    "fill",
    [
        as_folder,
        as_a_draw,
        as_database_file,
        as_one_file_among_others,
        as_frames,
        as_saved_frames,
        filled_again,
    ],
)
def test_only_a_past_only_copy_is_forecast_from(fill, source, tables, tmp_path):
    with pytest.raises(InputError, match=r"see the future.*impute --past-only"):
        forecast(fill(source, tables, tmp_path / "any", past_only=False))
    (source / "shop.db").unlink(missing_ok=True)
    assert forecast(fill(source, tables, tmp_path / "past", past_only=True)).result.val == 0.5


def test_a_lookup_table_that_was_filled_by_itself_saw_no_future(tables):
    assert forecast(tables | {"customers": Imputer().fit_transform(tables["customers"])})
    with pytest.raises(InputError, match="see the future"):
        forecast(tables | {"orders": Imputer().fit_transform(tables["orders"])})


def test_a_model_predicts_from_such_a_copy_but_is_not_scored_on_it(shop_folder, tmp_path):
    model = rdl_pemix.train(shop_folder, "buys", method="constant")
    rdl_pemix.impute(shop_folder, copy := tmp_path / "filled", columns=["users.age"])
    rdl_pemix.inject(copy, "u-mcar", 0.1).save(masked := tmp_path / "masked")
    task = shop_folder / "tasks/buys"
    assert len(model.predict(copy)) == 40
    for refused in (
        lambda: model.evaluate(copy, task=task),
        lambda: model.predict(copy, split="test", task=task),
        lambda: model.predict(copy, at=model.predict(shop_folder, split="val").iloc[0, 1]),
        lambda: rdl_pemix.train(masked, task, method="constant"),
    ):
        with pytest.raises(InputError, match="see the future"):
            refused()


def test_fills_that_read_a_tasks_answer_are_refused(tables):
    shop = rdl_pemix.import_database(Imputer(past_only=True).fit_transform(tables))
    task = rdl_pemix.define_task(shop, "items", autocomplete="orders.items")
    with pytest.raises(InputError, match=r"filled from orders\.items"):
        rdl_pemix.train(shop, task, method="constant")
