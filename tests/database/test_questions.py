"""Conditions, recommendations and a user's own labels, against pandas and SQLite."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import relbench

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.tables import join_tables, read_database
from rdl_pemix.datasets.opening import open_dataset
from rdl_pemix.tasks.conditions import read_condition, rows_that_meet
from rdl_pemix.tasks.expressions import Ancestors
from tests.database.test_task_writer import BUYS, DAYS, between, stored
from tests.shop import TEST, VAL, days

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


@pytest.fixture(scope="module")
def database(shop_folder):
    return read_database(open_dataset(shop_folder))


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
        ("amount=1 or 2", "2 is none"),
        ("amount=2 or 1", "1 is none"),
        ("paid='card' or 'cash'", "'cash' is none"),
        ("amount>1 and not price", "price is none"),
        ("1 < amount < 3", "BETWEEN|not valid SQL"),
        ("placed>13/02/20", "not one clear time"),
        ("placed > '2020-02-01 10:00 IST'", "not one clear time"),
    ],
)
def test_all_but_a_condition_on_a_row_is_refused(database, text, message):
    with pytest.raises(InputError, match=message):
        read_condition(Ancestors(database, "orders"), text, "--where")


NINE = "2021-06-01 00:00:00+09:00"
CLAIMS = pd.DataFrame(
    {
        "id": range(6),
        "code": ["7", "50", "200", "1000", "7.4", None],
        "cap": ["10", "9", "1000", "200", "8", "1"],
        "mixed": ["7", "V45", "250", "1000", "99", "unknown"],
        "padded": ["007", "09", "10", "0200", "3", "30"],
        "long": [str(2**64 + i) for i in range(6)],
        "fee": range(6),
        "flag": [0, 1] * 3,
        "seen": pd.date_range("2021-05-31 13:00", periods=6, freq="h"),
    }
)
CLAIMS["day"] = pd.date_range("2021-05-29", periods=6).date
CLAIMS["zoned"] = CLAIMS.seen.dt.tz_localize("UTC").dt.tz_convert("America/Lima")
CLAIMS["written"] = CLAIMS.zoned.map(pd.Timestamp.isoformat)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("code>=100", [2, 3]),
        ("code<'100'", [0, 1, 4]),
        ("100 > code AND flag", [1]),
        ("code NOT BETWEEN '8' AND 200", [0, 3, 4]),
        ("code IN (7, 1000)", [0, 3]),
        ("(code > cap)", [1, 3]),
        ("coalesce(code, '0') < '10'", [0, 4, 5]),
        ("code * 2 > 100", [2, 3]),
        ("mixed>=100", [2, 3]),
        ("mixed>V", [1, 5]),
        ("mixed NOT IN (250, 'V45')", [0, 3, 4, 5]),
        ("padded>9", [2, 3, 5]),
        ("padded>='1'", [2, 4, 5]),
        (f"long>{2**64 + 3}", [4, 5]),
        ("(fee >= '1.4')", [2, 3, 4, 5]),
        (f"seen>={NINE}", [2, 3, 4, 5]),
        ("seen=2021-05-31T10:00-05:00", [2]),
        ("seen<'2021-06-01 00:00:00 +0900'", [0, 1]),
        (f"seen BETWEEN '{NINE}' AND '2021-05-31T16:00:00Z'", [2, 3]),
        (f"seen IN ('{NINE}', '2021-05-31 13:00')", [0, 2]),
        (f"TIMESTAMP '{NINE}' + INTERVAL 1 HOUR < seen", [4, 5]),
        (f"seen > '{NINE}'::TIMESTAMPTZ", [3, 4, 5]),
        (f"date_diff('hour', seen, '{NINE}') = 1", [1]),
        (f"day>={NINE}", [3, 4, 5]),
        (f"zoned<{NINE}", [0, 1]),
        (f"written<{NINE}", [0, 1]),
        ("hour(written::TIMESTAMP) = 15", [2]),
    ],
)
def test_numbers_are_compared_as_numbers_and_times_as_moments(text, rows):
    database = join_tables({"claims": pa.table(CLAIMS)}, {"claims": TableManifest(pkey="id")})
    assert np.flatnonzero(rows_that_meet(database, "claims", [text])).tolist() == rows


def test_codes_and_offsets_choose_the_events_and_the_entities(tmp_path):
    users = pd.DataFrame({"user_id": range(8), "PLANCODE": [7, 50, 200, 1000] * 2})
    claims = pd.DataFrame({"claim_id": range(2400), "user_id": np.arange(2400) % 8})
    claims["filed"] = pd.date_range("2021-05-01", periods=2400, freq="h", tz="Asia/Tokyo")
    data = rdl_pemix.import_database({"users": users.astype("int32"), "claims": claims}, tmp_path)
    options = {"entity": "users", "events": "claims", "days": 5, "predict": "count"}
    options |= {"where": f"filed>={NINE}", "entity_where": "PLANCODE>=100", "via": "user_id"}
    task = rdl_pemix.define_task(data, "t", **options)

    labels = task.labels()
    assert set(labels.user_id) == {2, 3, 6, 7}
    counted = claims[claims.filed >= NINE]
    for user, time, count, _ in labels.itertuples(index=False):
        since = counted.filed[counted.user_id == user] - time.tz_localize("UTC")
        assert count == since.between(pd.Timedelta(0), pd.Timedelta(days=5), "right").sum()
    assert "claims (via user_id) where" in task["description"]
    assert not any("integer values" in change["what"] for change in data["changes"])

    files = {file: file.read_bytes() for file in tmp_path.glob("tasks/t/*")}
    rdl_pemix.import_database({"users": users, "claims": claims}, tmp_path, overwrite=True)
    assert len(files) == 4 and files == {f: f.read_bytes() for f in tmp_path.glob("tasks/t/*")}


def test_a_file_of_labels_is_read_as_its_options_say(cli, shop_folder, tmp_path):
    dates = ["01/02/2020", "02/03/2020", "01/04/2020", "01/04/2025"]
    lines = [f"0;{date};1,25{number}" for number, date in enumerate(dates)]
    file = tmp_path / "labels.csv"
    file.write_text("\n".join(["id;asked;coût", *lines]), encoding="cp1252")
    task = ["task", shop_folder, "t", "--entity=users", "--labels", file, "--out", tmp_path / "t"]
    for option in "--encoding=cp1252", "--decimal=,", "--date-order=dmy":
        assert option.partition("=")[0] in cli(*task, status=2).stderr
        task.append(option)

    assert "1 of the 4 given labels are dated long after the data end" in cli(*task).stderr
    labels = stored(tmp_path / "t")
    assert labels.asked.tolist() == pd.to_datetime(dates[:3], dayfirst=True).tolist()
    assert labels["coût"].tolist() == [1.25, 1.251, 1.252]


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
    summary = rdl_pemix.define_task(
        shop_folder, "t", **BUYS, **options, active_days=0, out=tmp_path
    )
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
