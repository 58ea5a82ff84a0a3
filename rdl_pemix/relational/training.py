"""One training run, from a prepared task to a scored model."""

import copy
import math
import resource
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, l1_loss
from torch_frame import stype

from rdl_pemix.database.tasks import Labels
from rdl_pemix.database.times import NEVER
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.nn.encoders import LostColumnEncoder
from rdl_pemix.relational.graph import Graph
from rdl_pemix.relational.methods import uses_positions
from rdl_pemix.relational.model import Model
from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.settings import METHODS, make_settings
from rdl_pemix.relational.spec import ModelSpec, Output, Result
from rdl_pemix.report.progress import Progress

_SMALLEST_BATCH = 32


def train(
    dataset: str | Path,
    task: str | Path,
    *,
    method: str = "rdl-pemix",
    preset: str = "default",
    seed: int = 0,
    epochs: int | None = None,
    device: str = "auto",
    text_model: str | None = None,
    column_types: Mapping[str, str] | None = None,
    progress: bool = False,
) -> Model:
    """Train one method on one task. The scores are in the model's `result`.

    `dataset` is a RelBench folder, name or Hub path, and `task` a name or a task folder.
    `column_types` overrides guessed types, as in `{"results.grid": "categorical"}`.
    """
    require_known(method, METHODS, "method")
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be between 0 and 2^63, not {seed}.")
    settings = make_settings(preset, epochs=epochs, text_model=text_model)
    display = Progress(progress)
    with display.bar("Reading the database"):
        prepared = Prepared(dataset, task, settings, column_types, device)
    return run(prepared, method, preset, seed, display)


def run(prepared: Prepared, method: str, preset: str, seed: int, progress: Progress) -> Model:
    """Train, and only then look at the test labels."""
    gpus = [prepared.device] if prepared.device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(seed)
        started = time.perf_counter()
        with progress.bar("Fitting positions and encoders"):
            model = initial_model(prepared, method)
        prepare_s = prepared.seconds + time.perf_counter() - started
        title = " ".join(filter(None, [prepared.injection, f"{method} seed {seed}"]))
        scores, best, seconds = fit(model, prepared, title, progress)

    graph, test = prepared.graph(method), prepared.labels["test"]
    result = model._spec.result = Result(
        dataset=prepared.folder.manifest.name,
        task=prepared.task.manifest.name,
        method=method,
        preset=preset,
        seed=seed,
        metric="roc_auc" if prepared.task.target.is_binary else "mae",
        val=scores[best],
        test_frozen=_score(model, graph, test, prepared.folder.test_time),
        test_rolling=_score(model, graph, test),
        best_epoch=best + 1,
        val_by_epoch=scores,
        prepare_s=round(prepare_s, 2),
        train_epoch_s=round(float(np.median(seconds)), 3),
        peak_rss_mb=_peak_rss_mb(),
        column_types={
            name: {column.name: column.kind for column in table.columns}
            for name, table in prepared.schema.tables.items()
        },
        injection=prepared.injection,
        injected_share=prepared.injected_share,
        lost_columns=_lost_columns(model),
        position_share=prepared.position_share() if uses_positions(method) else None,
    )
    elapsed = time.perf_counter() - started
    progress.say(
        f"{title}: val {result.metric} {result.val:.4f} at epoch {best + 1}, {elapsed:.0f} s"
    )
    return model


def initial_model(prepared: Prepared, method: str) -> Model:
    target = prepared.task.target
    spec = ModelSpec(
        method=method,
        settings=prepared.settings,
        task=prepared.task_reference,
        target=target,
        database=prepared.schema,
        output=Output.fit(prepared.labels["train"].values, target.is_binary, prepared.settings),
    )
    model = Model(spec, prepared.positions.fitted if uses_positions(method) else None)
    prepared.fit_encoders(model._backbone, method)
    model._backbone.to(prepared.device)
    return model


def fit(
    model: Model, prepared: Prepared, title: str, progress: Progress
) -> tuple[list[float], int, list[float]]:
    """Returns each epoch's validation score, the epoch kept, and each epoch's training time."""
    settings, backbone, output = prepared.settings, model._backbone, model._spec.output
    graph, labels = prepared.graph(model._spec.method), prepared.labels["train"]
    rows, times, values = (
        torch.from_numpy(part).to(prepared.device)
        for part in (labels.rows, labels.times, labels.values)
    )
    size = min(settings.batch_size, max(_SMALLEST_BATCH, len(rows) // settings.min_steps))
    steps = min(math.ceil(len(rows) / size), settings.max_steps)
    total = steps * settings.epochs
    optimiser = torch.optim.Adam(backbone.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: 1 - step / total if settings.decay_learning_rate else 1
    )

    scores: list[float] = []
    seconds: list[float] = []
    best, kept, sign = 0, {}, 1 if output.binary else -1
    with progress.bar(title, total) as advance:
        for epoch in range(settings.epochs):
            status = f"epoch {epoch + 1}" + (f", best val {scores[best]:.4f}" if scores else "")
            backbone.train()
            started = time.perf_counter()
            for batch in torch.randperm(len(rows), device=rows.device).split(size)[:steps]:
                optimiser.zero_grad()
                loss = _loss(
                    model._outputs(graph, rows[batch], times[batch]), values[batch], output
                )
                loss.backward()
                optimiser.step()
                schedule.step()
                advance(status)
            if not loss.isfinite():  # also waits for the GPU, so that the time is true
                raise FloatingPointError(f"The training loss of {title} is not finite.")
            seconds.append(time.perf_counter() - started)
            score = _score(model, graph, prepared.labels["val"])
            assert score is not None
            if not (scores and settings.keep_best_epoch) or sign * score > sign * scores[best]:
                best, kept = epoch, copy.deepcopy(backbone.state_dict())
            scores.append(score)
    backbone.load_state_dict(kept)
    return scores, best, seconds


def _loss(outputs: Tensor, labels: Tensor, output: Output) -> Tensor:
    if output.binary:
        return binary_cross_entropy_with_logits(outputs + output.offset, labels.to(outputs.dtype))
    return l1_loss(outputs, ((labels - output.offset) / output.scale).to(outputs.dtype))


def _score(model: Model, graph: Graph, labels: Labels, until: int = NEVER) -> float | None:
    labelled = ~np.isnan(labels.values)
    values, binary = labels.values[labelled], model._spec.output.binary
    if len(np.unique(values)) < 1 + binary:
        return None
    predictions = model._predict(graph, labels.rows, labels.times, until)[labelled]
    return float(
        roc_auc_score(values, predictions) if binary else np.abs(values - predictions).mean()
    )


def _lost_columns(model: Model) -> list[str]:
    lost = []
    for table in model._spec.database.tables:
        encoder = model._backbone.table_model(table).encoder
        if isinstance(encoder, LostColumnEncoder):
            flags = zip(encoder.columns.get(stype.numerical, []), encoder.lost, strict=True)
            lost += [f"{table}.{name}" for name, flag in flags if flag]
    return lost


def _peak_rss_mb() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // (2**20 if sys.platform == "darwin" else 2**10)
