"""Norms, softmax and reductions as GPUs run them: in teams that shuffle."""

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal
from tests.support.vendors import GPUS
from vkconv.compiler.apply import apply
from vkconv.ir.reduce import Softmax
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.teams import Teams
from vkconv.reference import ops as reference_ops

ROW_OPS = {
    "short rows": (lambda ops, x: ops.layer_norm(x, 60), (37, 60)),
    "long rows": (lambda ops, x: ops.rms_norm(x), (3, 4100)),
    "groups": (lambda ops, x: ops.group_norm(x, 2), (1, 6, 19, 23)),
    "softmax": (lambda ops, x: ops.softmax(x), (5, 1028)),
    "softmax across": (lambda ops, x: ops.softmax(x, 1), (2, 70, 12)),
    "sum across": (lambda ops, x: ops.sum(x, 0), (600, 7)),
    "max": (lambda ops, x: ops.max(x, 1), (9, 300)),
    "max of odd rows": (lambda ops, x: ops.max(x, 1), (9, 301)),
    "mean across, in runs": (lambda ops, x: ops.mean(x, 1), (2, 2500, 36)),
    "sum in segments": (lambda ops, x: ops.sum(x + 1, 1), (2, 40004)),
}


@pytest.fixture
def as_gpu(open_device):
    def open_one(**options):
        return open_device(guarded=True, architecture="unknown", kind="discrete", **options)

    return open_one


@pytest.mark.subgroups
@pytest.mark.parametrize("name", ROW_OPS)
def test_shuffles_give_the_bits_of_shared_memory(as_gpu, debug_log, name):
    definition, shape = ROW_OPS[name]
    if not Teams.of(Target(as_gpu().info), 1, 4096).lanes:
        pytest.skip("this driver cannot pin its subgroup size")
    x = normal(*shape)
    shuffled = definition(vkconv, vkconv.asarray(x))
    assert "-shuffle" in debug_log.text
    assert_close(shuffled, definition(reference_ops, x.astype(float)))

    debug_log.clear()
    as_gpu(disable=["collectives"])
    assert np.array_equal(definition(vkconv, vkconv.asarray(x)), shuffled)
    assert "-shuffle" not in debug_log.text


@pytest.mark.emulated
@pytest.mark.parametrize("lanes", [64, 128])
def test_wide_subgroups_as_an_adreno_chooses(emulate, debug_log, lanes):
    pinned = {"subgroup_range": (128, 128)} if lanes == 128 else {}
    emulate(GPUS["adreno750"], **pinned)
    for definition, shape in ROW_OPS.values():
        x = normal(*shape)
        y = definition(vkconv, vkconv.asarray(x))
        assert_close(y, definition(reference_ops, x.astype(float)))
    assert debug_log.text.count(f"'EMULATED_LANES': {lanes}") >= len(ROW_OPS)


@pytest.mark.parametrize("name", ROW_OPS)
def test_float16_cut_into_many_dispatches(as_gpu, monkeypatch, name):
    definition, shape = ROW_OPS[name]
    monkeypatch.setattr(vkconv.DeviceInfo, "work_budget", 1)
    as_gpu()
    x = normal(*shape, dtype=np.float16)
    assert_close(definition(vkconv, vkconv.asarray(x)), definition(reference_ops, x.astype(float)))


@pytest.mark.parametrize(("shape", "axis"), [((3, 44), 1), ((3, 45), 1), ((11, 8), 0)])
def test_a_batch_past_the_end_counts_no_top_twice(as_gpu, shape, axis):
    as_gpu()
    y = apply("log_softmax", Softmax(axis, logarithm=True), {"x": vkconv.asarray(np.zeros(shape))})
    assert_close(y, np.full(shape, -np.log(shape[axis])))


def test_a_kept_sum_is_read_back_by_the_member_that_wrote_it(as_gpu):
    def definition(ops, a, b):
        return (total := a + b), ops.layer_norm(total, 1100)

    as_gpu()
    a, b = (normal(3, 1100, seed=seed) for seed in (1, 2))
    results = vkconv.compile(definition)(vkconv, a, b)
    for pair in zip(results, definition(reference_ops, a.astype(float), b), strict=True):
        assert_close(*pair)


@pytest.mark.subgroups
def test_a_nan_or_an_infinity_reaches_its_own_row_from_any_member(as_gpu):
    as_gpu()
    x = np.zeros((3, 256, 256), np.float32)
    x[0, *np.diag_indices(256)], x[2, *np.diag_indices(256)] = np.nan, np.inf
    for name in ("max", "sum"):
        for axis in (1, 2):
            expected = getattr(np, name)(x, axis)
            assert np.array_equal(getattr(vkconv, name)(x, axis), expected, equal_nan=True)
    assert np.isnan(vkconv.softmax(x)).all((1, 2)).tolist() == [True, False, True]


@pytest.mark.parametrize("name", GPUS)
def test_teams_shuffle_just_where_subgroups_can_be_pinned(name):
    info = GPUS[name]
    teams = Teams.of(Target(info), 64, 4096)
    assert teams.invocations <= info.max_invocations
    assert bool(teams.lanes) == (name not in ("moltenvk", "minimal"))
