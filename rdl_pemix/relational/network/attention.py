"""A backbone in which each row attends to its neighbours, built from PyG's layers."""

from torch import Tensor, nn
from torch_geometric.nn import HeteroConv, TransformerConv

_EdgeType = tuple[str, str, str]


class HeteroAttention(nn.Module):
    """One TransformerConv (Shi et al., 2021) for each relation, added to the row's own state."""

    def __init__(
        self, node_types: list[str], edge_types: list[_EdgeType], channels: int, layers: int
    ) -> None:
        super().__init__()
        heads = 2 if channels % 4 else 4

        def attention() -> TransformerConv:
            return TransformerConv(channels, channels // heads, heads, root_weight=False)

        self.convs = nn.ModuleList(
            HeteroConv({edge_type: attention() for edge_type in edge_types}) for _ in range(layers)
        )
        self.norms = nn.ModuleList(
            nn.ModuleDict({name: nn.LayerNorm(channels) for name in node_types}) for _ in self.convs
        )

    def forward(
        self, x_dict: dict[str, Tensor], edge_index_dict: dict[_EdgeType, Tensor]
    ) -> dict[str, Tensor]:
        for conv, norms in zip(self.convs, self.norms, strict=True):
            messages = conv(x_dict, edge_index_dict)
            x_dict = {
                name: norms.get_submodule(name)(x + messages.get(name, 0)).relu()
                for name, x in x_dict.items()
            }
        return x_dict
