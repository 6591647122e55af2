"""Typical uses of each fusion, which `vkconv check` holds to float64 and `vkconv bench` times."""

from typing import Any

from vkconv.measure.example import Example


def _layer_norm(ops: Any, x: Any) -> Any:
    d = x - x.mean(-1, keepdims=True)
    return d / ((d * d).mean(-1, keepdims=True) + 1e-5) ** 0.5


def _grouped_attention(ops: Any, q: Any, k: Any) -> Any:
    repeated = ops.broadcast_to(k, (64, 2, 4, 9, 64)).reshape(q.shape)
    return ops.attention(q, repeated, repeated)


def _shifted_windows(ops: Any, x: Any) -> Any:
    rolled = ops.roll(x, (-4, -4), (1, 2))
    return rolled.reshape(1, 8, 8, 8, 8, 32).transpose(0, 1, 3, 2, 4, 5).reshape(64, 64, 32)


_IMAGE, _IMAGES, _GATES = (1, 32, 56, 56), (2, 32, 28, 28), (2, 32, 1, 1)
_FILTERS, _CHANNELS = (32, 32, 1, 1), (32,)
_ROWS, _ROW, _MATRIX = (512, 1024), (1024,), (1024, 1024)
_BORDER = (0, 0), (0, 0), (1, 1), (1, 1)
_HEADS = (64, 8, 9, 64)  # Windows of 3×3.

PATTERNS = [
    Example(
        "conv(pad)",
        lambda ops, x, w: ops.conv2d(ops.pad(x, _BORDER), w),
        (_IMAGE,),
        (_FILTERS,),
    ),
    Example("SiLU in pieces", lambda ops, x: x * ops.sigmoid(x), (_ROWS,)),
    Example("layer norm in pieces", _layer_norm, (_ROWS,)),
    Example(
        "attention in pieces",
        lambda ops, q, k, v: ops.softmax(q @ k.mT / 8) @ v,
        (_HEADS,) * 3,
    ),
    Example(
        "attention on repeated keys",
        _grouped_attention,
        (_HEADS, (64, 2, 1, 9, 64)),
    ),
    Example(
        "Q, K and V of one x, then attention",
        lambda ops, x, *w: ops.attention(*(x @ each for each in w), scale=1 / 512),
        (_HEADS,),
        ((64, 64),) * 3,
        dispatches=2,
    ),
    Example(
        "GEGLU on the halves of one product",
        lambda ops, x, w: (y := x @ w)[..., :256] * ops.gelu(y[..., 256:]),
        (_HEADS,),
        ((64, 512),),
        dispatches=2,
    ),
    Example(
        "a cheap chain again in a reduction",
        lambda ops, x, b: (d := ops.relu(x - b)) / (d.sum(-1, keepdims=True) + 1),
        (_ROWS,),
        (_ROW,),
        dispatches=2,
    ),
    Example(
        "elementwise chain",
        lambda ops, x, y, b: ops.tanh(x * 0.5 + b) * ops.relu(y - x) / 3,
        (_ROWS, _ROWS),
        (_ROW,),
    ),
    Example(
        "tanh(reshape(conv))",
        lambda ops, x, w: ops.tanh(ops.conv2d(x, w).reshape(1, 32, -1)),
        (_IMAGE,),
        (_FILTERS,),
    ),
    Example(
        "relu(batch_norm(conv) + r)",
        lambda ops, x, r, w, m, v: ops.relu(
            ops.batch_norm(ops.conv2d(x, w), m, v * v + 1, v, m) + r
        ),
        (_IMAGE, _IMAGE),
        (_FILTERS, _CHANNELS, _CHANNELS),
    ),
    Example(
        "silu(conv + bias) + r",
        lambda ops, x, r, w, b: ops.silu(ops.conv2d(x, w, b)) + r,
        (_IMAGE, _IMAGE),
        (_FILTERS, _CHANNELS),
    ),
    Example(
        "tanh(conv + t) × gate + r + s",
        lambda ops, x, t, gate, r, s, w: ops.tanh(ops.conv2d(x, w) + t) * gate + r + s,
        (_IMAGES, _GATES, (2, 1, 28, 28), _IMAGES, _IMAGES),
        (_FILTERS,),
    ),
    Example(
        "rms_norm × weight + bias",
        lambda ops, x, w, b: ops.rms_norm(x) * w + b,
        (_ROWS,),
        (_ROW, _ROW),
    ),
    Example(
        "rms_norm × weight + term",
        lambda ops, x, t, w: ops.rms_norm(x) * w + t,
        (_ROWS, _ROWS),
        (_ROW,),
    ),
    Example(
        "silu(group_norm)",
        lambda ops, x, w, b: ops.silu(ops.group_norm(x, 8, w, b)),
        ((16, 32, 28, 28),),
        (_CHANNELS, _CHANNELS),
    ),
    Example(
        "conv × SiLU's gradient",
        lambda ops, x, z, w: ops.conv2d(x, w) * (s := ops.sigmoid(z)) * (1 + z * (1 - s)),
        (_IMAGE, _IMAGE),
        (_FILTERS,),
    ),
    Example(
        "a cheap chain again in each chain that reads it",
        lambda ops, x, b: (d := x - b) * ops.tanh(ops.mean(d * d * d, 0)),
        (_ROWS,),
        (_ROW,),
        dispatches=2,
    ),
    Example(
        "rms_norm(a + b + c) × weight",
        lambda ops, a, b, c, w: ops.rms_norm(a + b + c) * w,
        (_ROWS, _ROWS, _ROWS),
        (_ROW,),
    ),
    Example(
        "a + b, and its rms_norm",
        lambda ops, a, b: (total := a + b, ops.rms_norm(total)),
        (_ROWS, _ROWS),
    ),
    Example("sqrt(sum(x · x))", lambda ops, x: ops.sum(x * x, 1) ** 0.5, (_ROWS,)),
    Example(
        "silu(x·G) × (x·U)",
        lambda ops, x, g, u: ops.silu(ops.linear(x, g)) * ops.linear(x, u),
        ((1, 1024),),
        (_MATRIX, _MATRIX),
    ),
    Example(
        "sigmoid(linear(silu(linear)))",
        lambda ops, x, v, w: ops.sigmoid(ops.linear(ops.silu(ops.linear(x, v) / 16), w)),
        ((2, 480),),
        ((20, 480), (480, 20)),
        needs_gpu=True,
    ),
    Example(
        "conv(x × gate)",
        lambda ops, x, gate, w: ops.conv2d(x * gate, w),
        (_IMAGES, _GATES),
        (_FILTERS,),
    ),
    Example(
        "max and min",
        lambda ops, x: (x.max(1, keepdims=True), x.min(1, keepdims=True)),
        (_ROWS,),
    ),
    Example(
        "conv, packing its weights with a cast",
        lambda ops, x, w, b: ops.conv2d(x, w.astype("float16"), b.astype("float16")),
        (_IMAGE, _FILTERS, _CHANNELS),
        dispatches=2,
    ),
    Example(
        "pixel_shuffle(conv) + r",
        lambda ops, x, r, w, b: ops.pixel_shuffle(ops.conv2d(x, w, b), 2) + r,
        (_IMAGE, (1, 8, 112, 112)),
        (_FILTERS, _CHANNELS),
    ),
    Example("windows of a rolled image", _shifted_windows, ((1, 64, 64, 32),)),
    Example(
        "chains that share a value",
        lambda ops, w, v, g: (velocity := 0.9 * v + g, w - 0.1 * velocity),
        (_ROWS, _ROWS, _ROWS),
    ),
]
