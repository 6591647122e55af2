"""Seeded random graphs of views, layouts and fusions, against float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.values import assert_close, normal, seeded
from tests.support.vendors import GPUS
from vkconv import reference
from vkconv.compiler.apply import apply_all
from vkconv.ir.reduce import Moments
from vkconv.reference import ops as reference_ops

NHWC, NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class Grower:
    """Each step makes an (N, C, H, W) value from earlier ones. The choices depend on the seed and
    on shapes alone, so both modules of ops get the same graph.
    """

    def __init__(self, ops, seed, dtype):
        self.ops, self.dtype, self.random = ops, dtype, np.random.default_rng(seed)

    def grow(self, x, count=12):
        values, steps = [x], [name for name in vars(Grower) if name.startswith("step_")]
        for _ in range(count):
            a = values[-min(self.random.geometric(0.7), len(values))]
            alike = [b for b in values if (b.shape[0], b.shape[2:]) == (a.shape[0], a.shape[2:])]
            step = self.pick(*steps, "step_conv", "step_conv", "step_concat")
            values.append(getattr(self, step)(a, self.pick(*alike)))
        return values[-1], self.pick(*values)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def weights(self, *shape):
        scale = np.prod(shape[1:]) ** -0.5
        return (self.random.standard_normal(shape) * scale).astype(self.dtype)

    def step_conv(self, a, b):
        c, taps = a.shape[1], self.pick(1, 3)
        k, groups = self.pick((b.shape[1], 1), (b.shape[1], 1), (16, 1), (13, 1), (c, c))
        w = self.weights(k, c // groups, taps, taps)
        y = self.ops.conv2d(a, w, self.weights(k), 1, taps // 2, groups=groups)
        return self.ops.leaky_relu(y + b if k == b.shape[1] else y, 0.2)

    def step_padded_conv(self, a, b):
        padded = self.ops.pad(a, ((0, 0), (0, 0), (1, 1), (2, 0)), self.pick("constant", "edge"))
        return self.ops.conv2d(padded, self.weights(8, a.shape[1], 3, 3))

    def step_concat(self, a, b):
        if a.shape == b.shape and a.shape[2] < 12 and self.pick(0, 0, 1):
            return self.ops.concat([a, b], 2)
        return self.ops.concat([b, a] if a.shape[1] + b.shape[1] < 64 else [a], 1)

    def step_channels(self, a, b):
        half = a.shape[1] // 2
        return a[:, self.pick(slice(half, None), slice(half + 1), slice(None, None, -2))]

    def step_crop(self, a, b):
        return a[:, :, self.pick(0, 1) * (a.shape[2] > 3) :, :: self.pick(1, -1)]

    def step_swap(self, a, b):
        return self.ops.transpose(a, self.pick((0, 1, 3, 2), NHWC, NCHW))

    def step_shuffle(self, a, b):
        n, c, h, w = a.shape
        if c % 4 == 0 and h * w < 50:
            return self.ops.tanh(self.ops.pixel_shuffle(a, 2))
        pairs = a.reshape(n, 2 - c % 2, -1, h, w)
        return self.ops.transpose(pairs, (0, 2, 1, 3, 4)).reshape(a.shape)

    def step_arithmetic(self, a, b):
        return self.ops.tanh(a * self.weights(a.shape[1]).reshape(-1, 1, 1) + b[:, :1])

    def step_excite(self, a, b):
        scale = self.ops.sigmoid(self.ops.mean(a, (2, 3), keepdims=True))
        return self.ops.conv2d(a * scale, self.weights(8, a.shape[1], 1, 1))

    def step_norm(self, a, b):
        groups = self.pick(1, a.shape[1], 2 - a.shape[1] % 2)
        return self.ops.silu(self.ops.group_norm(a, groups, self.weights(a.shape[1]), eps=0.1))

    def step_resample(self, a, b):
        if a.shape[2] * a.shape[3] < 40:
            return self.ops.interpolate(a, scale_factor=2, mode=self.pick("nearest", "bilinear"))
        return self.pick(self.ops.max_pool2d, self.ops.avg_pool2d)(a, 3, self.pick(1, 2), 1)

    def step_softmax(self, a, b):
        return self.ops.softmax(a, self.pick(1, 2, 3)) * 4

    def step_linear(self, a, b):
        rows = self.ops.rms_norm(self.ops.transpose(a, NHWC), eps=0.1)
        return self.ops.transpose(self.ops.linear(rows, self.weights(16, a.shape[1])), NCHW)

    def step_attention(self, a, b):
        scores = self.ops.softmax(a @ self.ops.transpose(a, (0, 1, 3, 2)) * 0.1)
        return scores @ a


def assert_graph(seed, dtype="float32"):
    x = normal(1 + seed % 3 // 2, 16, 5, 6, seed=seed, dtype=dtype)
    exact = Grower(reference_ops, seed, dtype).grow(x.astype(float))

    def grown(x):
        return Grower(vkconv, seed, dtype).grow(x)

    tolerance = reference.tolerance(dtype)
    for index, result in enumerate(vkconv.compile(grown)(x)):
        if not reference.error(result, exact[index]) <= tolerance:
            # A dozen steps can cancel, and so magnify each one's rounding. Eager ops show how much.
            eager = reference.error(grown(vkconv.asarray(x))[index], exact[index])
            assert eager <= 10 * tolerance
            assert_close(result, exact[index], 2 * eager)
        assert (result.shape, result.dtype) == (exact[index].shape, dtype)


POSES = {"itself": {}, "a GPU": {"architecture": "rdna", "kind": "discrete", "matrix_shapes": ()}}


@pytest.mark.kernels
@pytest.mark.parametrize("pose", ["itself", pytest.param("a GPU", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("guarded", "dtype"),
    [
        (1, "float32"),
        pytest.param(0, "float32", marks=[pytest.mark.slow, pytest.mark.thorough]),
        pytest.param(1, "float16", marks=pytest.mark.slow),
    ],
)
def test_random_graphs(open_device, hazards, pose, guarded, dtype):
    open_device(guarded=guarded, **POSES[pose])

    @seeded(4)
    @given(st.integers(0, 2**31))
    def right(seed):
        assert_graph(seed + 1000 * guarded + len(pose), dtype)

    right()


@pytest.mark.emulated
@pytest.mark.parametrize("card", ["navi31", "navi21"])
def test_random_graphs_on_matrix_units_and_dot_products(emulate, card):
    emulate(GPUS[card], cores=1)

    @seeded(4)
    @given(st.integers(0, 2**31))
    def right(seed):
        assert_graph(seed + len(card), "float16")

    right()


@pytest.mark.emulated
@pytest.mark.parametrize("channels", [11, 20])
def test_the_padding_of_channels_is_never_multiplied(emulate, debug_log, channels):
    emulate(GPUS["navi31"])
    shapes = (channels, 16, 1, 1), (32, channels, 3, 3)
    first, second = (normal(*shape, dtype="f2") for shape in shapes)

    def network(ops, x):
        return ops.conv2d(ops.conv2d(x, first), second)

    x = normal(2, 16, 5, 6, dtype="f2")
    assert_close(vkconv.compile(network)(vkconv, x), network(reference_ops, x.astype(float)))
    assert "'X_VECTOR_WIDTH': 8, " in debug_log.text


def test_an_op_with_several_results():
    def moments(x):
        return apply_all("moments", Moments((1,)), {"x": vkconv.asarray(x)})

    x = normal(3, 50)
    folded = vkconv.compile(lambda: moments(x))
    for mean, variance in (moments(x), vkconv.compile(moments)(x), folded()):
        assert_close(mean, x.mean(1, keepdims=True))
        assert_close(variance, x.var(1, keepdims=True))
