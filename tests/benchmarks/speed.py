"""Epoch time and peak memory of the paper preset against stock RDL, one process at a time.

STOCK_PYTHON is a Python that has pyg-lib and RelBench; docs/speed.md shows how to make one.
Example: speed.py stock/bin/python data/rel-f1:driver-top3
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path


def measure(*command):
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    result = json.loads(output.splitlines()[-1])
    return result["train_epoch_s"], result["peak_rss_mb"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stock_python")
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--epochs", default="3")
    args = parser.parse_args()

    print("| Task | Stock epoch | Our epoch | Speed-up | Stock peak | Our peak |")
    print("|---|---|---|---|---|---|")
    for dataset, task in (name.rsplit(":", 1) for name in args.tasks):
        script = Path(__file__).with_name("stock_rdl.py")
        stock_s, stock_mb = measure(args.stock_python, script, dataset, task, args.epochs)
        ours = [sys.executable, "-m", "rdl_pemix", "train", "--preset=paper", "--device=cpu"]
        ours.append("--no-final")
        our_s, our_mb = measure(*ours, dataset, task, "--epochs", args.epochs, "--json")
        print(
            f"| {task} | {stock_s:.1f} s | {our_s:.2f} s | {stock_s / our_s:.1f}x | "
            f"{stock_mb:,} MB | {our_mb:,} MB ({our_mb / stock_mb:.0%}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
