"""Leaderboard files, against RelBench's own evaluator."""

import json

import pandas as pd
import pytest
import yaml
from relbench.submit import LEADERBOARD_TASKS, evaluate_task

import rdl_pemix
from rdl_pemix.study import relational_runs
from tests.shop import TEST, TINY
from tests.shop_tasks import shop_with


def board_file(folder, boards, **settings):
    content = {"title": "t", "boards": [{"board": b, "settings": TINY | settings} for b in boards]}
    (folder / "board.yaml").write_text(yaml.safe_dump(content))
    return folder / "board.yaml"


@pytest.mark.parametrize("protocol", ["frozen", "rolling"])
def test_relbench_gives_each_file_the_score_that_we_report(real_data, tmp_path, protocol):
    quick = {"max_steps": 3, "fanouts": [4], "window_reach": 1, "protocol": protocol}
    quick |= {"tree_rate": 0.5, "leaves": 4, "fill": "none", "task_features": protocol == "frozen"}
    file, data = board_file(tmp_path, LEADERBOARD_TASKS, **quick), real_data / "relational"
    result = rdl_pemix.run_study(file, data_folder=data, out=tmp_path / "out")

    runs = [run for board in result["boards"] for run in board["runs"]]
    assert len(runs) == len(list(tmp_path.glob("out/predictions/*"))) == 4
    for run in runs:
        name = f"rel-f1/{run['task']}"
        (theirs,) = evaluate_task(name, tmp_path / "out" / run["file"], data / "rel-f1").values()
        assert theirs == pytest.approx((run["nmae"] or run)[f"test_{protocol}"])


def test_a_board_resumes_states_its_protocol_and_lists_what_is_missing(cli, tmp_path, monkeypatch):
    shop = shop_with("regression", nulls=0)  # its labels come from SQL, in RelBench's own order
    shop.write(tmp_path / "rel-hm").joinpath("tasks/buys").rename(
        tmp_path / "rel-hm/tasks/item-sales"
    )
    arguments = ["run", board_file(tmp_path, ["regression"]), "--data", tmp_path, "--out"]
    (board,) = json.loads(cli(*arguments, tmp_path / "out", "--json").stdout)["boards"]
    file = tmp_path / "out/predictions/rel-hm__item-sales.csv"
    found = evaluate_task("rel-hm/item-sales", file, tmp_path / "rel-hm")
    assert found == {"nmae": pytest.approx(board["runs"][0]["nmae"]["test_rolling"])}
    assert {*board["missing"], "rel-hm/item-sales"} == set(LEADERBOARD_TASKS["regression"])

    written = file.read_bytes()
    file.unlink()
    monkeypatch.delattr(relational_runs, "fit_method")
    printed = cli(*arguments, tmp_path / "out").stdout
    assert file.read_bytes() == written
    assert "Protocol: rolling" in printed and "8 of 9 tasks are missing" in printed


def test_a_mistyped_folder_or_task_is_refused_before_anything_is_written(shop_folder, tmp_path):
    file, out = board_file(tmp_path, ["regression"]), tmp_path / "out"
    with pytest.raises(rdl_pemix.InputError, match="not a folder"):
        rdl_pemix.run_study(file, data_folder=tmp_path / "typo", out=out)
    study = {"title": "t", "comparisons": [{"dataset": str(shop_folder), "task": "bys"}]}
    file.write_text(yaml.safe_dump(study))
    with pytest.raises(rdl_pemix.InputError, match="no task bys"):
        rdl_pemix.run_study(file, out=out)
    assert not out.exists()


def test_an_unexpected_error_costs_a_board_only_its_task(tmp_path, monkeypatch):
    for name in ("rel-hm/item-sales", "rel-f1/driver-position"):
        folder = shop_with("regression", nulls=0).write(tmp_path / name.split("/")[0])
        (folder / "tasks/buys").rename(folder / "tasks" / name.split("/")[1])
    real = relational_runs.Splits
    monkeypatch.setattr(
        relational_runs, "Splits", lambda d, *a: 1 / 0 if "f1" in d.name else real(d, *a)
    )
    result = rdl_pemix.run_study(
        board_file(tmp_path, ["regression"]), data_folder=tmp_path, out=tmp_path / "out"
    )
    (board,), (failure,) = result["boards"], result["failures"]
    assert len(board["runs"]) == 1 and "ZeroDivision" in board["missing"]["rel-f1/driver-position"]
    assert "1 / 0" in failure["traceback"]


def test_a_board_reads_no_entity_that_is_dated_at_its_prediction(cli, tmp_path):
    files = []
    for age in (20, 90):
        shop = shop_with("regression", nulls=0)
        shop.tables["users"].loc[30:, ["joined", "age"]] = TEST, age
        folder = shop.write(tmp_path / str(age) / "rel-hm")
        (folder / "tasks/buys").rename(folder / "tasks/item-sales")
        words = [board_file(tmp_path, ["regression"]), "--data", folder.parent]
        assert "it is not read" in cli("run", *words, "--out", folder.parent / "out").stdout
        files.append(pd.read_csv(folder.parent / "out/predictions/rel-hm__item-sales.csv"))
    at_the_cut = pd.to_datetime(files[0].timestamp) == TEST
    assert files[0][at_the_cut].equals(files[1][at_the_cut]) and not files[0].equals(files[1])
