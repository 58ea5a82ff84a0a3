"""Seconds to import and to audit one CSV file of 500 columns and 2,000 rows.

Name other checkouts, such as one of the last release, to time their code in the same run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def write_wide(path, columns=500, rows=2000):
    """An id, a date, and fractions, whole numbers, categories and flags that are a tenth NULL."""
    rng = np.random.default_rng(0)
    kinds = [
        lambda: rng.normal(size=rows).round(3),
        lambda: pd.array(rng.integers(1000, size=rows), "Int64"),
        lambda: rng.choice(["north", "south", "east", "west"], rows),
        lambda: rng.lognormal(3, 1, rows).round(2),
        lambda: rng.choice(["true", "false"], rows),
    ]
    cells = pd.DataFrame({f"c{j}": kinds[j % len(kinds)]() for j in range(columns - 2)})
    keys = pd.DataFrame({"id": range(rows), "created": pd.date_range("2018-01-01", periods=rows)})
    keys.join(cells.mask(rng.random(cells.shape) < 0.1)).to_csv(path, index=False)


def seconds(checkout, *words):
    started, command = time.perf_counter(), [sys.executable, "-m", "rdl_pemix", *words]
    path = {"PYTHONPATH": str(checkout.resolve())}
    subprocess.run(command, env=os.environ | path, cwd=checkout, check=True, capture_output=True)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=Path, nargs="*")
    print("| Code | Import | Audit of the file | Audit of the data set |\n|---|---|---|---|")
    for checkout in [Path(__file__).parents[2], *parser.parse_args().checkouts]:
        with tempfile.TemporaryDirectory() as scratch:
            source, out = Path(scratch, "source"), f"{scratch}/out"
            source.mkdir()
            write_wide(source / "wide.csv")
            steps = [("import", source, "--out", out), ("audit", source), ("audit", out)]
            print("|", checkout, *(f"| {seconds(checkout, *step):.1f} s" for step in steps), "|")


if __name__ == "__main__":
    main()
