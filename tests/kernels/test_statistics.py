"""Reductions, norms and softmax on any axes and strides, in whole rows and in segments."""

import math
import random

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal
from vkconv.compiler.apply import apply, apply_all
from vkconv.ir.chain import Kept, call, steps_of
from vkconv.ir.reduce import Moments, Norm, Sums
from vkconv.kernels import strided
from vkconv.kernels.reduce import rows

pytestmark = pytest.mark.kernels

POSES = {"own": {}, "gpu": {"architecture": "unknown", "kind": "discrete", "cores": 6}}


@pytest.fixture(params=POSES)
def posing(request, open_device):
    return open_device(guarded=True, **POSES[request.param])


def stored(x, order, step=1):
    """x as a tensor whose axes lie in this order, the outermost with this step."""
    memory = np.repeat(x.transpose(order), abs(step), 0)[:: np.sign(step)]
    return vkconv.asarray(memory.copy())[::step].transpose(tuple(np.argsort(order).tolist()))


def normalized(x, axes, groups=1, centred=True):
    if groups > 1:
        apart = x.reshape(*x.shape[: axes[0]], groups, -1, *x.shape[axes[0] + 1 :])
        return normalized(apart, tuple(a + 1 for a in axes), 1, centred).reshape(x.shape)
    x = x - x.mean(axes, keepdims=True) * centred
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


def of_sums(x, tensor, axes, draw):
    other, centre = normal(*x.shape, seed=1), normal(x.shape[-1], seed=2)
    masked = call("where", call("less", "other", "centre"), 0.0, "x", kept=Kept("g", tensor.dtype))
    given = {"x": tensor, "other": vkconv.asarray(other), "centre": vkconv.asarray(centre)}
    g = np.where(other < centre, 0, x)
    sums = [each.sum(axes, keepdims=True) for each in (g, g * (other - centre))]
    return apply_all("sums", Sums(axes, prologue=steps_of(masked)), given), [sums[0], g, sums[1]]


def of_moments(x, tensor, axes, draw):
    expected = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return apply_all("moments", Moments(axes), {"x": tensor}), expected


def of_a_norm(x, tensor, axes, draw):
    size, centred = x.shape[axes[0]], draw.random() < 0.7
    groups = draw.choice([n for n in range(1, size + 1) if size % n == 0])
    other, weight = normal(*x.shape, seed=1), normal(size, *[1] * (x.ndim - 1 - axes[0]), seed=2)
    chains = {
        "prologue": steps_of(call("add", "x", "other", kept=Kept("sum", tensor.dtype))),
        "epilogue": steps_of(call("mul", "y", "weight")),
    }
    given = {"x": tensor, "other": vkconv.asarray(other), "weight": vkconv.asarray(weight)}
    total = (x + other).astype("f4").astype(float)
    found = apply_all("norm", Norm(axes, centred, 1e-5, groups=groups, **chains), given)
    return found, [normalized(total, axes, groups, centred) * weight, total]


def of_a_reduction(x, tensor, axes, draw):
    name = draw.choice(["sum", "mean", "max", "min"])
    return [getattr(vkconv, name)(tensor, axes)], [getattr(np, name)(x, axes)]


def of_a_softmax(x, tensor, axes, draw):
    logs = x - np.log(np.exp(x).sum(axes[0], keepdims=True))
    if draw.random() < 0.5:
        return [vkconv.log_softmax(tensor, axes[0])], [logs]
    return [vkconv.softmax(tensor, axes[0])], [np.exp(logs)]


OPS = [of_a_norm, of_moments, of_sums, of_a_reduction, of_a_softmax]
SEEDS = [pytest.param(n, marks=[pytest.mark.slow] * (n >= 5)) for n in range(60)]


@pytest.mark.subgroups
@pytest.mark.parametrize("seed", SEEDS)
def test_random_rows(posing, monkeypatch, seed):
    draw, shape = random.Random(seed), (1 << 20,)
    while math.prod(shape) > 20000:
        shape = draw.choices([1, 2, 3, 4, 8, 12, 20, 37, 64, 300], k=draw.randint(1, 4))
    every = range(len(shape))
    axes = tuple(sorted(draw.sample(every, draw.randint(1, len(shape)))))
    monkeypatch.setattr(rows, "_TINY", 0)
    monkeypatch.setattr(rows, "MOST_STEPS", draw.choice([4, 512]))
    monkeypatch.setattr(rows, "_LARGE_FOR_A_CORE", draw.choice([0, 1 << 20]))
    if draw.random() < 0.2:
        monkeypatch.setattr(strided, "SPAN_LIMIT", max(4096, 2 * math.prod(shape)))
    if seed % 7 == 3:
        monkeypatch.setattr(vkconv.DeviceInfo, "work_budget", 1e5)
    x = normal(*shape, dtype=draw.choice(["f4", "f4", "f2"])) + 1
    tensor = stored(x, draw.sample(every, len(shape)), draw.choice([1, 1, 1, 2, -1]))
    for pair in zip(*OPS[seed % len(OPS)](x.astype(float), tensor, axes, draw), strict=True):
        assert_close(*pair)


@pytest.mark.subgroups
@pytest.mark.parametrize(("channels", "groups", "side"), [(40, 4, 23), (24, 2, 101)])
def test_a_group_norm_with_channels_last_keeps_a_flat_image_exact(posing, channels, groups, side):
    x = normal(2, channels, side, side) / 100 + np.float32(100.1)
    x[0, 0, 0, 0] = 101  # The first element of a row is no guide to its mean.
    y = vkconv.group_norm(stored(x, (0, 2, 3, 1)), groups)
    assert_close(y, normalized(x.astype(float), (1, 2, 3), groups))


def test_segments_of_a_softmax_may_be_masked_whole(posing, monkeypatch):
    monkeypatch.setattr(rows, "MOST_STEPS", 4)
    x = np.full((3, 20000), -np.inf, np.float32)
    x[0, -2:], x[1] = (0, -20), np.finfo(np.float32).min
    y = vkconv.log_softmax(x).numpy()
    assert y[0, -2:] == pytest.approx([-math.exp(-20), -20], rel=1e-5)
    assert np.isneginf(y[0, :-2]).all()
    assert y[1] == pytest.approx(-math.log(20000))
    assert np.isnan(y[2]).all()


def test_the_moments_of_nothing_and_of_an_infinity(guarded):
    x = np.ones((2, 40), np.float32)
    x[0, 7] = np.inf
    mean, variance = apply_all("moments", Moments((1,)), {"x": vkconv.asarray(x)})
    assert np.array_equal([mean, variance], [[[np.inf], [1]], [[np.nan], [0]]], equal_nan=True)
    assert np.isnan(apply("moments", Moments((1,)), {"x": vkconv.zeros((2, 0))})).all()
