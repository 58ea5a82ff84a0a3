"""Tasks defined without SQL, against labels computed in pandas."""

import json

import numpy as np
import pandas as pd
import pytest
import relbench

import rdl_pemix
from rdl_pemix import DataWarning, InputError

DAYS = pd.Timedelta(days=10)
BUYS = {"entity": "users", "events": "orders", "days": 10}


def stored(folder):
    return pd.concat(pd.read_parquet(folder / f"{s}.parquet") for s in ("train", "val", "test"))


def between(orders, start, end):
    return orders[(orders.placed > start) & (orders.placed <= end)]


@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({}, lambda o: len(o) > 0),
        ({"predict": "count"}, len),
        ({"predict": "none", "label": "churn", "active_days": 0}, lambda o: len(o) == 0),
        ({"predict": "min", "column": "amount"}, lambda o: o.amount.min()),
        ({"predict": "count", "threshold": 2}, lambda o: len(o) >= 2),
        (
            {"predict": "max", "column": "amount", "threshold": "<20"},
            lambda o: o.amount.max() < 20 if o.amount.count() else None,
        ),
        ({"predict": "sum", "column": "amount"}, lambda o: o.amount.sum(min_count=min(len(o), 1))),
        ({"predict": "mean", "column": "amount"}, lambda o: o.amount.mean()),
        (
            {"predict": "count", "where": ["amount >= 9.5", "paid <> 'cash'"]},
            lambda o: ((o.amount >= 9.5) & o.paid.isin(["card", "later"])).sum(),
        ),
    ],
)
def test_labels_equal_a_direct_computation(shop, shop_folder, tmp_path, options, oracle):
    summary = rdl_pemix.define_task(shop_folder, "t", **BUYS, **options, out=tmp_path)

    found, users, orders = stored(tmp_path), shop.tables["users"], shop.tables["orders"]
    expected = [
        (time, user, oracle(between(orders[orders.user == user], time, time + DAYS)))
        for time in pd.concat(shop.labels.values()).timestamp.unique()
        for user in users.id[users.joined <= time]
    ]
    expected = pd.DataFrame(expected, columns=found.columns).dropna()
    assert found.iloc[:, :2].values.tolist() == expected.iloc[:, :2].values.tolist()
    np.testing.assert_allclose(found.iloc[:, 2], expected.iloc[:, 2].astype(float))
    assert sum(split["rows"] for split in summary["splits"].values()) == len(found)


@pytest.mark.parametrize("active_days", [None, 5])
def test_a_timeless_entity_is_labelled_once_it_has_a_past(shop, shop_folder, tmp_path, active_days):
    options = BUYS | {"entity": "products", "active_days": active_days}
    rdl_pemix.define_task(shop_folder, "t", **options, predict="count", out=tmp_path)
    for time, labels in stored(tmp_path).groupby("timestamp"):
        past = between(shop.tables["orders"], time - pd.Timedelta(days=active_days or 999), time)
        assert set(labels.id) == set(past["product"].dropna())


def test_events_reach_the_entity_through_another_table(shop, shop_folder, tmp_path):
    options = BUYS | {"entity": "regions", "predict": "count", "out": tmp_path}
    with pytest.raises(InputError, match="several ways: user > region, product > region"):
        rdl_pemix.define_task(shop_folder, "t", **options)
    rdl_pemix.define_task(shop_folder, "t", via="product", **options)
    orders = shop.tables["orders"]
    orders["region"] = orders["product"].map(shop.tables["products"].region)
    for time, region, count in stored(tmp_path).values:
        assert count == (between(orders, time, time + DAYS).region == region).sum()


def test_plain_relbench_loads_and_regenerates_the_task(shop, tmp_path):
    text = "it's {timedelta}'); --"
    shop.tables["orders"]["paid"] = shop.tables["orders"].paid.replace("cash", text)
    summary = rdl_pemix.define_task(shop.write(tmp_path), "t", **BUYS, where=f"paid={text}")
    dataset = relbench.load_dataset(tmp_path)
    ours, again = (dataset.load_task("t", regenerate=r).get_table("val").df for r in (False, True))
    pd.testing.assert_frame_equal(ours, again, check_dtype=False)
    assert 0 < ours["any"].mean() == summary["splits"]["val"]["balance"]["positive_share"]


def test_a_manifest_with_sql_is_taken_as_it_is(shop, shop_folder, tmp_path):
    manifest = shop_folder / "tasks" / "buys" / "manifest.yaml"
    rdl_pemix.define_task(shop_folder, "t", manifest=manifest, hide=["orders.note"], out=tmp_path)
    assert stored(tmp_path).values.tolist() == pd.concat(shop.labels.values()).values.tolist()
    model = rdl_pemix.train(shop_folder, tmp_path, epochs=1, final=False)
    assert model.result.column_types["orders"]["note"] == "ignore"


@pytest.mark.parametrize(
    ("column", "task_type"),
    [
        ("amount", "regression"),
        ("channel", "binary_classification"),
        ("paid", "multiclass_classification"),
    ],
)
def test_autocomplete_labels_are_the_columns_known_values(shop, tmp_path, column, task_type):
    shop.tables["orders"] = orders = shop.tables["orders"].rename(columns={column: "the target"})
    summary = rdl_pemix.define_task(shop.write(tmp_path), "t", autocomplete="orders.the target")

    labels = stored(tmp_path / "tasks" / "t").set_index("id")["the target"]
    if task_type != "regression":
        labels = labels.map(json.loads((tmp_path / "tasks/t/classes.json").read_text()).__getitem__)
    assert summary["task_type"] == task_type
    assert labels.to_dict() == orders["the target"].dropna().to_dict()
    task = relbench.load_dataset(tmp_path).load_task("t")
    assert "the target" not in task.get_db().table_dict["orders"].df
    assert task.get_table("val").df.placed.between("2020-03-02", "2020-03-21").all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give --entity"),
        (BUYS | {"autocomplete": "orders.paid"}, "Give --entity"),
        (BUYS | {"events": "products"}, "products has no time"),
        (BUYS | {"entity": "orders", "events": "users"}, "No chain"),
        (BUYS | {"predict": "sum"}, "--column goes with"),
        (BUYS | {"predict": "sum", "column": "paid"}, "no numeric column of orders 'paid'"),
        (BUYS | {"where": ["paid=Cash"]}, "no value of paid 'Cash'. Choose from"),
        (BUYS | {"where": ["paid"]}, "--where takes"),
        (BUYS | {"where": ["amount>much"]}, "is no number"),
        (BUYS | {"days": 30}, "no window of 30 days fits in the val period"),
        (BUYS | {"hide": ["orders.amont"]}, "or foreign key 'orders.amont'"),
        (BUYS | {"threshold": 2}, "--threshold goes with"),
        (BUYS | {"predict": "count", "threshold": "=>2"}, "--threshold takes"),
        (BUYS | {"predict": "items"}, "needs --items"),
        (BUYS | {"predict": "items", "items": "orders"}, "refers to no table 'orders'"),
        (BUYS | {"label": "ID"}, "--label cannot be"),
        ({"autocomplete": "orders.paid", "label": "x"}, "Give --entity"),
        ({"autocomplete": "orders.note"}, "Only numbers, categories and tags"),
    ],
)
def test_a_wrong_definition_names_the_cause_and_writes_nothing(
    shop_folder, tmp_path, options, message
):
    with pytest.raises(InputError, match=message):
        rdl_pemix.define_task(shop_folder, "t", out=tmp_path / "t", **options)
    assert not list(tmp_path.iterdir())


def test_nothing_but_a_task_is_replaced(shop_folder):
    with pytest.raises(InputError, match="--force"):
        rdl_pemix.define_task(shop_folder, "buys", **BUYS)
    with pytest.raises(InputError, match="A task's name"):
        rdl_pemix.define_task(shop_folder, "..", **BUYS, overwrite=True)
    with pytest.raises(InputError, match="is a data set"):
        rdl_pemix.define_task(shop_folder, "t", **BUYS, out=shop_folder, overwrite=True)


def test_no_window_runs_past_the_end_of_the_events(shop, tmp_path):
    orders = shop.tables["orders"]
    shop.tables["users"].loc[39, "joined"] = pd.Timestamp("2021-01-01")
    shop.tables["orders"] = orders[orders.placed < "2020-04-05"]
    summary = rdl_pemix.define_task(shop.write(tmp_path), "t", **BUYS)
    assert summary["splits"]["test"]["last"] == "2020-03-21"

    shop.tables["orders"] = orders[orders.placed < "2020-03-25"]
    with pytest.raises(InputError, match="orders ends at 2020-03-24"):
        rdl_pemix.define_task(shop.write(tmp_path), "u", **BUYS)


@pytest.mark.parametrize("odd", ["{timedelta}", "linked", "Seeds", 'a">=1'])
def test_names_do_not_change_the_labels(shop, shop_folder, tmp_path, odd):
    options = {"predict": "sum", "days": 10, "active_days": 20}
    usual = {"entity": "users", "events": "orders", "column": "amount", "where": "amount>=9"}
    rdl_pemix.define_task(shop_folder, "t", **options, **usual, out=tmp_path / "usual")

    specs, orders = shop.manifest["tables"], shop.tables["orders"]
    shop.tables[odd] = shop.tables.pop("users").rename(columns={"id": odd})
    shop.tables["orders"] = orders.rename(columns={"amount": odd}).assign(a=0)
    specs[odd] = specs.pop("users") | {"pkey": odd, "fkeys": {}}
    specs["orders"]["fkeys"]["user"] = odd
    options |= {"entity": odd, "events": "orders", "column": odd, "where": f"{odd}>=9"}
    rdl_pemix.define_task(shop.write(tmp_path / "odd"), "t", **options)
    assert (
        stored(tmp_path / "odd/tasks/t").values.tolist()
        == stored(tmp_path / "usual").values.tolist()
    )


def test_a_table_without_a_key_is_said_to_have_no_ids(shop, tmp_path):
    del shop.manifest["tables"]["orders"]["pkey"]
    with pytest.warns(DataWarning, match="orders has no primary key"):
        rdl_pemix.define_task(shop.write(tmp_path), "t", autocomplete="orders.paid")


def test_a_stray_event_gets_no_windows_and_null_amounts_are_reported(shop, tmp_path):
    shop.tables["orders"].loc[0, "placed"] = pd.Timestamp("2010-01-01")
    shop.tables["users"]["joined"] = pd.Timestamp("2010-01-01")
    with pytest.warns(DataWarning) as caught:
        task = rdl_pemix.define_task(
            shop.write(tmp_path), "t", **BUYS, predict="sum", column="amount"
        )
    said = " ".join(str(warning.message) for warning in caught)
    assert task["splits"]["train"]["first"] >= "2019-12-25"
    assert f"orders.amount is NULL in {shop.tables['orders'].amount.isna().sum()} of 240" in said
