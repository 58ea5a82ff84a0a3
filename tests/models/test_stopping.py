"""Epochs and networks that are left out, because validation says that they add nothing."""

import pytest

import rdl_pemix
from rdl_pemix.models.estimators import blend, rdl
from rdl_pemix.models.network.fitting import Fitting
from tests.shop import TINY, train_tiny
from tests.shop_tasks import shop_with

SCORES = [0.6, 0.5, 0.7, 0.7, 0.6, 0.9]


@pytest.fixture
def stoppable(monkeypatch):
    monkeypatch.setattr(rdl, "_LABELS_TO_STOP_BY", 1)


@pytest.fixture
def scripted(monkeypatch):
    scores, run = iter(SCORES), Fitting.run

    def with_those_scores(fitting, epochs, validate, *rest):
        return run(fitting, epochs, lambda _: next(scores), *rest)

    monkeypatch.setattr(Fitting, "run", with_those_scores)


@pytest.mark.parametrize(
    ("patience", "ran", "best"), [(1, 2, 1), (2, 5, 3), (3, 6, 6), (None, 6, 6)]
)
def test_a_network_stops_after_its_patience(shop_folder, stoppable, scripted, patience, ran, best):
    result = train_tiny(shop_folder, "rdl", epochs=6, patience=patience).result
    assert (result.val_by_epoch, result.best_epoch) == (SCORES[:ran], best)


def test_a_few_validation_labels_stop_nothing(shop_folder, scripted):
    assert train_tiny(shop_folder, "rdl", epochs=6, patience=1).result.val_by_epoch == SCORES


def test_nothing_stops_under_the_frozen_protocol(shop_folder, stoppable, scripted):
    model = train_tiny(shop_folder, "rdl", epochs=6, patience=1, protocol="frozen")
    assert model.result.val_by_epoch == SCORES


def test_a_network_that_stopped_does_not_go_on_from_its_checkpoint(
    shop_folder, tmp_path, monkeypatch, stoppable, scripted
):
    options = {"method": "rdl", "settings": TINY | {"epochs": 6, "patience": 1}}
    first = rdl_pemix.train(shop_folder, "buys", checkpoints=tmp_path, **options)
    monkeypatch.setattr(Fitting, "_epoch", None)
    again = rdl_pemix.train(shop_folder, "buys", checkpoints=tmp_path, **options)
    assert again.predict(shop_folder).equals(first.predict(shop_folder))


@pytest.mark.parametrize(
    ("method", "kind", "ensemble", "members"),
    [
        ("blend", None, None, 1),
        ("blend", None, 2, 2),
        ("blend", "regression", None, 3),
        ("rdl", None, None, 3),
    ],
)
def test_beside_trees_one_network_ranks(
    shop_folder, tmp_path, monkeypatch, stoppable, method, kind, ensemble, members
):
    monkeypatch.setattr(blend, "choose_share", lambda *_: 0.5)
    folder = shop_with(kind).write(tmp_path) if kind else shop_folder
    state = train_tiny(folder, method, ensemble=ensemble)._estimator.get_state()
    assert state.get("network", state)["members"] == members
