"""One seed's view of a data set: its split, its masked inputs, and how it is scored.

Inputs are [nodes, samples, columns]. A classification has one sample, split by nodes; a forecast
has one sample for each window, split by time.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import train_test_split
from torch import Tensor

from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.errors import InputError
from rdl_pemix.homogeneous.graphs import Graph, Labelled, Series
from rdl_pemix.missingness.mechanisms import draw_mask
from rdl_pemix.missingness.neighbourhoods import ByEdges, Setting

_WINDOWS_IN_A_BATCH = 32
_MIXTURE_ROWS = 4096


class ClassificationProblem:
    """Node classification on a stratified 70/10/20 split, scored by macro-F1."""

    metric = "macro_f1"
    sign = 1
    gradient_limit = 1.0
    fisf = (0.5, 0.1, 0.5, 50)  # alpha, beta, gamma and steps in the paper's code

    def __init__(self, data: Labelled, mechanism: str | None, rate: float, seed: int) -> None:
        self.data = data
        self.outputs = int(data.labels.max()) + 1
        self.nodes = self._split(data.labels, seed)
        self.test_nodes = np.isin(np.arange(data.nodes), self.nodes["test"])
        self.injected = np.zeros(data.values.shape, bool)
        if mechanism:
            setting = Setting(
                data.values,
                ByEdges(data.adjacency),
                data.labels,
                groups=self.test_nodes,
                hidden_degrees=data.hidden_degrees,
            )
            self.injected = draw_mask(mechanism, setting, rate, seed)
        x = np.where(self.injected, np.nan, data.values)
        if data.standardise:
            mean, scale = _moments(x[self.nodes["train"]])
            x = (x - mean) / scale
        self.x = x[:, None]
        self.calendar = np.empty((1, 0), np.float32)
        self._labels = torch.from_numpy(data.labels.astype(np.int64))

    @staticmethod
    def _split(labels: np.ndarray, seed: int) -> dict[str, np.ndarray]:
        sizes = np.bincount(labels[labels >= 0])
        if len(sizes) < 2:
            raise InputError(
                "A classification needs labels of at least two classes. -1 means none."
            )
        try:
            known = np.flatnonzero(labels >= 0)
            # A class too small to reach every split stays in training.
            rare = known[sizes[labels[known]] < 3]
            rest = np.setdiff1d(known, rare)
            rest, test = train_test_split(
                rest, test_size=0.2, stratify=labels[rest], random_state=seed
            )
            rest, val = train_test_split(
                rest, test_size=0.125, stratify=labels[rest], random_state=seed
            )
        except ValueError as error:
            raise InputError(f"Too few labelled nodes for a stratified split: {error}") from error
        return {"train": np.concatenate([rest, rare]), "val": val, "test": test}

    def training_rows(self) -> np.ndarray:
        return self.x[self.nodes["train"], 0]

    def mixture_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.data.nodes), np.zeros(self.data.nodes, int)

    def batches(self, split: str) -> Iterator[Any]:
        yield slice(None)

    def loss(self, outputs: Tensor, batch: Any) -> Tensor:
        nodes = self.nodes["train"]
        return torch.nn.functional.cross_entropy(outputs[nodes, 0], self._labels[nodes])

    def constant_output(self) -> Tensor:
        counts = self._labels[self.nodes["train"]].bincount(minlength=self.outputs)
        return (counts + 1e-9).log()

    def score(self, outputs: Tensor, split: str) -> float:
        nodes = self.nodes[split]
        return float(f1_score(self._labels[nodes], outputs[nodes, 0].argmax(1), average="macro"))

    def more_scores(self, outputs: Tensor) -> dict[str, float | None]:
        """One class against the rest, averaged over the classes in the test split."""
        labels = self.data.labels[self.nodes["test"]]
        chances = outputs[self.nodes["test"], 0].double().softmax(1).numpy()
        classes = np.unique(labels)
        areas = [roc_auc_score(labels == c, chances[:, c]) for c in classes if len(classes) > 1]
        return {"test_auroc": float(np.mean(areas)) if areas else None}


class ForecastProblem:
    """Forecasting each node's next steps from a window of its past, scored by the MAE."""

    metric = "mae"
    sign = -1
    gradient_limit = 5.0
    fisf = (0.5, 0.1, 0.5, 40)
    test_nodes = None

    def __init__(self, data: Series, mechanism: str | None, rate: float, seed: int) -> None:
        self.data = data
        nodes, _, channels = data.values.shape
        self.outputs = data.horizon * channels
        origins = [
            np.arange(start + data.window, end - data.horizon + 1, data.horizon)
            for start, end in data.parts
        ]
        ends = np.cumsum([len(of_split) for of_split in origins])
        self.samples = dict(zip(SPLITS, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        self.origins = np.concatenate(origins)

        # Drawn on the series, so that a value is missing in every window that holds it.
        self.injected = np.zeros(data.values.shape, bool)
        if mechanism:
            setting = Setting(
                data.values.reshape(nodes, -1),
                ByEdges(data.adjacency),
                keep_one=False,
                hidden_degrees=data.hidden_degrees,
            )
            self.injected = draw_mask(mechanism, setting, rate, seed).reshape(data.values.shape)
        visible = np.where(self.injected, np.nan, data.values)
        mean, scale = _moments(visible[:, : data.parts[0][1]].reshape(-1, channels))
        self.x = self._windows((visible - mean) / scale, -data.window, 0)
        self.targets = torch.from_numpy(self._windows(data.values, 0, data.horizon))
        self._mean = torch.tensor(mean).repeat(data.horizon)
        self._scale = torch.tensor(scale).repeat(data.horizon)
        self.calendar = self._calendar()
        for split, samples in self.samples.items():
            if self.targets[:, samples].isnan().all():
                raise InputError(
                    f"The {split} part of the series has no window of {data.window} + "
                    f"{data.horizon} steps with a known target. Shorten --window or --horizon."
                )

    def _windows(self, series: np.ndarray, start: int, end: int) -> np.ndarray:
        steps = np.take(series, self.origins[:, None] + np.arange(start, end), axis=1)
        return steps.reshape(len(series), len(self.origins), (end - start) * series.shape[2])

    def _calendar(self) -> np.ndarray:
        if self.data.times is None:
            return np.empty((len(self.origins), 0), np.float32)
        times = pd.DatetimeIndex(self.data.times[self.origins])
        day = ((times - times.normalize()) / pd.Timedelta(days=1)).to_numpy()
        year = (times.day_of_year.to_numpy() - 1 + day) / (365 + times.is_leap_year)
        columns = [wave(2 * np.pi * turn) for turn in (day, year) for wave in (np.sin, np.cos)]
        if self.data.weekdays:
            columns += [times.day_of_week == weekday for weekday in range(7)]
        return np.stack(columns, 1).astype(np.float32)

    def training_rows(self) -> np.ndarray:
        return self.x[:, self.samples["train"]].reshape(-1, self.x.shape[2])

    def mixture_rows(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self.data.nodes * len(self.samples["train"])
        spaced = np.linspace(0, rows - 1, min(rows, _MIXTURE_ROWS)).astype(int)
        return spaced % self.data.nodes, spaced // self.data.nodes

    def batches(self, split: str) -> Iterator[Any]:
        samples = torch.from_numpy(self.samples[split])
        if split == "train":
            samples = samples[torch.randperm(len(samples))]
        yield from samples.split(_WINDOWS_IN_A_BATCH)

    def loss(self, outputs: Tensor, batch: Any) -> Tensor:
        """The mean absolute error in original units, over the targets that were observed."""
        targets = self.targets[:, batch]
        observed = ~targets.isnan()
        errors = (outputs * self._scale + self._mean - targets.nan_to_num()).abs()
        return (errors * observed).sum() / observed.sum().clamp(min=1)

    def constant_output(self) -> Tensor:
        """The training mean, from before any mask was injected."""
        values = self.data.values[:, : self.data.parts[0][1]]
        mean = torch.tensor(_moments(values.reshape(-1, values.shape[2]))[0])
        return (mean.repeat(self.data.horizon) - self._mean) / self._scale

    def score(self, outputs: Tensor, split: str) -> float:
        return self.loss(outputs.double(), self.samples[split]).item()

    def more_scores(self, outputs: Tensor) -> dict[str, float | None]:
        return {}


GraphProblem = ClassificationProblem | ForecastProblem


def make_problem(data: Graph, mechanism: str | None, rate: float, seed: int) -> GraphProblem:
    """The problem that `data` poses, with values removed by `mechanism` if there is one."""
    if isinstance(data, Series):
        return ForecastProblem(data, mechanism, rate, seed)
    assert isinstance(data, Labelled)
    return ClassificationProblem(data, mechanism, rate, seed)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation where visible. An empty or constant one keeps its scale."""
    table = pd.DataFrame(values.astype(float))
    deviations = table.std(ddof=0).to_numpy()
    mean = table.mean().fillna(0).to_numpy("f4")
    scale = np.where(deviations > 1e-6, deviations, 1).astype("f4")
    return mean, scale
