"""Time and memory of `train` and `predict` on a generated shop of rel-amazon's shape.

At full size it has 20 million reviews with two text columns, 2 million customers and 500,000
products. Degrees and words follow power laws, and a review has 80 words on average. The task is
rel-amazon's user-churn. Each size runs in fresh processes, and starts with an empty cache.
It trains one epoch, and further options go to `train`. At full size it needs 40 GB of disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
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
    task = {"name": "churn", "kind": "forecast", "task_type": "binary_classification"}
    task |= {"entity_table": "customer", "entity_col": "customer_id", "target_col": "churn"}
    task |= {"time_col": "timestamp", "timedelta": "91 days", "sql": LABELS}
    (folder / "tasks/churn").mkdir(parents=True)
    (folder / "tasks/churn/manifest.yaml").write_text(yaml.safe_dump(task))


def measure(cache, *arguments):
    """What the command printed, its seconds, and its peak memory with mapped files, in GB."""
    command, started = [sys.executable, "-m", "rdl_pemix", *arguments], time.perf_counter()
    environment = os.environ | {"RDL_PEMIX_CACHE": str(cache)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return printed, time.perf_counter() - started, usage.ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--keep", type=Path, help="a folder in which the shops outlast the run")
    args, options = parser.parse_known_args()

    print("| Reviews | Preparation | Epoch | `train` | Its peak | `predict` | Its peak | AUROC |")
    print("|---|---|---|---|---|---|---|---|")
    for reviews in args.reviews:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            if not (shop := (args.keep or scratch) / f"shop-{reviews}").exists():
                write_shop(shop, reviews)
            cache, model, out = scratch / "cache", scratch / "model", scratch / "found.parquet"
            train = "train", shop, "churn", "--epochs=1", "--no-final", "--device=cpu", "--json"
            train += "--out", model
            printed, train_s, train_gb = measure(cache, *train, *options)
            _, predict_s, predict_gb = measure(cache, "predict", model, shop, "--out", out)
            run = json.loads(printed)
            print(
                f"| {reviews:,} | {run['prepare_s']:.0f} s | {run['train_epoch_s']:.0f} s | "
                f"{train_s:.0f} s | {train_gb:.1f} GB | {predict_s:.0f} s | {predict_gb:.1f} GB | "
                f"{run['test_rolling']:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
