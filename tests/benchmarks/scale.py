"""Time and memory of `train` on a generated forum of rel-stack's size, and on a tenth of it.

Degrees follow a power law, three tables have text, a third of the users stand alone with their
badges, one post is a hub with a fifth of all rows as its votes, and `votes.source` has as many
distinct values. Each size trains in a fresh process with an empty cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import yaml

PERCENT = {
    "users": 6,
    "posts": 8,
    "comments": 16,
    "edits": 20,
    "votes": 36,
    "badges": 12,
    "links": 2,
}
PARENTS = {
    "posts": {"user_id": "users"},
    "comments": {"user_id": "users", "post_id": "posts"},
    "edits": {"user_id": "users", "post_id": "posts"},
    "votes": {"post_id": "posts"},
    "badges": {"user_id": "users"},
    "links": {"post_id": "posts", "related_id": "posts"},
}
MACROS = """
CREATE MACRO draw(i, salt) AS (hash(i * 1009 + salt) % 1000003) / 1000003;
CREATE MACRO gappy(i, salt, value) AS CASE WHEN draw(i, salt) > 0.3 THEN value END;
CREATE MACRO words(i, n) AS array_to_string(
    list_transform(range(n), lambda j: 'w' || floor(20000 * draw(i, 50 + j) ** 3)::INT), ' ');
"""
CELLS = {
    "users": "gappy(i, 1, 18 + 50 * draw(i, 2)) AS age, gappy(i, 3, 'r' || i % 40) AS region",
    "posts": "gappy(i, 1, 1 / draw(i, 2)) AS views, 't' || i % 4 AS kind, words(i, 30) AS body",
    "comments": "gappy(i, 1, floor(9 * draw(i, 2))) AS score, words(i, 15) AS text",
    "edits": "'t' || i % 12 AS kind, gappy(i, 1, words(i, 10)) AS note",
    "votes": "gappy(i, 1, 't' || i % 5) AS kind, hash(i % ({rows} // 5)) >> 32 AS source",
    "badges": "'b' || floor(200 * draw(i, 1) ** 2)::INT AS name",
    "links": "'t' || i % 2 AS kind",
}
LABELS = """SELECT t.timestamp, u.id AS user_id, (count(c.id) > 0)::INTEGER AS comments
FROM timestamps t JOIN users u ON u.made <= t.timestamp
LEFT JOIN comments c ON c.user_id = u.id
  AND c.made > t.timestamp AND c.made <= t.timestamp + INTERVAL '{timedelta}'
GROUP BY ALL"""


def write_forum(folder, rows):
    sizes = {name: rows * share // 100 for name, share in PERCENT.items()}
    (folder / "db").mkdir(parents=True)
    duckdb.execute(MACROS.replace("CREATE", "CREATE OR REPLACE"))
    for number, (name, size) in enumerate(sizes.items()):
        columns = [
            "i AS id",
            f"TIMESTAMP '2018-01-01' + to_seconds(i * 94608000 // {size}) AS made",
        ]
        for salt, (key, parent) in enumerate(PARENTS.get(name, {}).items(), 10 + 2 * number):
            pick = f"floor(i * {sizes[parent] / size} * draw(i, {salt}) ** 3)::BIGINT"
            if parent == "users" and name != "badges":
                pick = f"{pick} - ({pick} % 3 = 2)::INT"
            if name == "votes":
                pick = f"CASE WHEN i % 9 < 5 THEN 0 ELSE {pick} END"
            columns.append(f"{pick} AS {key}")
        select = f"SELECT {', '.join(columns)}, {CELLS[name].format(rows=rows)}"
        duckdb.sql(f"{select} FROM range({size}) t(i)").to_parquet(f"{folder}/db/{name}.parquet")
    tables = {n: {"pkey": "id", "time_col": "made", "fkeys": PARENTS.get(n, {})} for n in sizes}
    cuts = {"val_timestamp": "2020-07-01", "test_timestamp": "2020-10-01"}
    (folder / "manifest.yaml").write_text(
        yaml.safe_dump({"name": "forum", "tables": tables} | cuts)
    )
    task = {"name": "comments", "kind": "forecast", "task_type": "binary_classification"}
    task |= {"entity_table": "users", "entity_col": "user_id", "target_col": "comments"}
    task |= {"time_col": "timestamp", "timedelta": "90 days", "sql": LABELS}
    (folder / "tasks/comments").mkdir(parents=True)
    (folder / "tasks/comments/manifest.yaml").write_text(yaml.safe_dump(task))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    args = parser.parse_args()

    print("| Rows | Preparation | Epoch | Whole run | Peak memory | Validation AUROC |")
    print("|---|---|---|---|---|---|")
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            write_forum(Path(scratch, "forum"), rows)
            command = [sys.executable, "-m", "rdl_pemix", "train", f"{scratch}/forum", "comments"]
            command += [
                "--method=rdl-pemix",
                "--epochs=1",
                "--ensemble=1",
                "--device=cpu",
                "--json",
            ]
            command += ["--column-type=votes.source=categorical"]
            cache, started = {"RDL_PEMIX_CACHE": f"{scratch}/cache"}, time.perf_counter()
            run = json.loads(subprocess.check_output(command, env=os.environ | cache))
            print(
                f"| {rows:,} | {run['prepare_s']:.0f} s | {run['train_epoch_s']:.0f} s | "
                f"{time.perf_counter() - started:.0f} s | {run['peak_rss_mb']:,} MB | "
                f"{run['val']:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
