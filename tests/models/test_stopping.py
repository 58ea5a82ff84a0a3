"""Epochs and networks that are left out, because validation says that they add nothing."""

import pytest

import rdl_pemix
from rdl_pemix.models.estimators import blend, rdl
from rdl_pemix.models.network.fitting import Fitting
from tests.shop import TINY, make_shop, train_tiny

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


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize(
    ("gain", "ensemble", "members"),
    [(0.001, None, 0), (0.01, None, 1), (0.03, None, 2), (0.1, None, 3), (0.01, 4, 4)],
)
def test_the_blend_trains_as_many_networks_as_its_trial_earns(
    shop_folder, monkeypatch, gain, ensemble, members, refit
):
    monkeypatch.setattr(blend.Blend, "_weigh", lambda *_: (0.5, gain))
    fits, run = [], Fitting.run
    monkeypatch.setattr(Fitting, "run", lambda *given: fits.append(1) or run(*given))
    settings = TINY | {"ensemble": ensemble, "refit": refit, "trial_steps": 3}
    model = rdl_pemix.train(shop_folder, "buys", settings=settings, final=False)
    assert model._estimator.get_state().get("network", {}).get("members", 0) == members
    assert len(fits) == max(members, 1)
    assert ("network" in model.result.weights) == bool(members)


@pytest.mark.parametrize(
    ("has_sql", "sizes", "settings", "is_tried"),
    [
        (True, range(10, 10_000), {}, False),
        (True, range(10, 10_000), {"channels": 8}, True),
        (True, range(10), {}, True),
        (False, range(10, 10_000), {}, True),
    ],
)
def test_a_forecast_of_middling_size_tries_no_network_unless_one_is_asked_for(
    tmp_path, monkeypatch, has_sql, sizes, settings, is_tried
):
    monkeypatch.setattr(blend, "_TREES_SUFFICE", sizes)
    monkeypatch.setattr(blend.Blend, "_weigh", lambda *_: (0.5, 0.01))
    shop = make_shop() if has_sql else make_shop().without_sql()
    model = rdl_pemix.train(shop.write(tmp_path), "buys", settings=settings, final=False)
    assert ("network" in model.result.weights) == is_tried
