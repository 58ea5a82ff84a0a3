"""What an evaluation adds for a decision: the user's own groups and score, and whom to act on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.data.kinds import guess_kind, to_numbers, to_strings
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import to_seconds
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.models.ids import find_rows, id_columns, ids_in, read_frame
from rdl_pemix.report.scores import format_number
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.task_types import TaskType

_MOST_GROUPS = 12


class Decision(NamedTuple):
    """The options of `evaluate` that serve one."""

    by: str | None = None
    versus: str | Path | pd.DataFrame | None = None
    top: int | None = None
    threshold: float | None = None

    def check(self, task_type: TaskType) -> None:
        is_asked = any(option is not None for option in self[1:])
        if is_asked and (task_type.is_vector or task_type.top_k):
            raise InputError("--versus, --top and --threshold are for a number, or a yes or no.")
        if self.top is not None and self.top < 1:
            raise InputError(f"--top takes 1 or more, not {self.top}.")

    def groups(
        self, database: Database, entities: Table, labels: Labels
    ) -> Iterator[tuple[str, np.ndarray]]:
        """A name and a mask for each common value of the column, or each quarter of a number."""
        if self.by is None:
            return
        cells = _cells(database, entities, labels.rows, self.by, "--by")
        names = to_strings(cells, self.by).to_pandas()
        if names.nunique() > _MOST_GROUPS and guess_kind(self.by, cells, self.by) == "numerical":
            numbers = pd.Series(to_numbers(cells, self.by))
            quarters = numbers.groupby(pd.qcut(numbers, 4, duplicates="drop"), observed=True)
            for _, part in quarters:
                ends = dict.fromkeys(map(format_number, (part.min(), part.max())))
                yield " to ".join(ends), numbers.index.isin(part.index)
        else:
            commonest = names.value_counts().index[:_MOST_GROUPS]
            yield from (
                (name, (names == name).to_numpy(bool, na_value=False)) for name in commonest
            )
            yield "(others)", (names.notna() & ~names.isin(commonest)).to_numpy()
        yield "(NULL)", names.isna().to_numpy()

    def own_scores(self, database: Database, entities: Table, labels: Labels) -> np.ndarray | None:
        """The user's score for each of the `labels`. One that has none gets the median."""
        if self.versus is None:
            return None
        if isinstance(self.versus, str) and not _names_a_file(self.versus):
            cells = _cells(database, entities, labels.rows, self.versus, "--versus")
            scores = to_numbers(cells, self.versus)
        else:
            scores = _matched(entities, read_frame(self.versus, "--versus"), labels)
        is_absent = np.isnan(scores)
        if is_absent.all():
            raise InputError("--versus has a score for none of the labels' ids and times.")
        if is_absent.any():
            warn(f"--versus has no score for {is_absent.sum():,} labels, which get its median.")
        return np.where(is_absent, np.nanmedian(scores), scores)

    def choices(
        self, labels: Labels, scores: dict[str, np.ndarray], one_list: bool
    ) -> list[dict[str, Any]]:
        """For each rule and each of the `scores`: how many rows it picks, and what those hold.

        The top is that of each time, unless all labels are `one_list`. Ties go by their order.
        """
        times = np.zeros(len(labels)) if one_list else labels.times
        picks = []
        for name, values in scores.items():
            if self.top is not None:
                ranks = pd.Series(values).groupby(times).rank(method="first", ascending=False)
                picks.append((f"top {self.top:,}", name, ranks.to_numpy() <= self.top))
            if self.threshold is not None and name == "model":  # another score has another scale
                picks.append((f"at least {self.threshold:g}", name, values >= self.threshold))
        return [
            {
                "rule": rule,
                "score": name,
                "picked": int(picked.sum()),
                "caught": float(labels.values[picked].sum()),
                "missed": float(labels.values[~picked].sum()),
                "in_vain": int((labels.values[picked] == 0).sum()),
            }
            for rule, name, picked in sorted(picks, key=lambda pick: pick[0])
        ]


def _names_a_file(text: str) -> bool:
    path = Path(text).expanduser()
    return path.is_file() or path.suffix.lower() in (".csv", ".parquet")


def _cells(
    database: Database, entities: Table, rows: np.ndarray, name: str, option: str
) -> pa.Array:
    """Of the entity's `rows` or their parents, in the column `name`. A key gives its id."""
    columns = {
        spelling: (entities, column, rows)
        for column in entities.feature_columns
        for spelling in (column, f"{entities.name}.{column}")
    }
    for link in (link for link in database.links if link.child == entities.name):
        parent = database.tables[link.parent]
        for column in parent.feature_columns:
            columns.setdefault(f"{parent.name}.{column}", (parent, column, link.parent_rows[rows]))
        if len(id_columns(parent)) == 1 and parent.ids:
            ids = parent.holding(parent.ids)
            columns[link.column] = ids, id_columns(parent)[0], link.parent_rows[rows]
    require_known(name, columns, f"column of {entities.name} or a parent", option)
    table, column, places = columns[name]
    return table.column(column).take(pa.array(places, mask=places < 0))


def _matched(entities: Table, frame: pd.DataFrame, labels: Labels) -> np.ndarray:
    """For each label, its entity's latest score in a `frame` that is not dated after it."""
    rows = find_rows(entities, ids_in(entities, frame, "--versus"))
    rest = frame.drop(columns=id_columns(entities), errors="ignore")
    numbers = rest.select_dtypes(["number", "bool"])
    dates = rest.select_dtypes("datetime")
    if numbers.shape[1] != 1 or dates.shape[1] > 1:
        raise InputError(
            "--versus needs one number and at most one date beside the ids, but has: "
            f"{listed(list(rest))}."
        )
    times = np.full(len(frame), labels.times.min())
    if dates.shape[1]:
        times = to_seconds(pa.array(dates.iloc[:, 0]), "--versus")
    given = pd.DataFrame({"row": rows, "time": times, "score": numbers.iloc[:, 0].astype(float)})
    asked = pd.DataFrame({"row": labels.rows, "time": labels.times}).reset_index()
    matched = pd.merge_asof(asked.sort_values("time"), given.sort_values("time"), "time", by="row")
    return matched.sort_values("index")["score"].to_numpy()
