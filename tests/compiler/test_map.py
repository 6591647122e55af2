"""Several calls of a compiled function in flight."""

import itertools

import numpy as np
import pytest

import vkconv
from tests.support.memory import freed_at_once
from tests.support.values import assert_close, normal
from vkconv.compiler import checks, flights
from vkconv.compiler.budget import OverBudgetError
from vkconv.compiler.plans import Plans
from vkrt import transfers

X, W = normal(16, 32), normal(32, 32) / 4


def layers(x):
    return vkconv.linear(vkconv.linear(x, W), W)


def exact(x):
    return x.astype(float) @ W.T @ W.T


def test_the_next_upload_and_the_last_download_are_under_way_beside_the_work(open_slow):
    driver, _, _ = open_slow()
    function, seen = vkconv.compile(layers), []
    function(X).numpy()
    driver.log.clear()
    driver.on_wait = lambda: seen.append(driver.held.copy())
    for n, y in enumerate(function.map(X + n for n in range(6))):
        assert_close(y.numpy(), exact(X + n))
    for held in seen[:4]:
        last_download = next(batch for batch in held if batch.role == "download")
        _, work, following = [batch for batch in held if batch.role == "compute"]
        next_upload = [batch for batch in held if batch.role == "upload"][-1]
        assert following.waits == [next_upload.signal]
        assert not next_upload.waits
        assert last_download.waits == [(work.signal[0], work.signal[1] - 1)]
    # The driver runs only what a wait needs. So each result needed its own three batches alone.
    ran = [entry[1] for entry in driver.log if entry[0] != "submit"]
    assert ran == ["download", "upload", "compute", "download"] * 6


@pytest.mark.parametrize(
    ("staging", "kind"), [(True, "array"), (False, "array"), (True, "tensor"), (False, "view")]
)
def test_an_input_may_be_reused_though_a_call_is_repeated(
    open_slow, open_device, monkeypatch, staging, kind
):
    monkeypatch.setattr(transfers, "LARGE", 1024)
    open_slow() if staging else open_device(staging=False)
    scales = [1, 1e6, 1e6, 1, 1e-6]
    x = X.copy() if kind == "array" else vkconv.asarray(np.stack([X, X]) if kind == "view" else X)

    def inputs():
        for scale in scales:
            x[...] = scale * X
            yield x[1] if kind == "view" else x
        x[...] = np.nan

    results = list(vkconv.compile(layers, precision="half").map(inputs()))
    for scale, y in zip(scales, results, strict=True):
        assert_close(y.numpy() / scale, exact(X), 2e-3 if scale == 1 else None)


def test_only_the_first_call_at_half_looks_at_its_argument(device, monkeypatch):
    sizes, peak_of = [], checks.peak_of
    monkeypatch.setattr(checks, "peak_of", lambda a: sizes.append(np.size(a)) or peak_of(a))
    function = vkconv.compile(layers, precision="half")
    first = function(X).numpy()
    for _ in range(2):
        before = device.stats().submits
        assert_close(function(1e6 * X), exact(1e6 * X))
    assert device.stats().submits == before + 1  # The second of these had the right plan at once.
    assert np.array_equal(function(X), first)
    assert sizes.count(X.size) == 1


def test_large_integers_leave_half_too(device):
    function = vkconv.compile(lambda n: layers(n.astype(np.float32)), precision="half")
    for scale in (4, 1e6):
        n = (scale * X).astype(np.int32)
        assert_close(function(n), exact(n), 2e-3)


@pytest.mark.parametrize(
    ("bad", "error"), [(np.array([7]), IndexError), (np.array(["a"]), TypeError), (None, KeyError)]
)
def test_an_error_comes_in_its_inputs_place(device, bad, error):
    def inputs():
        yield from (np.array([0]), np.array([1]))
        yield {}["no input"] if bad is None else bad
        yield np.array([0])

    table = np.float32([5, 6, 7])
    results = vkconv.compile(lambda i: vkconv.take(table, i + 1)).map(inputs())
    assert [next(results).item(), next(results).item()] == [6, 7]
    with pytest.raises(error):
        next(results)
    assert not list(results)


def test_it_is_lazy_and_bounded_and_may_be_left(open_slow):
    _, device, _ = open_slow()
    function, taken = vkconv.compile(lambda x, y: layers(x) + y), itertools.count()
    function(X, X).numpy()
    with freed_at_once(device):
        results = function.map((X + n for n in taken), itertools.repeat(X))
        assert next(taken) == 0
        assert_close(next(results), exact(X + 1) + X)
        assert next(taken) == 2 + flights.AHEAD
        results.close()


def test_a_result_may_be_written_and_read_twice(open_slow):
    open_slow()
    first, second = vkconv.compile(layers).map([X, X])
    first[0] = 0
    second.numpy()[...] = 0
    assert_close(second, exact(X))
    assert_close(first, exact(X) * (np.arange(len(X)) > 0)[:, None])


def test_each_call_sees_the_last_ones_writes(device):
    @vkconv.compile(writes="total")
    def add(total, x):
        total += x
        return total * 1

    total = vkconv.asarray(np.float32([0]))
    sums = add.map(itertools.repeat(total), np.float32([[1], [2], [3]]))
    assert [y.item() for y in sums] == [1, 3, 6]


def test_a_repeat_keeps_to_the_budget(open_slow):
    _, device, _ = open_slow()
    wide, budget = normal(1024, 32), 1_500_000
    function = vkconv.compile(lambda x: vkconv.linear(x, wide), precision="half", memory=budget)
    for scale in (1, 1e6):
        x = scale * normal(256, 32)
        assert_close(function(x), x.astype(float) @ wide.T, 2e-3)
    assert device.stats().peak_bytes <= budget


def test_a_range_whose_plan_was_refused_is_not_the_next_calls_guess(device, monkeypatch):
    function, planned = vkconv.compile(layers, precision="half"), Plans.planned

    def only_in_half(plans, own):
        if own.rounding.magnitudes != (1,):
            raise OverBudgetError(2, 1, "float32")
        return planned(plans, own)

    monkeypatch.setattr(Plans, "planned", only_in_half)
    first = function(X).numpy()
    with pytest.raises(OverBudgetError):
        function(1e6 * X)
    assert np.array_equal(function(X), first)
