"""Bytes on matrix units and packed dot products. lavapipe executes both, and takes neither."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.kernels.test_exact import assert_exact, assert_sums, integers
from tests.support.convolutions import convolutions
from tests.support.values import seeded
from tests.support.vendors import GPUS
from vkconv import reference
from vkconv.kernels.conv import select
from vkconv.kernels.matmul import split_k
from vkconv.kernels.policy import Target
from vkconv.measure import benchmark, exact_checks
from vkconv.measure.suites import Case

pytestmark = pytest.mark.kernels

thorough = pytest.mark.thorough

# The pose that makes `auto` take each unit, and what its configs' names then have.
UNITS = {
    "matrices": ({}, "coopmat "),
    "signed dots": ({"byte_dots": "signed", "disable": ["coopmat"]}, " dot"),
    "mixed dots": ({"byte_dots": "mixed", "disable": ["coopmat"]}, " dot"),
}


@pytest.fixture(params=["matrices", "signed dots", pytest.param("mixed dots", marks=thorough)])
def open_unit(request, open_device, debug_log):
    """Opens a guarded device with the unit. The test has to reach that unit."""
    if not vkconv.device().info.byte_matrix_shapes:
        pytest.skip("the driver has no units for bytes")
    pose, name = UNITS[request.param]
    yield lambda cores=1: open_device(guarded=True, architecture="rdna", cores=cores, **pose)
    assert any(name in record.getMessage() for record in debug_log.get_records("call"))


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(check, id=check.name, marks=[thorough] * (at > 1))
        for at, check in enumerate(exact_checks.CHECKS)
        if not {"depthwise", "first", "groups,"} & {*check.name.split()}
    ],
)
def test_boundaries(open_unit, check):
    open_unit()
    assert check.error() == 0


@thorough
@pytest.mark.slow
def test_random_layers(open_unit):
    open_unit()

    @seeded(8)
    @given(convolutions(), st.sampled_from(["i1", "u1"]), st.sampled_from(["i1", "u1"]))
    def exact(check, x_type, w_type):
        options = {key: value for key, value in check.options.items() if key != "activation"}
        x, w = integers(x_type, *check.x), integers(w_type, *check.w)
        x = np.moveaxis(x, 1, -1) if options["channels_last"] else x
        zeros = integers(x_type), integers(w_type, seed=1)
        assert_exact(x, w, None, "auto", check.transposed, zero_points=zeros, **options)

    exact()


@thorough
@pytest.mark.parametrize(("channels", "cores"), [(2048, 48), (33_100, 1)], ids=["split", "cut"])
def test_each_part_of_a_sum_has_its_own_corrections(open_unit, debug_log, channels, cores):
    open_unit(cores)
    x, w = integers("u1", 1, 3, 4, channels) | 224, integers("u1", 12, channels, 1, 1) | 224
    zeros = 1, integers("u1", 12) >> 4
    assert_exact(x, w, integers("i4", 12), zero_points=zeros, channels_last=True)
    assert (" split " in debug_log.text) == (cores > 1)


@thorough
@pytest.mark.parametrize("packed", [True, False], ids=["packed", "changing"])
def test_the_sums_of_the_weights_in_groups_and_phases(open_unit, packed):
    """Weights that last bring their sums, and others are summed in the main loop."""
    open_unit()
    x, w = integers("u1", 1, 3, 4, 40), integers("i1", 40, 9, 3, 5)
    options = {"stride": (2, 3), "groups": 2, "channels_last": True, "zero_points": (77, None)}
    y = vkconv.conv_transpose2d(x, vkconv.pack(w) if packed else w, dtype="int32", **options)
    assert_sums(y, reference.exact_conv(x, w, transposed=True, **options))


@thorough
def test_odd_and_even_numbers_of_steps(open_unit):
    """With two stages, a turn of the main loop takes two steps."""
    open_unit()
    for channels in (16, 64, 128, 192, 256):
        x, w = integers("u1", 1, 4, 5, channels), integers("u1", 24, channels, 1, 1)
        assert_exact(x, w, zero_points=(7, integers("u1", 24)), channels_last=True)


@thorough
@pytest.mark.parametrize("start", [8, 3])
def test_a_slice_of_channels_that_is_out_of_line(open_unit, start):
    open_unit()
    x, w = integers("u1", 1, 4, 5, 80), integers("i1", 16, 64)
    own = vkconv.asarray(x)[..., start : start + 64]
    y = vkconv.conv2d(own, w[..., None, None], dtype="int32", channels_last=True)
    assert_sums(y, x[..., start : start + 64].astype(int) @ w.T)


@pytest.mark.parametrize("dtype", ["uint8", pytest.param("float16", marks=thorough)])
def test_a_requantized_sum_with_a_residual(open_unit, dtype):
    open_unit()
    x, w, residual = integers("u1", 37, 64), integers("i1", 40, 64), integers("i1", 37, 40)
    bias, scale = integers("i4", 40) >> 16, np.float32(2) ** -np.resize([8, 9], 40).astype("f4")

    @vkconv.compile
    def layer(x, residual):
        sums = vkconv.linear(x, w, bias, dtype="int32", zero_points=(100, None))
        y = sums.astype("float32") * scale + residual.astype("float32")
        return vkconv.clip(vkconv.round(y), 0, 255).astype(dtype)

    y = ((x.astype(int) - 100) @ w.T + bias) * scale + residual
    np.testing.assert_array_equal(layer(x, residual), y.round().clip(0, 255).astype(dtype))
    assert "1 dispatch" in layer.explain(x, residual)


def test_planes_of_bytes_are_turned_for_a_heavy_layer(open_unit):
    open_unit()
    x, w = integers("u1", 1, 32, 3, 4), integers("i1", 128, 32, 3, 3)
    exact = {"padding": 1, "zero_points": (9, None)}
    layer = vkconv.compile(lambda x: vkconv.conv2d(x, w, dtype="int32", **exact))
    assert_sums(layer(x), reference.exact_conv(x, w, **exact))
    assert "layout" in layer.explain(x)


@pytest.mark.parametrize(
    ("gpu", "shader"),
    [
        *((gpu, "coopmat-integer") for gpu in ("navi31", "gfx1201", "ampere", "bmg")),
        *((gpu, "dot-integer") for gpu in ("navi21", "vega20", "dg2", "tgl", "adreno750")),
        ("m1", "gemm"),
    ],
)
def test_each_card_takes_its_fastest_unit(gpu, shader):
    layer = Case("", (8, 128, 56, 56), (128, 128, 3, 3), 1, 1)
    problem = benchmark.problem_of(layer, "int8", channels_last=True)
    config = next(select.select(problem, Target(GPUS[gpu])))
    assert config.schedule(problem, GPUS[gpu]).dispatches[0].shader.stem.startswith(shader)


@pytest.mark.parametrize("gpu", ["navi31", "navi21"])
def test_a_step_of_a_split_stays_within_one_tap(gpu):
    layer = Case("", (1, 128, 28, 28), (128, 128, 3, 3), 1, 1)
    problem = benchmark.problem_of(layer, "int8", channels_last=True)
    splits = split_k.configs(problem, Target(GPUS[gpu]))
    assert {each.splits for each in splits} >= {2, 4}
    assert all(
        128 // each.splits % each.multiply.block_t == 0 for each in splits if each.splits < 8
    )
