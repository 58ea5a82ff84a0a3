"""How a network's outputs meet the labels of each type of task: the loss, and the prediction."""

import numpy as np
import torch
from scipy.special import expit, logit, softmax
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, l1_loss

from rdl_pemix.database.labels import Classes, Coding, Target
from rdl_pemix.database.manifests import Strict, TaskType
from rdl_pemix.relational.settings import Settings

_RAREST = 1e-4
_PADDING = -1e9
_FEW_CLASSES = 8


class Output(Strict):
    task_type: TaskType
    classes: Classes = []
    top_k: int = 0
    prior: list[float] = [0.0]  # the constant prediction: the median, or each class's share
    offset: list[float] = [0.0]
    scale: float = 1.0
    spread: float = 1.0  # of a regression's labels
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def fit(
        cls, labels: np.ndarray, target: Target, coding: Coding, settings: Settings
    ) -> "Output":
        output = cls(task_type=target.task_type, classes=coding.classes, top_k=target.top_k or 0)
        if target.task_type == "recommendation":
            return output
        if target.task_type == "regression":
            prior = offset = np.median(labels, keepdims=True)
            output.spread = float(np.abs(labels - prior).mean() or 1.0)
            ends = np.percentile(labels, [settings.clip_percent, 100 - settings.clip_percent])
            output.low, output.high = ends.tolist()
        elif target.task_type == "multiclass_classification":
            prior = np.bincount(labels, minlength=len(coding.classes)) / len(labels)
            offset = np.log(prior.clip(_RAREST))
        else:
            prior = labels.reshape(len(labels), -1).mean(0)
            offset = logit(prior.clip(_RAREST, 1 - _RAREST))
        output.prior, output.offset = prior.tolist(), (offset * settings.start_at_prior).tolist()
        output.scale = output.spread if settings.start_at_prior else 1.0
        return output

    @property
    def width(self) -> int:
        return len(self.prior)

    def scaled(self, labels: np.ndarray) -> np.ndarray:
        """[labels, columns] of about unit size, to be read as features."""
        if self.task_type == "regression":
            return np.arcsinh((labels[:, None] - self.prior) / self.spread)
        if self.task_type == "multiclass_classification":
            return (labels[:, None] == np.argsort(self.prior)[::-1][:_FEW_CLASSES]).astype(float)
        return labels.reshape(len(labels), -1).astype(float)

    def targets(self, labels: np.ndarray, items: Tensor) -> Tensor:
        """What `loss` takes. For a recommendation, which of the candidate `items` are right."""
        if self.task_type == "recommendation":
            return torch.from_numpy(np.stack(list(map(np.isin, items.numpy(), labels))))
        if self.task_type == "regression":
            labels = (labels - self.offset) / self.scale
        if self.task_type == "multiclass_classification":
            return torch.from_numpy(labels)
        return torch.from_numpy(labels.reshape(len(labels), -1)).float()

    def loss(self, outputs: Tensor, targets: Tensor, items: Tensor) -> Tensor:
        if self.task_type == "regression":
            return l1_loss(outputs, targets)
        if self.task_type == "recommendation":
            shares = targets / targets.sum(1, keepdim=True).clamp(min=1)
            return cross_entropy(outputs.masked_fill(items < 0, _PADDING), shares)
        logits = outputs + outputs.new_tensor(self.offset)
        if self.task_type == "multiclass_classification":
            return cross_entropy(logits, targets)
        return binary_cross_entropy_with_logits(logits, targets)

    def predictions(self, outputs: np.ndarray, items: np.ndarray, unborn: np.ndarray) -> np.ndarray:
        """A value, a probability, one for each class, or the top items padded with -1."""
        if self.task_type == "recommendation":
            return top_items(np.where(unborn[:, None], 0, outputs), items, self.top_k)
        values = self.offset + self.scale * outputs.astype(np.float64)
        if self.task_type == "regression":
            values = values.clip(self.low, self.high)
        else:
            exclusive = self.task_type == "multiclass_classification"
            values = softmax(values, 1) if exclusive else expit(values)
        values[unborn] = self.prior
        return self.shaped(values)

    def shaped(self, values: np.ndarray) -> np.ndarray:
        return values if self.task_type.startswith("multi") else values[:, 0]


def top_items(scores: np.ndarray, items: np.ndarray, count: int) -> np.ndarray:
    order = np.argsort(np.where(items < 0, np.inf, -scores), axis=1, kind="stable")
    return np.take_along_axis(items, order[:, :count], 1)
