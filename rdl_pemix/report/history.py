"""What `refresh` returns."""

import pandas as pd

from rdl_pemix.report.report import Report
from rdl_pemix.report.scores import format_number, format_score
from rdl_pemix.report.section import Section, deferred
from rdl_pemix.tasks.task_types import metric_named


class History(Report):
    """What `refresh` returns. Print it, or take it as a table, a dict or an HTML page."""

    def runs(self) -> pd.DataFrame:
        """Each run: its model, its findings, and the score that was expected and that it earned."""
        return pd.DataFrame(self._content["runs"])

    def _title(self) -> str:
        return f"{self._content['task']}: {metric_named(self._content['metric']).heading}"

    def _sections(self) -> list[Section]:
        content = self._content
        runs = content["runs"]
        rows = [
            [
                run["time"][:10],
                "refused" if run["outcome"] == "refused" else "new" if run["promoted"] else "kept",
                "" if run["rows"] is None else f"{run['rows']:,}",
                "" if run["mean_prediction"] is None else format_number(run["mean_prediction"]),
                *(
                    "" if run[s] is None else format_score(run[s])
                    for s in ("expected_score", "shipped_score")
                ),
                run["broken"] or "",
                "" if run["remedy"] in (None, "none") else run["remedy"],
            ]
            for run in runs
        ]
        headers = ["time", "model", "rows", "mean", "expected", "shipped", "broken", "remedy"]
        last = runs[-1]
        notes = [last["note"]] if last["note"] else []
        if not content["changed"]:
            notes = ["The data are those of the last run, so nothing was changed."]
        elif last["outcome"] == "delivered":
            notes.append(
                f"Wrote {last['rows']:,} predictions by {content['model']} to {content['out']}."
            )
        plot = deferred("model_plots", "history", runs, content["metric"])
        return [Section("", headers, rows, notes, plot)]
