"""Convolution in one to three dimensions, forward or transposed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from vkconv.core.dtypes import Shape, Type
from vkconv.core.parsing import AXIS_LIMIT
from vkconv.ir.contraction import Contraction
from vkconv.ir.op import Axes, Op, Region, Shapes, Types, with_size
from vkconv.ir.window import Window

Pads: TypeAlias = tuple[tuple[int, int], ...]
"""The padding before and after each spatial axis."""

PADDING_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}
"""Each padding mode, and its name in `numpy.pad`."""

_MARGINS = {"reflect": 1, "symmetric": 0, "circular": 0}  # The places that a mode does not repeat.


@dataclass(frozen=True, kw_only=True)
class Conv(Contraction):
    """x is (N, C, ...), or (N, ..., C) with `channels_last`, and N may be left out.
    w is (K, C / groups, ...), or (C, K / groups, ...) if it is transposed.
    """

    stride: Shape
    dilation: Shape
    padding: Pads | Literal["same", "full"]
    """In a transposed convolution it crops the output."""
    output_padding: Shape = ()
    """Extra outputs of a transposed convolution, after each axis."""
    groups: int = 1
    transposed: bool = False
    padding_mode: str = "zeros"
    channels_last: bool = False
    algorithm: str = "auto"
    channel_axes: Shape = ()
    """If given, the result has its channels on these axes. Such an op has no region rules."""

    @property
    def rank(self) -> int:
        return len(self.stride)

    def channel_axis(self, rank: int) -> int:
        return rank - 1 if self.channels_last else rank - self.rank - 1

    def bias_shape(self, y: Shape) -> Shape:
        if not self.channel_axes:
            return super().bias_shape(y)
        return self.channel_axes + (1,) * (0 if self.channels_last else self.rank)

    def fits_prologue(self, operand: Shape, x: Shape, w: Shape) -> bool:
        padded = (1,) * (len(x) - len(operand)) + operand
        return not self.quantization and set(self.image(padded)) == {1}

    def image(self, shape: Shape) -> Shape:
        """The spatial axes of x or y."""
        return shape[-self.rank - 1 : -1] if self.channels_last else shape[-self.rank :]

    def channels(self, w: Shape) -> tuple[int, int]:
        """The input and output channels of a group."""
        return (w[0] // self.groups, w[1]) if self.transposed else (w[1], w[0] // self.groups)

    def reach(self, w: Shape) -> list[int]:
        """The distance on each axis from the filter's first tap to its last, both included."""
        return [step * (taps - 1) + 1 for step, taps in zip(self.dilation, w[2:], strict=True)]

    def pads(self, x: Shape, w: Shape) -> Pads:
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding == "full":
            return tuple([(reach - 1, reach - 1) for reach in self.reach(w)])
        axes = zip(self.image(x), self.reach(w), self.stride, strict=True)
        totals = [max(0, (n - 1) // stride * stride + reach - n) for n, reach, stride in axes]
        return tuple([(total // 2, total - total // 2) for total in totals])

    def is_linear(self, x: Shape, w: Shape) -> bool:
        """Whether it is a linear layer on single pixels, as in squeeze-and-excite."""
        is_plain = self.algorithm == "auto" and self.groups == 1 and not self.transposed
        is_single = all(size == 1 for size in (*self.image(x), *w[2:]))
        return is_plain and is_single and not any(map(any, self.pads(x, w)))

    def overpadded_axes(self, x: Shape, w: Shape) -> list[int]:
        """The spatial axes whose padding takes more than one mirror image or one copy of x.

        Kernels and region rules cannot pad these, so a caller pads them first.
        """
        if (margin := _MARGINS.get(self.padding_mode)) is None:
            return []
        axes = enumerate(zip(self.image(x), self.pads(x, w), strict=True))
        return [axis for axis, (size, pair) in axes if max(pair) > size - margin]

    def infer(self, operands: Types) -> Types:
        x, w = operands["x"].shape, operands["w"].shape
        self._check_input(x)
        self._check_filter(x, w)
        output = self._transposed_output(x, w) if self.transposed else self._forward_output(x, w)
        batch, channels = x[: -self.rank - 1], self.groups * self.channels(w)[1]
        axes = self.channel_axes or (channels,)
        y = (*batch, *output, *axes) if self.channels_last else (*batch, *axes, *output)
        self.check_channels(operands, channels)
        if "residual" in operands and operands["residual"].shape != y:
            raise ValueError(
                f"residual must have the result's shape {y}, got {operands['residual'].shape}"
            )
        if self.quantization:
            self._check_quantized(x, w, output)
        return {"y": Type(y, self.result_dtype(operands))}

    def axes_read(self, axis: int, shapes: Shapes) -> Axes | None:
        if axis == self.channel_axis(len(shapes["y"])):
            return None
        window = self._window(axis, shapes)
        if window and self.padding_mode == "circular" and (window.before or window.after):
            return None
        return {"x": axis} | self.chain_axes(axis, axis, shapes)

    def region(self, axis: int, wanted: range, shapes: Shapes) -> Region:
        if (window := self._window(axis, shapes)) is None:
            return Region(wanted)
        made, read = window.part(wanted)
        return Region(made, {"x": read})

    def narrowed(self, axis: int, region: Region, shapes: Shapes) -> Op:
        if (window := self._window(axis, shapes)) is None:
            return self
        before, after = window.padding(region.made, region.reads.get("x", region.made))
        at, pads = self._spatial(shapes).index(axis), [*self.pads(shapes["x"], shapes["w"])]
        pads[at] = before, max(after, 0)
        extra = with_size(self.output_padding, at, max(-after, 0)) if self.transposed else ()
        return replace(self, padding=tuple(pads), output_padding=extra)

    def keeps_places(self, axis: int, shapes: Shapes) -> bool:
        window = self._window(axis, shapes)
        return window is None or (window.stride == 1 and window.size == window.outputs)

    def flops(self, shapes: Shapes) -> int:
        return 2 * math.prod(shapes["x" if self.transposed else "y"]) * math.prod(shapes["w"][1:])

    def _spatial(self, shapes: Shapes) -> Shape:
        return self.image(tuple(range(len(shapes["y"]))))

    def _window(self, axis: int, shapes: Shapes) -> Window | None:
        """The window along a spatial axis, or None for the batch axis."""
        if axis not in (spatial := self._spatial(shapes)):
            return None
        x, w, at = shapes["x"], shapes["w"], spatial.index(axis)
        sizes = x[axis], shapes["y"][axis], self.reach(w)[at], self.stride[at]
        reflects = self.padding_mode in ("reflect", "symmetric")
        return Window(*sizes, *self.pads(x, w)[at], self.transposed, reflects)

    def _forward_output(self, x: Shape, w: Shape) -> list[int]:
        reach, pads = self.reach(w), self.pads(x, w)
        full = [n + before + after for n, (before, after) in zip(self.image(x), pads, strict=True)]
        output = [(n - r) // s + 1 for n, r, s in zip(full, reach, self.stride, strict=True)]
        if min(output) < 1:
            raise ValueError(
                f"the filter covers {_times(reach)}, which is more than the padded input of "
                f"{_times(full)}. Add padding, or use a larger input"
            )
        _check_axes(full)
        return output

    def _transposed_output(self, x: Shape, w: Shape) -> list[int]:
        axes = zip(self.image(x), self.stride, self.reach(w), self.output_padding, strict=True)
        full = [(n - 1) * stride + reach + extra for n, stride, reach, extra in axes]
        output = [n - sum(pair) for n, pair in zip(full, self.pads(x, w), strict=True)]
        if min(output) < 1:
            raise ValueError(
                f"padding {self.padding} crops away all of the output, "
                f"which is {_times(full)} without it"
            )
        _check_axes(full)
        return output

    def _check_input(self, x: Shape) -> None:
        if len(x) - self.rank in (1, 2) and 0 not in self.image(x):
            return
        axes = ", ".join("DHW"[-self.rank :])
        layout = f"{axes}, C" if self.channels_last else f"C, {axes}"
        if len(x) - self.rank not in (1, 2):
            raise ValueError(f"x must be (N, {layout}) or ({layout}), got shape {x}")
        raise ValueError(f"x is (N, {layout}), and {axes} cannot be 0; got shape {x}")

    def _check_filter(self, x: Shape, w: Shape) -> None:
        axes, groups = ", ".join("TRS"[-self.rank :]), self.groups
        layout = f"(C, K / groups, {axes})" if self.transposed else f"(K, C / groups, {axes})"
        if len(w) != self.rank + 2 or 0 in w[2:]:
            raise ValueError(f"weight must be {layout} with a filter of at least 1, got {w}")
        if w[0] % groups:
            raise ValueError(
                f"weight is {layout}, so groups={groups} must divide its first size; got {w}"
            )
        wanted, channels = groups * self.channels(w)[0], x[self.channel_axis(len(x))]
        if wanted != channels:
            other = x[-self.rank - 1] if self.channels_last else x[-1]
            other_layout = f". Did you mean channels_last={not self.channels_last}?"
            hint = other_layout if other == wanted else ""
            raise ValueError(
                f"weight {w} is {layout} and with groups={groups} expects {wanted} input "
                f"channels, but x {x} has {channels}{hint}"
            )

    def _check_quantized(self, x: Shape, w: Shape, output: list[int]) -> None:
        window = {*w[2:], self.groups, *self.stride}
        plain = window == {1} and tuple(output) == self.image(x) and not self.transposed
        if not plain or self.algorithm != "auto":
            raise ValueError(
                "quantized weights serve only a forward 1×1 filter with no stride, padding, "
                "groups or chosen algorithm. np.asarray(weight) gives their values"
            )


def _check_axes(padded: list[int]) -> None:
    if max(padded) > AXIS_LIMIT:
        raise ValueError(f"a padded axis can have {AXIS_LIMIT:,} places, got {max(padded):,}")


def _times(sizes: Sequence[int]) -> str:
    return "×".join(map(str, sizes))
