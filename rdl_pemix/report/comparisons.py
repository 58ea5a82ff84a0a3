"""A comparison as sections of scores, areas and paired differences, and as files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import pandas as pd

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

_PLOT_OF_COLUMN = {
    "area": "robustness",
    "gap": "intervals",
    "effect": "effects",
    "won back": "outages",
}
_RUN_COLUMNS = [
    "injection",
    "method",
    "seed",
    "val",
    "test_frozen",
    "test_rolling",
    "best_epoch",
    "cpu_s",
]


def illustrated(
    comparison: Mapping[str, Any], figures: Mapping[str, Any] | None = None
) -> list[Section]:
    """Each of a comparison's tables, with the plot that shows it: one of `figures`, if given."""
    every = cache(deferred("comparison_plots", "comparison_figures", comparison))

    def plot(name: str) -> Any:
        drawn: Any = figures or every()
        return drawn[name]

    sections = []
    for section in [*_comparison_sections(comparison), *failure_sections(comparison["failures"])]:
        names = [_PLOT_OF_COLUMN[h] for h in section.headers if h in _PLOT_OF_COLUMN]
        sections.append(section._replace(plot=partial(plot, names[0])) if names else section)
    return sections


def print_comparison(comparison: Mapping[str, Any]) -> None:
    """Print all tables of a comparison."""
    print_sections(illustrated(comparison))


def comparison_files(
    comparisons: Sequence[dict[str, Any]], title: str, overview: Iterable[Section] = ()
) -> dict[str, str | bytes | None]:
    """Each file's content, or None where there is nothing to write. Pages begin with `overview`."""
    # Matplotlib would cost every other command 30 MB.
    from rdl_pemix.report.comparison_plots import comparison_figures
    from rdl_pemix.report.figures import file_stems, picture_files

    files: dict[str, str | bytes | None] = {}
    sections = list(overview)
    stems = file_stems(comparison["task"] for comparison in comparisons)
    for comparison, stem in zip(comparisons, stems, strict=True):
        figures = comparison_figures(comparison)
        sections += illustrated(comparison, figures)
        for name, figure in figures.items():
            files |= picture_files(f"{name}-{stem}", figure)
    files["results.md"] = markdown(title, sections)
    files["results.tex"] = latex(sections, paper_tables({"comparisons": comparisons}))
    files["report.html"] = as_html(title, sections, whole_page=True) if comparisons else None
    for part in ("summary", "differences", "effects", "areas", "recoveries", "runs"):
        rows = [
            {name: comparison[name] for name in ("dataset", "task", "metric")}
            | ({name: row[name] for name in _RUN_COLUMNS} if part == "runs" else row)
            for comparison in comparisons
            for row in comparison[part]
        ]
        files[f"{part}.csv"] = csv_text(pd.DataFrame(rows)) if rows else None
    return files


def failure_sections(failures: Iterable[Mapping[str, str]]) -> list[Section]:
    """A table of the runs that failed, or no section if none did."""
    rows = [[failure["run"], failure["error"]] for failure in failures]
    note = "These are left out above. Running the study again tries them again."
    return [Section("Failed runs", ["run", "error"], rows, [note])] if rows else []


def _comparison_sections(comparison: Mapping[str, Any]) -> Iterator[Section]:
    yield _score_section(comparison)
    if comparison["tune"]:
        yield _tuning_section(comparison)
    yield from _recovery_sections(comparison)
    if comparison["areas"]:
        yield _area_section(comparison)
    if comparison["differences"]:
        yield _difference_section(comparison)
    if comparison["effects"]:
        yield _effect_section(comparison)


def _score_section(comparison: Mapping[str, Any]) -> Section:
    summary = comparison["summary"]
    runs = comparison["runs"]
    scores = shown_scores(runs)
    keys = _key_columns(comparison)
    headers = [*keys.values(), *scores.values()]
    timed = "injection" not in keys
    if timed:
        headers += ["s/epoch", "CPU s"]
    rows = []
    for row in summary:
        cells = [row[key] for key in keys]
        cells += [format_score(row[f"{name}_mean"], row[f"{name}_std"]) for name in scores]
        if timed:
            cells += [f"{row['train_epoch_s']:.2f}", f"{row['cpu_s']:.1f}"]
        rows.append(cells)
    seeds = max((row["seeds"] for row in summary), default=0)
    spread = f"mean ± sd of {seeds} seeds" if seeds > 1 else "one seed"
    notes = [*_injection_notes(runs), *run_notes(runs)]
    refitted = list(dict.fromkeys(run["method"] for run in runs if run["refitted"]))
    if refitted and not all(run["refitted"] for run in runs):
        notes.append(
            f"Only {' and '.join(refitted)} learnt the validation labels before the test. --refit "
            "gives that to all."
        )
    if not comparison["tune"]:
        notes += _setting_notes(runs)
    return Section(f"{run_title(comparison)}; {spread}", headers, rows, notes)


def _tuning_section(comparison: Mapping[str, Any]) -> Section:
    keys = _key_columns(comparison)
    runs = comparison["runs"]
    chosen = {(run["injection"] or "none", run["method"]): run["settings"] for run in runs}
    rows = [
        [*(row[key] for key in keys), format_settings(chosen[row["injection"], row["method"]])]
        for row in comparison["summary"]
    ]
    title = f"{comparison['task']}: chosen on validation, in {comparison['tune']} trials each"
    return Section(title, [*keys.values(), "settings"], rows)


def _area_section(comparison: Mapping[str, Any]) -> Section:
    rows = [
        [
            row["mechanism"],
            ", ".join(f"{rate:.0%}" for rate in row["rates"]),
            row["method"],
            format_score(row["area_mean"], row["area_std"]),
        ]
        for row in comparison["areas"]
    ]
    title = f"{comparison['task']}: area under the curve of {_score_heading(comparison)}"
    return Section(title, ["mechanism", "rates", "method", "area"], rows)


def _difference_section(comparison: Mapping[str, Any]) -> Section:
    keys = _key_columns(comparison)
    differences = comparison["differences"]
    rows = [
        [*(row[key] for key in keys), row["baseline"], *_interval(row), row["verdict"]]
        for row in differences
    ]
    note = _interval_note(comparison, differences)
    title = f"{comparison['task']}: paired differences in {_score_heading(comparison)}"
    return Section(title, [*keys.values(), "minus", "gap", "interval", "verdict"], rows, [note])


def _effect_section(comparison: Mapping[str, Any]) -> Section:
    keys = _key_columns(comparison) | {"method": "part", "baseline": "minus", "under": "under"}
    effects = comparison["effects"]
    rows = [[*(row[key] for key in keys), *_interval(row), row["verdict"]] for row in effects]
    title = f"{comparison['task']}: effects of each part on {_score_heading(comparison)}"
    headers = [*keys.values(), "effect", "interval", "verdict"]
    return Section(title, headers, rows, [_interval_note(comparison, effects)])


def _interval_note(comparison: Mapping[str, Any], rows: list[Mapping[str, Any]]) -> str:
    if all(row["low"] is None for row in rows):
        return "An interval needs two seeds, and five test entities with each outcome."
    return (
        "Intervals cover seeds and test entities, and hold together for the whole table with "
        f"{1 - comparison['error_rate']:.0%} confidence. A wide one shows no equality: more "
        "seeds or fewer comparisons narrow it."
    )


def _recovery_sections(comparison: Mapping[str, Any]) -> Iterator[Section]:
    recoveries = comparison["recoveries"]
    if not recoveries:
        return
    score = comparison["score"]
    baseline = recoveries[0]["baseline"]
    means = {(r["injection"], r["method"]): r[f"{score}_mean"] for r in comparison["summary"]}
    rows = [["none", baseline, format_score(means["none", baseline]), "", ""]]
    for outage in dict.fromkeys(row["injection"] for row in recoveries):
        name = outage.removeprefix("outage ")
        rows.append([name, baseline, format_score(means[outage, baseline]), "", ""])
        rows += [
            ["", row["method"], format_score(means[outage, row["method"]]), *_won_back(row)]
            for row in recoveries
            if row["injection"] == outage
        ]
    note = (
        "Each method was trained once, on the data as they are, and a refit again without the lost "
        "columns. 100% would be the baseline's score without the outage. Each interval holds by "
        "itself with 95% confidence."
    )
    title = f"{run_title(comparison)}; what each method wins back of {baseline}'s loss"
    headers = ["outage", "method", _score_heading(comparison), "won back", "interval"]
    yield Section(title, headers, rows, [note])


def _key_columns(comparison: Mapping[str, Any]) -> dict[str, str]:
    """The fields that tell a table's rows apart, with their headings."""
    if any(run["injection"] for run in comparison["runs"]):
        return {"injection": "removed", "method": "method"}
    return {"method": "method"}


def _score_heading(comparison: Mapping[str, Any]) -> str:
    return shown_scores(comparison["runs"]).get(comparison["score"], "test")


def _won_back(row: Mapping[str, Any]) -> tuple[str, str]:
    share = "-" if row["won_back"] is None else f"{row['won_back']:.0%}"
    if row["low"] is None:
        return share, "no clear loss" if row["seeds"] > 1 else "needs two seeds"
    return share, f"{row['low']:.0%} to {row['high']:.0%}"


def _interval(row: Mapping[str, Any]) -> tuple[str, str]:
    ends = "-" if row["low"] is None else f"{row['low']:+.3f} to {row['high']:+.3f}"
    return f"{row['difference']:+.3f}", ends


def _setting_notes(runs: list[Mapping[str, Any]]) -> Iterator[str]:
    """What all methods changed of the preset, then what each changed alone."""
    by_method = {run["method"]: run["settings"] for run in runs}
    first: dict[str, Any] = next(iter(by_method.values()), {})
    shared = {
        name: value
        for name, value in first.items()
        if all((name, value) in settings.items() for settings in by_method.values())
    }
    if shared:
        yield f"Beside the preset: {format_settings(shared)}."
    for method, settings in by_method.items():
        if alone := {name: value for name, value in settings.items() if name not in shared}:
            yield f"{method}: {format_settings(alone)}."


def _injection_notes(runs: list[Mapping[str, Any]]) -> Iterator[str]:
    for injection in dict.fromkeys(run["injection"] for run in runs if run["injected_share"]):
        shares = [run["injected_share"] for run in runs if run["injection"] == injection]
        spans = []
        for split in ("train", "val", "test"):
            if removed := sorted(share[split] for share in shares if share[split] is not None):
                ends = dict.fromkeys(f"{value:.0%}" for value in (removed[0], removed[-1]))
                spans.append(f"{split} {' to '.join(ends)}")
        yield f"{injection} removed {', '.join(spans)}."
