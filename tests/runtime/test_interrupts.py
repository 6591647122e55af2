"""After a KeyboardInterrupt at any moment the device works on, and nothing is printed or lost."""

import inspect
import itertools
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import vkconv
import vkrt
from tests.support.dispatches import to_float16
from tests.support.values import normal, run_python
from vkrt import pool

X, W = normal(1, 4, 6, 6), normal(4, 4, 3, 3)
RUNTIME = str(Path(vkrt.__file__).parent)


def interrupt(action, moment):
    """Run `action`, and raise at its nth entry to or return from a call. False if it has fewer.

    Those are the places where Python runs signal handlers. An interrupt that is swallowed fails.
    """
    left = moment

    def profile(frame, event, argument):
        nonlocal left
        if event in ("call", "return", "c_return") and is_runtime(frame):
            left -= 1
            if left == -1:
                raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert left >= 0, "the interrupt was swallowed"
    return False


def is_runtime(frame):
    code = frame.f_code
    if code.co_flags & inspect.CO_GENERATOR:  # Closing one is reported as a call, but runs nothing.
        return False
    return code.co_filename.startswith(RUNTIME) or code.co_filename.endswith("weakref.py")


def at_every_moment(action, check):
    """`check` runs in another thread, which a lock that is still held would stop."""
    for moment in itertools.count():
        if not interrupt(action, moment):
            break
        passed = []
        other = threading.Thread(target=lambda to=passed: to.append(check()), daemon=True)
        other.start()
        other.join(60)
        assert passed, f"the check hung or failed after an interrupt at moment {moment}"
    assert moment > 20


@pytest.mark.parametrize("staging", [False, True])
def test_in_a_convolution(open_device, hazards, staging):
    device = open_device(staging=staging)
    w, kept = vkconv.pack(W), vkconv.asarray(X)
    expected = vkconv.conv2d(X, w).numpy()
    in_use, turns = device.stats().bytes_in_use, itertools.count(1)

    def check():
        scale = 2.0 ** (next(turns) % 8)  # So that a stale result is a wrong one.
        assert np.array_equal(vkconv.conv2d(X * scale, w), expected * scale)
        assert np.array_equal(kept, X)
        assert device.stats().bytes_in_use == in_use

    at_every_moment(lambda: vkconv.conv2d(X, w).numpy(), check)


@pytest.mark.slow
def test_in_transfers_on_queues_of_their_own(open_slow):
    _, device, _ = open_slow()
    runtime, values, turns = device.runtime, np.arange(512), itertools.count(1)

    def there_and_back(array):
        return runtime.download(runtime.copy(runtime.upload(array, np.int32))).view(np.int32)

    def check():
        own = values + next(turns)  # So that a stale result is a wrong one.
        assert np.array_equal(there_and_back(own), own)
        device.synchronize()
        assert device.stats().bytes_in_use == 0

    at_every_moment(lambda: there_and_back(runtime.hold(values, np.int32)), check)


def test_while_the_pool_grows_and_shrinks(open_device, monkeypatch):
    monkeypatch.setattr(pool, "BLOCK_BYTES", 1024)
    runtime = open_device().runtime
    runtime.pool.capacity = 8192

    def churn():
        for size in (2048, 4096):
            runtime.copy(runtime.allocate(size))

    def check():
        runtime.allocate(8192)  # It fits only if all else has come back.

    at_every_moment(churn, check)


def test_while_recording_replaying_and_timing(device):
    runtime = device.runtime
    step = runtime.prepare(to_float16(2))
    x = runtime.upload(np.array([1, 2]), np.float32)

    def replay():
        y = runtime.allocate(4)
        recordings = runtime.record([step], {"x": x, "y": y})
        runtime.time(lambda: runtime.run(recordings, {}))
        assert runtime.download(y).view(np.float16).tolist() == [1, 2]

    at_every_moment(replay, replay)
    assert runtime.stats().bytes_in_use == x.size


@pytest.mark.parametrize("function", ["vkAllocateMemory", "vkCreateComputePipelines"])
def test_at_the_end_of_a_long_driver_call_nothing_leaks(open_device, faults, function):
    def press_ctrl_c(*arguments):
        del faults.after[function]
        raise KeyboardInterrupt

    handles = []
    for interrupted in (False, True):
        before = faults.handles
        open_device()
        if interrupted:
            faults.after[function] = press_ctrl_c
            with pytest.raises(KeyboardInterrupt):
                vkconv.conv2d(X, W)
        vkconv.conv2d(X, W).numpy()
        handles.append(faults.handles - before)
    assert handles[0] == handles[1]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no interval timer")
def test_thousands_from_a_timer():
    ran = run_python("""
        import random, signal, threading
        x, w = np.ones((1, 4, 6, 6)), vkconv.pack(np.ones((4, 4, 3, 3)))
        show = lambda: print(vkconv.conv2d(x, w).numpy().max())
        show()
        before = vkconv.device().stats().bytes_in_use
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 5e-4))
                while True:  # It never ends if the interrupt is swallowed.
                    vkconv.conv2d(x, w).numpy()
            except KeyboardInterrupt:
                pass
        thread = threading.Thread(target=show, daemon=True)
        thread.start()
        thread.join(60)
        print(vkconv.device().stats().bytes_in_use - before)
    """)
    assert (ran.stdout, ran.stderr) == ("36.0\n36.0\n0\n", "")
