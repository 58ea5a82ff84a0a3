"""A real shop in monthly use, through the command line alone.

online-retail is exported into SQLite on the first of each month, and the same `refresh` line runs.
Its shipped scores are set beside those that SQLite and scikit-learn give from the delivered table.
Then `predict` is timed with and without reasons.
"""

import argparse
import contextlib
import json
import resource
import shlex
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

TIME_COLUMNS = {
    "customers": "created",
    "products": "created",
    "invoices": "invoice_date",
    "invoice_lines": "invoice_date",
}
OUTCOMES = """
    SELECT *, NOT EXISTS (
        SELECT 1 FROM invoices i
        WHERE i.customer_id = p.customer_id
          AND datetime(i.invoice_date) > datetime(p.timestamp)
          AND datetime(i.invoice_date) <= datetime(p.timestamp, '+28 days')
    ) AS truth
    FROM churn p
"""


def run(line):
    """A command's output and its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "rdl_pemix", *shlex.split(line)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def export(folder, day):
    with contextlib.closing(sqlite3.connect("shop.sqlite")) as database:
        for name, time_column in TIME_COLUMNS.items():
            table = pd.read_parquet(folder / f"db/{name}.parquet")
            table = table[table[time_column] < day].filter(regex="(?<!__original)$")
            table.to_sql(name, database, if_exists="replace", index=False)
        database.execute("CREATE INDEX by_customer ON invoices (customer_id)")


def months(folder, method):
    for number, day in enumerate(pd.date_range("2011-08-01", periods=5, freq="MS")):
        export(folder, day)
        if not number:
            run("import shop.sqlite --out shop")
            run("task shop churn --entity customers --events invoices --days 28 --predict none")
        output, seconds = run(
            f"refresh shop churn --source shop.sqlite --model model --method {method} "
            "--out shop.sqlite --table churn --html history.html --json"
        )
        result = json.loads(output)
        print(f"{day:%Y-%m-%d}: promoted {result['promoted']}, {seconds:.0f} s")
    with contextlib.closing(sqlite3.connect("shop.sqlite")) as database:
        delivered = pd.read_sql(OUTCOMES, database, parse_dates=["timestamp"])
    for shipped in result["shipped"]:
        rows = delivered[delivered.timestamp == pd.Timestamp(shipped["time"])]
        separate = roc_auc_score(rows.truth, rows.iloc[:, 2])
        print(f"{shipped['time']}: shipped {shipped['score']:.6f}, separately {separate:.6f}")


def costs():
    predict = "predict model shop --out out.csv --force"
    _, plain = run(predict)
    entity = pd.read_csv("out.csv").customer_id[0]
    _, reasons = run(f"{predict} --reasons 3")
    _, explained = run(f"explain model shop --entity {entity}")
    print(f"CPU seconds: predict {plain:.1f}, with reasons {reasons:.1f}, explain {explained:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="The data set online-retail.")
    parser.add_argument("--method", default="lightgbm")
    parser.add_argument("--keep", type=Path, help="Work in this folder, and leave it.")
    args = parser.parse_args()
    folder = args.folder.resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(args.keep or scratch):
        months(folder, args.method)
        costs()


if __name__ == "__main__":
    main()
