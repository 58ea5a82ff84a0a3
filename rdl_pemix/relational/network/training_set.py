"""The examples that each epoch trains on, and their loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    l1_loss,
    mse_loss,
    poisson_nll_loss,
)

from rdl_pemix.relational.graph.batches import Batch
from rdl_pemix.relational.inputs import Inputs
from rdl_pemix.relational.metrics import sign
from rdl_pemix.relational.output import right_candidates

_LAGGED_COPIES = 5
_PADDING = -1e9


class TrainingSet:
    """An epoch holds at most `most` examples. `lose_columns` is as in `Aggregator.fill`."""

    def __init__(self, inputs: Inputs, labels: np.ndarray, most: int, lose_columns: bool) -> None:
        self._inputs, self._labels, self._lose_columns = inputs, labels, lose_columns
        self._output = output = inputs.basis.output
        self.epoch_size = min(len(inputs), inputs.chunk if output.top_k else most)
        self.direction = sign(output.criterion)
        self._latest: tuple[int, list[Batch], Tensor] | None = None

    def of_epoch(self, epoch: int) -> tuple[list[Batch], Tensor]:
        """Its examples, as they are and under any simulated outages, and their targets. They are
        a fresh sample if there are too many."""
        draw = epoch
        if self.epoch_size == len(self._inputs):
            draw = epoch % _LAGGED_COPIES if self._inputs.lags.any() else 0
        if self._latest is None or self._latest[0] != draw:
            inputs, index = self._inputs.drawn(draw, self.epoch_size)
            views = [Batch.of(own, self._lose_columns) for own in (inputs, *inputs.under_outages())]
            self._latest = draw, views, self._targets(self._labels[index], views[0].items.numpy())
        return self._latest[1:]

    def view_of_step(self, step: int) -> int:
        """0 for a step on the examples as they are, and 1 for one under outages, spread evenly."""
        share = self._inputs.basis.settings.outage_share
        return int((step + 1) * share) - int(step * share)

    def loss(self, outputs: Tensor, targets: Tensor, items: Tensor) -> Tensor:
        """The mean over a batch, whose candidates are `items`."""
        task_type = self._output.task_type
        if task_type == "regression":
            if self._output.loss == "poisson":
                return poisson_nll_loss(outputs + self._output.offset[0], targets)
            return (l1_loss if self._output.loss == "median" else mse_loss)(outputs, targets)
        if task_type == "recommendation":
            shares = targets / targets.sum(1, keepdim=True).clamp(min=1)
            return cross_entropy(outputs.masked_fill(items < 0, _PADDING), shares)
        logits = outputs + outputs.new_tensor(self._output.offset)
        if task_type == "multiclass_classification":
            return cross_entropy(logits, targets)
        return binary_cross_entropy_with_logits(logits, targets)

    def _targets(self, labels: np.ndarray, items: np.ndarray) -> Tensor:
        output = self._output
        if output.task_type == "recommendation":
            return torch.from_numpy(right_candidates(items, labels))
        if output.task_type == "regression" and output.loss != "poisson":
            labels = (labels - output.offset) / output.scale
        if output.task_type == "multiclass_classification":
            return torch.from_numpy(labels)
        return torch.from_numpy(labels.reshape(len(labels), -1)).float()
