"""Keeping quantized values in bytes between the products that read and write them.

A dequantization moves after the ops that can work on levels, and a quantization moves before them.
Where the two meet with the same scale, they cancel.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkconv.compiler.passes.matching import call_of
from vkconv.core.dtypes import FLOAT32
from vkconv.core.weights import from_array
from vkconv.ir.contraction import BYTES
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.index import Gather
from vkconv.ir.movement import Concat, Reshape, Slice, Transpose
from vkconv.ir.op import Op
from vkconv.ir.quantization import DEQUANTIZE, quantizing
from vkconv.ir.reduce import Reduce
from vkconv.ir.resample import Resample
from vkconv.ir.rules import Adaptive, Padding, Pooling, Resizing, Rule

_SCALES = 1e-30, 1e30  # Between these, a level times the scale is a normal float32.


class Affine(NamedTuple):
    """The operands of a quantization or a dequantization."""

    x: Value
    scale: Value
    zero: Value

    @property
    def is_by_tensor(self) -> bool:
        return self.scale.shape == self.zero.shape == ()

    @property
    def numbers(self) -> tuple[float, float] | None:
        """The scale and the zero point, if each is one constant and the scale is positive."""
        if not self.is_by_tensor or self.scale.constant is None or self.zero.constant is None:
            return None
        scale, zero = float(values_of(self.scale)), float(values_of(self.zero))
        return (scale, zero) if _SCALES[0] < scale < _SCALES[1] else None


def dequantization(value: Value) -> Affine | None:
    """The dequantization that makes a value."""
    node = value.producer
    if node and isinstance(node.op, Elementwise) and node.op.steps == DEQUANTIZE:
        found = Affine(*[node.inputs[role] for role in "abc"])
        return found if found.x.shape == value.shape else None
    return None


def quantization(node: Node) -> Affine | None:
    """Its operands, if the node quantizes to bytes."""
    op, y = node.op, node.y
    if y.dtype in BYTES and isinstance(op, Elementwise) and op.steps == quantizing(y.dtype):
        found = Affine(*[node.inputs[role] for role in "abc"])
        return found if found.x.shape == y.shape else None
    return None


def dequantize_later(graph: Graph, node: Node) -> None:
    """op(dequantize(x)) becomes dequantize(op(x))."""
    x = node.inputs.get("x")
    if not x or not (before := dequantization(x)) or before.x.dtype not in BYTES:
        return
    assert x.producer is not None
    if isinstance(node.op, Transpose) and all(each.constant is not None for each in before):
        moved = [_transposed(graph, each, node.op) for each in before]
    elif before.x.constant is not None and not isinstance(node.op, Gather):
        return
    elif before.is_by_tensor and node.y.dtype == x.dtype and (op := _on_levels(node.op, before)):
        levels = graph.emit(op, node.names[0], node, **node.inputs | {"x": before.x})
        moved = [levels, before.scale, before.zero]
    else:
        return
    inputs = dict(zip("abc", moved, strict=True))
    graph.fuse([node], x.producer.op, inputs).names = x.producer.names
    graph.prune([x])


def quantize_sooner(graph: Graph, node: Node) -> None:
    """quantize(op(x)) becomes op(quantize(x)), and quantize(dequantize(x)) may become x."""
    if not (own := quantization(node)) or not own.is_by_tensor or not (maker := own.x.producer):
        return
    if before := dequantization(own.x):
        is_lossless = own.x.dtype == FLOAT32 and before.x.dtype == node.y.dtype
        if is_lossless and own.numbers and own.numbers == before.numbers:
            graph.replace(node.y, before.x)
            graph.prune([node.y])
        return
    op: Op | None = maker.op
    if isinstance(op, Resample):
        on_levels = _on_levels(op, own)
        op = on_levels if on_levels and on_levels.dtype is None else None
    elif not isinstance(op, Reshape | Transpose | Concat):
        op = None
    if op and own.x.sole_reader and all(x.dtype == own.x.dtype for x in maker.inputs.values()):
        parts = {
            role: graph.emit(node.op, node.names[0], node, **node.inputs | {"a": x})
            for role, x in maker.inputs.items()
        }
        graph.fuse([node], replace(op, dtype=None), parts).names = maker.names
        graph.prune([own.x])
        for part in parts.values():
            assert part.producer is not None
            quantize_sooner(graph, part.producer)


def is_rectified(value: Value) -> bool:
    """Whether it is known to have no negative element."""
    while (node := value.producer) and _stays_within_its_input(node.op):
        value = node.inputs["x"]
    match call_of(value):
        case "relu" | "relu6", _:
            return True
        case "clip", [_, *bounds]:
            return all(map(_is_not_negative, bounds))
    return False


def _is_not_negative(bound: Value | float) -> bool:
    if isinstance(bound, Value):
        return bound.constant is not None and bool((values_of(bound) >= 0).all())
    return bound >= 0


def _stays_within_its_input(op: Op) -> bool:
    if isinstance(op, Resample):
        return all(isinstance(rule, Pooling) and _is_inside(rule) for rule in op.rules if rule)
    is_bounded = isinstance(op, Reduce) and op.kind in ("min", "max", "mean")
    return is_bounded or isinstance(op, Reshape | Transpose | Slice)


def _on_levels(op: Op, affine: Affine) -> Op | None:
    """The op that does the same to levels. A mean of levels is float32."""
    if isinstance(op, Reshape | Transpose | Slice | Gather):
        return op
    if not affine.numbers:
        return None
    if type(op) is Reduce and not op.prologue and not op.epilogue:
        has_rows = math.prod(affine.x.shape) > 0
        return replace(op, dtype=None) if op.kind in ("mean", "max") and has_rows else None
    if not isinstance(op, Resample):
        return None
    rules = [rule for rule in op.rules if rule]
    if all(isinstance(rule, Padding) for rule in rules):
        return None if op.fill else replace(op, dtype=None, fill=affine.numbers[1])
    if not all(_is_inside(rule) and (op.maximum or _is_mean(rule)) for rule in rules):
        return None
    picks = op.maximum or all(isinstance(rule, Resizing) and rule.rounding for rule in rules)
    return replace(op, dtype=None if picks else FLOAT32)


def _is_inside(rule: Rule) -> bool:
    """Whether each window has an element of x."""
    if isinstance(rule, Pooling):
        return rule.dilation == 1 and max(rule.before, rule.after) < rule.taps
    if isinstance(rule, Resizing):
        return rule.coordinates != "tf_crop_and_resize"
    return isinstance(rule, Adaptive)


def _is_mean(rule: Rule) -> bool:
    """Whether each window's weights add up to 1, so that the zero point passes through."""
    if not isinstance(rule, Pooling):
        return True
    return rule.divisor is None and not (rule.counts_padding and (rule.before or rule.after))


def _transposed(graph: Graph, constant: Value, op: Transpose) -> Value:
    """A constant that broadcasts to the operand of a transpose, as it does to the result."""
    if not constant.shape:
        return constant
    shape = (1,) * (len(op.axes) - len(constant.shape)) + constant.shape
    turned = graph.derived(
        ("transposed", op.axes),
        [constant],
        lambda: from_array(np.transpose(values_of(constant).reshape(shape), op.axes).copy()),
    )
    assert turned is not None
    return turned
