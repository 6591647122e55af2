"""Kernel choice for every family of GPUs, with no device."""

import dataclasses
import itertools

import pytest

import vkconv
from tests.support.vendors import GPUS
from vkconv.core.settings import Switches
from vkconv.kernels.conv import lower, select, winograd
from vkconv.kernels.policy import POLICIES, Target
from vkconv.measure import benchmark, config_checks, suites
from vkconv.measure.suites import Case
from vkrt.chips import architecture

LARGE = suites.SUITES["ggml"][0]
LAVAPIPE = vkconv.DeviceInfo(
    kind="cpu",
    architecture="lavapipe",
    cores=2,
    subgroup_size=8,
    subgroup_range=(8, 8),
    max_subgroups=32,
)


def choice(gpu, case, algorithm="auto", dtype="float32", disable=(), force=(), **changes):
    problem = benchmark.problem_of(case, dtype)._replace(**changes)
    target = Target(GPUS[gpu], Switches(frozenset(disable), frozenset(force)))
    return next(select.select(problem, target, algorithm))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("nvidia", "discrete", (32, 32), False), "pre-turing"),
        (("nvidia", "discrete", (32, 32), True), "turing+"),
        (("amd", "discrete", (64, 64), False), "gcn"),
        (("amd", "integrated", (32, 64), True), "rdna"),
        (("arm", "integrated", (16, 16), False), "mali"),
        (("broadcom", "integrated", (16, 16), False), "videocore"),
        (("google", "cpu", (4, 4), False), "cpu"),
        (("unknown", "other", (1, 1), False), "unknown"),
    ],
)
def test_families_are_told_apart_and_have_a_row(arguments, expected):
    assert architecture(*arguments) == expected
    assert expected in POLICIES


@pytest.mark.parametrize("info", GPUS.values(), ids=GPUS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_every_choice_fits_the_device(info, dtype):
    for case in suites.SUITES["core"] + suites.SUITES["nets"][::5]:
        problem = benchmark.problem_of(case, dtype)
        config = next(select.select(problem, Target(info)))
        for dispatch in lower.schedule(problem, config, info).dispatches:
            assert dispatch.invocations <= info.max_invocations
            if dispatch.subgroup_size:
                assert info.can_pin(dispatch.subgroup_size, dispatch.invocations)
        multiply = getattr(config, "multiply", config)
        if multiply.algorithm == "gemm":
            assert multiply.shared_bytes(problem) <= info.max_shared_memory


@pytest.mark.parametrize(
    "gpu", [pytest.param(name, marks=[pytest.mark.slow] * (name != "navi31")) for name in GPUS]
)
def test_check_covers_every_choice(gpu):
    target = Target(GPUS[gpu])
    checked = {check.name for check in config_checks.listing(target)}
    layers = itertools.chain(*suites.SUITES.values())
    for case, form in zip(layers, itertools.cycle(config_checks.FORMS)):
        problem = benchmark.problem_of(case, *form)
        chosen = config_checks.ConfigCheck(problem, next(select.select(problem, target)))
        assert chosen.name in checked


def test_tiles_follow_the_problem():
    assert str(choice("ampere-82", LARGE)).startswith("gemm 128x128x16")
    assert choice("ampere-82", Case("", (64, 64, 56, 56), (8, 64, 1, 1))).block_k == 8
    assert choice("mali", LARGE).algorithm == choice("videocore", LARGE).algorithm == "register"
    assert (
        choice("navi31", Case("", (1, 96, 7, 7), (96, 1, 3, 3), 1, 1, 96)).algorithm == "depthwise"
    )
    assert choice("navi31", Case("", (1, 128, 256, 256), (3, 128, 3, 3))).algorithm == "stencil"


def takes_winograd(info, case, dtype="float32", precision="fast", gradient=None):
    problem = benchmark.problem_of(case, dtype, gradient=gradient, precision=precision)
    return next(select.select(problem, Target(info))).algorithm == "winograd"


def layer(c, k, side):
    return Case("", (1, c, side, side), (k, c, 3, 3), 1, 1)


@pytest.mark.parametrize("info", [LAVAPIPE, *GPUS.values()], ids=["lavapipe", *GPUS])
def test_full_precision_never_takes_winograd(info):
    for dtype, gradient in itertools.product(("float32", "float16"), (None, "input")):
        assert not takes_winograd(info, layer(512, 512, 64), dtype, "full", gradient)
    problem = benchmark.problem_of(layer(512, 512, 64))
    searched = itertools.chain(*select.search_space(problem, Target(info)))
    assert "winograd" not in {config.algorithm for config in searched}


def test_lavapipe_takes_winograd_while_the_image_fits_the_cache():
    core = {case.name for case in suites.SUITES["core"] if takes_winograd(LAVAPIPE, case)}
    assert core == {"mid", "deep", "res3x3"}
    assert takes_winograd(LAVAPIPE, layer(512, 512, 7))
    assert not takes_winograd(LAVAPIPE, layer(32, 64, 1536))


def test_lavapipes_tiles_fit_the_processors_vector_registers():
    problem = benchmark.problem_of(layer(64, 64, 56))
    for generation, fits_16 in (("avx2", True), ("cpu", False)):
        target = Target(dataclasses.replace(LAVAPIPE, generation=generation))
        config = next(select.select(problem, target))
        assert (config.thread_k * config.thread_p <= 14) == fits_16


def test_winograd_has_to_pay_for_its_traffic_at_the_cards_own_price():
    for c, k, side in itertools.product((64, 192), (32, 64), (48, 128, 1080)):
        assert not takes_winograd(GPUS["navi31"], layer(c, k, side))
    assert takes_winograd(GPUS["vega20"], layer(64, 64, 256))
    assert takes_winograd(GPUS["navi31"], layer(512, 512, 64))
    assert takes_winograd(GPUS["navi31"], layer(512, 512, 64), gradient="input")


def test_only_auto_splits_a_reduction():
    few_tiles = Case("", (1, 2048, 7, 7), (512, 2048, 1, 1))
    assert choice("ampere-82", few_tiles).algorithm == "split"
    assert choice("ampere-82", few_tiles, "gemm").algorithm == "gemm"


def test_collectives_go_where_they_help():
    assert {name for name in GPUS if choice(name, LARGE, "gemm").collectives} == {
        "pascal",
        "polaris10",
        "vega20",
    }
    assert choice("navi31", LARGE, force=["collectives"]).collectives
    assert not choice("vega20", LARGE, disable=["collectives"]).collectives
    assert not choice("moltenvk", LARGE, force=["collectives"]).collectives  # It cannot pin.


def test_matrix_units_need_float16_or_leave_to_round():
    assert choice("ampere-82", LARGE).algorithm == "gemm"
    assert choice("ampere-82", LARGE, precision="half").algorithm == "coopmat"
    assert choice("ampere-82", LARGE, dtype="float16").algorithm == "coopmat"
    assert choice("ampere-82", LARGE, "im2col", "float16").multiply.algorithm == "coopmat"
    assert choice("ampere-82", LARGE, dtype="float16", disable=["coopmat"]).algorithm == "gemm"
    assert choice("vega20", LARGE, dtype="float16").algorithm == "gemm"


def test_winograd_rounds_only_small_tiles_and_only_if_asked():
    wide = Case("", (1, 512, 64, 64), (512, 512, 3, 3), 1, 1)
    rounding = "winograd 2x2 + coopmat"
    assert str(choice("ampere", wide, precision="half")).startswith(rounding)
    assert str(choice("ampere", wide, "winograd", "float16")).startswith(rounding)
    problem, target = benchmark.problem_of(wide, "float16"), Target(GPUS["navi31"])
    for precision, expected in (
        ("half", {(4, False), (2, False), (2, True)}),
        ("fast", {(4, False), (2, False)}),
    ):
        found = winograd.configs(problem._replace(precision=precision), target)
        assert {(config.side, config.rounds) for config in found} == expected


def test_winograds_workspace_grows_with_the_gpu():
    large = Case("", (8, 256, 256, 256), (256, 256, 3, 3), 1, 1)
    workspaces = [choice(gpu, large, "winograd").workspace >> 20 for gpu in ("vangogh", "navi31")]
    assert workspaces == [64, 192]


def test_packed_dot_products_serve_float16_where_they_are_listed():
    def with_dots(**options):
        return {name for name in GPUS if "dot" in str(choice(name, LARGE, "gemm", **options))}

    listing = {name for name, info in GPUS.items() if info.packed_dot}
    assert with_dots(dtype="float16") == with_dots(precision="half") == listing > {"navi21"}
    assert not with_dots()


@pytest.mark.parametrize(
    ("gpu", "algorithm", "reason"),
    [
        ("vega20", "coopmat", "no usable cooperative matrices"),
        ("ampere", "coopmat", 'precision="half"'),
        ("vega20", "winograd", "3×3"),
        ("vega20", "depthwise", "one input channel"),
    ],
)
def test_an_algorithm_that_cannot_run_says_why(gpu, algorithm, reason):
    with pytest.raises(vkconv.UnsupportedError, match=reason):
        choice(gpu, LARGE, algorithm)
