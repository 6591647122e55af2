"""Seeded random graphs give in tiles what they give whole."""

import math

import numpy as np
import pytest

import vkconv
from tests.support.budgets import tile_count, with_peak
from tests.support.values import assert_close, normal
from vkconv import reference
from vkconv.compiler.apply import apply_all
from vkconv.ir.reduce import Sums
from vkconv.ir.window import Window

SIZES = {1: (6001,), 2: (83, 71), 3: (19, 17, 21)}


class Grower:
    """Each step makes a value with the same number of spatial axes from earlier ones."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def grow(self, x, count=6):
        values, steps = [x], [name for name in vars(Grower) if name.startswith("step_")]
        self.rank, self.usual = x.ndim - 2, math.prod(x.shape[2:])
        for _ in range(count):
            a = values[-1]
            b = self.pick(*[b for b in values if b.shape[2:] == a.shape[2:]])
            values.append(getattr(self, self.pick(*steps, "step_conv"))(a, b))
        return values[-1], self.pick(*values[1:])

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def each(self, *options):
        return tuple([self.pick(*options) for _ in range(self.rank)])

    def weights(self, *shape):
        return self.random.standard_normal(shape, np.float32) * math.prod(shape[1:]) ** -0.5

    def op(self, name):
        return getattr(vkconv, f"{name}{self.rank}d")

    def is_large(self, a):
        return math.prod(a.shape[2:]) >= self.usual and min(a.shape[2:]) > 8

    def step_conv(self, a, b):
        c, taps, dilation = a.shape[1], self.each(1, 2, 3, 3), self.each(1, 1, 2)
        k, groups = self.pick((8, 1), (5, 1), (c, c))
        padding = [(self.pick(0, 1, 2), self.pick(0, 1, 2)) for _ in taps]
        stride = self.each(1, 2, 3) if self.is_large(a) else 1
        mode = self.pick("zeros", "zeros", "reflect", "replicate", "circular")
        if min(a.shape[2:]) < 7:
            return a
        w = self.weights(k, c // groups, *taps)
        return self.op("conv")(a, w, None, stride, padding, dilation, groups, padding_mode=mode)

    def step_transposed(self, a, b):
        stride = (1,) * self.rank if self.is_large(a) else self.each(1, 2, 3)
        w, extra = self.weights(a.shape[1], 6, *self.each(1, 2, 3, 4)), [s - 1 for s in stride]
        return self.op("conv_transpose")(a, w, self.weights(6), stride, self.each(0, 1), extra)

    def step_dense(self, a, b):
        w = self.weights(b.shape[1], a.shape[1] + b.shape[1], *[3] * self.rank)
        return vkconv.leaky_relu(self.op("conv")(vkconv.concat([a, b], 1), w, padding=1)) + b

    def step_skip(self, a, b):
        low = self.op("conv")(a, self.weights(4, a.shape[1], *[3] * self.rank), None, 2, 1)
        return vkconv.concat([b, vkconv.interpolate(low, a.shape[2:])], 1)

    def step_resize(self, a, b):
        smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][self.rank - 1]
        factor = self.pick(0.5, 0.7) if self.is_large(a) else self.pick(2, 1.3)
        mode = self.pick("nearest", *smooth)
        corners = None if mode == "nearest" else self.pick(False, True)
        return vkconv.interpolate(a, scale_factor=factor, mode=mode, align_corners=corners)

    def step_pool(self, a, b):
        pool = self.op(self.pick("max_pool", "avg_pool"))
        return pool(a, 3, 1 + self.is_large(a), 1, ceil_mode=self.pick(False, True))

    def step_pad(self, a, b):
        pads = [(0, 0), (0, 0), *zip(self.each(0, 1, 3), self.each(0, 2), strict=True)]
        return vkconv.pad(a, pads, self.pick("constant", "edge", "reflect", "wrap"))

    def step_shuffle(self, a, b):
        if self.rank != 2 or self.is_large(a):
            return a[(..., *self.each(slice(1, None), slice(None, None, -1), slice(-1)))]
        return vkconv.pixel_shuffle(vkconv.conv2d(a, self.weights(12, a.shape[1], 1, 1)), 2)

    def step_norm(self, a, b):
        groups = self.pick(1, a.shape[1], 2 - a.shape[1] % 2)
        return vkconv.silu(vkconv.group_norm(a + 1, groups, self.weights(a.shape[1])))

    def step_excite(self, a, b):
        axes = tuple(range(2, a.ndim))
        pooled = self.pick(vkconv.mean, vkconv.max)(a, axes, keepdims=True)
        w = self.weights(b.shape[1], a.shape[1], *[1] * self.rank)
        return b * vkconv.sigmoid(self.op("conv")(pooled, w))

    def step_channels(self, a, b):
        return vkconv.softmax(a, 1) * 4 - b[:, :1]


def assert_tiles_agree(seed, divisors=(2, 5)):
    """It gives the number of tiles."""
    x = normal(1 + seed % 4 // 3, 4, *SIZES[(2, 1, 2, 3, 2)[seed % 5]], seed=seed)

    def grown(x):
        return Grower(seed).grow(x)

    def within(memory):
        compiled = vkconv.compile(grown, memory=memory)
        results, peak = with_peak(lambda: [*map(np.asarray, compiled(x))])
        return results, peak, tile_count(compiled.explain(x))

    whole, whole_peak, _ = within(None)
    tiles = 0
    for divisor in divisors:
        results, peak, count = within(budget := whole_peak // divisor)
        assert peak <= budget
        tiles += count
        for result, expected in zip(results, whole, strict=True):
            assert_close(result, expected, 1e-5)
    return tiles


@pytest.mark.parametrize(
    "seed",
    [
        *range(3),
        *(pytest.param(n, marks=[pytest.mark.slow, pytest.mark.thorough]) for n in range(3, 12)),
    ],
)
def test_random_graphs(device, seed):
    assert assert_tiles_agree(seed) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("axes", [2, 3, (1, 2), (0, 3)])
@pytest.mark.parametrize("reduce", [vkconv.mean, vkconv.sum, vkconv.max])
def test_a_statistic_over_some_axes_with_a_halo_on_the_others(reduce, axes):
    x, w = normal(2, 8, 48, 60) + 3, normal(8, 8, 3, 3, seed=1) / 8

    def pooled(x):
        return reduce(x + vkconv.conv2d(x, w, padding=1), axes)

    tiled = vkconv.compile(pooled, memory=x.nbytes // 4)
    assert tile_count(tiled.explain(x)) > 4
    assert_close(tiled(x), vkconv.compile(pooled)(x).numpy(), 1e-5)


def test_statistics_with_chains_around_them_are_tiled():
    def statistics(x, other):
        given = {"x": x, "other": other, "centre": vkconv.ones((8, 1, 1))}
        total = x + other
        return (
            vkconv.sqrt(vkconv.sum(x * x, (2, 3))),
            x.var((0, 2, 3)),
            *apply_all("sums", Sums((0, 2, 3)), given),
            total,
            vkconv.group_norm(total, 2) * other,
        )

    arrays = [normal(1, 8, 64, 60, seed=seed) + 2 for seed in (1, 2)]
    tiled = vkconv.compile(statistics, memory=2 * arrays[0].nbytes)
    assert tile_count(tiled.explain(*arrays)) > 4
    for result, expected in zip(tiled(*arrays), vkconv.compile(statistics)(*arrays), strict=True):
        assert_close(result, expected.numpy(), 1e-5)


def test_a_random_graph_where_the_host_cannot_map_the_device(open_device, hazards):
    open_device(staging=True, architecture="rdna", kind="discrete", matrix_shapes=())
    assert assert_tiles_agree(20, divisors=[2]) >= 2


@pytest.mark.kernels
def test_a_random_graph_under_the_guard(guarded):
    """The guard's own copies would count toward the peak."""
    x, grown = normal(1, 4, 41, 37), lambda x: Grower(20).grow(x)
    tiled = vkconv.compile(grown, memory=4 * x.nbytes)
    assert tile_count(tiled.explain(x)) >= 2
    for result, expected in zip(tiled(x), vkconv.compile(grown)(x), strict=True):
        assert_close(result, expected.numpy(), 1e-5)


def test_a_halo_that_is_one_pixel_short_is_seen(monkeypatch):
    right = Window._inputs

    def short(self, made):
        read = right(self, made)
        return range(read.start + (read.start > 0), read.stop)

    x, w = normal(1, 8, 64, 64), normal(8, 8, 3, 3)
    expected = reference.conv(x, w, padding=1)

    def error():
        tiled = vkconv.compile(lambda x: vkconv.conv2d(x, w, padding=1), memory=x.nbytes)
        return reference.error(tiled(x), expected)

    assert error() < 1e-5
    monkeypatch.setattr(Window, "_inputs", short)
    assert error() > 1e-2


def test_a_write_to_every_other_column_goes_in_tiles_of_rows():
    x, w = normal(1, 8, 96, 20), normal(8, 8, 3, 3) / 8

    def striped(x):
        y = vkconv.conv2d(x, w, padding=1)
        y[..., ::2] += 1
        return vkconv.conv2d(y, w, padding=1)

    tiled = vkconv.compile(striped, memory=x.nbytes)
    assert tile_count(tiled.explain(x)) >= 2
    assert_close(tiled(x), striped(x).numpy(), 1e-5)
