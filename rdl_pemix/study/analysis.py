"""From one task's runs to its summary, its paired differences, and what an outage costs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t

from rdl_pemix.study.grid import area, mean_and_std
from rdl_pemix.tasks.task_types import metric_named

ERROR_RATE = 0.05
_FEWEST_GROUPS = 5

RunsByCondition = Mapping[
    tuple[str, str], Mapping[int, tuple[float, np.ndarray]]
]  # by condition and method
_SHARES = np.arange(-300, 301) / 100

_SCORES = ("val", "test_frozen", "test_rolling")
_BASELINE = "rdl"
_RIVALS = (("rdl-pemix", "rdl-mim"), ("context-pemix", "rdl-carry"))
_BySeed = dict[int, tuple[float, np.ndarray]]


class PairedScores(NamedTuple):
    """One method's scores, by seed. Sums and multiples of these are scores too."""

    values: np.ndarray  # [seeds]
    influence: np.ndarray  # [seeds, groups of entities]


def difference(
    ours: PairedScores,
    theirs: PairedScores,
    direction: int,
    comparisons: int,
    telling: int | None = None,
) -> dict[str, Any]:
    """The mean difference, its interval, and a verdict.

    The intervals of `comparisons` differences hold together with probability 1 - ERROR_RATE or
    more (Bonferroni). Each source of noise gets its own t quantile (Banerjee, 1961), which stays
    valid with very few seeds, where pooled degrees of freedom do not. `telling` counts the groups
    that the variance rests on, if not all.
    """
    gaps = ours.values - theirs.values
    pulls = ours.influence - theirs.influence
    (seeds, groups) = pulls.shape
    mean = float(gaps.mean())
    telling = groups if telling is None else telling
    if seeds < 2 or telling < _FEWEST_GROUPS:
        return {"difference": mean, "low": None, "high": None, "verdict": "too few to tell"}
    by_seeds = gaps.var(ddof=1) / seeds
    # What one seed happens to do on one entity is already in the spread over seeds.
    by_entities = (pulls.mean(0) ** 2 - pulls.var(0, ddof=1) / seeds).sum()
    by_entities *= telling / (telling - 1)
    quantiles = t.isf(ERROR_RATE / comparisons / 2, [seeds - 1, telling - 1])
    margin = float(np.sqrt(quantiles**2 @ [by_seeds, max(by_entities, 0)]))
    verdict = "no clear difference"
    if abs(mean) > margin + 1e-9:
        verdict = "better" if direction * mean > 0 else "worse"
    return {"difference": mean, "low": mean - margin, "high": mean + margin, "verdict": verdict}


def paired_scores(cells: RunsByCondition, *keys: tuple[str, str]) -> list[PairedScores]:
    """The scores of these cells on the seeds that all of them have. Empty if there are none."""
    seeds = sorted(set.intersection(*(set(cells.get(key, ())) for key in keys)))
    by_key = (zip(*(cells[key][seed] for seed in seeds), strict=True) for key in keys)
    return [PairedScores(*map(np.array, parts)) for parts in by_key] if seeds else []


def recoveries(
    cells: RunsByCondition, baseline: str, direction: int, telling: int | None
) -> list[dict[str, Any]]:
    """A row for each outage and method. Each interval holds by itself, at 95%.

    The share's interval is Fieller's: all shares s for which the method's gain is not clearly
    different from s times the loss. It is given only where the loss itself is clear.
    """
    rows = []
    for outage, method in (k for k in cells if k[0].startswith("outage ") and k[1] != baseline):
        if not (
            found := paired_scores(cells, ("none", baseline), (outage, baseline), (outage, method))
        ):
            continue
        clean, hit, ours = found
        loss, gain = (difference(other, hit, direction, 1, telling) for other in (clean, ours))
        row: dict[str, Any] = {
            "injection": outage,
            "method": method,
            "baseline": baseline,
            "seeds": len(hit.values),
        }
        row |= {"loss": direction * loss["difference"], "clear_loss": loss["verdict"] == "better"}
        share = gain["difference"] / loss["difference"] if row["loss"] > 0 else None
        held = [
            s
            for s in (_SHARES if row["clear_loss"] else ())
            for expected in [
                PairedScores(*(h + s * (c - h) for c, h in zip(clean, hit, strict=True)))
            ]
            if difference(ours, expected, direction, 1, telling)["verdict"] == "no clear difference"
        ]
        ends = (float(min(held)), float(max(held))) if held else (None, None)
        rows.append(row | {"won_back": share, "low": ends[0], "high": ends[1]})
    return rows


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
    differences = _differences(cells | told, metric_named(metric).sign, telling, baseline)
    for row in differences if metric_named(metric).sign > 0 else ():
        if row["low"] is not None:
            limit = widest.get(row["injection"], 1.0)
            row["low"], row["high"] = max(row["low"], -limit), min(row["high"], limit)
    return {
        "score": score,
        "error_rate": ERROR_RATE,
        "summary": [_summary(*key, runs) for key, runs in groups.items()],
        "areas": [
            {"mechanism": name.removeprefix("area of "), "rates": rates[name], "method": method}
            | mean_and_std([value for value, _ in by_seed.values()], "area_")
            for (name, method), by_seed in areas.items()
        ],
        "differences": differences,
        "recoveries": recoveries(cells, baseline, metric_named(metric).sign, telling),
        "runs": [{k: v for k, v in r.items() if k != "influence"} for r in records],
    }


def _summary(injection: str, method: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    row = {"injection": injection, "method": method, "seeds": len(runs)}
    for score in _SCORES:
        row |= mean_and_std([run[score] for run in runs if run[score] is not None], f"{score}_")
    return row | {"train_epoch_s": float(np.median([run["train_epoch_s"] for run in runs]))}


def _areas(
    cells: dict[tuple[str, str], _BySeed],
) -> tuple[dict[tuple[str, str], _BySeed], dict[str, list[float]]]:
    """The data as they are count as each mechanism's rate 0."""
    conditions = list(dict.fromkeys(condition for condition, _ in cells))
    curves: dict[str, dict[float, str]] = {}
    for condition in (c for c in conditions if c != "none"):
        mechanism, rate = condition.split(":")
        start = {0.0: "none"} if "none" in conditions else {}
        curves.setdefault(f"area of {mechanism}", start)[float(rate)] = condition
    areas = {}
    rates = {name: sorted(curve) for name, curve in curves.items() if len(curve) > 1}
    for name, x in rates.items():
        for method in dict.fromkeys(method for _, method in cells):
            points = [cells.get((curves[name][rate], method), {}) for rate in x]
            if seeds := [seed for seed in points[0] if all(seed in point for point in points)]:
                areas[name, method] = {
                    seed: (
                        float(area(x, [point[seed][0] for point in points])),
                        area(x, [point[seed][1] for point in points]),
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
