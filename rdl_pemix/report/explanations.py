"""What `Model.explain` returns."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from rdl_pemix.report.findings import Findings, Plot
from rdl_pemix.report.scores import format_number
from rdl_pemix.report.sections import Section

_SHOWN = 15
_NAMES = {
    "column": "{table}.{column}",
    "table": "{table}",
    "timing": "{table}: how many rows, and when",
    "labels": "the entity's earlier labels",
    "season": "the time of year, week or day",
}
_MOVES = {"recommendation": "share of the list replaced", "regression": "mean change"}


class Explanation(Findings):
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

    def _sections(self) -> dict[str, Section]:
        content, sections = self._content, {}
        measure = _MOVES.get(content["task_type"], "mean change in probability")
        for number, entity in enumerate(content["entities"]):
            sections[f"entity {number}"] = _entity(entity)
        notes = {
            "columns": f"Each was set to its typical value, for {content['rows']:,} predictions. "
            "This shows what the model uses, and not what causes the label. Columns that say the "
            "same share their importance.",
            "tables": "Each was cut from its links. The entity's own was made typical.",
        }
        for key, bars in self._bars().items():
            rows = [[name, format_number(size)] for name, size in bars]
            note = notes[key] if rows else "None of them changes a prediction."
            sections[key] = Section(key.title(), [key[:-1], measure], rows, [note])
        return sections

    def _plots(self) -> dict[str, Plot]:
        from rdl_pemix.report.model_plots import bars

        shown = self._bars()
        for number, entity in enumerate(self._content["entities"]):
            named = [(_NAMES[r["kind"]].format(**r), r["effect"]) for r in entity["reasons"]]
            shown[f"entity {number}"] = named
        return {key: partial(bars, own) for key, own in shown.items() if own}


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
    return Section(f"{title}: {said}", ["effect", "because"], rows, [note])
