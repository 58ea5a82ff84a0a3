"""Seconds for each mechanism to mask a generated database of 10 million feature cells."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import rdl_pemix

MANIFEST = """
name: generated
val_timestamp: '2022-01-01'
test_timestamp: '2022-07-01'
tables:
  users: {pkey: id}
  items: {pkey: id}
  events: {pkey: id, time_col: time, fkeys: {user: users, item: items}}
"""
ROWS = {"users": 90_000, "items": 10_000, "events": 900_000}
MECHANISMS = ["u-mcar", "u-mcar-fixed", "s-mcar", "mcar", "fd-mnar", "rt"]
MECHANISMS += [f"{letter}-{sort}" for letter in "asng" for sort in ("mar", "mnar")]


def generate(folder):
    rng = np.random.default_rng(0)
    (folder / "db").mkdir()
    (folder / "manifest.yaml").write_text(MANIFEST)
    for name, rows in ROWS.items():
        table = pd.DataFrame(rng.normal(size=(rows, 7))).add_prefix("number").assign(id=range(rows))
        for column, values in (("colour", 10), ("city", 1000), ("note", rows)):
            table[column] = rng.integers(values, size=rows).astype(str)
        if name == "events":
            table["time"] = pd.date_range("2020-01-01", "2023-01-01", rows)
            for key in ("user", "item"):  # skewed, so that some parents are hubs
                table[key] = (rng.random(rows) ** 3 * ROWS[f"{key}s"]).astype(int)
        table.to_parquet(folder / "db" / f"{name}.parquet")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        for mechanism in MECHANISMS:
            inject, started = rdl_pemix.inject, time.perf_counter()
            result = inject(scratch, mechanism, 0.8)
            seconds, cells = (
                time.perf_counter() - started,
                sum(m.size for m in result.mask.values()),
            )
            print(
                f"{mechanism}: {seconds:.1f} s, {result.shares['all']:.1%} of {cells:,} cells",
                flush=True,
            )


if __name__ == "__main__":
    main()
