"""What a long or large run relies on: checkpoints, several processes, mapped files, and hubs."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
from torch_frame import stype

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.context import mapped
from rdl_pemix.relational.network import fitting
from tests.shop import TINY, make_shop, prepare, train_tiny, untrained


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
    weights = (model._method.networks.state_dict() for model in (first, second))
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

    resumed, whole = rdl_pemix.load(tmp_path / "model"), train_tiny(shop_folder, epochs=12)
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
            options = {"settings": settings | changes, "checkpoints": tmp_path}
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

    alone, shared = train_tiny(folder, **settings), rdl_pemix.load(tmp_path / "model")
    assert json.loads(printed)["val"] == shared.result.val
    np.testing.assert_allclose(shared.predict(folder).label, alone.predict(folder).label, atol=1e-4)
    assert alone.predict(folder).label.std() > 1e-2
    torch.manual_seed(0)
    start = untrained(prepare(folder, **settings), "rdl-pemix")
    weights = [
        network.rows.table_model("orders").decoder[2].weight
        for network in (start, alone._method.networks[0], shared._method.networks[0])
    ]
    assert (weights[1] - weights[0]).abs().mean() > 20 * (weights[1] - weights[2]).abs().mean()


def test_mapped_features_give_the_same_model_and_leave_no_file(shop_folder, tmp_path, monkeypatch):
    in_memory, made = train_tiny(shop_folder, "rdl"), []
    monkeypatch.setattr(mapped, "_MAPPED_FROM_BYTES", 1)
    monkeypatch.setattr(np.memmap, "__init__", lambda array, *_, **__: made.append(array))
    monkeypatch.setenv("RDL_PEMIX_CACHE", str(tmp_path))

    text = prepare(shop_folder).graph("rdl").frames["orders"].feat_dict[stype.embedding].values

    assert text.data_ptr() in [array.ctypes.data for array in made]
    assert_same_weights(train_tiny(shop_folder, "rdl"), in_memory)
    assert not any(tmp_path.iterdir())
    (tmp_path / "file").touch()
    monkeypatch.setenv("RDL_PEMIX_CACHE", str(tmp_path / "file"))
    with pytest.raises(InputError, match="RDL_PEMIX_CACHE"):
        prepare(shop_folder).graph("rdl")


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
