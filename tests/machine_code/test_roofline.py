"""The roofline's bytes beside those that the machine code touches, and its shaders' FLOPs."""

import math

import numpy as np
import pytest

import vkconv
from tests.support.values import normal
from tools import rdna3
from vkconv.compiler import ceilings, roofline
from vkconv.compiler.replay import Replay
from vkrt import PreparedDispatch

pytestmark = pytest.mark.one_mode

X = normal(1, 32, 24, 24)
SQUARE, POINT, DEPTHWISE, LAST, UP, DENSE = (
    vkconv.pack(normal(*shape) / 16)
    for shape in (
        *((32, 32, 3, 3), (32, 16, 1, 1), (32, 1, 3, 3)),
        *((3, 32, 3, 3), (32, 16, 2, 2), (256, 576)),
    )
)
ROWS = np.array([20, 3, 11])


def convolutions(x):
    y = vkconv.conv2d(x, SQUARE, padding=1, activation="relu")
    y = vkconv.conv2d(y, DEPTHWISE, padding=1, groups=32) + x
    return vkconv.conv2d(y, LAST, padding=1), vkconv.conv_transpose2d(y, UP, stride=2)


def slices_and_strides(x):
    y = vkconv.conv2d(x, SQUARE, padding=1)
    half = vkconv.conv2d(y[:, 16:], POINT, stride=2)
    sparse = vkconv.conv2d(y, SQUARE, stride=2, dilation=2)
    joined = vkconv.concat([half, vkconv.max_pool2d(y, 1, 2), y[:, :8, ::2, 1::2] * 2], 1)
    return vkconv.avg_pool2d(joined, 2), sparse


def broadcasts_and_rows(x):
    y = x * x.mean((2, 3), keepdims=True) + x[:, :1, :1]
    y = vkconv.layer_norm(y.reshape(32, 576), 576, weight=x[0, 0].reshape(576))
    return vkconv.softmax(y), vkconv.take(y, ROWS, 0), y[:, ::3].cumsum(0)


def products(x):
    rows = vkconv.relu(x).reshape(32, 576)
    heads = rows.reshape(4, 96, 48)
    batched = heads @ heads[:, :64].transpose(0, 2, 1)  # Its weights are packed in each run.
    return vkconv.linear(rows, DENSE), vkconv.linear(rows[:1], DENSE), batched


def attention_and_norms(x):
    y = vkconv.silu(vkconv.group_norm(vkconv.conv2d(x, SQUARE, padding=1), 2))
    y = vkconv.conv2d(y, POINT, groups=2)
    q, k, v = y.reshape(1, 96, 3, 2, 32).transpose(2, 0, 3, 1, 4)
    return vkconv.attention(q, k, v)


def gradients(x):
    dy = x[:, :, ::2, ::2]
    return vkconv.grad.conv2d_weight(x, (32, 32, 3, 3), dy, stride=2, padding=1)


@pytest.mark.parametrize("precision", ["full", "half"])
@pytest.mark.parametrize(
    "function",
    [
        convolutions,
        slices_and_strides,
        broadcasts_and_rows,
        products,
        attention_and_norms,
        gradients,
    ],
)
def test_each_dispatch_touches_the_bytes_that_it_is_said_to(
    device, monkeypatch, function, precision
):
    """A shader also loads its push constants, and may skip some fields of a table."""
    replays, run = [], Replay.run
    monkeypatch.setattr(Replay, "run", lambda self, x: replays.append(self) or run(self, x))
    compiled = vkconv.compile(function, precision=precision)
    totals = compiled.explain(X).totals
    with rdna3.counting() as found:
        compiled(X)
    steps = [step for layer in replays[0].layers for step in layer.steps]
    said = [roofline.moved_bytes(step) for step in steps if isinstance(step, PreparedDispatch)]
    assert (totals.dispatches, totals.moved_bytes) == (
        len(found),
        sum(map(roofline.moved_bytes, steps)),
    )
    for counts, nbytes in zip(found, said, strict=True):
        assert nbytes == pytest.approx(counts.touched_bytes, rel=0.02, abs=256), counts.shader


def test_the_ceilings_count_the_products_that_run(device, monkeypatch):
    """With a clock that always reads one second, a rate is the work of one dispatch."""
    monkeypatch.setattr(device.runtime, "time", lambda record: record() or 1.0)
    for name, value in {"_measured": {}, "_COPY_BYTES": 8192, "_STEPS": 2, "_RUNS": 1}.items():
        monkeypatch.setattr(ceilings, name, value)
    with rdna3.counting() as found:
        measured = ceilings.measured(device)
    ran = {}
    for counts in found:
        per_lane = {"ceiling": 2, "half_products": 4, "byte_products": 8}
        each = per_lane.get(counts.shader, 0) * counts.wave_size
        flops = counts.loop_fmas * (each or 2 * math.prod(device.info.matrix_shapes[0]))
        ran[counts.shader] = max(flops, ran.get(counts.shader, 0))
    assert [*measured.flops.values()] == [*ran.values()]
    assert [*measured.flops] == ["floats", "dots", "byte dots", "matrices"]
    assert measured.bandwidth == found[-1].touched_bytes
