"""What a long or large run relies on: checkpoints, several processes, memory, and hubs."""

import json
import os
import socket
import subprocess
import sys
import time
import weakref
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import rdl_pemix
from rdl_pemix import InputError, mapped, memory
from rdl_pemix.context.engine import Context
from rdl_pemix.data import tables
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.network import fitting, frames
from tests.shop import TINY, make_shop, prepare, train_tiny, untrained
from tests.shop_tasks import KINDS, shop_with


def command(folder, out, **settings):
    changes = [f"--set={name}={value}" for name, value in (TINY | settings).items()]
    return [
        "train",
        str(folder),
        "buys",
        "--out",
        str(out),
        "--json",
        "--method=rdl-pemix",
        *changes,
    ]


def assert_same_weights(first, second, tolerance=0):
    weights = (model._estimator.networks.state_dict() for model in (first, second))
    torch.testing.assert_close(*weights, atol=tolerance, rtol=0)


def test_a_killed_run_resumes_to_the_same_model(cli, shop_folder, tmp_path):
    arguments = command(shop_folder, tmp_path / "model", epochs=12)
    process = subprocess.Popen([sys.executable, "-m", "rdl_pemix", *arguments])
    while not any(tmp_path.glob("model.checkpoints/*/1.pt")):
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()

    assert "resuming after epoch" in cli(*arguments).stderr

    resumed, whole = (
        rdl_pemix.load(tmp_path / "model"),
        train_tiny(shop_folder, epochs=12, final=True),
    )
    assert_same_weights(resumed, whole)
    assert resumed.result.val_by_epoch == whole.result.val_by_epoch
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_an_ensemble_resumes_in_its_refit_but_not_under_other_settings(
    shop_folder, tmp_path, monkeypatch
):
    settings, epochs, real = TINY | {"ensemble": 2, "refit": True, "epochs": 2}, [], fitting.Fitting

    def train(stop_at=None, **changes):
        def epoch(*arguments, run=real._epoch):
            if len(epochs) == stop_at:
                raise KeyboardInterrupt
            epochs.append(1)
            return run(*arguments)

        epochs.clear()
        with monkeypatch.context() as patch:
            patch.setattr(real, "_epoch", epoch)
            options = {"settings": settings | changes, "checkpoints": tmp_path, "final": False}
            return rdl_pemix.train(shop_folder, "buys", method="rdl-pemix", **options)

    with pytest.raises(KeyboardInterrupt):
        train(stop_at=5)
    assert_same_weights(train(), train_tiny(shop_folder, **settings))
    assert 0 < len(epochs) <= 3
    train(learning_rate=0.01)
    assert len(epochs) >= 6


def test_two_processes_train_the_model_of_one(tmp_path):
    """One user alone has orders, so in every batch at least one process sees none."""
    shop = make_shop().without_sql()
    shop.tables["users"]["inviter"] = pd.array([None] * 40, "Int64")
    shop.tables["orders"]["user"] = 0
    train = shop.labels["train"]
    shop.labels["train"] = train[(train.user > 0) | (train.timestamp == train.timestamp.max())]
    folder = shop.write(tmp_path / "db")
    settings = {"dropout": 0, "window_dropout": 0, "epochs": 2, "keep_best_epoch": False}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "rdl_pemix"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    arguments = [*command(folder, tmp_path / "model", **settings), "--device=cpu"]

    printed = subprocess.check_output(torchrun + arguments, env=os.environ | loopback, timeout=240)

    alone, shared = train_tiny(folder, final=True, **settings), rdl_pemix.load(tmp_path / "model")
    assert json.loads(printed)["val"] == shared.result.val
    np.testing.assert_allclose(shared.predict(folder).label, alone.predict(folder).label, atol=1e-4)
    assert alone.predict(folder).label.std() > 1e-2
    torch.manual_seed(0)
    start = untrained(prepare(folder, **settings), "rdl-pemix")
    weights = [
        network.rows.table_model("orders").decoder[2].weight
        for network in (start, alone._estimator.networks[0], shared._estimator.networks[0])
    ]
    assert (weights[1] - weights[0]).abs().mean() > 20 * (weights[1] - weights[2]).abs().mean()


@pytest.mark.parametrize("method", ["blend", "rdl-pemix"])
def test_the_ways_of_a_large_database_give_the_same_model_and_leave_no_file(
    shop_folder, tmp_path, monkeypatch, method
):
    settings = {"method": method, "use_names": True, "past_labels": True}
    small = train_tiny(shop_folder, **settings)
    expected = small.predict(shop_folder, split="train")
    monkeypatch.setenv("RDL_PEMIX_CACHE", str(tmp_path))
    for name, value in {
        "mapped._MAPPED_FROM_BYTES": 1,
        "mapped._SLICE_BYTES": 500,
        "data.files._ROWS_AT_ONCE": 7,
        "context.engine._BLOCK_ROWS": 40,
        "context.positions._ROWS_AT_ONCE": 30,
        "data.text._ROWS_AT_ONCE": 11,
        "models.examples._CHUNK": 50,
    }.items():
        monkeypatch.setattr(f"rdl_pemix.{name}", value)

    large, prepared = train_tiny(shop_folder, **settings), prepare(shop_folder)

    pd.testing.assert_frame_equal(large.predict(shop_folder, split="train"), expected, atol=1e-5)
    assert large.result.test_rolling == pytest.approx(small.result.test_rolling)
    assert isinstance(prepared.graph("rdl").frames["orders"], frames.HostFrame)
    note = prepared.database.tables["orders"].column("note").buffers()[2]
    assert note.address in [pa.py_buffer(mapping).address for mapping in mapped._maps]
    assert not any(tmp_path.iterdir())
    (tmp_path / "file").touch()
    monkeypatch.setenv("RDL_PEMIX_CACHE", str(tmp_path / "file"))
    with pytest.raises(InputError, match="RDL_PEMIX_CACHE"):
        prepare(shop_folder)


@pytest.mark.parametrize("kind", KINDS)
def test_frames_that_stay_on_the_host_give_the_same_model(tmp_path, monkeypatch, kind):
    folder = shop_with(kind).write(tmp_path)
    whole = train_tiny(folder)
    monkeypatch.setattr(frames, "_has_room", lambda *_: False)
    assert_same_weights(train_tiny(folder), whole)


def test_frames_leave_half_of_a_gpu_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (70, 100))
    assert [frames._has_room(torch.device("cuda"), size) for size in (20, 21)] == [True, False]


def test_the_aggregates_of_all_chunks_take_one_pass_over_the_events(shop_folder, monkeypatch):
    train, passes, real = prepare(shop_folder).train, [], Examples._read_aggregates
    expected = train.history()
    monkeypatch.setattr("rdl_pemix.models.examples._CHUNK", 30)
    monkeypatch.setattr(Examples, "_read_aggregates", lambda some: passes.append(1) or real(some))
    chunks = list(train.only(slice(None)).chunks())
    np.testing.assert_array_equal(np.concatenate([c.history() for c in chunks]), expected)
    assert len(chunks) > 2 and len(passes) == 1
    np.testing.assert_array_equal(chunks[1][3:5].history(), expected[33:35])


def test_a_database_that_cannot_fit_is_refused_before_it_is_read(
    shop_folder, tmp_path, monkeypatch
):
    train_tiny(shop_folder, "constant").save(tmp_path / "model")
    monkeypatch.setattr(tables, "read_parquet", None)
    monkeypatch.setenv("RDL_PEMIX_MEMORY_GB", "0.01")
    with pytest.raises(InputError, match=r"is for the table orders. Leave out tables"):
        train_tiny(shop_folder)
    with pytest.raises(InputError, match="RDL_PEMIX_MEMORY_GB"):
        rdl_pemix.load(tmp_path / "model").predict(shop_folder)
    monkeypatch.setenv("RDL_PEMIX_MEMORY_GB", "16G")
    with pytest.raises(InputError, match=r"'16G'\. Set it to a number of gigabytes"):
        train_tiny(shop_folder)


@pytest.mark.parametrize(
    ("method", "remedy"),
    [("lightgbm", "tree_rows"), ("rdl", "max_steps"), ("rdl-pemix", "rdl-gmm")],
)
def test_a_fit_that_cannot_fit_is_refused_before_its_features(
    shop_folder, monkeypatch, method, remedy
):
    free = iter([2**40, 1000])  # for the tables, and then for the method
    monkeypatch.setattr(memory, "free_memory", free.__next__)
    monkeypatch.setattr(Examples, "_read_aggregates", None)
    with pytest.raises(InputError, match=f"The method {method} needs .* {remedy}"):
        train_tiny(shop_folder, method)


@pytest.mark.parametrize(
    ("controllers", "system", "limit", "held", "unlimited"),
    [
        ("4:memory", "cgroup", "memory.limit_in_bytes", "total_rss", 2**63 - 4096),
        ("0:", "cgroup2", "memory.max", "anon", "max"),
    ],
)
@pytest.mark.parametrize("root", ["", "/slurm"])
@pytest.mark.parametrize("limited", ["", "job", "job/step"])
def test_the_tightest_limit_above_this_process_counts(
    tmp_path, monkeypatch, controllers, system, limit, held, unlimited, root, limited
):
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{controllers}:{root}/job/step\n")
    mount = f"4 3 0:3 {root or '/'} {tmp_path} rw - {system} cgroup rw,memory\n"
    (tmp_path / "mountinfo").write_text(mount)
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    limits = {"": unlimited, "job": 2**41, "job/step": unlimited, "other": 1, limited: 2**40 + 5}
    for group, size in limits.items():
        (tmp_path / group / limit).write_text(f"{size}\n")
        (tmp_path / group / "memory.stat").write_text(f"file 7\n{held} {2**40}\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    assert memory.free_memory() == 5


def test_a_hub_and_a_column_of_ids_leave_a_batch_small(tmp_path):
    shop = make_shop().without_sql()
    orders = shop.tables["orders"] = pd.concat([shop.tables["orders"]] * 250, ignore_index=True)
    orders["id"] = orders.index
    orders["user"], orders["channel"] = 0, (orders.id // 2).astype(str)
    prepared = prepare(shop.write(tmp_path), column_types={"orders.channel": "categorical"})
    network, graph = untrained(prepared, "rdl"), prepared.graph("rdl")
    hub, late = torch.tensor([0]), torch.tensor([prepared.cut])

    block = graph.sampler.sample("users", hub, late, network.relations, (8, 8), True)

    assert max(edges.degrees.max() for edges in block.edges[0].values()) > 30_000
    assert len(graph.inputs(block)["orders"].frame) <= 8 + 8 * 8
    assert max(len(weight) for weight in network.parameters()) < 11_000


def test_a_large_database_frees_its_discarded_variants(shop_folder, monkeypatch):
    monkeypatch.setattr(tables, "_SMALL_ROWS", 0)
    database = prepare(shop_folder).database
    variant = tables.Database(database.tables, database.links)
    variant.memo.get("context", partial(Context, variant))
    discarded = weakref.ref(variant)
    del variant
    tables.Database(database.tables, database.links)
    assert discarded() is None
