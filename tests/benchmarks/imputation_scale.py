"""The CPU time of `impute` at ten times the rows, and at ten times the incomplete columns."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import rdl_pemix


def seconds(rows, columns):
    """On Parquet files of customers and their orders, whose related numbers are a fifth NULL."""
    rng = np.random.default_rng(0)
    owners, tastes = rng.integers(rows // 20, size=rows), rng.normal(size=(rows // 20, 3))
    causes = tastes[owners] + rng.normal(size=(rows, 3))
    values = causes @ rng.normal(size=(3, columns)) + rng.normal(size=(rows, columns))
    orders = pd.DataFrame(values).add_prefix("x").mask(rng.random(values.shape) < 0.2)
    placed = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(10**8, size=rows), "s")
    orders = orders.assign(order_id=range(rows), customer_id=owners, placed=placed)
    customers = pd.DataFrame({"customer_id": range(len(tastes)), "size": tastes[:, 0]})
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch) / "shop").mkdir()
        orders.to_parquet(source / "orders.parquet")
        customers.to_parquet(source / "customers.parquet")
        started = time.process_time()
        record = rdl_pemix.impute(source, Path(scratch) / "filled")
    assert len(record["columns"]) == columns
    return time.process_time() - started


if __name__ == "__main__":
    seconds(200, 1)  # so that imports are not timed
    for size in (30_000, 4), (300_000, 4), (2000, 15), (2000, 150):
        print("{:,} rows, {} columns: {:.1f} s".format(*size, seconds(*size)), flush=True)
