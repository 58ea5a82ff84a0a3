"""What `Model.evaluate` returns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rdl_pemix.report.report import Report
from rdl_pemix.report.scores import METRICS, baseline_name, format_number, format_score
from rdl_pemix.report.section import Section, deferred

_GROUPINGS = {
    "by_period": ("By period", "period", ""),
    "by_nulls": (
        "By the entity's NULLs",
        "share of NULLs",
        "Of the cells in the entity's row, and in the rows that referred to it by then.",
    ),
    "by_novelty": ("New and known entities", "entities", "A known one had a label in training."),
}


class Evaluation(Report):
    """Print it, show it in a notebook, or take it as a table, a dict or an HTML page."""

    @property
    def score(self) -> float | None:
        """On all rows. None where the labels allow none."""
        return self._content["score"]

    def groups(self) -> pd.DataFrame:
        """The score of each group of rows, with its 95% interval and each baseline's score."""
        overall = {"group": "all", **self._content}
        rows = [("all", overall), *((by, row) for by in _GROUPINGS for row in self._content[by])]
        own = ("group", "rows", "score", "low", "high")
        return pd.DataFrame(
            {"by": by.removeprefix("by_"), **{key: row[key] for key in own}, **row["baselines"]}
            for by, row in rows
        )

    def _title(self) -> str:
        return "{method} on {dataset}, {task}: {rows:,} {split} labels".format(**self._content)

    def _sections(self) -> list[Section]:
        content = self._content
        sections = [_overall(content)]
        for key, (title, header, note) in _GROUPINGS.items():
            if len(groups := content[key]) > 1:
                rules = list(content["baselines"])
                headers = [header, "rows", "model", "95% interval", *map(baseline_name, rules)]
                rows = [
                    [g["group"], f"{g['rows']:,}", _score(g["score"]), _range(g)]
                    + [_score(g["baselines"][rule]) for rule in rules]
                    for g in groups
                ]
                plot = deferred("model_plots", "scores", groups, content["metric"])
                sections.append(Section(title, headers, rows, [note] if note else [], plot))
        if content["bias"]:
            sections.append(_calibration(content))
        if lift := content["lift"]:
            rows = [[f"{r['top']:.0%}", f"{r['captured']:.1%}", f"{r['lift']:.2f}"] for r in lift]
            headers = ["highest predictions", "share of the labels' total", "times chance"]
            sections.append(
                Section("Lift", headers, rows, plot=deferred("model_plots", "lift", lift))
            )
        if coverage := content["coverage"]:
            rows = [
                [f"{r['level']:.0%}", f"{r['covered']:.1%}", format_number(r["width"])]
                for r in coverage
            ]
            headers = ["--interval", "labels inside", "mean width"]
            sections.append(Section("Prediction intervals", headers, rows))
        return sections


def _overall(content: Mapping[str, Any]) -> Section:
    rows = [[content["method"], _score(content["score"]), _range(content), "", ""]]
    for name, gain in content["gains"].items():
        rule = f"baseline: {baseline_name(name)}", _score(content["baselines"][name]), ""
        amount = "-" if gain["gain"] is None else f"{gain['gain']:+.3f}"
        rows.append([*rule, f"{amount} ({_range(gain)})", gain["verdict"]])
    headers = ["method", "score", "95% interval", "the model's gain", "the model is"]
    note = "Intervals are over samples of entities, and leave out the luck of the training seed."
    if content["split"] == "val":
        note += " The model's choices were made on validation, so these scores are a little kind."
    return Section(METRICS[content["metric"]], headers, rows, [note])


def _calibration(content: Mapping[str, Any]) -> Section:
    rows = [
        [f"{row['rows']:,}", format_number(row["predicted"]), format_number(row["observed"])]
        for row in content["calibration"]
    ]
    predicted, observed = content["bias"]["predicted"], content["bias"]["observed"]
    ours, theirs = format_number(predicted), format_number(observed)
    note = f"Bias: the mean prediction is {ours}, and the mean label {theirs}."
    if content["metric"] == "mae" and abs(predicted - observed) > 0.1 * abs(observed):
        note += " So sums of these predictions are off. --loss mean trains for sums."
    return Section(
        "Calibration",
        ["rows", "mean prediction", "mean label"],
        rows,
        [note],
        deferred("model_plots", "calibration", content["calibration"]),
    )


def _score(value: float | None) -> str:
    return "-" if value is None else format_score(value)


def _range(row: Mapping[str, Any]) -> str:
    return "-" if row["low"] is None else f"{_score(row['low'])} to {_score(row['high'])}"
