"""Against a real server on loopback."""

import datetime as dt
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import rdl_pemix
from tests.stores import STORE_SQL, assert_is_the_store, imported

psycopg = pytest.importorskip("psycopg")
pytestmark = pytest.mark.filterwarnings("ignore::rdl_pemix.DataWarning")
PASSWORD = "s3cr3tword"


@pytest.fixture(scope="module")
def server(unavailable):
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not initdb:
        unavailable("no Postgres server programs")
    user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        (Path(folder) / "password").write_text(PASSWORD)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "ann", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N")
        settings = f"-h 127.0.0.1 -p {port} -k {folder} -c timezone=Asia/Tokyo -c datestyle=German"
        run("pg_ctl", "start", "-l", "log", "-o", settings)
        try:
            yield f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def database(server, name, script):
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    with psycopg.connect(f"{server}/{name}") as connection:
        connection.execute(script)
    return f"{server}/{name}"


def test_declared_keys_are_read_and_the_password_reaches_no_output(server, cli, tmp_path):
    url = database(server, "store", STORE_SQL)
    printed = cli("import", url, "--out", tmp_path / "out").output
    printed += cli("audit", url, "--json", "--html", tmp_path / "audit.html").output

    assert_is_the_store(tmp_path / "out")
    assert '"name": "store"' in printed and PASSWORD not in printed
    assert not any(PASSWORD.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_types_schemas_and_partitions(server, tmp_path):
    script = r"""
        CREATE SCHEMA shop;
        CREATE TABLE shop."Odd %s" (
            id NUMERIC(20) PRIMARY KEY, created TIMESTAMPTZ, until DATE, amount NUMERIC, rate REAL,
            paid BOOLEAN, waited INTERVAL, opens TIME, tags TEXT[], note TEXT,
            extra JSONB, photo BYTEA
        ) PARTITION BY HASH (id);
        CREATE TABLE shop.part PARTITION OF shop."Odd %s" FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO shop."Odd %s" VALUES (
            9007199254740993, '2020-01-02 09:00+09', 'infinity', 1.234, 'NaN',
            true, '1 hour', '00:01', '{"a,b",c}', E'one\r\n"two"', '{"k": 1}', '\xff');
        CREATE TABLE logs (odd NUMERIC(20) REFERENCES shop."Odd %s");
        INSERT INTO logs VALUES (9007199254740993), (NULL);
    """
    record = rdl_pemix.import_database(database(server, "types", script), tmp_path)

    assert list(record["tables"]) == ["logs", "shop.Odd %s"]
    assert pq.read_table(tmp_path / "db/shop.Odd %s.parquet").to_pylist() == [
        {
            "id": 0,
            "created": dt.datetime(2020, 1, 2),
            "until": None,
            "amount": 1.234,
            "rate": None,
            "paid": True,
            "waited": 3600,
            "opens": 60,
            "tags": ["a,b", "c"],
            "note": 'one\r\n"two"',
            "extra": '{"k": 1}',
            "id__original": 9007199254740993,
        }
    ]
    assert pq.read_table(tmp_path / "db/logs.parquet").to_pydict()["odd"] == [0, None]


def test_domains_long_rows_inheritance_and_views(server, tmp_path):
    script = """
        CREATE DOMAIN amount AS numeric(8, 2); CREATE DOMAIN price AS amount;
        CREATE DOMAIN moment AS timestamptz;
        CREATE TABLE sales (total price, paid moment, note text);
        CREATE TABLE sales_2020 () INHERITS (sales);
        CREATE TABLE gifts (wrapped bool) INHERITS (sales);
        INSERT INTO sales VALUES (1.25, '0001-01-01 00:00+09', repeat('x', 5000000));
        INSERT INTO sales_2020 VALUES (2.5, '2020-01-01 09:00+09');
        INSERT INTO gifts VALUES (4);
        CREATE VIEW v AS SELECT count(*) AS n FROM sales;
        CREATE MATERIALIZED VIEW m AS SELECT 7 AS n;
    """
    url = database(server, "heirs", script)
    result = imported(url, tmp_path, {"sales": {"time": None}}, include=["m"])
    assert result.tables["sales"] == {
        "total": [1.25, 2.5],
        "paid": [None, dt.datetime(2020, 1, 1)],
        "note": ["x" * 5_000_000, None],
    }
    assert result.tables["gifts"]["total"] == [4] and result.tables["m"] == {"n": [7]}
    assert len(result.tables) == 3 and result.told("v (view)")

    apart = imported(url, tmp_path, {"sales_2020": {}}, include=["v"]).tables
    assert (apart["sales"]["total"], apart["sales_2020"]["total"]) == ([1.25], [2.5])
    assert apart["v"] == {"n": [3]}


def test_what_a_role_may_not_see_is_named(server, tmp_path):
    script = """
        CREATE TABLE orders AS SELECT generate_series(1, 5) AS n; CREATE TABLE wages (n int);
        CREATE ROLE bo LOGIN PASSWORD 'other'; GRANT SELECT ON orders TO bo;
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON orders USING (n < 3);
    """
    owner = database(server, "guarded", script)
    url = owner.replace(f"ann:{PASSWORD}", "bo:other")
    accepted = {"orders": {"visible_rows_only": True}}
    with pytest.raises(rdl_pemix.InputError, match=r"Row security .* orders .*visible_rows_only"):
        imported(url, tmp_path)
    with pytest.raises(rdl_pemix.InputError, match=r"may not read 'wages'.*ignore"):
        imported(url, tmp_path, accepted)
    imported(url, tmp_path, accepted | {"wages": {"ignore": True}})
    again = imported(url, tmp_path, schema=tmp_path / "out/schema.yaml")
    assert again.tables["orders"]["n"] == [1, 2]
    assert imported(owner, tmp_path).tables["orders"]["n"] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("{server}/absent", 'database "absent" does not exist'),
        ("postgresql://ann:s3cr3twrong@{host}/postgres", "authentication failed"),
        ("postgresql://ann@{host}/postgres?password=s3cr3twrong", "authentication failed"),
        ("postgresql://ann:a@s3cr3t@{host}/postgres", "%40"),
        ("postgresql://ann:s3cr3t/postgres", "has the form"),
        ("mysql://ann:s3cr3t@{host}/shop", "has the form"),
        ("host=127.0.0.1 password=s3cr3t", "has the form"),
    ],
)
def test_a_failure_names_the_cause_but_not_the_password(server, cli, tmp_path, url, message):
    url = url.format(server=server, host=server.rsplit("@")[1])
    result = cli("import", url, "--out", tmp_path / "out", status=2)
    assert message in result.stderr
    assert "s3cr3t" not in result.output + cli("train", url, "task", status=2).output


def test_impute_gives_parquet_files(server, cli, tmp_path):
    script = """CREATE TABLE parcels AS SELECT 900 - i AS id, i * i % 97 AS weight,
        CASE WHEN i % 5 > 0 THEN i * i % 97 * 2 END AS price FROM generate_series(1, 200) i"""
    printed = cli("impute", database(server, "post", script), "--out", tmp_path / "out").output
    found = pq.read_table(tmp_path / "out/parcels.parquet").to_pydict()
    assert found["id"] == list(range(899, 699, -1)) and PASSWORD not in printed
    assert found["price"] == [2 * weight for weight in found["weight"]]
