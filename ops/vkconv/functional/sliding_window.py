"""Convolutions and pools whose padding may follow from their sizes, as ONNX describes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import Array, Shape
from vkconv.core.parsing import PerAxis
from vkconv.core.tensor import Tensor
from vkconv.functional import conv as ops
from vkconv.functional.exact_sums import Summing
from vkconv.ir.rules import Pooling
from vkrt import UnsupportedError

Sizes: TypeAlias = Sequence[int]
Pairs: TypeAlias = list[tuple[int, int]]
"""The padding before and after each axis."""

_IN_FLOATS = Summing()


@dataclass(frozen=True)
class SlidingWindow:
    """A window's size, its steps and its padding. The fields have ONNX's names and defaults."""

    auto_pad: str = "NOTSET"
    dilations: PerAxis = 1
    kernel_shape: Sizes = ()
    """A convolution may leave it to its weights."""
    pads: Sizes = ()
    """The padding before each axis, and then the padding after each."""
    strides: PerAxis = 1

    def conv(
        self,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None = None,
        groups: int = 1,
        summing: Summing = _IN_FLOATS,
    ) -> Tensor:
        op = (ops.conv1d, ops.conv2d, ops.conv3d)[self._filter_rank(x, w) - 1]
        if self._is_same:  # onnxruntime moves windows that leave inputs out inward.
            skipped = self._halves(
                [min(n + 1, 0) for n in self._overhang(x.shape[2:], w.shape[2:])]
            )
            x = x[..., *(slice(-before, None) for before, _ in skipped)]
        pairs = self.padding(x.shape[2:], w.shape[2:])
        return op(x, w, bias, self.strides, pairs, self.dilations, groups, **summing._asdict())

    def conv_transpose(
        self,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None,
        groups: int,
        output_padding: PerAxis,
        output_shape: Sizes,
    ) -> Tensor:
        rank = self._filter_rank(x, w)
        pairs = self.padding(x.shape[2:], w.shape[2:])
        if output_shape or self._is_same:
            image = np.array(x.shape[2:])
            full = (image - 1) * self.strides + self._reach(w.shape[2:]) + output_padding
            wanted = output_shape[-rank:] or np.minimum(image * self.strides, full)
            pairs = self._halves(np.maximum(full - wanted, 0).tolist())
            output_padding = (np.maximum(wanted - full, 0) + output_padding).tolist()
        op = (ops.conv_transpose1d, ops.conv_transpose2d, ops.conv_transpose3d)[rank - 1]
        return op(x, w, bias, self.strides, pairs, output_padding, groups, self.dilations)

    def pool_rules(self, shape: Shape, ceil_mode: bool) -> dict[int, Pooling]:
        if len(self.kernel_shape) != (rank := len(shape) - 2):
            raise ValueError(f"kernel_shape {self.kernel_shape} does not suit X {shape}")
        taps = parsing.per_axis("pool", "kernel_shape", self.kernel_shape, rank, 1)
        strides = parsing.per_axis("pool", "strides", self.strides, rank, 1)
        dilations = parsing.per_axis("pool", "dilations", self.dilations, rank, 1)
        if self._is_same:
            pairs = self._halves(self._overhang(shape[2:], taps))
        else:
            given = 0 if self.auto_pad == "VALID" else self.pads or 0
            pairs = _paired(parsing.per_axis("pool", "pads", given, 2 * rank, 0), rank)
        rules, axes = {}, zip(shape[2:], taps, strides, dilations, pairs, strict=True)
        for axis, (size, count, stride, dilation, (before, after)) in enumerate(axes, 2):
            rule = Pooling(size, 0, count, stride, dilation, before, after)
            # onnxruntime rounds toward zero, so a window may be larger than x with its padding.
            outputs = rule.count(True) if ceil_mode else math.trunc(rule.room / rule.stride) + 1
            if outputs < 0 or not size:
                raise ValueError(f"the window is larger than X {shape} with its padding")
            rules[axis] = replace(rule, outputs=outputs)
        return rules

    def mean_rules(
        self, shape: Shape, ceil_mode: bool, counts_padding: bool, counts_oversize: bool
    ) -> dict[int, Pooling]:
        """What sticks out past the padding seldom counts in a mean.

        It does in ONNX's test of a dilated window with `ceil_mode`. With `counts_oversize`, as in
        onnxruntime's older opsets, it also does for a window larger than x with its padding.
        """
        rules = self.pool_rules(shape, ceil_mode)
        for axis, rule in rules.items():
            counts_all = rule.dilation > 1 if ceil_mode else rule.room < 0 and counts_oversize
            if counts_padding and counts_all:
                rules[axis] = replace(rule, divisor=rule.taps)
            elif not counts_padding and (rule.before or rule.after):
                rules[axis] = replace(rule, counts_padding=False)
        return rules

    def unpooled_shape(self, shape: Shape) -> Shape:
        """The smallest input for which a pool's result has this shape."""
        padding = np.sum(self.padding(shape[2:], self.kernel_shape), 1)
        image = (np.array(shape[2:]) - 1) * self.strides + self._reach(self.kernel_shape) - padding
        return (*shape[:2], *image.tolist())

    def padding(self, image: Sizes, taps: Sizes) -> Pairs:
        if self.auto_pad not in ("NOTSET", "") and any(self.pads):
            raise ValueError(f"it has both auto_pad={self.auto_pad} and pads={self.pads}")
        if self._is_same:
            return self._halves([max(n, 0) for n in self._overhang(image, taps)])
        return _paired(self.pads or [0] * 2 * len(taps), len(taps))

    @property
    def _is_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def _reach(self, taps: Sizes) -> Array:
        return np.asarray((np.array(taps) - 1) * self.dilations + 1)

    def _overhang(self, image: Sizes, taps: Sizes) -> list[int]:
        """How far the windows of `SAME` reach past x. It is negative if they leave some out."""
        strides = np.broadcast_to(self.strides, len(image)).tolist()
        axes = zip(image, strides, self._reach(taps).tolist(), strict=True)
        return [reach - 1 - int((size - 1) % stride) for size, stride, reach in axes]

    def _halves(self, totals: Sizes) -> Pairs:
        odd_first, pairs = self.auto_pad != "SAME_UPPER", []
        for total in totals:
            before = math.trunc((total + odd_first) / 2)
            pairs.append((before, max(total - before, 0)))
        return pairs

    def _filter_rank(self, x: Tensor, w: Tensor) -> int:
        if x.ndim != w.ndim or tuple(self.kernel_shape or w.shape[2:]) != w.shape[2:]:
            raise ValueError(
                f"X {x.shape}, W {w.shape} and kernel_shape {self.kernel_shape} do not agree"
            )
        if not 3 <= w.ndim <= 5:
            raise UnsupportedError(f"a filter can have 1 to 3 axes, and W is {w.shape}")
        return w.ndim - 2


def _paired(pads: Sizes, rank: int) -> Pairs:
    return list(zip(pads[:rank], pads[rank:], strict=True))
