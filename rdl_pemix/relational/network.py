"""The backbone with a head for the task, and the window aggregates beside it."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rdl_pemix.nn.dropout import dropout
from rdl_pemix.nn.encoders import MAX_DEVIATIONS
from rdl_pemix.nn.gather import gather
from rdl_pemix.relational.backbone import Backbone
from rdl_pemix.relational.features import frame_schema
from rdl_pemix.relational.graph import Graph
from rdl_pemix.relational.output import Output
from rdl_pemix.relational.seeds import Seeds
from rdl_pemix.relational.spec import ModelSpec

_PREDICTION_BATCH = 512
_SCALED_ROWS = 50_000


class Standardise(nn.Module):
    """A NaN becomes the mean."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        sample = features[:: 1 + len(features) // _SCALED_ROWS].double()
        self.mean.copy_(sample.nanmean(0).nan_to_num())
        spread = (sample - self.mean).square().nanmean(0).sqrt()
        # A feature that never varied in training has untrained weights, and is silenced.
        self.scale.copy_(torch.where(spread > 1e-3, spread.clamp(min=0.1), torch.inf))

    def forward(self, features: Tensor) -> Tensor:
        scores = ((features - self.mean) / self.scale).nan_to_num_()
        return scores.clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)


class Network(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.target, self.settings = spec.target, spec.settings
        tables, channels = spec.database.tables, spec.settings.channels
        self.backbone = Backbone(
            {name: frame_schema(table.columns) for name, table in tables.items()},
            [name for name, table in tables.items() if table.dated],
            spec.database.relations,
            spec.method,
            spec.settings,
        )
        self.head = nn.Linear(channels, spec.output.width)
        self.aggregates, self.pairs = (
            Standardise(spec.aggregate_width),
            Standardise(spec.pair_width),
        )
        if spec.aggregate_width:
            self.blend = self._layer(channels + spec.aggregate_width)
        if spec.target.item_table:
            self.ranker = nn.Sequential(
                self._layer(3 * channels + spec.pair_width), self._layer(channels)
            )
            self.pair_weights = nn.Parameter(torch.zeros(spec.pair_width))

    def _layer(self, inputs: int) -> nn.Module:
        channels = self.settings.channels
        return nn.Sequential(
            nn.Linear(inputs, channels),
            nn.LayerNorm(channels),
            nn.ReLU(),
            nn.Dropout(self.settings.dropout),
        )

    def fit_scales(self, seeds: Seeds) -> None:
        self.aggregates.fit(seeds.aggregates)
        self.pairs.fit(seeds.pairs[seeds.items >= 0])

    def forward(self, graph: Graph, seeds: Seeds) -> Tensor:
        """[seeds, outputs] or, for a recommendation, [seeds, candidates]."""
        target = self.target
        states = self._states(graph, target.entity_table, seeds.rows, seeds.times, seeds.horizons)
        if seeds.aggregates.size(1):
            features = self.aggregates(seeds.aggregates)
            features = dropout(features, self.settings.window_dropout * self.training)
            states = states + self.blend(torch.cat([states, features], 1))
        if not target.item_table:
            return self.head(states)
        scores, real = states.new_zeros(seeds.items.shape), seeds.items >= 0
        if not real.any():
            return scores + 0 * states.sum()
        owners = real.nonzero()[:, 0]
        moments = seeds.times[owners], seeds.horizons[owners]
        items = self._states(graph, target.item_table, seeds.items[real], *moments)
        states, pairs = gather(states, owners), self.pairs(seeds.pairs[real])
        hidden = self.ranker(torch.cat([states, items, states * items, pairs], 1))
        return scores.masked_scatter(real, self.head(hidden).flatten() + pairs @ self.pair_weights)

    def _states(
        self, graph: Graph, table: str, rows: Tensor, times: Tensor, horizons: Tensor
    ) -> Tensor:
        block = graph.sampler.sample(
            table,
            rows,
            times,
            self.backbone.relations,
            self.settings.fanouts,
            latest=self.settings.sampling == "latest",
            shuffle=self.training,
            horizons=horizons,
            own_parents=self.target.autocomplete,
        )
        return self.backbone(block, graph.inputs(block))


@torch.no_grad()
def predict(
    networks: Sequence[Network], graph: Graph, chunks: Iterable[Seeds], output: Output
) -> np.ndarray:
    """The predictions of an ensemble, from the mean of its members' outputs."""
    parts = []
    for network in networks:
        network.eval()
    for seeds in chunks:
        for start in range(0, len(seeds), _PREDICTION_BATCH):
            batch = seeds[start : start + _PREDICTION_BATCH]
            placed = batch.to(graph.sampler.device)
            outputs = torch.stack([network(graph, placed) for network in networks]).mean(0)
            parts.append(
                output.predictions(outputs.cpu().numpy(), batch.items.numpy(), batch.unborn.numpy())
            )
    return np.concatenate(parts)
