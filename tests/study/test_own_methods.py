"""Users' classes and labelled settings: in `compare`, on workers, in the store and in a model."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from distributed import LocalCluster
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import rdl_pemix
from rdl_pemix import RDL, DataWarning, InputError
from rdl_pemix.models.estimators.user_code import PickledByValue
from tests.shop import TINY
from tests.shop_tasks import shop_with

MODULE = """
import numpy as np

def shrunk(x, by):
    return x / (1 + by)

class Counts:
    search_space = {"by": [0, 1, 2]}

    def __init__(self, by=0):
        self.by = by

    def fit(self, train, val, seed):
        self.sign = np.sign(np.corrcoef(train.features().iloc[:, 0], train.labels)[0, 1])

    def predict(self, examples):
        assert examples.labels is None
        return shrunk(self.sign * examples.features().iloc[:, self.by], self.by)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Writes the module `mine` into the current folder, where no worker would find it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text=MODULE):
        (tmp_path / "mine.py").write_text(text)
        sys.modules.pop("mine", None)

    write()
    yield write
    sys.modules.pop("mine", None)


class Answer:
    def __init__(self, answer):
        self.answer = answer

    def fit(self, train, val, seed):
        pass

    def predict(self, examples):
        return self.answer(examples)


def test_the_manuals_examples_run_as_a_script_on_two_workers(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    script = script.replace("seeds=2", "seeds=2, jobs=2")
    script += "assert list(found.summary().method) == list(methods) and not found.failures\n"
    script += "assert found.summary().val_mean.min() > 0.55 and predictions.returns.std() > 0.01"
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)


def test_labels_settings_and_a_baseline_agree_in_python_a_command_and_a_file(
    cli, shop_folder, mine
):
    methods = {
        "a": "rdl",
        "b": {"method": "rdl-mim", "channels": 4, "backbone": "attention"},
        "c": {"method": "mine:Counts", "by": 1},
    }
    grid = {"dataset": str(shop_folder), "task": "buys", "seeds": 1, "baseline": "c"}
    Path("s.yaml").write_text(
        yaml.safe_dump(
            {"title": "t", "comparisons": [grid | {"methods": methods, "settings": TINY}]}
        )
    )
    (from_file,) = rdl_pemix.run_study("s.yaml", out="out")["comparisons"]
    methods["b"] = RDL("mim", "attention", channels=4)
    in_python = rdl_pemix.compare(**grid, methods=methods, settings=TINY).to_dict()
    changes = TINY | {"b.channels": 4, "b.backbone": "attention", "c.by": 1}
    words = ["--methods=a=rdl,b=rdl-mim,c=mine:Counts", "--seeds=1", "--baseline=c"]
    words += [f"--set={name}={value}" for name, value in changes.items()]
    from_command = json.loads(cli("compare", shop_folder, "buys", *words, "--json").stdout)

    runs = [
        [(r["method"], r["val"], r["settings"]) for r in c["runs"]]
        for c in (from_file, in_python, from_command)
    ]
    assert runs[0] == runs[1] == runs[2]
    assert [settings["channels"] for *_, settings in runs[0]] == [8, 4, 8]
    assert [(d["method"], d["baseline"]) for d in in_python["differences"]] == [
        ("a", "c"),
        ("b", "c"),
    ]
    assert "b: channels=4, backbone=attention" in Path("out/results.tex").read_text()


def test_edited_code_never_reuses_a_run_and_the_cause_is_given(shop_folder, mine):
    def stored(**options):
        methods = {"m": {"method": "mine:Counts", **options}}
        rdl_pemix.compare(shop_folder, "buys", methods=methods, seeds=1, out="out")
        return len(list(Path("out/runs").iterdir()))

    assert stored() == 1
    mine(MODULE + "\n# Something that the class does not use.\nOTHER = 1\n")
    assert stored() == 1
    for count, (old, new) in enumerate(
        [("(1 + by)", "(2 + by)"), ("self.sign *", "-self.sign *")], 2
    ):
        mine(MODULE.replace(old, new))
        with pytest.warns(DataWarning, match="not reused, since the method's code"):
            assert stored() == count
    with pytest.warns(DataWarning, match="not reused"):
        assert stored(by=1) == 4


def test_a_class_without_a_file_is_fingerprinted_by_what_it_does():
    def fingerprint(text):
        exec(text, space := {"__name__": "__main__"})
        return PickledByValue(space["Counts"]()).fingerprint()

    assert (
        fingerprint(MODULE)
        == fingerprint(MODULE)
        != fingerprint(MODULE.replace("1 + by", "3 + by"))
    )


def test_a_librarys_objects_are_fingerprinted_by_all_that_they_hold():
    def fingerprint(alpha=1, shift="1", **options):
        step = FunctionTransformer(
            eval(f"lambda x: x + {shift}", {"__name__": "__main__"}), **options
        )
        return PickledByValue(Answer(make_pipeline(step, Ridge(alpha)))).fingerprint()

    others = fingerprint(alpha=2), fingerprint(shift="2"), fingerprint(kw_args={"a": 1})
    assert fingerprint() == fingerprint() and len({fingerprint(), *others}) == 4


def test_a_model_loads_only_with_its_own_parts_and_arguments(cli, shop_folder, mine):
    mine(
        MODULE.replace("by", "epochs") + "    get_state = lambda self: {'sign': float(self.sign)}\n"
    )
    cli("train", shop_folder, "buys", "--method=mine:Counts", "--set=epochs=2", "--out=model")
    expected = rdl_pemix.train(
        shop_folder, "buys", method=sys.modules["mine"].Counts(2), final=False
    )
    found = rdl_pemix.load("model", method="mine:Counts").predict(shop_folder)
    assert found.equals(expected.predict(shop_folder))

    class Same(torch.nn.Identity):
        def forward(self, tokens, nulls):
            return tokens

    rdl_pemix.train(shop_folder, "buys", method=RDL(Same), settings=TINY, final=False).save("own")
    rdl_pemix.load("own", method=RDL(Same))
    with pytest.raises(InputError, match=r"it is of rdl with .*Same, not of rdl\."):
        rdl_pemix.load("own", method="rdl")


def test_a_cluster_runs_and_tunes_a_class_that_its_workers_cannot_import(shop_folder, mine):
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    grid = {"methods": ["mine:Counts"], "seeds": 1, "tune": 4}
    with LocalCluster(host="127.0.0.1", silence_logs=50, **options) as cluster:
        local = rdl_pemix.compare(shop_folder, "buys", **grid).runs[0]
        Path("mine.py").unlink()
        found = rdl_pemix.compare(shop_folder, "buys", **grid, scheduler=cluster.scheduler_address)
    assert (found.runs[0].val, found.runs[0].settings) == (local.val, local.settings)
    scores = [
        rdl_pemix.train(
            shop_folder, "buys", method={"method": "mine:Counts", "by": by}, final=False
        ).result.val
        for by in (0, local.settings.get("by", 0))
    ]
    assert local.val == scores[1] >= scores[0]


def test_a_model_of_a_users_class_loads_only_when_the_class_is_named_again(cli, shop_folder, mine):
    cli("train", shop_folder, "buys", "--method=mine:Counts", "--set=by=1", "--out=model")
    expected = rdl_pemix.train(
        shop_folder, "buys", method={"method": "mine:Counts", "by": 1}, final=False
    )
    mine()
    words = ["predict", "model", shop_folder, "--out=p.csv"]
    assert "imports no code" in cli(*words, status=2).stderr and "mine" not in sys.modules
    assert "do not belong" in cli(*words, "--method=lightgbm", status=2).stderr
    cli(*words, "--method=mine:Counts")
    np.testing.assert_allclose(pd.read_csv("p.csv").label, expected.predict(shop_folder).label)


def test_what_would_need_a_pickle_is_not_saved(shop_folder, tmp_path):
    model = rdl_pemix.train(
        shop_folder, "buys", method=Answer(lambda examples: examples.rows), final=False
    )
    with pytest.raises(InputError, match=r"'answer' is a function.*get_state"):
        model.save(tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (
            Answer(lambda e: np.zeros((len(e), 2))),
            r"one number for each example, in the shape \(\d+,\)",
        ),
        (Answer(lambda e: None), "returned NoneType"),
        (Answer(lambda e: np.full(len(e), np.nan)), "predicted NaN"),
        (Answer, "Cannot build .*Answer"),
        (object(), "needs fit"),
        ("nowhere:Class", "Cannot import nowhere:Class"),
        ({"method": "lightgbm", "channels": 4}, "no setting of lightgbm 'channels'"),
        (
            {"method": "rdl", "backbone": "gat"},
            "no backbone 'gat'. Choose from: sage, relgnn, hgt, attention",
        ),
        ({"method": "rdl", "encoder": "gmn"}, "no encoder 'gmn'"),
    ],
)
def test_a_wrong_method_is_named_with_the_cause(shop_folder, method, message):
    with pytest.raises(InputError, match=message):
        rdl_pemix.train(shop_folder, "buys", method=method, final=False)


def test_a_users_recommender_ranks_the_candidates(tmp_path):
    def first_four(examples):
        items = examples.candidates().reset_index().groupby("example").item.head(4)
        return items.to_numpy().reshape(len(examples), 4)

    folder = shop_with("recommendation").write(tmp_path)
    assert rdl_pemix.train(folder, "buys", method=Answer(first_four), final=False).result.val > 0
    with pytest.raises(InputError, match="distinct item rows"):
        rdl_pemix.train(folder, "buys", method=Answer(lambda e: np.zeros((len(e), 4))), final=False)


def test_an_rdl_inside_a_users_method_equals_the_named_one(shop_folder):
    class Wrapper:
        def __init__(self, **settings):
            self.inner = RDL("mim", **settings)

        def fit(self, train, val, seed):
            self.inner.fit(train, val, seed)

        def predict(self, examples):
            return self.inner.predict(examples)

    methods = {"inside": Wrapper(channels=4), "named": RDL("mim", channels=4)}
    found = rdl_pemix.compare(
        shop_folder, "buys", methods=methods, seeds=1, settings=TINY, device="auto"
    )
    assert found.runs[0].test_rolling == found.runs[1].test_rolling
    with pytest.raises(InputError, match="cannot change window_reach"):
        rdl_pemix.train(shop_folder, "buys", method=Wrapper(window_reach=0), final=False)
