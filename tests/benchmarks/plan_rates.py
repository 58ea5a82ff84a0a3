"""The rates behind `run --plan`: CPU time by cell and by example, on one thread, and peak memory.

Example: plan_rates.py data/rel-f1:driver-top3 --method lightgbm
Give one task a call, since the peak is the process's.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import rdl_pemix
from rdl_pemix.memory import keep_freed_memory
from rdl_pemix.study.estimates import local_size

STEPS = 16


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", metavar="DATASET:TASK")
    parser.add_argument("--method", default="rdl-pemix")
    parser.add_argument("--preset", default="default")
    args = parser.parse_args()

    keep_freed_memory()
    dataset, task = args.task.rsplit(":", 1)
    size, settings = local_size(Path(dataset), task), {"threads": 1}
    examples = size.labels["train"]
    if args.method != "lightgbm":
        settings |= {"epochs": 1, "ensemble": 1, "max_steps": STEPS}
        examples = min(examples, STEPS * 512)
    with tempfile.TemporaryDirectory() as os.environ["RDL_PEMIX_CACHE"]:
        train, wall, cpu = rdl_pemix.train, time.perf_counter(), time.process_time()
        run = train(dataset, task, method=args.method, preset=args.preset, settings=settings).result
    cpu = time.process_time() - cpu
    share = cpu / (time.perf_counter() - wall)  # of a core, on a busy machine
    print(
        f"{task} {args.method} {args.preset}: {size}; {cpu:.0f} s in all; "
        f"{1e6 * share * run.prepare_s / size.cells:.1f} us a cell; "
        f"{1e3 * share * run.train_epoch_s / examples:.2f} ms an example; {run.peak_rss_mb} MB"
    )


if __name__ == "__main__":
    main()
