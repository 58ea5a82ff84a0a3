"""What a source holds is read whole and once, or listed as skipped."""

import bz2
import gzip
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rdl_pemix
from rdl_pemix import InputError
from rdl_pemix.data.sql import workspace
from tests.stores import csv_text, imported, sqlite_file, write_files


def skipped(result):
    return {entry["name"]: entry["what"] for entry in result.record["skipped"]}


def test_files_are_read_or_listed(tmp_path, cli):
    folder = write_files(tmp_path / "in")
    (folder / "a.csv.gz").write_bytes(gzip.compress(b"n\n1\n"))
    (folder / "b.tsv.bz2").write_bytes(bz2.compress(b"n\tm\n2\t3\n"))
    for name in ("c.txt", "README.txt", "d.xlsx"):
        (folder / name).write_text("n\n4\n")
    for part, (zip_, n) in enumerate([("01234", 5), ("99999", 6)]):
        (folder / f"e/zip={zip_}").mkdir(parents=True)
        pq.write_table(pa.table({"n": [n]}), folder / f"e/zip={zip_}/part-{part}.parquet")

    plain = imported(folder, tmp_path)
    assert plain.tables == {"a": {"n": [1]}, "b": {"n": [2], "m": [3]}}
    assert set(skipped(plain)) == {"c.txt", "README.txt", "d.xlsx", "e"}
    assert plain.told("c.txt", "--include") and not plain.told("README")
    assert plain.told("Linked to no other table", "a, b")

    out = tmp_path / "more"
    assert "d.xlsx" in cli("import", folder, "--out", out, "--include=c", "--include=e").stdout
    again = imported(folder, tmp_path, schema=out / "schema.yaml")
    assert again.tables["c"] == {"n": [4]}
    assert again.tables["e"] == {"n": [5, 6], "zip": ["01234", "99999"]}
    assert imported(folder / "e", tmp_path).tables == {"e": again.tables["e"]}

    (folder / "e/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta"):
        imported(folder / "e", tmp_path)


def test_numbered_files_are_one_table_only_if_their_columns_agree(tmp_path):
    folder = write_files(tmp_path / "in", part1={"n": [1]}, part2={"n": [2]})
    assert imported(folder, tmp_path).tables == {"in": {"n": [1, 2]}}
    assert len(imported(write_files(folder, part2={"m": [2]}), tmp_path).tables) == 2


@pytest.mark.parametrize("as_text", [True, False])
def test_a_file_for_each_year_is_one_table_and_is_filled_file_by_file(tmp_path, as_text):
    def year(first):
        sizes = [None if n % 10 == 0 else 5 for n in range(40)]
        if as_text:
            return csv_text(id=range(first, first + 40), size=[size or "" for size in sizes])
        return {"id": range(first, first + 40), "size": sizes}

    folder = write_files(tmp_path / "in", sales_2021=year(0), sales_2022=year(40))
    result = imported(folder, tmp_path)
    assert list(result.tables) == ["sales"] and result.told("sales (2 files")
    write_files(folder, sales_2023=year(80))
    schema = tmp_path / "out/schema.yaml"
    grown = imported(folder, tmp_path, schema=schema).tables["sales"]
    assert grown["id__original"] == list(range(120)) and len(grown) == 3

    rdl_pemix.impute(folder, tmp_path / "filled", schema=schema, columns=["sales.size"])
    for file in folder.iterdir():
        copy = (pd.read_csv if as_text else pd.read_parquet)(tmp_path / "filled" / file.name)
        assert copy["size"].tolist() == [5] * 40

    apart = imported(folder, tmp_path, {file.stem: {} for file in folder.iterdir()})
    assert len(apart.tables) == 3


def test_alike_files_keep_their_names_or_stay_apart(tmp_path):
    folder = write_files(
        tmp_path / "in",
        probe1="level\n3\n",
        probe2="level\n4\n",
        calls_east="id,to\n1,a\n",
        calls_west="id,to\n2,b\n",
        staff_2021="id,name\n1,Bo\n",
        staff_2022="id,name\n1,Bo\n2,Cy\n",
        towns="id,name\n7,Ulm\n",
    )
    result = imported(folder, tmp_path)
    assert set(result.tables) == {"probe", "calls", "staff_2021", "staff_2022", "towns"}
    assert result.tables["probe"] == {"level": [3, 4], "file": ["probe1", "probe2"]}
    assert result.told("staff_2021 and staff_2022", "repeat each other's id")
    assert imported(folder, tmp_path, schema=tmp_path / "out/schema.yaml").tables == result.tables


def test_other_names_are_read_where_nothing_else_is_a_table(tmp_path):
    (folder := write_files(tmp_path / "in")).joinpath("a.zip").touch()
    with pytest.raises(InputError, match=r"Passed over: a\.zip"):
        imported(folder, tmp_path)
    (folder / "a.asc").write_text('"n";"kind"\n1;"x"\n')
    assert imported(folder, tmp_path).tables == {"a": {"n": [1], "kind": ["x"]}}


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_a_view_is_read_when_asked_for(tmp_path, engine):
    script = """CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1), (2);
        CREATE VIEW v AS SELECT 10 * n AS m FROM t WHERE n > 1;"""
    if engine == "sqlite":
        sqlite_file(tmp_path / "a.db", script + "CREATE VIRTUAL TABLE search USING fts5(body);")
    else:
        with duckdb.connect(tmp_path / "a.db") as database:
            database.execute(script)
    plain = imported(tmp_path / "a.db", tmp_path)
    assert list(plain.tables) == ["t"] and skipped(plain)["v"] == "view"
    assert imported(tmp_path / "a.db", tmp_path, {"v": {}}).tables["v"] == {"m": [20]}


def test_quoting_and_long_cells(tmp_path):
    long = "word " * 1_000_000 + "\nend"
    folder = write_files(
        tmp_path / "in",
        mysql='a,b\n"a \\"big\\" box",\\N\n',
        windows='a,b\n"C:\\new\\",x\n',
        long=f'a,b\n"{long}",x\n',
    )
    (folder / "stray.tsv").write_text('a\tb\n"open\tx\nplain\ty\npipe 12"\tz\n')
    (folder / "quoted.tsv").write_text('a\tb\n"two\nlines"\tx\n')

    first = imported(folder, tmp_path)
    assert {name: table["a"] for name, table in first.tables.items()} == {
        "mysql": ['a "big" box'],
        "windows": ["C:\\new\\"],
        "long": [long],
        "stray": ['"open', "plain", 'pipe 12"'],
        "quoted": ["two\nlines"],
    }
    write_files(folder, merged='a,b\n"open,x\npipe 12",y\n')
    with pytest.raises(InputError, match=r"merged\.csv.*whole rows"):
        imported(folder, tmp_path)
    mended = imported(folder / "merged.csv", tmp_path, {"merged": {"quote": ""}})
    assert mended.tables["merged"]["a"] == ['"open', 'pipe 12"']


def test_wide_decimals_stay_exact(tmp_path):
    columns = {
        "wide": pa.array([Decimal(10**37 + 1)], pa.decimal128(38, 0)),
        "scaled": pa.array([Decimal(2**53 + 1)], pa.decimal128(38, 10)),
        "price": pa.array([Decimal(3)], pa.decimal128(38, 10)),
    }
    found = imported(write_files(tmp_path / "in", t=columns), tmp_path).tables["t"]
    assert repr(found) == repr({"wide": [str(10**37 + 1)], "scaled": [2**53 + 1], "price": [3.0]})


def test_many_cores_do_not_share_out_the_memory_limit(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "64")
    with workspace() as space:
        assert space.value("SELECT current_setting('threads')") <= 2
