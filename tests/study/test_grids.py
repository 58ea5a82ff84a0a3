"""Grids of encoders by backbones, and ranks over tasks."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.stats import friedmanchisquare, ttest_rel
from typer.testing import CliRunner

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.cli.main import app
from rdl_pemix.study.analysis import analyse
from rdl_pemix.study.factors import Factors
from rdl_pemix.study.ranks import rankings
from tests.shop import TINY, make_shop
from tests.study.test_paired import simulated


def test_planted_effects_are_found_under_the_backbone_that_has_them():
    rng = np.random.default_rng(0)
    shifts = {"mean+sage": 0, "mean+hgt": 3, "pemix+sage": 0, "pemix+hgt": 1}
    runs = [r for m, shift in shifts.items() for r in simulated(rng, m, 8, (0.1, 0, 0), shift)]
    contrasts = list(Factors(["mean", "pemix"], ["sage", "hgt"]).contrasts())
    found = analyse(runs, "test_rolling", contrasts=contrasts)["effects"]
    assert [(r["method"], r["under"], round(r["difference"]), r["verdict"]) for r in found] == [
        ("pemix", "all backbones", -1, "better"),
        ("pemix", "sage", 0, "no clear difference"),
        ("pemix", "hgt", -2, "better"),
        ("hgt", "all encoders", 2, "worse"),
    ]
    scores = pd.DataFrame(runs).pivot_table("test_rolling", "seed", "method")
    sides = (scores.filter(like=name).mean(axis=1) for name in ("pemix", "mean"))
    expected = ttest_rel(*sides).confidence_interval(1 - 0.05 / 4)
    assert (found[0]["low"], found[0]["high"]) == pytest.approx(expected)


def comparison(task, scores, metric="mae"):
    summary = [
        {"injection": "none", "method": f"m{j}", "test_rolling_mean": score, "cpu_s": j + 1}
        for j, score in enumerate(scores)
    ]
    return {
        "dataset": "d",
        "task": task,
        "metric": metric,
        **{"methods": [], "preset": "default", "settings": {}, "tune": 0},
        "score": "test_rolling",
        "summary": summary,
    }


def test_ranks_heed_each_metrics_direction_and_share_ties():
    tasks = [comparison("a", [2, 1, 4]), comparison("b", [0.6, 0.8, 0.8], "roc_auc")]
    other = comparison("other", [1, 2, 3]) | {"settings": {"epochs": 1}}
    (found,) = rankings([*tasks, tasks[0], comparison("failed", [1, 2]), other])
    assert (found["tasks"], found["left_out"]) == (["d/a", "d/b"], ["d/failed"])
    rows = [[r[k] for k in ("mean_rank", "wins", "error_ratio", "cpu_s")] for r in found["methods"]]
    assert [r["method"] for r in found["methods"]] == ["m1", "m2", "m0"]
    assert np.allclose(rows, [[1.25, 1.5, 0.5, 2], [2.25, 0.5, 1, 3], [2.5, 0, 1, 1]])


def test_the_tests_over_tasks_are_friedmans_and_nemenyis():
    scores = np.random.default_rng(0).integers(1, 6, (14, 4)) + np.arange(4) // 2
    (found,) = rankings([comparison(str(n), row.tolist()) for n, row in enumerate(scores)])
    assert found["p_value"] == pytest.approx(friedmanchisquare(*scores.T).pvalue, abs=0.02)
    assert found["critical_difference"] == pytest.approx(1.25, abs=0.005)  # Demšar's own example


@pytest.mark.parametrize("tasks", [4, 5, 6])
def test_winning_every_task_is_as_likely_as_that_many_heads(tasks):
    (found,) = rankings([comparison(str(n), [1, 2]) for n in range(tasks)])
    assert found["p_value"] == pytest.approx(2 / 2**tasks, abs=0.01)
    assert found["differ"] == (tasks == 6)


def test_one_command_runs_a_grid_beside_a_rival(shop_folder, tmp_path):
    words = ["compare", str(shop_folder), "buys", "--seeds=2", "--jobs=1", f"--out={tmp_path}"]
    words += ["--encoders=mean,mim", "--backbones=sage,relgnn", "--methods=constant"]
    words += [f"--set={name}={value}" for name, value in (TINY | {"mim+relgnn.heads": 2}).items()]
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 0, result.output
    assert "effects of each part" in result.stdout
    assert (tmp_path / "effects-buys.pdf").exists()
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert (runs.cpu_s > 0).all()
    means = runs.groupby("method").test_rolling.mean()
    assert set(means.index) == {"mean+sage", "mean+relgnn", "mim+sage", "mim+relgnn", "constant"}
    gap = (means.filter(like="relgnn").mean() - means.filter(like="sage").mean()).item()
    assert pd.read_csv(tmp_path / "effects.csv").difference.iloc[-1] == pytest.approx(gap)
    alone = rdl_pemix.RDL("mim", "relgnn", heads=2)
    trained = rdl_pemix.train(shop_folder, "buys", method=alone, settings=TINY, final=False)
    assert trained.result.val == pytest.approx(runs[runs.method == "mim+relgnn"].val.iloc[0])


def test_a_study_ranks_its_methods_over_tasks(tmp_path):
    entry = {"task": "buys", "backbones": ["sage", "hgt"], "seeds": 1, "settings": TINY}
    entries = []
    for seed in range(2):
        shop = make_shop(seed)
        shop.manifest["name"] = f"shop{seed}"
        entries.append(entry | {"dataset": str(shop.write(tmp_path / f"shop{seed}"))})
    file = tmp_path / "study.yaml"
    file.write_text(yaml.safe_dump({"title": "Two shops", "comparisons": entries}))
    out = tmp_path / "out"
    found = rdl_pemix.run_study(file, out=out, jobs=1)
    scores = np.array([[r["test_rolling"] for r in c["runs"]] for c in found["comparisons"]])
    wins = pd.read_csv(out / "ranks.csv").set_index("method").wins
    assert wins["mean+hgt"] == (np.sign(scores[:, 1] - scores[:, 0]) + 1).sum() / 2
    assert (out / "ranks-none.png").exists()
    assert json.loads((out / "results.json").read_text())["rankings"] == found["rankings"]
    assert all(
        "Ranks over 2 tasks" in (out / f).read_text() for f in ("report.html", "results.tex")
    )


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"encoders": ["pemiks"]}, "no encoder 'pemiks'"),
        ({"backbones": ["a:Net", "b:Net"]}, "classes of one name"),
        ({"backbones": ["relgnn"], "methods": ["rdl", "rdl-pemix"]}, "--encoders mean,pemix"),
        ({"encoders": ["mim"], "settings": {"backbone": "hgt"}}, "as --backbones"),
    ],
)
def test_a_wrong_grid_is_refused(shop_folder, grid, message):
    with pytest.raises(InputError, match=message):
        rdl_pemix.compare(shop_folder, "buys", **grid)


def test_a_network_learns_from_no_more_than_its_rows(shop_folder):
    seen = []

    class Counting(rdl_pemix.RDL):
        def prepare(self, train):
            seen.append(len(train))
            return super().prepare(train)

    rdl_pemix.train(shop_folder, "buys", method=Counting(network_rows=20), settings=TINY)
    assert seen == [20, 20]
