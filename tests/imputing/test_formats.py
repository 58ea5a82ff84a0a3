"""A source comes back in its own format, with nothing changed but its NULLs."""

import datetime as dt
import decimal
import gzip
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rdl_pemix
from rdl_pemix import DataWarning, InputError

ROWS = 120
IDS = np.random.default_rng(0).permutation(ROWS) * 7 + 1000
WEIGHTS = np.random.default_rng(1).integers(100, 9000, ROWS)
LOST = np.arange(ROWS) % 6 == 3
ZIPS = np.where(WEIGHTS > 4000, "02134", "00501")


def parcels():
    """Rows in no order, whose price in cents is three times their weight."""
    for i, (key, weight, code, lost) in enumerate(
        zip(IDS.tolist(), WEIGHTS.tolist(), ZIPS.tolist(), LOST, strict=True)
    ):
        yield key, weight, None if lost else 3 * weight / 100, None if i % 10 == 0 else code


def assert_filled(rows):
    keys, weights, prices, zips = map(np.array, zip(*rows, strict=True))
    assert np.array_equal(keys, IDS) and np.array_equal(weights, WEIGHTS)
    known = 0.03 * WEIGHTS[~LOST]
    assert prices.astype(float) == pytest.approx(
        (0.03 * WEIGHTS).clip(known.min(), known.max()), abs=0.011
    )
    assert set(zips) == set(ZIPS) and (zips == ZIPS).mean() > 0.97


def test_a_csv_file_changes_in_its_null_cells_alone(tmp_path):
    lines = ["Parcels of März\r\n", "parcel_id;weight;price;zip;note\r\n"]
    for key, weight, price, code in parcels():
        cost = "NA" if price is None else f"{price:.2f} €".replace(".", ",")
        note = f'"=a;""{key}""\r\nb"' if key % 2 else f" ü{key} "
        lines += [f"{key};{weight};{cost};{code or ''};{note}\r\n"] + ["\r\n"] * int(key == IDS[5])
    (tmp_path / "in").mkdir()
    source = tmp_path / "in/parcels.csv.gz"
    source.write_bytes(stored := gzip.compress("".join(lines).encode("cp1252")))
    rdl_pemix.impute(tmp_path / "in", tmp_path / "out", encoding="cp1252")

    text = gzip.decompress((tmp_path / "out/parcels.csv.gz").read_bytes()).decode("cp1252")
    before, after = "".join(lines).split(";"), text.split(";")
    assert {old for old, new in zip(before, after, strict=True) if old != new} == {"", "NA"}
    found = pd.read_csv(
        tmp_path / "out/parcels.csv.gz", sep=";", skiprows=1, encoding="cp1252", dtype={"zip": str}
    )
    assert found.price.str.fullmatch(r"\d+,\d\d €").all() and source.read_bytes() == stored
    found["price"] = found.price.str[:-2].str.replace(",", ".")
    assert_filled(found.iloc[:, :4].itertuples(index=False))
    with pytest.warns(DataWarning):
        assert not rdl_pemix.import_database(tmp_path / "out", tmp_path / "db", encoding="cp1252")[
            "skipped"
        ]
    assert (tmp_path / "db/imputation.json").exists()  # which makes training refuse it


def test_parquet_parts_keep_their_types(tmp_path):
    keys, weights, prices, zips = zip(*parcels(), strict=True)
    cents = [None if price is None else decimal.Decimal(f"{price:.2f}") for price in prices]
    table = pa.table(
        {
            "id": pa.array(keys, pa.int32()),
            "weight": pa.array(weights, pa.uint16()),
            "price": pa.array(cents, pa.decimal128(7, 2)),
            "zip": pa.array(zips).dictionary_encode(),
            "opens": pa.array([dt.time(i % 3 + 8) for i in range(ROWS)], mask=LOST),
            "photo": [bytes([i]) for i in range(ROWS)],
        },
        metadata={"owner": "post"},
    )
    (tmp_path / "parcels").mkdir()
    for i in range(2):
        pq.write_table(
            table.slice(70 * i, 70), tmp_path / f"parcels/part-{i}.parquet", compression="zstd"
        )
    rdl_pemix.impute(tmp_path / "parcels", tmp_path / "out")

    found = pq.read_table(tmp_path / "out/parcels")
    assert found.schema.equals(pq.read_table(tmp_path / "parcels").schema, check_metadata=True)
    assert found["photo"].equals(table["photo"]) and set(found["opens"].to_pylist()) == {
        dt.time(h) for h in (8, 9, 10)
    }
    assert_filled(zip(*found.select(range(4)).to_pydict().values(), strict=True))


@pytest.mark.parametrize("ending", ["", "WITHOUT ROWID"])
def test_sqlite_keeps_its_schema_and_fires_no_trigger(tmp_path, ending):
    source, out = tmp_path / "post.db", tmp_path / "filled.db"
    with closing(sqlite3.connect(source)) as database, database:
        database.executescript(f"""
            CREATE TABLE "par""cels" (id INT PRIMARY KEY, weight INT, price REAL, zip TEXT,
                place INT, vat REAL AS (price / 5),
                fee INT CHECK (fee IS NULL OR place > 0)) {ending};
            CREATE INDEX by_zip ON "par""cels" (zip);
            CREATE TRIGGER spoil AFTER UPDATE ON "par""cels"
            BEGIN UPDATE "par""cels" SET weight = 0; END;
        """)  # fmt: skip
        rows = [(*row, i, i % 3 if i % 7 else None) for i, row in enumerate(parcels())]
        database.executemany('INSERT INTO "par""cels" VALUES (?, ?, ?, ?, ?, ?)', rows)
    stored = source.read_bytes()
    with pytest.warns(DataWarning, match="fee refused 1 fills"):
        record = rdl_pemix.impute(source, out)

    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(out)) as new:
        query = "SELECT sql FROM sqlite_master ORDER BY name"
        assert new.execute(query).fetchall() == old.execute(query).fetchall()
        assert_filled(new.execute('SELECT id, weight, price, zip FROM "par""cels" ORDER BY place'))
    assert source.read_bytes() == stored and [row["column"] for row in record["skipped"]] == ["vat"]
    assert (
        len(pd.read_parquet(tmp_path / 'filled.db.imputation/uncertainty/par"cels.parquet')) == 49
    )


def test_duckdb_keeps_its_keys_types_and_order(tmp_path):
    source, out = tmp_path / "mail.duckdb", tmp_path / "filled.duckdb"
    with duckdb.connect(source) as database:
        database.execute("""
            CREATE SCHEMA post; CREATE TYPE area AS ENUM ('02134', '00501');
            CREATE TABLE post.parcels (id INT PRIMARY KEY, weight SMALLINT, price DECIMAL(7, 2),
                zip area, vat DOUBLE AS (price / 5),
                fee INT CHECK (fee IS NULL OR weight % 10 > 0));
            CREATE TABLE post.scans (parcel INT REFERENCES post.parcels (id), depot TEXT);
            CREATE INDEX by_depot ON post.scans (depot);
        """)  # fmt: skip
        rows = [(*row, row[0] % 3 if row[1] % 5 else None) for row in parcels()]
        database.executemany("INSERT INTO post.parcels VALUES (?, ?, ?, ?, ?)", rows)
        database.execute(
            "INSERT INTO post.scans SELECT id, [NULL, 'a', 'a', 'b'][id % 4 + 1] FROM post.parcels"
        )
    stored = source.read_bytes()
    with pytest.warns(DataWarning, match=f"fee refused {(WEIGHTS % 10 == 0).sum()} fills"):
        rdl_pemix.impute(source, out, draws=1)

    with duckdb.connect(source, True) as old, duckdb.connect(out, True) as new:
        query = "SELECT sql FROM duckdb_tables() UNION SELECT sql FROM duckdb_indexes() ORDER BY 1"
        assert new.sql(query).fetchall() == old.sql(query).fetchall()
        assert_filled(new.sql("SELECT id, weight, price, zip FROM post.parcels").fetchall())
        keys, depots = zip(*new.sql("FROM post.scans").fetchall(), strict=True)
    assert list(keys) == IDS.tolist() and None not in depots and source.read_bytes() == stored
    assert (tmp_path / "filled.duckdb.imputation/draws/1/filled.duckdb").is_file()


def test_a_source_is_never_its_own_output(tmp_path):
    (source := tmp_path / "a.csv").write_text("x,y\n1,2\n3,\n")
    for out, said in (
        (source, "overlaps"),
        (tmp_path, "not a folder with"),
        (tmp_path / "b.parquet", "cannot end in"),
    ):
        with pytest.raises(InputError, match=said):
            rdl_pemix.impute(source, out, overwrite=True)
    assert [file.name for file in tmp_path.iterdir()] == ["a.csv"]
