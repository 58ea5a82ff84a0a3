"""What `bfloat16=true` does to an epoch's time and to the validation score.

The two precisions take turns, seed by seed. Example: bfloat16.py data/rel-f1:driver-top3
"""

import argparse

import numpy as np

from rdl_pemix.memory import keep_freed_memory
from rdl_pemix.models.estimators.methods import resolve
from rdl_pemix.models.estimators.protocol import Resources
from rdl_pemix.models.splits import Splits
from rdl_pemix.models.training import fit_method
from rdl_pemix.settings import make_settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    keep_freed_memory()

    print("| Task | float32 epoch | Validation | bfloat16 epoch | Validation |")
    print("|---|---|---|---|---|")
    settings = make_settings(args.preset, epochs=args.epochs, ensemble=1)
    for dataset, task in (name.rsplit(":", 1) for name in args.tasks):
        splits, method = Splits(dataset, task), resolve("rdl-pemix")
        short = settings.model_copy(update={"bfloat16": True})
        pairs = [
            [fit_method(splits, method, s, seed, Resources("cpu")) for s in (settings, short)]
            for seed in range(args.seeds)
        ]
        cells = [task]
        for runs in zip(*pairs, strict=True):
            scores = [run.val for run in runs]
            cells.append(f"{np.median([run.curve.seconds for run in runs]):.2f} s")
            cells.append(f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
