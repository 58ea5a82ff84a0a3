"""From one task's runs to its summary, its paired differences, and what an outage costs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.stats import t

from rdl_pemix.study.factors import Contrast
from rdl_pemix.study.grid import area, mean_and_std
from rdl_pemix.tasks.task_types import metric_named

_BySeed = dict[int, tuple[float, np.ndarray]]  # a score, and each group's influence on it
_RunsByCondition = Mapping[tuple[str, str], Mapping[int, tuple[float, np.ndarray]]]  # and by method

ERROR_RATE = 0.05
_FEWEST_GROUPS = 5
_SCORES = ("val", "test_frozen", "test_rolling")
_BASELINE = "rdl"
_RIVALS = (("rdl-pemix", "rdl-mim"), ("context-pemix", "rdl-carry"))


class PairedScores(NamedTuple):
    """One method's scores, by seed. Sums and multiples of these are scores too."""

    values: np.ndarray  # [seeds]
    influence: np.ndarray  # [seeds, groups of entities]


def analyse(
    records: list[dict[str, Any]],
    score: str,
    effective_size: int | None = None,
    baseline: str | None = None,
    contrasts: Sequence[Contrast] = (),
) -> dict[str, Any]:
    """The summary, areas, differences, effects and recoveries of a task's runs, in the `score`.

    Every method is compared with `baseline`: by default `rdl`, or else the first. Each of the
    `contrasts` gives an effect. `effective_size` is as in `difference`.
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
    direction = metric_named(records[0]["metric"] if records else "mae").sign
    methods = list(dict.fromkeys(method for _, method in cells))
    baseline = baseline or usual_baseline(methods)
    # The area under one outage says nothing new, and would widen every other interval.
    compared_areas = {
        (name, method): by_seed
        for (name, method), by_seed in areas.items()
        if "outage " not in name or len(rates[name]) > 2
    }
    compared = partial(_differences, cells | compared_areas, direction, effective_size)
    differences = compared(_pairs(methods, baseline))
    effects = compared(contrasts)
    if direction > 0:
        # Such scores lie between 0 and 1, so no gap is wider than that, or than an area's rates.
        widest = {name: curve_rates[-1] - curve_rates[0] for name, curve_rates in rates.items()}
        for row in differences + effects:
            if row["low"] is not None:
                limit = widest.get(row["injection"], 1.0)
                row["low"] = max(row["low"], -limit)
                row["high"] = min(row["high"], limit)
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
        "effects": effects,
        "recoveries": recoveries(cells, baseline, direction, effective_size),
        "runs": [{k: v for k, v in r.items() if k != "influence"} for r in records],
    }


def usual_baseline(methods: list[str]) -> str:
    """The one that the other `methods` are compared with, unless the user chooses."""
    return _BASELINE if _BASELINE in methods or not methods else methods[0]


def difference(
    method: PairedScores,
    baseline: PairedScores,
    direction: int,
    comparisons: int,
    effective_size: int | None = None,
) -> dict[str, Any]:
    """The mean difference, its interval, and a verdict.

    The intervals of `comparisons` differences hold together with probability 95% or more
    (Bonferroni). Each source of noise gets its own t quantile (Banerjee, 1961), which stays valid
    with very few seeds, where pooled degrees of freedom do not. `effective_size` is the
    number of groups that the variance rests on, if not all.
    """
    gaps = method.values - baseline.values
    influence = method.influence - baseline.influence
    seeds, groups = influence.shape
    mean = float(gaps.mean())
    if effective_size is None:
        effective_size = groups
    if seeds < 2 or effective_size < _FEWEST_GROUPS:
        return {"difference": mean, "low": None, "high": None, "verdict": "too few to tell"}
    by_seeds = gaps.var(ddof=1) / seeds
    # What one seed happens to do on one entity is already in the spread over seeds.
    by_entities = (influence.mean(0) ** 2 - influence.var(0, ddof=1) / seeds).sum()
    by_entities *= effective_size / (effective_size - 1)
    quantiles = t.isf(ERROR_RATE / comparisons / 2, [seeds - 1, effective_size - 1])
    margin = float(np.sqrt(quantiles**2 @ [by_seeds, max(by_entities, 0)]))
    verdict = "no clear difference"
    if abs(mean) > margin + 1e-9:
        verdict = "better" if direction * mean > 0 else "worse"
    return {"difference": mean, "low": mean - margin, "high": mean + margin, "verdict": verdict}


def recoveries(
    cells: _RunsByCondition, baseline: str, direction: int, effective_size: int | None
) -> list[dict[str, Any]]:
    """A row for each outage and method. Each interval holds by itself, at 95%.

    The share's interval is Fieller's: all shares s for which the method's gain is not clearly
    different from s times the loss. It is given only where the loss itself is clear.
    """
    rows = []
    for outage, method in cells:
        if not outage.startswith("outage ") or method == baseline:
            continue
        paired = _paired_scores(cells, ("none", baseline), (outage, baseline), (outage, method))
        if paired:
            clean, hit, repaired = paired
            row = {"injection": outage, "method": method, "baseline": baseline}
            rows.append(row | _recovery(clean, hit, repaired, direction, effective_size))
    return rows


def _recovery(
    clean: PairedScores,
    hit: PairedScores,
    repaired: PairedScores,
    direction: int,
    effective_size: int | None,
) -> dict[str, Any]:
    """What the baseline loses from `clean` to `hit`, and the share that `repaired` wins back."""
    compare = partial(difference, direction=direction, comparisons=1, effective_size=effective_size)
    loss = compare(clean, hit)
    gain = compare(repaired, hit)
    lost = direction * loss["difference"]
    is_clear = loss["verdict"] == "better"
    won_back = gain["difference"] / loss["difference"] if lost > 0 else None

    def excess(share: float) -> float:
        """Above 0 where the gain differs clearly from that `share` of the loss."""
        expected = PairedScores(
            hit.values + share * (clean.values - hit.values),
            hit.influence + share * (clean.influence - hit.influence),
        )
        gap = compare(repaired, expected)
        return max(gap["low"], -gap["high"]) - 1e-9

    def bound(step: float) -> float | None:
        if won_back is None or not is_clear:
            return None
        while excess(won_back + step) < 0:  # ends, since the loss is clear
            step *= 2
        return float(brentq(excess, won_back, won_back + step))

    return {
        "seeds": len(hit.values),
        "loss": lost,
        "clear_loss": is_clear,
        "won_back": won_back,
        "low": bound(-1),
        "high": bound(1),
    }


def _summary(injection: str, method: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    row = {"injection": injection, "method": method, "seeds": len(runs)}
    for score in _SCORES:
        row |= mean_and_std([run[score] for run in runs if run[score] is not None], f"{score}_")
    return row | {
        "train_epoch_s": float(np.median([run["train_epoch_s"] for run in runs])),
        "cpu_s": float(np.median([run["cpu_s"] for run in runs])),
    }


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
    for name, curve_rates in rates.items():
        for method in dict.fromkeys(method for _, method in cells):
            points = [cells.get((curves[name][rate], method), {}) for rate in curve_rates]
            if seeds := [seed for seed in points[0] if all(seed in point for point in points)]:
                areas[name, method] = {
                    seed: (
                        float(area(curve_rates, [point[seed][0] for point in points])),
                        area(curve_rates, [point[seed][1] for point in points]),
                    )
                    for seed in seeds
                }
    return areas, rates


def _pairs(methods: list[str], baseline: str) -> list[Contrast]:
    """Every method against the baseline, and each mixture against its plain rival."""
    pairs = [(method, baseline) for method in methods if method != baseline]
    pairs += [pair for pair in _RIVALS if baseline not in pair]
    return [Contrast(method, rival, "", [method], [rival]) for method, rival in pairs]


def _differences(
    cells: _RunsByCondition,
    direction: int,
    effective_size: int | None,
    contrasts: Sequence[Contrast],
) -> list[dict[str, Any]]:
    """A row for each condition and contrast whose runs are there. Their intervals hold together."""
    planned = []
    for condition in dict.fromkeys(condition for condition, _ in cells):
        for level, reference, under, labels, rivals in contrasts:
            if paired := _paired_scores(cells, *((condition, label) for label in labels + rivals)):
                row = {"injection": condition, "method": level, "baseline": reference}
                row |= {"under": under} if under else {}
                planned.append((row, _mean(paired[: len(labels)]), _mean(paired[len(labels) :])))
    return [
        row
        | {"seeds": len(scores.values)}
        | difference(scores, rival_scores, direction, len(planned), effective_size)
        for row, scores, rival_scores in planned
    ]


def _mean(scores: list[PairedScores]) -> PairedScores:
    return PairedScores(*(np.mean(parts, 0) for parts in zip(*scores, strict=True)))


def _paired_scores(cells: _RunsByCondition, *keys: tuple[str, str]) -> list[PairedScores]:
    """The scores of these cells on the seeds that all of them have. Empty if there are none."""
    seeds = sorted(set.intersection(*(set(cells.get(key, ())) for key in keys)))
    if not seeds:
        return []
    paired = []
    for key in keys:
        values, influence = zip(*(cells[key][seed] for seed in seeds), strict=True)
        paired.append(PairedScores(np.array(values), np.array(influence)))
    return paired
