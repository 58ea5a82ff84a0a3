"""Time and memory of `train` and `predict` on a generated shop of rel-amazon's shape.

At full size it has 20 million reviews with two text columns, 2 million customers and 500,000
products. Degrees and words follow power laws, and a review has 80 words on average. The tasks are
rel-amazon's user-churn and user-item-purchase. Each runs in fresh processes, and starts with an
empty cache. Further options go to `train`. At full size it needs 40 GB of disk.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

START, DAYS = np.datetime64("2008-01-01", "us"), 3000
WORDS, GROUP = 100_000, 100_000
LABELS = """SELECT t.timestamp, r.customer_id,
  (count(*) FILTER (r.review_time > t.timestamp) = 0)::INTEGER AS churn
FROM timestamps t JOIN review r ON r.review_time > t.timestamp - INTERVAL '{timedelta}'
  AND r.review_time <= t.timestamp + INTERVAL '{timedelta}'
GROUP BY ALL HAVING count(*) FILTER (r.review_time <= t.timestamp) > 0"""

PURCHASES = """SELECT t.timestamp, r.customer_id, list(DISTINCT r.product_id) AS product_id
FROM timestamps t JOIN review r ON r.review_time > t.timestamp
  AND r.review_time <= t.timestamp + INTERVAL '{timedelta}'
GROUP BY ALL"""
# Runs the command line, and notes the bytes that it expects to need.
NOTING = """import sys, rdl_pemix.memory as memory
check = memory.require_memory
def noting(work, needs, remedy):
    print(sum(needs.values()))
    check(work, needs, remedy)
memory.require_memory = noting
from rdl_pemix.cli.main import app
app()"""


class Writer:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        letters = self.rng.integers(97, 123, (WORDS, 9), np.uint8)
        lengths = 2 + np.log(np.arange(1, WORDS + 1)).astype(int) * 2 // 3
        words = (row[:length].tobytes() for row, length in zip(letters, lengths, strict=True))
        self.words = pa.array(words, pa.string())

    def texts(self, rows, mean_words, null_share=0.0):
        ends = np.append(0, self.rng.geometric(1 / mean_words, rows).cumsum())
        ranks = (WORDS ** self.rng.random(ends[-1], np.float32)).astype(int).clip(1, WORDS) - 1
        null = pa.array(self.rng.random(rows) < null_share)
        return pc.binary_join(
            pa.ListArray.from_arrays(ends, self.words.take(ranks), mask=null), " "
        )


def write_shop(folder, reviews):
    writer, customers, products = Writer(), reviews // 10, reviews // 40
    rng = writer.rng
    (folder / "db").mkdir(parents=True)
    names = writer.words.take(rng.integers(WORDS, size=customers))
    pq.write_table(
        pa.table({"customer_id": np.arange(customers), "customer_name": names}),
        folder / "db/customer.parquet",
    )
    product = {
        "product_id": np.arange(products),
        "brand": writer.words.take((500 * rng.random(products) ** 3).astype(int)),
        "title": writer.texts(products, 8),
        "description": writer.texts(products, 100, 0.1),
        "price": pa.array(rng.lognormal(2.5, 1, products), mask=rng.random(products) < 0.2),
    }
    pq.write_table(pa.table(product), folder / "db/product.parquet")

    # A customer's reviews crowd round one day, the more so the less the customer likes them.
    mood, middle = rng.normal(size=customers), DAYS * rng.random(customers) ** 0.5
    owners = rng.permutation(customers)[(customers * rng.random(reviews) ** 3).astype(int)]
    days = (middle[owners] + 60 * np.exp(mood[owners]) * rng.normal(size=reviews)) % DAYS
    order, file = np.argsort(days.astype(int), kind="stable"), None
    for rows in np.array_split(order, -(-reviews // GROUP)):
        stars = (4 + mood[owners[rows]] + rng.normal(size=len(rows))).round().clip(1, 5)
        part = pa.table(
            {
                "review_time": START + days[rows].astype(int).astype("timedelta64[D]"),
                "customer_id": owners[rows],
                "product_id": (products * rng.random(len(rows)) ** 3).astype(int),
                "rating": pa.array(stars, mask=rng.random(len(rows)) < 0.05),
                "verified": rng.random(len(rows)) < 0.7,
                "review_text": writer.texts(len(rows), 80, 0.01),
                "summary": writer.texts(len(rows), 5, 0.01),
            }
        )
        file = file or pq.ParquetWriter(folder / "db/review.parquet", part.schema)
        file.write_table(part)
    file.close()

    keys = {"customer_id": "customer", "product_id": "product"}
    tables = {table: {"pkey": key} for key, table in keys.items()}
    tables["review"] = {"time_col": "review_time", "fkeys": keys}
    cuts = {"val_timestamp": "2015-07-01", "test_timestamp": "2015-10-01"}
    (folder / "manifest.yaml").write_text(yaml.safe_dump({"name": "shop", "tables": tables} | cuts))
    churn = {"task_type": "binary_classification", "sql": LABELS, "target_col": "churn"}
    churn |= {"entity_table": "customer", "entity_col": "customer_id"}
    purchases = {"task_type": "recommendation", "sql": PURCHASES, "eval_k": 10}
    purchases |= {"src_entity_table": "customer", "src_entity_col": "customer_id"}
    purchases |= {"dst_entity_table": "product", "dst_entity_col": "product_id"}
    for name, task in ("churn", churn), ("purchases", purchases):
        task |= {"name": name, "kind": "forecast", "time_col": "timestamp", "timedelta": "91 days"}
        (folder / "tasks" / name).mkdir(parents=True)
        (folder / "tasks" / name / "manifest.yaml").write_text(yaml.safe_dump(task))


def measure(cache, *arguments):
    """The lines that the command printed, its seconds, and its peak memory in GB: with the pages of
    mapped files, and without."""
    started = time.perf_counter()
    environment = os.environ | {"RDL_PEMIX_CACHE": str(cache)}
    command = [sys.executable, "-c", NOTING, *arguments]
    peaks = np.zeros(2)
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, env=environment, stdout=output)
        while process.poll() is None:
            memory = process.memory_info()
            peaks = np.maximum(peaks, [memory.rss, memory.rss - memory.shared])
            time.sleep(0.05)
        output.seek(0)
        lines = output.read().splitlines()
    if process.returncode:
        sys.exit(f"{arguments[0]} failed")
    return lines, time.perf_counter() - started, *(peaks / 2**30)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--tasks", nargs="+", default=["churn", "purchases"])
    parser.add_argument("--keep", type=Path, help="a folder in which the shops outlast the run")
    args, options = parser.parse_known_args()

    print("Reviews, task; train: s, GB, GB unmapped, GB estimated; predict: s, GB; test score")
    for reviews, task in itertools.product(args.reviews, args.tasks):
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            if not (shop := (args.keep or scratch) / f"shop-{reviews}").exists():
                write_shop(shop, reviews)
            cache, model, out = scratch / "cache", scratch / "model", scratch / "found.parquet"
            train = "train", shop, task, "--no-final", "--device=cpu", "--json", "--out", model
            (*needs, run), train_s, train_gb, held_gb = measure(cache, *train, *options)
            _, predict_s, predict_gb, _ = measure(cache, "predict", model, shop, "--out", out)
            estimate = sum(map(int, needs)) / 2**30
            print(
                f"{reviews:,} {task}; {train_s:.0f} {train_gb:.1f} {held_gb:.1f} {estimate:.1f}; "
                f"{predict_s:.0f} {predict_gb:.1f}; {json.loads(run)['test_rolling']:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
