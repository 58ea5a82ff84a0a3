"""No generated database changes in an observed cell, and a copy that would is never published.

RDL_PEMIX_TEST_DATABASES sets how many of each format are tried.
"""

import os
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.imputing.copies import duckdb_file, sqlite_file, table_files
from rdl_pemix.imputing.copies import table_files as parquet_files
from tests.imputing import generated

pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")

FORMATS = ["csv", "parquet", "sqlite", "duckdb"]
DATABASES = int(os.environ.get("RDL_PEMIX_TEST_DATABASES", 3))


def generate(form, seed, folder):
    (folder / "in").mkdir()
    source = getattr(generated, f"write_{form}")(np.random.default_rng(seed), folder / "in")
    return source, folder / (source.name if source.is_file() else "out")


@pytest.mark.parametrize("seed", range(DATABASES))
@pytest.mark.parametrize("form", FORMATS)
def test_a_copy_differs_from_its_source_in_its_fills_alone(form, seed, tmp_path):
    source, copy = generate(form, seed, tmp_path)
    record = rdl_pemix.impute(source, copy)

    read = getattr(generated, f"read_{form}")
    (schema, before), (copied_schema, after) = read(source), read(copy)
    assert copied_schema == schema
    fills = []
    for name, rows in before.items():
        for old, new in zip(rows, after[name], strict=True):
            changed = [column for column in old if repr(old[column]) != repr(new[column])]
            assert all(old[column] is None for column in changed), (old, new)
            fills += [(column, new) for column in changed]
    assert len(fills) == sum(column["filled"] for column in record["columns"]) > 0
    misses = [float(row["double"]) - 2 * int(row["base"]) for c, row in fills if c == "double"]
    assert not misses or np.median(np.abs(misses)) < 5  # another row's fill is off by about 60


def one_row_down(write):
    """The writer `write`, with each fill put in the row after its own."""

    def spoilt(*arguments):
        place = next(i for i, argument in enumerate(arguments) if isinstance(argument, dict))
        patches = {c: p.without(p.rows[-1:]) for c, p in arguments[place].items()}
        moved = {column: patch._replace(rows=patch.rows + 1) for column, patch in patches.items()}
        return write(*arguments[:place], moved, *arguments[place + 1 :])

    return spoilt


@pytest.mark.parametrize(
    ("form", "owner", "writer"),
    [
        ("csv", table_files, "write_text"),
        ("parquet", table_files, "write_parts"),
        ("sqlite", sqlite_file, "_fill"),
        ("duckdb", duckdb_file._Table, "fill"),
    ],
)
def test_a_copy_that_a_writer_spoils_is_not_published(form, owner, writer, tmp_path, monkeypatch):
    source, copy = generate(form, 0, tmp_path)
    monkeypatch.setattr(owner, writer, one_row_down(getattr(owner, writer)))
    with pytest.raises(InputError, match=r"Nothing was written.*observed cells of t\."):
        rdl_pemix.impute(source, copy)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_fills_in_each_others_rows_are_not_published(tmp_path, monkeypatch):
    source, copy = generate("parquet", 0, tmp_path)
    replaced = parquet_files.replaced
    monkeypatch.setattr(
        parquet_files, "replaced", lambda v, rows, new: replaced(v, rows[::-1], new)
    )
    with pytest.raises(InputError, match="do not read back as they were made"):
        rdl_pemix.impute(source, copy)
    assert not copy.exists()


def test_a_source_that_is_written_to_meanwhile_gives_no_copy(tmp_path, monkeypatch):
    source, copy = generate("sqlite", 0, tmp_path)
    write = sqlite_file.SqliteFile.write

    def after_an_edit(self, *arguments):
        with closing(sqlite3.connect(source)) as database, database:
            database.execute("UPDATE t SET base = -base WHERE base = 40")
        return write(self, *arguments)

    monkeypatch.setattr(sqlite_file.SqliteFile, "write", after_an_edit)
    with pytest.raises(InputError, match="changed meanwhile"):
        rdl_pemix.impute(source, copy)


@pytest.mark.parametrize("lists_its_files", [True, False])
def test_force_leaves_no_old_part_and_keeps_the_users_files(tmp_path, lists_its_files):
    rows = pd.DataFrame({"id": range(60), "amount": [None if i % 7 == 0 else i for i in range(60)]})
    out = tmp_path / "out"
    for export in ("a", "b"):
        source = tmp_path / export / "orders"
        for part in range(2):
            (source / f"batch={export}{part}").mkdir(parents=True)
            rows[30 * part :][:30].to_parquet(source / f"batch={export}{part}/part-0.parquet")
        rdl_pemix.impute(source, out, overwrite=True)
        (out / f"notes-{export}.csv").write_text("mine")
        if not lists_its_files:
            (out / "imputation.json").write_text("{}")
    assert sorted(path.name for path in (out / "orders").iterdir()) == ["batch=b0", "batch=b1"]
    assert (out / "notes-a.csv").read_text() == "mine"


def test_force_leaves_no_log_to_be_replayed_into_the_new_copy(tmp_path):
    source, copy = generate("sqlite", 1, tmp_path)
    copy.write_bytes(b"an earlier copy")
    (log := copy.with_name(f"{copy.name}-wal")).write_bytes(b"its log")
    rdl_pemix.impute(source, copy, overwrite=True)
    assert not log.exists()


def test_wholly_empty_rows_are_counted(tmp_path, cli):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n,\n3,\n4,8\n")
    said = cli("impute", tmp_path / "a.csv", "--out", tmp_path / "b.csv").stdout
    assert "a: 1 rows that are wholly empty stay so" in said
    assert (tmp_path / "b.csv").read_text().splitlines()[2] == ","


def test_a_word_that_may_mean_zero_is_filled_only_if_it_is_declared_a_null(tmp_path):
    cells = ["None", "1", "NA", "2", "2", "3"] * 10
    (source := tmp_path / "a.csv").write_text(
        "id,kids\n" + "".join(map("{},{}\n".format, range(60), cells))
    )
    declared = {"tables": {"a": {"columns": {"kids": {"nulls": ["None", "NA"]}}}}}
    for schema, left in (None, 10), (declared, 0):
        record = rdl_pemix.impute(source, tmp_path / "b.csv", schema=schema, overwrite=True)
        copy = (tmp_path / "b.csv").read_text()
        assert copy.count("None") == left == sum(row["rows"] for row in record["unknown"])
        assert "NA" not in copy


def test_a_page_replaces_no_table_and_force_no_file_among_the_draws(tmp_path):
    (source := tmp_path / "a.csv").write_text(text := "x,y\n1,2\n3,\n4,8\n")
    with pytest.raises(InputError, match="is not a page"):
        rdl_pemix.impute(source, tmp_path / "out", html=source, overwrite=True)
    rdl_pemix.impute(source, tmp_path / "out", draws=2)
    (tmp_path / "out/draws/1/pool.R").write_text("mine")
    rdl_pemix.impute(source, tmp_path / "out", overwrite=True)
    assert [path.name for path in (tmp_path / "out/draws").rglob("*")] == ["1", "pool.R"]
    assert source.read_text() == text
