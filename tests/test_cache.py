"""What is kept between commands is never stale, never too much, and never needed."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rdl_pemix
from rdl_pemix import cache
from rdl_pemix.data import laplacian, text
from rdl_pemix.models.examples import Examples
from tests.shop import make_shop, train_tiny


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RDL_PEMIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("RDL_PEMIX_CACHE_GB")
    monkeypatch.setattr(cache, "_WORTH_SECONDS", 0)
    return tmp_path / "cache/prepared"


def is_computed(key, size=1000):
    calls = []
    found = cache.cached_array(
        "ones", lambda: [key], (size, 1), lambda: calls.append(1) or np.ones((size, 1), np.float16)
    )
    assert found.shape == (size, 1) and found.flags.writeable and (found == 1).all()
    return bool(calls)


@pytest.mark.parametrize("method", ["blend", "rdl-pemix"])
def test_a_second_run_prepares_nothing_and_gives_the_same(shop_folder, monkeypatch, method):
    first = train_tiny(shop_folder, method).predict(shop_folder, split="test")
    with monkeypatch.context() as patch:
        patch.setattr(Examples, "_season_and_lags", None)  # the last step of the aggregates
        patch.setattr(text, "_word_codes", lambda *_: 1 / 0)
        patch.setattr(laplacian, "_solve_positions", None)
        again = train_tiny(shop_folder, method)
    assert again.predict(shop_folder, split="test").equals(first)


def changed_shops():
    for table, column, value in [
        ("orders", "amount", 7.0),
        ("orders", "note", "quite other words than before"),
        ("orders", "user", 3),
        ("orders", "placed", pd.Timestamp("2020-01-20")),
    ]:
        shop = make_shop()
        shop.tables[table].loc[::3, column] = value
        yield shop, {}
    shop = make_shop()
    shop.labels["train"]["label"] = shop.labels["train"].label.to_numpy()[::-1]
    yield shop, {"past_labels": True}
    for settings in (
        {"past_labels": True},
        {"fill": "carry", "outage_share": 0.5},
        {"fill": "context", "outage_share": 0.5},
        {"fill": "context", "outage_share": 0.5, "fill_rank": 0},
        {"task_features": True},
        {"protocol": "frozen"},
        {"text_dimensions": 5},
        {"positions": 2},
    ):
        yield make_shop(), settings


def test_other_data_or_settings_get_their_own_results(shop_folder, tmp_path, monkeypatch):
    train_tiny(shop_folder)
    for number, (shop, settings) in enumerate(changed_shops()):
        dataset = shop.write(tmp_path / str(number))
        found = train_tiny(dataset, **settings).predict(dataset, split="test")
        with monkeypatch.context() as patch:
            patch.setenv("RDL_PEMIX_CACHE_GB", "0")
            expected = train_tiny(dataset, **settings).predict(dataset, split="test")
        assert found.equals(expected), number


def test_content_that_differs_has_another_digest():
    words = pa.array(["a", "b", "a"])
    contents = [
        ["ab", "c"],
        ["a", "bc"],
        [np.zeros((2, 3))],
        [np.zeros((3, 2))],
        [np.zeros((3, 2), np.int64)],
        [words[:2]],
        [words[1:]],
        [pa.array(["ab", ""])],
        [pa.array(["ab", None])],
        [words.dictionary_encode()],
        [pa.array(["c", "d", "c"]).dictionary_encode()],
    ]
    assert len(set(map(cache.digest, contents))) == len(contents)


def test_other_code_computes_again(monkeypatch):
    assert [is_computed("a"), is_computed("a")] == [True, False]
    monkeypatch.setattr(cache, "_code", lambda: "a later release")
    assert [is_computed("b"), is_computed("b")] == [True, True]  # the process has mixed code
    monkeypatch.setattr(cache, "_IMPORTED_CODE", "a later release")
    assert [is_computed("a"), is_computed("a")] == [True, False]


def test_a_text_models_vectors_are_kept_until_the_model_changes(monkeypatch):
    texts, encoded = pa.array(["a b c d", None], pa.large_string()), []

    def vectors(limit):
        def encode(_, given):
            encoded.extend(given)
            return np.array([[min(len(t), limit), 1] for t in given], np.float32)

        text._probed.cache_clear()
        monkeypatch.setattr(text, "_encode", encode)
        text.TextVectors(texts, "mine", 2).read(np.arange(2), out := np.empty((2, 2)))
        return out

    for limit in 100, 100, 200:
        np.testing.assert_array_equal(vectors(limit), [[7, 1], [np.nan, np.nan]])
    assert encoded.count("a b c d") == 2


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    for age, key in enumerate("abc"):
        is_computed(key, 100_000)
        os.utime(max(folder.iterdir(), key=os.path.getmtime), (age, age))
    (folder / "mine.arrow").touch()
    monkeypatch.setenv("RDL_PEMIX_CACHE_GB", str(700_000 / 2**30))

    assert [is_computed(key, 100_000) for key in "adacb"] == [False, True, False, False, True]
    assert is_computed("larger than all room", 400_000)
    assert 600_000 < sum(file.stat().st_size for file in folder.iterdir()) <= 700_000
    assert (folder / "mine.arrow").exists()


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_damaged_entry_is_made_again(folder, share):
    is_computed("a")
    (file,) = folder.iterdir()
    os.truncate(file, int(share * file.stat().st_size))
    assert [is_computed("a"), is_computed("a")] == [True, False]


def test_an_entry_with_changed_bytes_is_made_again(folder):
    is_computed("a", 10_000)
    with next(folder.iterdir()).open("r+b") as file:
        file.seek(8192)
        file.write(bytes(4096))
    assert is_computed("a", 10_000)


def test_a_cache_that_is_off_or_cannot_be_written_costs_only_time(folder, monkeypatch):
    monkeypatch.setenv("RDL_PEMIX_CACHE_GB", "0")
    assert is_computed("a") and is_computed("a") and not folder.parent.exists()
    monkeypatch.setenv("RDL_PEMIX_CACHE_GB", "-1")
    with pytest.raises(rdl_pemix.InputError, match="RDL_PEMIX_CACHE_GB"):
        is_computed("a")
    monkeypatch.delenv("RDL_PEMIX_CACHE_GB")
    folder.parent.touch()
    assert is_computed("a") and is_computed("a")
