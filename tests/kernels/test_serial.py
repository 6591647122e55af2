"""A dispatch of few, long invocations must not hide from the watchdog's budget."""

import pytest

from tests.support.vendors import GPUS
from vkconv.core.dtypes import FLOAT32, INT64
from vkconv.core.view import View
from vkconv.ir.index import Scatter
from vkconv.ir.reduce import Cumulative, Reduce, Softmax
from vkconv.kernels.lower import lower
from vkconv.kernels.policy import Target

NAVI31 = GPUS["navi31"]


def floats(*shape):
    return View.dense(shape, FLOAT32)


def dispatches(op, **views):
    return lower(op, views, Target(NAVI31)).schedule.dispatches


def scattered(count, width, index_width):
    indices, y = View.dense((count, index_width), INT64), floats(1000, width)
    return dispatches(Scatter(0, "sum"), x=y, indices=indices, updates=floats(count, width), y=y)


@pytest.mark.parametrize(("count", "width"), [(1 << 20, 1), (1 << 14, 768)])
def test_a_gpu_takes_many_updates_side_by_side(count, width):
    found = scattered(count, width, 1)
    assert {each.shader.stem for each in found} == {"merge", "scatter_sorted"}
    assert len(found) < 30


def test_lines_that_fill_a_gpu_are_not_sorted():
    assert {each.shader.stem for each in scattered(2048, 4096, 4096)} == {"scatter"}


@pytest.mark.parametrize(
    "launches",
    [
        lambda n: scattered(1024, n, n),
        lambda n: dispatches(Cumulative("sum", 0), x=floats(4096, n), y=floats(4096, n)),
        lambda n: dispatches(Softmax(1), x=floats(n, 1 << 14), y=floats(n, 1 << 14)),
        lambda n: dispatches(Reduce("sum", (1,)), x=floats(n, 1 << 14), y=floats(n, 1)),
        lambda n: dispatches(Reduce("argmax", (1,)), x=floats(n, 128), y=View.dense((n, 1), INT64)),
    ],
    ids=["scatter", "cumulative", "softmax", "reduce", "search"],
)
def test_one_line_lasts_as_long_as_several(launches):
    one, several = (sum(each.work for each in launches(lines)) for lines in (1, 8))
    assert one == several
