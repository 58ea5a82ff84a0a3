"""Whether `audit`'s figures foretell where the PEMix encoder helps, in a finished NULL study.

Injected NULLs are audited on one mask, of seed 0.
Example: null_study.py runs/null-study --data data
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from scipy import stats

import rdl_pemix
from rdl_pemix.missingness.injection import parse_injection
from rdl_pemix.tasks.task_types import metric_named

FIGURES = ["null_share", "ratio", "label_correlation"]


def gains(study):
    """The share of `mean`'s error that each other encoder saves, on GraphSAGE."""
    scores = pd.read_csv(study / "summary.csv").query("method.str.endswith('+sage')")
    scores["error"] = [
        metric_named(row.metric).error(row.test_rolling_mean) for row in scores.itertuples()
    ]
    errors = scores.pivot_table("error", ["injection", "dataset", "task"], "method")
    return 1 - errors.drop(columns="mean+sage").div(errors["mean+sage"], axis=0)


def audited(dataset, task, injection):
    """The NULL share, the median co-missingness ratio, and the strongest link with the label."""
    with tempfile.TemporaryDirectory() as scratch:
        if injection != "none":
            masked = rdl_pemix.inject(dataset, *parse_injection(injection), seed=0)
            masked.save(dataset := Path(scratch) / "masked")
        audit = rdl_pemix.audit(dataset, task=task).to_dict()
    ratios = pd.Series([row["ratio"] for row in audit["clustering"]], dtype=float)
    links = [abs(row["correlation"]) for row in audit["task"]["columns"]]
    return audit["null_share"], ratios.median(), max(links, default=0.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    table = gains(args.study)
    table[FIGURES] = [
        audited(args.data / dataset, task, injection) for injection, dataset, task in table.index
    ]
    print(table.round(3).to_string())
    for injection, rows in table.groupby("injection"):
        for figure in FIGURES:
            rho, p = stats.spearmanr(rows[figure], rows["pemix+sage"], nan_policy="omit")
            print(f"{injection}, {figure}: Spearman {rho:+.2f} with the gain, p = {p:.2f}")


if __name__ == "__main__":
    main()
