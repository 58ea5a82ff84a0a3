"""One small schema with declared keys, for every database engine, and what its import must be."""

import sqlite3
import warnings
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import relbench
import yaml

import rdl_pemix

# The composite foreign key lists its columns in another order than the table does.
STORE_SQL = """
CREATE TABLE staff (badge VARCHAR(9) PRIMARY KEY, boss VARCHAR(9) REFERENCES staff (badge));
INSERT INTO staff VALUES ('007', NULL);
INSERT INTO staff VALUES ('7', '007');
CREATE TABLE invoices (
    branch INTEGER, serial INTEGER, clerk VARCHAR(9) REFERENCES staff (badge), issued TIMESTAMP,
    PRIMARY KEY (branch, serial));
INSERT INTO invoices VALUES (1, 2, '7', '2020-03-01 10:00:00'),
    (2, 1, '007', '2020-01-01 00:00:00');
CREATE TABLE lines (
    s INTEGER, b INTEGER, price DECIMAL(6, 2),
    FOREIGN KEY (b, s) REFERENCES invoices (branch, serial));
INSERT INTO lines VALUES (2, 1, 12.50), (1, 2, 21.25), (2, 1, NULL);
"""


def sqlite_file(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def write_files(folder, **tables):
    folder.mkdir(exist_ok=True)
    for name, content in tables.items():
        if isinstance(content, str):
            (folder / f"{name}.csv").write_text(content)
        else:
            pq.write_table(pa.table(content), folder / f"{name}.parquet")
    return folder


class Imported(NamedTuple):
    tables: dict  # of columns, as lists
    record: dict
    warnings: list

    def told(self, *texts):
        return any(all(text in warning for text in texts) for warning in self.warnings)

    def links(self, table):
        return {k["columns"][0]: k["parent"] for k in self.record["tables"][table]["foreign_keys"]}


def imported(source, folder, tables=None, **options):
    """Import into `folder`/out, with `tables` as that part of a schema file."""
    if tables:
        options["schema"] = folder / "given.yaml"
        options["schema"].write_text(yaml.safe_dump({"tables": tables}))
    with warnings.catch_warnings(action="ignore", category=rdl_pemix.DataWarning):
        record = rdl_pemix.import_database(source, folder / "out", overwrite=True, **options)
    found = {f.stem: pq.read_table(f).to_pydict() for f in (folder / "out" / "db").iterdir()}
    return Imported(found, record, record["decisions"])


def csv_text(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def tables_of(folder):
    """As plain RelBench loads them. `get_db` also checks its rules for keys."""
    dataset = relbench.load_dataset(folder)
    dataset.get_db()
    return {name: table.df for name, table in dataset.get_db(False).table_dict.items()}


def changes_of(record):
    return {(c["table"], c["column"], c["what"]): c["count"] for c in record["changes"]}


def assert_is_the_store(folder):
    tables = tables_of(folder)
    staff, invoices, lines = tables["staff"], tables["invoices"], tables["lines"]
    assert staff.badge__original.tolist() == ["007", "7"]
    assert staff.boss.fillna(-1).tolist() == [-1, 0]
    assert invoices[["branch__original", "serial__original", "clerk"]].values.tolist() == [
        [2, 1, 0],
        [1, 2, 1],
    ]
    assert lines.invoices_key.tolist() == [0, 1, 1]
    assert lines.price.fillna(-1).tolist() == [21.25, 12.5, -1]
    assert lines.issued.tolist() == invoices.issued[[0, 1, 1]].tolist()
