"""Transfers on queues of their own, the ring, and results that lie in staging memory."""

import os
import threading

import numpy as np
import pytest

import vkconv
from tests.support.faults import LOST, NO_MEMORY, Faults
from tests.support.values import normal, run_python
from vkrt import commands, loans, queue, transfers

X = normal(2048)


def there_and_back(runtime, array):
    return runtime.download(runtime.copy(runtime.upload(array, array.dtype))).view(array.dtype)


@pytest.mark.parametrize(
    ("spare", "roles"),
    [(0, ["compute"]), (1, ["compute", "download"]), (2, ["upload", "compute", "download"])],
)
def test_large_transfers_take_the_spare_queues(open_slow, spare, roles):
    driver, device, _ = open_slow(spare)
    assert np.array_equal(there_and_back(device.runtime, X), X)
    assert [entry[1] for entry in driver.log if entry[0] == "run"] == roles
    driver.log.clear()
    assert np.array_equal(there_and_back(device.runtime, X[:9]), X[:9])
    assert {entry[1] for entry in driver.log} == {"compute"}
    assert np.array_equal(vkconv.asarray(-X), -X)  # No shader comes between the two copies.


def test_the_checker_and_the_values_show_a_missing_semaphore(open_slow, monkeypatch):
    _, device, checker = open_slow()
    follow = queue.Queue.follow
    monkeypatch.setattr(queue.Queue, "follow", lambda own, ticket: follow(own, 0))
    x = X * 123  # No earlier test has left these values in memory.
    buffer = device.runtime.copy(device.runtime.upload(x, x.dtype))
    device.runtime.queue.flush()
    assert not np.array_equal(device.runtime.download(buffer).view(x.dtype), x)
    assert [text.startswith("another queue") for text in checker.found] == [True, True]
    checker.found.clear()


def test_the_checker_notices_a_read_before_the_wait(open_slow, monkeypatch):
    _, device, checker = open_slow()
    monkeypatch.setattr(transfers.Transfers, "wait", lambda *arguments: None)
    there_and_back(device.runtime, X)
    assert checker.found.pop().startswith("the host")


def test_the_checker_notices_a_shaders_stage_on_a_copy_engine(open_slow, monkeypatch):
    monkeypatch.setattr(commands, "_TRANSFER", commands._TRANSFER | commands._COMPUTE)
    monkeypatch.setattr(commands, "_memory_barrier", commands._memory_barrier.__wrapped__)
    _, device, checker = open_slow()
    there_and_back(device.runtime, X)
    assert "a batch names a stage that its queue may lack" in checker.found
    checker.found.clear()


def test_uploads_go_round_a_ring_and_huge_transfers_in_pieces(open_slow, monkeypatch):
    monkeypatch.setattr(transfers, "RING_BYTES", 4 * loans.PAGE)
    monkeypatch.setattr(transfers, "MOST_STAGED", 4 * loans.PAGE)
    _, device, _ = open_slow()
    ring, staged = device.runtime._allocator.uploads, []
    arrays = [normal(loans.PAGE + n, 3).T for n in range(8)]
    tensors = [staged.append(ring.bytes_in_flight) or vkconv.asarray(array) for array in arrays]
    assert 2 * loans.PAGE < max(staged) <= 4 * loans.PAGE
    assert all(map(np.array_equal, tensors, arrays))


def test_kept_results_stay_as_they_are_and_hold_a_bounded_share(open_slow, monkeypatch):
    monkeypatch.setattr(transfers, "MOST_STAGED", 2 * (loans.result_bytes() + 8 * X.nbytes))
    _, device, _ = open_slow()
    kept = [there_and_back(device.runtime, X + n) for n in range(40)]
    assert [isinstance(y.base.base, loans.Loan) for y in kept] == [True] * 8 + [False] * 32
    kept[0][:] = 7
    assert np.array_equal(kept[1:], [X + n for n in range(1, 40)])
    del kept[:8]
    assert isinstance(there_and_back(device.runtime, X).base.base, loans.Loan)


def test_a_result_outlives_its_device(open_slow, monkeypatch):
    _, device, _ = open_slow()
    part, destroyed = there_and_back(device.runtime, X)[5:], []
    Faults(monkeypatch).after["vkDestroyDevice"] = lambda *arguments: destroyed.append(True)
    device.runtime.close()
    assert not destroyed
    assert np.array_equal(part, X[5:])
    del part
    assert destroyed


def test_a_result_that_is_fed_back_may_be_changed_at_once(open_slow):
    _, device, _ = open_slow()
    y = there_and_back(device.runtime, X)
    tensor = vkconv.asarray(y)
    y[:] = 0
    assert np.array_equal(tensor, X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_has_its_own_copy_of_a_result():
    """A driver may keep its mappings out of a fork. Here the test does that."""
    ran = run_python("""
        import ctypes, mmap, os, vkrt
        from vkconv.core import context
        instance, index = context._context.instance(), vkconv.device().info.index
        runtime = vkrt.Runtime(instance.physical[index], instance.devices[index], staging=True)
        y = runtime.download(runtime.upload(np.full(1 << 20, 3), np.uint8))
        place, size = ctypes.c_void_p(y.ctypes.data), ctypes.c_size_t(y.size)
        assert not ctypes.CDLL(None).madvise(place, size, getattr(mmap, "MADV_DONTFORK", 0))
        if not os.fork():
            y += 1
            print(y.min(), y.max(), flush=True)
            os._exit(0)
        print(os.wait()[1], y.max())
    """)
    assert (ran.stdout, ran.stderr) == ("4 4\n0 3\n", "")


@pytest.mark.parametrize("skipped", range(3), ids=["upload", "compute", "download"])
def test_a_failed_submission_on_any_queue_loses_nothing(open_slow, monkeypatch, skipped):
    _, device, _ = open_slow()
    faults, answers = Faults(monkeypatch), iter([None] * skipped + [NO_MEMORY])
    faults.rule = lambda name: next(answers, None) if name == "vkQueueSubmit" else None
    with pytest.raises(vkconv.OutOfMemoryError):
        there_and_back(device.runtime, X)
    assert np.array_equal(there_and_back(device.runtime, -X), -X)
    faults.fail("vkWaitSemaphores", LOST)
    for _ in range(2):
        with pytest.raises(vkconv.DeviceLostError):
            there_and_back(device.runtime, X)


@pytest.mark.parametrize("role", ["uploads", "compute"])
def test_a_download_is_no_result_if_a_queue_before_it_was_reset(open_slow, monkeypatch, role):
    """A reset lifts that queue's counter past every ticket, so the next queue copies too early."""
    _, device, _ = open_slow()
    reset = getattr(device.runtime._queues, role)._timeline

    def lift(_, semaphore, value):
        value[0] = 2**64 - 1 if semaphore == reset else value[0]

    buffer = device.runtime.copy(device.runtime.upload(X, X.dtype))
    (download,) = device.runtime.fetch([buffer])
    Faults(monkeypatch).after["vkGetSemaphoreCounterValue"] = lift
    with pytest.raises(vkconv.DeviceLostError):
        download.take()


def test_a_thread_that_waits_holds_up_no_other_thread_but_a_closing_one(open_slow):
    driver, device, _ = open_slow()
    waiting, may_go_on, results = threading.Event(), threading.Event(), []

    def hold_up_once():
        driver.on_wait = lambda: None
        waiting.set()
        results.append(may_go_on.wait(60))

    driver.on_wait = hold_up_once
    waiter = threading.Thread(target=lambda: there_and_back(device.runtime, X))
    waiter.start()
    assert waiting.wait(60)
    assert np.array_equal(there_and_back(device.runtime, -X), -X)
    (closer := threading.Thread(target=device.runtime.close)).start()
    closer.join(0.05)
    assert closer.is_alive()
    may_go_on.set()
    waiter.join(), closer.join()
    assert results == [True]
