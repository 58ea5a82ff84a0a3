"""What `Model.evaluate` and `Model.explain` return."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rdl_pemix.report.report import Report
from rdl_pemix.report.scores import baseline_name, format_number, format_score
from rdl_pemix.report.section import Plot, Section, deferred
from rdl_pemix.tasks.task_types import TASK_TYPES, metric_named

_GROUPINGS = {
    "by_column": ("By {column}", "value", "As the column is in this export."),
    "by_period": ("By period", "period", ""),
    "by_nulls": (
        "By the entity's NULLs",
        "share of NULLs",
        "Of the cells in the entity's row, and in the rows that referred to it by then.",
    ),
    "by_novelty": ("New and known entities", "entities", "A known one had a label in training."),
}

_SHOWN = 15
_NAMES = {
    "column": "{table}.{column}",
    "table": "{table}",
    "timing": "{table}: how many rows, and when",
    "labels": "the entity's earlier labels",
    "record": "{table}: the earlier labels of those who share one",
    "season": "the time of year, week or day",
}


class Evaluation(Report):
    """What `Model.evaluate` returns. Print it, or take it as a table, a dict or an HTML page."""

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
        if content["then_and_now"]:
            sections.append(_then_and_now(content["then_and_now"]))
        if content["choices"]:
            sections.append(_choices(content["choices"]))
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
                title = title.replace("{column}", content["column"] or "")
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
    return Section(metric_named(content["metric"]).heading, headers, rows, [note])


def _then_and_now(scores: Mapping[str, Any]) -> Section:
    then = scores["then"]
    now = scores["now"]
    rows = [
        [
            "at training",
            " to ".join(dict.fromkeys(then["period"] or "-")),
            _score(then["score"]),
            "",
        ],
        ["now", " to ".join(dict.fromkeys(now["period"])), _score(now["score"]), _range(now)],
    ]
    note = {
        "worse": "The model does clearly worse than it did at training.",
        "better": "The model does clearly better than it did at training.",
    }.get(scores["verdict"], "The score at training lies within today's interval.")
    headers = ["", "labels of", metric_named(scores["metric"]).title, "95% interval"]
    return Section("Since training", headers, rows, [note])


def _choices(choices: list[Mapping[str, Any]]) -> Section:
    rows = [
        [
            row["rule"],
            row["score"],
            f"{row['picked']:,}",
            f"{row['caught']:,.0f} ({row['caught'] / (row['caught'] + row['missed'] or 1):.0%})",
            f"{row['missed']:,.0f}",
            f"{row['in_vain']:,}",
        ]
        for row in choices
    ]
    note = "Caught and missed are totals of the label. A row is picked in vain if its label is 0."
    return Section(
        "Whom to act on", ["rule", "by", "picked", "caught", "missed", "in vain"], rows, [note]
    )


def _calibration(content: Mapping[str, Any]) -> Section:
    rows = [
        [f"{row['rows']:,}", format_number(row["predicted"]), format_number(row["observed"])]
        for row in content["calibration"]
    ]
    predicted = content["bias"]["predicted"]
    observed = content["bias"]["observed"]
    ours = format_number(predicted)
    theirs = format_number(observed)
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


class Explanation(Report):
    """What `Model.explain` returns. Print it, or take it as tables, a dict or an HTML page."""

    def columns(self) -> pd.DataFrame:
        """Each column, with how far predictions move on average when it is made typical."""
        return pd.DataFrame(self._content["columns"], columns=["table", "column", "importance"])

    def tables(self) -> pd.DataFrame:
        """Each table, with how far predictions move on average without it."""
        return pd.DataFrame(self._content["tables"], columns=["table", "importance"])

    def reasons(self) -> pd.DataFrame:
        """For each entity that was named: a fact, and by how much it raised the prediction."""
        rows = [entity | why for entity in self._content["entities"] for why in entity["reasons"]]
        names = ["entity", "time", "prediction", "effect", "fact", "table", "column"]
        return pd.DataFrame(rows, columns=names)

    def _title(self) -> str:
        return "What {method} relies on for {dataset}, {task}".format(**self._content)

    def _bars(self) -> dict[str, list[tuple[str, float]]]:
        content = self._content
        inputs = sorted(content["columns"] + content["others"], key=lambda s: -s["importance"])
        return {
            key: [(_NAMES[s["kind"]].format(**s), s["importance"]) for s in own if s["importance"]][
                :_SHOWN
            ]
            for key, own in (("columns", inputs), ("tables", content["tables"]))
        }

    def _sections(self) -> list[Section]:
        content = self._content
        sections = [_entity(entity) for entity in content["entities"]]
        measure = TASK_TYPES[content["task_type"]].move_words
        notes = {
            "columns": f"Each was set to its typical value, for {content['rows']:,} predictions. "
            "This shows what the model uses, and not what causes the label. Columns that say the "
            "same share their importance.",
            "tables": "Each was cut from its links. The entity's own was made typical.",
        }
        if share := content["tree_share"]:
            notes = dict.fromkeys(
                notes, "This shows what the model uses, and not what causes the label."
            )
            notes["columns"] = f"{tree_note(share)} {notes['columns']}"
        for key, bars in self._bars().items():
            rows = [[name, format_number(size)] for name, size in bars]
            note = notes[key] if rows else "None of them changes a prediction."
            sections.append(Section(key.title(), [key[:-1], measure], rows, [note], _plot(bars)))
        return sections


def tree_note(share: float) -> str:
    """That effects are the contributions of trees which have that `share` of a prediction."""
    part = "" if share == 1 else f", which make {share:.0%} of the blend"
    return f"Effects are the contributions of the trees{part}."


def _entity(entity: Mapping[str, Any]) -> Section:
    prediction = entity["prediction"]
    ranking = isinstance(entity["prediction"], list)
    said = ", ".join(prediction) if ranking else format_number(prediction)
    said += "" if entity["class"] is None else f" for {entity['class']!r}"
    title = " at ".join(filter(None, [f"Entity {entity['entity']}", entity["time"]]))
    rows = [
        [
            f"{r['effect']:.0%} of the list" if ranking else format_number(r["effect"], "+"),
            r["fact"],
        ]
        for r in entity["reasons"]
    ]
    note = "An effect is how far that one thing lifts the prediction above a typical entity's."
    if ranking:
        note = "An effect is how much would be replaced if that one thing were typical."
    note = note if rows else "Nothing that the model reads of it changes that."
    bars = [(_NAMES[r["kind"]].format(**r), r["effect"]) for r in entity["reasons"]]
    return Section(f"{title}: {said}", ["effect", "because"], rows, [note], _plot(bars))


def _plot(bars: list[tuple[str, float]]) -> Plot | None:
    return deferred("model_plots", "bars", bars) if bars else None
