"""What a GPU computes, against the CPU. Skipped without one."""

import pandas as pd
import pytest
import torch

import rdl_pemix
from tests.shop import TINY
from tests.shop_tasks import KINDS, shop_with

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
    pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning"),
]


def on_gpu(folder, settings=None, **options):
    settings = TINY | (settings or {})
    return rdl_pemix.train(folder, "buys", device="cuda", settings=settings, **options)


def assert_agree(model, folder, path):
    model.save(path)
    on_cpu = rdl_pemix.load(path, device="cpu").predict(folder, split="test")
    for placed in model, rdl_pemix.load(path, device="cuda"):
        pd.testing.assert_frame_equal(placed.predict(folder, split="test"), on_cpu, atol=1e-4)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("method", ["rdl-stock", "rdl", "rdl-mim", "rdl-gmm", "rdl-pemix"])
def test_each_method_predicts_the_same_on_the_cpu(shop_folder, tmp_path, method, preset):
    assert_agree(on_gpu(shop_folder, method=method, preset=preset), shop_folder, tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_each_task_type_predicts_the_same_on_the_cpu(tmp_path, kind):
    folder = shop_with(kind).write(tmp_path / "shop")
    assert_agree(on_gpu(folder), folder, tmp_path / "model")


@pytest.mark.parametrize(
    "settings",
    [
        {"bfloat16": True},
        {"expected_relu": True},
        {"refit": True, "past_labels": True, "ensemble": 2},
        {"protocol": "frozen"},
        {"fill": "context", "outage_share": 0.5},
    ],
)
def test_each_option_predicts_the_same_on_the_cpu(shop_folder, tmp_path, settings):
    assert_agree(on_gpu(shop_folder, settings), shop_folder, tmp_path)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_seed_gives_one_result_and_leaves_the_callers_state(shop_folder, tmp_path, preset):
    state = torch.cuda.get_rng_state()
    first, again, resumed = (
        on_gpu(shop_folder, {"epochs": 3}, preset=preset, checkpoints=kept).predict(shop_folder)
        for kept in (None, tmp_path, tmp_path)
    )
    assert first.equals(again) and first.equals(resumed)
    assert torch.equal(state, torch.cuda.get_rng_state())


def test_frames_that_stay_on_the_host_give_the_same_predictions(shop_folder, tmp_path, monkeypatch):
    expected = on_gpu(shop_folder).predict(shop_folder)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 2**30))
    model = on_gpu(shop_folder)
    pd.testing.assert_frame_equal(model.predict(shop_folder), expected, atol=1e-5)
    assert_agree(model, shop_folder, tmp_path)


def test_a_run_on_the_cpu_leaves_the_gpus_random_state(shop_folder):
    state = torch.cuda.get_rng_state()
    rdl_pemix.train(shop_folder, "buys", device="cpu", settings=TINY, seed=7, final=False)
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_comparison_runs_every_method(shop_folder, jobs):
    options = {"seeds": 1, "inject": ["none", "rt:0.5"], "settings": TINY, "jobs": jobs}
    assert not rdl_pemix.compare(shop_folder, "buys", device="cuda", **options).failures
