"""Plans in the cache folder: they are used when they may be, and never when they are stale."""

import functools
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import vkconv
from tests.support.budgets import with_peak
from tests.support.growing import Grower
from tests.support.values import assert_close, normal
from vkconv.compiler import portable
from vkconv.core import settings, store
from vkconv.kernels.conv import records
from vkconv.reference import ops as reference_ops

X, W = normal(1, 8, 9, 9), normal(32, 8, 3, 3)
RECORD = '{"version": 1, "config": "any"}\n'


def layer(x=X, w=W, shift=1.0, precision="half", **options):
    """Each call compiles anew. At "half", the plan has rounded weights that only it has."""
    y = vkconv.compile(lambda x: vkconv.conv2d(x, w) + shift, precision=precision, **options)(x)
    assert_close(y, reference_ops.conv2d(x.astype(float), w) + shift, 3e-3)


def files(folder, suffix):
    return sorted(folder.glob(f"*.{suffix}"))


def forget():
    """What a new process would not know."""
    store.in_folder.cache_clear()
    records.in_folder.cache_clear()


@pytest.mark.parametrize("seed", range(3))
def test_a_loaded_plan_gives_the_same_bits(plan_store, passes_run, seed):
    def results():
        forget()
        grow = vkconv.compile(lambda x: Grower(vkconv, seed, np.float32).grow(x, 4))
        return [y.numpy() for y in grow(X)]

    for made, loaded in zip(results(), results(), strict=True):
        np.testing.assert_array_equal(made, loaded)
    assert len(passes_run) == 1


def test_a_loaded_packing_has_its_zero_points(plan_store, passes_run, open_device):
    x, w = np.arange(15, dtype="u1").reshape(5, 3), np.arange(200, 212, dtype="u1").reshape(4, 3)
    zeros = np.array([0, 255, 7, 201], "u1")

    def product(x):
        return vkconv.linear(x, w, dtype="int32", zero_points=(None, zeros))

    for _ in range(2):
        forget()
        open_device()
        np.testing.assert_array_equal(vkconv.compile(product)(x), x @ (w.T.astype(int) - zeros))
    assert len(passes_run) == 1


def test_all_that_decides_a_plan_is_in_its_key(plan_store, passes_run, open_device, monkeypatch):
    other_weights = W.copy()
    other_weights[-1, -1, -1, -1] += 1

    def tuned():
        (plan_store.parent / "tuning.jsonl").write_text(RECORD)
        forget()
        open_device()

    changes = [
        dict,
        lambda: {"w": other_weights},
        lambda: {"shift": 2.0},
        lambda: {"x": X[..., 1:]},
        lambda: {"precision": "fast"},
        lambda: open_device(disable=["fusion"]) and {},
        lambda: open_device(driver="another") and {},
        lambda: open_device(name="another") and {},
        lambda: tuned() or {},
        lambda: monkeypatch.setattr(store, "_code", lambda: "another") or {},
    ]
    for count, change in enumerate(changes, 1):
        arguments = change()
        layer(**arguments)
        layer(**arguments)
        assert len(passes_run) == count


def test_a_plan_is_not_stored_under_records_that_it_has_not_seen(plan_store, passes_run):
    vkconv.conv2d(X, W)
    (plan_store.parent / "tuning.jsonl").write_text(RECORD)  # Another process has tuned.
    layer()
    forget()
    vkconv.device().forget_plans()
    layer()
    assert len(passes_run) == 2


def test_code_that_has_changed_since_the_import_stores_nothing(plan_store, monkeypatch):
    monkeypatch.setattr(settings, "IMPORTED_AT", 0)
    monkeypatch.setattr(store, "_code", functools.cache(store._code.__wrapped__))
    layer()
    assert not plan_store.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the files in /proc")
def test_small_packs_hold_no_file_open(tmp_path):
    own, before = store.Store(tmp_path), len([*Path("/proc/self/fd").iterdir()])
    for at in range(30):
        own.put(str(at), np.full(2048, at))
    loaded = [own.get(str(at), ()) for at in range(30)]
    assert [each[-1] for each in loaded] == [*range(30)]
    assert len([*Path("/proc/self/fd").iterdir()]) < before + 10


def test_checks_survive(plan_store, passes_run):
    for _ in range(2):
        take = vkconv.compile(lambda x, places: x[places + 1], precision="half")
        assert take(np.arange(4.0), np.array([2])).tolist() == [3]
        with pytest.raises(IndexError, match="got 4"):
            take(np.arange(4.0), np.array([3]))
    assert len(passes_run) == 1


DAMAGES = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "one bit": lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
    "a pickle": lambda data: data[:32] + pickle.dumps(SystemExit()),
}


@pytest.mark.parametrize("pattern", ["*.entry", "*.pack", "secret"])
def test_a_damaged_file_is_made_again(plan_store, passes_run, pattern):
    layer()
    for count, damage in enumerate(DAMAGES.values(), 2):
        (path,) = plan_store.glob(pattern)
        data = damage(path.read_bytes())
        path.unlink()
        path.write_bytes(data)
        for _ in range(2):
            forget()
            layer()
        assert len(passes_run) == count


def test_an_entry_under_another_name_or_from_elsewhere_is_not_read(plan_store, passes_run):
    layer()
    (first,) = files(plan_store, "entry")
    layer(shift=2.0)
    (second,) = {*files(plan_store, "entry")} - {first}
    second.write_bytes(first.read_bytes())
    layer(shift=2.0)
    (plan_store / "secret").write_bytes(os.urandom(32))
    layer()
    assert len(passes_run) == 4


def test_a_signed_plan_that_leaves_its_buffers_is_not_run(plan_store, passes_run, monkeypatch):
    original = portable.of

    def moved(step):
        return step._replace(
            bindings=[(*each[:2], each[2] + 256, *each[3:]) for each in step.bindings]
        )

    def too_far(descriptions, device):
        return original(
            [each._replace(steps=[*map(moved, each.steps)]) for each in descriptions], device
        )

    monkeypatch.setattr(portable, "of", too_far)
    layer()
    layer()
    assert len(passes_run) == 2


def test_the_folder_stays_within_its_size(plan_store, passes_run, monkeypatch):
    monkeypatch.setenv("VKCONV_CACHE_BYTES", "30e3")
    for at in range(12):
        layer(w=W + at)
        layer()  # It is always among the latest.
        assert sum(path.stat().st_size for path in plan_store.iterdir()) <= 30e3
    assert len(passes_run) == 12
    layer(w=normal(256, 8, 3, 3))
    assert max(path.stat().st_size for path in plan_store.iterdir()) <= 15e3


def test_only_its_owner_can_read_it(plan_store):
    layer()
    assert not any(path.stat().st_mode & 0o077 for path in (plan_store, *plan_store.iterdir()))


def test_it_can_be_turned_off(plan_store, open_device):
    open_device(disable=["plans"])
    layer()
    assert not plan_store.exists()


def test_a_folder_that_cannot_be_written(plan_store):
    plan_store.write_text("a file is in the way")
    layer()


def test_writers_and_readers_at_once(plan_store, monkeypatch):
    monkeypatch.setenv("VKCONV_CACHE_BYTES", "100e3")

    def work(number):
        own, array = store.Store(plan_store.parent), np.full(3000, number % 7, "f4")
        array[0] = -1
        found = own.remembered(f"key{number % 7}", (), lambda: [array])
        np.testing.assert_array_equal(found[0], array)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(200)))


def test_a_plan_that_is_too_large_for_what_is_free_is_not_loaded(plan_store, monkeypatch):
    layer(x := normal(1, 8, 64, 64))
    monkeypatch.setattr(vkconv.Device, "free_memory", lambda self: 400_000)
    assert with_peak(lambda: layer(x))[1] <= 400_000


def test_a_tiled_plan(plan_store, passes_run):
    def network(x):
        y = vkconv.group_norm(vkconv.conv2d(x, W, padding=1), 4)
        return y * normal(1, 1, 48, 48), vkconv.max(y, (2, 3)), x

    def results():
        forget()
        compiled = vkconv.compile(network, memory=150_000)
        return with_peak(lambda: [np.asarray(y) for y in compiled(normal(1, 8, 48, 48))])

    (made, _), (loaded, peak) = results(), results()
    for pair in zip(made, loaded, strict=True):
        np.testing.assert_array_equal(*pair)
    assert len(passes_run) == 1
    assert peak <= 150_000
