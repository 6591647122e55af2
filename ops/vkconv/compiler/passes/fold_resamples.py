"""Folding a pad or a nearest upsampling into the convolution or the pool that reads it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vkconv.compiler.passes.idle import uniform
from vkconv.compiler.passes.matching import single_call
from vkconv.core.dtypes import FLOAT32
from vkconv.core.weights import Weights, pack
from vkconv.ir.conv import PADDING_MODES, Conv
from vkconv.ir.graph import Graph, Node, Value, values_of
from vkconv.ir.op import Op
from vkconv.ir.resample import Resample
from vkconv.ir.rules import Padding, Pooling, Resizing, Rule

_CONV_MODES = {numpy_name: mode for mode, numpy_name in PADDING_MODES.items()}


def fold_resamples(graph: Graph) -> None:
    for node in graph.nodes():
        if not isinstance(node.op, Conv | Resample):
            continue
        x = node.inputs["x"]
        if (before := x.producer) is None or not isinstance(first := before.op, Resample):
            continue
        source, kinds = before.inputs["x"], {type(rule) for rule in first.rules if rule}
        if source.dtype != x.dtype or 0 in source.shape:
            continue
        fold: Callable[[Graph, Node, Resample, Value], tuple[Op, dict[str, Value]] | None]
        if kinds == {Padding}:
            fold = _pad_into_conv if isinstance(node.op, Conv) else _pad_into_pool
        elif kinds == {Resizing} and isinstance(node.op, Conv):
            fold = _upsampling_into_conv
        else:
            continue
        if folded := fold(graph, node, first, source):
            op, operands = folded
            graph.fuse([node], op, node.inputs | operands).names = before.names + node.names
            graph.prune([x])


def _spatial_rules(conv: Conv, resample: Resample) -> tuple[Any, ...] | None:
    """The rules of the spatial axes, or None if there is a rule on another axis or the convolution
    cannot take any.
    """
    rules: Any = resample.rules
    spatial = conv.image(rules)
    others = sum(map(bool, rules)) - sum(map(bool, spatial))
    return None if others or conv.transposed or conv.quantization else spatial


def _widths(rule: Rule | None) -> tuple[int, int]:
    if not isinstance(rule, Padding):
        return 0, 0
    return rule.before, rule.outputs - rule.size - rule.before


def _pad_into_conv(
    graph: Graph, node: Node, pad: Resample, x: Value
) -> tuple[Conv, dict[str, Value]] | None:
    conv = node.op
    assert isinstance(conv, Conv)
    if (rules := _spatial_rules(conv, pad)) is None:
        return None
    mode = _CONV_MODES.get(next(filter(None, rules)).mode)
    own = conv.pads(node.inputs["x"].shape, node.inputs["w"].shape)
    both_zeros = mode == conv.padding_mode == "zeros"
    zero = uniform(graph, node.inputs.get("x_zero", 0.0))  # What the convolution pads with.
    if mode is None or (mode == "zeros" and pad.fill != zero):
        return None
    if any(map(any, own)) and not both_zeros:
        return None
    widths = zip(own, map(_widths, rules), strict=True)
    pads = tuple([(a + c, b + d) for (a, b), (c, d) in widths])
    padded = replace(conv, padding=pads, padding_mode=mode)
    return None if padded.overpadded_axes(x.shape, node.inputs["w"].shape) else (padded, {"x": x})


def _pad_into_pool(
    graph: Graph, node: Node, pad: Resample, x: Value
) -> tuple[Resample, dict[str, Value]] | None:
    """A mean can take a pad of zeros, and a maximum one of a value that never wins."""
    pool = node.op
    assert isinstance(pool, Resample)
    rectified = (made := single_call(x.producer)) is not None and made[0] in ("relu", "relu6")
    never_winning = (-math.inf, 0.0) if rectified else (-math.inf,)
    neutral = never_winning if pool.maximum else (0.0,)
    rules = list(pool.rules)
    for axis, (padding, rule) in enumerate(zip(pad.rules, pool.rules, strict=True)):
        if rule and (not isinstance(rule, Pooling) or rule.before or rule.after):
            return None
        if isinstance(padding, Padding):
            if rule is None or padding.mode != "constant" or pad.fill not in neutral:
                return None
            before, after = _widths(padding)
            window = {"before": before, "after": after, "counts_padding": True}
            rules[axis] = replace(rule, size=padding.size, **window)
    return replace(pool, rules=tuple(rules), fill=pad.fill), {"x": x}


def _upsampling_into_conv(
    graph: Graph, node: Node, resize: Resample, x: Value
) -> tuple[Conv, dict[str, Value]] | None:
    """A filter that slides over repeated pixels meets each several times. With those taps added up
    it is a transposed convolution, which for 3×3 after a doubling has 4 taps an output, and not 9.
    """
    conv, w = node.op, node.inputs["w"]
    assert isinstance(conv, Conv)
    if (rules := _spatial_rules(conv, resize)) is None or node.inputs["x"].sole_reader is not node:
        return None
    plain = {*conv.stride, *conv.dilation, conv.groups} == {1} and conv.algorithm == "auto"
    if not plain or conv.padding_mode != "zeros" or w.constant is None or w.dtype != FLOAT32:
        return None
    factors = tuple([_repeats(rule) for rule in rules])
    pads = zip(w.shape[2:], conv.pads(node.inputs["x"].shape, w.shape), strict=True)
    crops = tuple([(taps - 1 - before, taps - 1 - after) for taps, (before, after) in pads])
    if not set(factors) <= {1, 2} or min(map(min, crops)) < 0:
        return None

    def summed() -> Weights:
        filters = np.flip(values_of(w).astype("f8"), tuple(range(2, len(w.shape)))).swapaxes(0, 1)
        for axis, factor in enumerate(factors, 2):
            widths = [[(0, 0)] * axis + [(at, factor - 1 - at)] for at in range(factor)]
            rest = [(0, 0)] * (filters.ndim - axis - 1)
            filters = np.sum([np.pad(filters, each + rest) for each in widths], 0)
        return pack(filters)

    weights = graph.derived(("upsampled", factors), [w], summed)
    assert weights is not None
    window: Any = {"stride": factors, "padding": crops, "output_padding": (0,) * conv.rank}
    return replace(conv, transposed=True, **window), {"x": x, "w": weights}


def _repeats(rule: Resizing | None) -> int:
    """How often the rule repeats each input, or 0 if it does anything else."""
    if rule is None:
        return 1
    factor, rest = divmod(rule.outputs, rule.size)
    if rest or not rule.rounding or factor > 2 or rule.crop != (0, 1):
        return 0
    is_repetition = np.array_equal(rule.table()["start"], np.arange(rule.outputs) // factor)
    return factor if is_repetition else 0
