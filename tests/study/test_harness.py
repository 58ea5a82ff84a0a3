"""The store, failures, tuning, local workers and a Dask cluster."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

import rdl_pemix
from rdl_pemix.models.network import fitting
from rdl_pemix.report.progress import Progress
from rdl_pemix.study import relational_runs
from rdl_pemix.study.jobs import Job, recent
from rdl_pemix.study.runner import Runner
from tests.shop import METHODS, TINY

GRID = {"methods": ["rdl", "rdl-pemix"], "seeds": 2, "inject": ["none", "rt:0.5"], "settings": TINY}


def scores(comparison):
    found = comparison if isinstance(comparison, dict) else comparison.to_dict()
    runs = [(r["method"], r["seed"], r["val"], r["test_rolling"]) for r in found["runs"]]
    return runs, found["differences"], found["failures"]


def wait_for_a_run(out):
    deadline = time.monotonic() + 120
    while not any(out.glob("runs/*.json")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def serial(shop_folder):
    return scores(rdl_pemix.compare(shop_folder, "buys", **GRID, jobs=1))


@pytest.fixture
def trained(monkeypatch):
    calls, real = [], relational_runs.fit_method
    monkeypatch.setattr(relational_runs, "fit_method", lambda *a: calls.append(a) or real(*a))
    return calls


def test_a_killed_parallel_study_resumes_to_the_serial_result(
    shop_folder, tmp_path, serial, trained
):
    call = f"compare({str(shop_folder)!r}, 'buys', **{GRID}, jobs=2, out='.')"
    code = f"import rdl_pemix; rdl_pemix.{call}"
    study = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path)
    wait_for_a_run(tmp_path)
    workers = psutil.Process(study.pid).children()
    study.kill()
    study.wait()
    done = len(list(tmp_path.glob("runs/*.json")))

    resumed = rdl_pemix.compare(shop_folder, "buys", **GRID, out=tmp_path)

    assert scores(resumed) == serial
    assert 0 < done < 8 and len(trained) == 8 - done
    alive = psutil.wait_procs(workers, timeout=5)[1]
    assert len(workers) >= 2 and all(p.status() == psutil.STATUS_ZOMBIE for p in alive)


def test_a_cluster_that_loses_a_worker_gives_the_serial_result(shop_folder, tmp_path, serial):
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", silence_logs=50, **options) as cluster:
        victim, finished_by_then = cluster.workers[0].pid, []

        def kill():
            wait_for_a_run(tmp_path)
            os.kill(victim, signal.SIGKILL)
            finished_by_then.extend(tmp_path.glob("runs/*.json"))

        killer = threading.Thread(target=kill)
        killer.start()
        address = cluster.scheduler_address
        found = rdl_pemix.compare(shop_folder, "buys", **GRID, out=tmp_path, scheduler=address)
        killer.join()
    assert scores(found) == serial
    assert 0 < len(finished_by_then) < 8


def test_a_dead_local_worker_costs_only_a_run_that_always_kills_it(tmp_path):
    def compute(name):
        if name == "always" or (name == "once" and not (tmp_path / "died").exists()):
            (tmp_path / name).touch()
            (tmp_path / "died").touch() if name == "once" else None
            os._exit(9)
        return {"name": name}

    names = ["once", "always", "never"]
    with Runner(None, 2, None, Progress(False)) as runner:
        found = runner.results([Job(n, {"n": n}, partial(compute, n)) for n in names], "")
    assert found == [{"name": "once"}, None, {"name": "never"}]
    assert [failure["run"] for failure in runner.failures] == ["always"]


def test_a_worker_that_keeps_its_data_is_not_restarted():
    def compute(megabytes):
        recent("data", megabytes, lambda: b"x" * (megabytes << 20))
        time.sleep(1.1 if megabytes else 0)  # loky looks at memory once a second
        return {"process": os.getpid()}

    jobs = [Job("", {"i": i}, partial(compute, 400 if i > 1 else 0)) for i in range(6)]
    with Runner(None, 2, None, Progress(False)) as runner:
        assert len({found["process"] for found in runner.results(jobs, "")}) == 2


def test_changed_data_or_settings_never_reuse_a_result(shop, tmp_path, trained):
    def runs(**changes):
        trained.clear()
        options = {"methods": ["rdl"], "seeds": 1, "settings": TINY} | changes
        rdl_pemix.compare(shop.write(tmp_path / "db"), "buys", **options, out=tmp_path / "out")
        return len(trained)

    assert (runs(), runs(), runs(seeds=2), runs(epochs=2)) == (1, 0, 1, 1)
    assert runs(column_types={"users.age": "ignore"}) == 1
    shop.tables["orders"].loc[0, "amount"] = 1.5
    assert runs() == 1
    shop.labels["train"].loc[0, "label"] ^= 1
    assert runs() == 1
    for file in (tmp_path / "out").glob("runs/*.json"):
        record = json.loads(file.read_text())
        assert {"torch", "rdl-pemix"} <= set(record["versions"])
        assert {"data", "settings", "seed"} <= set(record["inputs"])
        file.write_text("{")
    assert runs() == 1


def test_a_failed_run_is_reported_and_retried_and_the_rest_go_on(
    cli, shop_folder, tmp_path, monkeypatch
):
    real = relational_runs.fit_method

    def fragile(splits, method, settings, seed, resources):
        broken = (method.name, seed) == ("rdl", 0)
        return 1 / 0 if broken else real(splits, method, settings, seed, resources)

    arguments = ["compare", shop_folder, "buys", "--methods=rdl,rdl-mim", "--epochs=1", "--json"]
    arguments += ["--ensemble=1", "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(relational_runs, "fit_method", fragile)
        found = json.loads(cli(*arguments, status=1).stdout)
    assert "in fragile" in found["failures"][0].pop("traceback")
    assert found["failures"] == [
        {"run": "buys rdl seed 0", "error": "ZeroDivisionError: division by zero"}
    ]
    assert len(found["runs"]) == 5 and found["differences"][0]["seeds"] == 2
    assert "ZeroDivisionError" in (tmp_path / "report.html").read_text()
    assert len(json.loads(cli(*arguments).stdout)["runs"]) == 6


def test_every_method_gets_the_same_batches_and_neighbours(shop_folder, monkeypatch):
    seen, real = {}, fitting.Network.forward

    def forward(network, graph, batch):
        key = type(network.rows.table_model("users").encoder), graph.positions is None
        seen.setdefault(key, []).append(
            (batch.rows.tolist(), fitting.torch.get_rng_state().tolist())
        )
        return real(network, graph, batch)

    monkeypatch.setattr(fitting.Network, "forward", forward)
    settings = TINY | {"epochs": 2, "sampling": "uniform", "fanouts": (2, 2)}
    rdl_pemix.compare(shop_folder, "buys", methods=METHODS, seeds=1, settings=settings)
    first, *others = seen.values()
    assert len(others) == 4 and all(other == first for other in others)


def test_tuning_is_equal_for_each_method_and_blind_to_the_test(shop, shop_folder, tmp_path):
    options = {"methods": ["rdl-mim", "lightgbm"], "seeds": 1, "settings": TINY, "tune": 5}
    found = rdl_pemix.compare(shop_folder, "buys", **options, out=tmp_path / "out")
    records = [json.loads(file.read_text()) for file in tmp_path.glob("out/runs/*.json")]
    for run in found.runs:
        own = [r for r in records if r["inputs"]["method"] == run.method]
        trials = [r for r in own if r["inputs"]["goal"] == "validate"]
        (final,) = [r for r in own if r not in trials]
        best = max(r["result"]["val"] for r in trials)
        assert [list(r["result"]) for r in trials] == [["val"]] * 5
        assert final["inputs"]["settings"] | {"refit": False} in [
            r["inputs"]["settings"] for r in trials if r["result"]["val"] == best
        ]
        assert {r["inputs"]["settings"]["channels"] for r in trials} == {TINY["channels"]}

    shop.labels["test"]["label"] = 1 - shop.labels["test"].label
    flipped = shop.write(tmp_path / "db")
    model = rdl_pemix.train(flipped, "buys", method="rdl-mim", settings=TINY, tune=5, final=False)
    assert (model.result.settings, model.result.val) == (found.runs[0].settings, found.runs[0].val)


def test_reports_hold_the_areas_and_keep_names_as_text(shop, tmp_path):
    shop.task["name"] = "=<b>50%_a|b"
    found = rdl_pemix.compare(shop.write(tmp_path / "db"), "buys", **GRID, out=tmp_path / "out")

    def text(name):
        return (tmp_path / "out" / name).read_text()

    means = found.summary().query("method == 'rdl'").test_rolling_mean
    areas = pd.read_csv(tmp_path / "out/areas.csv")
    assert areas.area_mean[0] == pytest.approx(0.5 * means.mean())
    assert set(areas.task) == {"'=<b>50%_a|b"}
    assert found.differences().injection.tolist() == ["none", "rt:0.5", "area of rt"]
    assert "<b>" not in text("report.html") and text("report.html").count("<img") == 2
    assert r"=\<b\>50%_a\|b" in text("results.md")
    assert r"50\%\_a\textbar{}b" in text("results.tex")


def test_a_scheduler_that_does_not_answer_is_a_clear_error(cli, shop_folder):
    printed = cli("compare", shop_folder, "buys", "--scheduler=nope://127.0.0.1:1", status=2).stderr
    assert "No Dask scheduler answers" in printed


def test_another_task_in_the_same_folder_replaces_no_report(shop, tmp_path):
    options = {"methods": ["constant"], "seeds": 1, "out": tmp_path / "out"}
    rdl_pemix.compare(shop.write(tmp_path / "a"), "buys", **options)
    first = {file: file.read_bytes() for file in tmp_path.glob("out/*.*")}
    shop.task["name"] = "other"
    with pytest.warns(rdl_pemix.DataWarning, match="holds the reports of shop buys"):
        rdl_pemix.compare(shop.write(tmp_path / "b"), "buys", **options)
    assert all(file.read_bytes() == content for file, content in first.items())
    assert "other" in (tmp_path / "out/reports-shop-other/results.md").read_text()
