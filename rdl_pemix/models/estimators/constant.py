"""The baseline that reads nothing."""

import numpy as np

from rdl_pemix.features.positions import key_digests
from rdl_pemix.models.estimators.protocol import Method, State
from rdl_pemix.models.examples import Examples, inputs_of, unpack
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.preprocessor import Preprocessor


class Constant(Method):
    """The median, the classes' shares, or the items that the training labels name most."""

    name = "constant"

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        inputs, labels = unpack(train)
        self._popular: list[str] = []
        if top_k := inputs.basis.output.top_k:
            counts = np.bincount(np.concatenate(labels.values))
            ids = _item_ids(inputs)
            best = np.argsort(-counts, kind="stable")[:top_k]
            self._popular = [ids[row] for row in best if counts[row]]

    def predict(self, examples: Examples) -> np.ndarray:
        inputs = inputs_of(examples)
        output = inputs.basis.output
        if not output.top_k:
            return output.shaped(np.tile(output.prior, (len(examples), 1)))
        row_of = {name: row for row, name in enumerate(_item_ids(inputs))}
        rows = [row_of[name] for name in self._popular if name in row_of]
        return np.tile([*rows, *[-1] * (output.top_k - len(rows))], (len(examples), 1))

    def state(self) -> State:
        return {"popular": self._popular}

    def restore(self, state: State, basis: Preprocessor) -> None:
        self._popular = state["popular"]


def _item_ids(inputs: Inputs) -> list[str]:
    """The ids' digests. Unlike row numbers, these outlast a new import."""
    items = inputs.data.database.tables[inputs.basis.target.item_table or ""]
    return key_digests(items).to_pylist()
