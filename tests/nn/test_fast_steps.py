"""The fused steps and the analytic first layer, against plain torch and against sampling."""

import pytest
import torch
from torch import nan
from torch_frame import stype
from torch_frame.nn.models.resnet import FCResidualBlock

from rdl_pemix.nn import layers as products
from rdl_pemix.nn import resnet
from rdl_pemix.nn.layers import dropout, gather_sum, norm_relu_dropout
from tests.nn.test_encoders import frame, pemix
from tests.shop import randomise


def assert_same_function(found, expected, inputs):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    pull = torch.randn_like(found)
    gradients = (torch.autograd.grad(y, inputs, pull) for y in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rows", [1, 1000, 1024, 11264])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("on_amd", [False, True])
def test_linear_equals_torchs(rows, transposed, on_amd, monkeypatch):
    monkeypatch.setattr(products, "_PREFERS_ONEDNN", on_amd)
    torch.manual_seed(0)
    inputs = [torch.randn(*s, requires_grad=True) for s in ((rows, 24), (24, 24), (24,))]
    x, weight, bias = inputs
    weight = weight.T if transposed else weight
    assert_same_function(products.linear(x, weight, bias), x @ weight.T + bias, inputs)


@pytest.mark.skipif(
    not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="the processor has no bfloat16"
)
def test_bfloat16_rounds_training_products_and_no_others():
    torch.manual_seed(0)
    inputs = [torch.randn(*s, requires_grad=True) for s in ((2560, 24), (16, 24), (16,))]
    exact, pull = torch.nn.functional.linear(*inputs), torch.randn(2560, 16)
    with products.training_in_bfloat16(True):
        short = products.linear(*inputs)
        with torch.no_grad():
            torch.testing.assert_close(products.linear(*inputs), exact)
    torch.testing.assert_close(products.linear(*inputs), exact)

    found, expected = ((y, *torch.autograd.grad(y, inputs[:2], pull)) for y in (short, exact))
    for a, b in zip(found, expected, strict=True):
        assert a.dtype == torch.float32 and 1e-4 < (a - b).norm() / b.norm() < 1e-2


@pytest.mark.parametrize("rate", [0, 0.25])
def test_the_fused_step_equals_torchs_under_its_own_mask(rate):
    torch.manual_seed(0)
    norm = randomise(torch.nn.LayerNorm(24))
    x, shift, skip = (torch.randn(*s, requires_grad=True) for s in ((70, 24), (24,), (70, 24)))
    torch.manual_seed(1)
    mask = dropout(torch.ones(70, 24), rate)
    torch.manual_seed(1)
    found = norm_relu_dropout(x, norm, rate, shift, skip)
    expected = norm(x + shift).relu() * mask + skip
    assert_same_function(found, expected, [x, shift, skip, *norm.parameters()])


def test_gather_sum_equals_a_dense_product():
    torch.manual_seed(0)
    values, counts = torch.randn(70, 5, requires_grad=True), torch.randint(6, (40,))
    index = torch.randint(70, (int(counts.sum()),))
    pairs = torch.repeat_interleave(counts), index
    matrix = torch.zeros(40, 70).index_put(pairs, torch.tensor(1.0), accumulate=True)
    assert_same_function(gather_sum(values, index, counts), matrix @ values, [values])


@torch.no_grad()
def test_the_analytic_layer_is_the_mean_over_drawn_cells():
    encoder, draws = pemix(), 100_000
    encoder.mixture.log_variances += 3
    block = randomise(FCResidualBlock(12, 32, "layer_norm"))
    rows = frame([[nan, 13.0], [9.0, 13.0]], [[-1], [1]], [[0.5, -1.0]] * 2)
    cells = encoder.cells(rows)
    hidden = block.lin1(encoder(rows)[0].flatten(1))

    found = resnet._expected_activation(encoder, cells, block, hidden)

    tokens, mixture, gamma = encoder(rows)[0], encoder.mixture, cells.posterior[1][0]
    slope = encoder.part(stype.numerical).weight[0]
    embeddings = mixture.category_logits.softmax(1) @ encoder.part(stype.categorical).emb.weight[1:]
    expected = torch.zeros(32)
    for k, share in enumerate(gamma):
        own = tokens[0].clone()
        own[0] += (mixture.means[k, 0] - gamma @ mixture.means[:, 0]) * slope
        own[2] += embeddings[k] - gamma @ embeddings
        drawn = own.repeat(draws, 1, 1)
        drawn[:, 0] += torch.randn(draws, 1) * mixture.variances[k, 0].sqrt() * slope
        centre, z = block.lin1(own.flatten()), block.lin1(drawn.flatten(1))
        # The norm's mean and variance are held at those of the component's mean.
        z = (z - centre.mean()) / (centre.var(correction=0) + block.norm1.eps).sqrt()
        expected += share * (z * block.norm1.weight + block.norm1.bias).relu().mean(0)
    plain = block.norm1(block.lin1(tokens.flatten(1))).relu()
    torch.testing.assert_close(found, torch.stack([expected, plain[1]]), atol=5e-3, rtol=0)
    assert (expected - plain[0]).abs().max() > 0.02
