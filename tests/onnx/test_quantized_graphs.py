"""The pass that keeps a quantized model in bytes.

The scales here are powers of two. So onnxruntime's literal run in floats is exact, ties included,
and ours has to equal it.
"""

import numpy as np
import pytest

import vkconv.onnx
from perf.networks import Builder
from tests.compiler.test_fusion import dispatches
from tests.support.onnx_models import Stored, agrees, assert_agrees, integers, one_node
from tests.support.values import normal

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("guarded")]

_STEP, _FINE = np.float32(2**-4), np.float32(2**-8)
_IMAGE = 1, 8, 4, 4


class QdqBuilder(Builder):
    def __init__(self, dtype="u1", zero=121):
        super().__init__(opset=21)
        self.zero = np.dtype(dtype).type(zero)

    def levels(self, x, scale=_STEP):
        return self.DequantizeLinear(self.QuantizeLinear(x, scale, self.zero), scale, self.zero)

    def weights(self, *shape, axis=0, dtype="i1"):
        """With a scale and a zero point for each place on the axis."""
        limits, count = np.iinfo(dtype), shape[axis]
        zeros = (integers(-3, 4, count) + (limits.min + limits.max) // 2).astype(dtype)
        w = integers(limits.min, limits.max + 1, *shape, dtype=dtype)
        return self.DequantizeLinear(w, self.scales(count), zeros, axis=axis)

    def scales(self, count):
        return _FINE / (1 + np.arange(count, dtype="f4") % 2)

    def layer(self, x, c=8, k=8, taps=3, **attributes):
        bias = self.DequantizeLinear(
            integers(-900, 900, k, dtype="i4"), self.scales(k) * _STEP, axis=0
        )
        return self.Conv(
            x, self.weights(k, c, taps, taps), bias, pads=[taps // 2] * 4, **attributes
        )

    def checked(self, *outputs, shape=_IMAGE, tolerance=0, **options):
        """The dispatches of a run, and its plan as text."""
        feed = {"x": np.asarray(2 * normal(*shape))}
        model = self.model({"x": shape}, *outputs)
        for each in model.graph.output:
            each.ClearField("type")
        session = assert_agrees(model, feed, tolerance=tolerance, **options)
        return dispatches(lambda: session.run(None, feed)), session.explain(feed)


def steps_of(plan, op):
    return [line for line in plan.splitlines() if op in line]


@pytest.mark.parametrize(
    ("dtype", "zero", "precision"),
    [("u1", 121, "full"), pytest.param("i1", -5, "half", marks=pytest.mark.slow)],
)
def test_a_residual_block_is_its_convolutions(dtype, zero, precision):
    b = QdqBuilder(dtype, zero)
    x = b.levels("x")
    y = b.levels(b.layer(b.levels(b.Relu(b.layer(x)))), 2 * _STEP)
    x = b.levels(b.Relu(b.Add(y, x)))
    x = b.levels(b.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]))
    _, plan = b.checked(x, precision=precision)
    assert len(steps_of(plan, "int8")) == 4  # The input, two convolutions and the pool.
    assert len(steps_of(plan, "float32")) - len(steps_of(plan, "check")) == 1


@pytest.mark.slow
@pytest.mark.thorough
def test_other_sizes_and_tiles_give_the_same_levels():
    b = QdqBuilder()
    x = b.levels(b.MaxPool(b.levels(b.layer(b.levels("x"))), kernel_shape=[2, 2], strides=[2, 2]))
    y = b.levels(_resized("nearest")(b, b.levels(b.Add(x, b.levels(b.layer(x))))))
    model = b.model({"x": (1, 8, "H", "W")}, b.levels(b.layer(y, k=1)))
    feeds = [{"x": normal(1, 8, *size)} for size in ((18, 20), (22, 26), (20, 28))]
    assert_agrees(model, *feeds, tolerance=0)
    feed = {"x": normal(1, 8, 384, 384)}
    assert "tiles" in assert_agrees(model, feed, tolerance=0, memory=2**21).explain(feed)


def _silu(b, x):
    y = b.levels(b.layer(x))
    return b.Mul(y, b.levels(b.HardSigmoid(y, alpha=0.25), _FINE))


def _concat(b, x):
    return b.Concat(x, b.levels(b.layer(x), 2 * _STEP), axis=1)


def _padded(b, x):
    y = b.levels(b.Pad(x, np.array([0, 0, 1, 0, 0, 0, 2, 1])))
    return b.Conv(y, b.weights(8, 8, 3, 3, dtype="u1"))


def _linear(b, x):
    w = b.Transpose(b.weights(12, 16))
    return b.Transpose(b.MatMul(b.Reshape(x, np.array([8, 16])), w))


def _scores(b, x):
    return b.MatMul(x, b.Transpose(x, perm=[0, 1, 3, 2]))


def _resized(mode):
    return lambda b, x: b.Resize(x, "", np.float32([1, 1, 2, 2]), mode=mode)


_BETWEEN_LEVELS = {
    "gate": (_silu, "conv2d"),
    "concat": (_concat, "conv2d"),
    "pad": (_padded, "conv2d"),
    "depthwise": (lambda b, x: b.layer(x, c=1, group=8), "conv2d"),
    "transposed": (
        lambda b, x: b.ConvTranspose(x, b.weights(8, 2, 2, 2, axis=1), strides=[2, 2], group=2),
        "conv_transpose2d",
    ),
    "linear": (_linear, "matmul"),
    "scores": (_scores, "matmul"),
    "nearest": (_resized("nearest"), "resize"),
}


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("name", _BETWEEN_LEVELS)
def test_an_op_between_levels_stores_bytes(name):
    b, (make, op) = QdqBuilder(), _BETWEEN_LEVELS[name]
    _, plan = b.checked(b.QuantizeLinear(make(b, b.levels("x")), _STEP, b.zero))
    (line,) = steps_of(plan, op)
    assert "uint8" in line
    assert not steps_of(plan, "float32")


_IN_FLOATS = {
    "a mean": lambda b, x: b.GlobalAveragePool(x),
    "a pool": lambda b, x: b.AveragePool(x, kernel_shape=[2, 2], pads=[1] * 4),
    "a pool that counts padding": lambda b, x: b.AveragePool(
        x, kernel_shape=[2, 2], pads=[1] * 4, count_include_pad=1
    ),
    "a linear resize": _resized("linear"),
    "a pad of ones": lambda b, x: b.Pad(x, np.array([0, 0, 1, 0, 0, 0, 2, 1]), np.float32(1)),
    "a max pool by a negative scale": lambda b, x: b.MaxPool(
        b.levels(x, -_STEP), kernel_shape=[2, 2]
    ),
    "a bias of fractions": lambda b, x: b.Conv(x, b.weights(8, 8, 1, 1), np.full(8, 2**-15, "f4")),
    "scales by input channel": lambda b, x: b.Conv(x, b.weights(8, 8, 1, 1, axis=1)),
}


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("name", _IN_FLOATS)
def test_what_cannot_stay_in_bytes_is_still_right(name):
    b = QdqBuilder()
    y = _IN_FLOATS[name](b, b.levels("x"))
    b.checked(y, b.levels(y))


@pytest.mark.parametrize(
    ("dtype", "zero"), [("u2", 30001), pytest.param("i2", -7, marks=pytest.mark.slow)]
)
def test_activations_of_16_bits_stay_in_one_stage(dtype, zero):
    b = QdqBuilder(dtype, zero)
    x = b.levels("x", np.float32(2**-13))  # Some values saturate.
    y = b.levels(b.Conv(x, b.weights(8, 8, 1, 1)), np.float32(2**-12))
    count, plan = b.checked(y, tolerance=1e-4)
    assert count <= 2
    assert "host" not in plan


@pytest.mark.parametrize(
    ("rows", "dtype"), [(2, "i1"), pytest.param(40, "u1", marks=pytest.mark.slow)]
)
def test_a_matrix_of_bytes_stays_small_beside_floats(device, rows, dtype):
    b = QdqBuilder()
    model = b.model({"x": (rows, 256)}, b.MatMul("x", b.weights(256, 512, axis=1, dtype=dtype)))
    session = assert_agrees(model, feed := {"x": normal(rows, 256)})
    assert dispatches(lambda: session.run(None, feed)) <= 2
    assert device.stats().bytes_in_use - session.explain(feed).arena_bytes < 2 * 256 * 512


def test_levels_of_16_bits_as_an_output():
    agrees("QuantizeLinear", 200 * normal(40), Stored(2**-7, "f4"), Stored(-7, "i2"))
    agrees("QuantizeLinear", 200 * normal(40), Stored(2**-7, "f4"), output_dtype=4)


@pytest.mark.slow
def test_what_is_left_in_floats_follows_the_precision(device):
    b = QdqBuilder()
    y = b.conv(b.Relu(b.conv(b.levels(b.layer(b.levels("x"))), 8, 8)), 8, 8)
    _, plan = b.checked(y, tolerance=3e-3, precision="half")
    assert ["uint8" in line or "float16" in line for line in steps_of(plan, "conv2d")][1]


@pytest.mark.slow
def test_an_overflow_of_float16_is_not_lost_in_a_quantization():
    b = QdqBuilder()
    w = np.full((8, 8, 1, 1), 2**10, "f4")
    y = b.Conv(b.Conv(b.Conv(b.levels("x"), w), w), w / 2**20)
    with pytest.warns(RuntimeWarning, match="overflows float16"):
        b.checked(b.levels(y, np.float32(2**15)), precision="half")


@pytest.mark.slow
def test_a_dynamic_scale_shows_an_overflow_for_all_of_its_values():
    b = QdqBuilder()
    w = np.full((8, 8, 1, 1), 2**10, "f4")
    y = b.Conv(b.Conv(b.Conv(b.levels("x"), w), w), w / 2**20)
    levels, _, _ = b.DynamicQuantizeLinear(y, outputs=3)
    with pytest.warns(RuntimeWarning, match="overflows float16"):
        _, plan = b.checked(levels, precision="half")
    assert len(steps_of(plan, "check")) == 2  # The scale, and the range of the input.


@pytest.mark.slow
def test_a_dynamic_range_after_a_relu_needs_no_zero_point():
    def plan(activation):
        b = QdqBuilder()
        x = b.MaxPool(getattr(b, activation)("x"), kernel_shape=[2, 2])
        x, scale, zero = b.DynamicQuantizeLinear(x, outputs=3)
        sums = b.ConvInteger(x, integers(0, 256, 8, 8, 3, 3, dtype="u1"), zero, np.uint8(130))
        return b.checked(b.Mul(b.Cast(sums, to=1), scale), tolerance=1e-6)[1]

    assert not steps_of(plan("Relu"), "zero_point")
    assert steps_of(plan("Neg"), "min + max + scale + zero_point")


@pytest.mark.parametrize("shape", [(), _IMAGE])
def test_a_zero_point_that_is_known_keeps_its_shape(shape):
    b = QdqBuilder()
    *_, zero = b.DynamicQuantizeLinear(b.Relu("x"), outputs=3)
    b.checked(b.Reshape(zero, np.array([1, 1, 1, 1])), shape=shape)


@pytest.mark.parametrize(
    ("channels", "dtype"), [pytest.param(3, "u1", marks=pytest.mark.slow), (8, "i1")]
)
def test_windows_on_bytes_with_channels_last(channels, dtype):
    """Four channels are read and written as one word."""
    b = QdqBuilder(dtype, 9)
    x = b.Transpose(b.levels("x"), perm=[0, 3, 1, 2])
    x = b.MaxPool(x, kernel_shape=[3, 2], pads=[1, 0, 1, 0], strides=[2, 1])
    x = b.AveragePool(x, kernel_shape=[2, 2])
    b.checked(b.Transpose(x, perm=[0, 2, 3, 1]), shape=(2, 5, 7, channels))


@pytest.mark.slow
@pytest.mark.thorough
def test_zero_points_by_row_and_by_matrix():
    a, b = integers(0, 256, 2, 3, 5, dtype="u1"), integers(0, 256, 2, 5, 4, dtype="u1")
    a_zero, b_zero = a[..., :1], b[:, :1]
    model, feed = one_node("MatMulInteger", a, b, a_zero, b_zero)
    (sums,) = vkconv.onnx.InferenceSession(model).run(None, feed)
    np.testing.assert_array_equal(sums, (a.astype("i4") - a_zero) @ (b.astype("i4") - b_zero))


@pytest.mark.slow
def test_zeros_of_two_types_stay_apart_where_numpy_prints_them_alike():
    b = QdqBuilder()
    y = b.Relu(b.layer(b.levels("x")))
    with np.printoptions(legacy="1.25"):
        b.checked(b.DynamicQuantizeLinear(y, outputs=3)[2])
