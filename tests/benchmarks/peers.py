"""CPU seconds from start to test predictions, beside other systems, with one thread each.

A peer is a command that takes a data set's folder and a task, and prints a JSON object with
`cpu_s` and `test_rolling`. It is paired with one of our methods, which starts with an empty cache.
The two take turns, and each figure is the median of the repeats.
Example: peers.py data/rel-f1:driver-top3 --pair lightgbm=fastdfs/run --pair blend=kumo/run
"""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from statistics import median


def run(*command):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"OMP_NUM_THREADS": "1", "RDL_PEMIX_CACHE": cache}
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(command, env=environment, check=True, capture_output=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    result = json.loads(done.stdout.splitlines()[-1])
    return result.get("cpu_s", seconds), result["test_rolling"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--pair", action="append", required=True, metavar="METHOD=COMMAND")
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()

    print("| Task | Method | CPU | Peer's CPU | Ratio | Score | Peer's score |")
    print("|---|---|---|---|---|---|---|")
    for method, peer in (pair.split("=", 1) for pair in args.pair):
        ours = [sys.executable, "-m", "rdl_pemix", "train", f"--method={method}", "--device=cpu"]
        ours.append("--no-final")
        for dataset, task in (name.rsplit(":", 1) for name in args.tasks):
            turns = [
                (*run(*ours, "--json", dataset, task), *run(*shlex.split(peer), dataset, task))
                for _ in range(args.repeats)
            ]
            our_s, our_score, peer_s, peer_score = map(median, zip(*turns, strict=True))
            print(
                f"| {task} | `{method}` | {our_s:.1f} s | {peer_s:.1f} s | {our_s / peer_s:.2f} | "
                f"{our_score:.3f} | {peer_score:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
