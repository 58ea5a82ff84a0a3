"""Why a stored run cannot stand in for one that is asked for."""

from collections.abc import Iterable
from typing import Any

_IDENTITY = ("method", "imputer", "seed", "condition", "goal", "mechanism", "rate")
_CAUSES = {
    "data": "the data set or the task has changed",
    "code": "the method's code or attributes have changed",
}
_REVISED = "this release has corrected the method or its features"


def why_not_reused(
    inputs: dict[str, Any], versions: dict[str, str], stored: Iterable[dict[str, Any]]
) -> str | None:
    """What differs from the nearest of the `stored` records, or None if none is of that run."""
    earlier = (r for r in stored if all(r["inputs"].get(n) == inputs.get(n) for n in _IDENTITY))
    differences = [
        [*_differences(r["inputs"], inputs), *_differences(r["versions"], versions)]
        for r in earlier
    ]
    nearest: list[str] = min(differences, key=len, default=[])
    if _REVISED in nearest:  # another release may also have had other settings
        return _REVISED
    return "; ".join(nearest) or None


def _differences(then: dict[str, Any], now: dict[str, Any]) -> Iterable[str]:
    for name in then | now:
        old, new = then.get(name), now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new)
        elif old != new and name in ("revision", "features_revision"):
            yield _REVISED
        elif old != new:
            was = "unset" if old is None else old
            yield _CAUSES.get(name, f"{name} was {was} and is {'unset' if new is None else new}")
