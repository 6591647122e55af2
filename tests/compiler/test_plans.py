"""What plans cost, what they share, and what is refused before it is planned."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vkconv
import vkconv.onnx
from perf import backbones, networks
from perf.networks import Builder
from tests.compiler.test_fusion import dispatches
from tests.support.graphs import compiled
from tests.support.values import assert_close, normal
from vkconv import reference
from vkconv.compiler import plan, running
from vkconv.compiler.calls import FunctionCall, Settings
from vkconv.compiler.plans import Plans
from vkconv.core.cache import Cache
from vkconv.reference import ops as reference_ops


@pytest.mark.parametrize("starts_with_a_conv", [False, True])
def test_a_dense_block_takes_the_dispatches_of_its_convolutions(guarded, starts_with_a_conv):
    filters = [normal(8, c, 3, 3) / 12 for c in (8, 16, 24)]
    first, last = normal(8, 8, 1, 1) / 3, normal(4, 20, 1, 1) / 4

    def block(ops, x):
        parts = [ops.conv2d(x, first) if starts_with_a_conv else x]
        for w in filters:
            padded = ops.pad(ops.concat(parts, 1), ((0, 0), (0, 0), (1, 1), (1, 1)))
            parts.append(ops.leaky_relu(ops.conv2d(padded, w), 0.2))
        return ops.conv2d(ops.concat(parts, 1)[:, 12:], last)

    function, x = vkconv.compile(block), normal(1, 8, 6, 5)
    assert dispatches(lambda: function(vkconv, x)) == 4 + starts_with_a_conv
    assert_close(function(vkconv, x), block(reference_ops, x.astype(float)))


@pytest.mark.parametrize("make", [lambda a: a, lambda a: a.reshape(-1), lambda a: a[:]])
def test_a_result_keeps_its_values_when_the_argument_is_written(make):
    a = vkconv.asarray(np.ones((1, 3)))
    result = vkconv.compile(make)(a)
    vkconv.conv1d(np.full((1, 3), 9), [[[1]]], out=a)
    assert result.numpy().ravel().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "huge",
    [
        lambda b: b.Expand("x", [10**7, 10**7]),
        lambda b: b.ReduceSum(b.Expand("x", [10**7, 10**7])),
        lambda b: b.Resize("x", "", "", [10**7, 10**7]),
        lambda b: b.Pad("x", [0, 0, 10**7, 10**7]),
        lambda b: b.Tile("x", [10**7, 10**7]),
    ],
)
def test_work_that_cannot_fit_is_refused_before_it_is_planned(monkeypatch, huge):
    b = Builder()
    session = vkconv.onnx.InferenceSession(b.model({"x": [1, 1]}, huge(b)))
    monkeypatch.setattr(plan, "lower", None)
    with pytest.raises(vkconv.OutOfMemoryError, match=r"400,000,\d{3},\d{3},\d{3} bytes"):
        session.run(None, {"x": [[1]]})


def test_the_passes_take_steps_in_proportion_to_the_nodes():
    def calls(length):
        def chain(x):
            for _ in range(length):
                x = vkconv.rms_norm(vkconv.concat([x + 1, x])[:4] + x).reshape(8, 4).reshape(4, 8)
            return x

        counted = []
        sys.setprofile(lambda *event: counted.append(None))
        try:
            compiled(chain, (4, 8))
        finally:
            sys.setprofile(None)
        return len(counted)

    assert calls(300) <= 10.5 * calls(30)


def test_a_known_shape_does_not_wait_for_the_planning_of_another():
    tracing, finish = threading.Event(), threading.Event()

    @vkconv.compile
    def doubled(x):
        if len(x) == 2:
            tracing.set()
            assert finish.wait(60)
        return x * 2

    doubled(np.ones(1))
    planner = threading.Thread(target=doubled, args=[np.ones(2)])
    planner.start()
    assert tracing.wait(60)
    assert float(doubled(np.ones(1))) == 2
    assert planner.is_alive()
    finish.set()
    planner.join()


def test_a_full_cache_drops_what_was_used_longest_ago():
    cache = Cache(2)
    for key in "abac":
        cache.put(key, cache.get(key) or key.upper())
    assert [cache.get(key) for key in "abc"] == ["A", None, "C"]


def test_a_cache_can_be_listed_while_another_thread_uses_it():
    class Key:
        def __hash__(self):
            time.sleep(0)  # Lets the other thread in.
            return id(self)

    cache, keys = Cache(9), [Key() for _ in range(9)]
    for key in keys:
        cache.put(key, 1)
    with ThreadPoolExecutor(1) as pool:
        using = pool.submit(lambda: [cache.get(key) for key in keys * 100])
        while not using.done():
            assert sum(cache.values()) == 9


def test_1025_problems_in_a_loop_are_planned_once(device, debug_log):
    for _ in range(2):
        for size in range(1, 1026):
            vkconv.relu(np.ones(size))
    assert debug_log.text.count(" runs on ") == 1025


def test_plans_share_captured_arrays_folded_constants_and_one_arena(device, debug_log):
    w, variance = normal(8, 8, 3, 3), normal(8) ** 2

    def network(ops, x):
        y = ops.batch_norm(ops.conv2d(x, w, padding=1), variance, variance + 1)
        return ops.softmax(ops.softmax(y))

    function, levels = vkconv.compile(network), []
    for rows in (6, 9, 3, 9, 6, 5):
        x, before = normal(1, 8, rows, 4), device.stats().dispatches
        assert_close(function(vkconv, x), network(reference_ops, x.astype(float)))
        levels.append((device.stats().bytes_in_use, device.stats().dispatches - before))
    assert len(set(levels[1:])) == 1
    assert debug_log.text.count("packed the") == 1


def test_a_folded_constant_is_an_ordinary_tensor():
    kept = {}
    function = vkconv.compile(lambda x: x + kept.setdefault(0, vkconv.relu([[1.0, -1]])))
    assert function(np.zeros(1)).numpy().tolist() == [[1, 0]]
    vkconv.conv1d([[3, 4]], [[[1]]], out=kept[0])
    assert kept[0].numpy().tolist() == [[3, 4]]
    assert function(np.zeros(1)).numpy().tolist() == [[3, 4]]


@pytest.mark.slow
@pytest.mark.thorough
def test_the_recognizers_widths_share_pipelines_and_memory(device):
    session, counts = vkconv.onnx.InferenceSession(backbones.recognizer()), []
    for width in (900, 300, 500, 700, *range(310, 900, 37)):
        session.run(None, {"x": networks.seeded_input((1, 3, 48, width))})
        counts.append(device.stats())
    assert counts[-1].pipelines - counts[3].pipelines <= len(counts) - 4
    assert counts[-1].bytes_in_use <= 1.5 * counts[0].bytes_in_use


def test_a_kept_result_stays_in_the_order_that_suits_its_kernel(open_device):
    open_device(guarded=True, architecture="rdna")
    x, w = normal(2, 8, 5, 6), normal(16, 8, 1, 1)
    call = FunctionCall(
        lambda x: [vkconv.conv2d(x, each) for each in (w, -w)], (x,), Settings(kept=1)
    )
    kept, returned = running.start(Plans("kept"), call).finish()
    assert (kept.view.order, returned.view.order) == ((0, 2, 3, 1), (0, 1, 2, 3))
    assert_close(kept, reference.conv(x, w))
    assert_close(returned, reference.conv(x, -w))
