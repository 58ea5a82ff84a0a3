import numpy as np
import pytest
import torch
from torch import nan
from torch_frame import TensorFrame, stype
from torch_frame.data import StatType
from torch_frame.nn import EmbeddingEncoder, LinearEncoder, StypeWiseFeatureEncoder

from rdl_pemix.nn.encoders import (
    IndicatorEncoder,
    LostColumnEncoder,
    MeanFillEncoder,
    MixtureEncoder,
    with_positions,
)
from rdl_pemix.nn.layers import norm_relu_dropout
from tests.shop import randomise

NAMES = {stype.numerical: ["x", "y"], stype.categorical: ["c"]}


def stock_encoder():
    number = {StatType.MEAN: 10.0, StatType.STD: 2.0}
    statistics = {"x": number, "y": number, "c": {StatType.COUNT: ([0, 1, 2], [1, 1, 1])}}
    parts = {stype.numerical: LinearEncoder(), stype.categorical: EmbeddingEncoder()}
    return StypeWiseFeatureEncoder(4, statistics, NAMES, parts)


def frame(numbers, codes, positions=None):
    features = {stype.numerical: torch.tensor(numbers), stype.categorical: torch.tensor(codes)}
    plain = TensorFrame(features, NAMES)
    return plain if positions is None else with_positions(plain, torch.tensor(positions))


def pemix():
    torch.manual_seed(0)
    encoder = MixtureEncoder(stock_encoder(), components=3, positions=2)
    for seed in range(8):
        randomise(encoder, seed)
    return encoder


def test_null_tokens_follow_the_formulas():
    encoder = pemix()
    tokens, names = encoder(frame([[nan, 13.0]], [[-1]], [[0.5, -1.0]]))

    mixture = encoder.mixture
    gamma = mixture(torch.tensor([[nan, 1.5, 0.5, -1.0]]), torch.tensor([[-1]]))[0]
    mean = gamma @ mixture.means[:, 0]
    deviation = (gamma @ (mixture.variances[:, 0] + (mixture.means[:, 0] - mean) ** 2)).sqrt()
    linear, learned = encoder.part(stype.numerical), encoder.null_vectors
    shares = (gamma - mixture.logits.softmax(0)) @ mixture.category_logits.softmax(1)
    expected = [
        linear.weight[0] * mean + linear.bias[0] + learned["numerical"][0, 0] * deviation,
        linear.weight[1] * 1.5 + linear.bias[1],
        shares @ encoder.part(stype.categorical).emb.weight[1:] + learned["categorical"][0, 0],
    ]
    assert names == ["x", "y", "c"]
    torch.testing.assert_close(tokens[0], torch.stack(expected))


def test_position_and_category_each_move_null_numbers_even_when_all_are_null():
    positions = [[1.0, 0.0], [-1.0, 2.0], [1.0, 0.0]]
    tokens, _ = pemix()(frame([[nan, nan]] * 3, [[0], [0], [1]], positions))
    for other in (1, 2):
        assert ((tokens[other, :2] - tokens[0, :2]).abs().amax(1) > 1e-2).all()


def test_positions_leave_a_complete_row_alone():
    tokens, _ = pemix()(frame([[9.0, 11.0]] * 2, [[0]] * 2, [[1.0, 0.0], [-1.0, 2.0]]))
    assert torch.equal(tokens[0], tokens[1])


def test_a_missing_position_is_marginalised():
    with_pe, without = pemix(), MixtureEncoder(stock_encoder(), components=3, positions=0)
    gaussian = ("mixture.means", "mixture.log_variances")
    without.load_state_dict(
        {n: w[:, :2] if n in gaussian else w for n, w in with_pe.state_dict().items()}
    )
    found, _ = with_pe(frame([[nan, 13.0]], [[2]], [[nan, nan]]))
    torch.testing.assert_close(found, without(frame([[nan, 13.0]], [[2]]))[0])


def test_only_the_indicator_tells_a_null_from_the_mean():
    rows = frame([[nan, 9.0], [10.0, 9.0]], [[0], [0]])
    filled, _ = randomise(MeanFillEncoder(stock_encoder()))(rows)
    indicator = randomise(IndicatorEncoder(stock_encoder()))
    marked, _ = indicator(rows)
    assert torch.equal(filled[0], filled[1])
    torch.testing.assert_close(
        marked[0, 0] - marked[1, 0], indicator.null_vectors["numerical"][0, 0]
    )


def test_lost_columns_reproduce_what_one_step_does_to_the_stock_encoder():
    rows = frame([[nan, 9.0], [12.0, 8.0]], [[0], [-1]])
    later = frame([[11.0, nan], [12.0, 7.0]], [[0], [1]])
    stock = randomise(stock_encoder())
    ours = LostColumnEncoder(stock_encoder())
    ours.stock.load_state_dict(stock.state_dict())
    ours.lose_incomplete_columns(rows)

    for encoder in (stock, ours):
        encoder(rows)[0].sum().backward()
        torch.optim.SGD(encoder.parameters(), 0.1).step()

    assert stock.encoder_dict["numerical"].weight[0].isnan().all()
    assert all(weight.isfinite().all() for weight in ours.parameters())
    torch.testing.assert_close(ours(later)[0], stock(later)[0])


@pytest.mark.parametrize("value", [torch.inf, -torch.inf])
def test_infinity_is_a_null(value):
    tokens, _ = pemix()(frame([[value, 9.0], [nan, 9.0]], [[0], [0]], [[0.0, 0.0]] * 2))
    assert torch.equal(tokens[0], tokens[1])


def test_byte_dropout_keeps_the_mean_and_masks_the_gradient():
    torch.manual_seed(0)
    layer, x = randomise(torch.nn.LayerNorm(16)), torch.randn(4000, 16, requires_grad=True)
    dropped, plain = norm_relu_dropout(x, layer, 0.25), layer(x).relu()
    kept = dropped > 0

    np.testing.assert_allclose(kept.sum() / (plain > 0).sum(), 0.75, atol=0.01)
    expected = plain * kept / 0.75
    torch.testing.assert_close(dropped, expected)
    inputs = [x, *layer.parameters()]
    found, wanted = (torch.autograd.grad(y.square().mean(), inputs) for y in (dropped, expected))
    torch.testing.assert_close(found, wanted)
