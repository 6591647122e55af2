"""The pool, transfers and tensors."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkconv
from tests.support.values import assert_close, assert_conv, normal, seeded
from vkconv import reference
from vkrt.pool import Holes


@seeded(100)
@given(st.lists(st.tuples(st.integers(1, 40), st.booleans())))
def test_holes_never_overlap_and_merge_back(script):
    holes, used, taken = Holes(200), np.zeros(200, int), []
    for size, gives in script:
        if (start := holes.take(size)) is not None:
            taken.append((start, start + size))
            used[start : start + size] += 1
        assert used.max() <= 1
        if gives and taken:
            start, end = taken.pop(size % len(taken))
            holes.give(start, end)
            used[start:end] -= 1
    for start, end in taken:
        holes.give(start, end)
    assert holes.ranges == [(0, 200)]


@pytest.mark.kernels
@pytest.mark.parametrize("staging", [False, True])
def test_both_routes_carry_values_and_results(open_device, hazards, staging):
    device = open_device(staging=staging)
    assert device.runtime.pool.mapped != staging
    for array in (normal(0), normal(1), normal(3, 5, dtype=np.float16), normal(9_000_001)):
        assert np.array_equal(vkconv.asarray(array), array)
    assert device.stats().bytes_uploaded == device.stats().bytes_downloaded == 36_000_038
    assert_conv(normal(1, 4, 6, 6), normal(4, 4, 3, 3))


def test_a_buffer_is_not_reused_while_work_on_it_is_pending(device):
    w, inputs = vkconv.pack(normal(4, 4, 3, 3)), [normal(1, 4, 6, 6, seed=i) for i in range(300)]
    results = [vkconv.conv2d(vkconv.conv2d(x, w), w) for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, reference.conv(reference.conv(x, w), w))
    assert device.stats().submits < 20


def test_1000_runs_over_50_shapes_level_off(device, faults):
    w, levels = vkconv.pack(normal(8, 4, 3, 3)), []
    for _ in range(20):
        for size in range(30, 80):
            vkconv.conv2d(normal(1, 4, size, 32), w).numpy()
        levels.append((device.stats().bytes_in_use, device.runtime.pool.available, faults.handles))
    assert levels[1:] == levels[-1:] * 19


def test_a_full_heap_is_trimmed_and_then_refuses(open_device):
    runtime = open_device().runtime
    runtime.pool.capacity = 100 << 20
    runtime.allocate(1 << 20)
    held = runtime.allocate(90 << 20)  # It fits only once the first block has gone back.
    with pytest.raises(vkconv.OutOfMemoryError, match=r"20,971,520 bytes .* 10,485,760 available"):
        runtime.allocate(20 << 20)
    assert_conv(normal(1, 4, 6, 6), normal(4, 4, 3, 3))
    assert runtime.stats().peak_bytes >= held.size


@pytest.mark.parametrize(
    ("given_type", "held"),
    [
        ("f2", "f2"),
        (">f2", "f2"),
        ("f8", "f4"),
        ("u1", "u1"),
        ("?", "?"),
        ("u2", "i4"),
        (">u4", "i8"),
    ],
)
def test_host_types(given_type, held):
    tensor = vkconv.asarray(np.array([0, 1], given_type))
    assert (tensor.dtype, tensor.numpy().tolist()) == (np.dtype(held), [0, 1])


@pytest.mark.kernels
def test_conversion_on_the_device(guarded):
    halves = normal(1001, dtype=np.float16)
    widened = vkconv.asarray(vkconv.asarray(halves), np.float32)
    assert np.array_equal(widened, halves)
    assert np.array_equal(vkconv.asarray(widened, np.float16), halves)


def test_a_tensor_reshapes_and_copies_and_pickles():
    tensor = vkconv.asarray(np.arange(6))
    assert vkconv.asarray(tensor) is tensor
    assert copy.deepcopy(tensor.reshape(-1, 3)).numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="cannot reshape"):
        tensor.reshape(4, -1)
    assert pickle.loads(pickle.dumps(tensor[::-2])).tolist() == [5, 3, 1]
