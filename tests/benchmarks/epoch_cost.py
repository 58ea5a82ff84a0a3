"""Where an epoch's time goes: `rdl-pemix` against `rdl`, and against its matrix products alone.

The methods take turns, epoch by epoch, so that a change in the machine's load hits both. The floor
is the epoch's multiply-adds at the best rate that this machine reaches on a large product.
Example: epoch_cost.py data/rel-f1:driver-top3
"""

import argparse
import timeit

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rdl_pemix.memory import keep_freed_memory
from rdl_pemix.models.estimators.methods import resolve
from rdl_pemix.models.estimators.protocol import Resources
from rdl_pemix.models.network.devices import isolated
from rdl_pemix.models.splits import Splits
from rdl_pemix.nn.layers import linear
from rdl_pemix.settings import make_settings

LEFT_OPERAND = {"mm": 0, "bmm": 0, "addmm": 1, "_linear_pointwise": 0}


def epoch_runner(train, method):
    fitting = (
        resolve(method).for_run(train.preprocessor.settings, Resources("cpu")).prepare(train)(0)
    )
    return lambda epoch: fitting._epoch(fitting.network, epoch, lambda: None)


class MultiplyAdds(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if (left := LEFT_OPERAND.get(function.overloadpacket.__name__)) is not None:
            self.total += args[left].numel() * result.size(-1)
        return result


def multiply_adds(run_epoch):
    with MultiplyAdds() as counter:
        run_epoch(0)
    return counter.total


def best_rate():
    x, weight = torch.randn(2048, 512), torch.randn(512, 512)
    products = (lambda: linear(x, weight), lambda: x @ weight)
    seconds = min(min(timeit.repeat(product, number=1, repeat=50)) for product in products)
    return x.numel() * len(weight) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    keep_freed_memory()

    print("| Task | `rdl` | `rdl-pemix` | Ratio | Floor | Epoch over floor |")
    print("|---|---|---|---|---|---|")
    for dataset, task in (name.rsplit(":", 1) for name in args.tasks):
        settings = make_settings(args.preset)
        train, _ = Splits(dataset, task).for_fit(settings)
        with isolated(torch.device("cpu"), settings.threads):
            runners = [epoch_runner(train, method) for method in ("rdl", "rdl-pemix")]
            floor = multiply_adds(runners[1]) / best_rate()
            times = [[run(epoch) for run in runners] for epoch in range(args.epochs)]
        plain, mixed = np.median(times, 0)
        print(
            f"| {task} | {plain:.2f} s | {mixed:.2f} s | {mixed / plain:.2f} | {floor:.2f} s | "
            f"{mixed / floor:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
