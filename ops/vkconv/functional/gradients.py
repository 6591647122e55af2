"""What the functions of `vkconv.grad` do with their arguments."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from vkconv.compiler.apply import apply
from vkconv.core import parsing
from vkconv.core.dtypes import Shape, Type
from vkconv.core.tensor import Tensor
from vkconv.functional.call import Form, Options, parse
from vkconv.functional.operands import floats
from vkconv.functional.shape import along
from vkconv.ir.conv import Conv
from vkconv.ir.gradient import WeightGradient


def of_input(
    form: Form, size: Sequence[int], weight: ArrayLike, grad_output: ArrayLike, options: Options
) -> Tensor:
    name = form.name
    w, dy = floats(weight, name, "weight"), floats(grad_output, name, "grad_output")
    x = _shape(name, "input_size", size)
    conv = _convolution(form, options, x, w.shape, dy)
    if not conv.transposed:
        return apply(name, reversed_conv(conv, x, w.shape), {"x": dy, "w": w})
    return apply(name, _forward(conv), {"x": _reached(conv, dy, x, w.shape), "w": w})


def of_weight(
    form: Form, input: ArrayLike, size: Sequence[int], grad_output: ArrayLike, options: Options
) -> Tensor:
    name = form.name
    x, dy = floats(input, name, "input"), floats(grad_output, name, "grad_output")
    w = _shape(name, "weight_size", size)
    conv = _convolution(form, options, x.shape, w, dy)
    if not conv.transposed:
        return apply(name, WeightGradient(conv, w), {"x": x, "dy": dy})
    # It is the input gradient of a forward convolution, in which x and y have changed places.
    op = WeightGradient(_forward(conv), w, dtype=x.dtype)
    return apply(name, op, {"x": _reached(conv, dy, x.shape, w), "dy": x})


def reversed_conv(conv: Conv, x: Shape, w: Shape) -> Conv:
    """The transposed convolution that gives a forward one's input gradient."""
    pads = conv.pads(x, w)
    axes = zip(conv.image(x), pads, conv.reach(w), conv.stride, strict=True)
    unread = [(size + sum(pair) - reach) % stride for size, pair, reach, stride in axes]
    return replace(conv, transposed=True, padding=pads, output_padding=tuple(unread))


def _shape(op: str, name: str, size: Sequence[int]) -> Shape:
    if np.ndim(size) != 1:
        raise TypeError(f"{op}: {name} must be a shape, got {size!r}")
    return tuple([parsing.integer(op, name, each, 0) for each in size])


def _convolution(form: Form, options: Options, x: Shape, w: Shape, dy: Tensor) -> Conv:
    """The convolution whose result has dy's shape. That shape decides a transposed one's
    `output_padding`.
    """
    transposed = parsing.flag(form.name, "transposed", form.transposed)
    conv = parse(form._replace(transposed=transposed), options)

    def result(conv: Conv) -> Shape:
        try:
            return conv.infer({"x": Type(x, dy.dtype), "w": Type(w, dy.dtype)})["y"].shape
        except ValueError as error:
            raise ValueError(f"{form.name}: {error}") from None

    if conv.transposed and len(dy.shape) == len(x):
        most = tuple([max(pair) - 1 for pair in zip(conv.stride, conv.dilation, strict=True)])
        largest = conv.image(result(replace(conv, output_padding=most)))
        axes = zip(most, largest, conv.image(dy.shape), strict=True)
        extra = [min(max(own - size + given, 0), own) for own, size, given in axes]
        conv = replace(conv, output_padding=tuple(extra))
    if (wanted := result(conv)) != dy.shape:
        raise ValueError(f"{form.name}: grad_output must have the shape {wanted}, got {dy.shape}")
    return conv


def _forward(conv: Conv) -> Conv:
    """The forward convolution that gives a transposed one's input gradient. Outputs past the last
    tap have no part in it.
    """
    assert not isinstance(conv.padding, str)
    axes = zip(conv.padding, conv.output_padding, strict=True)
    pads = [(before, max(after - extra, 0)) for (before, after), extra in axes]
    return replace(conv, transposed=False, padding=tuple(pads), output_padding=())


def _reached(conv: Conv, dy: Tensor, x: Shape, w: Shape) -> Tensor:
    """dy without the outputs past the last tap, where the forward convolution would take them for
    one more window.
    """
    spatial = conv.image(tuple(range(len(x))))
    axes = zip(spatial, conv.pads(x, w), conv.output_padding, conv.stride, strict=True)
    for axis, (_, after), extra, stride in axes:
        if extra - after >= stride:
            dy = along(dy, axis, range(dy.shape[axis] - extra + after))
    return dy
