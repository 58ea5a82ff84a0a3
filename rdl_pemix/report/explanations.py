"""What `Model.explain` returns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rdl_pemix.report.report import Report
from rdl_pemix.report.scores import format_number
from rdl_pemix.report.section import Plot, Section, deferred

_SHOWN = 15
_NAMES = {
    "column": "{table}.{column}",
    "table": "{table}",
    "timing": "{table}: how many rows, and when",
    "labels": "the entity's earlier labels",
    "season": "the time of year, week or day",
}
_MOVES = {"recommendation": "share of the list replaced", "regression": "mean change"}


class Explanation(Report):
    """Print it, show it in a notebook, or take it as tables, a dict or an HTML page."""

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
        measure = _MOVES.get(content["task_type"], "mean change in probability")
        notes = {
            "columns": f"Each was set to its typical value, for {content['rows']:,} predictions. "
            "This shows what the model uses, and not what causes the label. Columns that say the "
            "same share their importance.",
            "tables": "Each was cut from its links. The entity's own was made typical.",
        }
        for key, bars in self._bars().items():
            rows = [[name, format_number(size)] for name, size in bars]
            note = notes[key] if rows else "None of them changes a prediction."
            sections.append(Section(key.title(), [key[:-1], measure], rows, [note], _plot(bars)))
        return sections


def _entity(entity: Mapping[str, Any]) -> Section:
    prediction, ranking = entity["prediction"], isinstance(entity["prediction"], list)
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
    note = "An effect is the prediction, less what it would be if that one thing were typical."
    if ranking:
        note = "An effect is how much would be replaced if that one thing were typical."
    note = note if rows else "Nothing that the model reads of it changes that."
    bars = [(_NAMES[r["kind"]].format(**r), r["effect"]) for r in entity["reasons"]]
    return Section(f"{title}: {said}", ["effect", "because"], rows, [note], _plot(bars))


def _plot(bars: list[tuple[str, float]]) -> Plot | None:
    return deferred("model_plots", "bars", bars) if bars else None
