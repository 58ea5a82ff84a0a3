"""The training loop of one network."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rdl_pemix.errors import InputError
from rdl_pemix.relational.checkpoints import read_checkpoint, write_checkpoint
from rdl_pemix.relational.metrics import score, sign
from rdl_pemix.relational.network import Network, predict
from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.seeds import Seeds
from rdl_pemix.relational.spec import ModelSpec
from rdl_pemix.relational.team import Team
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
        members=prepared.members,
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


@dataclass
class Fitting:
    """One network's training. What is random in an epoch depends on the seed and the epoch alone,
    so every method gets the same batches, and a resumed run the same result."""

    network: Network
    prepared: Prepared
    spec: ModelSpec
    seed: int
    team: Team

    def __post_init__(self) -> None:
        settings, rows = self.spec.settings, self.prepared.epoch_size()
        size = min(settings.batch_size, max(_SMALLEST_BATCH, rows // settings.min_steps))
        self._size = min(size, _RECOMMENDATION_BATCH) if self.spec.target.item_table else size
        self._steps = min(math.ceil(rows / self._size), settings.max_steps)
        self._optimiser = torch.optim.AdamW(
            self.network.parameters(),
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def run(
        self, title: str, progress: Progress, stop_after: int | None, checkpoint: Path | None
    ) -> Curve:
        """Keep the epoch that validates best or, with `stop_after`, stop there unvalidated."""
        settings, network, prepared = self.spec.settings, self.network, self.prepared
        curve, kept, epochs = Curve(), {}, stop_after or settings.epochs
        if checkpoint and (state := read_checkpoint(checkpoint)):
            network.load_state_dict(state["weights"])
            self._optimiser.load_state_dict(state["optimiser"])
            curve, kept = Curve(**state["curve"]), state["kept"]
            progress.say(f"{title}: resuming after epoch {len(curve.seconds)}")
        learner, done = self.team.synchronised(network), len(curve.seconds)
        if self.team.agreed(done, prepared.device) != done:
            raise InputError("The processes see different checkpoints. Use a shared folder.")
        with progress.bar(title, (epochs - done) * self._steps) as advance:
            for epoch in range(done, epochs):
                best = f", best val {curve.scores[curve.best]:.4f}" if curve.scores else ""
                step_done = partial(advance, f"epoch {epoch + 1}{best}")
                curve.seconds.append(self._epoch(learner, epoch, step_done))
                if not stop_after:
                    found = validate([network], prepared, self.spec)
                    curve.scores.append(self.team.agreed(found, prepared.device))
                chooses = epoch and settings.keep_best_epoch and not stop_after
                gain = curve.scores[-1] - curve.scores[curve.best] if chooses else 0
                if not chooses or sign(prepared.metric) * gain > 0:
                    curve.best, kept = epoch, copy.deepcopy(network.state_dict())
                if checkpoint and not self.team.rank:
                    state = {"weights": network.state_dict(), "kept": kept, "curve": vars(curve)}
                    write_checkpoint(
                        checkpoint, state | {"optimiser": self._optimiser.state_dict()}
                    )
        network.load_state_dict(kept)
        return curve

    def _epoch(self, learner: nn.Module, epoch: int, step_done: Callable[[], None]) -> float:
        """Returns the seconds that it took."""
        settings, device, method = self.spec.settings, self.prepared.device, self.spec.method
        graph = self.prepared.graph(method)
        seeds, _, targets = self.prepared.training_seeds(epoch, method)
        rng = np.random.default_rng([self.seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)) + self.team.rank)
        learner.train()
        started, batches = time.perf_counter(), _batches(seeds, self._size, rng)[: self._steps]
        for step, whole in enumerate(batches, epoch * self._steps):
            if settings.decay_learning_rate:
                left = 1 - step / (self._steps * settings.epochs)
                self._optimiser.param_groups[0]["lr"] = settings.learning_rate * left
            index, weight = self.team.share(whole)
            batch = seeds[index].to(device)
            self._optimiser.zero_grad()
            loss = self.spec.output.loss(
                learner(graph, batch), targets[index].to(device), batch.items
            )
            (weight * loss).backward()
            self._optimiser.step()
            step_done()
        if not loss.isfinite():  # also waits for the GPU, so that the time is true
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower the learning_rate.")
        return time.perf_counter() - started


def _batches(seeds: Seeds, size: int, rng: np.random.Generator) -> list[Tensor]:
    order = rng.permutation(len(seeds))
    if not seeds.items.size(1):
        return list(torch.from_numpy(order).split(size))
    # Seeds of one time share their items' states.
    times, group = np.unique(seeds.times.numpy()[order], return_inverse=True)
    order = order[np.argsort(rng.permutation(len(times))[group], kind="stable")]
    batches = torch.from_numpy(order).split(size)
    return [batches[i] for i in rng.permutation(len(batches))]
