"""One run's scores, and a board's, as tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rdl_pemix.report.rendering import as_html, print_sections
from rdl_pemix.report.section import Section
from rdl_pemix.tasks.task_types import metric_named

SCORES = {"val": "validation", "test_frozen": "test, frozen", "test_rolling": "test, rolling"}
_PROTOCOLS = {
    "frozen": "Frozen sees the database as of the test cut.",
    "rolling": "Rolling sees all rows before each prediction.",
}


def baseline_name(key: str) -> str:
    """A baseline's key in words.

    >>> baseline_name("last_window")
    'last window'
    """
    return key.replace("_", " ")


def shown_scores(runs: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The fields to show, with their headings. A task without a time has one test score."""
    timeless = any(run.get("timeless") for run in runs)
    return {"val": "validation", "test_rolling": "test"} if timeless else SCORES


def print_run(run: Mapping[str, Any]) -> None:
    """Print the columns that a run read, and its scores."""
    print_sections(_run_sections(run))


def run_html(run: Mapping[str, Any]) -> str:
    """A run for a notebook: its scores, then the columns that it read."""
    columns, *scores = _run_sections(run)
    shown = [*scores, columns._replace(title="Columns", headers=["table", "columns by type"])]
    return as_html(f"{run['method']} for {run['task']}", shown)


def board_sections(board: Mapping[str, Any]) -> Iterator[Section]:
    """A leaderboard's scores, then the tasks that are missing, if any."""
    score = f"test_{board['protocol']}"
    rows = []
    for run in board["runs"]:
        by_split = run["nmae"] or run
        metric = "nmae" if run["nmae"] else run["metric"]
        scores = format_score(by_split["val"]), format_score(by_split[score])
        rows.append([run["name"], metric, *scores, format_score(board["validated"][run["name"]])])
    done = len(board["validated"])
    missing = board["missing"]
    earlier = board["validated"].keys() - {run["name"] for run in board["runs"]}
    rows += [
        [name, "-", "-", "-", format_score(board["validated"][name])] for name in sorted(earlier)
    ]
    notes = [f"Protocol: {board['protocol']}. {_PROTOCOLS[board['protocol']]}"]
    notes += [
        f"Wrote {run['file']} with {format_settings(run['settings'])}." for run in board["runs"]
    ]
    if board["protocol"] == "rolling":
        notes.append(
            "The lagged labels that blend and lightgbm read are computed from those rows, and one "
            "can equal an earlier test label. If your method reads them, say so when you submit."
        )
    if earlier:
        notes.append("A row of dashes is a file of an earlier call, whose settings may differ.")
    if rows:
        notes.append("RelBench's validator accepts each of these files, and gives the last score.")
    for run in board["runs"]:
        if run["settings"].get("own_row", True):
            notes.append(
                f"{run['file']} reads an entity's own row even if it is dated at the prediction's "
                "time, which the leaderboard does not allow."
            )
        elif run["unread_entities"]:
            notes.append(
                f"In {run['file']}, {run['unread_entities']:,} rows have an entity that is not "
                "dated strictly before them. By the leaderboard's rule it is not read, and they "
                "get a constant."
            )
    if missing:
        notes.append(
            f"Not ready to submit: {len(missing)} of {done + len(missing)} tasks are missing."
        )
    else:
        notes.append("Complete. Pack it with: python -m relbench.submit OUT/predictions")
    title = f"The {board['board']} board, {board['method']}"
    yield Section(title, ["task", "metric", "validation", "test", "RelBench"], rows, notes)
    if missing:
        yield Section("Missing", ["task", "why"], list(missing.items()))


def run_title(run: Mapping[str, Any]) -> str:
    """The data set, task, metric and preset of a run or a comparison."""
    heading = metric_named(run["metric"]).heading
    return f"{run['dataset']}, {run['task']}: {heading}; {run['preset']} preset"


def format_settings(settings: Mapping[str, Any]) -> str:
    """The `settings` as NAME=VALUE pairs, for a sentence."""
    pairs = (f"{name}={value}".replace(" ", "") for name, value in settings.items())
    return ", ".join(pairs) or "the preset's settings"


def format_score(value: float | None, spread: float | None = None) -> str:
    """A score, with its standard deviation if there is one."""
    if value is None:
        return "no labels"
    digits = 3 if value < 100 else 1
    return f"{value:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")


def format_number(value: float, sign: str = "") -> str:
    """Three digits, or all those before the point.

    >>> format_number(1342.6), format_number(0.01234, "+")
    ('1343', '+0.0123')
    """
    return f"{value:{sign}.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


def run_notes(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """What a reader needs to know about the scores of some `runs`, each said once."""
    dated = shown_scores(runs) is SCORES
    notes = [" ".join(_PROTOCOLS.values())] if dated else []
    for run in runs:
        if dated and run["protocol"] == "frozen":
            notes.append("Validation is frozen at its own cut.")
        if run["lost_columns"] and not run["injection"]:
            notes.append(f"{run['method']} loses to NULLs: {', '.join(run['lost_columns'])}.")
        if run["position_share"]:
            shares = ", ".join(f"{n} {share:.0%}" for n, share in run["position_share"].items())
            notes.append(f"Rows whose entity has a graph position: {shares}.")
            if not any(run["position_share"].values()):
                notes.append(
                    "The graph is all tiny components, as when rows share no second parent, so "
                    "rdl-pemix acts like rdl-gmm here."
                )
    return list(dict.fromkeys(notes))


def _run_sections(run: Mapping[str, Any]) -> list[Section]:
    scores = shown_scores([run])
    rows = [[run["method"], *(format_score(run[score]) for score in scores)]]
    if run["nmae"]:
        rows.append(["as RelBench's nmae", *(format_score(run["nmae"][score]) for score in scores)])
    for name, baseline in run["baselines"].items():
        cells = [format_score(baseline[score]) for score in scores]
        rows.append([f"baseline: {baseline_name(name)}", *cells])
    title = f"{run_title(run)}; seed {run['seed']}"
    notes = [*_training_notes(run), *run_notes([run])]
    return [_column_section(run), Section(title, ["method", *scores.values()], rows, notes)]


def _column_section(run: Mapping[str, Any]) -> Section:
    rows = []
    for table, columns in run["column_types"].items():
        kinds = dict.fromkeys(columns.values())
        groups = (f"{k}: {', '.join(c for c in columns if columns[c] == k)}" for k in kinds)
        rows.append([table, "\n".join(groups) or "keys only"])
    return Section("", ["table", "columns (change with --column-type TABLE.COLUMN=TYPE)"], rows)


def _training_notes(run: Mapping[str, Any]) -> Iterator[str]:
    epochs = len(run["val_by_epoch"])
    kept = f"Kept epoch {run['best_epoch']} of {epochs}. " if epochs > 1 else ""
    timed = "an epoch" if epochs > 1 else "training"
    yield (
        f"{kept}Preparing took {run['prepare_s']:.1f} s and {timed} {run['train_epoch_s']:.2f} s; "
        f"peak memory was {run['peak_rss_mb']:,} MB."
    )
    if run["settings"]:
        yield f"Beside the preset: {format_settings(run['settings'])}."
    if run["loss"] not in (None, "median"):
        yield "It predicts the mean, so that predictions add up. --loss median has a lower MAE."
    if run["weights"]:
        shares = (f"{weight:.0%} {name}" for name, weight in run["weights"].items())
        yield f"The blend is {' and '.join(shares)}."
    if run["refitted"]:
        yield "After validation, it learned those labels too, and was then scored on the test."
    if run["final"]:
        until = "" if run["timeless"] else f" up to {run['final']}"
        yield f"After scoring, it learned again from all labels{until}."
