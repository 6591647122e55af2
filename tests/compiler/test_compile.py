"""Signatures, the arena and replay."""

import collections
import concurrent.futures
import gc
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.faults import NO_MEMORY
from tests.support.foreign import FOREIGN
from tests.support.values import assert_close, normal, seeded
from vkconv.compiler import arena
from vkconv.compiler.plans import MAX_PLANS
from vkconv.kernels.conv import records
from vkconv.reference import ops as reference_ops
from vkrt import binding, commands

X, W = normal(1, 4, 6, 6), normal(4, 4, 3, 3) / 6


def network(ops, x, depth=5):
    for _ in range(depth):
        x = ops.rms_norm(ops.conv2d(x, W, padding=1))
    return x


def test_it_traces_once_for_each_signature():
    traces = []

    @vkconv.compile
    def scaled(x, by=2):
        traces.append(x.shape)
        return x * by

    for x, by in [
        (X, 2),
        (X + 1, 2),
        (vkconv.asarray(X), 2),
        (X[0], 2),
        (X, 3),
        (X.astype("f2"), 2),
    ]:
        assert_close(scaled(x, by=by), np.asarray(x) * by)
    assert len(traces) == 4


@pytest.mark.parametrize("wrap", FOREIGN)
def test_any_array_is_read_on_each_call(wrap):
    traces, values = [], np.ones(3, np.float32)
    doubled = vkconv.compile(lambda x: traces.append(1) or vkconv.relu(x) * 2)
    assert doubled(x := wrap(values)).numpy().tolist() == [2] * 3
    values += 1
    assert doubled(x).numpy().tolist() == doubled(wrap(values)).numpy().tolist() == [4] * 3
    assert len(traces) == 1


@pytest.mark.parametrize("wrap", FOREIGN)
def test_any_array_of_ids_is_checked_on_each_call(wrap):
    values, experts = np.zeros(1, np.int32), np.arange(1, 3).reshape(2, 1, 1)
    routed = vkconv.compile(lambda ids: vkconv.linear_experts(np.ones((1, 1)), experts, ids))
    ids = wrap(values)
    assert float(routed(ids)) == 1
    values += 1
    assert float(routed(ids)) == 2
    values += 1
    with pytest.raises(ValueError, match="ids must be from 0 to 1, got 2"):
        routed(ids)


@pytest.mark.parametrize("wrap", FOREIGN)
def test_any_array_among_the_results_is_read_again_once_it_has_changed(wrap):
    values = np.ones(1, np.float32)
    function = vkconv.compile(lambda: wrap(values))
    function()
    values += 1
    assert function().numpy().tolist() == [2]


@pytest.mark.parametrize(
    "value", [2, 2.5, np.float32(2), np.int8(2), "a", b"a", np.float16, vkconv.pack(W), object()]
)
def test_what_cannot_change_is_part_of_the_signature(value):
    assert vkconv.compile(lambda given: given is value)(value) is True


def test_the_sign_of_a_numpy_zero_is_part_of_the_signature():
    negative = vkconv.compile(np.signbit)
    assert [negative(np.float32(zero)) for zero in (0.0, -0.0)] == [False, True]


def test_arguments_and_results_may_be_nested():
    Pair = collections.namedtuple("Pair", "sum rest")
    result = vkconv.compile(lambda d: Pair(d["a"] + d["b"][0], [d["a"], None, {"n": 3}, X]))(
        {"a": X, "b": (X,)}
    )
    assert np.array_equal(result.sum, 2 * X)
    assert np.array_equal(result.rest[0], result.rest[3])
    assert result.rest[1:3] == [None, {"n": 3}]


def test_weights_that_are_arguments_are_packed_on_each_call(guarded):
    function = vkconv.compile(lambda x, w: vkconv.relu(vkconv.conv2d(x, vkconv.pack(w))))
    for w in (W, -W):
        assert_close(function(X, w), reference_ops.relu(reference_ops.conv2d(X, w)))


def test_methods_and_nesting(device):
    class Scale:
        def __init__(self, by):
            self.by = by

        @vkconv.compile
        def __call__(self, x):
            return x * self.by

    layers = [Scale(by) for by in (2, 3)]
    assert [float(layer(np.ones(1))) for layer in layers] == [2, 3]
    both = vkconv.compile(lambda x: layers[0](layers[1](x)))
    assert float(both(np.ones(1))) == 6
    assert "mul + mul" in both.explain(np.ones(1))


@pytest.mark.parametrize(
    "read", [lambda x: x.numpy(), np.asarray, float, bool, lambda x: np.exp(x)]
)
def test_reading_a_value_while_tracing(read):
    with pytest.raises(TypeError, match=r"no values while vkconv\.compile traces"):
        vkconv.compile(read)(np.ones(1))
    assert float(vkconv.relu([1])) == 1  # The failed trace has ended.


def test_other_misuses():
    kept = []
    vkconv.compile(kept.append)(X)
    for use in (vkconv.relu, vkconv.compile(vkconv.relu), lambda y: vkconv.compile(y.__add__)(X)):
        with pytest.raises(TypeError, match="kept from that"):
            use(kept[0])
    with pytest.raises(ValueError, match="would change an argument"):
        vkconv.compile(lambda x: vkconv.conv2d(x, W, padding=1, out=x))(X)
    with pytest.raises(TypeError, match="must be hashable"):
        vkconv.compile(lambda x, options: x)(X, {1})


@pytest.mark.kernels
@pytest.mark.parametrize("staging", [False, True])
def test_a_result_stays_valid_after_the_next_call(open_device, hazards, staging):
    open_device(staging=staging)
    function, inputs = vkconv.compile(lambda x: network(vkconv, x)), [X, -X, X * X]
    results = [function(x) for x in inputs]
    del function
    vkconv.asarray(np.full(10000, np.nan))
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, network(reference_ops, x))


def test_a_replay_records_copies_and_builds_nothing_for_its_inner_steps(device, monkeypatch):
    function, x = vkconv.compile(lambda x: network(vkconv, x, 100)), vkconv.asarray(X)
    function(x).numpy()
    before, calls, call = device.stats(), collections.Counter(), binding.call
    monkeypatch.setattr(binding, "call", lambda n, *a: calls.update([n]) or call(n, *a))
    function(x)
    device.synchronize()
    assert device.stats().dispatches - before.dispatches == 200
    assert (calls["vkCmdDispatch"], calls["vkCmdExecuteCommands"]) == (2, 1)
    assert calls["vkCmdCopyBuffer"] == calls["vkCreateComputePipelines"] == 0


def test_the_hazard_checker_sees_into_recordings(device, hazards, monkeypatch):
    monkeypatch.setattr(commands.Encoder, "_barrier", lambda *arguments: None)
    vkconv.compile(lambda x: network(vkconv, x))(X).numpy()
    assert len(hazards.found) > 8
    hazards.found.clear()


def test_a_tiny_budget_cuts_a_recording(open_device, hazards, monkeypatch):
    monkeypatch.setattr(vkconv.DeviceInfo, "work_budget", 5e4)
    device = open_device()
    assert_close(vkconv.compile(lambda x: network(vkconv, x))(X), network(reference_ops, X))
    assert device.stats().submits > 5


def test_threads_and_faults_share_a_plan(device, faults):
    function = vkconv.compile(lambda x: network(vkconv, x))
    y = function(X)
    faults.fail("vkQueueSubmit", NO_MEMORY)
    with pytest.raises(vkconv.OutOfMemoryError):
        y.numpy()
    inputs = [normal(*X.shape, seed=seed) for seed in range(100)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = [y, *pool.map(lambda x: function(x).numpy(), inputs)]
    for x, y in zip([X, *inputs], results, strict=True):
        assert_close(y, network(reference_ops, x))


def test_the_cache_of_plans_is_bounded_and_its_memory_comes_back(open_device, faults):
    device = open_device()
    function, levels = vkconv.compile(lambda x, n: vkconv.softmax(vkconv.softmax(x + 1) + 1)), []
    for n in range(3 * MAX_PLANS):
        function(X, n).numpy()
        levels.append((device.stats().bytes_in_use, faults.handles))
    assert levels[-1] == levels[2 * MAX_PLANS]
    del function
    gc.collect()
    assert device.stats().bytes_in_use == 0


def test_an_arena_past_the_allocation_limit_is_several(open_device, hazards):
    open_device(max_allocation=1024)
    x = normal(200)
    function = vkconv.compile(lambda x: vkconv.sum(vkconv.softmax(x) * vkconv.rms_norm(x)))
    assert function.explain(x).arena_bytes > 1024
    assert_close(function(x), np.sum(reference_ops.softmax(x) * reference_ops.rms_norm(x)))


@seeded(100)
@given(st.lists(st.tuples(st.integers(0, 4096), st.integers(0, 9), st.integers(0, 3))))
def test_values_alive_together_never_overlap(triples):
    items = [arena.Lifetime(size, first, first + n) for size, first, n in triples]
    offsets, total = arena.place(items, 4096)
    assert total >= arena.most_alive(items)
    for i, item in enumerate(items):
        assert offsets[i] % 4096 + item.size <= 4096
    for (i, a), (j, b) in itertools.combinations(enumerate(items), 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert offsets[i] + a.size <= offsets[j] or offsets[j] + b.size <= offsets[i]


def test_tuning_reaches_a_function_that_is_already_planned(device, tmp_path):
    traces = []
    function = vkconv.compile(lambda x: traces.append(1) or vkconv.conv2d(x, W))
    function(X)
    vkconv.tune(function, X, seconds=0.5)
    assert records.Records(tmp_path).path.exists()
    assert_close(function(X), reference_ops.conv2d(X, W))
    assert len(traces) == 3
