"""The imputation benchmark as tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

_VERDICTS = ("harder", "same", "easier")


def imputation_tables(
    studies: list[dict[str, Any]],
) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    for study in studies:
        for metric in ("mae", "rmse") if study["runs"] else ():
            cells: dict[Any, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
            for run in study["runs"]:
                cells[run["rate"], run["imputer"]][run["mechanism"]].append(run[metric])
            rows = [
                [f"{rate:.0%}", imputer, *(f"{fmean(scores):.4f}" for scores in row.values())]
                for (rate, imputer), row in cells.items()
            ]
            title = (
                f"{study['data']}: {metric.upper()} on hidden entries, mean of {study['repeats']}"
            )
            yield title, ["rate", "imputer", *next(iter(cells.values()))], rows
    rows = []
    for study in studies:
        counts = Counter((test["mechanisms"][0], test["verdict"]) for test in study["tests"])
        tallies = [
            " / ".join(str(counts[name, verdict]) for verdict in _VERDICTS) if counts else "-"
            for name in ("n-mar", "n-mnar")
        ]
        rows.append([study["data"], f"{study['adjusted_homophily']:.3f}", *tallies])
    if rows:
        title = "Mann-Whitney tests at 0.05 in which neighbour masks are harder / the same / easier"
        yield title, ["graph", "adjusted homophily", "n-mar to a-mar", "n-mnar to a-mnar"], rows
