"""The training loop of one network."""

import copy
import math
import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rdl_pemix.relational.metrics import score, sign
from rdl_pemix.relational.network import Network, predict
from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.seeds import Seeds
from rdl_pemix.relational.spec import ModelSpec
from rdl_pemix.report.progress import Progress

_SMALLEST_BATCH = 32
_RECOMMENDATION_BATCH = 128


@dataclass
class Curve:
    scores: list[float] = field(default_factory=list)  # on validation, after each epoch
    seconds: list[float] = field(default_factory=list)
    best: int = 0


def initial_spec(prepared: Prepared, method: str) -> ModelSpec:
    seeds = prepared.training_seeds(0, method)[0]
    return ModelSpec(
        method=method,
        settings=prepared.settings,
        task=prepared.task_reference,
        target=prepared.task.target,
        database=prepared.schema,
        output=prepared.output,
        aggregate_width=seeds.aggregates.size(1),
        pair_width=seeds.pairs.size(2),
    )


def initial_network(prepared: Prepared, spec: ModelSpec) -> Network:
    network = Network(spec)
    network.fit_scales(prepared.training_seeds(0, spec.method)[0])
    prepared.fit_encoders(network.backbone, spec.method)
    return network.to(prepared.device)


def validate(networks: list[Network], prepared: Prepared, spec: ModelSpec) -> float:
    seeds = prepared.seeds("val", spec.settings.protocol, spec.method)
    predictions = predict(networks, prepared.graph(spec.method), seeds, spec.output)
    found = score(prepared.metric, prepared.labels["val"], predictions)
    assert found is not None
    return found


def fit_network(
    network: Network,
    prepared: Prepared,
    spec: ModelSpec,
    seed: int,
    title: str,
    progress: Progress,
    stop_after: int | None = None,
) -> Curve:
    """Keep the epoch that validates best or, with `stop_after`, validate nothing and stop there."""
    settings, graph = spec.settings, prepared.graph(spec.method)
    rows = prepared.epoch_size()
    size = min(settings.batch_size, max(_SMALLEST_BATCH, rows // settings.min_steps))
    size = min(size, _RECOMMENDATION_BATCH) if spec.target.item_table else size
    steps = min(math.ceil(rows / size), settings.max_steps)
    total = steps * settings.epochs
    optimiser = torch.optim.AdamW(
        network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )

    curve, kept, direction = Curve(), {}, sign(prepared.metric)
    with progress.bar(title, total) as advance:
        for epoch in range(stop_after or settings.epochs):
            best = f", best val {curve.scores[curve.best]:.4f}" if curve.scores else ""
            seeds, _, targets = prepared.training_seeds(epoch, spec.method)
            network.train()
            started = time.perf_counter()
            for step, index in enumerate(_batches(seeds, size, seed, epoch)[:steps], epoch * steps):
                if settings.decay_learning_rate:
                    optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - step / total)
                batch = seeds[index].to(prepared.device)
                optimiser.zero_grad()
                outputs = network(graph, batch)
                loss = spec.output.loss(outputs, targets[index].to(prepared.device), batch.items)
                loss.backward()
                optimiser.step()
                advance(f"epoch {epoch + 1}{best}")
            if not loss.isfinite():  # also waits for the GPU, so that the time is true
                raise FloatingPointError(f"The training loss of {title} is not finite.")
            curve.seconds.append(time.perf_counter() - started)
            if not stop_after:
                curve.scores.append(validate([network], prepared, spec))
            chooses = epoch and settings.keep_best_epoch and not stop_after
            if not chooses or direction * (curve.scores[-1] - curve.scores[curve.best]) > 0:
                curve.best, kept = epoch, copy.deepcopy(network.state_dict())
    network.load_state_dict(kept)
    return curve


def _batches(seeds: Seeds, size: int, seed: int, epoch: int) -> list[Tensor]:
    """They depend on the seed and the epoch alone, so every method gets the same."""
    rng = np.random.default_rng([seed, epoch])
    order = rng.permutation(len(seeds))
    if seeds.items.size(1):  # seeds of one time share their items' states
        times, group = np.unique(seeds.times.numpy()[order], return_inverse=True)
        order = order[np.argsort(rng.permutation(len(times))[group], kind="stable")]
    batches = torch.from_numpy(order).split(size)
    return (
        [batches[i] for i in rng.permutation(len(batches))] if seeds.items.size(1) else [*batches]
    )
