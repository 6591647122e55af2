"""Quantized models, and the fused operators of onnxruntime's optimizer."""

import numpy as np
import onnx
import pytest

from perf.networks import Builder
from tests.models.zoo import quantize
from tests.support.onnx_models import (
    Stored,
    agrees,
    assert_agrees,
    assert_same,
    integers,
    one_node,
    run_node,
)
from tests.support.values import normal

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("guarded")]


def small_network():
    b = Builder()
    x = b.Relu(b.conv("x", 3, 8))
    x = b.Concat(b.Add(x, b.LeakyRelu(b.conv(x, 8, 8))), b.Mul(x, b.Sigmoid(x)), axis=1)
    x = b.AveragePool(
        b.MaxPool(b.conv(x, 16, 16, groups=16), kernel_shape=[2, 2]), kernel_shape=[2, 2]
    )
    x = b.Gemm(b.Flatten(b.GlobalAveragePool(x)), b.normal(12, 16), b.normal(12), transB=1)
    x = b.MatMul(x, b.normal(12, 10, scale=0.3))
    return b.model({"x": [1, 3, 12, 12]}, x, b.Softmax(x))


@pytest.mark.slow
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_the_three_forms_of_onnxruntimes_quantizer(tmp_path, form, per_channel):
    onnx.save(small_network(), path := tmp_path / "m.onnx")
    quantize(path, path, form, [feed := {"x": normal(1, 3, 12, 12)}], per_channel=per_channel)
    assert_agrees(path, feed, tolerance=0.02)  # A tie may fall the other way, which is a step.


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize(("kind", "precision"), [("QInt8", "half"), ("QUInt16", "full")])
def test_its_other_activations(tmp_path, kind, precision):
    from onnxruntime.quantization import QuantType

    onnx.save(small_network(), path := tmp_path / "m.onnx")
    options = {"activation_type": QuantType[kind], "weight_type": QuantType.QInt8}
    feed, extra = {"x": normal(1, 3, 12, 12)}, {"ActivationSymmetric": kind == "QInt8"}
    quantize(path, path, "QDQ", [feed], per_channel=True, extra_options=extra, **options)
    session = assert_agrees(path, feed, tolerance=0.02, precision=precision)
    assert "host" not in session.explain(feed)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_sums_beyond_float32_are_exact(dtype):
    limits = np.iinfo(dtype)
    x, w = (
        integers(200, 256, 1, 600, 5, 5, dtype="u1"),
        integers(limits.max - 40, limits.max, 4, 600, 3, 3, dtype=dtype),
    )
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(int) - 3, (3, 3), (2, 3))
    expected = np.einsum("nchwrs,kcrs->nkhw", windows, w.astype(int) - 1).astype("i4")
    assert expected.min() > 2**24
    assert_same(run_node("ConvInteger", x, Stored(w), np.uint8(3), Stored(1, dtype)), [expected])
    a, b = x.reshape(3, -1), w.ravel()[:20000].reshape(-1, 4)
    assert_same(run_node("MatMulInteger", a, b), [a.astype("i4") @ b])


@pytest.mark.parametrize("op", ["Gather", "MatMulInteger", "DequantizeLinear"])
def test_weights_take_a_byte_each_on_the_device(device, op):
    w = Stored(integers(0, 256, 512, 1024, dtype="u1"))
    inputs = {
        "Gather": (w, [3, -1]),
        "MatMulInteger": (integers(0, 9, 2, 512, dtype="u1"), w),
        "DequantizeLinear": (w, Stored(normal(1024))),
    }[op]
    session = agrees(op, *inputs)
    arena = session.explain(one_node(op, *inputs)[1]).arena_bytes
    assert w.array.size <= device.stats().bytes_in_use - arena < 1.2 * w.array.size


def test_dynamic_quantize_matmul():
    weights = (
        Stored(integers(0, 256, 20, 6, dtype="u1")),
        Stored(abs(normal(6))),
        Stored(integers(99, 150, 6, dtype="u1")),
    )
    agrees("com.microsoft.DynamicQuantizeMatMul", normal(2, 3, 20), *weights, Stored(normal(6)))
    agrees(
        "com.microsoft.DynamicQuantizeMatMul", np.zeros((3, 20), "f4"), *weights, Stored(normal(6))
    )


@pytest.mark.parametrize(
    ("per_channel", "lengths", "attributes"),
    [(False, None, {}), (True, np.int32([4]), {"clip": 0.7})],
)
def test_a_dynamically_quantized_lstm(tmp_path, per_channel, lengths, attributes):
    """One sequence, since onnxruntime's scales for a batch depend on its number of threads."""
    weights = (Stored(normal(2, *shape) / 3) for shape in ((32, 5), (32, 8), (64,)))
    x, attributes = normal(6, 1, 5), attributes | {"hidden_size": 8, "direction": "bidirectional"}
    x[-1] *= 3  # It sets the scale only if a sequence gets there.
    model, feed = one_node("LSTM", x, *weights, lengths, normal(2, 1, 8), outputs=3, **attributes)
    onnx.save(model, path := tmp_path / "m.onnx")
    quantize(path, path, "dynamic", [], per_channel=per_channel, reduce_range=True)
    assert onnx.load(path).graph.node[0].op_type == "DynamicQuantizeLSTM"
    assert_agrees(path, feed)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_with_a_window_that_is_shorter_than_its_stride(auto_pad):
    x, w = integers(0, 9, 1, 2, 10, 9, dtype="u1"), Stored(integers(0, 9, 2, 2, 1, 2, dtype="u1"))
    window = {"auto_pad": auto_pad, "strides": [5, 5]}
    agrees("ConvInteger", x, w, **window)
    factors = Stored(1, "f4"), Stored(0, "u1")
    agrees("QLinearConv", x, *factors, w, *factors, *factors, **window)
