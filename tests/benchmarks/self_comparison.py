"""How often `compare`'s statistics find a difference between a method and itself.

One method is trained on many seeds. Each trial deals those runs at random to several made-up
methods and analyses them as `compare` would. Trials share runs, so they are not independent.
Example: self_comparison.py data/rel-f1:driver-top3 --out runs
"""

import argparse

import numpy as np

from rdl_pemix.models.estimators.methods import resolve
from rdl_pemix.report.progress import Progress
from rdl_pemix.settings import make_settings
from rdl_pemix.study.analysis import analyse
from rdl_pemix.study.relational_runs import Run, TaskReference
from rdl_pemix.study.runner import Runner


def alarm_rate(records, groups, methods, seeds, trials):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(trials):
        dealt = [
            records[i] | {"method": str(place // seeds), "seed": place % seeds}
            for place, i in enumerate(rng.permutation(len(records))[: methods * seeds])
        ]
        differences = analyse(dealt, "test_rolling", groups)["differences"]
        alarms += any(row["verdict"] != "no clear difference" for row in differences)
    return alarms / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--out")
    args = parser.parse_args()

    settings = make_settings("default", epochs=args.epochs, ensemble=1)
    method = resolve("rdl-pemix")
    designs = [(2, 2), (2, 3), (2, 5), (2, 10), (5, 3), (5, 5)]
    print("| Task |", " | ".join(f"{m} methods, {s} seeds" for m, s in designs), "|")
    with Runner(args.out, None, None, Progress(False)) as runner:
        for dataset, task in (name.rsplit(":", 1) for name in args.tasks):
            problem = TaskReference.of(dataset, task, {})
            runs = [Run(problem, method, "default", settings, s) for s in range(args.runs)]
            records = runner.results([run.job() for run in runs], task)
            splits = problem.splits()
            groups = splits.metric.effective_sample_size(splits.labels["test"])
            rates = [alarm_rate(records, groups, *design, args.trials) for design in designs]
            print(f"| {task} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)


if __name__ == "__main__":
    main()
