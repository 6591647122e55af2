"""Seeded random graphs of views, layouts and fusions, for vkconv and for the float64 reference."""

import numpy as np

import vkconv
from tests.support.values import assert_close
from vkconv import reference
from vkconv.reference import ops as reference_ops

STEPS = 8
NHWC, NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
HEADS, WINDOWS = (0, 2, 1, 3), (0, 1, 3, 2, 4, 5)


class Grower:
    """Each step makes an (N, C, H, W) value from earlier ones. The choices depend on the seed and
    on shapes alone, so both modules of ops get the same graph.
    """

    def __init__(self, ops, seed, dtype):
        self.ops, self.dtype, self.random = ops, dtype, np.random.default_rng(seed)

    def grow(self, x, count=STEPS):
        values, steps = [x], [name for name in vars(Grower) if name.startswith("step_")]
        self.pixels, self.inner = x.shape[2] * x.shape[3], []
        for _ in range(count):
            a = values[-min(self.random.geometric(0.7), len(values))]
            alike = [b for b in values if (b.shape[0], b.shape[2:]) == (a.shape[0], a.shape[2:])]
            step = self.pick(*steps, "step_conv", "step_conv", "step_concat")
            values.append(getattr(self, step)(a, self.pick(*alike)))
        return values[-1], self.pick(*values), self.pick(x, *self.inner)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def weights(self, *shape):
        scale = np.prod(shape[1:]) ** -0.5
        return (self.random.standard_normal(shape) * scale).astype(self.dtype)

    def step_conv(self, a, b):
        c, taps = a.shape[1], self.pick(1, 3)
        k, groups = self.pick((b.shape[1], 1), (b.shape[1], 1), (16, 1), (13, 1), (c, c))
        w = self.weights(k, c // groups, taps, taps)
        y = self.ops.conv2d(a, w, self.weights(k), 1, taps // 2, groups=groups)
        return self.ops.leaky_relu(y + b if k == b.shape[1] else y, 0.2)

    def step_padded_conv(self, a, b):
        padded = self.ops.pad(a, ((0, 0), (0, 0), (1, 1), (2, 0)), self.pick("constant", "edge"))
        return self.ops.conv2d(padded, self.weights(8, a.shape[1], 3, 3))

    def step_concat(self, a, b):
        if a.shape == b.shape and a.shape[2] * a.shape[3] <= 2 * self.pixels and self.pick(0, 0, 1):
            return self.ops.concat([a, b], 2)
        return self.ops.concat([b, a] if a.shape[1] + b.shape[1] < 64 else [a], 1)

    def step_channels(self, a, b):
        half = a.shape[1] // 2
        return a[:, self.pick(slice(half, None), slice(half + 1), slice(None, None, -2))]

    def step_crop(self, a, b):
        return a[:, :, self.pick(0, 1) * (a.shape[2] > 3) :, :: self.pick(1, -1)]

    def step_swap(self, a, b):
        return self.ops.transpose(a, self.pick((0, 1, 3, 2), NHWC, NCHW))

    def step_shuffle(self, a, b):
        n, c, h, w = a.shape
        if c % 4 == 0 and h * w < 1.5 * self.pixels:
            return self.ops.tanh(self.ops.pixel_shuffle(a, 2))
        pairs = a.reshape(n, 2 - c % 2, -1, h, w)
        return self.ops.transpose(pairs, (0, 2, 1, 3, 4)).reshape(a.shape)

    def step_arithmetic(self, a, b):
        return self.ops.tanh(a * self.weights(a.shape[1]).reshape(-1, 1, 1) + b[:, :1])

    def step_excite(self, a, b):
        scale = self.ops.sigmoid(self.ops.mean(a, (2, 3), keepdims=True))
        return self.ops.conv2d(a * scale, self.weights(8, a.shape[1], 1, 1))

    def step_norm(self, a, b):
        groups = self.pick(1, a.shape[1], 2 - a.shape[1] % 2)
        return self.ops.silu(self.ops.group_norm(a, groups, self.weights(a.shape[1]), eps=0.1))

    def step_resample(self, a, b):
        if a.shape[2] * a.shape[3] < 1.3 * self.pixels:
            return self.ops.interpolate(a, scale_factor=2, mode=self.pick("nearest", "bilinear"))
        return self.pick(self.ops.max_pool2d, self.ops.avg_pool2d)(a, 3, self.pick(1, 2), 1)

    def step_softmax(self, a, b):
        return self.ops.softmax(a, self.pick(1, 2, 3)) * 4

    def step_linear(self, a, b):
        rows = self.ops.rms_norm(self.ops.transpose(a, NHWC), eps=0.1)
        return self.ops.transpose(self.ops.linear(rows, self.weights(16, a.shape[1])), NCHW)

    def step_attention(self, a, b):
        scores = self.ops.softmax(a @ self.ops.transpose(a, (0, 1, 3, 2)) * 0.1)
        return scores @ a

    def step_chain_after_a_conv(self, a, b):
        y = self.ops.conv2d(a, self.weights(b.shape[1], a.shape[1], 3, 3), None, 1, 1)
        return self.chain(y, b, self.pick(b, a[:, :1]))

    def step_chain_before_a_conv(self, a, b):
        x = self.ops.group_norm(a, 1, self.weights(a.shape[1]), eps=0.1) if self.pick(0, 1) else a
        taps = self.pick(1, 3)
        w = self.weights(8, a.shape[1], taps, taps)
        return self.ops.conv2d(self.chain(x, b[:, :1]), w, None, 1, taps // 2)

    def step_chain_after_a_product(self, a, b):
        y = self.layer(self.chain(a, b[:, :1]).transpose(NHWC), b.shape[1])
        return self.chain(y.transpose(NCHW), b)

    def step_shuffled_conv(self, a, b):
        if a.shape[2] * a.shape[3] > 1.5 * self.pixels:
            return self.step_space_to_depth(a, b)
        y = self.ops.conv2d(a, self.weights(self.pick(12, 32), a.shape[1], 3, 3), None, 1, 1)
        doubled = self.ops.interpolate(b[:, :1], scale_factor=2)
        return self.chain(self.ops.pixel_shuffle(y, 2), doubled)

    def step_space_to_depth(self, a, b):
        r, s = (2 - size % 2 for size in a.shape[2:])
        parts = [a[:, :8, i::r, j::s] for j in range(s) for i in range(r)]
        return self.ops.concat(parts, 1)

    def step_heads(self, a, b):
        """Flattened and joined, as a detector's are."""
        (n, _, h, w), order = a.shape, self.pick((0, 1, 2, 3), NHWC)
        heads = [self.ops.conv2d(x, self.weights(8, x.shape[1], 1, 1)) for x in (a, b)]
        joined = self.ops.concat([y.transpose(order).reshape(n, -1) for y in heads], 1)
        return self.ops.tanh(joined.reshape(n, 16, h, w))

    def step_roll(self, a, b):
        return self.ops.roll(a, (1, -2), self.pick((2, 3), (1, 2)))

    def step_reduction(self, a, b):
        x, axes = self.chain(a, b[:, :1]), self.pick(1, 3, (2, 3), (0, 2, 3))
        reduce = self.pick(self.ops.sum, self.ops.mean, self.ops.max)
        return a * self.chain((reduce(x * x, axes, keepdims=True) + 1) ** -0.5)

    def step_norm_in_pieces(self, a, b):
        x, axes = self.chain(a, b[:, :1]), self.pick(1, 3, (2, 3))
        centred = x - x.mean(axes, keepdims=True) if self.pick(0, 1) else x
        y = centred / ((centred * centred).mean(axes, keepdims=True) + 0.1) ** 0.5
        return self.chain(y, x)

    def step_gate(self, a, b):
        rows, width = a.transpose(NHWC), self.pick(8, 16, 20)
        if self.pick(0, 1):
            up, gate = (y := self.layer(rows, 2 * width))[..., :width], y[..., width:]
        else:
            up, gate = self.layer(rows, width), self.layer(rows, width)
        return (self.pick(self.ops.silu, self.ops.gelu)(gate) * self.ops.tanh(up)).transpose(NCHW)

    def step_window_attention(self, a, b):
        """A block of Swin, with Q, K and V apart."""
        (n, c, h, w), shift, heads = a.shape, self.pick(0, 1), self.pick(1, 2)
        r, s = (max(each for each in (1, 2, 3, 4, 5) if size % each == 0) for size in (h, w))
        rows = self.ops.layer_norm(a.transpose(NHWC), c, eps=0.1)
        rows = self.ops.roll(rows, (-shift, -shift), (1, 2)).reshape(n, h // r, r, w // s, s, c)
        rows = rows.transpose(WINDOWS).reshape(-1, r * s, c)
        q, k, v = (
            self.layer(rows, 16).reshape(-1, r * s, heads, 16 // heads).transpose(HEADS)
            for _ in range(3)
        )
        scores = (q * 0.25) @ k.mT + self.weights(heads, r * s, r * s)
        if shift:
            mask = -100 * (self.weights(h * w // (r * s), 1, r * s, r * s) > 0).astype(self.dtype)
            scores = (scores.reshape(n, -1, *scores.shape[1:]) + mask).reshape(scores.shape)
        y = self.layer((self.ops.softmax(scores) @ v).transpose(HEADS).reshape(-1, r * s, 16), c)
        y = y.reshape(n, h // r, w // s, r, s, c).transpose(WINDOWS).reshape(n, h, w, c)
        return a + self.ops.roll(y, (shift, shift), (1, 2)).transpose(NCHW)

    def layer(self, rows, width):
        w, bias = self.weights(width, rows.shape[-1]), self.weights(width)
        return self.pick(
            lambda: self.ops.linear(rows, w, bias), lambda: rows @ w.T, lambda: rows @ w.T + bias
        )()

    def chain(self, x, *others):
        """Up to four elementwise steps. The others broadcast to x."""
        ops, start = self.ops, x
        for _ in range(self.pick(1, 2, 3, 4)):
            other, row = self.pick(start, *others), self.weights(x.shape[1]).reshape(-1, 1, 1)
            match self.pick(*range(8)):
                case 0 | 1:
                    x = self.pick(ops.relu, ops.silu, ops.gelu, ops.tanh, ops.hardswish)(x)
                case 2:
                    x = x * self.pick(0.5, -1.5, 1) + other
                case 3:
                    x = other - x / self.pick(1, 3)
                case 4:
                    x = x * ops.sigmoid(other)
                case 5:
                    x = x * row + row
                case 6:
                    x = ops.prelu(x, row.ravel())
                case _:
                    x = ops.clip(x, -2, 1.5)
        self.inner.append(self.pick(start, x))
        return x


def assert_as_float64(results, x, seed, count=STEPS):
    """Holds the results of a seed's graph on x to the reference."""
    exact = Grower(reference_ops, seed, x.dtype).grow(x.astype(float), count)
    tolerance = reference.tolerance(x.dtype)
    for index, result in enumerate(results):
        if not reference.error(result, exact[index]) <= tolerance:
            # Many steps can cancel, and so magnify each one's rounding. Eager ops show how much.
            eager = Grower(vkconv, seed, x.dtype).grow(vkconv.asarray(x), count)[index]
            error = reference.error(eager, exact[index])
            assert error <= 10 * tolerance
            assert_close(result, exact[index], 2 * error)
        assert (result.shape, result.dtype) == (exact[index].shape, x.dtype)
