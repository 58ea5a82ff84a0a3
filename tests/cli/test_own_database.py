"""From raw tables to predictions keyed by the user's own ids."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.shop import days, make_shop

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


def write_csv(tables, folder):
    folder.mkdir()
    for name, table in tables.items():
        table = table.drop(columns=["tags", "inviter", "region"], errors="ignore")
        for column in {"id", "user", "product"} & set(table):
            table[column] = table[column].map(
                lambda key: None if pd.isna(key) else f"k{int(key):04}"
            )
        table.rename(columns={"user": "user_id", "product": "product_id"}).to_csv(
            folder / f"{name}.csv", index=False
        )
    return folder


def test_a_model_follows_ids_into_a_fresh_import_of_a_grown_database(cli, tmp_path):
    tables, dataset, model = make_shop().tables, tmp_path / "shop", tmp_path / "model"
    cli("import", write_csv(tables, tmp_path / "raw"), "--out", dataset)
    printed = cli("task", dataset, "buys", "--entity=users", "--events=orders", "--days=7").stdout
    assert "positive" in printed
    cli("train", dataset, "buys", "--epochs=2", "--no-final", "--out", model)
    cli("predict", model, dataset, "--at", "2020-04-01", "--out", tmp_path / "before.csv")

    # An old user and a product that sort first shift every row number; the rest is new.
    users, orders = tables["users"], tables["orders"]
    arrivals = users[:2].assign(id=[-5, 77], joined=days([-9, 101]), plan="unheard of")
    tables["users"] = pd.concat([users, arrivals])
    tables["products"] = pd.concat([tables["products"], tables["products"][:1].assign(id=-1)])
    tables["orders"] = pd.concat([orders, orders[:1].assign(id=999, user=77, placed=days(102))])
    schema = ["--schema", dataset / "schema.yaml"]
    cli("import", write_csv(tables, tmp_path / "grown"), "--out", dataset, *schema, "--force")
    cli("predict", model, dataset, "--at", "2020-04-01", "--out", tmp_path / "after.csv")
    cli("predict", model, dataset, "--out", tmp_path / "now.csv")
    cli("predict", model, dataset, "--split=val", "--out", tmp_path / "val.csv")

    before, after, now = (
        pd.read_csv(tmp_path / f"{name}.csv", index_col="id") for name in ("before", "after", "now")
    )
    assert after.index.tolist() == ["k-005", *before.index]
    np.testing.assert_allclose(after["any"][1:], before["any"], atol=1e-6)
    assert now.timestamp["k0077"] == "2020-04-13 00:00:00" and 0 < now["any"]["k0077"] < 1


def test_a_composite_id_is_written_whole_and_schema_types_reach_the_model(cli, tmp_path):
    tables = make_shop(nulls=0).tables
    users, orders = tables["users"], tables["orders"]
    (tmp_path / "raw").mkdir()
    users.assign(a=users.id // 7, b=users.id % 7)[["a", "b", "joined"]].to_parquet(
        tmp_path / "raw/users.parquet"
    )
    orders.assign(a=orders.user // 7, b=orders.user % 7)[["a", "b", "placed"]].to_parquet(
        tmp_path / "raw/orders.parquet"
    )
    (tmp_path / "schema.yaml").write_text(
        """tables:
          users: {primary_key: [a, b], columns: {a: category}}
          orders: {foreign_keys: [{columns: [a, b], parent: users}]}"""
    )
    dataset, model = tmp_path / "shop", tmp_path / "model"
    cli("import", tmp_path / "raw", "--out", dataset, "--schema", tmp_path / "schema.yaml")
    cli("task", dataset, "n", "--entity=users", "--events=orders", "--days=7", "--predict=count")
    result = json.loads(cli("train", dataset, "n", "--epochs=1", "--out", model, "--json").stdout)
    cli("predict", model, dataset, "--out", tmp_path / "p.csv")

    predictions = pd.read_csv(tmp_path / "p.csv")
    assert list(predictions) == ["a", "b", "timestamp", "count"]
    assert sorted(predictions.a * 7 + predictions.b) == list(range(40))
    assert result["column_types"]["users"]["a"] == "categorical"


def test_audit_and_impute_print_what_they_promise(cli, shop_folder, tmp_path):
    assert (
        "Findings" in cli("audit", shop_folder, "--task=buys", "--html", tmp_path / "a.html").stdout
    )
    assert "--force" in cli("audit", shop_folder, "--html", tmp_path / "a.html", status=2).stderr
    assert json.loads(cli("audit", shop_folder, "--json").stdout)["tables"]["users"]["rows"] == 40
    assert "orders.amount" in cli("impute", shop_folder, "--out", tmp_path / "filled").stdout
    columns = json.loads((tmp_path / "filled" / "imputation.json").read_text())["columns"]
    assert {"table", "column", "error", "baseline_error"} <= set(columns[0])


def test_the_manuals_walk_through_runs_on_the_raw_f1_files(cli, real_data, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "own-database.md").read_text()
    walk_through = page.split("\n## ")[1].replace("\\\n", "")
    monkeypatch.chdir(tmp_path)
    Path("f1-csv").symlink_to(real_data / "relational" / "f1-raw-csv")
    Path("f1-schema.yaml").write_text(re.search(r"```yaml\n(.*?)```", walk_through, re.S)[1])

    for line in re.findall(r"^rdl-pemix (.*)", walk_through, re.M):
        cli(*shlex.split(line), *["--epochs=1", "--no-final"] * line.startswith("train"))

    drivers = pd.read_csv("f1-csv/drivers.csv", index_col="driverId").driverRef
    predictions = pd.read_csv("podium.csv", index_col="driverId")["any"]
    races = pd.read_csv("f1-csv/races.csv").query("'2022-08-01' < date <= '2023-08-01'")
    results = pd.read_csv("f1-csv/results.csv")
    assert set(predictions.index) == set(results.driverId[results.raceId.isin(races.raceId)])
    assert "max_verstappen" in drivers[predictions.nlargest(10).index].tolist()


def test_a_terminated_command_leaves_nothing_behind(shop_folder, tmp_path):
    code = (
        "import os; from rdl_pemix.cli.main import app;"
        "from rdl_pemix.datasets import importer;"
        "importer.write_schema = lambda *_: os.kill(os.getpid(), 15); app()"
    )
    command = [sys.executable, "-c", code, "import", shop_folder / "db", "--out", tmp_path / "out"]
    result = subprocess.run(command, env=os.environ | {"TMPDIR": str(tmp_path)}, check=False)
    assert result.returncode == 143
    assert not list(tmp_path.iterdir())
