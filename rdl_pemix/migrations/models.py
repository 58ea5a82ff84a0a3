"""A saved model of format 1 or 2, as one of today's.

Those formats listed no features, so the rules by which they followed from the schema are kept here.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rdl_pemix.context.feature import PAST_LABELS, Feature, Window
from rdl_pemix.context.positions import key_matrix
from rdl_pemix.data.columns import FEWEST_ROWS
from rdl_pemix.data.paths import KeyPath, Step
from rdl_pemix.data.personal import digests
from rdl_pemix.storage import State

Json = dict[str, Any]

_RENAMED_SINCE_1 = {"backbone.rows.": "rows.tables.", "backbone.ages.": "rows.ages."}
_MAX_VALUES = 24


def from_earlier_format(content: Json, arrays: State) -> Json:
    """The content of model.json, with the `arrays` in their places.

    Raises FloatingPointError if those of format 1, which has no checksum, are damaged.
    """
    if content.pop("format_version") == 1:
        if any(np.isnan(array).any() for array in arrays.values()):
            raise FloatingPointError
        arrays = _from_format_1(content, arrays)
    flat = content.pop("state") | arrays
    repair = _taken(flat, "repair/")
    schema = content.pop("database")
    target = content.pop("target")
    task_type = content.pop("output")
    task_type["name"] = task_type.pop("task_type")
    _add_profiles(schema, content.pop("watches", None), repair.pop("natives", {}))
    _add_paths(schema, target["entity_table"])
    if content.get("result"):
        content["result"]["refitted"] = content["settings"].get("refit", False)
    content["preprocessor"] = {
        "settings": content.pop("settings"),
        "target": target,
        "schema": schema,
        "task_type": task_type,
        "aggregates": list(_aggregates(schema, _label_width(task_type))),
        "repair": {"filler": _filler(repair)} if repair else None,
    }
    content["intervals"] = content.pop("errors", None)
    content["features"] = []
    content.pop("pauses", None)  # a table's own rows show them
    content["state"] = _estimator_state(content["method"], flat, task_type)
    return content


def _from_format_1(content: Json, arrays: State) -> State:
    """Every model was a network then, and its row encoders were part of its backbone."""
    content.pop("aggregate_width", None)
    content.pop("pair_width", None)
    content["state"] = {"members": content.pop("members", 0)}
    for old, new in _RENAMED_SINCE_1.items():
        pattern = re.compile(rf"^(\d+\.){re.escape(old)}")
        arrays = {pattern.sub(rf"\1{new}", name): array for name, array in arrays.items()}
    return arrays


def _taken(flat: State, prefix: str) -> State:
    """Removes the entries under `prefix` from `flat`, and returns them without it."""
    names = [name for name in flat if name.startswith(prefix)]
    return {name.removeprefix(prefix): flat.pop(name) for name in names}


def _by_table(flat: State) -> dict[str, State]:
    """From entries under FIELD/TABLE."""
    tables: dict[str, State] = {}
    for name, value in flat.items():
        field, table = name.split("/", 1)
        tables.setdefault(table, {})[field] = value
    return tables


def _positions(flat: State) -> dict[str, State]:
    """Their keys were in plain text."""
    tables = _by_table(_taken(flat, "positions/"))
    for positions in tables.values():
        plain = [row.tobytes().rstrip(b"\0") for row in positions["keys"]]
        positions["keys"] = key_matrix(digests(pa.array(plain, pa.large_binary())))
    return tables


def _estimator_state(method: str, flat: State, task_type: Json) -> State:
    if ":" in method:
        return flat
    if method == "constant":  # its items' ids were in plain text
        return {"popular": digests(pa.array(flat["popular"], pa.large_string())).to_pylist()}
    if method == "lightgbm":
        boosters = _taken(flat, "trees/")
        return {
            "boosters": [boosters[str(j)] for j in range(len(boosters))],
            "relative": flat["relative"],
            "places": None,
            "units": {"usual_level": task_type["spread"]},  # it learned labels as they were
        }
    if method == "blend":
        methods = {"network": "rdl", "trees": "lightgbm"}
        parts = {
            name: _estimator_state(methods[name], _taken(flat, f"{name}/"), task_type)
            for name in flat["weights"]
        }
        return flat | parts
    return {"members": flat.pop("members"), "positions": _positions(flat), "weights": flat}


def _add_profiles(schema: Json, watches: list[Json] | None, natives: Json) -> None:
    """The guard had its watches, and the repair its native NULLs. Format 1 had neither."""
    watched = {(watch.pop("table"), watch.pop("column")): watch for watch in watches or ()}
    tables = [(name, table["columns"]) for name, table in schema["tables"].items()]
    for name, columns in [*tables, *schema["event_columns"].items()]:
        for column in columns:
            profile = dict(watched.get((name, column["name"]), {}))
            if watches is None and column["kind"] == "numerical" and not column["incomplete"]:
                profile["null"] = 0
            if profile:
                profile |= {"rows": FEWEST_ROWS, "null_share": profile["null"]}
                del profile["null"]
            if native := natives.get(name, {}).get(column["name"]):
                profile |= {"knots": native["knots"], "shares": native["shares"]}
                profile["null_share"] = native["usual"]
            column["profile"] = profile


def _add_paths(schema: Json, entity: str) -> None:
    parent_of = {(child, key): parent for child, key, parent in schema["links"]}
    schema["event_paths"] = []
    for number, route in enumerate(schema.pop("routes")):
        path = KeyPath(entity)
        if route["latest"]:
            path = path.then(Step("nearest", route["latest"][0], (), (route["latest"][1],)))
        if key := route["parent"]:
            path = path.then(Step("parent", parent_of.get((path.end, key), key), (key,)))
        table, key = route["events"] or (PAST_LABELS, str(number))
        schema["event_paths"].append(path.then(Step("all", table, (), (key,))))
    schema["item_paths"] = [
        KeyPath(
            entity,
            tuple(
                Step("all", table, (), (key,)) if from_parent else Step("parent", table, (key,))
                for _, key, table, from_parent in relations
            ),
        )
        for relations in schema["item_paths"]
    ]
    kinds = ("latest", "related", "popular") if schema["candidates"] else ()
    schema["item_sources"] = [(kind, "", 1 / 3, False) for kind in kinds]


def _label_width(task_type: Json) -> int:
    classes = len(task_type["classes"])
    widths = {"multiclass_classification": min(classes, 8), "multilabel_classification": classes}
    return widths.get(task_type["name"], 1)


def _aggregates(schema: Json, label_width: int) -> Iterator[Feature]:
    short, middle, long = (schema["window"] * multiple for multiple in (1, 3, 12))
    for path in schema["event_paths"]:
        for seconds in None, short, middle, long:
            yield Feature(path, None, "log count", Window(seconds))
        yield Feature(path, None, "recency")
        yield Feature(path, None, "tenure")
        if path.end == PAST_LABELS:
            means = [Feature(path, "label", "mean", part=part) for part in range(label_width)]
        else:
            means = [
                Feature(path, column["name"], "mean" if code is None else "share", part=code)
                for column, code in _event_values(schema, path.end)
            ]
        spans = (0, short, middle, long) if len(path.steps) == 1 else (0, middle)
        for window in Window(), *(Window(seconds, "latest") for seconds in spans):
            yield from (mean._replace(window=window) for mean in means[:_MAX_VALUES])
    for path in schema["event_paths"] if schema.get("task_features") else ():
        if len(path.steps) > 1 or path.end == PAST_LABELS:
            continue
        values = _event_values(schema, path.end)[:_MAX_VALUES]
        columns = [column for column, code in values if not (code or column["spread"])]
        numbers = [column["name"] for column in columns if column["kind"] == "numerical"]
        for reduction, seconds in ("minimum", middle), ("maximum", middle), ("trend", short):
            yield from (
                Feature(path, name, reduction, Window(seconds, "latest")) for name in numbers
            )
        for window in Window(), Window(middle, "latest"):
            yield from (Feature(path, column["name"], "null share", window) for column in columns)


def _event_values(schema: Json, table: str) -> list[tuple[Json, int | None]]:
    columns = schema["event_columns"][table]
    values: list[tuple[Json, int | None]] = [(c, None) for c in columns if c["kind"] == "numerical"]
    for column in (column for column in columns if column["kind"] == "categorical"):
        values += [(column, code) for code in range(min(3, max(len(column["vocabulary"]) - 1, 1)))]
    return values


def _filler(flat: State) -> Json:
    if "choices" in flat:
        return flat
    plans = flat["plan"]["tables"]
    for plan in plans.values():
        for variable in plan["variables"]:
            variable["kind"] = variable.pop("sort")
    for name, plan in plans.items():
        offered = [
            _evidence(name, source, variable["column"], part)
            for source in plan.pop("sources")
            for part, variable in enumerate(plans[source["table"]]["variables"])
            if variable["kind"] != "null"
        ]
        plan["evidence"] = [offered[place] for place in plan.pop("kept")]
    mixtures = _by_table(_taken(flat, "mixture/"))
    return {"plans": plans, "mixtures": mixtures, "positions": _positions(flat)}


def _evidence(start: str, source: Json, column: str, part: int) -> Feature:
    keys, their_keys = zip(*source["keys"], strict=True)
    if not source["moments"]:
        return Feature(KeyPath(start, (Step("parent", source["table"], keys),)), column, part=part)
    path = KeyPath(start, (Step("all", source["table"], keys, their_keys),))
    return Feature(path, column, "mean", Window(moments=source["moments"]), part)
