"""What a network has to beat: a constant, and LightGBM on the same window aggregates."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch_frame import stype

from rdl_pemix.errors import require_extra
from rdl_pemix.relational.fitting import Curve
from rdl_pemix.relational.metrics import score
from rdl_pemix.relational.output import top_items
from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.seeds import Seeds
from rdl_pemix.relational.training import Trained
from rdl_pemix.report.progress import Progress

_Predictor = Callable[[str, str], np.ndarray]  # from a split and a protocol
_MOST_TREES = 2000
_PATIENCE = 50
_OBJECTIVES = {
    "regression": {"objective": "l1", "metric": "l1"},
    "multiclass_classification": {"objective": "multiclass", "metric": "multi_logloss"},
    "binary_classification": {"objective": "binary", "metric": "auc"},
    "multilabel_classification": {"objective": "binary", "metric": "binary_logloss"},
    "recommendation": {"objective": "binary", "metric": "binary_logloss"},
}


def train_yardstick(prepared: Prepared, method: str, seed: int, progress: Progress) -> Trained:
    started = time.perf_counter()
    with progress.bar(f"{method} seed {seed}"):
        trees = _Trees(prepared, seed) if method == "lightgbm" else None
        predict = trees.predict if trees else _constant(prepared)
        predictions = predict("val", prepared.settings.protocol)
        val = score(prepared.metric, prepared.labels["val"], predictions)
        if prepared.settings.refit:
            whole = prepared.for_refit()
            predict = _Trees(whole, seed, trees).predict if trees else _constant(whole)
    assert val is not None
    curve = Curve([val], [time.perf_counter() - started])
    return Trained(val, curve, prepared.seconds, lambda protocol: predict("test", protocol))


def _constant(prepared: Prepared) -> _Predictor:
    """The median, the classes' shares, or the items that the training labels name most."""
    output = prepared.output
    answer = np.array(output.prior)
    if prepared.task.items is not None:
        counts = np.bincount(np.concatenate(prepared.training.values), minlength=output.top_k)
        answer = np.where(counts > 0, np.arange(len(counts)), -1)
        answer = top_items(counts[None], answer[None], output.top_k)[0]

    def predict(split: str, _: str) -> np.ndarray:
        answers = np.tile(answer, (len(prepared.labels[split]), 1))
        return answers if output.top_k else output.shaped(answers)

    return predict


class _Trees:
    """Reads the aggregates, and the cells of the entity's row and of its parents."""

    def __init__(self, prepared: Prepared, seed: int, earlier: "_Trees | None" = None) -> None:
        require_extra("lightgbm", "lightgbm", "The lightgbm yardstick")
        import lightgbm

        settings = prepared.settings.model_copy(update={"window_reach": 2})
        self._prepared = prepared = prepared.under(settings)
        self._output = output = prepared.output
        options: dict[str, Any] = _OBJECTIVES[output.task_type] | {
            "num_class": output.width if prepared.metric == "accuracy" else 1,
            "learning_rate": settings.tree_rate,
            "num_leaves": settings.leaves,
            "min_data_in_leaf": settings.leaf_rows,
            "feature_fraction": settings.tree_features,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "seed": seed % 2**31,
            "num_threads": settings.threads or 0,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        seeds, labels, _ = prepared.training_seeds(0, "lightgbm")
        x, categories = self._features(seeds)
        y = self._targets(seeds, labels.values)
        val_seeds = next(iter(prepared.seeds("val", settings.protocol, "lightgbm")))
        val = prepared.labels["val"].select(np.arange(len(val_seeds)))
        usable = np.flatnonzero(prepared.task.trainable(val))
        val_seeds, val = val_seeds[torch.from_numpy(usable)], val.select(usable)
        val_x, val_y = self._features(val_seeds)[0], self._targets(val_seeds, val.values)
        self._boosters: list[Any] = []
        for j, column in enumerate(y.T):
            data = lightgbm.Dataset(x, column, categorical_feature=categories)
            if earlier:
                booster = lightgbm.train(options, data, earlier._boosters[j].best_iteration)
            else:
                stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
                check = [data.create_valid(val_x, val_y[:, j])]
                booster = lightgbm.train(options, data, _MOST_TREES, check, callbacks=[stop])
            self._boosters.append(booster)

    def predict(self, split: str, protocol: str) -> np.ndarray:
        chunks: Iterable[Seeds] = self._prepared.seeds(split, protocol, "lightgbm")
        return np.concatenate([self._predict(seeds) for seeds in chunks])

    def _predict(self, seeds: Seeds) -> np.ndarray:
        x, threads = self._features(seeds)[0], self._prepared.settings.threads or 0
        found = np.column_stack([b.predict(x, num_threads=threads) for b in self._boosters])
        output, items = self._output, seeds.items.numpy()
        if output.top_k:
            scores = np.zeros(items.shape)
            scores[items >= 0] = found[:, 0]
            return output.predictions(scores, items, seeds.unborn.numpy())
        found[seeds.unborn.numpy()] = output.prior
        return output.shaped(found)

    def _targets(self, seeds: Seeds, labels: np.ndarray) -> np.ndarray:
        if self._output.top_k:
            labels = self._output.targets(labels, seeds.items)[seeds.items >= 0].numpy()
        return labels.reshape(len(labels), -1).astype(float)

    def _features(self, seeds: Seeds) -> tuple[np.ndarray, list[int]]:
        """One row a seed or a candidate, and which of its columns are categories."""
        graph, target = self._prepared.graph("lightgbm"), self._prepared.task.target
        placed = seeds.to(graph.sampler.device)
        parts = [(seeds.aggregates, False), *self._cells(target.entity_table, placed.rows)]
        limits = placed.times + 1 if target.autocomplete else placed.horizons
        for relation, parent_rows in graph.sampler.parent_rows.items():
            parent = relation.source
            if relation.target == target.entity_table and len(graph.sampler.known_from[parent]):
                rows = parent_rows[placed.rows]
                hidden = rows < 0
                if parent in graph.sampler.dated:
                    hidden |= graph.sampler.known_from[parent][rows] >= limits
                for cells, coded in self._cells(parent, rows.clamp(min=0)):
                    parts.append((cells.masked_fill(hidden.cpu()[:, None], torch.nan), coded))
        if target.item_table:
            real = seeds.items >= 0
            parts = [(cells[real.nonzero()[:, 0]], coded) for cells, coded in parts]
            parts += [
                (seeds.pairs[real], False),
                *self._cells(target.item_table, seeds.items[real]),
            ]
        flags = [coded for cells, coded in parts for _ in range(cells.size(1))]
        x = torch.cat([cells.float() for cells, _ in parts], 1)
        return x.numpy(), np.flatnonzero(flags).tolist()

    def _cells(self, table: str, rows: torch.Tensor) -> list[tuple[torch.Tensor, bool]]:
        graph = self._prepared.graph("lightgbm")
        rows, parts = rows.to(graph.sampler.device), []
        for kind, cells in graph.frames[table][rows].cpu().feat_dict.items():
            if kind == stype.embedding:
                parts.append((cells.values, False))
            elif kind != stype.multicategorical:
                cells = cells.flatten(1).float()
                null = (cells < 0) & (kind != stype.numerical)
                parts.append((cells.masked_fill(null, torch.nan), kind == stype.categorical))
        return parts
