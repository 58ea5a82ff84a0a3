"""What users wrote against a release, and what they stored with it, goes on working."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import relbench
import yaml

import rdl_pemix
from rdl_pemix.study import executors, store
from tests.release.surface import public_surface
from tests.release.write import COMPARISON, GRAPH_STUDY, MODELS, TASKS, TINY

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


@pytest.fixture(autouse=True, params=Path(__file__).parent.glob("*.tar.xz"), ids=lambda p: p.name)
def inside_a_release(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def read(file):
    return yaml.safe_load(Path(file).read_text()) if file.endswith("yaml") else json_in(file)


def json_in(file):
    return json.loads(Path(file).read_text())


def fields(content, path=""):
    """Every key at any depth, as a path that leaves out places in lists."""
    if isinstance(content, list):
        return {field for item in content for field in fields(item, path)}
    items = content.items() if isinstance(content, dict) else ()
    return {f for key, item in items for f in (f"{path}/{key}", *fields(item, f"{path}/{key}"))}


def assert_same_tables(ours, theirs, pattern):
    files = sorted(Path(theirs).glob(pattern))
    assert files
    for file in files:
        found = pd.read_parquet(Path(ours) / file.relative_to(theirs))
        pd.testing.assert_frame_equal(found, pd.read_parquet(file))


def assert_predicts_as_it_did(model, name, tolerance):
    for suffix, asked in ("test", {"split": "test"}), ("at", {"at": "2021-11-15"}):
        model.predict("library", **asked).to_parquet("found.parquet")
        found, stored = map(pd.read_parquet, ("found.parquet", f"models/{name}-{suffix}.parquet"))
        pd.testing.assert_frame_equal(found, stored, atol=tolerance)


def test_public_names_arguments_and_flags_are_still_there():
    now = public_surface()
    for sort, callables in read("surface.json").items():
        for name, old in callables.items():
            new = now[sort][name]
            in_order = [[n for n in a if not a[n]["keyword_only"]] for a in (old, new)]
            assert set(old) <= set(new), name
            assert in_order[1][: len(in_order[0])] == in_order[0], name
            assert all(old.get(n, {}).get("required") for n in new if new[n]["required"]), name


@pytest.mark.parametrize("name", MODELS)
def test_a_model_opens_whole_and_predicts_what_it_did(name):
    model, stored = rdl_pemix.load(f"models/{name}"), read(f"models/{name}/model.json")
    assert stored["result"].items() <= model.result.model_dump().items()
    assert_predicts_as_it_did(model, name, 1e-5)
    model.save("again")
    assert_predicts_as_it_did(rdl_pemix.load("again"), name, 1e-5)


@pytest.mark.parametrize("name", ["binary", "regression", "paper"])
def test_a_named_method_and_a_seed_train_the_model_that_they_did(name):
    task, method, settings = MODELS[name]
    preset = read(f"models/{name}/model.json")["result"]["preset"]
    model = rdl_pemix.train("library", task, method=method, preset=preset, settings=TINY | settings)
    assert_predicts_as_it_did(model, name, 1e-3)


def test_a_schema_file_imports_the_same_data_set():
    record = rdl_pemix.import_database("source", "again", schema="library/schema.yaml")
    assert_same_tables("again", "library", "db/*.parquet")
    assert read("again/manifest.yaml")["tables"] == read("library/manifest.yaml")["tables"]
    assert fields(read("library/import.json")) <= fields(record)
    assert fields(read("library/schema.yaml")) <= fields(read("again/schema.yaml"))


def test_a_data_set_keeps_its_tasks_through_a_new_import():
    rdl_pemix.import_database("source", "library", schema="library/schema.yaml", overwrite=True)
    for name in MODELS:
        found = rdl_pemix.load(f"models/{name}").predict("library", split="test")
        stored = pd.read_parquet(f"models/{name}-test.parquet")
        assert found.iloc[:, 0].tolist() == stored.iloc[:, 0].tolist()


def test_a_data_set_takes_new_tasks_and_an_audit():
    returned = read("returned.json")
    task = rdl_pemix.define_task("library", "again", **TASKS["borrows"])
    assert task["splits"]["test"] == returned["task"]["splits"]["test"]
    assert fields(returned["task"]) <= fields(task)
    assert fields(returned["audit"]) <= fields(rdl_pemix.audit("library").to_dict())


def test_a_filled_copy_opens_and_is_written_with_the_same_fields():
    loans = relbench.load_dataset(Path("filled")).get_db(False).table_dict["loans"].df
    assert loans.weeks.notna().all() and loans.weeks__was_null.any()
    assert rdl_pemix.audit("filled").to_dict()["tables"]
    stored = read("filled/imputation.json")
    assert fields(stored) <= fields(rdl_pemix.impute("library", "filled", overwrite=True))
    assert list(pd.read_parquet("filled/db/loans.parquet")) == list(loans)


def test_a_masked_copy_opens_and_is_drawn_again():
    assert len(rdl_pemix.load("models/binary").predict("masked", split="test"))
    rdl_pemix.inject("library", "rt", 0.3).save("again")
    assert_same_tables("again", "masked", "[dm]*/*.parquet")
    assert read("masked/injection.json").items() <= read("again/injection.json").items()


@pytest.fixture
def repeated(monkeypatch):
    """The jobs that a study runs, with the libraries that the release had."""
    versions = json_in(next(Path("comparison/runs").iterdir()))["versions"]
    monkeypatch.setattr(store, "library_versions", lambda: versions)
    jobs, real = [], executors.carry_out

    def carry_out(job, _):
        jobs.append(job.inputs["method"])
        return real(job, {name: store.version(name) for name in versions})

    monkeypatch.setattr(executors, "carry_out", carry_out)
    return jobs


def test_a_comparison_keeps_its_runs_and_trains_no_network_again(repeated):
    stored, files = read("comparison/comparison.json"), set(Path("comparison").rglob("*"))
    found = rdl_pemix.compare("library", "borrows", **COMPARISON, out="comparison").to_dict()

    assert set(repeated) <= {"lightgbm"}
    assert files <= set(Path("comparison").rglob("*"))
    assert fields(stored) <= fields(found)
    for part in ("summary", "differences"):
        old, new = (pd.DataFrame(c[part]).query("method != 'lightgbm'") for c in (stored, found))
        same = old.columns.drop(["low", "high"], errors="ignore")
        pd.testing.assert_frame_equal(new[same], old[same])


def test_a_graph_study_resumes_without_a_run(repeated):
    stored = read("graph-study/results.json")
    found = rdl_pemix.run_graph("ring.npz", **GRAPH_STUDY, out="graph-study")
    assert not repeated
    assert found["experiments"] == stored["experiments"]
    assert fields(stored) <= fields(found)
