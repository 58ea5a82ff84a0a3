"""The two-layer networks, on tensors of [nodes, samples, columns]."""

import torch
from torch import Tensor, nn

from rdl_pemix.homogeneous.data.graphs import Graph
from rdl_pemix.homogeneous.methods import Method, Settings
from rdl_pemix.nn.dropout import dropout
from rdl_pemix.nn.mixture_conv import PEMixConv
from rdl_pemix.nn.propagation import Propagation

_GCNMF_GAIN = 1.414


class _Layer(nn.Module):
    """PyG's GCNConv on a prepared graph, or a linear layer without one."""

    def __init__(self, inputs: int, outputs: int, graph: Propagation | None) -> None:
        super().__init__()
        self.graph = graph
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return (self.graph.linear(x, self.weight) if self.graph else x @ self.weight) + self.bias


class Network(nn.Module):
    def __init__(
        self, data: Graph, inputs: int, outputs: int, method: Method, settings: Settings
    ) -> None:
        super().__init__()
        edges = torch.from_numpy(data.edge_index), torch.from_numpy(data.edge_weight), data.nodes
        graph = Propagation.of_gcn(*edges) if method.network == "gcn" else None
        self.rate, self.steering, self.fused = settings.dropout, None, None
        self.first: PEMixConv | _Layer | None = None
        width = settings.hidden
        if method.filling in ("gcnmf", "pemix"):
            count = settings.positions if method.positions == "mixture" else 0
            self.first = PEMixConv(inputs, width, settings.components, count, settings.likelihood)
            self.first.weight.data *= _GCNMF_GAIN if method.filling == "gcnmf" else 1
            self.first.mixture.requires_grad_(not method.frozen)
            self.first_graph = Propagation(*edges) if settings.raw_adjacency else graph
            if method.positions == "mixture":
                self.steering = torch.from_numpy(data.positions(count))
            elif method.positions == "downstream":  # after the mixture, which it cannot affect
                self.fused = torch.from_numpy(data.positions(settings.positions)).unsqueeze(1)
                width += settings.positions
        elif method.network == "linear":
            width = inputs
        else:
            self.first = _Layer(inputs, width, graph)
        self.last = _Layer(width, outputs, graph)

    def forward(self, x: Tensor) -> Tensor:
        if self.first is not None:
            mixture = isinstance(self.first, PEMixConv)
            x = self.first(x, self.first_graph, self.steering) if mixture else self.first(x).relu()
            x = dropout(x, self.rate if self.training else 0)
        if self.fused is not None:
            x = torch.cat([x, self.fused.expand(-1, x.size(1), -1)], 2)
        return self.last(x)
