"""CPU against GPU: whether the results agree, and how long each takes.

Each task is trained on both devices with one seed. The GPU's model then predicts the test split
on both. Ends with status 1 if those predictions differ by more than rounding.
With --stock, a Python as in speed.py, it also times stock RDL on both, for the paper preset.
Example: gpu.py data/rel-f1:driver-top3 --presets default,paper
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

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


def stock_epoch(python, *arguments):
    script = Path(__file__).with_name("stock_rdl.py")
    done = subprocess.run([python, script, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:  # its torch may lack CUDA
        print(done.stderr, file=sys.stderr)
        return "failed"
    return f"{json.loads(done.stdout.splitlines()[-1])['train_epoch_s']:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", metavar="DATASET:TASK")
    parser.add_argument("--presets", default="default,paper")
    parser.add_argument("--method", default="rdl-pemix")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--stock", metavar="PYTHON")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if not torch.cuda.is_available():
        sys.exit("Torch finds no GPU.")

    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads")
    print("| Task | Preset | Epoch, CPU / GPU | Run | Validation | Stock epoch | Gap |")
    print("|---|---|---|---|---|---|---|")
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
                stock = "-"
                if args.stock and preset == "paper":
                    stock = stock_epoch(args.stock, dataset, task, args.epochs, device)
                times = f"{result.train_epoch_s:.2f} s", f"{seconds:.1f} s"
                cells.append([*times, f"{result.val:.3f}", stock])
            gaps.append(largest_gap(model, dataset))
            pairs = " | ".join(map(" / ".join, zip(*cells, strict=True)))
            print(f"| {task} | {preset} | {pairs} | {gaps[-1]:.0e} |", flush=True)
    sys.exit(int(max(gaps) > TOLERANCE))


if __name__ == "__main__":
    main()
