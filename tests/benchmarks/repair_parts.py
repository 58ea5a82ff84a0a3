"""What each part of the repair wins back, on validation, with the same networks for all.

Example: repair_parts.py data/rel-f1 driver-position
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from rdl_pemix.models.estimators.methods import resolve
from rdl_pemix.models.estimators.protocol import Resources
from rdl_pemix.models.splits import Splits
from rdl_pemix.models.training import fit_method, score_on_validation

OUTAGES = [("columns", 0.5), ("u-mcar", 0.7), ("rt", 0.5)]
DIAGONAL = {"fill_rank": 0, "fill_components": 5}
PARTS = {
    "All": {},
    "No positions": {"fill_positions": False},
    "No context": {"fill_context": False},
    "No correlation": DIAGONAL,
    "Neither": DIAGONAL | {"fill_context": False},
}


def with_repair(fit, repair):
    return replace(fit, train=fit.train.but(preprocessor=replace(fit.preprocessor, repair=repair)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("task")
    parser.add_argument("--networks", type=int, default=4)
    parser.add_argument("--masks", type=int, default=8)
    args = parser.parse_args()

    splits, method = Splits(args.dataset, args.task), resolve("rdl")
    settings = method.settings_under("default", {"ensemble": 1})
    fits = [fit_method(splits, method, settings, n, Resources()) for n in range(args.networks)]
    repairs = {}
    for name, changes in PARTS.items():
        started, own = (
            time.process_time(),
            settings.model_copy(update={"fill": "context"} | changes),
        )
        repairs[name] = splits.for_fit(own)[0].preprocessor.repair
        print(f"{name}: fitted in {time.process_time() - started:.1f} CPU seconds")
    for mechanism, rate in OUTAGES:
        scores = []
        for mask in range(args.masks):
            after, fit = splits.after_outage(mechanism, rate, 100 + mask), fits[mask % len(fits)]
            twins = (with_repair(fit, r) for r in repairs.values())
            scores.append([fit.val, *(score_on_validation(after, t) for t in (fit, *twins))])
        whole, lost, *repaired = np.mean(scores, 0)
        shares = (
            f"{n} {(s - lost) / (whole - lost):.0%}" for n, s in zip(PARTS, repaired, strict=True)
        )
        print(f"{mechanism}:{rate}", ", ".join(shares), flush=True)


if __name__ == "__main__":
    main()
