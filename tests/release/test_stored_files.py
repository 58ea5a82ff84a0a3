"""What users stored with a release opens, and gives the predictions that it gave."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import relbench
import yaml

import rdl_pemix
from rdl_pemix.data.tables import read_database
from rdl_pemix.datasets.opening import open_dataset
from rdl_pemix.tasks.label_sql import stays_in_window
from tests.release.write import COMPARISON, GRAPH_STUDY, TASKS, readings, source_frames

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


def stored(pattern):
    """A release and a folder's name, for each file of any release that fits the pattern."""
    pairs = []
    for file in sorted(Path(__file__).parent.glob("*.tar.xz")):
        with tarfile.open(file) as archive:
            paths = sorted(Path(name) for name in archive.getnames())
        commit = file.name.removesuffix(".tar.xz")
        pairs += [(commit, path.parent.name) for path in paths if path.match(pattern)]
    return pairs


@pytest.fixture(params=[commit for commit, _ in stored("library/import.json")])
def release(request, enter_release):
    enter_release(request.param)


def read(file):
    load = yaml.safe_load if file.endswith("yaml") else json.loads
    return load(Path(file).read_text())


def fields(content, path=""):
    """Every key at any depth, as a path that leaves out places in lists."""
    if isinstance(content, list):
        return {field for item in content for field in fields(item, path)}
    items = content.items() if isinstance(content, dict) else ()
    return {f for key, item in items for f in (f"{path}/{key}", *fields(item, f"{path}/{key}"))}


def assert_predicts_as_it_did(model, name):
    for suffix, asked in (
        ("test", {"split": "test"}),
        ("at", {"at": "2021-11-15", "population": "all"}),
    ):
        file = Path(f"models/{name}-{suffix}.parquet")
        if suffix == "at" or file.exists():
            model.predict("library", **asked).to_parquet("now.parquet")
            now = pd.read_parquet("now.parquet")
            pd.testing.assert_frame_equal(now, pd.read_parquet(file), atol=1e-5)


@pytest.mark.parametrize(("commit", "name"), stored("models/*/model.json"))
def test_a_model_opens_whole_and_predicts_what_it_did(enter_release, commit, name):
    enter_release(commit)
    model = rdl_pemix.load(f"models/{name}")
    assert read(f"models/{name}/model.json")["result"].items() <= model.result.model_dump().items()
    assert_predicts_as_it_did(model, name)
    model.save("again")
    assert_predicts_as_it_did(rdl_pemix.load("again"), name)


@pytest.mark.parametrize(("commit", "name"), stored("library/tasks/*/manifest.yaml"))
def test_a_task_opens_with_its_labels(enter_release, commit, name):
    enter_release(commit)
    labels = pd.read_parquet(f"library/tasks/{name}/test.parquet")
    model = rdl_pemix.train("library", name, method="constant")
    predicted = model.predict("library", split="test")
    assert len(predicted.drop_duplicates(list(predicted.columns[:2]))) == len(labels)


@pytest.mark.parametrize("commit", [commit for commit, _ in stored("imputers/lone.json")])
def test_an_imputer_opens_and_fills_what_it_did(enter_release, commit):
    enter_release(commit)
    for name in ("linked", "lone"):
        rdl_pemix.Imputer.load(f"imputers/{name}.json").save(f"{name}.json")
    for folder in ("imputers", "."):
        linked = rdl_pemix.Imputer.load(f"{folder}/linked.json")
        for name, filled in linked.transform(source_frames()).items():
            before = pd.read_parquet(f"imputers/linked-{name}.parquet")
            pd.testing.assert_frame_equal(filled, before)
        lone = rdl_pemix.Imputer.load(f"{folder}/lone.json")
        rows = pd.concat([lone.transform(readings()[i : i + 1]) for i in range(300, 320)])
        pd.testing.assert_frame_equal(rows, pd.read_parquet("imputers/lone.parquet"))
        assert "heat" in str(lone.report_)


def test_a_schema_file_imports_the_same_data_set(release):
    record = rdl_pemix.import_database("source", "again", schema="library/schema.yaml")
    for name in ("books", "loans", "members"):
        tables = (pd.read_parquet(f"{folder}/db/{name}.parquet") for folder in ("again", "library"))
        pd.testing.assert_frame_equal(*tables)
    assert read("again/manifest.yaml")["tables"] == read("library/manifest.yaml")["tables"]
    assert fields(read("library/import.json")) <= fields(record)
    assert fields(read("library/schema.yaml")) <= fields(read("again/schema.yaml"))


def test_a_data_set_keeps_its_tasks_through_a_new_import(release):
    rdl_pemix.import_database("source", "library", schema="library/schema.yaml", overwrite=True)
    for name in ("binary", "regression", "multiclass", "multilabel", "recommendation"):
        now = rdl_pemix.load(f"models/{name}").predict("library", split="test")
        before = pd.read_parquet(f"models/{name}-test.parquet")
        assert now.iloc[:, 0].tolist() == before.iloc[:, 0].tolist()


def test_a_data_set_takes_a_new_task_and_an_audit(release):
    rdl_pemix.define_task("library", "again", **TASKS["borrows"])
    labels = (pd.read_parquet(f"library/tasks/{t}/test.parquet") for t in ("again", "borrows"))
    pd.testing.assert_frame_equal(*labels)
    assert len(rdl_pemix.audit("library").to_dict()["tables"]) == 3


def test_a_filled_copy_opens_and_can_be_replaced(release):
    loans = relbench.load_dataset(Path("filled")).get_db(False).table_dict["loans"].df
    assert loans.weeks.notna().all() and loans.weeks__was_null.any()
    assert len(rdl_pemix.audit("filled").to_dict()["tables"]) == 3
    rdl_pemix.impute("library", "filled", columns=["books.pages"], overwrite=True)
    assert [file.name for file in Path("filled/uncertainty").iterdir()] == ["books.parquet"]


def test_a_masked_copy_opens(release):
    whole = pd.read_parquet("models/binary-test.parquet")
    masked = rdl_pemix.load("models/binary").predict("masked", split="test")
    assert masked.iloc[:, 0].tolist() == whole.iloc[:, 0].tolist()


def test_a_comparison_goes_on_and_keeps_its_runs(release):
    before = read("comparison/comparison.json")
    runs = {file: file.read_bytes() for file in Path("comparison/runs").iterdir()}
    options = COMPARISON | {"methods": ["constant"], "out": "comparison"}
    now = rdl_pemix.compare("library", "borrows", **options).to_dict()
    assert runs == {file: file.read_bytes() for file in runs}
    scores = [
        [row["val_mean"] for row in content["summary"] if row["method"] == "constant"]
        for content in (before, now)
    ]
    assert scores[0] and scores[0] == scores[1]


def test_a_graph_study_goes_on_and_keeps_its_runs(release):
    before = read("graph-study/results.json")
    runs = {file: file.read_bytes() for file in Path("graph-study/runs").iterdir()}
    now = rdl_pemix.run_graph("ring.npz", **GRAPH_STUDY, out="graph-study")
    assert runs == {file: file.read_bytes() for file in runs}
    assert fields(before) <= fields(now)


@pytest.mark.parametrize(
    ("old", "new", "is_proved"),
    [
        ("", "", True),
        ("'{timedelta}'", "'{timedelta}' * 2", False),
        (" AS counted", " AND 1 < (SELECT count(*) FROM orders) AS counted", False),
        ("\nFROM seeds", " + sum(0) OVER ()\nFROM seeds", False),
    ],
)
def test_a_releases_forecast_runs_in_one_pass_unless_it_was_edited(
    enter_release, old, new, is_proved
):
    enter_release("a9ea4f9")
    file = next(
        f for f in sorted(Path().rglob("tasks/*/manifest.yaml")) if "seeds" in f.read_text()
    )
    dataset = open_dataset(file.parents[2])
    manifest = dataset.find_task(file.parent.name).manifest
    assert old in manifest.sql
    manifest.sql = manifest.sql.replace(old, new)
    assert stays_in_window(manifest, read_database(dataset)) == is_proved
