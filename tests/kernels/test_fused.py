"""Prologues, epilogues and strided stores, in each kernel of a convolution or a product."""

import functools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.graphs import compiled
from tests.support.values import assert_close, normal, seeded
from tests.support.vendors import GPUS
from vkconv.reference import ops as reference_ops

pytestmark = pytest.mark.kernels

GPU = {"architecture": "rdna", "cores": 4}


def assert_one_step(function, *arrays):
    """`function` takes a module of ops and the arrays."""
    compiled = vkconv.compile(lambda *given: function(vkconv, *given))
    y, exact = compiled(*arrays), function(reference_ops, *[a.astype(float) for a in arrays])
    assert not re.search("chain|copy|gather", compiled.explain(*arrays))
    assert_close(y, exact)


def convolved(ops, x, w, algorithm, **options):
    return ops.conv2d(x, w, **options, **({"algorithm": algorithm} if ops is vkconv else {}))


FILTERS = {
    "register": (12, 8, 3, 3),
    "gemm": (12, 8, 3, 3),
    "winograd": (12, 8, 3, 3),
    "im2col": (12, 8, 3, 3),
    "depthwise": (8, 1, 3, 3),
    "stencil": (4, 8, 3, 3),
}


@pytest.mark.parametrize("algorithm", FILTERS)
def test_operands_of_every_broadcast_and_order(open_device, algorithm):
    open_device(guarded=True, **GPU if algorithm in ("gemm", "stencil") else {})
    w, groups = normal(*FILTERS[algorithm]) / 8, 8 // FILTERS[algorithm][1]
    n, k, h, width = 2, len(w), 5, 8

    def function(ops, x, by_image, by_row, turned, by_pixel):
        y = convolved(ops, x, w, algorithm, padding=1, groups=groups) + by_image
        return ops.silu(y * by_row - turned.transpose(0, 3, 2, 1)) + y * by_pixel

    shapes = (n, 8, h, width), (n, k, 1, 1), (h, 1), (n, width, h, k), (1, 1, h, width)
    assert_one_step(function, *[normal(*shape, seed=i) for i, shape in enumerate(shapes)])


@pytest.mark.parametrize("architecture", [{}, GPU], ids=str)
@pytest.mark.parametrize("last", [False, True])
def test_a_pixel_shuffle_is_the_store(open_device, architecture, last):
    open_device(guarded=True, **architecture)
    w, bias, slopes = normal(32, 16, 3, 3) / 12, normal(32), normal(8)

    def function(ops, x, r):
        y = ops.prelu(ops.pixel_shuffle(ops.conv2d(x, w, bias, padding=1), 2), slopes) + r
        return y.transpose(0, 2, 3, 1) if last else y

    assert_one_step(function, normal(2, 16, 5, 6), normal(2, 8, 10, 12))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "bool"])
@pytest.mark.parametrize("rows", [3, 9])
def test_a_cast_and_a_mask_join_a_product(guarded, dtype, rows):
    w, x = np.float32(np.arange(48).reshape(6, 8) % 5), np.float32(normal(rows, 8) > 0)
    mask = normal(rows, 6, seed=1) > 0
    compiled = vkconv.compile(lambda x, m: vkconv.where(m, vkconv.linear(x, w), 0).astype(dtype))
    assert "chain" not in compiled.explain(x, mask)
    expected = np.where(mask, x @ w.T, 0).astype(dtype)
    np.testing.assert_array_equal(compiled(x, mask).numpy(), expected, strict=True)


def test_a_batch_of_products_takes_a_bias_and_a_mask(guarded):
    def function(ops, a, b, bias, mask):
        return ops.tanh(a @ b + bias + mask).transpose(0, 2, 1, 3)

    shapes = (2, 3, 7, 5), (2, 3, 5, 6), (6,), (2, 1, 7, 6)
    assert_one_step(function, *[normal(*shape, seed=i) for i, shape in enumerate(shapes)])


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("channels", [6, 16])
def test_the_padding_stays_zero_after_a_prologue(open_device, last, channels):
    open_device(guarded=True, **GPU)
    w, along = normal(8, channels, 3, 3) / 8, (channels,) if last else (channels, 1, 1)
    per_image = (2, 1, 1, channels) if last else (2, *along)

    def function(ops, x, scale, shift):
        return ops.conv2d(ops.relu(x * scale + shift), w, padding=1, channels_last=last)

    x = normal(2, 5, 6, channels) if last else normal(2, channels, 5, 6)
    assert_one_step(function, x, normal(*per_image, seed=1), normal(*along, seed=2) + 1)


def test_a_prologue_that_the_kernel_lacks_gets_a_pass(open_device):
    open_device(guarded=True, **GPU)
    w, x, gate = normal(8, 8, 1, 1), normal(2, 8, 4, 4), normal(2, 8, 1, 1)
    y = vkconv.compile(lambda x, gate: vkconv.conv2d(x * gate, w, algorithm="im2col"))(x, gate)
    assert_close(y, reference_ops.conv2d(x.astype(float) * gate, w))


@pytest.mark.parametrize(("k", "taps", "fuses"), [(128, 1, True), (32, 3, True), (512, 3, False)])
def test_a_prologue_is_taken_where_it_pays(k, taps, fuses):
    def layer(x):
        scaled = vkconv.batch_norm(x, normal(64), np.ones(64), normal(64), normal(64))
        return vkconv.conv2d(vkconv.relu(scaled), normal(k, 64, taps, taps), padding=taps // 2)

    graph = compiled(layer, (1, 64, 28, 28), info=GPUS["navi31"])
    assert len(graph.nodes()) == (1 if fuses else 2)


@pytest.mark.parametrize("groups", [4, 16])
def test_a_large_norm_is_its_moments_and_a_prologue(open_device, groups):
    open_device(guarded=True, **GPU)
    w, weight, bias = normal(8, 16, 1, 1) / 4, normal(16), normal(16, seed=1)

    def function(ops, x):
        return ops.conv2d(ops.silu(ops.group_norm(x, groups, weight, bias)), w, padding=(1, 0))

    x, layer = 3 + normal(2, 16, 128, 128), vkconv.compile(lambda x: function(vkconv, x))
    assert re.search(r"silu \+ conv2d +gemm", layer.explain(x))
    assert_close(layer(x), function(reference_ops, x.astype(float)))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("channels", "hidden"), [(30, 7), (600, 20)])
def test_squeeze_and_excite_is_one_dispatch(open_device, dtype, channels, hidden):
    open_device(guarded=True, **GPU)
    shapes = (hidden, channels), (hidden,), (channels, hidden), (channels,)
    w, b, v, c = (normal(*shape, seed=i, dtype=dtype) / 4 for i, shape in enumerate(shapes))

    def by_convolutions(ops, x):
        inner = ops.silu(ops.conv2d(x, w[..., None, None], b))
        return ops.sigmoid(ops.conv2d(inner, v[..., None, None], c)) * x

    def by_products(ops, x):
        return ops.relu(ops.linear(x, w) - x[:, :1]) @ v.T + c

    for function, shape in ((by_convolutions, (3, channels, 1, 1)), (by_products, (3, channels))):
        x, layer = normal(*shape, dtype=dtype), vkconv.compile(functools.partial(function, vkconv))
        assert re.findall("bottleneck|matvec|chain", layer.explain(x)) == ["bottleneck"]
        assert_close(layer(x), function(reference_ops, x.astype(float)))


@pytest.mark.slow
@seeded(10)
@given(st.integers(0, 2**32))
def test_random_layers_with_all_of_it(open_device, seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    device = open_device(guarded=True, **pick({}, GPU, GPU | {"max_workgroups": (3, 2, 2)}))
    dtype = pick("float32", "float16") if device.info.float16 else "float32"
    n, c, k, taps, last = pick(1, 2), pick(3, 8, 24), pick(8, 12, 64), pick(1, 3), pick(False, True)
    size, transposed = (pick(1, 4, 7), pick(1, 6, 8)), pick(False, False, True)
    w = normal(*((c, k) if transposed else (k, c)), taps, taps, dtype=dtype) / (4 * taps)
    options = {"padding": taps // 2, "stride": pick(1, 2), "channels_last": last}
    name, shuffles = "conv_transpose2d" if transposed else "conv2d", pick(False, not last)

    def layer(ops, x, gate):
        y = getattr(ops, name)(ops.relu(x * gate + 0.5), w, normal(k, dtype=dtype), **options)
        return ops.pixel_shuffle(y, 2) if shuffles else y

    shapes = [(n, *size, c), (pick(1, n), 1, 1, c)] if last else [(n, c, *size), (n, c, 1, 1)]
    arrays = [normal(*shape, seed=i, dtype=dtype) for i, shape in enumerate(shapes)]
    shape = layer(reference_ops, *arrays).shape
    orders = [random.permutation(4) for _ in range(3)]
    for order in orders:
        own = np.array([pick(size, size, 1) for size in shape])
        arrays.append(normal(*own[np.argsort(order)], seed=len(arrays), dtype=dtype))

    def function(ops, x, gate, *others):
        a, b, d = [each.transpose(*map(int, o)) for each, o in zip(others, orders, strict=True)]
        return ops.leaky_relu(layer(ops, x, gate) + a, 0.2) * b - d

    y = vkconv.compile(lambda *given: function(vkconv, *given))(*arrays)
    assert_close(y, function(reference_ops, *[each.astype(float) for each in arrays]))
