"""What `bfloat16=true` does to an epoch's time and to the validation score.

A processor without bfloat16 instructions ignores the setting. The third run shows its effect on
the score anywhere, by rounding the operands of every dense product.
Example: bfloat16.py data/rel-f1:driver-top3
"""

import argparse
from contextlib import nullcontext

import numpy as np
from torch.utils._python_dispatch import TorchDispatchMode

from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.settings import make_settings
from rdl_pemix.relational.training import train_networks
from rdl_pemix.report.progress import Progress

OPERANDS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "_linear_pointwise": (0, 1)}


class RoundedProducts(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        rounded = OPERANDS.get(function.overloadpacket.__name__, ())
        args = [a.bfloat16().to(a.dtype) if i in rounded else a for i, a in enumerate(args)]
        return function(*args, **(kwargs or {}))


def measure(prepared, seeds, mode=nullcontext):
    runs = []
    for seed in range(seeds):
        with mode():
            runs.append(train_networks(prepared, "rdl-pemix", seed, Progress(False)))
    return np.mean([run.val for run in runs]), np.median([run.curve.seconds for run in runs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()

    print("| Task | float32 | bfloat16 | Rounded operands |")
    print("|---|---|---|---|")
    settings = make_settings("default", epochs=args.epochs, ensemble=1)
    for dataset, task in (name.rsplit(":", 1) for name in args.tasks):
        exact = Prepared(dataset, task, settings)
        short = exact.under(settings.model_copy(update={"bfloat16": True}))
        cells = ["{:.4f} at {:.2f} s".format(*measure(p, args.seeds)) for p in (exact, short)]
        rounded = measure(exact, args.seeds, RoundedProducts)[0]
        print(f"| {task} | {' | '.join(cells)} | {rounded:.4f} |", flush=True)


if __name__ == "__main__":
    main()
