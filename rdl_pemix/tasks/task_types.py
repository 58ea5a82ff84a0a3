"""Each type of task as one object: how its labels are read, learnt, scored and written.

To add one, subclass the nearest and name it in `TASK_TYPES`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, SerializeAsAny
from scipy.special import expit, logit, softmax

from rdl_pemix.data.kinds import to_numbers
from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import null_mask
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.settings import OutputSettings
from rdl_pemix.storage import Stored
from rdl_pemix.tasks.labels import (
    Classes,
    Coding,
    Target,
    class_codes,
    class_flags,
    is_listed,
    item_lists,
    multilabel_coding,
    sorted_classes,
)
from rdl_pemix.tasks.metrics import ACCURACY, AUROC, MAE, MAP, RMSE, Metric

if TYPE_CHECKING:
    from torch import Tensor

ItemIds = Callable[[np.ndarray], list[Any]]  # from rows of the item table to the user's ids

_RAREST = 1e-4
_LEAST_VARIANCE = 0.01
_FEW_CLASSES = 8
_CORRELATED_CLASSES = 10
_LARGEST_LOG = 80.0
_PADDING = -1e9


class TaskType(Stored):
    """Its fields are set by `fitted`. `values` are labels as `read` gives them, and `predictions`
    are as an estimator returns them."""

    metric: ClassVar[Metric]
    is_number: ClassVar[bool] = False  # so it can have intervals, and levels to be relative to
    probabilities: ClassVar[Literal["independent", "exclusive"] | None] = None
    is_vector: ClassVar[bool] = False  # whether a prediction has a number for each class
    has_one_class: ClassVar[bool] = False  # whether a label is one of the classes
    move_words: ClassVar[str] = "mean change in probability"  # of `moves`

    name: str
    classes: Classes = []
    top_k: int = 0
    prior: list[float] = [0.0]  # the constant prediction: the median, or each class's share
    offset: list[float] = [0.0]  # of a network's outputs
    scale: float = 1.0
    spread: float = 1.0  # of numbers around the prior
    low: float = 0.0  # of predicted numbers
    high: float = 1.0
    loss: Literal["median", "mean", "poisson"] = "median"

    # Reading labels

    def coding(self, target: Target, column: pa.Array, where: str) -> Coding:
        """The classes of the training labels in `column`."""
        return Coding()

    def read(
        self, column: pa.Array, coding: Coding, items: Table | None, where: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """A label column as the `values` and `known` of `Labels`."""
        values = to_numbers(column, where)
        return values, ~np.isnan(values)

    def learnable(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values), bool)

    def plain(self, values: np.ndarray) -> np.ndarray | None:
        """As a task's files store them, or None to keep the user's own cells."""
        return None

    def balance(self, values: np.ndarray) -> dict[str, float]:
        return {"positive_share": values.mean()}

    def as_numbers(self, values: np.ndarray, classes: Classes) -> dict[str | None, np.ndarray]:
        """Numbers to correlate with, by what they stand for. For classes, only the commonest."""
        return {repr(classes[-1]) if classes else None: values}

    def sameness(self, values: np.ndarray, classes: Classes) -> str | None:
        """Such as "only the label 0", if nothing can be learnt or scored on these."""
        return None

    def rarer_outcomes(self, values: np.ndarray) -> int | None:
        """How many labels the score rests on, if that is not all."""
        return None

    # Learning

    def fitted(self, values: np.ndarray, coding: Coding, settings: OutputSettings) -> Self:
        """With what the training labels say of any prediction."""
        loss = settings.loss or self.loss
        if loss != "median" and not self.is_number:
            raise InputError(f"The loss {loss!r} is for regression tasks.")
        fitted = self.model_copy(update={"classes": coding.classes, "loss": loss})
        fitted._fit(values, settings)
        if not settings.start_at_prior:
            fitted.offset = [0.0] * fitted.width
            fitted.scale = 1.0
        return fitted

    def _fit(self, values: np.ndarray, settings: OutputSettings) -> None:
        prior = values.reshape(len(values), -1).mean(0)
        self.prior = prior.tolist()
        self.offset = logit(prior.clip(_RAREST, 1 - _RAREST)).tolist()

    @property
    def criterion(self) -> Metric:
        """What choices on validation go by."""
        return self.metric

    @property
    def width(self) -> int:
        return len(self.prior)

    def tree_objective(self) -> dict[str, Any]:
        """LightGBM's options. Without `num_class`, each column of `vectors` gets a booster."""
        return {"objective": "binary", "metric": "binary_logloss"}

    @property
    def tree_pace(self) -> float:
        """How much longer the trees' steps are than usual. Each class costs a tree a step, so
        many classes take fewer steps."""
        return float(np.clip((self.width / _FEW_CLASSES) ** 0.6, 1, 4))

    def network_targets(self, values: np.ndarray, items: np.ndarray) -> np.ndarray:
        """What `network_loss` takes. `items` are each example's candidates, if it has any."""
        return values.reshape(len(values), -1).astype(np.float32)

    def network_loss(self, outputs: "Tensor", targets: "Tensor", items: "Tensor") -> "Tensor":
        """The mean over a batch."""
        logits = outputs + outputs.new_tensor(self.offset)
        return _losses().binary_cross_entropy_with_logits(logits, targets)

    def decode(self, outputs: np.ndarray, items: np.ndarray) -> np.ndarray:
        """A network's [examples, width] outputs as predictions."""
        return self.shaped(expit(self.offset + outputs.astype(np.float64)))

    def shaped(self, vectors: np.ndarray) -> np.ndarray:
        """[examples, width] in the shape of predictions."""
        return vectors if self.is_vector else vectors[:, 0]

    # Earlier labels, as features and as baselines

    def vectors(self, values: np.ndarray) -> np.ndarray:
        """[labels, width], as a perfect prediction would be."""
        return values.reshape(len(values), self.width).astype(float)

    def as_features(self, vectors: np.ndarray) -> np.ndarray:
        """[..., width] as numbers of about unit size."""
        return vectors

    def feature_names(self) -> list[str]:
        """What follows "label" in the name of each column of `as_features`."""
        return [""]

    def baseline(
        self, values: np.ndarray, places: np.ndarray, popularity: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """For each of the `places` its label among `values` again or, for -1, the constant.

        `popularity` counts the training labels of each item.
        """
        return self.shaped(np.concatenate([self.vectors(values), [self.prior]])[places])

    # Writing and judging predictions

    def write(self, predictions: np.ndarray, item_ids: ItemIds) -> list[Any]:
        """In the user's terms."""
        return predictions.tolist()

    def write_labels(self, values: np.ndarray, item_ids: ItemIds) -> list[Any]:
        """In the form of `write`."""
        return values.tolist()

    def moves(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of two predictions, how far apart they are, and how much higher the first is."""
        return np.abs(before - after), before - after

    def claims(
        self, values: np.ndarray, predictions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Observed numbers and those that were predicted for them, to judge calibration by."""
        return values.astype(float).ravel(), predictions.ravel()


class Regression(TaskType):
    metric = MAE
    is_number = True
    move_words = "mean change"

    def plain(self, values: np.ndarray) -> np.ndarray:
        return values

    def balance(self, values: np.ndarray) -> dict[str, float]:
        return {"mean": values.mean(), "sd": values.std(), "zero_share": (values == 0).mean()}

    def _fit(self, values: np.ndarray, settings: OutputSettings) -> None:
        if self.loss == "poisson" and (values.min() < 0 or not values.any()):
            raise InputError("A Poisson loss needs labels of 0 or more, and some above 0.")
        centre = float(np.median(values) if self.loss == "median" else values.mean())
        self.prior = [centre]
        self.spread = float(np.abs(values - centre).mean() or 1.0)
        ends = [settings.clip_percent, 100 - settings.clip_percent]
        self.low, self.high = np.percentile(values, ends).tolist()
        if self.loss == "poisson":
            self.offset = [float(np.log(centre))]
        else:
            self.offset = [centre]
            self.scale = self.spread

    @property
    def criterion(self) -> Metric:
        """The MAE would pull a mean towards the median."""
        return self.metric if self.loss == "median" else RMSE

    def tree_objective(self) -> dict[str, Any]:
        objective = {"median": "l1", "mean": "l2", "poisson": "poisson"}[self.loss]
        # A Poisson loss takes no offset. On labels that are nearly constant it is a squared one.
        if objective == "poisson" and self.spread < 1e-3 * self.prior[0]:
            objective = "l2"
        return {"objective": objective, "metric": objective}

    def network_targets(self, values: np.ndarray, items: np.ndarray) -> np.ndarray:
        scaled = values if self.loss == "poisson" else (values - self.offset) / self.scale
        return super().network_targets(scaled, items)

    def network_loss(self, outputs: "Tensor", targets: "Tensor", items: "Tensor") -> "Tensor":
        if self.loss == "poisson":
            return _losses().poisson_nll_loss(outputs + self.offset[0], targets)
        return (_losses().l1_loss if self.loss == "median" else _losses().mse_loss)(
            outputs, targets
        )

    def decode(self, outputs: np.ndarray, items: np.ndarray) -> np.ndarray:
        numbers = self.offset + self.scale * outputs.astype(np.float64)
        if self.loss == "poisson":
            numbers = np.exp(numbers.clip(max=_LARGEST_LOG))
        return self.shaped(numbers.clip(self.low, self.high))

    def as_features(self, vectors: np.ndarray) -> np.ndarray:
        return np.arcsinh((vectors - self.prior) / self.spread)


class Binary(TaskType):
    """It has named classes only if it fills in a column of two values."""

    metric = AUROC
    probabilities = "independent"
    has_one_class = True

    def coding(self, target: Target, column: pa.Array, where: str) -> Coding:
        classes = sorted_classes(column, where) if target.autocomplete else []
        if len(classes) > 2:
            raise InputError(f"{where} has {len(classes)} values, but a binary task has two.")
        return Coding(classes=classes)

    def read(
        self, column: pa.Array, coding: Coding, items: Table | None, where: str
    ) -> tuple[np.ndarray, np.ndarray]:
        if coding.classes:
            values = np.where(null_mask(column), np.nan, class_codes(column, coding.classes, where))
        else:
            values = to_numbers(column, where)
        known = ~np.isnan(values)
        odd = np.flatnonzero(known & (values != 0) & (values != 1))
        if len(odd):
            allowed = " or ".join(map(repr, coding.classes or (0, 1)))
            example = column[int(odd[0])].as_py()
            raise InputError(f"{where}: a binary label is {allowed}, but one is {example!r}.")
        return values, known

    def plain(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.int64)

    def sameness(self, values: np.ndarray, classes: Classes) -> str | None:
        return None if self.rarer_outcomes(values) else f"only the label {values[0]:g}"

    def rarer_outcomes(self, values: np.ndarray) -> int:
        return int(min(values.sum(), (1 - values).sum()))

    def tree_objective(self) -> dict[str, Any]:
        """Leaves are shrunk more for a rare outcome, whose few cases would swing them."""
        variance = max(self.prior[0] * (1 - self.prior[0]), _LEAST_VARIANCE)
        return {"objective": "binary", "metric": "auc", "lambda_l2": 1.5 / variance}

    @property
    def tree_pace(self) -> float:
        """It is learnt in few steps, so those can be short."""
        return 0.5

    def write(self, predictions: np.ndarray, item_ids: ItemIds) -> list[Any]:
        if self.classes:
            return [self.classes[int(chance > 0.5)] for chance in predictions]
        return predictions.tolist()

    def write_labels(self, values: np.ndarray, item_ids: ItemIds) -> list[Any]:
        return _class_names(values, self.classes) if self.classes else values.tolist()


class Multiclass(TaskType):
    """A label is a place among the classes, or -1 for a class that training never saw."""

    metric = ACCURACY
    probabilities = "exclusive"
    is_vector = True
    has_one_class = True

    def coding(self, target: Target, column: pa.Array, where: str) -> Coding:
        return Coding(classes=sorted_classes(column, where))

    def read(
        self, column: pa.Array, coding: Coding, items: Table | None, where: str
    ) -> tuple[np.ndarray, np.ndarray]:
        return class_codes(column, coding.classes, where).astype(np.int64), ~null_mask(column)

    def learnable(self, values: np.ndarray) -> np.ndarray:
        return values >= 0

    def balance(self, values: np.ndarray) -> dict[str, float]:
        return {"commonest_share": np.bincount(values + 1).max() / len(values)}

    def as_numbers(self, values: np.ndarray, classes: Classes) -> dict[str | None, np.ndarray]:
        commonest = np.argsort(-np.bincount(values), kind="stable")[:_CORRELATED_CLASSES]
        return {repr(classes[code]): values == code for code in commonest}

    def sameness(self, values: np.ndarray, classes: Classes) -> str | None:
        return f"only the label {classes[0]!r}" if len(classes) < 2 else None

    def _fit(self, values: np.ndarray, settings: OutputSettings) -> None:
        prior = np.bincount(values, minlength=len(self.classes)) / len(values)
        self.prior = prior.tolist()
        self.offset = np.log(prior.clip(_RAREST)).tolist()

    def tree_objective(self) -> dict[str, Any]:
        objective = {"objective": "multiclass", "metric": "multi_logloss", "num_class": self.width}
        # A leaf must hold a few of its class, so rare classes get small trees.
        return objective | {"min_sum_hessian_in_leaf": 1.0, "lambda_l2": 1.0}

    def network_targets(self, values: np.ndarray, items: np.ndarray) -> np.ndarray:
        return values

    def network_loss(self, outputs: "Tensor", targets: "Tensor", items: "Tensor") -> "Tensor":
        return _losses().cross_entropy(outputs + outputs.new_tensor(self.offset), targets)

    def decode(self, outputs: np.ndarray, items: np.ndarray) -> np.ndarray:
        return softmax(self.offset + outputs.astype(np.float64), 1)

    def vectors(self, values: np.ndarray) -> np.ndarray:
        return (values[:, None] == np.arange(self.width)).astype(float)

    def as_features(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[..., self._commonest()]

    def feature_names(self) -> list[str]:
        return [f" = {self.classes[code]}" for code in self._commonest()]

    def write(self, predictions: np.ndarray, item_ids: ItemIds) -> list[Any]:
        return _class_names(predictions.argmax(1), self.classes)

    def write_labels(self, values: np.ndarray, item_ids: ItemIds) -> list[Any]:
        return _class_names(values, self.classes)

    def moves(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.abs(before - after).sum(1) / 2, _of_likeliest(before - after, before)

    def claims(self, values: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A prediction counts as the probability of its likeliest class."""
        return (predictions.argmax(1) == values).astype(float), predictions.max(1)

    def _commonest(self) -> np.ndarray:
        return np.argsort(self.prior)[::-1][:_FEW_CLASSES]


class Multilabel(TaskType):
    """A label is a flag for each class."""

    metric = AUROC
    probabilities = "independent"
    is_vector = True

    def coding(self, target: Target, column: pa.Array, where: str) -> Coding:
        return multilabel_coding(column, where)

    def read(
        self, column: pa.Array, coding: Coding, items: Table | None, where: str
    ) -> tuple[np.ndarray, np.ndarray]:
        return class_flags(column, coding, where), ~null_mask(column)

    def as_numbers(self, values: np.ndarray, classes: Classes) -> dict[str | None, np.ndarray]:
        commonest = np.argsort(-values.sum(0), kind="stable")[:_CORRELATED_CLASSES]
        return {repr(classes[code]): values[:, code] for code in commonest}

    def sameness(self, values: np.ndarray, classes: Classes) -> str | None:
        return "only one label" if (values == values[0]).all() else None

    def feature_names(self) -> list[str]:
        return [f" with {name}" for name in self.classes]

    def write_labels(self, values: np.ndarray, item_ids: ItemIds) -> list[Any]:
        return values.astype(int).tolist()

    def moves(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.abs(before - after).mean(1), _of_likeliest(before - after, before)


class Recommendation(TaskType):
    """A label is an array of rows of the item table. A prediction is the best `top_k` of the
    candidates, padded with -1."""

    metric = MAP
    move_words = "share of the list replaced"

    def read(
        self, column: pa.Array, coding: Coding, items: Table | None, where: str
    ) -> tuple[np.ndarray, np.ndarray]:
        assert items is not None
        lists = item_lists(column, items, where)
        return lists, _lengths(lists) > 0

    def balance(self, values: np.ndarray) -> dict[str, float]:
        return {"items": _lengths(values).mean()}

    def as_numbers(self, values: np.ndarray, classes: Classes) -> dict[str | None, np.ndarray]:
        return {"the number of items": _lengths(values)}

    def _fit(self, values: np.ndarray, settings: OutputSettings) -> None:
        pass

    def tree_objective(self) -> dict[str, Any]:
        """LambdaRank (Burges, 2010), on the pairs that could change the top of a list."""
        objective = {"objective": "lambdarank", "lambdarank_truncation_level": self.top_k + 5}
        return objective | {"metric": "ndcg", "eval_at": [2 * self.top_k]}

    @property
    def tree_pace(self) -> float:
        return 2.0

    def network_targets(self, values: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Whether each candidate is among its example's label."""
        return is_listed(items, values)

    def network_loss(self, outputs: "Tensor", targets: "Tensor", items: "Tensor") -> "Tensor":
        shares = targets / targets.sum(1, keepdim=True).clamp(min=1)
        return _losses().cross_entropy(outputs.masked_fill(items < 0, _PADDING), shares)

    def decode(self, outputs: np.ndarray, items: np.ndarray) -> np.ndarray:
        """`outputs` score the `items`."""
        order = np.argsort(np.where(items < 0, np.inf, -outputs), axis=1, kind="stable")
        return np.take_along_axis(items, order[:, : self.top_k], 1)

    def baseline(
        self, values: np.ndarray, places: np.ndarray, popularity: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """An entity's earlier items come first, then the others, both by popularity."""
        counts = popularity()
        popular = np.argsort(-counts, kind="stable")[: self.top_k].tolist()

        def ranked(items: np.ndarray) -> list[int]:
            first = items[np.argsort(-counts[items], kind="stable")].tolist()
            return [*dict.fromkeys(first + popular), *[-1] * self.top_k][: self.top_k]

        constant = ranked(np.empty(0, int))
        return np.array([constant if place < 0 else ranked(values[place]) for place in places])

    def write(self, predictions: np.ndarray, item_ids: ItemIds) -> list[Any]:
        return self.write_labels([items[items >= 0] for items in predictions], item_ids)

    def write_labels(self, values: Any, item_ids: ItemIds) -> list[Any]:
        ids = item_ids(np.concatenate(values))
        ends = _lengths(values).cumsum()
        return [ids[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def moves(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        replaced = 1 - is_listed(before, after).mean(1)
        return replaced, replaced

    def claims(self, values: np.ndarray, predictions: np.ndarray) -> None:
        return None


# Under the names that RelBench's manifests give them.
TASK_TYPES: dict[str, type[TaskType]] = {
    "regression": Regression,
    "binary_classification": Binary,
    "multiclass_classification": Multiclass,
    "multilabel_classification": Multilabel,
    "recommendation": Recommendation,
}


def task_type_of(target: Target) -> TaskType:
    """Not fitted, which is enough to read labels."""
    return TASK_TYPES[target.task_type](name=target.task_type, top_k=target.top_k or 0)


def metric_named(name: str) -> Metric:
    """The one of a stored result."""
    metrics = [RMSE, *(task_type.metric for task_type in TASK_TYPES.values())]
    return next(metric for metric in metrics if metric.name == name)


def _as_its_class(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    require_known(value.get("name", ""), TASK_TYPES, "task type")
    return TASK_TYPES[value["name"]](**value)


StoredTaskType = Annotated[SerializeAsAny[TaskType], BeforeValidator(_as_its_class)]


def _losses() -> Any:
    """Imported only when a network trains."""
    from torch.nn import functional

    return functional


def _class_names(codes: np.ndarray, classes: Classes) -> list[Any]:
    return [classes[int(code)] if code >= 0 else None for code in codes]


def _of_likeliest(values: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values)), chances.argmax(1)]


def _lengths(lists: Any) -> np.ndarray:
    return np.array([len(items) for items in lists], np.int64)
