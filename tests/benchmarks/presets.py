"""Validation scores of the default preset and of variations on it. No test label is scored.

Example: presets.py data/rel-f1:driver-top3 --vary '{}' '{"fanouts": [6]}'
"""

import argparse
import json
import time

import numpy as np
import torch

from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.settings import make_settings
from rdl_pemix.relational.training import fit, initial_model
from rdl_pemix.report.progress import Progress


def validation_score(prepared, method, seed):
    torch.manual_seed(seed)
    scores, best, _ = fit(initial_model(prepared, method), prepared, "", Progress(False))
    return scores[best]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--vary", nargs="+", type=json.loads, default=[{}])
    parser.add_argument("--method", default="rdl-pemix")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()

    for changes in args.vary:
        cells = []
        for task in args.tasks:
            prepared = Prepared(*task.rsplit(":", 1), make_settings("default", **changes))
            started = time.perf_counter()
            scores = [validation_score(prepared, args.method, seed) for seed in range(args.seeds)]
            seconds = (time.perf_counter() - started) / args.seeds
            cells.append(f"{np.mean(scores):.3f} ({seconds:.0f} s)")
        print(f"| {json.dumps(changes)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
