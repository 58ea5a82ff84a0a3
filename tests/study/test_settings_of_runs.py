"""A run is made, chosen and stored by the settings that it reports."""

import json

import numpy as np
import pytest

import rdl_pemix
from rdl_pemix.cli.options import labelled_methods
from rdl_pemix.models.estimators.constant import Constant
from tests.shop import TINY, days, make_shop, train_tiny
from tests.shop_tasks import shop_with

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


def test_the_paper_preset_trains_relbench_s_network_unless_told_otherwise(cli, shop_folder):
    settings = [f"--set={name}={value}" for name, value in TINY.items()]
    run = json.loads(
        cli("train", shop_folder, "buys", "--preset=paper", "--json", *settings).stdout
    )
    assert run["method"] == "rdl" and run["settings"].keys() <= TINY.keys()
    assert (
        rdl_pemix.train(
            shop_folder, "buys", preset="paper", settings=TINY, final=False
        ).result.method
        == "rdl"
    )


def test_what_a_method_changes_of_the_paper_preset_is_reported(shop_folder):
    run = train_tiny(shop_folder, "lightgbm", preset="paper").result
    changes = {"window_reach": 2, "clip_percent": 0, "task_features": True}
    assert changes.items() <= run.settings.items()


def test_all_methods_include_the_default_one():
    assert "blend" in labelled_methods("all", {}, {}, outages=False)


def test_tuning_for_the_mean_goes_by_the_squared_error(tmp_path):
    shop = shop_with("regression")
    shop.task["sql"] = shop.task["sql"].replace("count(*)", "100.0 * (u.id % 4 = 0)::INTEGER")
    folder = shop.write(tmp_path / "shop")
    settings = {"loss": "mean", "tree_rate": 0.5, "task_features": False}
    options = {"methods": ["lightgbm"], "seeds": 1, "settings": settings, "tune": 1}
    rdl_pemix.compare(folder, "buys", **options, out=tmp_path / "out")
    records = (json.loads(file.read_text()) for file in (tmp_path / "out/runs").iterdir())
    (trial,) = (record for record in records if record["inputs"]["goal"] == "validate")

    seed = trial["inputs"]["seed"]
    model = rdl_pemix.train(folder, "buys", method="lightgbm", settings=settings, seed=seed)
    table = model.predict(folder, split="val", label=True)
    rmse = np.sqrt(((table.label - table.label_true) ** 2).mean())
    assert trial["result"]["val"] == pytest.approx(rmse)


@pytest.mark.parametrize("revised", ["method", "features", "masks"])
def test_a_stored_run_is_redone_after_a_revision(shop_folder, tmp_path, monkeypatch, revised):
    options = {"methods": ["constant"], "seeds": 1, "out": tmp_path, "inject": ["u-mcar:0.5"]}
    rdl_pemix.compare(shop_folder, "buys", **options)
    if revised == "method":
        monkeypatch.setattr(Constant, "revision", Constant.revision + 1)
    else:
        monkeypatch.setattr(f"rdl_pemix.study.relational_runs.{revised.upper()}_REVISION", -1)
    with pytest.warns(rdl_pemix.DataWarning, match="corrected the method, its features"):
        rdl_pemix.compare(shop_folder, "buys", **options)
    assert len(list((tmp_path / "runs").iterdir())) == 2


class FlagsUnreadRows:
    """Predicts 1 for all if any entity's own row was kept from it."""

    def fit(self, train, val, seed):
        pass

    def predict(self, examples):
        return np.full(len(examples), float(examples.features()["users.age"].isna().any()))


def test_methods_that_differ_in_own_row_do_not_share_their_cells(tmp_path):
    shop = make_shop(nulls=0).without_sql()
    shop.tables["users"].loc[:3, "joined"] = days(60)
    shop.task["task_type"] = "regression"
    shop.labels["train"] = shop.labels["train"].query("user > 3")
    folder = shop.write(tmp_path)
    methods = {str(own_row): {"method": FlagsUnreadRows, "own_row": own_row} for own_row in (1, 0)}
    together = rdl_pemix.compare(folder, "buys", methods=methods, seeds=1).runs
    alone = [
        rdl_pemix.train(folder, "buys", method=m, final=False).result for m in methods.values()
    ]
    assert [run.val for run in together] == [run.val for run in alone]
