"""`predict` names the columns that have drifted, and no others."""

import re
import warnings

import numpy as np
import pytest

import rdl_pemix
from tests.shop import days, make_shop, train_tiny


def shop():
    made = make_shop(orders=3000, nulls=0.1).without_sql()
    made.tables["orders"]["serial"] = made.tables["orders"].id * 1.5
    for labels in made.labels.values():
        labels["label"] = labels.user % 2
    return made


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_tiny(shop().write(tmp_path_factory.mktemp("shop")), "context-pemix")


def warned(model, folder):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rdl_pemix.DataWarning)
        model.predict(folder)
    return [str(warning.message) for warning in caught if " in training." in str(warning.message)]


@pytest.mark.parametrize(
    ("column", "since", "change", "message"),
    [
        (
            "amount",
            60,
            lambda _: np.nan,
            r"is NULL in 100% of its last 1,000 rows, against 1?\d% in training\. 1,.* filled",
        ),
        ("amount", 99, lambda _: np.nan, "is NULL in 100% of its last 30 rows"),
        ("note", 60, lambda _: None, "is NULL in 100%.*It was not filled"),
        ("amount", 80, lambda cells: cells * 100, r"is outside its usual range in \d+% "),
        (
            "paid",
            80,
            lambda cells: cells.str.upper(),
            "has a value that training did not know in 100%",
        ),
    ],
)
def test_a_drifted_column_is_named(cli, model, tmp_path, column, since, change, message):
    changed = shop()
    orders = changed.tables["orders"]
    orders[column] = orders[column].mask(orders.placed >= days(since), change(orders[column]))
    (line,) = warned(model, changed.write(tmp_path / "db"))
    assert re.match(rf"orders\.{column} {message}", line)
    model.save(tmp_path / "model")
    words = ["predict", tmp_path / "model", tmp_path / "db", "--out", tmp_path / "p.csv"]
    assert line in cli(*words, "--strict", status=2).stderr and not (tmp_path / "p.csv").exists()


def test_ordinary_new_rows_and_a_column_that_always_grows_raise_no_alarm(model, tmp_path):
    assert not warned(model, shop().write(tmp_path))


def test_a_saved_model_fills_as_the_trained_one_does(model, tmp_path):
    changed = shop()
    changed.tables["orders"].loc[2000:, ["amount", "paid"]] = None
    model.save(tmp_path / "model")
    with pytest.warns(rdl_pemix.DataWarning, match="were filled"):
        a, b = (
            m.predict(changed.write(tmp_path / "db"))
            for m in (model, rdl_pemix.load(tmp_path / "model"))
        )
    assert a.equals(b)


@pytest.mark.parametrize(
    "name", ["rel-f1:driver-dnf", "trial-oncology:study-outcome", "stack-stats:user-posts"]
)
def test_years_of_real_new_data_raise_only_true_alarms(real_data, name):
    dataset, task = real_data / "relational" / name.split(":")[0], name.split(":")[1]
    # Races have a starting time only from the year of the validation cut on.
    found = warned(rdl_pemix.train(dataset, task, method="constant", final=False), dataset)
    assert [line.split()[0] for line in found] == ["races.time"] * (dataset.name == "rel-f1")
