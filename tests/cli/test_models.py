import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import rdl_pemix
from tests.shop import train_tiny


def in_new_process(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_a_new_process_reproduces_the_trained_models_score(cli, shop, shop_folder, tmp_path):
    model, file = tmp_path / "model", tmp_path / "test.csv"
    result = json.loads(
        cli("train", shop_folder, "buys", "--epochs=2", "--json", "--out", model).stdout
    )
    arguments = ["predict", model, shop_folder, "--split=test", "--protocol=frozen", "--out", file]

    assert in_new_process("-m", "rdl_pemix", *arguments).returncode == 0

    predictions, labels = pd.read_csv(file, parse_dates=["timestamp"]), shop.labels["test"]
    assert list(predictions) == ["user", "timestamp", "label"]
    assert (predictions.user == labels.user).all() and (
        predictions.timestamp == labels.timestamp
    ).all()
    assert roc_auc_score(labels.label, predictions.label) == pytest.approx(
        result["test_frozen"], abs=1e-12
    )
    assert {"method", "metric", "val", "test_rolling", "train_epoch_s", "peak_rss_mb"} <= set(
        result
    )


def test_compare_summarises_the_runs_that_train_would_give(cli, shop_folder, tmp_path):
    options = ["--methods=rdl,rdl-pemix", "--seeds=2", "--epochs=1", "--out", tmp_path / "study"]
    found = json.loads(cli("compare", shop_folder, "buys", *options, "--json").stdout)

    scores = [
        rdl_pemix.train(
            shop_folder, "buys", method="rdl-pemix", seed=s, epochs=1, final=False
        ).result.val
        for s in (0, 1)
    ]
    assert [(run["seed"], run["val"]) for run in found["runs"][2:]] == list(enumerate(scores))
    assert found["summary"][1]["val_mean"] == pytest.approx(statistics.mean(scores))
    assert found["summary"][1]["val_std"] == pytest.approx(statistics.stdev(scores))
    assert json.loads((tmp_path / "study" / "comparison.json").read_text()) == found


def test_the_demo_is_labelled_synthetic_and_mends_each_break(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("demo", "--epochs=1")
    assert "Synthetic" in result.stderr and "orders.amount is 100 times" in result.stdout
    rises = re.findall(r"([+-]\d+)% +\w+ +[+-]\d+% +([+-]\d+)%", result.stdout)
    assert len(rises) == 4 and all(int(mended) < int(none) for none, mended in rises)
    assert (tmp_path / "rdl-pemix-demo.png").read_bytes().startswith(b"\x89PNG")


def test_names_are_printed_as_they_are_and_warnings_go_to_stderr(cli, shop, tmp_path):
    shop.tables["users"]["[/bold]:smile:"] = float("inf")
    result = cli("train", shop.write(tmp_path), "buys", "--epochs=1")
    assert "[/bold]:smile:" in result.stdout
    assert "warning: users.[/bold]:smile: is infinite" in result.stderr


def test_a_warning_is_printed_once(cli, shop, tmp_path):
    shop.tables["orders"].loc[0, "user"] = 999
    result = cli("features", shop.write(tmp_path), "buys", "--out", tmp_path / "features.csv")
    assert result.stderr.count("orders.user names no row") == 1


def test_the_version_is_that_of_the_project(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert rdl_pemix.__version__ == project["version"]
    assert cli("--version").stdout == f"rdl-pemix {project['version']}\n"


def test_ids_stay_text_in_a_spreadsheet(cli, shop, shop_folder, tmp_path):
    train_tiny(shop_folder).save(tmp_path / "model")
    ids = ["=1+1", "-5", "@x", "-a", *map(str, range(4, 40))]
    shop.tables["users"]["id"] = ids
    arguments = ["predict", tmp_path / "model", shop.write(tmp_path / "db"), "--out"]
    cli(*arguments, tmp_path / "p.csv")
    cli(*arguments, tmp_path / "p.parquet")
    assert pd.read_csv(tmp_path / "p.csv").user[:4].tolist() == ["'=1+1", "-5", "'@x", "'-a"]
    assert pd.read_parquet(tmp_path / "p.parquet").user.tolist() == ids


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train ./nowhere buys", "./nowhere does not exist"),
        ("train {db}/db buys", "has no manifest.yaml"),
        ("train {db} sells", "Its tasks: buys"),
        ("train {db} buys --method pemix", "Choose from: blend, rdl-stock, rdl, rdl-mim"),
        ("train {db} buys --preset best", "no preset 'best'"),
        ("train {db} buys --device cuda:9", "no usable device 'cuda:9'"),
        ("train {db} buys --column-type age", "--column-type takes NAME=VALUE"),
        ("train {db} buys --text-model /nowhere", "text model '/nowhere'"),
        ("train {db} buys --out {db} --force", "is not a folder with a model.json"),
        ("train {db} buys --out {db}/manifest.yaml/model", "is a file"),
        ("compare {db} buys --methods rdl,gnn", "no method 'gnn'"),
        ("predict {db} {db} --out p.csv", "not a whole model"),
        ("predict absent absent --out p.xlsx", ".csv or .parquet"),
        ("features absent buys --out p.xlsx", ".csv or .parquet"),
        ("predict {model} {db} --out p.csv --at 1/2/2020", "--at holds '1/2/2020'"),
        ("predict {model} {db} --out p.csv --at 1999-01-01", "users has no row by 1999-01-01"),
        ("predict {model} {db} --out p.csv --at 2020-03-01 --split val", "not both"),
        ("predict {model} {db} --out p.csv --protocol live", "no protocol 'live'"),
    ],
)
def test_a_mistake_ends_with_status_2(cli, shop_folder, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    if "{model}" in arguments:
        train_tiny(shop_folder).save("model")
    result = cli(*arguments.format(db=shop_folder, model="model").split(), status=2)
    assert message in result.stderr
    assert not result.stdout
    assert not (tmp_path / "p.csv").exists()


def test_an_unreachable_hub_says_how_to_pass_a_folder(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
        }
        words = ["train", "rel-f1", "driver-top3", "--method=constant"]
        result = in_new_process("-m", "rdl_pemix", *words, **hub)
    assert result.returncode == 2
    assert "Hub may be unreachable" in result.stderr and "path of a folder" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_data_set_is_found_by_name_on_the_hub(cli, shop_folder, monkeypatch):
    monkeypatch.setattr("relbench.hf.download_dataset_dir", {"rel-shop": shop_folder}.get)
    assert "shop, buys" in cli("train", "rel-shop", "buys", "--epochs=1").stdout


def test_the_command_starts_without_torch():
    code = "import sys, rdl_pemix.cli.main; print('torch' in sys.modules)"
    assert in_new_process("-c", code).stdout.strip() == "False"
