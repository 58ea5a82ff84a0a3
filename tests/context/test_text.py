"""Compact text, against scikit-learn on whole texts."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import HashingVectorizer

from rdl_pemix.data import columns
from rdl_pemix.data.manifests import TableManifest
from rdl_pemix.data.tables import join_tables
from rdl_pemix.data.text import TextVectors
from rdl_pemix.settings import InputSettings

PIECES = ["the", "The", "a", "x_1", "ΟΔΟΣ", "İstanbul", "東京", "e\u0301te", "it's", "no-no", "🙂"]
PIECES += [" ", " ", "  ", "\n", "\t", "\xa0", "\u2003", "\0", ",", "."]


@pytest.mark.parametrize("dimensions", [1, 7, 128, 300, 40_000])
def test_vectors_equal_those_of_whole_texts(dimensions, monkeypatch):
    monkeypatch.setattr("rdl_pemix.data.text._TEXTS_AT_ONCE", 17)
    rng = np.random.default_rng(dimensions)
    draws = (rng.integers(len(PIECES), size=rng.integers(30)) for _ in range(100))
    texts = ["".join(PIECES[i] for i in draw) for draw in draws] + ["", "the " * 70_000, None]
    expected = HashingVectorizer(n_features=dimensions).transform(t or "" for t in texts).toarray()
    expected[-1] = np.nan
    rows = np.append(rng.permutation(len(texts)), [3, 3])
    found = np.empty((len(rows), dimensions), np.float32)

    TextVectors(pa.array(texts, pa.large_string()), None, dimensions).read(rows, found)

    np.testing.assert_allclose(found, expected[rows], rtol=1e-6)


@pytest.mark.parametrize("texts", [[], [None, None], ["", " "]])
def test_a_column_without_a_word(texts):
    found = np.ones((len(texts), 4), np.float32)
    TextVectors(pa.array(texts, pa.large_string()), None, 4).read(np.arange(len(texts)), found)
    np.testing.assert_array_equal(found[:, 0], [np.nan if t is None else 0 for t in texts])


def test_a_sample_of_a_long_column_gives_the_kinds_and_vocabularies_of_all(monkeypatch):
    rows = range(30_000)
    data = {
        "free": [f"one of many words {i}" for i in rows],
        "name": [f"n{i}" for i in rows],
        "sorted": [f"the class of number {i // 60}" for i in rows],
        "rare": [None if i % 40 else f"the class of number {i % 9000}" for i in rows],
        "late": ["the same few words" if i < 25_000 else f"some new words {i}" for i in rows],
    }
    table = join_tables({"t": pa.table(data)}, {"t": TableManifest()}).tables["t"]
    expected = columns.fit_columns(table, 0, {}, InputSettings(use_names=False))
    monkeypatch.setattr(columns, "_RUN_ROWS", 30)
    assert columns.fit_columns(table, 0, {}, InputSettings(use_names=False)) == expected
    assert [c.kind for c in expected] == ["text", "ignore", "categorical", "categorical", "text"]
