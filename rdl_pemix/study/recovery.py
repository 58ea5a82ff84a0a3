"""How much of what the baseline loses to an outage each other method wins back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rdl_pemix.study.paired import Scores, difference

Cells = Mapping[tuple[str, str], Mapping[int, tuple[float, np.ndarray]]]  # by condition and method
_SHARES = np.arange(-300, 301) / 100


def paired_scores(cells: Cells, *keys: tuple[str, str]) -> list[Scores]:
    """The scores of these cells on the seeds that all of them have. Empty if there are none."""
    seeds = sorted(set.intersection(*(set(cells.get(key, ())) for key in keys)))
    by_key = (zip(*(cells[key][seed] for seed in seeds), strict=True) for key in keys)
    return [Scores(*map(np.array, parts)) for parts in by_key] if seeds else []


def recoveries(
    cells: Cells, baseline: str, direction: int, telling: int | None
) -> list[dict[str, Any]]:
    """A row for each outage and method. Each interval holds by itself, at 95%.

    The share's interval is Fieller's: all shares s for which the method's gain is not clearly
    different from s times the loss. It is given only where the loss itself is clear.
    """
    rows = []
    for outage, method in (k for k in cells if k[0].startswith("outage ") and k[1] != baseline):
        if not (
            found := paired_scores(cells, ("none", baseline), (outage, baseline), (outage, method))
        ):
            continue
        clean, hit, ours = found
        loss, gain = (difference(other, hit, direction, 1, telling) for other in (clean, ours))
        row: dict[str, Any] = {
            "injection": outage,
            "method": method,
            "baseline": baseline,
            "seeds": len(hit.values),
        }
        row |= {"loss": direction * loss["difference"], "clear_loss": loss["verdict"] == "better"}
        share = gain["difference"] / loss["difference"] if row["loss"] > 0 else None
        held = [
            s
            for s in (_SHARES if row["clear_loss"] else ())
            for expected in [Scores(*(h + s * (c - h) for c, h in zip(clean, hit, strict=True)))]
            if difference(ours, expected, direction, 1, telling)["verdict"] == "no clear difference"
        ]
        ends = (float(min(held)), float(max(held))) if held else (None, None)
        rows.append(row | {"won_back": share, "low": ends[0], "high": ends[1]})
    return rows
