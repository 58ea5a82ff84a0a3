"""What a new network takes from the data before its first step."""

import copy
from functools import partial

import torch
from torch import Tensor

from rdl_pemix.nn.encoders import LostColumnEncoder, MixtureEncoder, with_positions
from rdl_pemix.relational.graph.batches import Batch
from rdl_pemix.relational.graph.tensors import Graph
from rdl_pemix.relational.inputs import Inputs
from rdl_pemix.relational.network.encoders import em_sample, fit_encoder
from rdl_pemix.relational.network.network import Network


def initialise(network: Network, graph: Graph, train: Inputs, first_epoch: list[Batch]) -> None:
    """Fit the scales of the aggregates, and each table's encoder. EM runs once for all runs."""
    network.fit_scales(first_epoch)
    for name, table in train.basis.schema.tables.items():
        encoder = network.rows.table_model(name).encoder
        if isinstance(encoder, LostColumnEncoder):
            for j, column in enumerate(c for c in table.columns if c.kind == "numerical"):
                encoder.lost[j] = column.incomplete
        if isinstance(encoder, MixtureEncoder):
            sizes = network.settings.components, encoder.positions
            key = "mixture", name, table.model_dump_json(), train.cut, sizes
            fitted = train.data.keep(key, partial(_fit_mixture, encoder, name, graph, train))
            encoder.mixture.load_state_dict(fitted)


def _fit_mixture(
    encoder: MixtureEncoder, table: str, graph: Graph, train: Inputs
) -> dict[str, Tensor]:
    rows = torch.from_numpy(train.data.database.tables[table].known_before(train.cut))
    rows = rows[em_sample(len(rows))].to(graph.sampler.device)
    known = graph.frames[table][rows]
    if graph.positions:
        cut = torch.full_like(rows, train.cut)
        known = with_positions(known, graph.positions.at(table, rows, cut))
    fit_encoder(encoder, known.cpu())
    return copy.deepcopy(encoder.mixture.state_dict())
