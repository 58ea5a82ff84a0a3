"""Epoch time and peak memory of the paper preset against stock RDL, one process at a time.

STOCK is a program that trains RelBench's own model on pyg-lib. Called as
`STOCK DATASET TASK --epochs N`, it ends its output with a JSON line that has `train_epoch_s`
and `peak_rss_mb`.
"""

import argparse
import json
import subprocess
import sys


def measure(*command):
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    result = json.loads(output.splitlines()[-1])
    return result["train_epoch_s"], result["peak_rss_mb"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stock")
    parser.add_argument("dataset")
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--epochs", default="3")
    args = parser.parse_args()

    print("| Task | Stock epoch | `rdl-pemix` epoch | Speed-up | Stock peak | `rdl-pemix` peak |")
    print("|---|---|---|---|---|---|")
    for task in args.tasks:
        shared = [args.dataset, task, "--epochs", args.epochs]
        stock_s, stock_mb = measure(args.stock, *shared)
        ours = [sys.executable, "-m", "rdl_pemix", "train", "--preset=paper", "--device=cpu"]
        our_s, our_mb = measure(*ours, *shared, "--json")
        print(
            f"| {task} | {stock_s:.1f} s | {our_s:.2f} s | {stock_s / our_s:.1f}x | "
            f"{stock_mb:,} MB | {our_mb:,} MB ({our_mb / stock_mb:.0%}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
