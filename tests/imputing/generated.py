"""Seeded databases of each format, with awkward types and constraints, and plain readers of them.

`write_X(rng, folder)` returns a source, and `read_X(path)` its schema and each table's rows, as
dicts. In every table `id` names the row, and `double` is twice `base`, so a fill in another row's
place shows.
"""

import csv
import datetime as dt
import decimal
import gzip
import io
import sqlite3
import uuid
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

ODD_NAMES = ["plain", "two words", 'quo"te', "select", "é.ü", "rowid", "a,b"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def some(rng, options):
    return [option for option in options if rng.random() < 0.5]


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def holed(rng, values, share=0.15):
    return [None if rng.random() < share else value for value in values]


def core(rng):
    """The columns that every table has, with rows in no order."""
    size = int(rng.integers(70, 130))
    base = rng.permutation(np.arange(10, 10 + size)).tolist()
    amounts = [float("inf") if rng.random() < 0.04 else round(b / 7, 2) for b in base]
    return {
        "id": (rng.permutation(size) * 3 + 1).tolist(),
        "base": base,
        "double": holed(rng, [2 * b for b in base]),
        "amount": holed(rng, [None if b == 33 else a for a, b in zip(amounts, base, strict=True)]),
        "size": holed(rng, ["large, very" if b > 50 else 'sm"all' for b in base]),
        pick(rng, ODD_NAMES): holed(rng, [b % 9 + 0.5 for b in base]),
    }


def write_csv(rng, folder):
    columns = core(rng)
    delimiter = pick(rng, ",;\t|")
    marker = pick(rng, ["", "", "NA", "NULL", "\\N"])
    base = columns["base"]
    extras = {
        "zip": holed(rng, ["02134" if b % 2 else "00501" for b in base]),
        "price": holed(rng, [f"${b * 1.25:.2f}" for b in base]),
        "paid": holed(rng, [["no", "yes"][b > 40] for b in base]),
        "day": holed(rng, [f"2024-01-{b % 28 + 1:02}" for b in base]),
        "note": [pick(rng, ["a\nb", " é ", "=1+1", "x;y|z", "'"]) + str(b) for b in base],
    }
    columns |= {name: extras[name] for name in some(rng, list(extras))}
    text = io.StringIO()
    quoting = pick(rng, [csv.QUOTE_MINIMAL, csv.QUOTE_ALL]) if marker else csv.QUOTE_MINIMAL
    writer = csv.writer(
        text, delimiter=delimiter, lineterminator=pick(rng, ["\n", "\r\n"]), quoting=quoting
    )
    writer.writerow(columns)
    for row in zip(*columns.values(), strict=True):
        writer.writerow([marker if cell is None else cell for cell in row])
        if rng.random() < 0.01:
            text.write(delimiter * (len(columns) - 1) + writer.dialect.lineterminator)
    content = (pick(rng, ["", "\ufeff"]) + text.getvalue()).encode()
    file = folder / pick(rng, ["t.csv", "t.csv.gz"])
    file.write_bytes(gzip.compress(content) if file.suffix == ".gz" else content)
    return file


def read_csv(path):
    content = path.read_bytes()
    text = (gzip.decompress(content) if path.suffix == ".gz" else content).decode()
    header = text.split("base")[0]
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="")
    rows = list(csv.DictReader(lines, delimiter=header.rstrip('"')[-1]))
    markers = ("", "NA", "NULL", "\\N")
    rows = [{name: None if cell in markers else cell for name, cell in r.items()} for r in rows]
    return (header, text.count("\r\n")), {"t": rows}


def write_parquet(rng, folder):
    columns = core(rng)
    base = columns["base"]
    table = pa.table(columns)
    for name, kinds in {
        "double": [pa.int16(), pa.uint32(), pa.int64(), pa.float32(), pa.decimal128(22, 1)],
        "amount": [pa.float32(), pa.float64()],
        "size": [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())],
    }.items():
        cast = table[name].cast(pick(rng, kinds))
        table = table.set_column(table.column_names.index(name), name, cast)
    far = [dt.datetime(9999, 12, 31) if b % 2 else dt.datetime(2022, 1, 1, 1, 1, 1) for b in base]
    extras = {
        "valid_to": pa.array(holed(rng, far), pa.timestamp("us", pick(rng, [None, "Asia/Tokyo"]))),
        "cents": pa.array(holed(rng, [decimal.Decimal(b) / 4 for b in base]), pa.decimal128(7, 2)),
        "opens": pa.array(holed(rng, [dt.time(b // 10, b % 60) for b in base])),
        "lasts": pa.array(holed(rng, [dt.timedelta(seconds=b) for b in base])),
        "paid": pa.array(holed(rng, [b > 40 for b in base])),
        "huge": pa.array([2**62 + b for b in base]),
        "nested": pa.array(holed(rng, [{"a": [b, None], "b": {"c": str(b)}} for b in base])),
        "blob": pa.array([bytes([b]) for b in base]),
    }
    for name in some(rng, list(extras)):
        table = table.add_column(int(rng.integers(table.num_columns)), name, extras[name])
    source = folder / "t"
    source.mkdir()
    by_duckdb = rng.random() < 0.3
    options = {
        "row_group_size": pick(rng, [20, 1000]),
        "compression": pick(rng, ["none", "snappy", "zstd", "gzip"]),
        "use_dictionary": pick(rng, [True, False]),
        "store_schema": pick(rng, [True, False]),
        "use_deprecated_int96_timestamps": pick(rng, [True, False]),
        "store_decimal_as_integer": pick(rng, [True, False]),
        "write_page_index": pick(rng, [True, False]),
    }
    step = pick(rng, [50, 1000])
    for start in range(0, len(table), step):
        part, file = table[start : start + step], source / f"part-{start:04}.parquet"
        if by_duckdb:
            own = "to_months((base % 3)::INT) AS term, md5(id::TEXT)::UUID AS code"
            duckdb.connect().sql(f"SELECT *, {own} FROM part").write_parquet(str(file))
        else:
            pq.write_table(part, file, **options)
    return source


def read_parquet(path):
    files = sorted([*path.glob("part-*.parquet"), *path.glob("t/part-*.parquet")])
    with duckdb.connect() as connection:
        table = connection.read_parquet([str(file) for file in files])
        rows = table.select("COLUMNS(*)::VARCHAR").fetchall()
        schema = [list(pq.read_schema(file)) for file in files], list(map(str, table.types))
        return schema, {"t": [dict(zip(table.columns, row, strict=True)) for row in rows]}


def _constraints(rng, odd):
    options = [
        "CHECK (id > 0 AND double > 0)",
        "CHECK (amount IS NULL OR base <> 33)",
        f"CHECK ({odd} < 9)",
        "UNIQUE (base)",
    ]
    return some(rng, options)


def _indexes(rng, odd):
    options = [
        "CREATE UNIQUE INDEX pair ON t (id, double)",
        "CREATE UNIQUE INDEX alone ON t (double)",
        "CREATE INDEX by_size ON t (size)",
        f"CREATE UNIQUE INDEX computed ON t (base, ({odd} + 1))",
    ]
    return some(rng, options)


def write_sqlite(rng, folder):
    columns = core(rng)
    odd = quote(list(columns)[-1])
    without_rowid = rng.random() < 0.3
    key = pick(rng, ["INTEGER PRIMARY KEY", "INT PRIMARY KEY DESC"] + ["INT"] * (not without_rowid))
    definitions = [f"id {key}", "base INT", f"double {pick(rng, ['INT', 'REAL', 'NUMERIC', ''])}"]
    definitions += [f"amount {pick(rng, ['REAL', ''])}", "size TEXT COLLATE NOCASE", f"{odd} REAL"]
    definitions += ["edits INT DEFAULT 0", *some(rng, ["label TEXT AS (coalesce(size, '?'))"])]
    definitions += _constraints(rng, odd) + some(rng, ["UNIQUE (double) ON CONFLICT REPLACE"])
    statements = [f"CREATE TABLE t ({', '.join(definitions)}) {'WITHOUT ROWID' * without_rowid}"]
    statements += ["CREATE TABLE log (id INT, what BLOB)", "INSERT INTO log VALUES (1, x'00ff')"]
    statements += _indexes(rng, odd)
    side_effects = "INSERT INTO log VALUES (new.id, 1); DELETE FROM log WHERE id = 1;"
    side_effects += "UPDATE t SET edits = edits + 1 WHERE id = new.id;"
    statements += some(
        rng,
        [
            f"CREATE INDEX covering ON t (amount, size, double, {odd}, base, id, edits)",
            f"CREATE TRIGGER noting AFTER UPDATE OF size, double ON t BEGIN {side_effects} END",
            "CREATE VIEW large AS SELECT id FROM t WHERE base > 50",
        ],
    )
    file = folder / "t.sqlite"
    with closing(sqlite3.connect(file)) as database, database:
        database.executescript(";".join(statements))
        database.executemany(
            f"INSERT INTO t ({', '.join(map(quote, columns))}) VALUES (?, ?, ?, ?, ?, ?)",
            zip(*columns.values(), strict=True),
        )
        if rng.random() < 0.6:
            database.executescript("""
                CREATE VIRTUAL TABLE search USING fts5(size, content='t', content_rowid='id');
                INSERT INTO search(search) VALUES ('rebuild');""")
            if rng.random() < 0.7:
                database.execute(f"""CREATE TRIGGER indexing AFTER UPDATE OF size ON t BEGIN
                    INSERT INTO search(search, rowid, size) VALUES ('delete', old.id, old.size);
                    INSERT INTO search(rowid, size) VALUES (new.id, new.size);
                    {side_effects if rng.random() < 0.5 else ""} END""")
    return file


def read_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        schema = dict(database.execute("SELECT name, sql FROM sqlite_master"))
        if "search" in schema:
            indexed = database.execute("SELECT rowid FROM search('large') ORDER BY 1").fetchall()
            query = "SELECT id FROM t WHERE size LIKE 'large%' ORDER BY 1"
            assert indexed == database.execute(query).fetchall()
        database.row_factory = sqlite3.Row
        tables = {
            name: [
                {c: row[c] for c in row.keys() if c != "label"}  # noqa: SIM118
                for row in database.execute(f"SELECT * FROM {name} ORDER BY id")
            ]
            for name in ("t", "log")
        }
    return schema, tables


def write_duckdb(rng, folder):
    columns = core(rng)
    odd = quote(list(columns)[-1])
    has_key = rng.random() < 0.8
    kinds = {
        "id": "INT PRIMARY KEY" if has_key else "INT",
        "base": "INT",
        "double": pick(rng, ["SMALLINT", "HUGEINT", "DOUBLE", "DECIMAL(7, 1)"]),
        "amount": pick(rng, ["FLOAT", "DOUBLE"]),
        "size": pick(rng, ["VARCHAR", """ENUM('sm"all', 'large, very')"""]),
        odd: "DOUBLE",
    }
    extras = {
        "valid_to": ("TIMESTAMP", "if(base % 2 = 0, 'infinity', '9999-12-31')::TIMESTAMP"),
        "term": ("INTERVAL", "if(base % 7 = 0, NULL, to_days(base::INT))"),
        "opens": ("TIME", "if(base % 6 = 0, NULL, TIME '08:00' + to_minutes(base))"),
        "tags": ("INT[]", "[base, NULL]"),
        "code": ("UUID", f"'{uuid.UUID(int=7)}'"),
    }
    extras = {name: extras[name] for name in some(rng, list(extras))}
    definitions = [f"{name} {kind}" for name, kind in kinds.items()]
    definitions += [f"{name} {kind}" for name, (kind, _) in extras.items()]
    definitions += some(rng, ["half DOUBLE AS (halved(double))"])
    if has_key and rng.random() < 0.2:
        definitions.append("boss INT REFERENCES t (id)")
    given = pd.DataFrame(columns, dtype=object)  # noqa: F841
    cells = ", ".join(["*", *(value for _, value in extras.values())])
    file = folder / "parts.duckdb"
    with duckdb.connect(file) as database:
        database.execute("CREATE MACRO halved(x) AS x / 2")
        database.execute(f"CREATE TABLE t ({', '.join(definitions + _constraints(rng, odd))})")
        database.execute(
            f"INSERT INTO t ({', '.join([*kinds, *extras])}) SELECT {cells} FROM given"
        )
        database.execute("DELETE FROM t WHERE id % 13 = 0")
        for index in _indexes(rng, odd):
            database.execute(index)
            database.execute(f"COMMENT ON INDEX {index.split(' ON ')[0].split()[-1]} IS 'it''s'")
        refers = "REFERENCES t (id)" if has_key and rng.random() < 0.6 else ""
        database.execute(f"CREATE TABLE log (id INT, part INT {refers})")
        database.execute("INSERT INTO log SELECT -base, id FROM t WHERE base % 2 = 0")
    return file


def read_duckdb(path):
    with duckdb.connect(path, read_only=True) as database:
        schema = [
            database.sql(f"SELECT sql, comment FROM duckdb_{sort}() ORDER BY 1").fetchall()
            for sort in ("tables", "indexes")
        ]
        tables = {}
        for name in ("t", "log"):
            table = database.sql(f"SELECT COLUMNS(lambda c: c <> 'half')::VARCHAR FROM {name}")
            tables[name] = [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
    return schema, tables
