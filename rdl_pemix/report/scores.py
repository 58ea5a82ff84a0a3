"""Scores as terminal tables."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from rdl_pemix.report.terminal import print_table, say

_METRICS = {"roc_auc": "AUROC, higher is better", "mae": "MAE, lower is better"}
_SCORES = {"val": "validation", "test_frozen": "test, frozen", "test_rolling": "test, rolling"}
_PROTOCOLS = (
    "Frozen sees the database as of the test cut. Rolling sees all rows before each prediction."
)


def print_run(run: Mapping[str, Any]) -> None:
    rows = []
    for table, columns in run["column_types"].items():
        kinds = dict.fromkeys(columns.values())
        groups = (f"{k}: {', '.join(c for c in columns if columns[c] == k)}" for k in kinds)
        rows.append([table, "\n".join(groups) or "keys only"])
    print_table(["table", "columns (change with --column-type TABLE.COLUMN=TYPE)"], rows)
    _print_title(run, f"seed {run['seed']}")
    scores = [_format_score(run[score]) for score in _SCORES]
    print_table(["method", *_SCORES.values()], [[run["method"], *scores]])
    say(
        f"Kept epoch {run['best_epoch']} of {len(run['val_by_epoch'])}. Preparing took "
        f"{run['prepare_s']:.1f} s and an epoch {run['train_epoch_s']:.2f} s; "
        f"peak memory was {run['peak_rss_mb']:,} MB."
    )
    _print_notes([run])


def print_comparison(comparison: Mapping[str, Any]) -> None:
    seeds = comparison["summary"][0]["seeds"]
    _print_title(comparison["runs"][0], f"mean ± sd of {seeds} seeds" if seeds > 1 else "one seed")
    for injection, group in groupby(comparison["summary"], lambda row: row.get("injection")):
        if injection:
            _print_injection(injection, comparison["runs"])
        rows = [
            [
                row["method"],
                *(_format_score(row[f"{score}_mean"], row[f"{score}_std"]) for score in _SCORES),
                f"{row['train_epoch_s']:.2f}",
            ]
            for row in group
        ]
        print_table(["method", *_SCORES.values(), "s/epoch"], rows)
    _print_notes(comparison["runs"])
    say("A gap smaller than the spread over seeds is not evidence of a difference.")


def _print_injection(injection: str, runs: Iterable[Mapping[str, Any]]) -> None:
    shares = [run["injected_share"] for run in runs if run["injection"] == injection]
    spans = []
    for split in ("train", "val", "test"):
        if found := sorted(share[split] for share in shares if share[split] is not None):
            ends = dict.fromkeys(f"{value:.0%}" for value in (found[0], found[-1]))
            spans.append(f"{split} {' to '.join(ends)}")
    say(f"\n{injection} removed {', '.join(spans)}" if spans else "\nNothing removed", style="bold")


def _print_title(run: Mapping[str, Any], seeds: str) -> None:
    say(f"{run['dataset']}, {run['task']}", style="bold")
    say(f"{_METRICS[run['metric']]}; {run['preset']} preset; {seeds}")


def _format_score(value: float | None, spread: float | None = None) -> str:
    if value is None:
        return "no labels"
    digits = 3 if value < 100 else 1
    return f"{value:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")


def _print_notes(runs: Iterable[Mapping[str, Any]]) -> None:
    notes = [_PROTOCOLS]
    for run in runs:
        if run["lost_columns"] and not run["injection"]:
            notes.append(f"{run['method']} loses to NULLs: {', '.join(run['lost_columns'])}.")
        if run["position_share"]:
            shares = ", ".join(
                f"{name} {share:.0%}" for name, share in run["position_share"].items()
            )
            notes.append(f"Rows whose entity has a graph position: {shares}.")
            if not any(run["position_share"].values()):
                notes.append(
                    "The graph is all tiny components, as when rows share no second parent, so "
                    "rdl-pemix acts like rdl-gmm here."
                )
    say("\n".join(dict.fromkeys(notes)))
