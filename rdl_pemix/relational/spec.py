"""Everything about a trained model that is not a tensor. Saved as model.json."""

from typing import Literal

import numpy as np
from scipy.special import expit, logit

from rdl_pemix.database.manifests import Strict
from rdl_pemix.database.tasks import Target
from rdl_pemix.relational.features import Column
from rdl_pemix.relational.sampler import Relation, relations_of
from rdl_pemix.relational.settings import Settings

FORMAT_VERSION = 1


class TableSpec(Strict):
    dated: bool
    columns: list[Column]


class Schema(Strict):
    """The part of a database that a model reads."""

    tables: dict[str, TableSpec]
    links: list[tuple[str, str, str]]  # child, column, parent

    @property
    def relations(self) -> list[Relation]:
        return [relation for link in self.links for relation in relations_of(*link)]


class Output(Strict):
    """How the network's output becomes a prediction."""

    binary: bool
    offset: float
    scale: float
    low: float
    high: float
    prior: float  # the prediction for an entity that does not exist yet

    @classmethod
    def fit(cls, labels: np.ndarray, binary: bool, settings: Settings) -> "Output":
        if binary:
            prior, scale, (low, high) = labels.mean(), 1.0, (0.0, 1.0)
        else:
            prior = np.median(labels)
            scale = np.abs(labels - prior).mean() or 1.0
            low, high = np.percentile(labels, [settings.clip_percent, 100 - settings.clip_percent])
        offset = logit(prior) if binary else prior
        if not settings.start_at_prior:
            offset, scale = 0.0, 1.0
        return cls(binary=binary, offset=offset, scale=scale, low=low, high=high, prior=prior)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        values = self.offset + self.scale * outputs.astype(np.float64)
        return expit(values) if self.binary else values.clip(self.low, self.high)


class Result(Strict):
    """One run's scores and costs. A test score is None where the labels allow none."""

    dataset: str
    task: str
    method: str
    preset: str
    seed: int
    metric: Literal["roc_auc", "mae"]
    val: float
    test_frozen: float | None
    test_rolling: float | None
    best_epoch: int
    val_by_epoch: list[float]
    prepare_s: float
    train_epoch_s: float
    peak_rss_mb: int
    column_types: dict[str, dict[str, str]]
    lost_columns: list[str]
    position_share: dict[str, float] | None
    injection: str | None = None
    injected_share: dict[str, float | None] | None = None


class ModelSpec(Strict):
    format_version: int = FORMAT_VERSION
    method: str
    settings: Settings
    task: str  # a name in the data set, or a folder
    target: Target
    database: Schema
    output: Output
    result: Result | None = None
