"""One run: training on a prepared task, and only then its test scores."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from rdl_pemix.relational.devices import isolated
from rdl_pemix.relational.fitting import (
    Curve,
    Fitting,
    initial_network,
    initial_spec,
    validate,
)
from rdl_pemix.relational.methods import loses_columns, uses_positions
from rdl_pemix.relational.metrics import score
from rdl_pemix.relational.model import Model
from rdl_pemix.relational.network import Network, predict
from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.settings import PROTOCOLS, changed_settings
from rdl_pemix.relational.spec import ModelSpec, Result
from rdl_pemix.relational.team import ALONE, Team
from rdl_pemix.report.progress import Progress


@dataclass
class Trained:
    """A method that has seen no test label."""

    val: float
    curve: Curve
    prepare_s: float
    predict_test: Callable[[str], np.ndarray]  # from a protocol
    model: Model | None = None


def train_networks(
    prepared: Prepared,
    method: str,
    seed: int,
    progress: Progress,
    team: Team = ALONE,
    checkpoints: Path | None = None,
) -> Trained:
    """`checkpoints` is a folder that belongs to this run's data and settings alone."""
    settings = prepared.settings
    title = " ".join(filter(None, [prepared.injection, f"{method} seed {seed}"]))
    seeds = [
        seed,
        *np.random.default_rng(seed).integers(2**62, size=prepared.members - 1).tolist(),
    ]

    def fit_all(
        data: Prepared, spec: ModelSpec, epochs: list[int | None], stage: str
    ) -> tuple[list[Network], list[Curve]]:
        networks, curves = [], []
        for number, (own, stop) in enumerate(zip(seeds, epochs, strict=True), 1):
            torch.manual_seed(own)
            networks.append(initial_network(data, spec))
            name = title + stage + (f", member {number} of {len(seeds)}" if seeds[1:] else "")
            file = checkpoints and checkpoints / f"{number}{'-refit' * bool(stop)}.pt"
            fitting = Fitting(networks[-1], data, spec, own, team)
            curves.append(fitting.run(name, progress, stop, file))
        return networks, curves

    with isolated(prepared.device, settings):
        started = time.perf_counter()
        with progress.bar("Fitting positions, aggregates and encoders"):
            spec = initial_spec(prepared, method)
            initial_network(prepared, spec)
        prepare_s = prepared.seconds + time.perf_counter() - started
        networks, curves = fit_all(prepared, spec, [None] * len(seeds), "")
        val = validate(networks, prepared, spec) if seeds[1:] else curves[0].scores[curves[0].best]
        if settings.refit:
            prepared = prepared.for_refit()
            spec = initial_spec(prepared, method)
            networks, _ = fit_all(prepared, spec, [c.best + 1 for c in curves], ", refit")

    def predict_test(protocol: str) -> np.ndarray:
        with isolated(prepared.device, settings):
            asked = prepared.seeds("test", protocol, method)
            return predict(networks, prepared.graph(method), asked, spec.output)

    model = Model(spec, networks, prepared.positions.fitted if uses_positions(method) else None)
    return Trained(val, curves[0], prepare_s, predict_test, model)


def score_on_test(
    prepared: Prepared, trained: Trained, method: str, preset: str, seed: int
) -> tuple[Result, dict[str, np.ndarray]]:
    """The run's result, and its test predictions under each protocol."""
    test = prepared.labels["test"]
    predictions = {"rolling": trained.predict_test("rolling")}
    later = test.times.max() > prepared.task.test_time + 1
    predictions["frozen"] = trained.predict_test("frozen") if later else predictions["rolling"]
    scores = {f"test_{p}": score(prepared.metric, test, predictions[p]) for p in PROTOCOLS}
    tables = prepared.schema.tables
    result = Result(
        dataset=prepared.folder.manifest.name,
        task=prepared.task.manifest.name,
        method=method,
        preset=preset,
        seed=seed,
        metric=prepared.metric,
        protocol=prepared.settings.protocol,
        val=trained.val,
        test_frozen=scores["test_frozen"],
        test_rolling=scores["test_rolling"],
        nmae=_nmae(prepared, {"val": trained.val, **scores}) if prepared.metric == "mae" else None,
        settings=changed_settings(prepared.settings, preset),
        best_epoch=trained.curve.best + 1,
        val_by_epoch=trained.curve.scores,
        prepare_s=round(trained.prepare_s, 2),
        train_epoch_s=round(float(np.median(trained.curve.seconds)), 3),
        peak_rss_mb=_peak_rss_mb(),
        column_types={name: dict(kinds) for name, kinds in prepared.schema.kinds.items()},
        injection=prepared.injection,
        injected_share=prepared.injected_share,
        lost_columns=[
            f"{name}.{column.name}"
            for name in tables
            for column in tables[name].columns
            if column.incomplete and loses_columns(method)
        ],
        position_share=prepared.position_share() if uses_positions(method) else None,
    )
    return result, predictions


def run(
    prepared: Prepared,
    method: str,
    preset: str,
    seed: int,
    progress: Progress,
    team: Team = ALONE,
    checkpoints: Path | None = None,
) -> Model:
    trained = train_networks(prepared, method, seed, progress, team, checkpoints)
    assert trained.model is not None
    trained.model._spec.result = score_on_test(prepared, trained, method, preset, seed)[0]
    return trained.model


def _nmae(prepared: Prepared, scores: dict[str, float | None]) -> dict[str, float | None]:
    """RelBench's measure. Its deviation is of all training labels, even those left out here."""
    labels = prepared.task.read("train")
    values = labels.values[labels.known]
    deviation = float(values.std(ddof=1)) if len(values) > 1 else 0
    return {
        name: mae / deviation if deviation and mae is not None else None
        for name, mae in scores.items()
    }


def _peak_rss_mb() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // (2**20 if sys.platform == "darwin" else 2**10)
