"""A study's test scores as papers print them: tasks by methods, with each row's best in bold."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from rdl_pemix.report.rendering import latex_text
from rdl_pemix.report.scores import shown_scores

_METRICS = {"roc_auc": "AUROC", "mae": "MAE", "map": "MAP", "macro_f1": "Macro-F1", "nmae": "NMAE"}
_LOWER_IS_BETTER = ("mae", "nmae")
_ROWS_A_PAGE = 30


class _Row(NamedTuple):
    caption: str  # rows with the same one form a table
    labels: dict[str, str]  # by heading
    metric: str
    scores: dict[str, tuple[float, float | None]]  # by method: the mean, and the sd if any


def paper_tables(study: Mapping[str, Any]) -> list[str]:
    """The lines of LaTeX for whichever of its four parts a `study` has."""
    rows = [
        *(row for one in study.get("comparisons", ()) for row in _comparison_rows(one)),
        *(row for one in study.get("experiments", ()) for row in _experiment_rows(one)),
        *(row for one in study.get("imputations", ()) for row in _imputation_rows(one)),
        *_board_rows(study.get("boards", ())),
    ]
    tables = defaultdict(list)
    for row in _told_apart(row for row in rows if row.scores):
        tables[row.caption].append(row)
    return [
        line
        for table in tables.values()
        for start in range(0, len(table), _ROWS_A_PAGE)
        for line in _table(table[start : start + _ROWS_A_PAGE])
    ]


def _comparison_rows(comparison: Mapping[str, Any]) -> Iterator[_Row]:
    score = comparison["score"]
    summary = comparison["summary"]
    protocol = shown_scores(comparison["runs"]).get(score, "test").partition(", ")[2]
    caption = f"Test scores under the {protocol} protocol" if protocol else "Test scores"
    for injection in dict.fromkeys(row["injection"] for row in summary):
        scored = [
            r for r in summary if r["injection"] == injection and r[f"{score}_mean"] is not None
        ]
        labels = {"Data set": comparison["dataset"], "Task": comparison["task"]}
        yield _Row(
            f"{caption}, {_seeds(max(row['seeds'] for row in summary))}",
            labels | {"Removed": injection},
            comparison["metric"],
            {row["method"]: (row[f"{score}_mean"], row[f"{score}_std"]) for row in scored},
        )


def _experiment_rows(experiment: Mapping[str, Any]) -> Iterator[_Row]:
    rates = experiment["rates"]
    mechanism = experiment["mechanism"]
    caption = "Test scores"
    removed = f"{mechanism}:{rates[0]:g}" if mechanism else "none"
    if len(rates) > 1:
        caption = f"Area under the test score over {len(rates)} missing rates"
        caption = f"{caption}, {rates[0]:.0%} to {rates[-1]:.0%}"
        removed = mechanism
    for score, metric in ("test", experiment["metric"]), ("test_auroc", "roc_auc"):
        curves = {m["method"]: m[score] for m in experiment["methods"] if m.get(score)}
        by_method = {
            name: curve["area"] if len(rates) > 1 else curve["by_rate"][0]
            for name, curve in curves.items()
        }
        yield _Row(
            f"{caption}, {_seeds(len(experiment['seeds']))}",
            {"Graph": experiment["data"], "Removed": removed},
            metric,
            {name: (spread["mean"], spread["std"]) for name, spread in by_method.items()},
        )


def _imputation_rows(benchmark: Mapping[str, Any]) -> Iterator[_Row]:
    errors: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in benchmark["runs"]:
        errors[f"{run['mechanism']}:{run['rate']:g}"][run["imputer"]].append(run["mae"])
    for removed, by_imputer in errors.items():
        yield _Row(
            f"Error on hidden entries, {_seeds(benchmark['repeats'], 'mask')}",
            {"Graph": benchmark["data"], "Removed": removed},
            "mae",
            {
                name: (fmean(maes), stdev(maes) if maes[1:] else None)
                for name, maes in by_imputer.items()
            },
        )


def _board_rows(boards: Iterable[Mapping[str, Any]]) -> Iterator[_Row]:
    for board in boards:
        for run in board["runs"]:
            score = (run["nmae"] or run)[f"test_{board['protocol']}"]
            if score is not None:
                yield _Row(
                    f"Leaderboard tasks under the {board['protocol']} protocol, one seed",
                    {"Data set": run["dataset"], "Task": run["task"]},
                    "nmae" if run["nmae"] else run["metric"],
                    {board["method"]: (score, None)},
                )


def _seeds(count: int, unit: str = "seed") -> str:
    return f"one {unit}" if count == 1 else f"mean ± standard deviation of {count} {unit}s"


def _told_apart(rows: Iterable[_Row]) -> Iterator[_Row]:
    """A study may hold one task twice, with other settings. The later rows are numbered."""
    seen = Counter[tuple[str, ...]]()
    for row in rows:
        key = (row.caption, row.metric, *row.labels.values())
        seen[key] += 1
        heading = "Task" if "Task" in row.labels else "Graph"
        name = row.labels[heading]
        if seen[key] > 1:
            name += f" ({seen[key]})"
        yield row._replace(labels=row.labels | {heading: name})


def _table(rows: Sequence[_Row]) -> list[str]:
    methods = list(dict.fromkeys(method for row in rows for method in row.scores))
    headings = list(dict.fromkeys(heading for row in rows for heading in row.labels))
    if all(row.labels.get("Removed") == "none" for row in rows):
        headings.remove("Removed")
    body = []
    for row in rows:
        arrow = r"$\downarrow$" if row.metric in _LOWER_IS_BETTER else r"$\uparrow$"
        metric = f"{_METRICS.get(row.metric, row.metric.capitalize())} {arrow}"
        labels = (latex_text(row.labels.get(heading, "")) for heading in headings)
        body.append(" & ".join([*labels, metric, *_cells(row, methods)]) + r" \\")
    caption = f"{rows[0].caption}."
    if len(methods) > 1:
        caption += " The best mean of each row is in bold."
    return [
        r"\begin{table}[ht]",
        r"\centering\small",
        rf"\caption{{{latex_text(caption)}}}",
        r"\providecommand{\resizebox}[3]{#3}% with graphicx, a wide table is scaled to fit",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * (len(headings) + 1)}{'c' * len(methods)}}}",
        r"\toprule",
        " & ".join(map(latex_text, [*headings, "Metric", *methods])) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
        "",
    ]


def _cells(row: _Row, methods: Sequence[str]) -> Iterator[str]:
    """Means that are equal as printed are all bold."""
    means = [mean for mean, _ in row.scores.values()]
    best = min(means) if row.metric in _LOWER_IS_BETTER else max(means)
    digits = 1 if best >= 100 else 3 if best >= 0.1 else 4
    for method in methods:
        if method not in row.scores:
            yield "--"
            continue
        mean, spread = row.scores[method]
        text = f"{mean:.{digits}f}"
        if len(means) > 1 and text == f"{best:.{digits}f}":
            text = rf"\textbf{{{text}}}"
        yield text if spread is None else rf"{text} {{\scriptsize$\pm$ {spread:.{digits}f}}}"
