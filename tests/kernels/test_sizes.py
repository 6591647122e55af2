"""Work of any size is divided to fit the device, or else refused."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.convolutions import convolutions
from tests.support.values import assert_check, assert_close, assert_conv, normal, seeded
from tests.support.vendors import GPUS
from vkconv import reference
from vkconv.kernels.conv import im2col, lower, select
from vkconv.kernels.matmul import divide
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT
from vkconv.measure import benchmark
from vkconv.measure.checks import Check
from vkconv.measure.suites import Case

GENERAL = ("gemm", "register", "im2col")


@pytest.mark.parametrize("limit", ["workgroups", "terms", "spans"])
@pytest.mark.parametrize("algorithm", GENERAL)
def test_tiny_limits_divide_a_problem_and_leave_it_right(
    open_device, monkeypatch, algorithm, limit
):
    open_device(guarded=True)
    if limit == "terms":
        monkeypatch.setattr(divide, "MAX_REDUCTION", 20)
    elif limit == "spans":
        monkeypatch.setattr(divide, "SPAN_LIMIT", 4096)
        monkeypatch.setattr(im2col, "SPAN_LIMIT", 4096)
    else:
        grid = divide._for_grid

        def on_a_small_grid(subproblem, shape, info):
            return grid(subproblem, shape, dataclasses.replace(info, max_workgroups=(3, 1, 1)))

        monkeypatch.setattr(divide, "_for_grid", on_a_small_grid)

    @seeded(2)
    @given(convolutions(ranks=[1, 2]))
    def right(check):
        if limit == "spans":  # Otherwise a single window could be refused.
            options = check.options | {"channels_last": False}
            options |= {"padding_mode": "zeros"} if not check.transposed else {}
            check = dataclasses.replace(check, options=options)
        assert_check(check, algorithm)

    right()


@pytest.mark.loop_cap
@pytest.mark.parametrize("algorithm", ["auto", *GENERAL])
@pytest.mark.parametrize(("dtype", "value"), [("float32", 1), ("float16", 0.5)])
def test_a_sum_of_70000_terms_is_whole(device, algorithm, dtype, value):
    x, w = np.ones((1, 70000, 1, 1), dtype), np.full((2, 70000, 1, 1), value, dtype)
    y = vkconv.conv2d(x, w, algorithm=algorithm).numpy()
    assert (y == np.dtype(dtype).type(70000 * value)).all()


@pytest.mark.loop_cap
@pytest.mark.parametrize("algorithm", ["auto", "gemm"])
def test_a_filter_of_70001_taps_is_whole(device, algorithm):
    assert_conv(normal(1, 1, 70003), normal(1, 1, 70001), algorithm=algorithm)


def test_winograd_is_within_tolerance_at_its_most_channels(device):
    assert_conv(normal(1, 2048, 8, 8), normal(8, 2048, 3, 3), padding=1, algorithm="winograd")


@pytest.mark.parametrize("algorithm", ["auto", "gemm", "register", "winograd"])
def test_a_tiny_budget_gives_many_submissions_and_the_same_bits(
    open_device, monkeypatch, algorithm
):
    x, w = normal(2, 16, 40, 40), normal(32, 16, 3, 3)
    open_device()
    whole = assert_conv(x, w, padding=1, algorithm=algorithm).numpy()
    monkeypatch.setattr(vkconv.DeviceInfo, "work_budget", 2e6)
    device = open_device()
    assert np.array_equal(vkconv.conv2d(x, w, padding=1, algorithm=algorithm), whole)
    assert device.stats().submits > 10


@pytest.mark.parametrize("info", GPUS.values(), ids=GPUS)
@pytest.mark.parametrize(
    "case",
    [
        Case("over 32 bits", (1, 256, 4097, 4096), (4, 256, 1, 1)),
        Case("over the watchdog", (1, 256, 1024, 1024), (256, 256, 3, 3), 1, 1),
    ],
    ids=lambda case: case.name,
)
def test_the_plan_of_a_huge_layer_respects_every_limit(info, case):
    problem = benchmark.problem_of(case)
    schedule = lower.schedule(problem, next(select.select(problem, Target(info))), info)
    assert sum(schedule.workspaces.values()) <= min(max(64, 2 * Target(info).cores), 256) << 20
    assert len(schedule.dispatches) > 1
    for dispatch in schedule.dispatches:
        assert dispatch.work <= info.work_budget
        assert all(n <= most for n, most in zip(dispatch.grid, info.max_workgroups, strict=True))
        assert all(s.size <= SPAN_LIMIT for s in {**dispatch.reads, **dispatch.writes}.values())


def assert_bands(y, x, w):
    """The first, middle and last rows of a padded 3×3 conv, and a checksum of all of them."""
    rows = x.shape[2]
    for first in (0, rows // 2, rows - 8):
        low, high = max(first - 1, 0), min(first + 9, rows)
        band = reference.conv(x[:, :, low:high], w, padding=1)[:, :, first - low :][:, :, :8]
        assert_close(y[:, :, first : first + 8], band)
    summed = reference.conv(x, w.sum(0, float, keepdims=True), padding=1)
    assert reference.error(y.sum(1, float, keepdims=True), summed) < 1e-5


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("x", "k"), [((1, 1, 4097, 4097), 1), ((1, 32, 1025, 1024), 4), ((1, 32, 2048, 2048), 32)]
)
def test_a_large_image_is_right_and_needs_little_more_memory(open_device, x, k):
    device = open_device()
    x, w = normal(*x), normal(k, x[1], 3, 3)
    y = vkconv.conv2d(x, w, padding=1).numpy()
    assert device.stats().peak_bytes <= x.nbytes + y.nbytes + (64 << 20)
    assert_bands(y, x, w)


def test_a_result_past_the_allocation_limit_is_refused_and_the_device_lives(open_device):
    open_device(max_allocation=1 << 20)
    with pytest.raises(vkconv.OutOfMemoryError, match=r"4,194,304 bytes .* allows 1,048,576"):
        vkconv.conv2d(normal(1, 1, 256, 256), normal(16, 1, 1, 1))
    assert_conv(normal(1, 2, 5, 5), normal(3, 2, 3, 3))


@given(st.sampled_from([(0, 2, 5, 5), (1, 0, 5, 5)]), st.sampled_from([0, 3]))
def test_empty_tensors(shape, k):
    y = vkconv.conv2d(np.zeros(shape), np.zeros((k, shape[1], 3, 3)), np.arange(k))
    assert y.shape == (shape[0], k, 3, 3)
    assert (y.numpy() == np.arange(k)[:, None, None]).all()


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_cut_float16_sum_keeps_its_epilogue(guarded, monkeypatch, channels_last):
    monkeypatch.setattr(divide, "MAX_REDUCTION", 20)
    options = {"groups": 2, "activation": "relu", "channels_last": channels_last}
    check = Check("", (2, 10, 5, 6), (6, 5, 3, 3), options, fused=True, dtype="float16")
    assert_check(check)
