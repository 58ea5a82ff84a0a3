"""A comparison as sections of scores, areas and paired differences, and as files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import pandas as pd

from rdl_pemix.report.comparison_plots import comparison_figures
from rdl_pemix.report.figures import file_stems, picture_files
from rdl_pemix.report.paper_tables import paper_tables
from rdl_pemix.report.rendering import as_html, latex, markdown, print_sections
from rdl_pemix.report.scores import (
    format_score,
    format_settings,
    run_notes,
    run_title,
    shown_scores,
)
from rdl_pemix.report.section import Section, deferred
from rdl_pemix.report.table_files import csv_text

_PLOT_OF_COLUMN = {"area": "robustness", "gap": "intervals", "won back": "outages"}

_RUN_COLUMNS = ["injection", "method", "seed", "val", "test_frozen", "test_rolling", "best_epoch"]


def illustrated(
    comparison: Mapping[str, Any], figures: Mapping[str, Any] | None = None
) -> list[Section]:
    """Each of a comparison's tables, with the plot that shows it: one of `figures`, if given."""
    every = cache(deferred("comparison_plots", "comparison_figures", comparison))

    def plot(name: str) -> Any:
        drawn: Any = figures or every()
        return drawn[name]

    sections = []
    for section in [*comparison_sections(comparison), *failure_sections(comparison["failures"])]:
        names = [_PLOT_OF_COLUMN[h] for h in section.headers if h in _PLOT_OF_COLUMN]
        sections.append(section._replace(plot=partial(plot, names[0])) if names else section)
    return sections


def print_comparison(comparison: Mapping[str, Any]) -> None:
    print_sections(illustrated(comparison))


def print_recoveries(comparison: Mapping[str, Any]) -> None:
    """Of a comparison under outages, only what was lost and won back."""
    print_sections([*_recovery_sections(comparison), *failure_sections(comparison["failures"])])


def comparison_sections(comparison: Mapping[str, Any]) -> Iterator[Section]:
    summary = comparison["summary"]
    runs = comparison["runs"]
    scores = shown_scores(runs)
    score = scores.get(comparison["score"], "test")
    task = comparison["task"]
    injected = any(run["injection"] for run in runs)

    def keys(row: Mapping[str, Any]) -> list[str]:
        return [row["injection"]] * injected + [row["method"]]

    headers = ["removed"] * injected + ["method"]
    seeds = max((row["seeds"] for row in summary), default=0)
    rows = [
        [
            *keys(row),
            *(format_score(row[f"{name}_mean"], row[f"{name}_std"]) for name in scores),
            *[f"{row['train_epoch_s']:.2f}"] * (not injected),
        ]
        for row in summary
    ]
    spread = f"mean ± sd of {seeds} seeds" if seeds > 1 else "one seed"
    notes = [*_injection_notes(runs), *run_notes(runs)]
    notes += [] if comparison["tune"] else _setting_notes(runs)
    columns = [*headers, *scores.values(), *["s/epoch"] * (not injected)]
    yield Section(f"{run_title(comparison)}; {spread}", columns, rows, notes)

    if comparison["tune"]:
        chosen = {(run["injection"] or "none", run["method"]): run["settings"] for run in runs}
        rows = [[*keys(r), format_settings(chosen[r["injection"], r["method"]])] for r in summary]
        title = f"{task}: chosen on validation, in {comparison['tune']} trials each"
        yield Section(title, [*headers, "settings"], rows)
    yield from _recovery_sections(comparison)
    if comparison["areas"]:
        rows = [
            [
                row["mechanism"],
                ", ".join(f"{rate:.0%}" for rate in row["rates"]),
                row["method"],
                format_score(row["area_mean"], row["area_std"]),
            ]
            for row in comparison["areas"]
        ]
        title = f"{task}: area under the curve of {score}"
        yield Section(title, ["mechanism", "rates", "method", "area"], rows)
    if differences := comparison["differences"]:
        rows = [[*keys(r), r["baseline"], *_interval(r), r["verdict"]] for r in differences]
        note = (
            "Intervals cover seeds and test entities, and hold together for the whole table with "
            f"{1 - comparison['error_rate']:.0%} confidence. A wide one shows no equality: more "
            "seeds or fewer comparisons narrow it."
        )
        if all(row["low"] is None for row in differences):
            note = "An interval needs two seeds, and five test entities with each outcome."
        columns = [*headers, "minus", "gap", "interval", "verdict"]
        yield Section(f"{task}: paired differences in {score}", columns, rows, [note])


def failure_sections(failures: Iterable[Mapping[str, str]]) -> list[Section]:
    rows = [[failure["run"], failure["error"]] for failure in failures]
    note = "These are left out above. Running the study again tries them again."
    return [Section("Failed runs", ["run", "error"], rows, [note])] * bool(rows)


def _recovery_sections(comparison: Mapping[str, Any]) -> Iterator[Section]:
    if not (found := comparison["recoveries"]):
        return
    score = comparison["score"]
    baseline = found[0]["baseline"]
    means = {(r["injection"], r["method"]): r[f"{score}_mean"] for r in comparison["summary"]}
    rows = [["none", baseline, format_score(means["none", baseline]), "", ""]]
    for outage in dict.fromkeys(row["injection"] for row in found):
        own = [r for r in found if r["injection"] == outage]
        name = outage.removeprefix("outage ")
        rows.append([name, baseline, format_score(means[outage, baseline]), "", ""])
        rows += [
            ["", row["method"], format_score(means[outage, row["method"]]), *_won_back(row)]
            for row in own
        ]
    note = (
        "Each method was trained once, on the data as they are. 100% would be the baseline's "
        "score without the outage. Each interval holds by itself with 95% confidence."
    )
    title = f"{run_title(comparison)}; what each method wins back of {baseline}'s loss"
    name = shown_scores(comparison["runs"]).get(score, "test")
    yield Section(title, ["outage", "method", name, "won back", "interval"], rows, [note])


def _won_back(row: Mapping[str, Any]) -> tuple[str, str]:
    share = "-" if row["won_back"] is None else f"{row['won_back']:.0%}"
    if row["low"] is None:
        return share, "no clear loss"
    return share, f"{row['low']:.0%} to {row['high']:.0%}"


def _interval(row: Mapping[str, Any]) -> tuple[str, str]:
    ends = "-" if row["low"] is None else f"{row['low']:+.3f} to {row['high']:+.3f}"
    return f"{row['difference']:+.3f}", ends


def _setting_notes(runs: list[Mapping[str, Any]]) -> Iterator[str]:
    """What all methods changed of the preset, then what each changed alone."""
    by_method = {run["method"]: run["settings"] for run in runs}
    pairs = [settings.items() for settings in by_method.values()]
    shared = dict(pair for pair in next(iter(pairs), ()) if all(pair in own for own in pairs))
    if shared:
        yield f"Beside the preset: {format_settings(shared)}."
    for method, settings in by_method.items():
        if own := {name: value for name, value in settings.items() if name not in shared}:
            yield f"{method}: {format_settings(own)}."


def _injection_notes(runs: list[Mapping[str, Any]]) -> Iterator[str]:
    for injection in dict.fromkeys(run["injection"] for run in runs if run["injection"]):
        shares = [run["injected_share"] for run in runs if run["injection"] == injection]
        spans = []
        for split in ("train", "val", "test"):
            if found := sorted(share[split] for share in shares if share[split] is not None):
                ends = dict.fromkeys(f"{value:.0%}" for value in (found[0], found[-1]))
                spans.append(f"{split} {' to '.join(ends)}")
        yield f"{injection} removed {', '.join(spans)}."


def comparison_files(
    comparisons: Sequence[dict[str, Any]], title: str
) -> dict[str, str | bytes | None]:
    """Each file's content, or None where there is nothing to write."""
    files: dict[str, str | bytes | None] = {}
    sections = []
    for one, stem in zip(comparisons, file_stems(c["task"] for c in comparisons), strict=True):
        figures = comparison_figures(one)
        sections += illustrated(one, figures)
        for name, figure in figures.items():
            files |= picture_files(f"{name}-{stem}", figure)
    files["results.md"] = markdown(title, sections)
    files["results.tex"] = latex(sections, paper_tables({"comparisons": comparisons}))
    files["report.html"] = as_html(title, sections, whole_page=True) if comparisons else None
    for part in ("summary", "differences", "areas", "recoveries", "runs"):
        rows = [
            {name: one[name] for name in ("dataset", "task", "metric")}
            | ({name: row[name] for name in _RUN_COLUMNS} if part == "runs" else row)
            for one in comparisons
            for row in one[part]
        ]
        files[f"{part}.csv"] = csv_text(pd.DataFrame(rows)) if rows else None
    return files
