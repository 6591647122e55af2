"""What GPUs will execute, on lavapipe, with subgroups, matrices and dot products emulated.

tests/machine_code has navi31's configs, and each unit that navi31 has at 32 and at 64 lanes.
"""

import dataclasses
import functools
import itertools

import pytest
from hypothesis import given

from perf.cards import CARDS
from tests.support import emulation
from tests.support.convolutions import convolutions
from tests.support.values import assert_close, assert_conv, normal, seeded
from tests.support.vendors import GPUS
from vkconv.kernels.conv import records, select
from vkconv.kernels.policy import Target
from vkconv.measure import benchmark, checks, config_checks, exact_checks
from vkconv.measure.gradient_checks import Gradients
from vkconv.measure.suites import SUITES, Case

pytestmark = pytest.mark.emulated

# A card, what is changed about it, the algorithm, and what the config's name must then have.
UNITS = {
    "16x8x16": ("ampere", {"matrix_shapes": ((16, 8, 16),)}, "coopmat", "/16x8x16"),
    "16x8x8": ("turing", {"matrix_shapes": ((16, 8, 8),)}, "coopmat", "/16x8x8"),
    "8x8x16": ("dg2", {}, "coopmat", "/8x8x16"),
    "8x16x16": ("bmg", {}, "coopmat", "/8x16x16"),
    "64x16x16 on 128 lanes": ("adreno750", {"matrix_shapes": ((64, 16, 16),)}, "coopmat", "/64x16"),
    "shuffles on 128 lanes": ("adreno750", {"architecture": "pre-turing"}, "gemm", " shuffle"),
}
_FUSED = checks.Check(
    "fused",
    (2, 40, 7, 9),
    (120, 40, 3, 3),
    {"padding": 1, "activation": "relu"},
    fused=True,
    dtype="float16",
)


def _identity(check):
    """Winograd's limit on its workspace, and a gradient's splits, are no part of any shader."""
    no_shader = {name: 1 for name in ("workspace", "fill") if hasattr(check.config, name)}
    config, problem = dataclasses.replace(check.config, **no_shader), check.problem
    return config, problem.x_channels_last, problem.x_size


@functools.cache
def _choices():
    """For each card, the configs that it gets for the nets suite, less those of earlier cards."""
    seen, found = set(), {}
    for card, info in CARDS.items():
        target, chosen = Target(info), set()
        for case, form in itertools.product(SUITES["nets"], config_checks.FORMS):
            trained = case.name.startswith("resnet50 n32") and card in ("navi21", "ampere")
            for gradient in (None, "weight") if trained and form[0] != "int8" else (None,):
                problem = benchmark.problem_of(case, *form, gradient)
                config = next(select.select(problem, target))
                chosen.add(_identity(config_checks.ConfigCheck(problem, config)))
        checked = {_identity(check): check for check in config_checks.listing(target)}
        found[card] = [checked[each] for each in sorted(chosen - seen, key=str)]
        assert chosen
        seen |= chosen
    return found


def _failures(device, card, exact=False):
    own = [check for check in _choices()[card] if check.problem.is_exact == exact]
    verdicts = ((check.name, check.run(device)) for check in own)
    return ((name, verdict) for name, verdict in verdicts if not verdict.passed)


@pytest.mark.parametrize(
    "card",
    [
        pytest.param(card, marks=[pytest.mark.thorough] * (card != "ampere"))
        for card in CARDS
        if card != "navi31"
    ],
)
@pytest.mark.parametrize(
    "exact", [False, pytest.param(True, marks=pytest.mark.thorough)], ids=["floats", "bytes"]
)
def test_every_config_that_a_card_gets(emulate, card, exact):
    assert dict(_failures(emulate(CARDS[card]), card, exact)) == {}


def run_check(check, algorithm):
    arrays, expected = check.operands()
    assert_close(check.run(arrays, algorithm=algorithm), expected)


@pytest.mark.parametrize("unit", UNITS)
def test_each_unit_on_random_problems(emulate, debug_log, unit):
    card, changes, algorithm, name = UNITS[unit]
    emulate(GPUS[card], cores=1, **changes)
    for last in (False, True):
        options = _FUSED.options | {"channels_last": last}
        run_check(dataclasses.replace(_FUSED, options=options), algorithm)
    assert debug_log.text.count(name) >= 2

    @seeded(2)
    @given(convolutions())
    def right(check):
        run_check(dataclasses.replace(check, dtype="float16"), algorithm)

    right()


@pytest.mark.parametrize("unit", [unit for unit in UNITS if "shuffles" not in unit])
def test_each_unit_on_weight_gradients(emulate, debug_log, unit):
    card, changes, algorithm, name = UNITS[unit]
    emulate(GPUS[card], cores=1, **changes)
    for last, c in ((False, 13), (True, 40)):
        options = {"padding": 1, "channels_last": last}
        check = checks.Check("", (2, c, 7, 9), (56, c, 3, 3), options, dtype="float16")
        own = Gradients(check)
        assert_close(own.run("weight", algorithm=algorithm), own.expected["weight"])
    assert debug_log.text.count(name) >= 2


@pytest.mark.parametrize("card", ["bmg", pytest.param("dg2", marks=pytest.mark.thorough)])
def test_intels_matrices_of_bytes(emulate, card):
    emulate(GPUS[card], cores=1)
    assert [check.error("coopmat") for check in exact_checks.CHECKS[:2]] == [0, 0]


@pytest.mark.parametrize("card", ["ampere", "navi21"])
@pytest.mark.parametrize(("x_scale", "w_scale"), [(1.5e4, 1e-6), (1e-3, 1e3)])
def test_float16_winograd_at_the_ends_of_the_range(emulate, debug_log, card, x_scale, w_scale):
    device = emulate(GPUS[card])
    problem = benchmark.problem_of(Case("", (1, 32, 9, 8), (24, 32, 3, 3), 1, 1), "float16")
    configs = select.select(problem, Target(device.info), "winograd")
    config = next(each for each in configs if each.rounds)
    records.in_folder(device.cache_dir).put(
        device.info, problem._replace(precision="half"), str(config), 0
    )
    x = (x_scale * normal(1, 32, 9, 8).clip(-4, 4)).astype("f2")
    assert_conv(x, (w_scale * normal(24, 32, 3, 3)).astype("f2"), padding=1, algorithm="winograd")
    assert str(config) in debug_log.text


@pytest.mark.parametrize("card", ["ampere", "navi21"])
def test_auto_keeps_float16_within_its_bound_on_inputs_far_from_zero(emulate, card):
    """An edge filter takes the mean away, and leaves what a rounded transform has lost."""
    emulate(GPUS[card], cores=1)
    w = normal(128, 256, 3, 3)
    w -= w.mean((2, 3), keepdims=True)
    assert_conv((100 + normal(1, 256, 16, 16)).astype("f2"), w.astype("f2"))


@pytest.mark.parametrize(
    ("card", "bug"),
    [
        ("pascal", ("matmul/gemm.comp", "t % SHUFFLE_LANES)", "(t + 8) % SHUFFLE_LANES)")),
        ("navi31", ("lib/multiply_matrices.glsl", "quad_place(n * MATRIX_N,", "quad_place(n * 8,")),
    ],
    ids=["in a shuffle", "in a matrix offset"],
)
def test_a_seeded_bug_fails_a_cards_configs(emulate, emulated_shaders, tmp_path, card, bug):
    """Neither bug shows on lavapipe's own subgroups of 8 and matrices of 8×8×8."""
    shaders = emulation.edited(tmp_path, bug, source=emulated_shaders)
    assert next(_failures(emulate(CARDS[card], shaders), card), None)
