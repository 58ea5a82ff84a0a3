"""Labels stay true before the first event, after a new import, and in tasks of release 0.1."""

import os

import numpy as np
import pandas as pd
import pytest
import relbench
import yaml

import rdl_pemix
from rdl_pemix import DataWarning
from rdl_pemix.data.manifests import TaskManifest, read_yaml
from rdl_pemix.data.tables import read_database
from rdl_pemix.datasets.opening import open_dataset
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.population import Activity, active_rows, activity_of, label_tables
from tests.shop import days

SPEND = {"entity": "users", "events": "orders", "days": 10, "predict": "sum", "column": "amount"}
RELEASED_SQL = """\
WITH linked AS (
  SELECT j0."user_id" AS entity, j0."placed" AS moment,
    nullif(j0."amount"::DOUBLE, 'NaN') AS amount, true AS counted
  FROM "orders" j0
), seeds AS (
  SELECT t.timestamp, e."user_id" AS entity FROM timestamps t
  JOIN "users" e ON e."joined" <= t.timestamp
)
SELECT s.timestamp AS "timestamp", s.entity AS "user_id", coalesce(sum(x.amount), 0) AS "sum"
FROM seeds s
LEFT JOIN (FROM linked WHERE counted) x ON x.entity = s.entity
  AND x.moment > s.timestamp AND x.moment <= s.timestamp + INTERVAL '{timedelta}'
GROUP BY s.timestamp, s.entity
"""


def open_task(dataset, path):
    folder = open_dataset(dataset)
    return BoundTask(folder, read_database(folder), folder.find_task(path))


def test_training_starts_with_the_events_also_when_relbench_runs_the_sql(shop, tmp_path):
    shop.tables["users"]["joined"] -= pd.Timedelta(days=400)
    shop.tables["orders"] = shop.tables["orders"].query("placed >= '2020-01-05'")
    shop.tables["orders"]["id"] = range(len(shop.tables["orders"]))
    shop.labels.clear()
    summary = rdl_pemix.define_task(shop.write(tmp_path), "t", **SPEND)
    theirs = relbench.load_dataset(tmp_path).load_task("t", regenerate=True).get_table("train").df
    assert summary["splits"]["train"]["first"] == "2020-01-11"
    assert (theirs.timestamp.min(), len(theirs)) == (days(10), summary["splits"]["train"]["rows"])

    with pytest.warns(DataWarning, match="labels have a window outside the dates of orders"):
        by_hand = open_task(tmp_path, tmp_path / "tasks/buys").labels("train")
    assert by_hand.times.min() < days(-300).timestamp()


def test_labels_follow_a_new_import_wherever_the_task_is(tmp_path):
    def import_(users, orders):
        for name, table in {"users": users, "orders": orders}.items():
            table.to_parquet(source / f"{name}.parquet")
        rdl_pemix.import_database(source, data, overwrite=True)

    def training(path):
        task = open_task(data, path)
        labels = task.labels("train")
        task.warn_if_stale(task.labels("val"))
        ids = task.entities.ids.take(labels.rows)[0].to_pylist()
        return zip(ids, pd.to_datetime(labels.times, unit="s"), labels.values, strict=True)

    rng, data = np.random.default_rng(0), tmp_path / "data"
    (source := tmp_path / "source").mkdir()
    users = pd.DataFrame({"user_id": range(6), "joined": days(np.arange(6) - 100)})
    orders = pd.DataFrame({"order_id": range(100), "placed": days(range(100))})
    orders["user_id"] = rng.integers(6, size=100)
    orders["amount"] = pd.Series(rng.random(100)).mask(rng.random(100) < 0.3)
    import_(users[1:], orders[orders.user_id > 0])
    rdl_pemix.define_task(data, "spend", **SPEND, out=tmp_path / "spend")
    rdl_pemix.define_task(data, "fill", autocomplete="orders.amount", out=tmp_path / "fill")
    manifest = yaml.safe_load((tmp_path / "spend/manifest.yaml").read_text())
    (released := data / "tasks/released").mkdir(parents=True)
    (released / "manifest.yaml").write_text(yaml.safe_dump(manifest | {"sql": RELEASED_SQL}))
    assert list(training(released)) == list(training(tmp_path / "spend"))

    import_(users, orders)
    with pytest.warns(DataWarning, match="were made again"):
        spend, fill = (list(training(tmp_path / name)) for name in ("spend", "fill"))
    assert spend == list(training(released)) and {user for user, *_ in spend} == set(range(6))
    for user, time, label in spend:
        window = orders.placed.between(time, time + pd.Timedelta(days=10), "right")
        amounts = orders.amount[window & (orders.user_id == user)]
        assert time >= days(0)
        assert label == pytest.approx(amounts.sum(min_count=min(len(amounts), 1)))
    assert fill and all(label == orders.amount[order] for order, _, label in fill)

    external = manifest | {"kind": "external", "sql": None}
    (tmp_path / "spend/manifest.yaml").write_text(yaml.safe_dump(external))
    os.utime(tmp_path / "spend/train.parquet", (0, 0))
    with pytest.raises(rdl_pemix.InputError, match="older than the last import"):
        open_task(data, tmp_path / "spend").read("train")


def test_stored_labels_that_contradict_their_column_are_reported(shop, tmp_path):
    rdl_pemix.define_task(shop.write(tmp_path), "t", autocomplete="orders.paid")
    shop.tables["orders"]["paid"] = shop.tables["orders"].paid.shift()
    task = open_task(shop.write(tmp_path), tmp_path / "tasks/t")
    with pytest.warns(DataWarning, match="differ from the column"):
        task.warn_if_stale(task.read("val"))


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({"entity": "users", "where": "paid=cash"}, [("user", "users")]),
        (
            {"entity": "regions", "via": "product"},
            [("product", "products"), ("region", "regions")],
        ),
    ],
)
def test_the_active_rows_are_those_that_get_a_label(shop_folder, tmp_path, options, keys):
    options = options | {"events": "orders", "days": 10, "active_days": 2, "hide": "orders.user"}
    rdl_pemix.define_task(shop_folder, "t", **options, out=tmp_path)
    task = open_task(shop_folder, tmp_path)
    database, labels = task.database.without_keys(task.hidden_columns), task.read("train")
    activity = activity_of(task.manifest, database)

    assert activity == Activity(events="orders", keys=keys, days=2)
    assert label_tables(task.manifest, database) == ["orders"]
    for time in np.unique(labels.times):
        active = np.flatnonzero(active_rows(activity, database, time))
        assert active.tolist() == labels.rows[labels.times == time].tolist()


def test_only_active_days_give_an_activity_also_in_a_released_task(shop_folder):
    database = read_database(open_dataset(shop_folder))
    manifest = read_yaml(shop_folder / "tasks/buys/manifest.yaml", TaskManifest)
    assert activity_of(manifest, database) is None
    manifest.sql = RELEASED_SQL.replace('j0."user_id"', 'j0."user"')
    assert activity_of(manifest, database) is None
    manifest.sql = manifest.sql.replace(
        'SELECT t.timestamp, e."user_id" AS entity FROM timestamps t\n',
        "SELECT DISTINCT t.timestamp, x.entity FROM timestamps t\n"
        "  JOIN linked x ON x.moment <= t.timestamp\n"
        "    AND x.moment > t.timestamp - INTERVAL '7 days'\n",
    )
    assert activity_of(manifest, database).days == 7
    manifest.sql = None
    assert label_tables(manifest, database) == []
