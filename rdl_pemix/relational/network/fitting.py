"""The training loop of one network."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rdl_pemix.errors import InputError
from rdl_pemix.relational.graph.batches import Batch
from rdl_pemix.relational.graph.tensors import Graph
from rdl_pemix.relational.metrics import Curve
from rdl_pemix.relational.network.checkpoints import read_checkpoint, write_checkpoint
from rdl_pemix.relational.network.devices import seed_device
from rdl_pemix.relational.network.network import Network
from rdl_pemix.relational.network.team import Team
from rdl_pemix.relational.network.training_set import TrainingSet
from rdl_pemix.relational.settings import TrainingSettings
from rdl_pemix.report.progress import Progress

_SMALLEST_BATCH = 32
_RECOMMENDATION_BATCH = 128


@dataclass
class Fitting:
    """One network's training. What is random in an epoch depends on the seed and the epoch alone,
    so every method gets the same batches, and a resumed run the same result."""

    network: Network
    graphs: list[Graph]  # one for each view of the examples
    examples: TrainingSet
    settings: TrainingSettings
    seed: int
    team: Team

    def __post_init__(self) -> None:
        settings, rows = self.settings, self.examples.epoch_size
        size = min(settings.batch_size, max(_SMALLEST_BATCH, rows // settings.min_steps))
        self._size = min(size, _RECOMMENDATION_BATCH) if self.network.target.item_table else size
        self._steps = min(math.ceil(rows / self._size), settings.max_steps)
        self._optimiser = torch.optim.AdamW(
            self.network.parameters(),
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def run(
        self,
        epochs: int,
        validate: Callable[[Network], float] | None,
        title: str,
        progress: Progress,
        checkpoint: Path | None,
        patience: int | None = None,
    ) -> Curve:
        """Leave the network at the epoch that validates best or, without `validate`, the last.

        It stops after `patience` epochs that bring no better one.
        """
        network, device, curve, kept = self.network, self.graphs[0].sampler.device, Curve(), {}
        if checkpoint and (state := read_checkpoint(checkpoint)):
            network.load_state_dict(state["weights"])
            self._optimiser.load_state_dict(state["optimiser"])
            curve, kept = Curve(**state["curve"]), state["kept"]
            progress.say(f"{title}: resuming after epoch {len(curve.seconds)}")
        learner, done = self.team.synchronised(network), len(curve.seconds)
        if self.team.agreed(done, device) != done:
            raise InputError("The processes see different checkpoints. Use a shared folder.")
        with progress.bar(title, (epochs - done) * self._steps) as advance:
            for epoch in range(done, epochs):
                if patience and epoch - curve.best > patience:
                    break
                best = f", best val {curve.scores[curve.best]:.4f}" if curve.scores else ""
                step_done = partial(advance, f"epoch {epoch + 1}{best}")
                curve.seconds.append(self._epoch(learner, epoch, step_done))
                if validate:
                    curve.scores.append(self.team.agreed(validate(network), device))
                chooses = epoch and self.settings.keep_best_epoch and validate
                gain = curve.scores[-1] - curve.scores[curve.best] if chooses else 0
                if not chooses or self.examples.direction * gain > 0:
                    curve.best, kept = epoch, copy.deepcopy(network.state_dict())
                if checkpoint and not self.team.rank:
                    state = {"weights": network.state_dict(), "kept": kept, "curve": vars(curve)}
                    state["optimiser"] = self._optimiser.state_dict()
                    write_checkpoint(checkpoint, state)
        network.load_state_dict(kept)
        return curve

    def _epoch(self, learner: nn.Module, epoch: int, step_done: Callable[[], None]) -> float:
        """Returns the seconds that it took."""
        settings, device = self.settings, self.graphs[0].sampler.device
        views, targets = self.examples.of_epoch(epoch)
        rng = np.random.default_rng([self.seed, epoch])
        seed_device(device, int(rng.integers(2**62)) + self.team.rank)
        learner.train()
        started, batches = time.perf_counter(), _batches(views[0], self._size, rng)[: self._steps]
        for step, whole in enumerate(batches, epoch * self._steps):
            if settings.decay_learning_rate:
                left = 1 - step / (self._steps * settings.epochs)
                self._optimiser.param_groups[0]["lr"] = settings.learning_rate * left
            index, weight = self.team.share(whole)
            view = self.examples.view_of_step(step)
            batch = views[view][index].to(device)
            self._optimiser.zero_grad()
            outputs = learner(self.graphs[view], batch)
            loss = self.examples.loss(outputs, targets[index].to(device), batch.items)
            (weight * loss).backward()
            self._optimiser.step()
            step_done()
        if not loss.isfinite():  # also waits for the GPU, so that the time is true
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower the learning_rate.")
        return time.perf_counter() - started


def _batches(examples: Batch, size: int, rng: np.random.Generator) -> list[Tensor]:
    order = rng.permutation(len(examples))
    if not examples.items.size(1):
        return list(torch.from_numpy(order).split(size))
    # Examples of one time share their items' states.
    times, group = np.unique(examples.times.numpy()[order], return_inverse=True)
    order = order[np.argsort(rng.permutation(len(times))[group], kind="stable")]
    batches = torch.from_numpy(order).split(size)
    return [batches[i] for i in rng.permutation(len(batches))]
