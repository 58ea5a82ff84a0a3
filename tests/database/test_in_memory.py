"""DataFrames and RelBench's objects give what the same data give from files."""

import json
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import relbench
from relbench.base import Dataset

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from tests.shop import TEST, VAL, days

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
CHURN = {"entity": "customers", "events": "orders", "days": 10, "predict": "none", "label": "churn"}
CHURN["active_days"] = 0
TREES = {"method": "lightgbm", "settings": {"window_reach": 1}}


@pytest.fixture
def frames():
    rng, ids = np.random.default_rng(0), [f"C-{n}" for n in range(40, 0, -1)]
    orders = {"customer_id": rng.choice(ids, 300), "placed": days(rng.integers(0, 120, 300))}
    return {
        "customers": pd.DataFrame({"age": rng.normal(40, 9, 40)}, pd.Index(ids, name="id")),
        "orders": pd.DataFrame(orders | {"amount": rng.choice([1.5, 4, np.nan], 300)}),
    }


def test_dataframes_give_the_predictions_that_their_files_give(frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = rdl_pemix.define_task(frames, "churn", **CHURN)
    model = rdl_pemix.train(frames, task, **TREES)
    found = model.predict(frames)
    assert not list(tmp_path.iterdir()) and set(found.id) == set(frames["orders"].customer_id)

    for name, frame in frames.items():
        frame.to_parquet(f"{name}.parquet")
    rdl_pemix.import_database(".", "data")
    rdl_pemix.define_task("data", "churn", **CHURN)
    on_disk = rdl_pemix.train("data", "churn", **TREES).predict("data")
    pd.testing.assert_frame_equal(found, on_disk)
    assert json.loads(json.dumps(task)) == task
    assert "will it have no row" in task._repr_html_() and "AUROC" in model._repr_html_()


def test_a_task_follows_frames_that_are_changed_in_place(frames):
    task = rdl_pemix.define_task(frames, "churn", **CHURN)
    model = rdl_pemix.train(frames, task, **TREES)
    frames["customers"].loc["A-new"] = 30.0  # the first row, so every row number moves
    frames["orders"].loc[300] = "A-new", days(1), 2.0
    assert "A-new" in set(model.predict(frames, split="test").id)

    orders = frames["orders"]
    for label in rdl_pemix.define_task(frames, "churn", **CHURN).labels().itertuples():
        ahead = orders.placed[orders.customer_id == label.id] - label.timestamp
        assert label.churn == (not ahead.dt.days.between(1, 10).any())
    rdl_pemix.define_task(frames, "churn", **CHURN | {"days": 5})
    again = rdl_pemix.train(frames, task, **TREES).predict(frames, split="test")
    assert again.timestamp.drop_duplicates().diff().dropna().dt.days.isin([10]).all()
    with pytest.raises(InputError, match="Pass what `define_task` returned"):
        rdl_pemix.train(frames, "churn")


def test_a_saved_model_holds_its_task_and_any_source_is_a_data_set(frames, tmp_path):
    model = rdl_pemix.train(frames, rdl_pemix.define_task(frames, "churn", **CHURN), **TREES)
    expected = model.predict(frames, split="test", label=True)
    model.save(tmp_path / "model")
    plain = {name: frame.reset_index(drop=name == "orders") for name, frame in frames.items()}
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        for name, frame in plain.items():
            frame.to_sql(name, database, index=False)
    streams = {name: pa.table(frame).to_reader() for name, frame in plain.items()}
    for source in frames, tmp_path / "shop.db", streams:
        predicted = rdl_pemix.load(tmp_path / "model").predict(source, split="test", label=True)
        pd.testing.assert_frame_equal(predicted, expected)


def test_tables_in_memory_reach_other_processes(frames):
    shop = rdl_pemix.import_database(frames)
    rdl_pemix.define_task(shop, "churn", **CHURN)
    compared = rdl_pemix.compare(shop, "churn", methods=["lightgbm"], seeds=2, jobs=2)
    alone = rdl_pemix.train(shop, "churn", method="lightgbm")
    assert compared.to_dict()["runs"][0]["val"] == alone.result.val


def test_an_audit_and_a_mask_of_frames_are_under_their_names_and_ids(frames):
    nulls = rdl_pemix.audit(frames).columns().set_index(["table", "column"]).nulls
    assert nulls["orders", "amount"] == frames["orders"].amount.isna().sum()
    masked = rdl_pemix.inject(frames, "u-mcar", 0.5)
    ages = masked.get_db().table_dict["customers"].df.set_index("id__original").age
    assert masked.mask["customers"].age.to_dict() == ages.isna().to_dict()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"t": [1, 2]}, "maps 't' to a list"),
        ({"t": pd.DataFrame({"x": [1, "a"]})}, "'t' has a column of mixed.*column x"),
        ({"t": pd.DataFrame([[1, 2]], columns=["a", "a"])}, "2 columns named 'a'"),
        ({}, "holds no table"),
        (7, "not a int"),
    ],
)
def test_what_is_no_data_set_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        rdl_pemix.train(given, "t")


def test_relbench_objects_train_as_their_folder_does(shop_folder):
    class InCode(Dataset):
        val_timestamp, test_timestamp = VAL, TEST

        def make_db(self):
            return loaded.make_db()

    loaded = relbench.load_dataset(shop_folder)
    # A task that is built in code brings no SQL, and so no lagged labels.
    trees = {"method": "lightgbm", "settings": {"task_features": False}}
    expected = rdl_pemix.train(shop_folder, "buys", **trees).predict(shop_folder, split="test")
    assert expected.label.nunique() > 1
    stored, made = (loaded.load_task("buys", regenerate=again) for again in (False, True))
    for data, task in (loaded, stored), (InCode(), made), (loaded.get_db(False), stored):
        found = rdl_pemix.train(data, task, **trees).predict(data, split="test")
        pd.testing.assert_frame_equal(found, expected)
    with pytest.warns(DataWarning, match="ends at the test date"):
        rdl_pemix.audit(loaded.get_db(), task=stored)
    with pytest.raises(InputError, match="would number anew"):
        rdl_pemix.train({"users": loaded.get_db().table_dict["users"].df}, made)


def test_a_task_in_hand_keeps_its_labels_when_other_frames_get_one_of_its_name():
    def define(label):
        people = pd.DataFrame({"person_id": range(60), "x": np.arange(60) * label})
        labels = people[["person_id"]].assign(y=people.person_id % 2 == label)
        return rdl_pemix.define_task({"people": people}, "t", entity="people", labels=labels)

    task = define(0)
    before = task.labels()
    define(1)
    pd.testing.assert_frame_equal(task.labels(), before)


def test_the_time_of_a_prediction_does_not_depend_on_the_day_of_the_run(shop_folder, monkeypatch):
    model = rdl_pemix.train(shop_folder, "buys", method="constant")
    today = model.predict(shop_folder)
    monkeypatch.setattr("time.time", days(90).timestamp)
    pd.testing.assert_frame_equal(model.predict(shop_folder), today)


def test_split_dates_do_not_depend_on_earlier_calls(shop, tmp_path):
    loaded = relbench.load_dataset(shop.write(tmp_path))
    database = loaded.get_db(False)
    options = {"entity": "users", "events": "orders", "days": 5}
    before = rdl_pemix.define_task(database, "t", **options)["splits"]
    rdl_pemix.audit(database, task=loaded.load_task("buys"))
    assert rdl_pemix.define_task(database, "t", **options)["splits"] == before


def test_one_flat_table_is_enough_from_a_file_or_a_frame(cli, tmp_path):
    rng = np.random.default_rng(0)
    ratings = pd.DataFrame(
        {
            "userId": rng.choice([5, 70, 900, np.nan], 200),
            "movieId": rng.integers(10, 30, 200),
            "at": 1_600_000_000 + rng.integers(0, 100 * 86_400, 200),
        }
    )
    ratings.to_csv(file := tmp_path / "ratings.csv", index=False)
    data, question = tmp_path / "data", {"entity": "userId", "days": 7, "predict": "count"}
    cli("import", file, "--out", data, "--entity=userId", "--entity=films=movieId", "--time=at")
    first = pd.read_parquet(data / "db/ratings.parquet")
    cli("import", file, "--out", data, "--schema", data / "schema.yaml", "--force")
    pd.testing.assert_frame_equal(pd.read_parquet(data / "db/ratings.parquet"), first)

    labels = rdl_pemix.define_task(data, "t", events="ratings", **question).labels()
    for user, time, count, _ in labels.values:
        ahead = ratings["at"][ratings.userId == user] - time.timestamp()
        assert count == ahead.between(1, 7 * 86_400).sum()
    assert set(labels.userId) == {5, 70, 900}
    ratings["at"] = pd.to_datetime(ratings["at"], unit="s")
    from_frame = rdl_pemix.define_task(ratings, "t", events="events", **question).labels()
    pd.testing.assert_frame_equal(from_frame, labels)


def test_the_picture_shows_every_key_and_time_and_keeps_names_as_text(frames, tmp_path):
    odd = "<b>&\x1b"
    frames[odd] = pd.DataFrame({"id": [1, 2], "parent_id": [2, 1], "customer_id": ["C-1", "C-2"]})
    record = rdl_pemix.import_database(frames, tmp_path, schema={"tables": {odd: {"time": None}}})
    picture = ElementTree.parse(tmp_path / "schema.svg")
    texts = [text.text for text in picture.findall(".//{*}text")]
    assert {"orders (300)", "time: placed", "key: id", r"<b>&\x1b (2)"} <= set(texts)
    assert texts.count("customer_id → customers") == 2
    assert len(picture.findall(".//{*}path[@fill='none']")) == 3
    assert "<b>" not in record._repr_html_()
