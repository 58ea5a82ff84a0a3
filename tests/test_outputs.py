import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

import rdl_pemix
from rdl_pemix import DataWarning, InputError
from rdl_pemix.data.sql import workspace
from rdl_pemix.data.tables import read_database
from rdl_pemix.datasets.opening import open_dataset
from rdl_pemix.outputs import scratch_folder, staged
from rdl_pemix.tasks.bound_task import BoundTask


def write(path, text, overwrite=False, interrupt=False):
    with staged(path, overwrite, "marker") as draft:
        (draft / "marker").write_text(text)
        if interrupt:
            raise KeyboardInterrupt


def test_an_output_is_replaced_only_when_asked_and_only_when_complete(tmp_path):
    target = tmp_path / "out"
    write(target, "first")
    with pytest.raises(InputError, match="--force"):
        write(target, "second")
    with pytest.raises(KeyboardInterrupt):
        write(target, "third", overwrite=True, interrupt=True)
    assert (target / "marker").read_text() == "first"

    write(target, "fourth", overwrite=True)
    assert (target / "marker").read_text() == "fourth"
    assert list(tmp_path.iterdir()) == [target]


def test_an_unrelated_folder_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="not a folder with a marker"):
        write(tmp_path, "x", overwrite=True)
    assert (tmp_path / "thesis.tex").exists()


def fill(folder, *names, text="old"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}


@pytest.mark.parametrize(
    ("written", "stale", "mine"),
    [
        (["model.json", "model.txt"], ["model.safetensors"], ["test.parquet", "a/model.json"]),
        (["manifest.yaml", "val.parquet"], ["classes.json"], ["model.json", ".notes"]),
        (
            ["manifest.yaml", "db/a.parquet", "tasks/t[1]/manifest.yaml"],
            ["db/b.parquet", "injection.json", "mask/a.parquet", "tasks/t[1]/val.parquet"],
            ["train.parquet", "db/notes.txt", "tasks/t[1]/notes.txt", "m/model.json"],
        ),
    ],
)
def test_a_replaced_folder_keeps_the_users_files_and_none_of_its_own(
    tmp_path, written, stale, mine
):
    fill(out := tmp_path / "out", *written, *stale, *mine)
    (out / "link").symlink_to("nowhere")
    with staged(out, True, written[0]) as draft:
        fill(draft, *written, text="new")
    assert contents(out) == dict.fromkeys(written, "new") | dict.fromkeys(mine, "old")
    assert (out / "link").is_symlink()


def test_a_task_added_to_a_replaced_data_set_gets_the_new_tables_labels(tmp_path):
    def labels(folder):
        dataset = open_dataset(folder)
        return BoundTask(dataset, read_database(dataset), dataset.find_task(task)).labels("val")

    demo = rdl_pemix.write_demo(tmp_path / "demo", customers=30)
    task = Path(rdl_pemix.define_task(demo, "mine", autocomplete="orders.amount")["path"])
    with pytest.warns(DataWarning, match="tasks/mine/val.parquet"):
        rdl_pemix.write_demo(demo, customers=30, seed=1, overwrite=True)
    found, amounts = labels(demo), pd.read_parquet(demo / "db/orders.parquet").amount
    assert found.values.tolist() == amounts[found.rows].tolist()
    assert (task / "val.stale").exists()


@pytest.mark.parametrize("marker", [None, "marker"])
@pytest.mark.parametrize("at_the_last_moment", [False, True])
def test_the_slower_of_two_writers_fails(tmp_path, monkeypatch, marker, at_the_last_moment):
    out = tmp_path / "out"
    with pytest.raises(InputError), staged(out, False, marker) as slow:
        (slow / (marker or "")).write_text("slow")
        with staged(out, False, marker) as quick:
            (quick / (marker or "")).write_text("quick")
        if at_the_last_moment:
            monkeypatch.setattr("rdl_pemix.outputs.check_output", lambda *_: out)
    assert list(contents(tmp_path).values()) == ["quick"]


HOLD = """
import pathlib, sys
from rdl_pemix.outputs import scratch_folder, staged
def wait(*_):
    print(flush=True)
    sys.stdin.read()
with scratch_folder() as scratch, staged(sys.argv[1], True, "marker") as draft:
    (scratch / "copy").write_text("held")
    (draft / "marker").write_text("held")
    pathlib.Path.replace = wait  # with the earlier output moved aside
"""


def test_only_a_dead_runs_copies_are_removed_and_what_it_displaced_returns(tmp_path, monkeypatch):
    def run_again():
        with scratch_folder():
            write(tmp_path / "other", "other", overwrite=True)
        return sorted(filter(None, contents(tmp_path).values()))

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    write(tmp_path / "out", "first")
    command = [sys.executable, "-c", HOLD, tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert run_again() == ["first", "held", "held", "other"]
        child.kill()
    run_again()
    assert contents(tmp_path) == {"out/marker": "first", "other/marker": "other"}


@contextmanager
def little_room():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


NUMBERS = "SELECT hash(range) AS n FROM range(200000)"


@pytest.mark.parametrize(
    "save",
    [
        lambda file: file.write_bytes(bytes(10**6)),
        lambda file: pq.write_table(duckdb.sql(NUMBERS).to_arrow_table(), file),
        lambda file: duckdb.connect().execute(f"COPY ({NUMBERS}) TO '{file}'"),
    ],
)
def test_a_full_disk_is_named_whichever_library_writes(tmp_path, save):
    refused = pytest.raises(InputError, match=r"Cannot write .*out.parquet: .*Free some space")
    with refused, little_room(), workspace(), staged(tmp_path / "out.parquet", False) as draft:
        save(draft)
    assert not list(tmp_path.iterdir())


def test_a_full_temporary_folder_is_not_blamed_on_the_data():
    with pytest.raises(InputError, match=r"^Cannot write in "), little_room(), workspace() as space:
        space.create("TABLE", NUMBERS)
