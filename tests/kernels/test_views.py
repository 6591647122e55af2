"""Ops on views of every type. A result must leave the bytes between its elements alone."""

import numpy as np
import pytest

import vkconv
from vkconv.core.dtypes import DEVICE_TYPES
from vkconv.core.view import View
from vkconv.ir.chain import call, steps_of
from vkconv.ir.elementwise import COPY, Elementwise
from vkconv.ir.index import Gather, Scatter, TopK
from vkconv.ir.matmul import Experts
from vkconv.ir.movement import Concat, Reshape
from vkconv.ir.reduce import Cumulative, Reduce
from vkconv.kernels.lower import lower
from vkconv.kernels.policy import Target

pytestmark = pytest.mark.kernels

BYTES = ["int8", "uint8", "bool"]
TYPES = sorted(map(str, DEVICE_TYPES))

# Each takes a 2-D view of this shape out of a longer 1-D array.
LAYOUTS = {
    "dense": lambda flat, h, w: flat[: h * w].reshape(h, w),
    "odd offset": lambda flat, h, w: flat[3:][: h * w].reshape(h, w),
    "aligned rows": lambda flat, h, w: flat[4:][: h * (w + 4)].reshape(h, -1)[::-1, :w],
    "steps back": lambda flat, h, w: flat[1:][: h * (2 * w + 1)].reshape(h, -1)[:, :0:-2],
    "transposed": lambda flat, h, w: flat[2:][: h * w].reshape(w, h).T,
}


@pytest.fixture(params=["own stores", "word stores"])
def stores(request, open_device):
    """A guarded device, as it is and without 8-bit and 16-bit stores."""
    lacking = {"float16": False, "byte_stores": False, "matrix_shapes": ()}
    return open_device(guarded=True, **(lacking if request.param == "word stores" else {}))


def array(dtype, shape, layout="dense", seed=0):
    """A view into random values. A bool's bytes are any of 0, 1, 2 and 255."""
    generator, size = np.random.default_rng(seed), 3 * shape[0] * (shape[1] + 4) + 1
    if dtype == "bool":
        flat = generator.choice(np.uint8([0, 0, 0, 1, 2, 255]), size).view(bool).copy()
    else:
        flat = generator.integers(-128, 128, size).astype(dtype)
    return LAYOUTS[layout](flat, *shape)


def view_of(part):
    start = (part.ctypes.data - part.base.ctypes.data) // part.itemsize
    steps = zip(part.strides, part.shape, strict=True)
    strides = tuple(stride // part.itemsize if size > 1 else 0 for stride, size in steps)
    return View(part.shape, strides, part.dtype, start)


def assert_writes(device, op, expected, **parts):
    """The op makes y equal to `expected`, and changes no other byte of y's memory."""
    runtime, y = device.runtime, parts["y"]
    buffers = {role: runtime.upload(part.base.view("u1"), "u1") for role, part in parts.items()}
    views = {role: view_of(part) for role, part in parts.items()}
    lower(op, views, Target(device.info)).schedule.prepared(runtime).run(buffers)
    y[...] = expected
    np.testing.assert_array_equal(runtime.download(buffers["y"]), y.base.view("u1"))


def numbers(part):
    return (part.view("u1") != 0 if part.dtype == bool else part).astype("i8")


@pytest.mark.parametrize("dtype", TYPES)
def test_copies_between_views(stores, dtype):
    for source, target in [
        ("steps back", "odd offset"),
        ("aligned rows", "aligned rows"),
        ("odd offset", "steps back"),
        ("dense", "transposed"),
    ]:
        a, y = array(dtype, (17, 20), source), array(dtype, (17, 20), target, 1)
        assert_writes(stores, COPY, numbers(a), a=a, y=y)


@pytest.mark.parametrize("dtype", ["float16", *BYTES])
@pytest.mark.parametrize("layout", ["dense", "odd offset", "aligned rows", "steps back"])
def test_casts_to_and_from_float32(stores, dtype, layout):
    shape = (3, 8) if layout == "aligned rows" else (3, 5)
    a, y = array(dtype, shape, layout), array("float32", shape, layout, 1)
    assert_writes(stores, COPY, numbers(a), a=a, y=y)
    a, y = array("float32", shape, layout), array(dtype, shape, layout, 1)
    assert_writes(stores, COPY, numbers(a), a=a, y=y)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("layout", ["aligned rows", "steps back"])
def test_elementwise_ops_on_views(stores, dtype, layout):
    a, b = array(dtype, (5, 16), layout), array("bool", (5, 1), "odd offset", 1)
    op, y = Elementwise(steps_of(call("add", "a", "b"))), array(dtype, (5, 16), layout, 2)
    assert_writes(stores, op, numbers(a) + numbers(b), a=a, b=b, y=y)


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_transfers_of_odd_sizes_beside_a_shader(stores, dtype):
    x0, x1 = array(dtype, (1, 3), "odd offset"), array(dtype, (2, 3), "steps back", 1)
    y = array(dtype, (3, 3), "odd offset", 2)
    assert_writes(stores, Concat(0), np.concatenate([x0, x1]), x0=x0, x1=x1, y=y)
    assert_writes(stores, Reshape((1, 3)), x0, x=x0, y=array(dtype, (1, 3), "transposed", 3))


def test_a_transfer_and_a_shader_that_share_a_word_have_a_barrier(device, hazards):
    x0, x1 = array("uint8", (1, 3)), array("uint8", (1, 3), "steps back", 1)
    runtime, parts = device.runtime, {"x0": x0, "x1": x1, "y": array("uint8", (2, 3))}
    buffers = {role: runtime.upload(part.base, "u1") for role, part in parts.items()}
    device.synchronize()
    hazards.barriers.clear()
    views = {role: view_of(part) for role, part in parts.items()}
    lower(Concat(0), views, Target(device.info)).schedule.prepared(runtime).run(buffers)
    device.synchronize()
    assert len(hazards.barriers) == 2  # The second ends the batch.


@pytest.mark.parametrize("dtype", BYTES)
def test_bytes_in_ops_along_an_axis(stores, dtype):
    x, indices = array(dtype, (3, 7), "odd offset"), array("int8", (3, 5), "odd offset", 1)
    indices %= 7
    values, places = numbers(x), indices.astype(int)

    def check(op, expected, result=dtype, **parts):
        y = array(result, expected.shape, "steps back" if result == "int8" else "odd offset", 2)
        assert_writes(stores, op, expected, x=x, y=y, **parts)

    check(Gather(1), np.take_along_axis(values, places, 1), indices=indices)
    check(Reduce("max", (1,)), values.max(1, keepdims=True))
    check(Reduce("sum", (0,)), values.sum(0, keepdims=True), "int64")
    check(Reduce("argmax", (1,)), values.argmax(1, keepdims=True), "int64")
    check(Cumulative("sum", 1), values.cumsum(1))
    check(TopK(1, 3), np.argsort(-values, 1, kind="stable")[:, :3], "int64")

    x = array(dtype, (3, 7), "steps back")
    updates, sums = array(dtype, (3, 5), "transposed", 3), numbers(x)
    np.add.at(sums, (np.arange(3)[:, None], places), numbers(updates))
    check(Scatter(1, "sum"), sums, indices=indices, updates=updates)


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
def test_an_expert_that_is_out_of_range_is_the_first(guarded, dtype):
    x, ids, y = (
        array("float32", (1, 8)),
        array(dtype, (1, 5), "odd offset"),
        array("float32", (1, 5)),
    )
    w, far = array("float32", (3, 8), seed=1), np.iinfo(dtype).max // 2 + 2
    ids[0] = np.array([2, 1, 3, -1, far]).astype(dtype)
    products = (w @ x[0])[[2, 1, 0, 0, 0]]
    assert_writes(guarded, Experts(), products[:, None], x=x, w=w[:, None], ids=ids, y=y[..., None])


def test_a_long_running_sum_of_bytes_is_taken_in_the_type_of_its_result(guarded):
    x, y = array("bool", (1, 4500)), array("int64", (1, 4500))
    assert_writes(guarded, Cumulative("sum", 1), numbers(x).cumsum(1), x=x, y=y)


@pytest.mark.parametrize("byte_stores", [True, False])
def test_many_updates_of_bytes(open_device, byte_stores):
    """A GPU sorts those that are combined, and writes those that replace side by side."""
    can = vkconv.device().info.byte_stores
    device = open_device(guarded=True, architecture="rdna", byte_stores=byte_stores and can)
    x, y = array("uint8", (1, 5), "odd offset"), array("uint8", (1, 5), "odd offset", 1)
    indices, updates = array("uint8", (1, 1100), seed=2), array("uint8", (1, 1100), seed=3)
    indices %= 5
    sums, parts = numbers(x), {"x": x, "indices": indices, "updates": updates, "y": y}
    np.add.at(sums[0], indices[0], updates[0])
    assert_writes(device, Scatter(1, "sum"), sums, **parts)
    updates[...] = indices + 1
    assert_writes(device, Scatter(1), np.arange(1, 6), **parts)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("staging", [False, True])
def test_an_element_takes_one_byte_on_the_device_and_on_the_bus(open_device, dtype, staging):
    device, values = open_device(staging=staging), array(dtype, (33, 31))
    before = device.stats()
    tensor = vkconv.asarray(values, dtype)
    assert device.stats().bytes_uploaded - before.bytes_uploaded == values.size
    np.testing.assert_array_equal(numbers(tensor.numpy()), numbers(values))
    assert device.stats().bytes_downloaded - before.bytes_downloaded == values.size
    assert device.stats().bytes_in_use - before.bytes_in_use <= 1024
