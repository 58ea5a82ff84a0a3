"""Time and peak memory of `audit` on a generated database, as a data set and as raw files."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import Process
from pathlib import Path

MANIFEST = """
name: generated
val_timestamp: '2022-01-01'
test_timestamp: '2022-07-01'
tables:
  users: {pkey: user_id}
  events: {pkey: event_id, time_col: created, fkeys: {user_id: users}}
"""


def generate(folder, rows):
    import duckdb

    users, events = rows // 10, rows - rows // 10
    (folder / "db").mkdir()
    (folder / "manifest.yaml").write_text(MANIFEST)
    duckdb.execute(f"""
        SET enable_progress_bar = false;
        COPY (SELECT i AS user_id, CASE WHEN hash(i) % 5 > 0 THEN 18 + i % 60 END AS age,
                     'user ' || hash(i) AS name
              FROM range({users}) t(i)) TO '{folder}/db/users.parquet';
        COPY (SELECT i AS event_id, (pow(hash(i) / 2^64, 3) * ({users} - 1))::BIGINT AS user_id,
                     TIMESTAMP '2020-01-01' + to_seconds(i * 94000000 // {events}) AS created,
                     CASE WHEN hash(user_id) % 4 > 0 THEN hash(i, 1) % 1000 / 10 END AS amount,
                     CASE WHEN hash(i, 2) % 10 > 0 THEN hash(i, 3) % 5 END AS rating,
                     ['web', 'shop', 'N/A', NULL][1 + (hash(i, 4) % 4)::INT] AS channel
              FROM range({events}) t(i)) TO '{folder}/db/events.parquet'""")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # In a child, since a process inherits its parent's peak memory.
        maker = Process(target=generate, args=(Path(scratch), args.rows))
        maker.start()
        maker.join()
        for title, source in (("data set", scratch), ("Parquet files", f"{scratch}/db")):
            started = time.perf_counter()
            command = [sys.executable, "-m", "rdl_pemix", "audit", source, "--json"]
            process = subprocess.Popen(command, stdout=subprocess.PIPE)
            report = json.load(process.stdout)
            peak_mb = os.wait4(process.pid, 0)[2].ru_maxrss // 1024
            rows = sum(table["all_rows"] for table in report["tables"].values())
            print(f"{title}: {rows:,} rows, {time.perf_counter() - started:.0f} s, {peak_mb:,} MB")


if __name__ == "__main__":
    main()
