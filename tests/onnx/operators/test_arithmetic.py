"""Errors, edge values, and rare forms of the arithmetic operators, beside onnxruntime."""

import numpy as np
import pytest

import vkconv.onnx
from tests.support.onnx_models import (
    Stored,
    agrees,
    assert_agrees,
    integers,
    one_node,
    parsed,
    run_node,
)
from tests.support.values import normal
from vkconv.onnx import errors


@pytest.mark.parametrize("dtype", ["int32", "uint8", "int16"])
@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_an_integer_divided_by_zero_is_an_error(device, op, dtype):
    a, b = np.array([8, 9], dtype), np.array([2, 0], dtype)
    for divisor in (b, Stored(b)):
        with pytest.raises(errors.Fail, match="by zero"):
            run_node(op, a, divisor)
    agrees(op, a, b + 1)


def test_a_zero_that_the_device_computes_is_an_error_too(device):
    model = parsed("g (int64[2] a) => (int64[2] y) { b = Sub(a, a) y = Div(a, b) }")
    with pytest.raises(errors.Fail, match="by zero"):
        vkconv.onnx.InferenceSession(model).run(None, {"a": np.int64([8, 9])})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_clip_without_a_bound_holds_an_infinity(device, dtype):
    x, one = np.array([np.inf, -np.inf, 2], dtype), Stored(1, dtype)
    for bounds in ([], [one], [None, one]):
        agrees("Clip", x, *bounds, tolerance=0)


def test_dropout_in_training_mode(device):
    model, feed = one_node("Dropout", np.ones(20_000, "f4"), np.float32(0.25), True, outputs=2)
    session = vkconv.onnx.InferenceSession(model)
    (y, kept), (again, _) = session.run(None, feed), session.run(None, feed)
    assert abs(kept.mean() - 0.75) < 0.02
    np.testing.assert_allclose(y, kept / 0.75, 1e-6)
    assert not np.array_equal(y, again)
    assert_agrees(model, feed | {"x2": np.array(False)}, feed | {"x1": np.zeros((), "f4")})
    with pytest.raises(errors.Fail, match="ratio"):
        session.run(None, feed | {"x1": np.ones((), "f4")})
    agrees("Dropout", normal(3), None, Stored(False), seed=3)


def test_batch_normalization_in_its_rare_forms(device):
    def statistics(*shape, dtype="f4"):
        return [Stored(abs(normal(4, *shape)[at]) + 0.5, dtype) for at in range(4)]

    agrees("BatchNormalization", normal(5), *statistics(1))
    agrees("BatchNormalization", normal(2, 3, 4), *statistics(3, 4), spatial=0, opset=7)
    agrees("BatchNormalization", normal(2, 3, 4), *statistics(3), training_mode=1, outputs=3)
    agrees("BatchNormalization", normal(2, 3).astype("f8"), *statistics(3, dtype="f8"))


@pytest.mark.parametrize(
    "op", ["Sigmoid", "Softmax", "ReduceLogSumExp", "ReduceL2", "LpNormalization"]
)
def test_doubles_keep_their_precision(device, op):
    agrees(op, normal(2, 3).astype("f8") / 3, tolerance=1e-12, opset=13)


def test_layer_normalization_of_doubles_and_with_another_stash_type(device):
    agrees("LayerNormalization", normal(2, 3).astype("f8"), normal(3).astype("f8"))
    agrees("LayerNormalization", normal(2, 3), normal(3), stash_type=16)


def test_celu_with_a_negative_alpha(device):
    agrees("Celu", normal(9), alpha=-2.0)


def test_a_float16_product_is_scaled_before_it_is_rounded(device):
    a = np.full((2, 2), 300, "f2")
    assert run_node("Gemm", a, a, alpha=0.01)[0].tolist() == [[1800, 1800]] * 2


@pytest.mark.parametrize(
    "attributes",
    [{"input_forget": 1}, {"activations": ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Relu", "Tanh"]}],
)
def test_an_lstm_in_its_rare_forms(device, attributes):
    weights = normal(2, 12, 4), normal(2, 12, 3), normal(2, 24)
    given = normal(5, 2, 4), *map(Stored, weights), None, normal(2, 2, 3), None, normal(2, 9)
    agrees("LSTM", *given, direction="bidirectional", hidden_size=3, outputs=3, **attributes)


@pytest.mark.parametrize(
    "names", [["Softsign", "Elu"], ["ScaledTanh", "Softplus"], ["Affine", "ThresholdedRelu"]]
)
def test_a_cell_takes_each_of_onnxs_activations(device, names):
    given = normal(3, 2, 4), Stored(normal(1, 9, 4) / 2), Stored(normal(1, 9, 3) / 2)
    numbers = {"activation_alpha": [0.4, 0.1], "activation_beta": [0.7]}
    agrees("GRU", *given, hidden_size=3, activations=names, **numbers)


def test_random_doubles(device):
    x = np.full(4000, 0.25)
    for op, inputs, attributes, mean in [
        ("RandomUniform", [], {"shape": [4000], "dtype": 11, "high": 3.0}, 1.5),
        ("RandomNormalLike", [x], {"mean": 2.0}, 2),
        ("Bernoulli", [x], {}, 0.25),
        ("Dropout", [x, None, True], {}, 0.25),
    ]:
        (y,) = run_node(op, *inputs, **attributes)
        assert y.dtype == np.float64
        assert y.std() > 0.2
        assert y.mean() == pytest.approx(mean, rel=0.15)


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_quantization_to_16_bits(device, dtype):
    factors = Stored(1e-4, "f4"), Stored(7, dtype)
    agrees("QuantizeLinear", normal(2, 9) * 4, *factors)
    agrees("DequantizeLinear", integers(0, 30000, 2, 9, dtype=dtype), *factors)


def test_attention_with_a_start_and_an_end_for_each_sequence(device):
    given = normal(2, 5, 4), Stored(normal(4, 12)), Stored(normal(12)), np.int32([5, 4, 1, 0])
    agrees("com.microsoft.Attention", *given, num_heads=2)
    agrees(
        "com.microsoft.Attention",
        *given[:3],
        np.int32([5, 4]),
        None,
        normal(1, 2, 5, 5),
        num_heads=2,
        unidirectional=1,
    )


def test_quantized_pools_with_the_channels_last(device):
    factors = Stored(0.1, "f4"), Stored(7, "u1"), Stored(0.13, "f4"), Stored(3, "u1")
    given = integers(0, 255, 1, 3, 5, 2, dtype="u1"), *factors
    agrees("com.microsoft.QLinearGlobalAveragePool", *given, channels_last=1)
    agrees("com.microsoft.QLinearAveragePool", *given, channels_last=1, kernel_shape=[3, 3])
