"""Groups of small graphs for `vkconv check` and `vkconv bench`, and for the tests."""

from dataclasses import replace
from typing import Any

import numpy as np

import vkconv
from vkconv.compiler.apply import apply, apply_all
from vkconv.core.dtypes import Shape
from vkconv.functional.spectra import dft
from vkconv.ir.activations import Activation
from vkconv.ir.recurrent import Recurrence
from vkconv.ir.reduce import Sums
from vkconv.measure.example import Example
from vkconv.measure.fusion_checks import PATTERNS


def _of(name: str, *shapes: Shape, **options: Any) -> Example:
    """An example of one op on these arguments."""
    label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
    return Example(label, lambda ops, *arrays: getattr(ops, name)(*arrays, **options), shapes)


def _products(*examples: Example) -> list[Example]:
    return [replace(example, is_product=True) for example in examples]


def _two_sums(ops: Any, dy: Any, x: Any, mean: Any) -> Any:
    """What a batch norm's gradients need. The op has no public function."""
    axes = (0, 1, 2)
    if ops is vkconv:
        sums = apply_all("sums", Sums(axes), {"x": dy, "other": x, "centre": mean})
        return tuple([each.astype(x.dtype) for each in sums])
    return dy.sum(axes, keepdims=True), (dy * (x - mean)).sum(axes, keepdims=True)


def _lstm(ops: Any, x: Any, r: Any) -> Any:
    """The last h. vkconv's recurrent layers have no public function, so this states their op."""
    units, r = r.shape[-1], r / 16
    if ops is vkconv:
        functions = tuple(map(Activation, ("sigmoid", "tanh", "tanh")))
        given = {"x": x.reshape(-1, 1, 1, 4, units), "r": r[None]}
        given["initial"] = vkconv.zeros((1, 1, 2, units))
        return apply("lstm", Recurrence("lstm", (False,), functions), given)[-1, 0, 0, 0].astype(
            x.dtype
        )
    h = c = np.zeros(units)
    for sums in x:
        entering, leaving, staying, new = sums + r @ h
        c = ops.sigmoid(staying) * c + ops.sigmoid(entering) * ops.tanh(new)
        h = ops.sigmoid(leaving) * ops.tanh(c)
    return h


def _fourier(ops: Any, x: Any) -> Any:
    """The spectra of rows of complex numbers. The op has no public function."""
    if ops is vkconv:
        return dft(x, 1)
    bins = np.fft.fft(x @ [1, 1j])
    return np.stack([bins.real, bins.imag], -1)


_IMAGE, _CHANNELS, _ROWS = (2, 16, 45, 60), (16,), (130, 1025)
_PIXELS = (2, 45, 60, 40)
_ACTIVATIONS = "relu relu6 leaky_relu silu gelu sigmoid tanh hardswish hardsigmoid"

GROUPS: dict[str, list[Example]] = {
    "elementwise": [
        Example("a + b", lambda ops, a, b: a + b, (_IMAGE, _IMAGE)),
        Example("a − b, broadcast", lambda ops, a, b: a - b, (_IMAGE, (16, 1, 60))),
        Example("a × b, outer", lambda ops, a, b: a * b, ((7, 1, 301), (33, 1))),
        Example("a / number", lambda ops, a: a / 3, (_ROWS,)),
        *(_of(name, _IMAGE) for name in _ACTIVATIONS.split()),
        Example("clip", lambda ops, x: ops.clip(x, -0.5, 1), (_IMAGE,)),
        _of("prelu", _IMAGE, _CHANNELS),
    ],
    "pool": [
        _of("max_pool2d", _IMAGE, kernel_size=3, stride=2, padding=1),
        _of("max_pool1d", (3, 5, 1000), kernel_size=5, stride=3, dilation=2, ceil_mode=True),
        _of("avg_pool2d", _IMAGE, kernel_size=20, stride=7, padding=3, ceil_mode=True),
        _of("avg_pool3d", (2, 8, 9, 10, 11), kernel_size=3, padding=1, count_include_pad=False),
        Example("global mean", lambda ops, x: ops.adaptive_avg_pool2d(x, 1), (_IMAGE,)),
        Example("adaptive max", lambda ops, x: ops.adaptive_max_pool2d(x, 7), (_IMAGE,)),
    ],
    "shape": [
        _of("interpolate", _IMAGE, scale_factor=2),
        _of("interpolate", _IMAGE, size=(31, 77), mode="bilinear"),
        _of("interpolate", (2, 3, 500), size=999, mode="linear", align_corners=True),
        _of("pad", _IMAGE, pad_width=((0, 1), (2, 0), (1, 1), (3, 2)), constant_values=1.5),
        _of("pad", _ROWS, pad_width=3, mode="reflect"),
        # A view alone runs no kernel.
        Example("transpose, copied", lambda ops, x: x.transpose(0, 2, 3, 1).copy(), (_IMAGE,)),
        Example("slice, copied", lambda ops, x: x[1, 2:, ::-2, None, 4:-4].copy(), (_IMAGE,)),
        Example("concat", lambda ops, a, b: ops.concat([a, b], 1), (_IMAGE, (2, 3, 45, 60))),
        Example("roll", lambda ops, x: ops.roll(x, (3, -4), (1, 2)), (_IMAGE,)),
        Example("pixel_shuffle", lambda ops, x: ops.pixel_shuffle(x, 2), (_IMAGE,)),
    ],
    "linear": _products(
        Example("one row", lambda ops, *a: ops.linear(*a), ((1, 1000),), ((515, 1000), (515,))),
        _of("linear", (3, 128), (70, 128), (70,)),
        Example("many rows", lambda ops, *a: ops.linear(*a), ((5, 21, 96),), ((130, 96), (130,))),
        Example("row @ matrix", lambda ops, a, b: a @ b, ((77,), (77, 90))),
        Example("rows @ matrix", lambda ops, a, b: a @ b, ((2, 20, 33), (33, 50))),
        Example("batches, broadcast", lambda ops, a, b: a @ b, ((2, 1, 20, 33), (3, 33, 40))),
    ),
    "attention": [
        _of("attention", *[(2, 150, 64)] * 3),
        _of("attention", (4, 70, 40), (2, 90, 40), (2, 90, 24), causal=True),
        _of("attention", *[(9, 3, 49, 30)] * 3, (3, 49, 49), scale=0.2),
        Example(
            "attention, one query",
            lambda ops, q, k: ops.attention(q, k, k),
            ((4, 1, 32), (1, 1100, 32)),
        ),
    ],
    "reduce": [
        _of("sum", _IMAGE, axis=(0, 2)),
        _of("mean", _ROWS, axis=-1, keepdims=True),
        _of("max", _ROWS),
        _of("softmax", _ROWS),
        _of("softmax", _IMAGE, dim=1),
        _of("softmax", (3, 8192), dim=-1),
        _of("softmax", (2, 100_000)),
        _of("var", _PIXELS, axis=(0, 1, 2)),
        Example("two sums", _two_sums, (_PIXELS, _PIXELS, (40,))),
    ],
    "norm": [
        _of("rms_norm", _ROWS),
        Example("layer_norm", lambda ops, x, *a: ops.layer_norm(x, 60, *a), (_IMAGE, (60,), (60,))),
        Example("group_norm", lambda ops, x, w: ops.group_norm(x, 4, w), (_IMAGE, _CHANNELS)),
        Example(
            "group_norm, channels last",
            lambda ops, x, w: ops.group_norm(x.transpose(0, 3, 1, 2), 4, w).transpose(0, 2, 3, 1),
            (_PIXELS, (40,)),
        ),
        Example(
            "batch_norm", lambda ops, x, m: ops.batch_norm(x, m, m * m + 1), (_IMAGE, _CHANNELS)
        ),
    ],
    "recurrent": [Example("lstm", _lstm, ((3, 4, 136),), ((4, 136, 136),))],
    "fft": [
        Example("fft, in two passes", _fourier, ((1, 5120, 2),)),
        Example("fft of a prime length", _fourier, ((11, 67, 2),)),
    ],
    "fusion": PATTERNS,
}
