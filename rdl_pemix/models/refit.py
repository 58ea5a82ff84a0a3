"""Small trees that learn, under some damage, what a model would have said on the whole data.

The model's answers are far less noisy than labels, so a few replayed times are enough.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, logit

from rdl_pemix.models.estimators.trees import QUICK_TREES, load_lightgbm
from rdl_pemix.tasks.task_types import TaskType

_ROUNDS = 60
_OPTIONS = QUICK_TREES | {
    "objective": "huber",
    "learning_rate": 0.12,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.3,
}
_RIDGE = 1e-3
_SUREST = 1e-4


class Refit:
    """A weighted sum of the other remedies' `answers`, and trees on the damaged `features` for the
    rest of the way to the `whole` predictions. Those are numbers or single probabilities."""

    def __init__(
        self,
        task_type: TaskType,
        features: np.ndarray,
        answers: Mapping[str, np.ndarray],
        whole: np.ndarray,
    ) -> None:
        self._task_type = task_type
        self._scale = float(np.abs(whole).mean()) or 1.0
        inputs = self._inputs(answers)
        targets = self._linked(whole)
        # So that an error counts in the label's own units, by a size that is known under damage.
        weights = np.cosh(inputs[:, 1:].mean(1)) if task_type.is_number else np.ones(len(whole))
        weights /= weights.mean()
        weighted = inputs.T * weights / len(whole)
        ridge = _RIDGE * np.eye(inputs.shape[1])
        self._weights = np.linalg.solve(weighted @ inputs + ridge, weighted @ targets)
        lightgbm = load_lightgbm()
        rest = targets - inputs @ self._weights
        table = lightgbm.Dataset(np.column_stack([features, inputs]), rest, weight=weights)
        self._trees = lightgbm.train(_OPTIONS, table, _ROUNDS)

    def predict(self, features: np.ndarray, answers: Mapping[str, np.ndarray]) -> np.ndarray:
        inputs = self._inputs(answers)
        rest = self._trees.predict(np.column_stack([features, inputs]), num_threads=1)
        outputs = inputs @ self._weights + rest
        if not self._task_type.is_number:
            return expit(outputs)
        every = np.concatenate(list(answers.values()))
        low = min(self._task_type.low, every.min())
        return (self._scale * np.sinh(outputs)).clip(low, max(self._task_type.high, every.max()))

    def _inputs(self, answers: Mapping[str, np.ndarray]) -> np.ndarray:
        columns = list(map(self._linked, answers.values()))
        return np.column_stack([np.ones(len(columns[0])), *columns])

    def _linked(self, predictions: np.ndarray) -> np.ndarray:
        if self._task_type.is_number:
            return np.arcsinh(predictions / self._scale)
        return logit(predictions.clip(_SUREST, 1 - _SUREST))
