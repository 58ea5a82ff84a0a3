"""A forecast as a user describes it without SQL, and the same in plain words."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rdl_pemix.database.manifests import TaskType
from rdl_pemix.errors import InputError, require_known

_OF_A_COLUMN = {"sum": "sum", "mean": "mean", "min": "lowest value", "max": "highest value"}
_PREDICTIONS = ("any", "none", "count", *_OF_A_COLUMN, "items")
_BOUNDS = {">=": "at least", "<=": "at most", ">": "more than", "<": "less than"}
_USUAL_TOP_K = 10


@dataclass(frozen=True)
class Question:
    """The options of `define_task` that describe a forecast. Refuses those that conflict."""

    entity: str
    events: str
    days: int
    predict: str
    column: str | None
    where: Sequence[str]
    entity_where: Sequence[str]
    via: str | None
    active_days: int | None
    threshold: str | float | None
    items: str | None
    top_k: int | None

    def __post_init__(self) -> None:
        require_known(self.predict, _PREDICTIONS, "kind of prediction")
        if any(n is not None and n < 1 for n in (self.days, self.active_days, self.top_k)):
            raise InputError("A number of days or of items must be 1 or more.")
        if (self.predict in _OF_A_COLUMN) != (self.column is not None):
            raise InputError(
                "--column goes with --predict sum, mean, min or max, and those need it."
            )
        if (self.predict == "items") != (self.items is not None) or (self.top_k and not self.items):
            raise InputError("--items and --top-k go with --predict items, which needs --items.")
        if self.bound and self.predict not in ("count", *_OF_A_COLUMN):
            raise InputError("--threshold goes with --predict count, sum, mean, min or max.")

    @property
    def bound(self) -> tuple[str, float] | None:
        """The threshold's operator and number."""
        if self.threshold is None:
            return None
        text = str(self.threshold).strip()
        number = re.sub(f"^({'|'.join(_BOUNDS)})", "", text)
        try:
            if math.isfinite(float(number)):
                return text.removesuffix(number) or ">=", float(number)
        except ValueError:
            pass
        raise InputError(f"--threshold takes a number, or one after > >= < <=, but got {text!r}.")

    @property
    def list_length(self) -> int:
        return self.top_k or _USUAL_TOP_K

    @property
    def task_type(self) -> TaskType:
        if self.items:
            return "recommendation"
        yes_or_no = self.bound or self.predict in ("any", "none")
        return "binary_classification" if yes_or_no else "regression"

    def in_words(self) -> str:
        """One sentence, for a user to check."""
        who = f"each row of {self.entity}{_where(self.entity_where)}"
        events = f"{self.events} (via {self.via})" if self.via else self.events
        if self.active_days:
            who += "," if self.entity_where else ""
            who += f" with a row of {events} in the last "
            who += _days(self.active_days)
        rows = f"{events}{_where(self.where)}"
        amount = f"the number of its rows of {rows}"
        if self.column:
            amount = f"the {_OF_A_COLUMN[self.predict]} of {self.column} over its rows of {rows}"
        if self.bound:
            asked = f"will {amount} be {_BOUNDS[self.bound[0]]} {self.bound[1]:.15g}"
        else:
            asked = {
                "any": f"will it have a row of {rows}",
                "none": f"will it have no row of {rows}",
                "items": f"which rows of {self.items} will its rows of {rows} refer to",
            }.get(self.predict, f"what will be {amount}")
        ending = f" A model names {self.list_length}." if self.items else ""
        return f"For {who}: in the next {_days(self.days)}, {asked}?{ending}"


def _where(conditions: Sequence[str]) -> str:
    several = len(conditions) > 1
    parts = [f"({c})" if several and re.search(r"\bor\b", c, re.I) else c for c in conditions]
    return f" where {' and '.join(parts)}" if parts else ""


def _days(count: int) -> str:
    return "day" if count == 1 else f"{count} days"
