"""A feature is a path, a column, a reduction and a window. Its name is made from those."""

from typing import Literal, NamedTuple

from rdl_pemix.data.paths import KeyPath
from rdl_pemix.data.times import DAY

PAST_LABELS = "(past labels)"  # a table of events, each dated when its label became known


class Window(NamedTuple):
    """Which of the visible rows at the end of a path count. By default, all."""

    seconds: int | None = None  # those at most so long before...
    end: Literal["query", "latest"] = "query"  # ...the query's time, or the latest of those rows
    moments: int = 0  # or those of the last so many distinct times

    def __str__(self) -> str:
        if self.moments:
            return f"last {self.moments} times"
        if self.seconds is None:
            return "all time"
        if self.end == "query":
            return f"last {span_name(self.seconds)}"
        return f"{span_name(self.seconds)} to the latest" if self.seconds else "at the latest"


class Feature(NamedTuple):
    """One number for each query. `Context.read` computes it."""

    path: KeyPath
    column: str | None = None  # None for the rows themselves: their count or their time
    reduction: str = "value"  # one of `aggregates.REDUCTIONS` or, of one row, of `ROW_READINGS`
    window: Window = Window()
    part: int | None = None  # a category's code, a date's field, or a place in a vector
    change: bool = False  # less the same feature without the path's first step

    @property
    def table(self) -> str:
        return self.path.end


def span_name(seconds: int) -> str:
    """
    >>> span_name(86_400), span_name(90 * 86_400), span_name(5400)
    ('day', '90 days', '1.5 hours')
    """
    count, unit = (seconds / 3600, "hour") if seconds < DAY else (seconds / DAY, "day")
    return unit if count == 1 else f"{count:g} {unit}s"
