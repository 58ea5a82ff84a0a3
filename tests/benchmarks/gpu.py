"""CPU against GPU: whether the results agree, and how long each takes.

Each task is trained on both devices with one seed. The GPU's model then predicts the test split
on both. Ends with status 1 if those predictions differ by more than rounding.
Example: gpu.py data/rel-f1:driver-top3 --presets default,paper
"""

import argparse
import sys
import tempfile
import time
import warnings

import numpy as np
import torch

import rdl_pemix

TOLERANCE = 1e-3


def largest_gap(model, dataset):
    """Between the devices, as a share of the predictions' spread."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        cpu, gpu = (
            rdl_pemix.load(folder, device=device).predict(dataset, split="test").iloc[:, -1]
            for device in ("cpu", "cuda")
        )
    if cpu.dtype == object:
        return np.mean([a != b for a, b in zip(cpu, gpu, strict=True)])
    return (cpu - gpu).abs().max() / cpu.std()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--presets", default="default,paper")
    parser.add_argument("--method", default="rdl-pemix")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads")
    print("| Task | Preset | Epoch, CPU / GPU | Run, CPU / GPU | Val, CPU / GPU | Gap |")
    print("|---|---|---|---|---|---|")
    gaps = []
    for dataset, task in (name.rsplit(":", 1) for name in args.tasks):
        for preset in args.presets.split(","):
            options = {"method": args.method, "preset": preset, "settings": {"ensemble": 1}}
            cells = []
            for device in ("cpu", "cuda"):
                if not gaps:  # compilation and the first CUDA call are not timed
                    rdl_pemix.train(dataset, task, device=device, epochs=1, **options)
                started = time.perf_counter()
                model = rdl_pemix.train(dataset, task, device=device, epochs=args.epochs, **options)
                seconds, result = time.perf_counter() - started, model.result
                cells.append(
                    [f"{result.train_epoch_s:.2f} s", f"{seconds:.1f} s", f"{result.val:.3f}"]
                )
            gaps.append(largest_gap(model, dataset))
            pairs = " | ".join(map(" / ".join, zip(*cells, strict=True)))
            print(f"| {task} | {preset} | {pairs} | {gaps[-1]:.0e} |", flush=True)
    sys.exit(int(max(gaps) > TOLERANCE))


if __name__ == "__main__":
    main()
