"""Layer norm, ReLU and dropout as one step."""

from typing import Any

import torch
from torch import Tensor, nn

from rdl_pemix.nn import kernels
from rdl_pemix.nn.dropout import random_bytes


def norm_relu_dropout(x: Tensor, norm: nn.Module, rate: float = 0) -> Tensor:
    """`norm` is torch's layer norm or PyG's. On a CPU, `rate` is rounded to a 256th."""
    if not kernels.applies_to(x):
        return nn.functional.dropout(norm(x).relu_(), rate)
    return _Fused.apply(x, norm.weight, norm.bias, norm.eps, round(256 * rate))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float, threshold: int
    ) -> Tensor:
        x, ctx.scale = x.contiguous(), 256 / (256 - threshold)
        draws = random_bytes(x.shape) if threshold else x.new_zeros(1, x.size(1), dtype=torch.uint8)
        weight, out, statistics = weight * ctx.scale, torch.empty_like(x), x.new_empty(len(x), 2)
        affine = weight, bias * ctx.scale, epsilon
        kernels.launch(kernels.norm_relu_drop, x, *affine, draws, threshold, out, statistics)
        ctx.save_for_backward(x, out, weight, statistics)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        saved = ctx.saved_tensors
        by_x, parts = torch.empty_like(saved[0]), kernels.affine_parts(gradient)
        kernels.launch(kernels.norm_relu_drop_gradients, gradient, *saved, by_x, parts)
        by_weight, by_bias = parts.sum(0) * ctx.scale
        return by_x, by_weight, by_bias, None, None
