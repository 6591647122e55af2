"""The planes of a clip's frame, and their conversion to RGB and back on the device.

Neither way cuts values to 0 to 1. Video holds colours outside that range, above all at sharp
edges of its chroma, and a model that repeats pixels has to give them back.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import vkconv
from vkconv.cli.pictures.picture import Size
from vkconv.cli.planes import Layers, from_bytes, luma, per_band
from vkconv.core.dtypes import Dtype
from vkconv.core.tensor import Tensor
from vkconv.functional.resample import resized
from vkconv.functional.windows import resampled
from vkconv.ir.rules import Pooling, Resizing

# The matrices have the codes of ITU-T H.273.
RGB, BT709, UNSPECIFIED, BT601 = 0, 1, 2, 6
_RED_AND_BLUE = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
"""Their shares of the luma."""

_STEPS = {"444": (1, 1), "422": (1, 2), "420": (2, 2), "440": (2, 1), "411": (1, 4), "410": (4, 4)}
_NAME = re.compile(r"(?:(yuv)j?(a?)(4\d\d)p|(gbr)(a?)p|(gray))(?:(\d+)le)?")


class PixelFormat(NamedTuple):
    """One of FFmpeg's formats that have a plane for each component."""

    name: str
    family: str
    """"yuv", "gbr" or "gray"."""
    has_alpha: bool
    steps: Size
    """How many rows and columns share a sample of chroma."""
    bits: int


def pixel_format(name: str) -> PixelFormat | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    family, has_alpha = match[1] or match[4] or match[6], bool(match[2] or match[5])
    return PixelFormat(name, family, has_alpha, _STEPS[match[3] or "444"], int(match[7] or 8))


def usual_matrix(size: Size) -> int:
    """The matrix that players assume for a clip without a tag."""
    return BT709 if size[1] >= 1280 or size[0] > 576 else BT601


class Turn(NamedTuple):
    """How a player turns the stored frame: it swaps the axes, and then flips some."""

    swaps: bool = False
    flips: tuple[int, ...] = ()

    def size(self, size: Size) -> Size:
        return size[::-1] if self.swaps else size

    def upright(self, x: Tensor) -> Tensor:
        return vkconv.flip(x.mT if self.swaps else x, self.flips) if any(self) else x

    def stored(self, x: Tensor) -> Tensor:
        x = vkconv.flip(x, self.flips) if self.flips else x
        return x.mT if self.swaps else x


@dataclass(frozen=True)
class Planar:
    """Each plane is (rows, columns, bytes of a sample)."""

    format: PixelFormat
    matrix: int
    is_full_range: bool
    turn: Turn
    siting: str | None
    """FFmpeg's name for where the chroma lies among its pixels, if it is to be interpolated.

    With None it is repeated, and averaged on the way back, which restores it exactly.
    """

    is_rgb = False

    def __post_init__(self) -> None:
        if self.format.family == "yuv" and self.matrix not in _RED_AND_BLUE:
            raise ValueError(f"its colour matrix has the code {self.matrix}, which vkconv lacks")

    @property
    def bands(self) -> int:
        return 1 if self.format.family == "gray" else 3

    @property
    def has_alpha(self) -> bool:
        return self.format.has_alpha

    @property
    def stored(self) -> Dtype:
        return np.dtype(np.uint8 if self.format.bits == 8 else np.uint16)

    @property
    def largest_code(self) -> int:
        return (1 << self.format.bits) - 1

    def decoded(self, planes: Sequence[Tensor]) -> Layers:
        codes = [from_bytes(plane)[None] for plane in planes]
        alpha = self.turn.upright(codes.pop() / self.largest_code) if self.has_alpha else None
        black, white, neutral, swing = self._levels
        if self.format.family == "yuv":
            red, blue = _RED_AND_BLUE[self.matrix]
            green, size = 1 - red - blue, planes[0].shape[:2]
            u, v = (self._enlarged((each - neutral) * (2 / swing), size) for each in codes[1:])
            x = (codes[0] - black) / (white - black)
            x = x + u * per_band([0, -blue / green, 1]) * (1 - blue)
            x = x + v * per_band([1, -red / green, 0]) * (1 - red)
        else:
            x = (vkconv.concat([codes[-1], *codes[:-1]]) - black) / (white - black)
        return Layers(self.turn.upright(x), alpha)

    def codes(self, layers: Layers) -> list[Tensor]:
        """The planes of a frame in grey or RGB, as floats of (1, rows, columns)."""
        x = self.turn.stored(layers.colour)
        black, white, neutral, swing = self._levels
        rgb = vkconv.broadcast_to(x, (3, *x.shape[1:]))
        if self.format.family == "gbr":
            codes = [rgb[at : at + 1] * (white - black) + black for at in (1, 2, 0)]
        elif self.format.family == "gray":
            codes = [luma(x) * (white - black) + black]
        else:
            red, blue = _RED_AND_BLUE[self.matrix]
            weights, small = (red, 1 - red - blue, blue), self._reduced(rgb)
            codes = [
                luma(x, weights) * (white - black) + black,
                (small[2:] - luma(small, weights)) * (swing / 2 / (1 - blue)) + neutral,
                (small[:1] - luma(small, weights)) * (swing / 2 / (1 - red)) + neutral,
            ]
        if self.has_alpha:
            alpha = vkconv.ones_like(layers.colour[:1]) if layers.alpha is None else layers.alpha
            codes.append(self.turn.stored(alpha) * self.largest_code)
        return codes

    @property
    def _levels(self) -> tuple[int, int, int, int]:
        """The codes of black, of white and of no chroma, and the width of the chroma's range."""
        unit, largest = 1 << (self.format.bits - 8), self.largest_code
        if self.is_full_range:
            return 0, largest, 128 * unit, largest
        return 16 * unit, 235 * unit, 128 * unit, 224 * unit

    def _coordinates(self, axis: int) -> str:
        """Chroma lies on the first of its rows or columns, or else between them."""
        on_the_first = ("top", "left")[axis] in (self.siting or "")
        return "asymmetric" if on_the_first else "half_pixel"

    def _enlarged(self, chroma: Tensor, size: Sequence[int]) -> Tensor:
        rules = {
            at + 1: Resizing(chroma.shape[at + 1], size[at], step, self._coordinates(at))
            if self.siting
            else Resizing(chroma.shape[at + 1], size[at], step, "asymmetric", "floor")
            for at, step in enumerate(self.format.steps)
            if step > 1
        }
        return resized(chroma, rules)

    def _reduced(self, x: Tensor) -> Tensor:
        rules = {
            at + 1: Resizing(n, -(-n // step), 1 / step, self._coordinates(at)).filtered(
                None, antialias=True, excludes_outside=False
            )
            if self.siting
            else Pooling(n, -(-n // step), taps=step, stride=step)
            for at, (n, step) in enumerate(zip(x.shape[1:], self.format.steps, strict=True))
            if step > 1
        }
        return resampled("chroma", x, rules) if rules else x
