"""Every algorithm against the float64 reference, with each dispatch held to its spans."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.convolutions import by_onnxruntime, convolutions
from tests.support.values import assert_check, assert_close, assert_conv, normal, seeded
from vkconv import reference
from vkconv.core.settings import Switches
from vkconv.kernels import policy
from vkconv.kernels.conv import select
from vkconv.kernels.matmul import gemm, split_k
from vkconv.kernels.policy import Target
from vkconv.measure import benchmark, checks
from vkconv.measure.suites import Case
from vkconv.measure.trial import ConfigPlan, Trial

pytestmark = pytest.mark.kernels

_AT_EVERY_SIZE = ("sizes just past a tile", "float16 NHWC", "depthwise, multiplied")


def _boundaries():
    for check in checks.CHECKS:
        marks = [pytest.mark.subgroups] * (check.name in _AT_EVERY_SIZE)
        yield pytest.param(check, id=check.name, marks=marks)


def run_config(device, problem, config):
    trial = Trial(device, problem)
    planned = ConfigPlan(device, trial.problem, config)
    assert trial.check(planned)[0] <= trial.tolerance(planned), config


@pytest.mark.parametrize("check", list(_boundaries()))
def test_boundaries(guarded, check):
    found = checks.verdicts(guarded, check)
    assert found.keys() >= {"auto", "gemm", "register", "im2col"}
    assert {algorithm: v for algorithm, v in found.items() if not v.passed} == {}


@pytest.mark.subgroups
@pytest.mark.parametrize("algorithm", select.KERNELS)
@seeded(3)
@given(data=st.data())
def test_random_problems(guarded, algorithm, data):
    if algorithm == "coopmat" and not guarded.info.matrix_shapes:
        pytest.skip("this driver has no cooperative matrices; Mesa 26 does")
    kind = algorithm if algorithm in ("depthwise", "winograd", "thin", "fft") else "any"
    check = data.draw(convolutions(kind=kind))
    if algorithm == "coopmat":
        check = dataclasses.replace(check, dtype="float16")
    assert_check(check, algorithm)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_each_op_matches_onnxruntime(guarded, rank, transposed):
    @seeded(2)
    @given(convolutions([rank], [transposed], "plain"))
    def matches(check):
        arrays = check.operands()[0]
        assert_close(check.run(arrays), by_onnxruntime(check, arrays))

    matches()


@pytest.mark.subgroups
@pytest.mark.parametrize("switch", ["force", "disable"])
def test_collectives(open_device, debug_log, switch):
    device = open_device(guarded=True, **{switch: ["collectives"]})
    assert_conv(normal(1, 17, 9, 9), normal(33, 17, 3, 3), padding=1, algorithm="gemm")
    size = device.info.subgroup_size
    wanted = switch == "force" and device.info.can_pin(size, 64)
    assert ("building gemm-shuffle" in debug_log.text) == wanted

    @seeded(2)
    @given(convolutions(transposed=[False]))
    def right(check):
        assert_check(check, "gemm")

    right()


@pytest.mark.parametrize("tile", policy.ALL_TILES, ids=str)
def test_each_tile_on_this_driver(open_device, tile):
    """test_emulated.py has the very configs that GPUs get."""
    device = open_device(guarded=True, architecture="pre-turing", kind="discrete")
    problem = benchmark.problem_of(Case("", (2, 5, 9, 9), (133, 5, 3, 3), 1, 1))
    configs = gemm.configs(problem, Target(device.info))
    fitting = [c for c in configs if (c.block_k, c.block_p, c.block_t) == tile[:3]]
    if not fitting:
        pytest.skip("this driver's workgroups are too small for it; lavapipe's are not")
    run_config(device, problem, fitting[0])


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_gpu_forms_of_the_composite_kernels(open_device, channels_last):
    device = open_device(guarded=True, architecture="unknown", kind="integrated")
    target = Target(device.info, Switches())
    dense = benchmark.problem_of(
        Case("", (1, 32, 7, 6), (12, 32, 3, 3), 1, 1), "float32", channels_last
    )
    run_config(device, dense, split_k.configs(dense, target)[0])
    for side in (2, 4):
        configs = select.KERNELS["winograd"].configs(dense, target)
        run_config(device, dense, next(config for config in configs if config.side == side))


@pytest.mark.parametrize(
    ("channels", "multiplier", "channels_last"),
    [(20, 1, True), (7, 1, True), (4, 3, True), (55, 1, False)],
)
def test_a_gpus_depthwise_spreads_channels_over_lanes(
    open_device, debug_log, channels, multiplier, channels_last
):
    open_device(guarded=True, architecture="unknown", kind="integrated", cores=1)
    x = normal(2, 3, 10, channels) if channels_last else normal(1, channels, 3, 5)
    groups = x.shape[3 if channels_last else 1]
    w, bias = normal(groups * multiplier, 1, 3, 3), normal(groups * multiplier)
    assert_conv(x, w, bias, groups=groups, padding=1, channels_last=channels_last)
    assert " lanes" in debug_log.text


def test_a_split_reduction_keeps_its_epilogue(open_device, debug_log):
    open_device(guarded=True, architecture="unknown", kind="discrete", cores=80)
    x, w = normal(1, 1024, 2, 2), normal(16, 1024, 2, 2)
    assert_conv(x, w, normal(16), residual=normal(1, 16, 1, 1), activation="relu")
    assert " split " in debug_log.text


@pytest.mark.parametrize("algorithm", ["gemm", "register", "im2col"])
def test_a_nan_reaches_only_the_windows_that_hold_it(guarded, algorithm):
    x, w = normal(1, 17, 9, 9), normal(33, 17, 3, 3)
    x[0, 16, 0, 8], x[0, 0, 5, 0] = np.nan, np.inf
    y = vkconv.conv2d(x, w, padding=1, algorithm=algorithm).numpy()
    with np.errstate(invalid="ignore"):
        assert np.array_equal(np.isfinite(y), np.isfinite(reference.conv(x, w, padding=1)))


def test_winograd_keeps_a_nan_within_the_tiles_that_read_it(guarded):
    x = normal(1, 17, 16, 16)
    x[0, 3, 6, 6] = np.nan
    y = vkconv.conv2d(x, normal(33, 17, 3, 3), algorithm="winograd").numpy()
    assert np.isnan(y[:, :, 4:7, 4:7]).all()
    y[:, :, 4:8, 4:8] = 0
    assert np.isfinite(y).all()


def test_mixed_types_give_the_type_of_x(guarded):
    x, w = normal(1, 5, 6, 6), normal(7, 5, 3, 3, dtype=np.float16)
    assert assert_conv(x, w, normal(7, dtype=np.float16)).dtype == np.float32
    assert assert_conv(x.astype("f2"), w.astype("f4"), normal(7)).dtype == np.float16


def test_float16_without_16_bit_stores(open_device):
    open_device(guarded=True, float16=False, matrix_shapes=())
    assert_conv(normal(1, 3, 5, 5, dtype="f2"), normal(3, 3, 3, 3, dtype="f2"))
