"""A faster way to run PyTorch Frame's ResNet. The weights stay in its own modules.

Every token is linear in a few features of its cell, and so is the first layer in the tokens.
Multiplying the two maps together first means the [rows, columns, channels] tensor never exists.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch_frame import TensorFrame, stype
from torch_frame.nn import EmbeddingEncoder, ResNet
from torch_frame.nn.models.resnet import FCResidualBlock

from rdl_pemix.nn.encoders import Cells, MeanFillEncoder, MixtureEncoder
from rdl_pemix.nn.layers import dropout, gather, gather_sum, linear, norm_relu_dropout
from rdl_pemix.nn.mixture_conv import expected_relu


def before_last_layer(resnet: ResNet, frame: TensorFrame, analytic: bool) -> Tensor:
    """`resnet(frame)` without its last, linear, layer. It has layer norms and one of our encoders.

    With `analytic`, a mixture's first activation is its expectation over the NULL cells.
    """
    first, *rest = resnet.backbone
    cells = resnet.encoder.cells(frame)
    rate = first.dropout.p if first.training else 0.0
    hidden, skip = _first_layer(resnet.encoder, cells, len(frame), first)
    if analytic and cells.posterior:
        hidden = _expected_activation(resnet.encoder, cells, first, hidden)
        hidden = dropout(hidden, rate)
    else:
        hidden = norm_relu_dropout(hidden, first.norm1, rate)
    x = _layer(hidden, first.lin2, first.norm2, rate, skip)
    for block in rest:
        hidden = _layer(x, block.lin1, block.norm1, rate)
        x = _layer(hidden, block.lin2, block.norm2, rate, x)
    return norm_relu_dropout(x, resnet.decoder[0])


def _layer(
    x: Tensor, layer: nn.Linear, norm: nn.Module, rate: float, skip: Tensor | None = None
) -> Tensor:
    return norm_relu_dropout(linear(x, layer.weight), norm, rate, layer.bias, skip)


def _expected_activation(
    encoder: MixtureEncoder, cells: Cells, block: FCResidualBlock, hidden: Tensor
) -> Tensor:
    """The posterior mean of ReLU(norm(z)). Each component's mean fixes the norm's statistics."""
    assert cells.posterior is not None
    rows, posterior = cells.posterior
    norm = block.norm1
    shift, variance = encoder.by_component(cells, _by_column(encoder, block.lin1.weight))
    means = gather(hidden, rows).unsqueeze(1) + shift
    gain = norm.weight.square() / (means.var(2, correction=0, keepdim=True) + norm.eps)
    expected = (posterior.unsqueeze(2) * expected_relu(norm(means), variance * gain)).sum(1)
    return norm(hidden).relu().index_copy(0, rows, expected)


def _by_column(encoder: MeanFillEncoder, weight: Tensor) -> dict[stype, Tensor]:
    """A layer over all tokens, as [columns, channels, outputs] for each type."""
    maps = weight.view(len(weight), -1, encoder.channels).permute(1, 2, 0)
    sizes = [len(names) for names in encoder.columns.values()]
    return dict(zip(encoder.columns, maps.split(sizes), strict=True))


def _first_layer(
    encoder: MeanFillEncoder, cells: Cells, rows: int, block: FCResidualBlock
) -> tuple[Tensor, Tensor]:
    """The first block's `lin1` and `shortcut`, applied to tokens that are never built."""
    channels = encoder.channels
    like = block.lin1.weight
    if block.shortcut is None:  # a single column passes through unchanged
        skip_weight = torch.eye(channels, dtype=like.dtype, device=like.device)
        skip_bias = like.new_zeros(channels)
    else:
        skip_weight = block.shortcut.weight
        skip_bias = block.shortcut.bias
    weight = torch.cat([block.lin1.weight, skip_weight])
    bias = torch.cat([block.lin1.bias, skip_bias])
    width = len(weight)
    features = []
    folded = []
    looked_up = None
    for kind, kind_maps in _by_column(encoder, weight).items():
        if kind == stype.categorical:
            looked_up = _look_up(encoder.part(kind), cells.values[kind], kind_maps)
        for inputs, product in _dense_terms(encoder, cells, kind, kind_maps):
            features.append(inputs.flatten(1))
            folded.append(product.reshape(-1, width))
        token_bias = _token_bias(encoder, kind)
        if token_bias is not None:
            bias = bias + (token_bias.unsqueeze(1) @ kind_maps).sum((0, 1))

    inputs = torch.cat([like.new_ones(rows, 1), *features], 1)
    halves = torch.cat([bias.unsqueeze(0), *folded]).chunk(2, 1)
    hidden, skip = (linear(inputs, half.T) for half in halves)
    if looked_up is None:
        return hidden, skip
    table, index, counts = looked_up
    hidden_table, skip_table = table.chunk(2, 1)
    hidden = gather_sum(hidden_table, index, counts).add_(hidden)
    skip = gather_sum(skip_table, index, counts).add_(skip)
    return hidden, skip


def _dense_terms(
    encoder: MeanFillEncoder, cells: Cells, kind: stype, maps: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs of cell features and their map onto the first layer's outputs."""
    stock = encoder.part(kind)
    values = cells.values[kind]
    if kind == stype.numerical:
        yield values, stock.weight.unsqueeze(1) @ maps
    elif kind == stype.timestamp:
        years = stock.positional_encoding((values[..., :1] - stock.min_year.view(1, -1, 1)).float())
        cycles = stock.cyclic_encoding(values[..., 1:] / stock.max_values)
        yield torch.cat([years, cycles], 2).to(maps.dtype), stock.weight.flatten(1, 2) @ maps
    elif kind == stype.embedding:
        yield (
            values.values,
            torch.cat([w @ m for w, m in zip(stock.weight_list, maps, strict=True)]),
        )
    elif kind == stype.multicategorical:
        yield stock.encode_forward(values), maps
    if kind in cells.terms:
        yield cells.terms[kind].weights, cells.terms[kind].vectors @ maps


def _token_bias(encoder: MeanFillEncoder, kind: stype) -> Tensor | None:
    return getattr(encoder.part(kind), "biases" if kind == stype.embedding else "bias", None)


def _look_up(stock: EmbeddingEncoder, codes: Tensor, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The folded embeddings of the categories in use, and each row's entries among them."""
    present = codes >= 0
    used, index = (codes + stock.offset)[present].unique(return_inverse=True)
    sizes = torch.bucketize(used, stock.offset[1:], right=True).bincount(minlength=len(maps))
    embeddings = gather(stock.emb.weight, used + 1).split(sizes.tolist())
    table = torch.cat([rows @ m for rows, m in zip(embeddings, maps, strict=True)])
    return table, index, present.sum(1)
