import numpy as np
import pandas as pd
import pytest
import relbench

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.data.tables import read_database
from rdl_pemix.datasets.opening import open_dataset
from rdl_pemix.tasks.bound_task import BoundTask
from tests.shop import days, prepare, train_tiny


def assert_same_labels(task, split, expected):
    target, found = task.target, task.labels(split)
    np.testing.assert_array_equal(found.rows, expected[target.entity_col])
    np.testing.assert_array_equal(found.times.astype("datetime64[s]"), expected[target.time_col])
    np.testing.assert_allclose(found.values, expected[target.target_col])


@pytest.mark.parametrize("name", ["customer-returns", "customer-spend"])
def test_sql_gives_the_labels_that_relbench_generates(tmp_path, name):
    folder = open_dataset(rdl_pemix.write_demo(tmp_path, customers=100))
    task = BoundTask(folder, read_database(folder), folder.find_task(name))
    theirs = relbench.load_dataset(tmp_path).load_task(name)
    for split in SPLITS:
        assert_same_labels(task, split, theirs.get_table(split, mask_input_cols=False).df)


@pytest.mark.parametrize(
    ("dataset", "name"), [("rel-f1", "driver-position"), ("trial-oncology", "study-terminated")]
)
def test_sql_gives_the_stored_labels_of_real_tasks(real_data, tmp_path, dataset, name):
    folder = open_dataset(real_data / "relational" / dataset)
    stored = folder.find_task(name).path
    (tmp_path / "manifest.yaml").write_bytes((stored / "manifest.yaml").read_bytes())
    task = BoundTask(folder, read_database(folder), folder.find_task(tmp_path))
    for split in SPLITS:
        assert_same_labels(task, split, pd.read_parquet(stored / f"{split}.parquet"))


def test_removed_columns_are_hidden_from_features_but_not_from_sql(tmp_path, shop):
    shop.task["remove_columns"] = [["orders", "amount"]]
    shop.task["sql"] = shop.task["sql"].replace("count(o.id)", "count(o.amount)")
    shop.labels = {}
    prepared = prepare(shop.write(tmp_path), column_types={"orders.amount": "numerical"})
    frame = prepared.graph("rdl").frames["orders"]
    assert "amount" not in [name for names in frame.col_names_dict.values() for name in names]
    assert 0 < prepared.labels["train"].values.mean() < 1


def test_null_labels_are_counted_and_left_out(tmp_path, shop):
    for labels in shop.without_sql().labels.values():
        labels["label"] = labels.label.mask(labels.index < 3)
    with pytest.warns(DataWarning, match="3 labels are NULL"):
        assert len(prepare(shop.write(tmp_path)).labels["train"]) == len(shop.labels["train"]) - 3
        assert np.isfinite(train_tiny(tmp_path).result.test_rolling)


def test_an_entity_is_not_read_before_it_exists(tmp_path, shop):
    for split, day in (("train", 10), ("val", 60)):
        early = pd.DataFrame({"timestamp": [days(day)], "user": [39], "label": [1]})
        shop.labels[split] = pd.concat([shop.labels[split], early])
    with pytest.warns(DataWarning, match="1 rows predate their entity"):
        predictions = train_tiny(shop.without_sql().write(tmp_path)).predict(tmp_path, split="val")
    assert predictions.label.iloc[-1] == pytest.approx(shop.labels["train"].label[:-1].mean())


def test_stored_labels_that_contradict_the_sql_are_reported(tmp_path, shop, recwarn):
    prepare(shop.write(tmp_path))
    assert not [w for w in recwarn if w.category is DataWarning]
    shop.task["sql"] = shop.task["sql"].replace("> 0", "> 1")
    with pytest.warns(DataWarning, match="differ from what the task's SQL gives"):
        prepare(shop.write(tmp_path))


def test_withheld_test_labels_give_predictions_but_no_score(tmp_path, shop):
    del shop.labels["test"]["label"]
    model = train_tiny(shop.write(tmp_path))
    assert model.result.test_rolling is None
    assert len(model.predict(tmp_path, split="test")) == len(shop.labels["test"])


def regenerate(shop, **task):
    shop.labels.clear()
    shop.task.update(task)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.task.update(kind="autocomplete"), "no feature column of users 'label'"),
        (
            lambda s: s.task.update(task_type="recommendation"),
            "lacks src_entity_table, src_entity_col",
        ),
        (lambda s: s.task.update(remove_column=[]), "remove_column: unknown field"),
        (lambda s: s.task.update(remove_columns=[["orders", "amont"]]), "of orders 'amont'"),
        (lambda s: s.task.update(remove_columns=[["order", "amount"]]), "no table 'order'"),
        (lambda s: s.task.pop("time_col"), "lacks time_col"),
        (lambda s: s.task.update(target_col="y"), r"train\.parquet: there is no column 'y'"),
        (lambda s: s.labels["train"].__setitem__("label", 2), "0 or 1, but one is 2"),
        (lambda s: s.labels["val"].__setitem__("label", 1), "val split has only the label 1"),
        (lambda s: s.labels["val"].__setitem__("user", 99), "such as user = 99"),
        (lambda s: s.labels["train"].__setitem__("timestamp", days(75)), "after .* val_timestamp"),
        (lambda s: s.labels.update(val=s.labels["val"][:0]), "val split has no rows"),
        (lambda s: regenerate(s, sql="SELECT nothing"), "SQL of task 'buys' failed"),
        (lambda s: regenerate(s, sql="FROM read_csv('absent.csv')"), "disabled"),
        (lambda s: regenerate(s, sql="SELECT 1 AS x"), "no column 'user'. Choose from: x"),
        (lambda s: regenerate(s, timedelta="monthly"), "timedelta is 'monthly'"),
        (lambda s: regenerate(s, timedelta="1 second"), "the limit is 100,000"),
    ],
)
def test_a_broken_task_names_the_cause(tmp_path, shop, edit, message):
    edit(shop)
    with pytest.raises(InputError, match=message):
        prepare(shop.write(tmp_path))
