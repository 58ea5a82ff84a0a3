"""Reading with text on disk, against Arrow's own reader."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rdl_pemix.data.files import read_parquet, size_in_memory

ROWS = range(5000)
COLUMNS = {
    "numbers": pa.array(ROWS),
    "a.b": pa.array([None if i % 3 else "é" * (i % 50) for i in ROWS]),
    "nulls": pa.nulls(len(ROWS), pa.string()),
    "late": pa.array([None if i < 2000 else f"{i:0100}" for i in ROWS]),
    "repeated": pa.array(["ab"[i % 2] * 1000 for i in ROWS]),
    "coded": pa.array([f"{i % 900:0100}" for i in ROWS]).dictionary_encode(),
    "tags": pa.array([["one", "two"] * 25 for _ in ROWS]),
}


@pytest.mark.parametrize("rows", [0, 1, 5000])
def test_text_on_disk_has_the_same_cells(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("rdl_pemix.mapped._MAPPED_FROM_BYTES", 1)
    monkeypatch.setattr("rdl_pemix.data.files._ROWS_AT_ONCE", 700)
    pq.write_table(pa.table(COLUMNS)[:rows], file := tmp_path / "t.parquet", row_group_size=1500)
    found = read_parquet(file, text_on_disk=True)
    assert list(found.to_pydict().items()) == list(pq.read_table(file).to_pydict().items())


@pytest.mark.parametrize("name", COLUMNS)
def test_the_estimate_is_near_the_size_of_what_is_read(tmp_path, name):
    pq.write_table(pa.table({name: COLUMNS[name]}), file := tmp_path / "t.parquet")
    rows, size = size_in_memory(file)
    assert rows == len(ROWS) and size == pytest.approx(pq.read_table(file).nbytes, rel=0.25)
