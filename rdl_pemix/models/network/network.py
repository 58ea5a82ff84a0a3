"""Row encoders and a backbone with a head for the task, and the window aggregates beside them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rdl_pemix.data.columns import MAX_DEVIATIONS
from rdl_pemix.models.network.backbones import Backbone, make_backbone
from rdl_pemix.models.network.frames import frame_schema
from rdl_pemix.models.network.rows import Encoder, GraphTypes, RowEncoders
from rdl_pemix.models.network.tensors import Batch, TensorGraph
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.nn.layers import dropout, gather
from rdl_pemix.settings import Settings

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
    def __init__(
        self, preprocessor: Preprocessor, settings: Settings, encoder: Encoder, backbone: Backbone
    ) -> None:
        super().__init__()
        self.target = preprocessor.target
        self.settings = settings
        self.relations = preprocessor.schema.relations
        tables = preprocessor.schema.tables
        channels = settings.channels
        self.rows = RowEncoders(
            {name: frame_schema(table.columns) for name, table in tables.items()},
            [name for name, table in tables.items() if table.dated],
            settings,
        )
        types = GraphTypes.of(list(tables), self.relations)
        self.backbone = make_backbone(backbone, types, settings, len(settings.fanouts))
        self.head = nn.Linear(channels, preprocessor.task_type.width)
        aggregates = preprocessor.history_width
        pairs = len(preprocessor.pairs)
        self.aggregates = Standardise(aggregates)
        self.pairs = Standardise(pairs)
        if aggregates:
            self.blend = self._layer(channels + aggregates)
        if preprocessor.target.item_table:
            self.ranker = nn.Sequential(self._layer(3 * channels + pairs), self._layer(channels))
            self.pair_weights = nn.Parameter(torch.zeros(pairs))
        self.rows.encode_nulls_by(encoder)  # last, so that all encoders share the other weights

    def _layer(self, inputs: int) -> nn.Module:
        channels = self.settings.channels
        return nn.Sequential(
            nn.Linear(inputs, channels),
            nn.LayerNorm(channels),
            nn.ReLU(),
            nn.Dropout(self.settings.dropout),
        )

    def fit_scales(self, views: list[Batch]) -> None:
        """From the examples as they are and, for what is constant there, under an outage."""
        self.aggregates.fit(views[0].aggregates)
        self.pairs.fit(views[0].pairs[views[0].items >= 0])
        for view in views[1:]:
            other = Standardise(len(self.aggregates.scale))
            scale = self.aggregates.scale
            other.fit(view.aggregates)
            scale.copy_(torch.where(scale.isinf(), other.scale, scale))

    def forward(self, graph: TensorGraph, batch: Batch) -> Tensor:
        """[examples, outputs] or, for a recommendation, [examples, candidates]."""
        target = self.target
        states = self._states(graph, target.entity_table, batch.rows, batch.times, batch.horizons)
        if batch.aggregates.size(1):
            features = self.aggregates(batch.aggregates)
            features = dropout(features, self.settings.window_dropout * self.training)
            states = states + self.blend(torch.cat([states, features], 1))
        if not target.item_table:
            return self.head(states)
        scores = states.new_zeros(batch.items.shape)
        real = batch.items >= 0
        if not real.any():
            return scores + 0 * states.sum()
        owners = real.nonzero()[:, 0]
        moments = batch.times[owners], batch.horizons[owners]
        items = self._states(graph, target.item_table, batch.items[real], *moments)
        states = gather(states, owners)
        pairs = self.pairs(batch.pairs[real])
        hidden = self.ranker(torch.cat([states, items, states * items, pairs], 1))
        return scores.masked_scatter(real, self.head(hidden).flatten() + pairs @ self.pair_weights)

    def _states(
        self, graph: TensorGraph, table: str, rows: Tensor, times: Tensor, horizons: Tensor
    ) -> Tensor:
        block = graph.sampler.sample(
            table,
            rows,
            times,
            self.relations,
            self.settings.fanouts,
            latest=self.settings.sampling == "latest",
            shuffle=self.training,
            horizons=horizons,
            own_parents=self.target.autocomplete,
        )
        return self.backbone(block, self.rows(graph.inputs(block), len(block.levels)))


@torch.no_grad()
def predict_ensemble(networks: Sequence[Network], graph: TensorGraph, whole: Batch) -> np.ndarray:
    """The mean of the members' outputs."""
    for network in networks:
        network.eval()
    outputs = []
    for start in range(0, len(whole), _PREDICTION_BATCH):
        batch = whole[start : start + _PREDICTION_BATCH].to(graph.sampler.device)
        outputs.append(torch.stack([network(graph, batch) for network in networks]).mean(0).cpu())
    return torch.cat(outputs).numpy()
