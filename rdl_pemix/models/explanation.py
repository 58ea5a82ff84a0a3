"""What a model relies on: how far its predictions move when one source is made typical."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import format_moment
from rdl_pemix.data.visibility import Queries
from rdl_pemix.errors import InputError
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.model_input import ModelInput, in_population, warn_of_idle
from rdl_pemix.models.prediction_table import as_written
from rdl_pemix.models.reasons import Alterations, Cause, in_words
from rdl_pemix.report.progress import Progress

_SAMPLE = 500
_MOST_ENTITIES = 100
_REASONS = 8


def questions(
    questioner: ModelInput, entity: Any, at: str | date | None
) -> tuple[Inputs, Inputs | None]:
    """Those that stand for all, and those about each `entity`.

    The first are the validation split's or, without the task, `predict`'s.
    """
    spec = questioner.spec
    chosen = None
    if entity is not None:
        table = questioner.whole.tables[spec.target.entity_table]
        several = pd.api.types.is_list_like(entity) and not isinstance(entity, tuple)
        chosen = questioner.about(_rows_of(table, list(entity) if several else [entity]), at)
        warn_of_idle(spec, chosen.asked, in_population(questioner.whole, spec, chosen.asked))
    if questioner.has_task:
        return questioner.of_split("val")[0], chosen
    usual = questioner.at(at)
    inside = in_population(questioner.whole, spec, usual.asked)
    return usual.select(inside) if inside.any() else usual, chosen


def explain(
    questioner: ModelInput,
    usual: Inputs,
    chosen: Inputs | None,
    predict: Callable[[Inputs], np.ndarray],
    progress: Progress,
) -> dict[str, Any]:
    """The content of an explanation, as JSON values: of the whole model on a sample of the `usual`
    questions, and of each `chosen` one."""
    spec = questioner.spec
    rng = np.random.default_rng(0)
    usual = usual.select(np.sort(rng.permutation(len(usual))[:_SAMPLE]))
    count = len(usual)
    both = usual
    if chosen is not None:  # asked together, so that each altered database is prepared once
        asked = Queries(*map(np.concatenate, zip(usual.asked, chosen.asked, strict=True)))
        both = Inputs(usual.source, usual.basis, asked, chosen.past)
    alterations = Alterations(usual)
    found = predict(both)
    sources = list(alterations.sources())
    moves = {}
    with progress.bar("Changing one column at a time", len(sources)) as advance:
        for source in sources:
            other = predict(alterations.apply(source, both).remembering())
            moves[source] = _moves(spec.target.task_type, found, other)
            advance("")
    sizes = {source: float(own[0][:count].mean()) for source, own in moves.items()}

    def ranked(*kinds: str) -> list[dict[str, Any]]:
        order = sorted((s for s in sources if s.kind in kinds), key=lambda s: -sizes[s])
        return [s._asdict() | {"importance": sizes[s]} for s in order]

    entities = []
    for place in range(count, len(both)):
        effects = {s: float(own[1][place]) for s, own in moves.items() if s.kind != "table"}
        one = both.select(slice(place, place + 1))
        entities.append(_entity(questioner, one, found[place : place + 1], effects, alterations))
    return {
        "dataset": questioner.dataset.manifest.name,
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


def _moves(kind: str, found: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each question, how far the prediction moved, and by how much the source had raised it.

    Of several classes, the second is of the likeliest. Of a ranking, both are the share replaced.
    """
    if kind == "recommendation":
        replaced = 1 - np.stack(list(map(np.isin, found, other))).mean(1)
        return replaced, replaced
    gaps = found - other
    if found.ndim == 1:
        return np.abs(gaps), gaps
    sizes = np.abs(gaps).sum(1) / (2 if kind == "multiclass_classification" else found.shape[1])
    return sizes, gaps[np.arange(len(gaps)), found.argmax(1)]


def _entity(
    questioner: ModelInput,
    one: Inputs,
    found: np.ndarray,
    effects: dict[Cause, float],
    alterations: Alterations,
) -> dict[str, Any]:
    spec = questioner.spec
    row = int(one.asked.rows[0])
    ids = questioner.database.tables[spec.target.entity_table].ids
    largest = max(map(abs, effects.values()), default=0)
    telling = [s for s in effects if abs(effects[s]) > max(0.02 * largest, 1e-7)]
    of_class = found.ndim == 2 and not spec.output.top_k
    prediction = as_written(questioner.database, spec, found)[0] if spec.output.top_k else None
    return {
        "entity": _id_text(list(ids.slice(row, 1).to_pylist()[0].values()) if ids else [row]),
        "time": format_moment(one.asked.times[0]) if spec.target.time_col else None,
        "prediction": float(found.max()) if prediction is None else list(map(str, prediction)),
        "class": spec.output.classes[found.argmax() if of_class else -1]
        if spec.output.classes
        else None,
        "reasons": [
            source._asdict()
            | {"effect": effects[source], "fact": in_words(source, one, alterations)}
            for source in sorted(telling, key=lambda s: -abs(effects[s]))[:_REASONS]
        ],
    }
