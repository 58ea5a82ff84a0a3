"""From one task's runs to its summary, the areas under its curves, and its paired differences."""

from collections import defaultdict
from typing import Any

import numpy as np

from rdl_pemix.relational.metrics import sign
from rdl_pemix.study.paired import ERROR_RATE, difference
from rdl_pemix.study.recovery import paired_scores, recoveries

_SCORES = ("val", "test_frozen", "test_rolling")
_BASELINE = "rdl"
_RIVALS = (("rdl-pemix", "rdl-mim"), ("context-pemix", "rdl-carry"))
_BySeed = dict[int, tuple[float, np.ndarray]]


def analyse(
    records: list[dict[str, Any]],
    score: str,
    telling: int | None = None,
    baseline: str | None = None,
) -> dict[str, Any]:
    """`score` names the test score that is compared. `telling` is as in `difference`.

    Every method is compared with `baseline`: by default `rdl`, or else the first.
    """
    groups = defaultdict(list)
    for record in records:
        groups[record["injection"] or "none", record["method"]].append(record)
    cells = {
        key: {r["seed"]: (r[score], np.array(r["influence"][score])) for r in runs}
        for key, runs in groups.items()
        if runs[0][score] is not None
    }
    areas, rates = _areas(cells)
    metric = records[0]["metric"] if records else "mae"
    # Other scores lie between 0 and 1, so no gap is wider than that, or than an area's rates.
    widest = {name: x[-1] - x[0] for name, x in rates.items()}
    methods = list(dict.fromkeys(method for _, method in cells))
    baseline = baseline or (_BASELINE if _BASELINE in methods or not methods else methods[0])
    # The area under one outage says nothing new, and would widen every other interval.
    told = {k: v for k, v in areas.items() if "outage " not in k[0] or len(rates[k[0]]) > 2}
    differences = _differences(cells | told, sign(metric), telling, baseline)
    for row in differences if metric != "mae" else ():
        if row["low"] is not None:
            limit = widest.get(row["injection"], 1.0)
            row["low"], row["high"] = max(row["low"], -limit), min(row["high"], limit)
    return {
        "score": score,
        "error_rate": ERROR_RATE,
        "summary": [_summary(*key, runs) for key, runs in groups.items()],
        "areas": [
            {"mechanism": name.removeprefix("area of "), "rates": rates[name], "method": method}
            | _spread("area", [value for value, _ in by_seed.values()])
            for (name, method), by_seed in areas.items()
        ],
        "differences": differences,
        "recoveries": recoveries(cells, baseline, sign(metric), telling),
        "runs": [{k: v for k, v in r.items() if k != "influence"} for r in records],
    }


def _summary(injection: str, method: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    row = {"injection": injection, "method": method, "seeds": len(runs)}
    for score in _SCORES:
        row |= _spread(score, [run[score] for run in runs if run[score] is not None])
    return row | {"train_epoch_s": float(np.median([run["train_epoch_s"] for run in runs]))}


def _spread(name: str, values: list[float]) -> dict[str, float | None]:
    return {
        f"{name}_mean": float(np.mean(values)) if values else None,
        f"{name}_std": float(np.std(values, ddof=1)) if len(values) > 1 else None,
    }


def _areas(
    cells: dict[tuple[str, str], _BySeed],
) -> tuple[dict[tuple[str, str], _BySeed], dict[str, list[float]]]:
    """Trapezoidal and not normalised. The data as they are count as each mechanism's rate 0."""
    conditions = list(dict.fromkeys(condition for condition, _ in cells))
    curves: dict[str, dict[float, str]] = {}
    for condition in (c for c in conditions if c != "none"):
        mechanism, rate = condition.split(":")
        start = {0.0: "none"} if "none" in conditions else {}
        curves.setdefault(f"area of {mechanism}", start)[float(rate)] = condition
    areas, rates = {}, {name: sorted(curve) for name, curve in curves.items() if len(curve) > 1}
    for name, x in rates.items():
        for method in dict.fromkeys(method for _, method in cells):
            points = [cells.get((curves[name][rate], method), {}) for rate in x]
            if seeds := [seed for seed in points[0] if all(seed in point for point in points)]:
                areas[name, method] = {
                    seed: (
                        float(np.trapezoid([point[seed][0] for point in points], x)),
                        np.asarray(np.trapezoid([point[seed][1] for point in points], x, axis=0)),
                    )
                    for seed in seeds
                }
    return areas, rates


def _differences(
    cells: dict[tuple[str, str], _BySeed], direction: int, telling: int | None, baseline: str
) -> list[dict[str, Any]]:
    """Every method against the baseline, and each mixture against its plain rival."""
    methods = list(dict.fromkeys(method for _, method in cells))
    pairs = [(method, baseline) for method in methods if method != baseline]
    pairs += [pair for pair in _RIVALS if baseline not in pair]
    planned = [
        (condition, pair, scores)
        for condition in dict.fromkeys(condition for condition, _ in cells)
        for pair in pairs
        if (scores := paired_scores(cells, *((condition, method) for method in pair)))
    ]
    return [
        {"injection": condition, "method": pair[0], "baseline": pair[1], "seeds": len(ours.values)}
        | difference(ours, theirs, direction, len(planned), telling)
        for condition, pair, (ours, theirs) in planned
    ]
