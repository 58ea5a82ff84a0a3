import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import rdl_pemix
from rdl_pemix.data.manifests import read_yaml
from rdl_pemix.study import graph_study as curves
from rdl_pemix.study.definition import Study
from rdl_pemix.study.study_file import check_study
from tests.graphs import communities, waves

TASKS = Path(__file__).parents[2] / "tasks"
QUICK = {"methods": ["constant", "fp"], "mechanism": "rt", "settings": {"epochs": 3}}


@pytest.fixture
def file(tmp_path):
    np.savez(tmp_path / "g.npz", **communities())
    return tmp_path / "g.npz"


@pytest.fixture
def calls(monkeypatch):
    made, real = [], curves.run_method
    monkeypatch.setattr(curves, "run_method", lambda *a: made.append(a) or real(*a))
    return made


def test_a_curve_has_its_trapezoidal_area_and_a_plot(cli, file, tmp_path):
    options = ["--methods=fp", "--mechanism=rt", "--rates=0.9,0,0.2", "--seeds=2", "--set=epochs=3"]
    result = json.loads(cli("graph", file, *options, "--out", tmp_path / "out", "--json").stdout)

    (experiment,) = result["experiments"]
    score = {(run["rate"], run["seed"]): run["test"] for run in experiment["runs"]}
    areas = [
        0.1 * (score[0, s] + score[0.2, s]) + 0.35 * (score[0.2, s] + score[0.9, s])
        for s in (1, 43)
    ]
    expected = {"mean": np.mean(areas), "std": np.std(areas, ddof=1)}
    assert experiment["methods"][0]["test"]["area"] == pytest.approx(expected)
    assert (tmp_path / "out/curves.png").read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in (tmp_path / "out/curves.pdf").read_bytes()
    assert f"{expected['mean']:.4f} ±" in (tmp_path / "out/results.md").read_text()


def test_a_study_resumes_and_never_reuses_a_run_of_other_data_or_settings(file, tmp_path, calls):
    def run(**changes):
        calls.clear()
        return rdl_pemix.run_graph(file, **QUICK | {"rates": [0.5]} | changes, out=tmp_path / "out")

    first = run()
    assert run() == first and not calls
    assert run(rates=[0.5, 0.7]) and len(calls) == 1
    assert run(settings={"epochs": 4}) and len(calls) == 2
    np.savez(file, **communities(seed=1))
    assert run() != first and len(calls) == 2


@pytest.mark.parametrize(("arrays", "best"), [(communities(), 0.003), (waves(), 0.001)])
def test_tuning_goes_by_validation_area_alone(tmp_path, monkeypatch, arrays, best):
    curve = {0.001: [0.1, 0.1, 0.9], 0.003: [0.2, 0.9, 0.2], 0.01: [0.95, 0.3, 0.05]}

    def scripted(problem, name, settings, seed):
        val = curve[settings.lr][round(problem.injected.mean() / 0.4)]
        return {"val": val if seed == 2026 else -val, "test": -val}

    monkeypatch.setattr(curves, "run_method", scripted)
    np.savez(tmp_path / "g.npz", **arrays)
    options = {"methods": ["fp"], "mechanism": "rt", "rates": [0, 0.4, 0.8], "tune": True}
    result = rdl_pemix.run_graph(tmp_path / "g.npz", **options, settings={"dropout": 0.2})
    chosen = result["experiments"][0]["methods"][0]["settings"]
    assert (chosen["lr"], chosen["dropout"]) == (best, 0.2)


def test_diagnostics_tell_rt_from_uniform_gaps(file):
    rt, uniform = (
        rdl_pemix.run_graph(file, methods=[], mechanism=m, rates=[0.3], diagnose=True)[
            "experiments"
        ][0]["diagnostics"][0]
        for m in ("rt", "u-mcar")
    )
    assert rt["co_missingness"]["ratio"] > 2 > rt["co_missingness"]["high"]
    assert (
        uniform["co_missingness"]["low"]
        < uniform["co_missingness"]["ratio"]
        < uniform["co_missingness"]["high"]
    )
    assert rt["boundary_per_missing"] < uniform["boundary_per_missing"] / 2


def test_the_metr_la_week_has_the_known_co_missingness(real_data):
    result = rdl_pemix.run_graph(
        "metr_la_week1.npz", methods=[], diagnose=True, data_folder=real_data
    )
    found = result["experiments"][0]["diagnostics"][0]["co_missingness"]
    assert (found["ratio"], found["partial_ratio"]) == pytest.approx((1.183, 3.798), abs=5e-4)
    assert (found["low"], found["high"]) == pytest.approx((0.964, 1.040), abs=0.01)


@pytest.mark.parametrize("path", sorted(TASKS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_method_of_every_study_file_trains(path, tmp_path):
    """On stand-ins for the data, for one epoch, one seed and one rate."""
    check_study(read_yaml(path, Study))
    np.savez(tmp_path / "tadpole.npz", **communities(nodes=555, features=15))
    np.savez(tmp_path / "series.npz", **waves(nodes=20, channels=1))
    study = yaml.safe_load(path.read_text())
    if not study.keys() & {"experiments", "imputations"}:
        return  # test_boards.py and test_harness.py run the relational kinds
    for plan in study.setdefault("imputations", []):
        plan.update(
            data="tadpole",
            rates=[0.8],
            repeats=1,
            steps=1,
            mechanisms=plan.get("mechanisms", ["mcar"])[-1:],
        )
    for experiment in study.setdefault("experiments", []):
        labelled = experiment["data"] in ("tadpole", "electric.npz")
        methods = experiment.get("methods", {})
        own = methods if isinstance(methods, dict) else {name: {} for name in methods}
        experiment.update(data="tadpole" if labelled else "series.npz", seeds=[1])
        experiment.update({"rates": [0.5]} if "mechanism" in experiment else {})
        experiment["methods"] = {name: settings | {"epochs": 1} for name, settings in own.items()}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))

    result = rdl_pemix.run_study(tmp_path / "study.yaml", data_folder=tmp_path)

    for wanted, found in zip(study["imputations"], result["imputations"], strict=True):
        assert [run["imputer"] for run in found["runs"] if run["mae"] < 1] == wanted["imputers"]
    for wanted, found in zip(study["experiments"], result["experiments"], strict=True):
        assert {run["method"] for run in found["runs"] if np.isfinite(run["test"])} == set(
            wanted["methods"]
        )


def test_run_says_which_data_are_absent_and_runs_the_rest(cli, file, tmp_path):
    experiments = [
        {"data": name, **QUICK, "rates": [0.5], "seeds": [1]}
        for name in ("engrad", "g.npz", "tadpole")
    ]
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"title": "t", "experiments": experiments}))
    printed = cli("run", tmp_path / "s.yaml", "--data", tmp_path, "--out", tmp_path / "out").stdout
    assert "g.npz, rt: test macro-F1" in printed
    assert "Not run: engrad is absent" in printed and "Not run: tadpole is absent" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("metrla", "one of: graphmso"),
        ("{file} --methods gcn", "no graph method 'gcn'"),
        ("{file} --methods none", "no methods and no diagnose"),
        ("{file} --rates 0.5", "need a mechanism"),
        ("{file} --mechanism rt --rates 50%", "--rates takes numbers"),
        ("{file} --mechanism rt --rates 50", "between 0 and 1"),
        ("{file} --set hiden=3", "hiden: unknown field"),
        ("{file} --window 3", "window does not apply"),
        ("{file} --out {file.parent}", "holds no study"),
        ("graphmso --mechanism ld-mcar --rates 0.5", "needs class labels"),
    ],
)
def test_a_mistake_ends_with_status_2(cli, file, arguments, message):
    assert message in cli("graph", *arguments.format(file=file).split(), status=2).stderr


def test_an_infeasible_rate_is_refused_before_any_run(cli, file, calls):
    assert "highest feasible" in cli("graph", file, "--mechanism=a-mar", status=2).stderr
    assert not calls


def test_hidden_edges_in_the_file_drive_s_mnar(file):
    np.savez(file, **communities(), hidden_edge_index=communities(seed=1)["edge_index"])
    result = rdl_pemix.run_graph(file, methods=[], mechanism="s-mnar", rates=[0.4], diagnose=True)
    share = result["experiments"][0]["diagnostics"][0]["missing_share"]
    assert share == pytest.approx(0.4, abs=0.06)
