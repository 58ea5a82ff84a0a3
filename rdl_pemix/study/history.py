"""What `refresh` keeps beside a model: a table of its runs, and what each delivered."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.access import Access
from rdl_pemix.data.times import parse_moment
from rdl_pemix.errors import InputError
from rdl_pemix.models.ids import find_rows
from rdl_pemix.models.model_input import ModelInput
from rdl_pemix.report.table_files import write_table_file
from rdl_pemix.tasks.labels import Labels

COLUMNS = {
    "time": "string",  # of the predictions, or of the last of them
    "question": "string",  # a digest of what decides the task's labels
    "data": "string",  # and one of the tables, the task and the options
    "outcome": "string",  # delivered, or refused
    "model": "string",
    "promoted": "boolean",
    "note": "string",  # why the model was kept, or the data refused
    "rows": "Int64",
    "mean_prediction": "Float64",
    "findings": "Int64",
    "broken": "string",
    "remedy": "string",
    "expected_score": "Float64",
    "shipped_score": "Float64",
}
Run = dict[str, Any]


class Log:
    """The folder MODEL.history. It is apart from the model, which holds no ids."""

    def __init__(self, model: Path) -> None:
        self._folder = model.with_name(f"{model.name}.history")
        self.file = self._folder / "history.csv"
        self.runs: list[Run] = []
        if self.file.exists():
            try:
                table = pd.read_csv(self.file, dtype=COLUMNS)[list(COLUMNS)]
            except (ValueError, KeyError) as error:
                raise InputError(
                    f"{self.file} is damaged ({error}). Mend it, or move it."
                ) from error
            self.runs = table.astype(object).where(table.notna(), None).to_dict("records")

    def keep(self, run: Run, predictions: pd.DataFrame, access: Access) -> None:
        """The `predictions` that a `run` is about to deliver."""
        write_table_file([predictions], self._delivered(run), True, access)

    def record(self, run: Run, access: Access) -> None:
        """Add a `run`, in place of an earlier one for the same day that ended in the same way."""
        replaced = {"refused", run["outcome"]}
        earlier = [r for r in self.runs if _day(r) != _day(run) or r["outcome"] not in replaced]
        self.runs = [*earlier, dict.fromkeys(COLUMNS) | run]
        table = pd.DataFrame(self.runs, columns=list(COLUMNS)).astype(COLUMNS)
        write_table_file([table], self.file, True, access)

    def refuse_an_older_export(self, time: str) -> None:
        """One whose predictions would be for that `time`."""
        delivered = [_day(run) for run in self.runs if run["outcome"] == "delivered"]
        if delivered and _day({"time": time}) < max(delivered):
            raise InputError(
                f"These data end at {time}, but predictions for {max(delivered)} were delivered "
                "already. Export again or, to start over, name another --model."
            )

    def score(self, data: ModelInput, question: str, spoilt: list[tuple[int, int]]) -> None:
        """Give a `shipped_score` to each delivery for the `question` whose labels have come true in
        today's `data`.

        Those that reach into a `spoilt` stretch of time would be false, and wait.
        """
        task = data.task
        for run in self.runs:
            is_asked = run["outcome"] == "delivered" and run["question"] == question
            if not is_asked or not self._delivered(run).exists():
                continue
            time = parse_moment(run["time"], str(self.file))
            window = task.window if task.manifest.timedelta else 0
            is_false = any(since < time + window and until > time for since, until in spoilt)
            if time + window <= task.data_end and not is_false:
                score = _score(data, pd.read_parquet(self._delivered(run)), time)
                run["shipped_score"] = run["shipped_score"] if score is None else score

    def _delivered(self, run: Run) -> Path:
        return (
            self._folder
            / "delivered"
            / f"{run['time'].replace(':', '-').replace(' ', 'T')}.parquet"
        )


def _day(run: Run) -> str:
    return str(run["time"]).partition(" ")[0]


def _score(data: ModelInput, delivered: pd.DataFrame, time: int) -> float | None:
    """Of the rows that were `delivered` for a `time`, and have a label."""
    spec = data.spec
    task = data.task
    labels = task.labels_at(np.array([time])) if task.has_query else task.every_label()
    ids = delivered.iloc[:, : list(delivered).index(spec.target.time_col or "time")]
    rows = find_rows(task.entities, list(ids.itertuples(index=False, name=None)))
    if not (task.has_query or spec.own_time or spec.target.autocomplete):
        labels = labels.select(labels.times == time)
    places = pd.Series(np.flatnonzero(rows >= 0), rows[rows >= 0]).reindex(labels.rows)
    is_scored = labels.known & places.notna().to_numpy()
    scored: Labels = labels.select(is_scored)
    if not len(scored):
        return None
    predictions = _as_predicted(data, delivered.iloc[places[is_scored].astype(int)])
    return spec.task_type.metric.score(scored, predictions)


def _as_predicted(data: ModelInput, delivered: pd.DataFrame) -> np.ndarray:
    """The inverse of `prediction_table`, with today's rows for items and today's classes."""
    target = data.spec.target
    task_type = data.spec.task_type
    if target.item_table:
        lists = delivered[target.target_col]
        ids = [tuple(x.values()) if isinstance(x, dict) else x for items in lists for x in items]
        ranked = np.full((len(lists), task_type.top_k), -1)
        is_listed = np.arange(task_type.top_k) < lists.map(len).to_numpy()[:, None]
        ranked[is_listed] = find_rows(data.whole.tables[target.item_table], ids)
        return ranked
    chances = [f"p({name})" for name in task_type.classes]
    if task_type.is_vector:
        return delivered.reindex(columns=chances, fill_value=0).to_numpy(float)
    return delivered[chances[-1] if chances else target.target_col].to_numpy(float)
