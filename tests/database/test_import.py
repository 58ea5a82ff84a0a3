"""Keys, times and types on the way from a source to a RelBench folder."""

import datetime as dt
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import relbench
import yaml
from relbench.modeling.utils import to_unix_time

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from rdl_pemix import errors as limits
from rdl_pemix.datasets.importer import Writer
from tests.stores import (
    STORE_SQL,
    assert_is_the_store,
    changes_of,
    sqlite_file,
    tables_of,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


@pytest.fixture
def run(tmp_path):
    def import_(source, **schema):
        (tmp_path / "given.yaml").write_text(yaml.safe_dump(schema))
        out = tmp_path / "out"
        record = rdl_pemix.import_database(
            source, out, schema=tmp_path / "given.yaml", overwrite=True
        )
        return tables_of(out), record

    return import_


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_declared_string_composite_and_self_keys(tmp_path, engine):
    file = tmp_path / "it's [a] store.db"
    if engine == "sqlite":
        sqlite_file(file, STORE_SQL)
    else:
        with duckdb.connect(file) as database:
            database.execute(STORE_SQL)
    before = file.read_bytes()
    rdl_pemix.import_database(file, tmp_path / "out")
    assert_is_the_store(tmp_path / "out")
    assert file.read_bytes() == before


def test_the_written_schema_gives_the_same_import_again(tmp_path):
    file = sqlite_file(tmp_path / "store.db", STORE_SQL)
    first = rdl_pemix.import_database(file, tmp_path / "a")
    second = rdl_pemix.import_database(file, tmp_path / "b", schema=tmp_path / "a" / "schema.yaml")
    assert {**first, "decisions": []} == second  # a schema file leaves nothing to decide
    assert (tmp_path / "a/schema.yaml").read_text() == (tmp_path / "b/schema.yaml").read_text()
    assert_is_the_store(tmp_path / "b")


FILES = {
    "Users": "Id,Signup Date,parent_id,birthday\n7,2020-03-01,9,1990-01-01\n"
    "9,2020-01-01,,1980-01-01\n",
    "profiles": "user_id,bio\n9,x\n7,y\n",
    "posts": "post_id,OwnerUserId,updated,created\nb,7.0,2021-01-01,2020-05-01\n"
    "a,8.0,2021-01-01,2020-04-01\nc,,2021-01-01,\nd,9.0,2021-01-01,2020-06-01\n",
    "post_tags": "POST_ID,tag\nb,x\nb,y\na,z\n",
}


def test_undeclared_keys_and_times_are_proposed(run, tmp_path):
    tables, record = run(write_files(tmp_path / "in", **FILES))

    found = {
        name: (
            t["primary_key"],
            [(*k["columns"], k["parent"]) for k in t["foreign_keys"]],
            t["time"],
        )
        for name, t in record["tables"].items()
    }
    assert found == {
        "Users": (["Id"], [("parent_id", "Users")], "Signup Date"),
        "profiles": (["user_id"], [("user_id", "Users")], None),
        "posts": (["post_id"], [("OwnerUserId", "Users")], "created"),
        "post_tags": ([], [("POST_ID", "posts")], None),
    }
    assert tables["Users"].Id__original.tolist() == [9, 7]
    assert tables["posts"].post_id__original.tolist() == ["a", "b", "d", "c"]
    np.testing.assert_array_equal(tables["posts"].OwnerUserId, [np.nan, 1, 0, np.nan])
    assert tables["post_tags"].tag.tolist() == ["z", "x", "y"]
    assert tables["post_tags"].created.dt.month.tolist() == [4, 5, 5]
    counted = changes_of(record)
    assert counted["posts", "OwnerUserId", "dangling keys read as NULL"] == 1
    assert counted["posts", "created", "rows without a time, placed last"] == 1
    assert counted["Users", "Signup Date", "column renamed to Signup_Date"] == 1


def test_stock_relbench_reads_the_times_right(run, tmp_path):
    tables, _ = run(write_files(tmp_path / "in", **FILES))
    assert to_unix_time(tables["Users"].Signup_Date)[0] == 1_577_836_800


def test_the_schema_file_overrides_every_proposal(run, tmp_path):
    tables, record = run(
        write_files(tmp_path / "in", **FILES),
        val_timestamp="2020-02-01",
        test_timestamp=dt.date(2020, 4, 15),
        nulls=["y"],
        tables={
            "Users": {"foreign_keys": None, "time": "birthday", "drop": "parent_id"},
            "posts": {"time": None},
            "post_tags": {"ignore": True},
            "profiles": {"time_from": "user_id", "columns": {"bio": "text"}},
        },
    )
    manifest = relbench.load_dataset(tmp_path / "out").manifest
    assert (manifest.val_timestamp, manifest.test_timestamp) == ("2020-02-01", "2020-04-15")
    assert {name: t.time_col for name, t in manifest.tables.items()} == {
        "Users": "birthday",
        "posts": None,
        "profiles": "birthday",
    }
    assert "parent_id" not in tables["Users"]
    assert tables["profiles"].bio.isna().tolist() == [False, True]
    assert record["tables"]["profiles"]["column_types"] == {"bio": "text"}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"user": {}}, "no table 'user'. Choose from: Users"),
        ({"posts": {"time_column": "created"}}, r"tables\.posts\.time_column: unknown field"),
        ({"posts": {"drop": ["craeted"]}}, "no column 'craeted'"),
        ({"posts": {"columns": {"created": "date"}}}, "Input should be 'integer'"),
        ({"posts": {"columns": {"created": {"format": "%Q"}}}}, "types for 'posts' do not apply"),
        ({"posts": {"columns": {"post_id": "tags"}}}, "needs a separator"),
        ({"posts": {"primary_key": "updated"}}, r"posts\.updated repeats"),
        ({"posts": {"primary_key": "OwnerUserId"}}, "is NULL in 1 rows"),
        ({"posts": {"primary_key": "post_id", "drop": "post_id"}}, "no kept column of posts"),
        ({"posts": {"time": "created", "time_from": "OwnerUserId"}}, "Keep one"),
        ({"posts": {"time_from": "updated"}}, "no foreign-key column 'updated'"),
        ({"Users": {"time_from": "parent_id"}}, "goes in a circle"),
        ({"Users": {"time": None}, "profiles": {"time_from": "user_id"}}, "Users, which has none"),
        (
            {"posts": {"foreign_keys": [{"columns": "post_id", "parent": "post_tags"}]}},
            "primary_key",
        ),
    ],
)
def test_a_wrong_schema_names_the_cause(run, tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        run(write_files(tmp_path / "in", **FILES), tables=tables)


def test_a_link_table_takes_the_time_of_its_later_parent(run, tmp_path):
    folder = write_files(
        tmp_path / "in",
        users="id,joined\n" + "".join(f"{i},2020-01-0{i}\n" for i in range(1, 7)),
        events="id,date\n1,2020-05-01\n2,2020-09-01\n",
        attends="user_id,event_id\n1,1\n2,1\n2,2\n",
    )
    attends = run(folder)[0]["attends"]
    assert attends.select_dtypes("datetime").squeeze().dt.month.tolist() == [5, 5, 9]


def test_a_name_alone_does_not_make_a_key(run, tmp_path):
    folder = write_files(tmp_path / "in", users="id\n1\n2\n", logs="id,user_id\n1,70\n1,80\n")
    with pytest.warns(DataWarning) as caught:
        _, record = run(folder)
    assert record["tables"]["logs"]["foreign_keys"] == record["tables"]["logs"]["primary_key"] == []
    messages = " ".join(str(warning.message) for warning in caught)
    assert "only 0% of its values" in messages and "repeats the value 1" in messages


def test_a_date_from_the_future_of_its_row_is_pointed_out(run, tmp_path):
    with pytest.warns(DataWarning, match=r"mostly later than their row's time: posts\.updated"):
        run(write_files(tmp_path / "in", **FILES))


def test_an_import_ends_with_one_list_that_says_each_decision_once(tmp_path, cli):
    folder = write_files(tmp_path / "in", **FILES, likes="post_id,day\nb,2020-07-01\nq,\nb,\n")
    with pytest.warns(DataWarning) as caught:
        record = rdl_pemix.import_database(folder)
    (warning,) = caught
    assert all(str(warning.message).count(decision) == 1 for decision in record["decisions"])
    (dangling,) = (decision for decision in record["decisions"] if "no parent row" in decision)
    assert "posts.OwnerUserId (1)" in dangling and "likes.post_id (1)" in dangling

    printed = cli("import", folder, "--out", tmp_path / "out")
    words = " ".join(printed.stdout.split())
    assert words.endswith(record["decisions"][-1]) and words.count(dangling) == 1
    assert "warning" not in printed.stderr


def test_big_nullable_keys_stay_exact(run, tmp_path):
    big = 9007199254740992
    folder = write_files(
        tmp_path / "in", users={"id": [big + 1, big]}, logs={"user_id": [big + 1, None, big]}
    )
    tables, _ = run(folder)
    assert tables["users"].id__original.tolist() == [big, big + 1]
    np.testing.assert_array_equal(tables["logs"].user_id, [1, np.nan, 0])


def test_awkward_types_are_converted_or_dropped_and_counted(run, tmp_path):
    columns = {
        "id": pa.array([uuid.UUID(int=2).bytes, uuid.UUID(int=1).bytes], pa.uuid()),
        "created": pa.array([0, 3600], pa.timestamp("s", "Asia/Tokyo")),
        "until": [dt.date(9999, 12, 31), None],
        "price": [Decimal("1.25"), None],
        "opens": [dt.time(0, 1), None],
        "ratio": [np.nan, np.inf],
        "code": [-999, 5],
        "tags": [["a"], None],
        "vector": [[0.5], [1.5]],
        "photo": [b"\xff", None],
    }
    schema = {"t": {"columns": {"code": {"nulls": [-999]}}}}
    _, record = run(write_files(tmp_path / "in", t=columns), tables=schema)

    assert pq.read_table(tmp_path / "out/db/t.parquet").to_pylist()[0] == {
        "id": 0,
        "created": dt.datetime(1970, 1, 1),
        "until": dt.datetime(9999, 12, 31),
        "price": 1.25,
        "opens": 60,
        "ratio": None,
        "code": None,
        "tags": ["a"],
        "id__original": str(uuid.UUID(int=2)),
    }
    counted = changes_of(record)
    assert counted["t", "ratio", "NaN or infinite values read as NULL"] == 2
    assert counted["t", "vector", "values dropped with their column"] == 2
    assert counted["t", "price", "decimal values converted to number"] == 1


def test_sqlite_mixed_types_and_loose_declarations(run, tmp_path):
    file = sqlite_file(
        tmp_path / "loose.db",
        """
        CREATE TABLE People (Code TEXT PRIMARY KEY, age INTEGER, score, zip TEXT);
        INSERT INTO People VALUES ('a', 30, 1, '1800'), ('b', 'N/A', 2.5, '1900');
        CREATE TABLE visits (who REFERENCES PEOPLE, late INTEGER, gone REFERENCES absent);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
        INSERT INTO visits SELECT 'b', CASE WHEN i = 60000 THEN 7 END, NULL FROM n;
        """,
    )
    tables, record = run(file)
    np.testing.assert_array_equal(tables["People"].age, [30, np.nan])
    assert tables["People"].score.tolist() == [1, 2.5]
    assert tables["People"].zip.tolist() == ["1800", "1900"]
    assert (tables["visits"].who == 1).all() and tables["visits"].late.iloc[-1] == 7
    assert changes_of(record)["People", "age", "NULL markers read as NULL"] == 1
    assert changes_of(record)["visits", "gone", "declared key to absent left out"] == 1

    sqlite_file(file, "INSERT INTO People VALUES (NULL, 1, 1, '')")
    with pytest.raises(InputError, match=r"People\.Code is NULL in 1 rows"):
        run(file)


def test_odd_names_stay_text_and_stay_inside_the_folder(run, tmp_path):
    file = sqlite_file(
        tmp_path / "odd.db",
        """CREATE TABLE "../x'; --" ("a ""b"" {0}" INTEGER PRIMARY KEY, "from" DATE, "=c" TEXT);
        INSERT INTO "../x'; --" VALUES (5, '2020-01-01', '<b>');""",
    )
    tables, _ = run(file)
    assert list(tables) == ["_._x'; --"]
    assert tables["_._x'; --"].iloc[0].tolist() == [0, pd.Timestamp("2020-01-01"), "<b>", 5]


def test_a_calendar_key_is_both_a_link_and_a_time(run, tmp_path):
    folder = write_files(
        tmp_path / "in",
        days="day,holiday\n2020-01-02,a\n2020-01-01,b\n",
        sales="day,n\n2020-01-02,4\n",
    )
    link = {"columns": "day", "parent": "days"}
    schema = {
        "days": {"primary_key": "day"},
        "sales": {"foreign_keys": [link], "primary_key": None},
    }
    tables, _ = run(folder, tables=schema)
    assert tables["sales"].iloc[0].to_dict() == {
        "day": pd.Timestamp("2020-01-02"),
        "n": 4,
        "days_key": 1,
    }


def test_limits_are_checked(run, tmp_path, monkeypatch):
    many = write_files(tmp_path / "many", **{f"t{i}": "" for i in range(501)})
    with pytest.raises(InputError, match="501 tables, and the limit is 500"):
        run(many)
    monkeypatch.setitem(limits.LIMITS, "categories", 2)
    with pytest.raises(InputError, match=r"post_tags\.tag has 3 categories"):
        run(
            write_files(tmp_path / "in", **FILES),
            tables={"post_tags": {"columns": {"tag": "category"}}},
        )


def test_an_interrupted_import_leaves_the_earlier_one(run, tmp_path, monkeypatch):
    folder = write_files(tmp_path / "in", **FILES)
    run(folder)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    write = Writer.write

    def interrupted(self, name, into):
        write(self, name, into)
        raise KeyboardInterrupt

    monkeypatch.setattr(Writer, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(folder)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


def test_a_source_is_never_replaced_by_its_import(run, tmp_path):
    run(write_files(tmp_path / "in", **FILES))
    with pytest.raises(InputError, match="which would be replaced"):
        run(tmp_path / "out" / "db")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", b"PK", "is not a folder of CSV"),
        ("a.parquet", b"PAR1", "not a readable Parquet file"),
        ("a.db", b"SQLite format 3\0" + b"x" * 200, "Cannot read the SQLite file"),
        ("a.duckdb", b"12345678DUCK" + b"x" * 200, "Cannot open"),
    ],
)
def test_an_unreadable_source_is_named(run, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        run(tmp_path / name)


USERS = "id,signup\n1,2020-01-01\n2,2020-02-01\n"


def test_a_time_that_is_inherited_or_unread_is_pointed_out(run, tmp_path):
    folder = write_files(tmp_path / "in", users=USERS, logins="user_id,login_time\n1,44200\n1,9\n")
    with pytest.warns(DataWarning) as caught:
        run(folder)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "logins.login_time (named like a time)" in messages
    assert "take their parent's: logins (user_id)" in messages


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("user_id,cancelled_at\n1,2021-01-01\n", "cancelled_at"),
        ("user_id,shipped,taken\n1,2021-01-09,2021-01-01\n", "taken"),
        ("user_id,quote_date,order_date\n1,2020-12-01,2021-01-01\n", "order_date"),
    ],
)
def test_the_time_proposed_among_several(run, tmp_path, content, expected):
    _, record = run(write_files(tmp_path / "in", users=USERS, orders=content))
    assert record["tables"]["orders"]["time"] == expected


def test_a_stray_date_is_pointed_out(run, tmp_path):
    days = [*pd.date_range("2023-01-01", periods=200), pd.Timestamp("2032-11-30")]
    with pytest.warns(DataWarning, match="holds 2032-11-30"):
        run(write_files(tmp_path / "in", orders={"created": days}))


@pytest.mark.parametrize(
    ("parent", "content", "column"),
    [
        ("tbl_customers", "id\n1\n", "customer_id"),
        ("people", "id\n1\n", "person_id"),
        ("customer", "c_custkey\n1\n", "o_custkey"),
        ("products", "name,sku\na,1\n", "sku"),
    ],
)
def test_naming_styles(run, tmp_path, parent, content, column):
    tables = {parent: content, "orders": f"name,{column}\nx,1\ny,1\n"}
    _, record = run(write_files(tmp_path / "in", **tables))
    (key,) = record["tables"]["orders"]["foreign_keys"]
    assert (key["columns"], key["parent"]) == ([column], parent)


def test_what_pandas_writes_keeps_its_meaning(run, tmp_path):
    columns = {"n": np.array([10, 20], "u8"), "waited": pd.to_timedelta([1, 2], "D")}
    pd.DataFrame(columns, index=["C1", "C2"]).to_parquet(tmp_path / "t.parquet")
    tables, _ = run(tmp_path / "t.parquet")
    assert tables["t"].iloc[0].to_dict() == {
        "id": 0,
        "n": 10,
        "waited": 86400,
        "id__original": "C1",
    }


def test_an_all_text_sqlite_table_is_typed_like_a_csv_file(run, tmp_path):
    script = """CREATE TABLE t (id TEXT, amount TEXT); INSERT INTO t VALUES ('1', '2.5'), ('2', '');
        CREATE VIEW v AS SELECT * FROM t;"""
    tables, record = run(sqlite_file(tmp_path / "text.db", script))
    np.testing.assert_array_equal(tables["t"].amount, [2.5, np.nan])
    assert changes_of(record)["v", None, "view left out"] == 1


def test_a_new_import_loses_nothing_of_the_users(tmp_path):
    days = pd.date_range("2020-01-01", periods=100)
    orders = {"id": range(100), "created": days, "status": ["paid", "open"] * 50}
    source, out = write_files(tmp_path / "in", orders=orders), tmp_path / "out"
    rdl_pemix.import_database(source, out)
    rdl_pemix.define_task(out, "status", autocomplete="orders.status")
    (out / "notes.txt").write_text("mine")
    with (out / "schema.yaml").open("a") as schema:
        schema.write("nulls: ['?']\n")

    with pytest.raises(InputError, match="was edited"):
        rdl_pemix.import_database(source, out, overwrite=True)
    write_files(source, orders={name: values[1:] for name, values in orders.items()})
    rdl_pemix.import_database(source, out, schema=out / "schema.yaml", overwrite=True)

    assert (out / "notes.txt").read_text() == "mine"
    labels = pd.read_parquet(out / "tasks/status/train.parquet")
    assert labels[["id", "status"]][:2].values.tolist() == [[0, 0], [1, 1]]


def test_proposed_split_dates_follow_the_data_and_chosen_ones_stay(tmp_path):
    days = [str(day.date()) for day in pd.date_range("2020-01-01", periods=200)]
    file = tmp_path / "out" / "schema.yaml"

    def split_dates(rows, schema):
        source = write_files(tmp_path / "in", orders={"created": days[:rows]})
        record = rdl_pemix.import_database(source, file.parent, schema=schema, overwrite=True)
        return record["val_timestamp"], record["test_timestamp"]

    assert split_dates(100, None) == (days[69], days[84])
    assert split_dates(200, file) == (days[139], days[169])
    file.write_text(file.read_text().replace("# val_timestamp", "val_timestamp"))
    assert split_dates(180, file) == split_dates(180, file) == (days[139], days[152])


def test_a_repeated_schema_entry_is_refused(tmp_path):
    (tmp_path / "s.yaml").write_text("tables:\n  t: {drop: [a]}\n  t: {time: b}\n")
    with pytest.raises(InputError, match="'t' is given 2 times"):
        rdl_pemix.import_database(tmp_path, tmp_path / "out", schema=tmp_path / "s.yaml")
