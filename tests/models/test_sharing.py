"""A saved model names no person, and predicts and explains as if it did."""

import numpy as np
import pandas as pd
import pytest

import rdl_pemix
from tests.shop import TINY, VAL, make_shop, train_tiny
from tests.shop_tasks import shop_with

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
MARK = "zq"  # in every personal value


def with_people(shop):
    """Ids, a parent's and a grandparent's values, tags, and couriers who have no table."""
    users, orders, products = (shop.tables[name] for name in ("users", "orders", "products"))
    letters = "abcdefghijklmnopqrstuvwxyz"
    users["id__original"] = [f"{MARK}{i}@mail.example" for i in users.id]
    products["id__original"] = [f"{MARK}-seller-{i}" for i in products.id]
    users["a"] = [[f"{MARK}friend{letters[i // 2]}", "vip"] for i in users.id]
    users["b"] = [f"{MARK}{letters[i // 2]}" for i in users.id]
    users["phone"] = np.random.default_rng(0).integers(2 * 10**9, 9 * 10**9, len(users))
    orders["c"] = orders.user.map(lambda i: f"{MARK}{letters[int(i) // 3]}", na_action="ignore")
    orders["d"] = [f"Ann {MARK.upper()}{MARK}{letters[i % 4]}" for i in orders.id]
    orders["e"] = [f"{MARK}{letters[i % 26]}" for i in orders.id]
    return shop


def stored_bytes(*folders):
    return b"".join(f.read_bytes() for d in folders for f in d.rglob("*") if f.is_file())


def assert_names_no_one(folder):
    """Random bytes of weights may spell the mark, but not with what surrounds it here."""
    assert MARK not in (folder / "model.json").read_text()
    for text in (f"{MARK}1@mail", f"{MARK}-seller", f"{MARK}friend"):
        assert text.encode() not in stored_bytes(folder)


@pytest.mark.parametrize(
    ("kind", "method", "settings"),
    [
        ("regression", "blend", {}),
        ("recommendation", "rdl-pemix", {"past_labels": True}),
        ("recommendation", "constant", {}),
    ],
)
def test_a_saved_model_names_no_one_and_reproduces_its_score(tmp_path, kind, method, settings):
    shop = with_people(shop_with(kind))
    folder = shop.write(tmp_path / "shop")
    model = train_tiny(folder, method, **settings)
    model.save(tmp_path / "model")

    assert_names_no_one(tmp_path / "model")
    text = (tmp_path / "model/model.json").read_text()
    assert not any(str(phone) in text for phone in shop.tables["users"].phone)
    assert '"card"' in text
    loaded = rdl_pemix.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(folder), model.predict(folder), check_exact=True)
    # That score was computed before anything was concealed.
    score = loaded.evaluate(folder, split="test").to_dict()["score"]
    assert score == pytest.approx(model.result.test_rolling, abs=1e-9)


def test_checkpoints_and_stored_runs_name_no_one(tmp_path):
    folder = with_people(make_shop()).write(tmp_path / "shop")
    rdl_pemix.train(folder, "buys", method="rdl-pemix", settings=TINY, checkpoints=tmp_path / "a")
    rdl_pemix.compare(folder, "buys", methods=["lightgbm"], seeds=1, out=tmp_path / "b")
    stored = stored_bytes(tmp_path / "a", tmp_path / "b")
    assert list((tmp_path / "a").rglob("*.pt"))
    assert not any(text.encode() in stored for text in ("@mail", "-seller", f"{MARK}friend"))


def test_people_as_classes_are_concealed_and_still_predicted_by_name(tmp_path):
    shop = shop_with("fill-class")
    orders = shop.tables["orders"]
    orders["paid"] = np.where(orders.amount > 15, f"{MARK}1@mail.example", f"{MARK}2@mail.example")
    orders.loc[orders.amount.isna(), "paid"] = f"{MARK}3@mail.example"
    folder = shop.write(tmp_path / "shop")
    train_tiny(folder, "lightgbm", leaf_rows=3, tree_features=1).save(tmp_path / "model")

    assert_names_no_one(tmp_path / "model")
    table = rdl_pemix.load(tmp_path / "model").predict(folder, split="test", label=True)
    assert table.paid_true.str.startswith(MARK).all()
    assert (table.paid == table.paid_true).mean() > 0.9


class ByName:
    def fit(self, train, val, seed):
        pass

    def predict(self, examples):
        return examples.features()[f"users.b = {MARK}a"].fillna(0)


def test_a_loaded_model_gives_features_and_reasons_their_names(tmp_path):
    shop = with_people(make_shop())
    shop.tables["users"].loc[:5, "b"] = f"{MARK}a"
    shop.tables["users"] = shop.tables["users"][["id", "joined", "region", "inviter", "b"]]
    shop.tables["users"].loc[6:15, "b"] = "Ann Lee"
    folder = shop.write(tmp_path / "shop")
    train_tiny(folder, ByName, window_reach=0, fanouts=[1]).save(tmp_path / "model")

    assert_names_no_one(tmp_path / "model")
    loaded = rdl_pemix.load(tmp_path / "model", method=ByName)
    table = loaded.predict(folder, at=VAL)
    assert table.label.tolist() == (table.user <= 5).tolist()
    (fact,) = loaded.explain(folder, entity=0).reasons().fact
    assert fact == f"b is '{MARK}a' (as for 15%)"
