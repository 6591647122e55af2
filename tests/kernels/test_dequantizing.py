"""Weights that are quantized in blocks, in the kernel for few rows and in the tiled ones."""

import itertools

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal
from tests.support.vendors import GPUS
from vkconv.core import blocks
from vkconv.core.dtypes import FLOAT16, FLOAT32
from vkconv.core.view import View
from vkconv.core.weights import from_blocks
from vkconv.ir.matmul import Matmul
from vkconv.kernels.lower import lower
from vkconv.kernels.matmul import dequantizing
from vkconv.kernels.policy import Target

pytestmark = pytest.mark.kernels

_QUICK = ("Q4_0", "uint4x16 float_pair")
QUANTIZED = [
    pytest.param(name, marks=[pytest.mark.thorough, pytest.mark.slow] * (name not in _QUICK))
    for name, each in blocks.FORMATS.items()
    if each.header_bytes
]


def quantized(name, k, c):
    """Random chunks whose headers have numbers of a usual size, and their values."""
    own, generator = blocks.FORMATS[name], np.random.default_rng([k, c])
    chunks = generator.integers(0, 256, (k * c // 32, own.chunk_bytes), np.uint8)
    numbers = chunks[:, : own.header_bytes].view("f2" if "half" in own.header else "f4")
    numbers[:] = generator.uniform(-1, 1, numbers.shape) / (1 << own.bits)
    if "pair" in own.header:
        numbers[:, 1::2] = generator.uniform(0, 1 << own.bits, numbers[:, 1::2].shape)
    weights = from_blocks(chunks, name, (k, c))
    return weights, np.asarray(weights, np.float64)


@pytest.fixture
def gpu(open_device):
    """The device as a GPU, with its matrices or without."""

    def open_gpu(matrices=False, **changes):
        info = vkconv.device().info
        if matrices and not info.matrix_shapes:
            pytest.skip("the device has no cooperative matrices")
        if info.kind == "cpu":
            changes |= {"architecture": "turing+" if matrices else "unknown", "kind": "discrete"}
        return open_device(guarded=True, **{"cores": 1} | changes)

    return open_gpu


@pytest.mark.parametrize("name", QUANTIZED)
def test_few_rows_and_many_share_one_packing(gpu, debug_log, name):
    gpu()
    (w, exact), bias = quantized(name, 37, 96), normal(37)
    for rows in (2, 45):
        x = normal(rows, 96)
        assert_close(vkconv.linear(x, w, bias), x @ exact.T + bias)
    assert "matvec" in debug_log.text
    assert f" on {name}" in debug_log.text
    assert debug_log.text.count("packed the weights") == 1


@pytest.mark.parametrize("name", QUANTIZED)
def test_matrices_take_them_at_half(gpu, name):
    gpu(matrices=True)
    (w, exact), x = quantized(name, 37, 96), normal(45, 96)
    product = vkconv.compile(lambda x: vkconv.linear(x, w), precision="half")
    assert_close(product(x), x @ exact.T, 2e-3)
    assert "coopmat" in str(product.explain(x))


def test_weights_that_float16_cannot_hold_are_not_rounded(gpu):
    gpu(matrices=True)
    data, scales = np.full((37, 3, 32), 255, np.uint8), np.full((37, 3, 1), 1000, np.float32)
    w = from_blocks(*blocks.packed(data, 8, scales, np.zeros_like(scales)), (37, 96))
    product, x = vkconv.compile(lambda x: vkconv.linear(x, w), precision="half"), normal(45, 96)
    assert_close(product(x), x @ np.full((96, 37), 255e3))


def test_packed_dots_take_float16_weights(gpu, debug_log):
    if not vkconv.device().info.packed_dot:
        pytest.skip("the device has no packed dot products")
    gpu(matrix_shapes=())
    (w, exact), x = quantized("uint4x32 half_pair", 96, 96), normal(64, 96, dtype="f2")
    assert_close(vkconv.linear(x, w), x @ exact.T)
    assert "dot on uint4x32" in debug_log.text


@pytest.mark.slow
@pytest.mark.thorough
def test_every_tile(gpu, monkeypatch):
    device, every, listed = gpu(matrices=True), dequantizing.configs, []
    name, x = "uint4x16 half_pair", normal(1, 64, 5, 7, dtype="f2")
    (w, exact), residual = quantized(name, 100, 64), normal(1, 100, 5, 7, dtype="f2")
    expected = np.einsum("kc,nchw->nkhw", exact, x) + residual

    def next_one(*given):
        listed[:] = listed or [*every(*given)]
        return [listed.pop()]

    monkeypatch.setattr(dequantizing, "configs", next_one)
    for count in itertools.count(1):
        device.plans.clear()
        assert_close(vkconv.conv2d(x, w, residual=residual), expected)
        if not listed:
            assert count >= 5
            break


def test_many_rows_on_the_device_as_it_is(guarded):
    (w, exact), x = quantized("uint4x32 float_scale", 11, 64), normal(53, 64)
    assert_close(vkconv.linear(x, w), x @ exact.T)


def test_a_split_reduction(gpu, debug_log):
    gpu(cores=64)
    (w, exact), x = quantized("uint8x32 float_scale", 20, 1024), normal(9, 1024)
    assert_close(vkconv.linear(x, w), x @ exact.T)
    assert "float_scale split" in debug_log.text


def test_a_product_that_is_cut_along_both_axes_of_the_weights(gpu):
    gpu(max_workgroups=(5, 5, 5), loop_limit=16 * 64, matrix_shapes=())
    (w, exact), x = quantized("Q8_0", 700, 160), normal(2, 160, 3, 5)
    expected = np.einsum("kc,nchw->nkhw", exact, x)
    assert_close(vkconv.conv2d(x, w), expected)


@pytest.mark.parametrize(
    ("card", "name", "rows", "kernel"),
    [
        ("navi31", "uint4x32 half_pair", 512, "coopmat"),
        ("navi21", "uint4x32 half_pair", 512, " dot"),
        ("navi31", "Q4_0", 512, "gemm"),  # float16 cannot hold each of its values.
        ("navi31", "Q4_0", 8, "matvec"),
    ],
)
def test_what_a_card_gets(card, name, rows, kernel):
    x, w = View.dense((rows, 4096), FLOAT16), View.dense((4096, 4096), FLOAT32)
    views = {"x": x, "w": w._replace(constant=True), "y": x}
    lowered = lower(Matmul(linear=True, quantization=name), views, Target(GPUS[card]))
    assert kernel in lowered.kernel
    assert lowered.packed.packing.nbytes == 4096 * 4096 * 5 // 8
    assert not lowered.schedule.workspaces
