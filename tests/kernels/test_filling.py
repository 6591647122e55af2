"""What norms and reductions launch on navi31. These are counts, and no speeds."""

import math

import pytest

from tests.support.vendors import GPUS
from vkconv.core.dtypes import FLOAT16, FLOAT32, Type
from vkconv.core.view import View
from vkconv.ir.chain import call, steps_of
from vkconv.ir.reduce import Moments, Norm, Reduce, Softmax, Sums
from vkconv.kernels.lower import lower
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import SPAN_LIMIT

NAVI31 = GPUS["navi31"]
ORDERS = {"channels first": None, "channels last": (0, 2, 3, 1)}
each_layout = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
each_type = pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)


def launches(op, shape, dtype=FLOAT32, order=None, **others):
    views = {"x": View.dense(shape, dtype, order), **others}
    results = op.infer({role: Type(view.shape, view.dtype) for role, view in views.items()})
    views |= {role: View.dense(each.shape, each.dtype, order) for role, each in results.items()}
    return lower(op, views, Target(NAVI31)).schedule.dispatches


def readers_of_x(dispatches):
    return [each for each in dispatches if each.reads["x"].operand == "x"]


def fills(dispatches):
    return all(math.prod(each.grid) >= NAVI31.cores for each in readers_of_x(dispatches))


@each_layout
@each_type
@pytest.mark.parametrize(
    ("shape", "groups", "most"),
    [
        ((1, 320, 64, 64), 32, 2),
        ((1, 960, 64, 64), 32, 2),
        ((1, 640, 32, 32), 32, 2),
        ((1, 128, 512, 512), 32, 3),
        ((1, 64, 1080, 1920), 64, 3),
        ((1, 3, 2001, 3001), 3, 3),
        ((2, 24, 300, 300), 1, 3),
    ],
)
def test_a_group_norm_fills_the_card(shape, groups, most, dtype, order):
    op = Norm((1, 2, 3), True, 1e-5, groups=groups, epilogue=steps_of(call("mul", "y", "w")))
    found = launches(op, shape, dtype, order, w=View.dense((shape[1], 1, 1), dtype))
    assert len(found) <= most
    assert len(readers_of_x(found)) <= 2
    assert fills(found)


@each_layout
@pytest.mark.parametrize("shape", [(32, 64, 112, 112), (32, 512, 28, 28), (32, 2048, 7, 7)])
@pytest.mark.parametrize("kind", [Moments, Sums])
def test_a_batch_norms_statistics_take_one_pass(kind, shape, order):
    centre, other = View.dense((shape[1], 1, 1), FLOAT32), View.dense(shape, FLOAT32, order)
    others = {"centre": centre, "other": other} if kind is Sums else {}
    first, *rest = launches(kind((0, 2, 3)), shape, FLOAT32, order, **others)
    assert readers_of_x([first, *rest]) == [first]
    assert fills([first])
    assert len(rest) <= 1
    assert first.writes["y"].size <= first.reads["x"].size / 50


@each_layout
@each_type
@pytest.mark.parametrize("axes", [(2, 3), (0, 1, 2, 3), (1,), (1, 3)])
@pytest.mark.parametrize("shape", [(1, 32, 112, 112), (1, 256, 200, 304), (2, 3, 999, 1001)])
def test_a_large_reduction_fills_the_card(shape, axes, dtype, order):
    found = launches(Reduce("mean", axes), shape, dtype, order)
    assert len(found) <= 2
    assert fills(found)


@pytest.mark.parametrize("shape", [(1, 240, 28, 28), (1, 672, 14, 14), (1, 1152, 7, 7)])
def test_a_small_pool_is_one_dispatch(shape):
    assert len(launches(Reduce("mean", (2, 3)), shape, FLOAT16, ORDERS["channels last"])) == 1


@pytest.mark.parametrize("shape", [(197, 768), (16384, 180), (1, 4096), (9000, 8192)])
def test_a_short_row_is_read_once(shape):
    (only,) = launches(Norm((1,), True, 1e-5), shape)
    assert only.constants["ONE_BATCH"]


def test_a_softmax_of_one_long_row_fills_the_card():
    found = launches(Softmax(1), (1, 1 << 22))
    assert len(found) == 2
    assert fills(found)


@each_layout
@pytest.mark.parametrize("op", [Norm((1, 2, 3), True, 0.0, groups=2), Reduce("sum", (0, 1, 3))])
def test_no_dispatch_reaches_across_too_much_of_a_huge_image(op, order):
    shape = (1, 6, 20001, 20000)
    found = readers_of_x(launches(op, shape, FLOAT32, order))
    assert max(each.reads["x"].size for each in found) <= SPAN_LIMIT
    passes = sum(each.reads["x"].touched for each in found) / (4 * math.prod(shape))
    assert passes == pytest.approx(2 if isinstance(op, Norm) else 1)
