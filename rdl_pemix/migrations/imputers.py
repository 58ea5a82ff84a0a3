"""A saved `Imputer` of format 1, as one of today's."""

import base64
import io
from typing import Any

import numpy as np

from rdl_pemix.context.feature import Feature, Window
from rdl_pemix.data.paths import KeyPath, Step

_NPY = base64.b64encode(b"\x93NUMPY").decode()
_DOMAIN = ("refusal", "informative", "stored_as", "listed", "decimals")


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """What it lacks has defaults that make it fill as it did."""
    content = _with_arrays(content) | {"format_version": 2}
    past_only = content["model"]["past_only"]
    for name, table in content["model"]["tables"].items():
        table["columns"] = [_column(column) for column in table["columns"]]
        for model in table["models"].values():
            model["copies"] = model.pop("echoes")
            model["features"] = [_feature(name, past_only, *old) for old in model["features"]]
            model["orders"] = [
                (
                    keys,
                    [_feature(name, past_only, *old) for old in alike],
                    by and _feature(name, past_only, *by),
                )
                for keys, alike, by in model["orders"]
            ]
    return content


def _with_arrays(value: Any) -> Any:
    """Each array was a .npy file in base64."""
    if isinstance(value, dict):
        return {name: _with_arrays(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_arrays(item) for item in value]
    if isinstance(value, str) and value.startswith(_NPY):
        return np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)
    return value


def _column(old: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": old["name"],
        "kind": "timestamp" if old["kind"] == "date" else old["kind"],
        "vocabulary": old["labels"],
        "domain": {name: old[name] for name in _DOMAIN} | {"levels": old["levels"].tolist()},
    }


def _feature(
    start: str,
    past_only: bool,
    route: list[Any],
    column: str | None,
    reading: str,
    offset: int,
    along: str | None,
) -> Feature:
    kind, table, keys, their_keys = route
    reduction = f"time of {reading}" if reading in ("day", "week", "year") else reading
    path = KeyPath(start)
    if offset:
        reduction = "value" if kind == "own" else "sum"
        sequence = (along,) if along else ()
        path = path.then(Step("next" if offset > 0 else "previous", start, sequence, sequence))
    step = Step("nearest", table, tuple(keys), tuple(their_keys))
    if reduction in ("count", "mean", "sum"):
        path = path.then(step._replace(kind="all"))
    elif kind != "own":
        path = path.then(step._replace(kind="parent") if kind == "parent" else step)
    window = Window(0) if past_only and path.leads_to_many else Window()
    return Feature(path, column, reduction, window, change=reading == "change")
