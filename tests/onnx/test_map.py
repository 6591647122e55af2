"""Runs of a session that overlap: `map`, `run_async` and threads."""

import itertools
import queue
import threading

import numpy as np
import pytest

import vkconv.onnx as ort
from perf.networks import Builder
from tests.support.onnx_models import assert_same, parsed
from tests.support.values import normal
from vkrt import transfers

pytestmark = pytest.mark.kernels

X = normal(16, 32)
GUARDED = parsed("""g (float[16, 32] x, int64[1] i) => (y, row) <int64 one = {1}> {
    t = Transpose(x)  y = MatMul(t, x)  j = Add(i, one)  row = Gather(y, j) }""")
STAGES = parsed("""g (float[16, 32] x) => (y, x) <float one = {1}> {
    large = Greater(x, one)  places = NonZero(large)  at = Transpose(places)
    y = GatherND(x, at) }""")


def feed(n):
    return {"x": X + n, "i": np.array([n])}


@pytest.mark.parametrize("precision", ["full", "half"])
def test_no_submission_follows_a_runs_first_wait(open_slow, precision):
    driver, _, _ = open_slow()
    session = ort.InferenceSession(GUARDED, precision=precision)
    session.run(None, feed(0))
    driver.log.clear()
    y, row = session.run(None, feed(1))
    events = [entry[0] for entry in driver.log]
    assert events.count("submit") == 3
    assert "submit" not in events[events.index("wait") :]
    assert_same([y, row], [product := (X + 1).T @ (X + 1), product[2:3]], 2e-3)


def test_map_gives_what_run_gives_up_to_an_error(open_slow):
    driver, _, _ = open_slow()
    session = ort.InferenceSession(GUARDED)
    expected, in_flight = [session.run(None, feed(n)) for n in (0, 1, 2)], []
    driver.on_wait = lambda: in_flight.append(len(driver.held))
    results = session.map(None, map(feed, (0, 1, 2, 40, 3)))
    assert_same([next(results) for _ in range(3)], expected, 0)
    assert in_flight[0] == 9  # Three runs, each on three queues.
    with pytest.raises(ort.InvalidArgument, match="got 41"):
        next(results)
    results = session.map(["row"], [feed(1), {"x": X}])
    assert_same(next(results), expected[1][1:], 0)
    with pytest.raises(ort.InvalidArgument, match="takes the inputs"):
        next(results)


def test_map_on_the_queues_that_the_driver_has(open_device, hazards, monkeypatch):
    """Under the interpreter of machine code, those are three of RADV's."""
    monkeypatch.setattr(transfers, "LARGE", 1024)
    open_device(staging=True)
    results = ort.InferenceSession(GUARDED).map(["y"], map(feed, range(5)))
    assert_same(list(results), [[(X + n).T @ (X + n)] for n in range(5)], 1e-5)


def test_later_stages_see_the_feed_as_it_was_taken(open_slow):
    open_slow()
    reused = {"x": X.copy()}

    def feeds():
        for n in range(4):
            reused["x"][...] = X + n % 2
            yield reused

    results = list(ort.InferenceSession(STAGES).map(None, feeds()))
    assert_same(results, [[x[x > 1], x] for x in (X, X + 1) * 2], 0)
    assert all(array.flags.writeable for outputs in results for array in outputs)


def test_the_device_has_work_while_the_loop_uses_a_later_stages_result(open_slow):
    driver, _, _ = open_slow()
    session = ort.InferenceSession(STAGES)
    results = session.map(["y"], itertools.repeat({"x": X}))
    for (y,) in itertools.islice(results, 6):
        assert np.array_equal(y, X[X > 1])
        assert [batch.role for batch in driver.held].count("compute") >= 2


def test_a_later_stages_error_comes_in_its_feeds_place(device):
    model = parsed("""g (float[16, 32] x, int64[1] i) => (y) <float one = {1}> {
        large = Greater(x, one)  places = NonZero(large)  at = Transpose(places)
        chosen = GatherND(x, at)  j = Neg(i)  y = Gather(chosen, j) }""")
    feeds = ({"x": X, "i": np.array([n])} for n in (0, -1, 9999, *range(9)))
    results = ort.InferenceSession(model).map(None, feeds)
    assert [next(results)[0].item() for _ in range(2)] == [*X[X > 1][:2]]
    with pytest.raises(ort.InvalidArgument, match="got -9999"):
        next(results)


@pytest.mark.parametrize("memory", [None, 150_000], ids=["a small device", "a budget"])
def test_a_tiled_model_at_half(open_slow, monkeypatch, memory):
    _, device, _ = open_slow()
    b, x = Builder(), normal(1, 4, 64, 64)
    model = b.model({"x": x.shape}, b.conv(b.Relu(b.conv("x", 4, 16, 1)), 16, 4, 1))
    feeds = [{"x": x}, {"x": 1e6 * x}]
    expected = list(ort.InferenceSession(model).map(None, feeds))
    monkeypatch.setattr(device, "free_memory", lambda: 150_000)
    session = ort.InferenceSession(model, precision="half", memory=memory)
    assert_same(list(session.map(None, feeds)), expected, 4e-3)
    assert "Tiled" in session.explain(feeds[0])


def test_two_runs_wait_at_once(open_slow):
    driver, _, _ = open_slow()
    session, answers = ort.InferenceSession(GUARDED), queue.Queue()
    expected = [session.run(["y"], feed(n)) for n in range(2)]
    both = threading.Barrier(2, action=lambda: setattr(driver, "on_wait", lambda: None), timeout=60)
    driver.on_wait = both.wait
    for n in range(2):
        session.run_async(["y"], feed(n), lambda *answer: answers.put(answer), n)
    for outputs, n, error in (answers.get(timeout=90) for _ in range(2)):
        assert not error
        assert_same(outputs, expected[n], 0)
