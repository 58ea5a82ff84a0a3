"""The programs of the latest release's manual still run."""

import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import rdl_pemix
from rdl_pemix.cli.main import app
from tests.release.write import TINY

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")

LATEST = "a9ea4f9"
PAGES = ["extending", "graphs", "imputation", "mechanisms", "own-database", "training"]


@pytest.fixture(autouse=True)
def latest_release(enter_release):
    enter_release(LATEST)


def with_tiny_networks(function, *arguments, settings=None, **options):
    return function(*arguments, settings=TINY | (settings or {}), **options)


def taken_for_granted():
    """The names that the manual's fragments use without making them."""
    for folder in ("shop", "demo"):
        rdl_pemix.write_demo(folder, customers=60)
    tables = {file.stem: pd.read_parquet(file) for file in sorted(Path("demo/db").iterdir())}
    x = np.random.default_rng(0).normal(size=(40, 3))
    ring = np.stack([np.arange(40), np.roll(np.arange(40), 1)])
    names = {"rdl_pemix": rdl_pemix, "tables": tables, "x": x, "edge_index": ring}
    return names | tables | {"X": np.where(x > 1, np.nan, x), "y": x.sum(1)}


@pytest.mark.parametrize("page", [*PAGES, "tutorial-own-database"])
def test_a_pages_python_runs(page, monkeypatch):
    for name in ("train", "compare"):
        monkeypatch.setattr(rdl_pemix, name, partial(with_tiny_networks, getattr(rdl_pemix, name)))
    names = taken_for_granted()
    if page == "imputation":
        del names["tables"]["stores"]
    blocks = re.findall(r"```python\n(.*?)```", Path(f"manual/{page}.md").read_text(), re.S)
    assert blocks
    Path("program.py").write_text("\n".join(blocks))
    runpy.run_path("program.py", names, "__main__")


def test_every_option_that_the_manual_names_is_still_there():
    commands = get_command(app).commands
    options = {(n, o) for n, c in commands.items() for p in c.params for o in p.opts}
    manual = "\n".join(page.read_text() for page in Path("manual").iterdir())
    shown = {
        (name, option)
        for name, rest in re.findall(r"rdl-pemix +([a-z]+) ((?:\\\n|[^\n`#])*)", manual)
        for option in re.findall(r"--[a-z-]+", rest)
    }
    listed = set(re.findall(r"^\| `(--[a-z-]+)", manual, re.M))
    assert shown and not shown - options
    assert listed and not listed - {option for _, option in options}


def test_the_readmes_commands_run(cli):
    cli("import", "source", "--out", "shop")
    question = ["--entity", "members", "--events", "loans", "--days", 14, "--predict", "none"]
    cli("task", "shop", "churn", *question, "--active-days", 180)
    cli("train", "shop", "churn", "--out", "model", "--epochs", 1)
    cli("predict", "model", "shop", "--out", "churn.csv")
    cli("audit", "source", "--html", "nulls.html")
    cli("impute", "source", "--out", "filled-again")
    assert pd.read_csv("churn.csv").member_id.str.fullmatch(r"m\d\d").all()
    assert len(pd.read_csv("filled-again/loans.csv")) == 500
