"""Experiments and the imputation benchmark on single graphs, as tables and a plot."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METRICS = {"mae": "MAE (lower is better)", "macro_f1": "macro-F1 (higher is better)"}
_VERDICTS = ("harder", "same", "easier")

_Table = tuple[str, list[str], list[list[str]]]  # title, headers and rows


def curve_sections(result: dict[str, Any], most_rates: int) -> Iterator[_Table]:
    """The tables of a study's `result`, with columns for at most `most_rates` missing rates."""
    yield from _imputation_tables(result["imputations"])
    for experiment in result["experiments"]:
        yield from _score_tables(experiment, most_rates)
        if experiment["diagnostics"]:
            headers = ["injected", "missing", "ratio", "if partial", "95% of shuffles", "boundary"]
            title = f"{_title(experiment)}: co-missingness, and observed boundary per missing value"
            yield title, headers, [_diagnostic_row(row) for row in experiment["diagnostics"]]


def with_curves(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The experiments that ran some method at several rates."""
    return [e for e in result["experiments"] if len(e["rates"]) > 1 and e["methods"]]


def curves_figure(result: dict[str, Any], curves: list[dict[str, Any]]) -> "Figure | None":
    """A panel for each of `curves`, with one standard deviation shaded. A method has one colour
    throughout the study's `result`."""
    import numpy as np
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    if not curves:
        return None
    names = list(dict.fromkeys(m["method"] for e in with_curves(result) for m in e["methods"]))
    figure = Figure(figsize=(9, 4.6 * len(curves)), layout="constrained")
    panels = figure.subplots(len(curves), squeeze=False).flat
    for axes, experiment in zip(panels, curves, strict=True):
        for method in experiment["methods"]:
            points = method["test"]["by_rate"]
            number = names.index(method["method"])
            mean = np.array([point["mean"] or 0 for point in points])
            std = np.array([point["std"] or 0 for point in points])
            style: dict[str, Any] = {"color": f"C{number % 10}", "marker": "os^"[number // 10]}
            if method["method"] in ("pemix", "constant"):
                dashed = method["method"] == "constant"
                style = {"color": "black", "linestyle": ":" if dashed else "-", "linewidth": 2}
            axes.plot(experiment["rates"], mean, label=method["method"], markersize=4, **style)
            axes.fill_between(
                experiment["rates"], mean - std, mean + std, color=style["color"], alpha=0.07, lw=0
            )
        axes.set_title(_title(experiment), parse_math=False)
        axes.set(xlabel="Missing rate", ylabel=f"Test {_METRICS[experiment['metric']]}")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8.5)
    return figure


def _score_tables(experiment: dict[str, Any], most_rates: int) -> Iterator[_Table]:
    """For each score, a row for each method: at evenly spread rates, then the area over all."""
    rates = experiment["rates"]
    count = min(len(rates), most_rates)
    shown = [round(i * (len(rates) - 1) / max(count - 1, 1)) for i in range(count)]
    headers = [f"{rates[i]:.0%}" if experiment["mechanism"] else "test" for i in shown]
    if len(rates) > 1:
        headers.append(f"area of {len(rates)} rates")
    seeds = len(experiment["seeds"])
    over_seeds = f"{seeds} seeds" if seeds > 1 else f"{seeds} seed"
    for score, metric in (("test", _METRICS[experiment["metric"]]), ("test_auroc", "AUROC")):
        rows = []
        for method in experiment["methods"]:
            if score not in method:
                continue
            cells = [_cell(method[score]["by_rate"][i], with_std=len(rates) == 1) for i in shown]
            if len(rates) > 1:
                cells.append(_cell(method[score]["area"]))
            rows.append([method["method"], *cells])
        if rows:
            yield f"{_title(experiment)}: test {metric}, {over_seeds}", ["method", *headers], rows


def _diagnostic_row(row: dict[str, Any]) -> list[str]:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    ratio = row["co_missingness"] or dict.fromkeys(("ratio", "partial_ratio", "low", "high"))
    return [
        f"{row['rate']:.0%}",
        f"{row['missing_share']:.2%}",
        number(ratio["ratio"]),
        number(ratio["partial_ratio"]),
        f"{number(ratio['low'])} to {number(ratio['high'])}",
        number(row["boundary_per_missing"]),
    ]


def _imputation_tables(studies: list[dict[str, Any]]) -> Iterator[_Table]:
    for study in studies:
        if not study["runs"]:
            continue
        for metric in ("mae", "rmse"):
            cells: dict[Any, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
            for run in study["runs"]:
                cells[run["rate"], run["imputer"]][run["mechanism"]].append(run[metric])
            rows = [
                [f"{rate:.0%}", imputer, *(f"{fmean(scores):.4f}" for scores in row.values())]
                for (rate, imputer), row in cells.items()
            ]
            title = (
                f"{study['data']}: {metric.upper()} on hidden entries, mean of {study['repeats']}"
            )
            yield title, ["rate", "imputer", *next(iter(cells.values()))], rows
    rows = []
    for study in studies:
        counts = Counter((test["mechanisms"][0], test["verdict"]) for test in study["tests"])
        tallies = [
            " / ".join(str(counts[name, verdict]) for verdict in _VERDICTS) if counts else "-"
            for name in ("n-mar", "n-mnar")
        ]
        rows.append([study["data"], f"{study['adjusted_homophily']:.3f}", *tallies])
    if rows:
        title = "Mann-Whitney tests at 0.05 in which neighbour masks are harder / the same / easier"
        yield title, ["graph", "adjusted homophily", "n-mar to a-mar", "n-mnar to a-mnar"], rows


def _title(experiment: dict[str, Any]) -> str:
    return f"{experiment['data']}, {experiment['mechanism'] or 'native gaps'}"


def _cell(spread: dict[str, Any], with_std: bool = True) -> str:
    digits = 4 if spread["mean"] < 2 else 3 if spread["mean"] < 10 else 2
    std = f" ± {spread['std']:.{digits}f}" if with_std and spread["std"] is not None else ""
    return f"{spread['mean']:.{digits}f}{std}"
