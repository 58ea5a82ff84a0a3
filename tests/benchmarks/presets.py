"""Validation scores of the default preset and of variations on it. No test label is scored.

Example: presets.py data/rel-f1:driver-top3 --vary '{}' '{"fanouts": [6]}' --inject rt:0.5
"""

import argparse
import json
import time

import numpy as np

from rdl_pemix.missingness.injection import parse_injection
from rdl_pemix.models.estimators.methods import resolve
from rdl_pemix.study.relational_runs import Run, TaskReference


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--vary", nargs="+", type=json.loads, default=[{}])
    parser.add_argument("--methods", nargs="+", default=["rdl-pemix"])
    parser.add_argument("--preset", default="default")
    parser.add_argument("--inject", type=parse_injection)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()

    for dataset, task in (name.rsplit(":", 1) for name in args.tasks):
        problem = TaskReference.of(dataset, task, {})
        for changes in args.vary:
            for name in args.methods:
                method = resolve(name, **changes)
                settings = method.settings_under(args.preset, {})
                started, shared = time.perf_counter(), (problem, method, args.preset, settings)
                runs = [Run(*shared, seed, args.inject, "validate") for seed in range(args.seeds)]
                scores = [run.job().compute()["val"] for run in runs]
                seconds = (time.perf_counter() - started) / args.seeds
                cells = [task, json.dumps(changes), name, f"{np.mean(scores):.4f}"]
                print(f"| {' | '.join(cells)} | {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
