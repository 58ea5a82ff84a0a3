"""The obvious rules that any model has to beat."""

import numpy as np

from rdl_pemix.features.lags import window_starts
from rdl_pemix.features.schema import LabelQuery
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.tasks.labels import Labels


def baseline_predictions(
    inputs: Inputs, query: LabelQuery | None, train: Labels
) -> dict[str, np.ndarray]:
    """By name: the training labels' constant and, if there is a `query`, each entity's label
    of the last window and of a year before. An entity that had none gets the constant."""
    inputs, output = inputs.unrepaired, inputs.basis.output
    if output.top_k:
        return _item_baselines(inputs, query, train)
    constant = np.tile(output.prior, (len(inputs), 1))
    found = {"constant": constant}
    if query is not None:
        past = inputs.lagged(query, windows=[0, -1]).own
        for name, own in zip(("last_window", "year_before"), past.swapaxes(0, 1), strict=True):
            if not np.isnan(own).all():
                found[name] = np.where(np.isnan(own), constant, own)
    return {name: output.shaped(values) for name, values in found.items()}


def _item_baselines(
    inputs: Inputs, query: LabelQuery | None, train: Labels
) -> dict[str, np.ndarray]:
    """An entity's earlier items come first, then the others, both by popularity."""
    top_k = inputs.basis.output.top_k
    table = inputs.basis.target.item_table or ""
    size = len(inputs.source.database.tables[table])
    counts = np.bincount(np.concatenate(train.values), minlength=size)
    popular = np.argsort(-counts, kind="stable")[:top_k].tolist()

    def ranked(own: np.ndarray) -> list[int]:
        first = own[np.argsort(-counts[own], kind="stable")].tolist()
        return [*dict.fromkeys(first + popular), *[-1] * top_k][:top_k]

    constant = ranked(np.empty(0, int))
    found = {"constant": np.tile(constant, (len(inputs), 1))}
    if query is not None:
        starts = window_starts(inputs.asked, inputs.basis.schema.window)
        for name, window in ("last_window", 0), ("year_before", -1):
            parts, _, places = inputs.label_history(query).of(inputs.asked.rows, starts[:, window])
            lists = np.concatenate([part.values for part in parts])
            if (places >= 0).any():
                found[name] = np.array([constant if p < 0 else ranked(lists[p]) for p in places])
    return found
