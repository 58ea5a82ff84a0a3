"""`run --plan`, `--only`, the validator, and what a study writes for a paper."""

import json
import re

import fsspec
import pytest
import yaml
from fsspec.implementations.dirfs import DirFileSystem
from relbench import hf

import rdl_pemix
from rdl_pemix.report.paper_tables import paper_tables
from rdl_pemix.study import estimates as task_sizes
from tests.shop_tasks import shop_with


def study_file(folder, **parts):
    (folder / "study.yaml").write_text(yaml.safe_dump({"title": "t", **parts}))
    return folder / "study.yaml"


def as_task(shop, root, name):
    dataset, task = name.split("/")
    (shop.write(root / dataset) / "tasks/buys").rename(root / dataset / "tasks" / task)
    return root / dataset


def test_a_plan_reads_sizes_here_and_on_the_hub_and_runs_nothing(cli, shop, tmp_path, monkeypatch):
    as_task(shop, tmp_path, "rel-f1/driver-dnf")
    hosted = as_task(shop, tmp_path / "hub/datasets" / hf.RELBENCH_HF, "rel-hm/user-churn")
    hub = DirFileSystem(str(tmp_path / "hub"), fsspec.filesystem("file"))
    monkeypatch.setattr(task_sizes, "_hub_files", lambda: hub)
    boards = [{"board": "classification", "settings": {"ensemble": n}} for n in (1, 50)]
    words = ["run", study_file(tmp_path, boards=boards), "--data", tmp_path, "--plan"]
    words += [
        "--only",
        "driver-dnf,rel-hm",
        "--only",
        "rel-stack/user-badge",
        "--out",
        hosted / "o",
    ]
    here, there, nowhere, larger, *_ = json.loads(cli(*words, "--json").stdout)["tasks"]

    assert here["rows"] == there["rows"] == sum(map(len, shop.tables.values()))
    assert there["labels"] == {split: len(labels) for split, labels in shop.labels.items()}
    files = [file for file in hosted.rglob("*") if file.is_file()]
    assert there["download_bytes"] == sum(file.stat().st_size for file in files)
    assert here["download_bytes"] == 0 and larger["seconds"][0] > here["seconds"][1] > 0
    assert nowhere["seconds"] is nowhere["download_bytes"] is None and not (hosted / "o").exists()

    monkeypatch.setattr(task_sizes, "_hub_files", lambda: 1 / 0)
    printed = cli(*words).stdout
    assert "The Hub did not answer" in printed and re.search(r"user-churn +unknown", printed)
    assert "no task or data set 'dnf'" in cli(*words, "--only", "dnf", status=2).output


def test_only_keeps_other_files_and_the_validator_rejects_a_damaged_one(tmp_path):
    for name in ("rel-hm/item-sales", "rel-f1/driver-position"):
        as_task(shop_with("regression", nulls=0), tmp_path, name)
    file = study_file(tmp_path, boards=[{"board": "regression", "method": "constant"}])

    def run(only):
        return rdl_pemix.run_study(file, data_folder=tmp_path, out=tmp_path / "out", only=only)

    assert run("rel-hm")["boards"][0]["missing"]["rel-f1/driver-position"] == "left out by --only"
    (board,) = (result := run("driver-position"))["boards"]
    (own,) = board["runs"]
    assert list(board["validated"].values()) == pytest.approx([own["nmae"]["test_rolling"]] * 2)
    assert "validator accepts" in result._repr_html_()

    earlier = tmp_path / "out/predictions/rel-hm__item-sales.csv"
    earlier.write_text("\n".join(earlier.read_text().splitlines()[:-1]))
    (failure,) = run("driver-position")["failures"]
    assert "validator rejects rel-hm__item-sales.csv" in failure["error"]


def test_a_papers_table_is_tasks_by_methods_with_the_best_in_bold():
    def comparison(task, metric, **means):
        summary = [
            {"injection": "none", "method": m, "seeds": 3, "test_frozen_mean": mean}
            | {"test_frozen_std": 0.01}
            for m, mean in means.items()
        ]
        about = {"dataset": "d", "task": task, "metric": metric, "score": "test_frozen"}
        return about | {"summary": summary, "runs": []}

    comparisons = [
        comparison("a_&b", "roc_auc", x=0.7, y=0.8, z=0.8001),
        comparison("c", "mae", y=3.0, x=2.0),
    ]
    lines = [line for line in paper_tables({"comparisons": comparisons}) if " & " in line]
    assert [re.sub(r" {\\scriptsize.*?0\.010}", "", line) for line in lines] == [
        r"Data set & Task & Metric & x & y & z \\",
        r"d & a\_\&b & AUROC $\uparrow$ & 0.700 & \textbf{0.800} & \textbf{0.800} \\",
        r"d & c & MAE $\downarrow$ & \textbf{2.000} & 3.000 & -- \\",
    ]
