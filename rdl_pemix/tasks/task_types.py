"""What the training labels say of any prediction, and how raw outputs become one."""

from typing import Any, Literal

import numpy as np
from scipy.special import expit, logit, softmax

from rdl_pemix.data.manifests import Strict, TaskType
from rdl_pemix.errors import InputError
from rdl_pemix.settings import OutputSettings
from rdl_pemix.tasks.labels import Classes, Coding, Target
from rdl_pemix.tasks.metrics import METRICS, Metric

_RAREST = 1e-4
_FEW_CLASSES = 8
_LARGEST_LOG = 80.0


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
    loss: Literal["median", "mean", "poisson"] = "median"

    @classmethod
    def fit(
        cls, labels: np.ndarray, target: Target, coding: Coding, settings: OutputSettings
    ) -> "Output":
        output = cls(task_type=target.task_type, classes=coding.classes, top_k=target.top_k or 0)
        if settings.loss != "median" and target.task_type != "regression":
            raise InputError(f"The loss {settings.loss!r} is for regression tasks.")
        if settings.loss == "poisson" and (labels.min() < 0 or not labels.any()):
            raise InputError("A Poisson loss needs labels of 0 or more, and some above 0.")
        if target.task_type == "recommendation":
            return output
        if target.task_type == "regression":
            output.loss = settings.loss
            centre: Any = np.median if settings.loss == "median" else np.mean
            prior = centre(labels, keepdims=True)
            offset = np.log(prior) if settings.loss == "poisson" else prior
            output.spread = float(np.abs(labels - prior).mean() or 1.0)
            ends = np.percentile(labels, [settings.clip_percent, 100 - settings.clip_percent])
            output.low, output.high = ends.tolist()
        elif target.task_type == "multiclass_classification":
            prior = np.bincount(labels, minlength=len(coding.classes)) / len(labels)
            offset = np.log(prior.clip(_RAREST))
        else:
            prior = labels.reshape(len(labels), -1).mean(0)
            offset = logit(prior.clip(_RAREST, 1 - _RAREST))
        output.prior = prior.tolist()
        output.offset = (offset * settings.start_at_prior).tolist()
        output.scale = (
            output.spread if settings.start_at_prior and output.loss != "poisson" else 1.0
        )
        return output

    @property
    def criterion(self) -> Metric:
        """What choices on validation go by. The MAE would pull a mean towards the median."""
        return METRICS[self.task_type] if self.loss == "median" else "rmse"

    @property
    def width(self) -> int:
        return len(self.prior)

    def scaled(self, labels: np.ndarray) -> np.ndarray:
        """[labels, columns] of about unit size, to be read as features."""
        if self.task_type == "regression":
            return np.arcsinh((labels[:, None] - self.prior) / self.spread)
        if self.task_type == "multiclass_classification":
            return (labels[:, None] == self._commonest).astype(float)
        return labels.reshape(len(labels), -1).astype(float)

    def scaled_vectors(self, labels: np.ndarray) -> np.ndarray:
        """As `scaled`, of [..., width] labels in which a class is a 0/1 vector."""
        if self.task_type == "regression":
            return np.arcsinh((labels - self.prior) / self.spread)
        return labels[..., self._commonest] if self.task_type.startswith("multiclass") else labels

    def scaled_names(self) -> list[str]:
        """What follows "past labels" in the name of each of `scaled`'s columns."""
        if self.task_type == "multiclass_classification":
            return [f" = {self.classes[code]}" for code in self._commonest]
        multilabel = self.task_type == "multilabel_classification"
        return [f" with {name}" for name in self.classes] if multilabel else [""]

    @property
    def _commonest(self) -> np.ndarray:
        return np.argsort(self.prior)[::-1][:_FEW_CLASSES]

    def predictions(self, outputs: np.ndarray, items: np.ndarray, unborn: np.ndarray) -> np.ndarray:
        """A value, a probability, one for each class, or the top items padded with -1."""
        if self.task_type == "recommendation":
            return top_items(np.where(unborn[:, None], 0, outputs), items, self.top_k)
        values = self.offset + self.scale * outputs.astype(np.float64)
        if self.task_type == "regression":
            values = np.exp(values.clip(max=_LARGEST_LOG)) if self.loss == "poisson" else values
            values = values.clip(self.low, self.high)
        else:
            exclusive = self.task_type == "multiclass_classification"
            values = softmax(values, 1) if exclusive else expit(values)
        values[unborn] = self.prior
        return self.shaped(values)

    def shaped(self, values: np.ndarray) -> np.ndarray:
        """[examples, width] in the shape of this task's predictions."""
        return values if self.task_type.startswith("multi") else values[:, 0]


def right_candidates(items: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For [examples, candidates] items, whether each is among its example's label."""
    return np.stack(list(map(np.isin, items, labels)))


def top_items(scores: np.ndarray, items: np.ndarray, count: int) -> np.ndarray:
    """Each row's `count` items of the highest score. The padding, -1, comes last."""
    order = np.argsort(np.where(items < 0, np.inf, -scores), axis=1, kind="stable")
    return np.take_along_axis(items, order[:, :count], 1)
