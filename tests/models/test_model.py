"""Training, predicting, saving and loading."""

import json

import numpy as np
import pandas as pd
import pytest
import relbench
import torch

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.data import laplacian
from rdl_pemix.models.network import network
from tests.shop import METHODS, make_shop, train_tiny


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_one_seed_gives_one_result(shop_folder, preset):
    state = torch.get_rng_state()
    first, again, other = (
        train_tiny(shop_folder, seed=seed, preset=preset, fanouts=(3, 2)).predict(shop_folder)
        for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("method", METHODS)
def test_a_column_with_nulls_is_learned_except_by_stock(tmp_path, method):
    shop = make_shop(users=300, nulls=0.1).without_sql()
    income = shop.tables["users"].income
    for labels in shop.labels.values():
        labels["label"] = (income[labels.user] > 0).to_numpy()
    shop.manifest["tables"] = {"users": {"pkey": "id"}}
    shop.tables["users"] = shop.tables["users"][["id", "income"]]

    result = train_tiny(shop.write(tmp_path), method, epochs=5, min_steps=20).result

    if method == "rdl-stock":
        assert (result.test_rolling, result.lost_columns) == (0.5, ["users.income"])
    else:
        assert result.test_rolling > 0.9


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_predictions_do_not_depend_on_the_batch(shop_folder, monkeypatch, preset):
    model = train_tiny(shop_folder, preset=preset, fanouts=(3, 2, 2), epochs=2)
    together = model.predict(shop_folder, split="val").label
    monkeypatch.setattr(network, "_PREDICTION_BATCH", 1)
    np.testing.assert_allclose(model.predict(shop_folder, split="val").label, together, atol=1e-5)


@pytest.mark.parametrize("task", ["customer-returns", "customer-spend"])
def test_scores_equal_relbenchs_evaluation_of_the_best_epoch(tmp_path, task):
    rdl_pemix.write_demo(tmp_path, customers=100)
    model = rdl_pemix.train(
        tmp_path, task, method="rdl-pemix", epochs=3, settings={"ensemble": 1}, final=False
    )
    result, theirs = model.result, relbench.load_dataset(tmp_path).load_task(task)

    for split, protocol, score in [
        ("val", "rolling", result.val),
        ("test", "frozen", result.test_frozen),
        ("test", "rolling", result.test_rolling),
    ]:
        predictions = model.predict(tmp_path, split=split, protocol=protocol).iloc[:, 2]
        (expected,) = theirs.evaluate(predictions, theirs.get_table(split, False)).values()
        assert score == pytest.approx(expected * getattr(theirs, "nmae_std", 1))
    assert result.val == (max if result.metric == "roc_auc" else min)(result.val_by_epoch)


@pytest.mark.parametrize(
    "method", [*METHODS, "lightgbm", "constant", rdl_pemix.RDL(backbone="attention")]
)
def test_a_saved_model_predicts_the_same_without_solving(
    shop_folder, tmp_path, monkeypatch, method
):
    model = train_tiny(shop_folder, method)
    model.save(tmp_path / "model")
    monkeypatch.delattr(laplacian, "_solve_positions")

    loaded = rdl_pemix.load(tmp_path / "model")

    assert sorted(file.suffix for file in (tmp_path / "model").iterdir()) == [
        ".json",
        ".safetensors",
    ]
    assert loaded.result == model.result
    pd.testing.assert_frame_equal(loaded.predict(shop_folder), model.predict(shop_folder))


def test_changed_data_under_the_same_path_is_read_afresh(tmp_path, shop):
    first = train_tiny(shop.write(tmp_path)).predict(tmp_path)
    train_tiny(make_shop(seed=1, orders=300).write(tmp_path))
    assert train_tiny(shop.write(tmp_path)).predict(tmp_path).equals(first)


def edit_json(folder, **changes):
    file = folder / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit_json(f, format_version=99), "model format 99"),
        (lambda f: edit_json(f, method="rdl"), "do not belong"),
        (lambda f: edit_json(f, output=None), r"model\.json: output"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut short"), "not a whole model"),
        (lambda f: (f / "model.json").unlink(), "not a whole model"),
    ],
)
def test_a_damaged_model_is_refused(shop_folder, tmp_path, damage, message):
    train_tiny(shop_folder).save(tmp_path)
    damage(tmp_path)
    with pytest.raises(InputError, match=message):
        rdl_pemix.load(tmp_path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.tables["orders"].pop("amount"), "no column 'amount'"),
        (lambda s: s.manifest["tables"].pop("orders"), "no table 'orders'"),
        (lambda s: s.manifest["tables"]["orders"].pop("time_col"), "had a time column"),
        (lambda s: s.manifest["tables"]["orders"]["fkeys"].pop("user"), r"key orders\.user"),
        (lambda s: s.task.update(task_type="regression"), "The model predicts"),
    ],
)
def test_a_database_of_another_shape_is_refused(shop_folder, tmp_path, shop, edit, message):
    edit(shop)
    with pytest.raises(InputError, match=message):
        train_tiny(shop_folder).predict(shop.write(tmp_path), split="val")


def test_text_goes_through_a_sentence_transformers_model(shop_folder, tmp_path, shop):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.models import BoW

    library.SentenceTransformer(modules=[BoW(["word1", "word2", "word3"])]).save(
        str(tmp_path / "t")
    )
    train_tiny(shop_folder, text_model=str(tmp_path / "t")).save(tmp_path / "model")
    model = rdl_pemix.load(tmp_path / "model")

    def predictions(note):
        shop.tables["orders"]["note"] = note
        return model.predict(shop.write(tmp_path / "db")).label

    assert predictions("word1 word8").equals(predictions("word1 word9"))
    assert not predictions("word1").equals(predictions("word2"))


def test_the_default_preset_reaches_its_level_on_rel_f1(real_data):
    folder = real_data / "relational" / "rel-f1"
    result = rdl_pemix.train(
        folder, "driver-top3", method="rdl-pemix", epochs=3, settings={"ensemble": 1}, final=False
    ).result
    assert result.val > 0.87
    assert result.position_share["test"] > 0.85
