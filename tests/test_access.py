"""No file that is made from a user's data is more readable than that data."""

import os
import stat

import pytest

import rdl_pemix
from tests.release.write import write_source

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")


@pytest.fixture(autouse=True)
def usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(folder):
    return {stat.S_IMODE(file.stat().st_mode) for file in folder.rglob("*") if file.is_file()}


def test_every_commands_files_are_as_private_as_the_source(cli, tmp_path):
    write_source(tmp_path / "source")
    (tmp_path / "source/members.csv").chmod(0o600)
    question = ["--entity", "members", "--events", "loans", "--days", 14]
    for words in (
        ["impute", "source", "--out", "out/filled", "--html", "out/filled.html", "--draws", 1],
        ["impute", "source/members.csv", "--out", "out/members.csv"],
        ["audit", "source", "--html", "out/source.html"],
        ["import", "source", "--out", "out/db"],
        ["audit", "out/db", "--html", "out/db.html"],
        ["task", "out/db", "borrows", *question],
        ["task", "out/db", "borrows", *question, "--out", "out/task"],
        ["train", "out/db", "borrows", "--method", "lightgbm", "--out", "out/model"],
        ["predict", "out/model", "out/db", "--out", "out/predicted.csv"],
        ["evaluate", "out/model", "out/db", "--html", "out/evaluated.html"],
        ["explain", "out/model", "out/db", "--html", "out/explained.html"],
        ["features", "out/db", "borrows", "--out", "out/features.parquet"],
        ["compare", "out/db", "borrows", "--methods", "constant", "--seeds", 1, "--out", "out/c"],
    ):
        cli(*words)
    rdl_pemix.inject("out/db", "u-mcar", 0.1).save("out/masked")
    rdl_pemix.load("out/model").save("out/again")
    (tmp_path / "out/c/study.json").unlink()  # which holds a format's number alone
    assert modes(tmp_path / "out") == {0o600}


@pytest.mark.parametrize(
    ("file", "folder", "copy"),
    [(0o644, 0o755, 0o644), (0o640, 0o755, 0o640), (0o644, 0o700, 0o600)],
)
def test_a_copy_is_open_to_those_who_can_reach_and_read_its_source(tmp_path, file, folder, copy):
    (tmp_path / "source").mkdir(folder)
    (tmp_path / "source/a.csv").write_text("x,y\n1,2\n3,\n4,8\n")
    (tmp_path / "source/a.csv").chmod(file)
    rdl_pemix.impute("source", "out")
    assert modes(tmp_path / "out") == {copy}
