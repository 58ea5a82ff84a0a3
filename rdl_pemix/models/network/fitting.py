"""The training of one network: its start, the examples of each epoch, its loop and checkpoints."""

import copy
import io
import math
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rdl_pemix.access import OWNER_ONLY
from rdl_pemix.errors import InputError
from rdl_pemix.models.estimators.protocol import Curve
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.network.devices import ProcessGroup, seed_device
from rdl_pemix.models.network.network import Network
from rdl_pemix.models.network.rows import em_sample, fit_encoder
from rdl_pemix.models.network.tensors import Batch, TensorGraph
from rdl_pemix.nn.encoders import LostColumnEncoder, MixtureEncoder, with_positions
from rdl_pemix.outputs import staged
from rdl_pemix.report.progress import Progress
from rdl_pemix.settings import TrainingSettings

_FORMAT_VERSION = 2

_STALE_COPIES = 5
_SMALLEST_BATCH = 32
_RECOMMENDATION_BATCH = 128


def write_checkpoint(file: Path, state: dict[str, Any]) -> None:
    """`state` holds tensors and plain values."""
    # Through memory, since torch reports a full disk as a RuntimeError without the cause.
    torch.save({"format_version": _FORMAT_VERSION, **state}, content := io.BytesIO())
    with staged(file, overwrite=True, access=OWNER_ONLY) as draft:
        draft.write_bytes(content.getbuffer())


def read_checkpoint(file: Path) -> dict[str, Any] | None:
    """None if there is none that can be read, and training starts over."""
    with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        state = torch.load(file, "cpu", weights_only=True)
        return state if state.get("format_version") == _FORMAT_VERSION else None
    return None


class TrainingSet:
    """An epoch holds at most `most` examples. `lose_columns` is as in `Batch.of`."""

    def __init__(self, examples: Examples, most: int, lose_columns: bool) -> None:
        self._examples = examples
        self._lose_columns = lose_columns
        self.task_type = examples.preprocessor.task_type
        self.epoch_size = min(
            len(examples), most, examples.chunk_size if self.task_type.top_k else most
        )
        self._latest: tuple[int, list[Batch], Tensor] | None = None

    def of_epoch(self, epoch: int) -> tuple[list[Batch], Tensor]:
        """Its examples, as they are and under any simulated outages, and their targets. They are
        a fresh sample if there are too many."""
        draw = epoch
        if self.epoch_size == len(self._examples):
            draw = epoch % _STALE_COPIES if self._examples.staleness.any() else 0
        if self._latest is None or self._latest[0] != draw:
            examples = self._examples.drawn(draw, self.epoch_size)
            views = [
                Batch.of(view, self._lose_columns) for view in (examples, *examples.under_outages())
            ]
            targets = self.task_type.network_targets(
                examples.labelled().values, views[0].items.numpy()
            )
            self._latest = draw, views, torch.from_numpy(targets)
        return self._latest[1:]

    def view_of_step(self, step: int) -> int:
        """0 for a step on the examples as they are, and 1 for one under outages, spread evenly."""
        share = self._examples.preprocessor.settings.outage_share
        return int((step + 1) * share) - int(step * share)


def batch_size_for(settings: TrainingSettings, examples: int, is_recommendation: bool) -> int:
    """In an epoch of that many `examples`."""
    size = min(settings.batch_size, max(_SMALLEST_BATCH, examples // settings.min_steps))
    return min(size, _RECOMMENDATION_BATCH) if is_recommendation else size


def initialise(
    network: Network, graph: TensorGraph, train: Examples, first_epoch: list[Batch]
) -> None:
    """Fit the scales of the aggregates, and each table's encoder. EM runs once for all runs."""
    network.fit_scales(first_epoch)
    for name, table in train.preprocessor.schema.tables.items():
        encoder = network.rows.table_model(name).encoder
        if isinstance(encoder, LostColumnEncoder):
            for j, column in enumerate(c for c in table.columns if c.kind == "numerical"):
                encoder.lost[j] = column.incomplete
        if isinstance(encoder, MixtureEncoder):
            sizes = network.settings.components, encoder.positions
            key = "mixture", name, table.model_dump_json(), train.preprocessor.cut, sizes
            fitted = train.database.memo.get(
                key, partial(_fit_mixture, encoder, name, graph, train)
            )
            encoder.mixture.load_state_dict(fitted)


def _fit_mixture(
    encoder: MixtureEncoder, table: str, graph: TensorGraph, train: Examples
) -> dict[str, Tensor]:
    rows = torch.from_numpy(train.database.tables[table].known_before(train.preprocessor.cut))
    rows = rows[em_sample(len(rows))].to(graph.sampler.device)
    known = graph.frames[table][rows]
    if graph.positions:
        cut = torch.full_like(rows, train.preprocessor.cut)
        known = with_positions(known, graph.positions.at(table, rows, cut))
    fit_encoder(encoder, known.cpu())
    return copy.deepcopy(encoder.mixture.state_dict())


@dataclass
class Fitting:
    """One network's training. What is random in an epoch depends on the seed and the epoch alone,
    so every method gets the same batches, and a resumed run the same result."""

    network: Network
    graphs: list[TensorGraph]  # one for each view of the examples
    examples: TrainingSet
    settings: TrainingSettings
    seed: int
    processes: ProcessGroup

    def __post_init__(self) -> None:
        settings = self.settings
        rows = self.examples.epoch_size
        self._size = batch_size_for(settings, rows, bool(self.network.target.item_table))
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
        network = self.network
        device = self.graphs[0].sampler.device
        curve = Curve()
        kept = {}
        if checkpoint and (state := read_checkpoint(checkpoint)):
            network.load_state_dict(state["weights"])
            self._optimiser.load_state_dict(state["optimiser"])
            curve = Curve(**state["curve"])
            kept = state["kept"]
            progress.say(f"{title}: resuming after epoch {len(curve.seconds)}")
        learner = self.processes.synchronised(network)
        done = len(curve.seconds)
        if self.processes.agreed(done, device) != done:
            raise InputError("The processes see different checkpoints. Use a shared folder.")
        with progress.bar(title, (epochs - done) * self._steps) as advance:
            for epoch in range(done, epochs):
                if patience and epoch - curve.best > patience:
                    break
                best = f", best val {curve.scores[curve.best]:.4f}" if curve.scores else ""
                step_done = partial(advance, f"epoch {epoch + 1}{best}")
                curve.seconds.append(self._epoch(learner, epoch, step_done))
                if validate:
                    curve.scores.append(self.processes.agreed(validate(network), device))
                chooses = epoch and self.settings.keep_best_epoch and validate
                gain = curve.scores[-1] - curve.scores[curve.best] if chooses else 0
                if not chooses or self.examples.task_type.criterion.sign * gain > 0:
                    curve.best = epoch
                    kept = copy.deepcopy(network.state_dict())
                if checkpoint and not self.processes.rank:
                    state = {"weights": network.state_dict(), "kept": kept, "curve": vars(curve)}
                    state["optimiser"] = self._optimiser.state_dict()
                    write_checkpoint(checkpoint, state)
        network.load_state_dict(kept)
        return curve

    def _epoch(self, learner: nn.Module, epoch: int, step_done: Callable[[], None]) -> float:
        """Returns the seconds that it took."""
        settings = self.settings
        device = self.graphs[0].sampler.device
        views, targets = self.examples.of_epoch(epoch)
        rng = np.random.default_rng([self.seed, epoch])
        seed_device(device, int(rng.integers(2**62)) + self.processes.rank)
        learner.train()
        started = time.perf_counter()
        batches = _batches(views[0], self._size, rng)[: self._steps]
        for step, whole in enumerate(batches, epoch * self._steps):
            if settings.decay_learning_rate:
                left = 1 - step / (self._steps * settings.epochs)
                self._optimiser.param_groups[0]["lr"] = settings.learning_rate * left
            index, weight = self.processes.share(whole)
            view = self.examples.view_of_step(step)
            batch = views[view][index].to(device)
            self._optimiser.zero_grad()
            outputs = learner(self.graphs[view], batch)
            loss = self.examples.task_type.network_loss(
                outputs, targets[index].to(device), batch.items
            )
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
