"""What a model relies on: how far its predictions move when one input is made typical."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import format_moment
from rdl_pemix.data.visibility import Queries
from rdl_pemix.errors import InputError
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.model_input import ModelInput, in_population, warn_of_idle
from rdl_pemix.models.prediction_table import as_written
from rdl_pemix.models.reasons import Alterations, Cause, in_words
from rdl_pemix.report.progress import Progress

_SAMPLE = 500
_MOST_ENTITIES = 100
_REASONS = 8


def examples_to_explain(
    data: ModelInput, entity: Any, at: str | date | None
) -> tuple[Examples, Examples | None]:
    """The examples that stand for all, and those about each `entity`.

    The first are the validation split's or, without the task, `predict`'s.
    """
    spec = data.spec
    chosen = None
    if entity is not None:
        table = data.whole.tables[spec.target.entity_table]
        several = pd.api.types.is_list_like(entity) and not isinstance(entity, tuple)
        chosen = data.about(_rows_of(table, list(entity) if several else [entity]), at)
        warn_of_idle(spec, chosen.queries, in_population(data.whole, spec, chosen.queries))
    if data.has_task:
        return data.of_split("val")[0], chosen
    usual = data.at(at)
    inside = in_population(data.whole, spec, usual.queries)
    return usual.only(inside) if inside.any() else usual, chosen


def explain(
    data: ModelInput,
    usual: Examples,
    chosen: Examples | None,
    predict: Callable[[Examples], np.ndarray],
    progress: Progress,
) -> dict[str, Any]:
    """The content of an explanation, as JSON values: of the whole model on a sample of the `usual`
    examples, and of each `chosen` one."""
    spec = data.spec
    rng = np.random.default_rng(0)
    usual = usual.only(np.sort(rng.permutation(len(usual))[:_SAMPLE]))
    count = len(usual)
    both = usual
    if chosen is not None:  # asked together, so that each altered database is prepared once
        queries = Queries(*map(np.concatenate, zip(usual.queries, chosen.queries, strict=True)))
        both = Examples(usual.preprocessor, usual.source, queries, chosen.past)
    alterations = Alterations(usual)
    predictions = predict(both)
    causes = list(alterations.causes())
    moves = {}
    with progress.bar("Changing one column at a time", len(causes)) as advance:
        for cause in causes:
            other = predict(alterations.apply(cause, both))
            moves[cause] = spec.task_type.moves(predictions, other)
            advance("")
    sizes = {cause: float(move[0][:count].mean()) for cause, move in moves.items()}

    def ranked(*kinds: str) -> list[dict[str, Any]]:
        order = [cause for cause in causes if cause.kind in kinds]
        order.sort(key=lambda cause: -sizes[cause])
        return [cause._asdict() | {"importance": sizes[cause]} for cause in order]

    entities = []
    for place in range(count, len(both)):
        effects = {
            cause: float(move[1][place]) for cause, move in moves.items() if cause.kind != "table"
        }
        one = both.only(slice(place, place + 1))
        entities.append(_entity(data, one, predictions[place : place + 1], effects, alterations))
    return {
        "dataset": data.dataset.manifest.name,
        "task": spec.result.task if spec.result else spec.task,
        "method": spec.method,
        "task_type": spec.target.task_type,
        "rows": count,
        "tables": ranked("table"),
        "columns": ranked("column"),
        "others": ranked("timing", "labels", "season"),
        "entities": entities,
    }


def _rows_of(table: Table, entities: Sequence[Any]) -> np.ndarray:
    """The row of each id, compared as text. The parts of a composite id are joined by commas."""
    if not 0 < len(entities) <= _MOST_ENTITIES:
        raise InputError(f"Explain 1 to {_MOST_ENTITIES} entities at once, not {len(entities)}.")
    ids = table.ids.to_pydict().values() if table.ids else [range(len(table))]
    rows = {_id_text(parts): row for row, parts in enumerate(zip(*ids, strict=True))}
    wanted = [_id_text(e if isinstance(e, tuple) else (e,)) for e in entities]
    if absent := [name for name in wanted if name not in rows]:
        example = next(iter(rows))
        raise InputError(
            f"{table.name} has no row with the id {absent[0]!r}. Its ids are like {example!r}."
        )
    return np.array([rows[name] for name in wanted], np.int64)


def _id_text(parts: Sequence[Any]) -> str:
    return ",".join(str(int(p) if isinstance(p, float) and p % 1 == 0 else p) for p in parts)


def _entity(
    data: ModelInput,
    example: Examples,
    predictions: np.ndarray,
    effects: dict[Cause, float],
    alterations: Alterations,
) -> dict[str, Any]:
    spec = data.spec
    row = int(example.queries.rows[0])
    ids = data.database.tables[spec.target.entity_table].ids
    largest = max(map(abs, effects.values()), default=0)
    clear = [cause for cause in effects if abs(effects[cause]) > max(0.02 * largest, 1e-7)]
    of_class = predictions.ndim == 2 and not spec.task_type.top_k
    prediction: float | list[str]
    if spec.task_type.top_k:
        prediction = list(map(str, as_written(data.database, spec, predictions)[0]))
    else:
        prediction = float(predictions.max())
    classes = spec.task_type.classes
    return {
        "entity": _id_text(list(ids.slice(row, 1).to_pylist()[0].values()) if ids else [row]),
        "time": format_moment(example.queries.times[0]) if spec.target.time_col else None,
        "prediction": prediction,
        "class": classes[predictions.argmax() if of_class else -1] if classes else None,
        "reasons": [
            cause._asdict()
            | {"effect": effects[cause], "fact": in_words(cause, example, alterations)}
            for cause in sorted(clear, key=lambda cause: -abs(effects[cause]))[:_REASONS]
        ],
    }
