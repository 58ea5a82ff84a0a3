"""What a model relies on, and the reasons for some entities' predictions."""

from collections import defaultdict
from datetime import date
from typing import Any

import numpy as np

from rdl_pemix.data.times import format_moment
from rdl_pemix.errors import InputError
from rdl_pemix.models.alterations import Cause
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.ids import id_texts, rows_of
from rdl_pemix.models.model_input import ModelInput, in_population, warn_of_idle
from rdl_pemix.models.prediction_table import as_written
from rdl_pemix.models.reasons import Reason, Reasoner
from rdl_pemix.report.progress import Progress

_MOST_ENTITIES = 100
_REASONS = 8


def examples_to_explain(
    data: ModelInput, entity: Any, at: str | date | None
) -> tuple[Examples, Examples | None]:
    """The examples that stand for all, and those about each `entity`.

    The first are `predict`'s or, if no entity is named and the task is at hand, validation's.
    """
    spec = data.spec
    chosen = None
    if entity is not None:
        rows = rows_of(data.whole.tables[spec.target.entity_table], entity)
        if len(rows) > _MOST_ENTITIES:
            raise InputError(
                f"Explain 1 to {_MOST_ENTITIES} entities at once, not {len(rows)}. For more, use "
                "`predict --reasons`."
            )
        chosen = data.about(rows, at)
        warn_of_idle(spec, chosen.queries, in_population(data.whole, spec, chosen.queries))
    if chosen is None and data.has_task:
        return data.of_split("val")[0], None
    return data.usual(at), chosen


def explain(
    data: ModelInput,
    reasoner: Reasoner,
    chosen: Examples | None,
    predictions: np.ndarray | None,
    progress: Progress,
) -> dict[str, Any]:
    """The content of an explanation, as JSON values: of the whole model on the usual examples, and
    of the `predictions` for each `chosen` one."""
    spec = data.spec
    count = len(reasoner.usual)
    both = reasoner.usual if chosen is None else reasoner.beside_usual(chosen)
    effects = reasoner.effects(both, progress)
    moves: dict[Cause, Any] = defaultdict(float)
    for place, (cause, _, _) in enumerate(reasoner.sources):
        if reasoner.tree_share is None:
            moves[cause] = effects.sizes[:count, place]
            continue
        for whole in (cause, Cause("table", cause.table)) if cause.table else (cause,):
            moves[whole] = moves[whole] + effects.lifts[:count, place]
    sizes = {cause: float(np.abs(move).mean()) for cause, move in moves.items()}

    def ranked(*kinds: str) -> list[dict[str, Any]]:
        order = sorted((c for c in sizes if c.kind in kinds), key=lambda cause: -sizes[cause])
        return [cause._asdict() | {"importance": sizes[cause]} for cause in order]

    entities = []
    if chosen is not None and predictions is not None:
        for place, reasons in enumerate(reasoner.reasons(chosen, effects.lifts[count:], _REASONS)):
            one = slice(place, place + 1)
            entities.append(_entity(data, chosen.only(one), predictions[one], reasons))
    return {
        "dataset": data.dataset.manifest.name,
        "task": spec.result.task if spec.result else spec.task,
        "method": spec.method,
        "task_type": spec.target.task_type,
        "rows": count,
        "tree_share": reasoner.tree_share,
        "tables": ranked("table"),
        "columns": ranked("column"),
        "others": ranked("timing", "labels", "record", "season"),
        "entities": entities,
    }


def _entity(
    data: ModelInput, example: Examples, predictions: np.ndarray, reasons: list[Reason]
) -> dict[str, Any]:
    spec = data.spec
    of_class = predictions.ndim == 2 and not spec.task_type.top_k
    prediction: float | list[str]
    if spec.task_type.top_k:
        prediction = list(map(str, as_written(data.database, spec, predictions)[0]))
    else:
        prediction = float(predictions.max())
    classes = spec.task_type.classes
    return {
        "entity": id_texts(data.database.tables[spec.target.entity_table], example.rows)[0],
        "time": format_moment(example.queries.times[0]) if spec.target.time_col else None,
        "prediction": prediction,
        "class": classes[predictions.argmax() if of_class else -1] if classes else None,
        "reasons": [
            cause._asdict() | {"effect": effect, "fact": fact} for cause, effect, fact in reasons
        ],
    }
