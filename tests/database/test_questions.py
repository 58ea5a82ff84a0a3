"""Conditions, recommendations and a user's own labels, against pandas and SQLite."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
import relbench

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from rdl_pemix.database.ancestors import Ancestors
from rdl_pemix.database.conditions import read_condition, rows_that_meet
from rdl_pemix.database.folder import open_folder
from rdl_pemix.database.tables import read_database
from tests.database.test_task_writer import BUYS, DAYS, between, stored
from tests.shop import TEST, VAL, days

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


@pytest.fixture(scope="module")
def database(shop_folder):
    return read_database(open_folder(shop_folder))


@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ("amount IS NULL", lambda o: o.amount.isna()),
        ("paid IN ('card', 'cash') -- note", lambda o: o.paid.isin(["card", "cash"])),
        ("paid='card' OR channel='web'", lambda o: (o.paid == "card") | (o.channel == "web")),
        ("paid>='card' AND paid<'d'", lambda o: o.paid.isin(["card", "cash"])),
        ('"AMOUNT" > products.price', lambda o: o.amount > o.price),
        ("amount>price", lambda o: o.amount > o.price),
        ("product.region = 1 OR age < 35", lambda o: (o.region == 1) | (o.age < 35)),
        ("month(placed) = 2", lambda o: o.placed.dt.month == 2),
        ("coalesce(paid, '{timedelta}') LIKE '{t%'", lambda o: o.paid.isna()),
        ("paid>cash", lambda o: o.paid == "later"),
        ("placed<2020-02-01", lambda o: o.placed < "2020-02-01"),
    ],
)
def test_a_condition_picks_the_rows_that_pandas_picks(shop, database, text, oracle):
    orders = shop.tables["orders"].join(shop.tables["products"][["price", "region"]], on="product")
    expected = oracle(orders.join(shop.tables["users"].age, on="user")).fillna(False)
    assert 0 < expected.sum() < len(orders)
    assert rows_that_meet(database, "orders", [text]).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amount>1; DROP TABLE orders", "second statement"),
        ("paid>a; SELECT 1", "second statement"),
        ("paid > (SELECT max(paid) FROM orders)", "subquery"),
        ("EXISTS (FROM 'orders.csv')", "subquery"),
        ("paid > read_text('notes.txt')", "calls read_text"),
        ("true UNION SELECT 2", "other clauses"),
        ("amount > 1 LIMIT 1", "other clauses"),
        ("true) OR (true", "not valid SQL"),
        ("random() < 0.5", "calls random"),
        ("placed < now()", "calls now"),
        ("current_date > placed", "no column 'current_date'"),
        ("amount > avg(amount)", "calls avg"),
        ("row_number() OVER () = 1", "window"),
        ("regions.id = 1", "Write one: user.region.id, product.region.id"),
        ("amont IS NULL", "no column 'amont'"),
        ("paid='Cash'", "no value of paid"),
        ("paid=NULL", "no value of paid"),
    ],
)
def test_all_but_a_condition_on_a_row_is_refused(database, text, message):
    with pytest.raises(InputError, match=message):
        read_condition(Ancestors(database, "orders"), text, "--where")


def test_a_misspelt_value_in_a_list_is_reported(database):
    with pytest.warns(DataWarning, match="paid is never 'Cash'"):
        read_condition(Ancestors(database, "orders"), "paid IN ('card', 'Cash')", "--where")


def test_next_items_are_those_of_the_window_also_in_plain_relbench(shop, shop_folder, tmp_path):
    options = {"predict": "items", "items": "products", "top_k": 3, "label": "next"}
    rdl_pemix.define_task(shop_folder, "t", **BUYS, **options, where="price > 9", out=tmp_path)
    dear = shop.tables["products"].query("price > 9").id
    orders = shop.tables["orders"].query("product in @dear", local_dict={"dear": dear})
    for time, labels in stored(tmp_path).groupby("timestamp"):
        window = between(orders, time, time + DAYS)
        window = window[window.user.map(shop.tables["users"].joined) <= time]
        expected = window.groupby("user")["product"].agg(lambda found: tuple(sorted(set(found))))
        assert dict(zip(labels.id, map(tuple, labels.next), strict=True)) == expected.to_dict()
    theirs = relbench.load_dataset(shop_folder).load_task(tmp_path, regenerate=True)
    ours = pd.read_parquet(tmp_path / "val.parquet")
    assert list(map(list, theirs.get_table("val").df.next)) == list(map(list, ours.next))


def test_only_the_chosen_entities_are_labelled_and_predicted_for(shop, shop_folder, tmp_path):
    options = {"entity_where": "plan = 'a' OR plan IS NULL", "predict": "none", "label": "churn"}
    summary = rdl_pemix.define_task(shop_folder, "t", **BUYS, **options, out=tmp_path)
    users, labels = shop.tables["users"], stored(tmp_path)
    chosen = set(users.id[users.plan.fillna("a") == "a"])
    found = rdl_pemix.train(shop_folder, tmp_path, method="constant").predict(shop_folder)

    assert set(labels.id) == set(found.id) == chosen and "churn" in found
    assert summary["description"] == (
        "For each row of users where plan = 'a' OR plan IS NULL: in the next 10 days, will it "
        "have no row of orders?"
    )
    assert sum(period["rows"] for period in summary["periods"]) == len(labels)
    for period in summary["periods"]:
        own = labels.churn[labels.timestamp.between(period["first"], period["last"])]
        assert period["balance"]["positive_share"] == own.mean()


def test_own_labels_follow_their_ids_through_a_new_import(shop, tmp_path):
    def imported(users):
        (tmp_path / "source").mkdir(exist_ok=True)
        users.to_csv(tmp_path / "source/users.csv", index=False)
        schema = tmp_path / "schema.yaml"
        schema.write_text(f"val_timestamp: {VAL.date()}\ntest_timestamp: {TEST.date()}")
        rdl_pemix.import_database(tmp_path / "source", data, schema=schema, overwrite=True)

    def kept():
        ids = pd.read_parquet(data / "db/users.parquet").id__original
        found = stored(data / "tasks/t")
        return set(zip(found.id.map(ids), found.asked, found.left, strict=True))

    data, users = tmp_path / "data", pd.DataFrame({"id": ["007", "07", "7"], "joined": days(0)})
    given = pd.merge(users.id, pd.Series(days([10, 55, 60, 85]), name="asked"), how="cross")
    given["left"] = np.arange(len(given)) % 3 == 0
    given.loc[len(given)] = "nobody", days(10), True
    given.to_csv(tmp_path / "labels.csv", index=False)
    options = {"entity": "users", "labels": tmp_path / "labels.csv", "days": 10}
    imported(users)
    with pytest.warns(DataWarning, match="3 of the 13 given labels cover days on both sides"):
        assert rdl_pemix.define_task(data, "t", **options)["task_type"] == "binary_classification"
    expected = set(map(tuple, given[:-1][given.asked[:-1] != days(55)].values))
    assert kept() == expected

    imported(pd.concat([users, pd.DataFrame({"id": ["0"], "joined": days([-1])})]))
    assert kept() == expected
    for wrong, message in (
        (pd.concat([given, given[:1]]), "repeats an id and time"),
        (given.assign(more=1), "Say with --label"),
        (given.rename(columns={"id": "who"}), "needs the ids of users"),
    ):
        with pytest.raises(InputError, match=message):
            rdl_pemix.define_task(data, "u", **options | {"labels": wrong})


def assert_answers(data, name, ask, options):
    """`ask` gives {id: label} for the window between two dates, and leaves out labels of 0."""
    summary = rdl_pemix.define_task(data, name, **options)
    table = pd.read_parquet(data / f"db/{options['entity']}.parquet")
    ids, labels = table.filter(like="__original").iloc[:, 0], stored(data / "tasks" / name)
    assert labels.iloc[:, 2].nunique() > 1, summary
    for time, rows in labels.groupby("timestamp"):
        expected = dict(ask(str(time), str(time + pd.Timedelta(days=options["days"]))))
        theirs = [expected.get(key, 0) for key in rows.iloc[:, 1].map(ids)]
        np.testing.assert_allclose(rows.iloc[:, 2], theirs)


def test_a_question_on_chinook_equals_sql_on_the_source(real_data, tmp_path):
    file = real_data / "sources/chinook/Chinook_Sqlite.sqlite"
    rdl_pemix.import_database(file, tmp_path)
    source = sqlite3.connect(f"file:{file}?mode=ro", uri=True)
    query = """SELECT CustomerId, sum(l.UnitPrice) > 1 FROM Invoice JOIN InvoiceLine l
        USING (InvoiceId) JOIN Track USING (TrackId) JOIN Genre g USING (GenreId)
        WHERE (g.Name = 'Rock' OR MediaTypeId IN (2, 3)) AND InvoiceDate > ? AND InvoiceDate <= ?
        GROUP BY 1"""
    options = {"entity": "Customer", "events": "InvoiceLine", "days": 90, "predict": "sum"}
    options |= {"column": "UnitPrice", "threshold": ">1"}
    options["where"] = "Genre.Name = 'Rock' OR MediaTypeId IN (2, 3)"  # ids, not row numbers
    assert_answers(tmp_path, "t", lambda *window: source.execute(query, window), options)


def test_a_question_on_synthea_equals_sql_on_the_source(real_data, tmp_path):
    folder = real_data / "sources/synthea"
    files = {name: folder / f"{name}.csv" for name in ("patients", "encounters")}
    rdl_pemix.import_database({name: pd.read_csv(f) for name, f in files.items()}, tmp_path / "d")
    source = duckdb.connect()
    source.execute("SET TimeZone = 'UTC'")
    source.execute("CREATE TABLE e AS FROM read_csv(?)", [str(files["encounters"])])
    query = """SELECT PATIENT, count(*) FROM e WHERE START > ?::TIMESTAMP AND START <= ?::TIMESTAMP
        AND (REASONCODE IS NULL OR ENCOUNTERCLASS = 'emergency') GROUP BY 1"""
    options = {"entity": "patients", "events": "encounters", "days": 180, "predict": "count"}
    options["where"] = "reasoncode IS NULL OR \"ENCOUNTERCLASS\" IN ('emergency')"
    assert_answers(tmp_path / "d", "t", lambda *w: source.execute(query, w).fetchall(), options)
