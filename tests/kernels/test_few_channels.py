"""Thin layers, small groups and large filters, on a device that chooses as a GPU does."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.values import assert_check, assert_close, normal, seeded
from tests.support.vendors import GPUS
from vkconv import reference
from vkconv.kernels.conv import select, stencil
from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.measure import benchmark, gradient_checks
from vkconv.measure.checks import Check
from vkconv.measure.suites import SUITES, Case

pytestmark = pytest.mark.kernels

CASES = {case.name: case for case in SUITES["nets"]}


@pytest.fixture
def gpu(open_device):
    return open_device(guarded=True, architecture="unknown", kind="integrated", cores=1)


@pytest.mark.parametrize(
    ("name", "dtype", "planar", "channels_last"),
    [
        ("upscaler 64>3 3x3 @256", "float16", "stencil", "thin"),
        ("upscaler 3>64 3x3 @256", "float32", "register", "gemm"),
        ("upscaler 3>64 3x3 @256", "float16", "coopmat", "coopmat"),
        ("upscaler 64>12 3x3 @256", "float16", "coopmat", "coopmat"),
        ("resnext 128>128 3x3 g32 @56", "float32", "stencil", "depthwise"),
        ("replknet 128>128 31x31dw @56", "float32", "stencil", "depthwise"),
        ("mobilenetv2 960>960 3x3dw @7", "float32", "depthwise", "depthwise"),
        ("blur 3>3 31x31dw @512", "float32", "stencil", "stencil"),
        ("sound 4097 taps", "float32", "stencil", "stencil"),
    ],
)
def test_the_kernel_that_a_gpu_takes(name, dtype, planar, channels_last):
    problems = (benchmark.problem_of(CASES[name], dtype, last) for last in (False, True))
    chosen = [next(select.select(problem, Target(GPUS["navi31"]))) for problem in problems]
    assert [config.algorithm for config in chosen] == [planar, channels_last]


@pytest.mark.parametrize(
    ("image", "taps", "dilation"), [((33, 33), (3, 3), 24), ((1000, 1), (31, 1), 1)]
)
def test_a_stencil_is_not_taken_for_inputs_that_it_would_waste(image, taps, dilation):
    padding = (0, *(dilation * (n // 2) for n in taps))
    problem = Problem(
        *(1, 1, 1, (1, *image), (1, *image), 256, (1, *taps)),
        dilation=(1, dilation, dilation),
        before=padding,
        after=padding,
    )
    assert next(select.select(problem, Target(GPUS["navi31"]))).algorithm == "depthwise"


def test_a_stencil_still_fits_when_its_taps_are_cut():
    image, output = (1, 1, 19999 * 100 + 400), (1, 1, 400)
    problem = Problem(1, 1, 1, image, output, filter=(1, 1, 20000), dilation=(1, 1, 100))
    for config in stencil.configs(problem, Target(GPUS["navi31"])):
        parts = config.schedule(problem, GPUS["navi31"]).dispatches
        assert {part.constants["S"] for part in parts} == {10000}


def test_a_stencil_is_cut_between_its_tiles():
    problem = benchmark.problem_of(Case("", (1, 1, 300, 3840), (1, 1, 101, 101), 1, 50))
    small, config = GPUS["skl"], stencil.configs(problem, Target(GPUS["skl"]))[0]
    parts = config.schedule(problem, small).dispatches
    whole = config.grid(phases.subproblems(problem)[0])
    assert len(parts) > 10
    assert sum(math.prod(part.grid) for part in parts) == math.prod(whole)


@pytest.mark.loop_cap
def test_a_stencils_loads_stay_within_the_cap_on_loops(device):
    """The widest stride that a stencil takes gives it the most loads for each product."""
    x, w = np.ones((1, 4090, 16, 120), "f2"), np.ones((1, 4090, 1, 1), "f2")
    assert (vkconv.conv2d(x, w, stride=(1, 9), algorithm="stencil").numpy() == 4090).all()
    with pytest.raises(vkconv.UnsupportedError, match="stride"):
        vkconv.conv2d(x, w, stride=(1, 19), algorithm="stencil")


def test_a_short_reduction_takes_matrix_units():
    problem = benchmark.problem_of(Case("", (1, 30, 64, 64), (64, 30, 1, 1)), "float16", True)
    assert next(select.select(problem, Target(GPUS["navi31"]))).algorithm == "coopmat"


@pytest.mark.parametrize(
    ("card", "dtype", "k"),
    [
        ("navi31", "float32", 3072),
        ("navi31", "float16", 768),
        ("navi31", "float16", 2304),
        ("navi31", "float16", 3072),
        ("phoenix", "float16", 3072),
    ],
)
def test_197_rows_are_not_padded_to_256(card, dtype, k):
    problem = benchmark.problem_of(Case("", (1, 768, 1, 197), (k, 768, 1, 1)), dtype, True)
    config = next(select.select(problem, Target(GPUS[card])))
    block = getattr(config, "multiply", config).block_p
    assert -(-197 // block) * block <= 224


@st.composite
def stencils(draw):
    """Images of several tiles, and filters of several stages."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def pick(*options):
        return options[random.integers(len(options))]

    taps = pick((3, 3), (5, 2), (1, 67), (41, 7), (35, 37), (2, 3, 3), (70,), (3001,))
    rank, is_small = len(taps), np.prod(taps) < 20
    stride, dilation = ([pick(1, 1, 2) if is_small else 1 for _ in taps] for _ in range(2))
    reach = [d * (n - 1) + 1 for d, n in zip(dilation, taps, strict=True)]
    more = (pick(0, 1), pick(2, 18), pick(5, 61, 400 if rank == 1 else 30))[-rank:]
    image = [-(-(r + extra) // 4) * 4 + pick(0, 0, 1) for r, extra in zip(reach, more, strict=True)]
    options = {
        "stride": stride,
        "dilation": dilation,
        "padding": [(pick(0, 1, min(r // 2, 20)), pick(0, min(r // 2, 20))) for r in reach],
        "padding_mode": pick(
            "zeros", "zeros", "zeros", "reflect", "replicate", "circular", "symmetric"
        ),
        "channels_last": pick(False, False, True),
        "groups": (groups := pick(1, 1, 2)),
    }
    c, k = pick(1, 3, 9) if is_small else pick(1, 1, 2), pick(1, 1, 2, 3, 5)
    x, w = (pick(1, 1, 2), groups * c, *image), (groups * k, c, *taps)
    return Check("random", x, w, options, fused=pick(False, True), dtype=pick("f4", "f4", "f2"))


@seeded(4)
@given(check=stencils())
def test_random_stencils(gpu, check):
    assert_check(check, "stencil")


@pytest.mark.parametrize(
    ("x", "w", "options", "config"),
    [
        ((1, 1, 20, 40), (1, 1, 101, 101), {"padding": 50}, "stencil"),
        ((1, 1, 4400), (1, 1, 4097), {}, "stencil"),
        ((1, 6, 30, 76), (3, 6, 3, 3), {"padding": 1}, "stencil"),
        ((2, 5, 11, 72), (3, 72, 3, 3), {"padding": 1, "channels_last": True}, "thin"),
        ((1, 3, 9, 40), (40, 8, 3, 5), {"groups": 5, "channels_last": True}, "depthwise"),
        ((1, 2, 44, 8), (8, 1, 2, 37), {"groups": 8, "channels_last": True}, "depthwise"),
    ],
    ids=str,
)
def test_a_nan_reaches_only_the_windows_that_hold_it(gpu, debug_log, x, w, options, config):
    x = normal(*x)
    x.flat[x.size // 70] = np.nan
    arguments = x, normal(*w), normal(w[0])
    y = getattr(vkconv, f"conv{len(w) - 2}d")(*arguments, **options).numpy()
    expected = reference.conv(*arguments, **options)
    assert np.array_equal(np.isnan(y), np.isnan(expected))
    assert_close(np.nan_to_num(y), np.nan_to_num(expected))
    assert f"runs on {config}" in debug_log.text


def test_small_groups_in_a_transposed_layer(gpu, debug_log):
    options = {"groups": 6, "stride": 2, "padding": 1, "channels_last": True}
    assert_check(Check("", (1, 24, 4, 5), (24, 8, 3, 3), options, transposed=True, fused=True))
    assert "runs on depthwise" in debug_log.text


@pytest.mark.parametrize(("taps", "groups"), [(17, 1), (37, 1), (37, 3)])
def test_filter_rows_of_a_prime_length(guarded, taps, groups):
    """The last step of a row moves left, and must not count its first taps again."""
    options = {"padding": (1, 9), "groups": groups}
    check = Check("", (1, 3, 3, 45), (3, 3 // groups, 2, taps), options)
    assert_check(check, "register" if groups == 1 else "depthwise")
    assert all(each.passed for each in gradient_checks.verdicts(guarded, check, "weight").values())


@pytest.mark.parametrize(("batch", "last"), list(itertools.product((1, 4), (False, True))))
def test_single_pixels_are_a_linear_layer(guarded, debug_log, batch, last):
    x = normal(batch, 1, 1, 40) if last else normal(batch, 40, 1, 1)
    w, bias = normal(10, 40, 1, 1), normal(10)
    for weights in (w, vkconv.pack(w)):
        y = vkconv.conv2d(x, weights, bias, activation="relu", channels_last=last).numpy()
        expected = np.maximum(x.reshape(batch, -1) @ w.reshape(10, -1).T + bias, 0)
        np.testing.assert_allclose(y.reshape(batch, -1), expected, atol=1e-5)
    assert debug_log.text.count("runs on matvec") == 2
