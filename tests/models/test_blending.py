"""What is chosen on validation: the blend's shares, calibration, and relative trees."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import rdl_pemix
from rdl_pemix.models.calibration import Calibration, ConformalIntervals
from rdl_pemix.models.estimators.blend import choose_share
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import MAE
from rdl_pemix.tasks.task_types import Binary, Multiclass, Regression
from tests.shop import make_shop, prepare


def shares(rows, noise):
    """Chosen for a network and trees with errors of these sizes, on 40 fresh splits."""
    for seed in range(40):
        truth, *errors = np.random.default_rng(seed).normal(size=(3, rows))
        labels = Labels(np.arange(rows), np.zeros(rows), truth, np.ones(rows, bool))
        errors = np.array(noise)[:, None] * errors
        yield choose_share(lambda s, t=truth, e=errors: t + [s, 1 - s] @ e, MAE, labels)


def test_a_small_split_leaves_equal_parts_even_and_a_large_one_drops_a_bad_part():
    assert list(shares(20, (1, 1))).count(0.5) >= 36
    assert set(shares(2000, (1, 10))) == {1.0} and set(shares(2000, (10, 1))) == {0.0}


def test_calibration_recovers_the_true_chances_and_few_labels_change_little():
    rng, output = np.random.default_rng(0), Binary(name="binary_classification")
    logits = rng.normal(size=20_000)
    labels, found = rng.random(len(logits)) < expit(logits), expit(3 * logits + 1)
    assert np.abs(Calibration.fit(output, labels, found).apply(found) - expit(logits)).max() < 0.02
    assert np.abs(Calibration.fit(output, labels[:3], found[:3]).apply(found) - found).mean() < 0.1

    output = Multiclass(name="multiclass_classification", prior=[1 / 3] * 3)
    logits = rng.normal(size=(20_000, 3))
    labels, found = (logits + rng.gumbel(size=logits.shape)).argmax(1), softmax(3 * logits, 1)
    fitted = Calibration.fit(output, labels, found).apply(found)
    assert np.abs(fitted - softmax(logits, 1)).max() < 0.02


def test_timid_but_right_probabilities_become_sure():
    labels = np.arange(200) % 6 == 0
    found = np.where(labels, 0.27, 0.15)
    fitted = Calibration.fit(Binary(name="binary_classification"), labels, found).apply(found)
    assert np.abs(fitted - labels).max() < 0.1


def test_rare_native_nulls_stay_null_after_the_cut(tmp_path):
    shop = make_shop(users=400, orders=2000, nulls=0)
    shop.tables["orders"].loc[::100, "amount"] = None
    train = prepare(shop.write(tmp_path), fill="context").train
    assert train.database.tables["orders"].column("amount").null_count == 20


def test_intervals_cover_small_and_large_predictions_alike():
    rng = np.random.default_rng(0)
    found = rng.lognormal(size=(2, 10_000))
    labels = found * rng.lognormal(sigma=0.5, size=found.shape)
    low, high = ConformalIntervals.fit(Regression(name="regression"), labels[0], found[0]).interval(
        found[1], 0.9
    )
    inside = (labels[1] >= low) & (labels[1] <= high)
    assert all(0.87 < inside[part].mean() < 0.93 for part in (found[1] < 0.5, found[1] > 2))


@pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
def test_validation_chooses_relative_trees_where_labels_outgrow_training():
    rng, (day, shop) = np.random.default_rng(0), (a.ravel() for a in np.mgrid[0:600:5, :30])
    sales = pd.DataFrame({"shop_id": shop, "at": pd.to_datetime(day, unit="D", origin="2020")})
    sales["amount"] = (1 + shop / 10) * np.exp(day / 100 + rng.normal(0, 0.05, len(day)))
    tables = {"shops": pd.DataFrame({"shop_id": range(30)}), "sales": sales}
    question = {"entity": "shops", "events": "sales", "days": 10, "column": "amount"}
    task = rdl_pemix.define_task(tables, "sales", predict="sum", **question)
    chosen, plain = (
        rdl_pemix.train(
            tables,
            task,
            method="lightgbm",
            settings={"relative": relative, "tree_rate": 0.3, "leaves": 4},
        ).result
        for relative in (None, False)
    )
    assert (
        chosen.test_rolling < chosen.baselines["last_window"]["test_rolling"] < plain.test_rolling
    )
