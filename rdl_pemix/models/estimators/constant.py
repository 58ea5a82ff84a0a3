"""The baseline that reads nothing."""

import numpy as np

from rdl_pemix.context.positions import key_digests
from rdl_pemix.models.estimators.protocol import Estimator
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.storage import State


class Constant(Estimator):
    """The median, the classes' shares, or the items that the training labels name most."""

    name = "constant"

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        self._popular: list[str] = []
        if top_k := train.preprocessor.task_type.top_k:
            counts = np.bincount(np.concatenate(train.labelled().values))
            ids = _item_ids(train)
            best = np.argsort(-counts, kind="stable")[:top_k]
            self._popular = [ids[row] for row in best if counts[row]]

    def predict(self, examples: Examples) -> np.ndarray:
        task_type = examples.preprocessor.task_type
        if not task_type.top_k:
            return task_type.shaped(np.tile(task_type.prior, (len(examples), 1)))
        row_of = {name: row for row, name in enumerate(_item_ids(examples))}
        rows = [row_of[name] for name in self._popular if name in row_of]
        padding = [-1] * (task_type.top_k - len(rows))
        return np.tile(rows + padding, (len(examples), 1))

    def get_state(self) -> State:
        return {"popular": self._popular}

    def set_state(self, state: State, preprocessor: Preprocessor) -> None:
        self._popular = state["popular"]


def _item_ids(examples: Examples) -> list[str]:
    """The ids' digests. Unlike row numbers, these outlast a new import."""
    items = examples.source.tables[examples.preprocessor.target.item_table or ""]
    return key_digests(items).to_pylist()
