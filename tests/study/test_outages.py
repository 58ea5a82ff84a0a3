"""`compare --outage`: one fit, scored again on each broken copy."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import rdl_pemix
from rdl_pemix.models.splits import Splits
from rdl_pemix.study import relational_runs
from rdl_pemix.study.analysis import recoveries
from tests.shop import TINY, train_tiny


@pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
def test_each_score_is_that_of_predict_on_the_broken_database(
    cli, shop, shop_folder, tmp_path, monkeypatch
):
    fits, real = [], relational_runs.fit_method
    monkeypatch.setattr(relational_runs, "fit_method", lambda *a: fits.append(1) or real(*a))
    words = ["--outage=columns:0.5,u-mcar:0.7", "--seeds=1", "--json", "--out", tmp_path / "out"]
    words += [f"--set={name}={value}" for name, value in TINY.items()]
    found = json.loads(cli("compare", shop_folder, "buys", *words).stdout)
    scores = {(run["injection"], run["method"]): run["test_rolling"] for run in found["runs"]}
    assert (len(fits), len(scores), len(found["recoveries"])) == (6, 14, 8)
    assert (tmp_path / "out/outages-buys.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "out/outages-buys.pdf").read_bytes().startswith(b"%PDF")

    broken = shop.write(tmp_path / "broken")
    for name, table in (
        Splits(shop_folder, "buys").after_outage("u-mcar", 0.7, 0).database.tables.items()
    ):
        pq.write_table(table.data, broken / "db" / f"{name}.parquet")
    for method in ("rdl", "context-pemix"):
        predictions = train_tiny(shop_folder, method).predict(broken, split="test").label
        expected = roc_auc_score(shop.labels["test"].label, predictions)
        assert scores["outage u-mcar:0.7", method] == pytest.approx(expected)
        assert expected != scores[None, method]


@pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
def test_every_kind_of_break_moves_the_score_and_the_refit_reads_no_lost_column(shop_folder):
    of_cells = ["zeros:0.9", "sentinel:0.9", "unit:1", "codes:0.9"]
    outages = [*of_cells, "keys:0.5", "rows:0.5", "parents:0.5", "duplicates:0.5", "stopped:1"]
    options = {"methods": ["rdl"], "seeds": 1, "jobs": 1, "settings": TINY}
    runs = rdl_pemix.compare(shop_folder, "buys", outage=outages, **options).runs
    by_outage = {(run.injection, run.method): run for run in runs}
    whole = by_outage[None, "rdl"]
    for outage in outages:
        broken = by_outage[f"outage {outage}", "rdl"]
        assert (broken.val, broken.test_rolling) != (whole.val, whole.test_rolling), outage
    refits = [run for run in runs if run.method == "rdl refit"]
    assert [run.injection.removeprefix("outage ") for run in refits] == of_cells
    assert [run.column_types["orders"]["amount"] for run in refits] == [
        *["ignore"] * 3,
        "numerical",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outage": ["columns:2"]}, "between 0 and 1"),
        ({"outage": ["cells:0.5"]}, "no outage .cells.. Choose from: columns, keys"),
        ({"outage": ["rt:0.5"], "inject": ["rt:0.5"]}, "not both"),
        ({"outage": ["rt:0.5"], "settings": {"refit": True}}, "cannot go with --refit"),
    ],
)
def test_a_wrong_outage_is_refused(shop_folder, options, message):
    with pytest.raises(rdl_pemix.InputError, match=message):
        rdl_pemix.compare(shop_folder, "buys", **options)


def test_the_interval_of_a_share_covers_the_true_one():
    rng, covered = np.random.default_rng(0), []
    for _ in range(25):
        means = {("none", "rdl"): 2, ("outage rt:0.5", "rdl"): 3, ("outage rt:0.5", "ours"): 2.3}
        cells = {
            key: {s: (rng.normal(mean, 0.1), np.zeros(9)) for s in range(5)}
            for key, mean in means.items()
        }
        (row,) = recoveries(cells, "rdl", -1, None)
        assert row["clear_loss"] and row["low"] < row["won_back"] < row["high"] < row["low"] + 0.7
        covered.append(row["low"] <= 0.7 <= row["high"])
    assert sum(covered) >= 22


@pytest.mark.parametrize("mean", [2.3, 13])
def test_the_interval_of_a_share_solves_fiellers_quadratic(mean):
    scores = np.random.default_rng(0).normal([[2], [3], [mean]], 0.1, (3, 5))
    keys = [("none", "rdl"), ("outage rt:0.5", "rdl"), ("outage rt:0.5", "ours")]
    cells = {
        key: {seed: (score, np.zeros(9)) for seed, score in enumerate(row)}
        for key, row in zip(keys, scores, strict=True)
    }
    (row,) = recoveries(cells, "rdl", -1, None)
    changes = scores[[0, 2]] - scores[1]
    means = changes.mean(1)
    form = np.outer(means, means) - stats.t.ppf(0.975, 4) ** 2 * np.cov(changes) / 5
    roots = np.roots([form[0, 0], -2 * form[0, 1], form[1, 1]])
    assert [row["low"], row["high"]] == pytest.approx(sorted(roots))
