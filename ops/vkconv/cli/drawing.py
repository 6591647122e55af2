"""Turning a model's result into a frame's colour and alpha, on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import vkconv
from vkconv.cli.converting import Values
from vkconv.cli.feeding import Feeder
from vkconv.cli.pictures.picture import Size
from vkconv.cli.planes import Coding, Layers, Raster, floats, luma, stretched
from vkconv.core.tensor import Tensor

MEAN_OVERSHOOT = 0.05
"""A result may lose so much to clipping, and still be a picture that overshoots at its edges."""


class Canvas(NamedTuple):
    """What the shapes tell of the frame that a result becomes."""

    size: Size
    channels: int
    """Those of the result, over all groups of bands."""
    source: Coding | None
    """None for the result of an array."""
    source_size: Size
    is_map: bool
    """Whether it is one channel that was made from several, as a mask or a depth map is."""
    model_channels: int

    @property
    def enlarges(self) -> bool:
        return self.source is not None and all(map(int.__gt__, self.size, self.source_size))

    @property
    def makes_alpha(self) -> bool:
        return self.channels in (2, 4) and (self.source is None or self.source.bands in (1, 3))

    @property
    def has_alpha(self) -> bool:
        return self.makes_alpha or bool(self.source and self.source.has_alpha and not self.is_map)

    @property
    def lacks_colour(self) -> bool:
        """Whether the model has enlarged only the luma."""
        is_of_rgb = self.source is not None and self.source.bands == 3
        return is_of_rgb and self.enlarges and self.channels == self.model_channels == 1

    @property
    def bands(self) -> int:
        return 3 if self.lacks_colour else self.channels - self.makes_alpha

    @property
    def is_rgb_of_grey(self) -> bool:
        return self.source is not None and (self.source.bands, self.bands) == (1, 3)

    @property
    def is_grey(self) -> bool:
        """An upscaler's colour does not count, though on black and white it can be strong."""
        return self.bands == 1 or (self.is_rgb_of_grey and self.enlarges)


def canvas(feeder: Feeder, parts: Sequence[Values], source: Raster | None, fed: Size) -> Canvas:
    """`fed` is the size that the source was stretched to, which the result makes up for."""
    result = parts[0]
    height, width = (result.shape[axis] for axis in feeder.axes)
    if source is None:
        own = height, width
    else:
        own = source.size
        if not feeder.is_resized:
            sizes = zip((height, width), fed, own, strict=True)
            height, width = (max(1, round(made * old / new)) for made, new, old in sizes)
    channels = source.coding.bands if source and parts[1:] else result.shape[feeder.channel_axis]
    coding = source and source.coding
    return Canvas((height, width), channels, coding, own, feeder.is_map(result), feeder.channels)


def needed(feeder: Feeder, canvas: Canvas, source: Raster | None) -> Sequence[Values]:
    """The source's planes, if `drawn` looks at them."""
    keeps_alpha = canvas.has_alpha and not canvas.makes_alpha
    is_needed = keeps_alpha or canvas.lacks_colour or feeder.takes_integers
    return source.planes if source and is_needed else ()


def drawn(
    feeder: Feeder, canvas: Canvas, parts: Sequence[Tensor], planes: Sequence[Tensor]
) -> Layers:
    """Integers stay so, and floats are in the units of the source."""
    source = canvas.source.decoded(planes) if canvas.source and planes else None
    groups = [feeder.samples(part, canvas.source, source) for part in parts]
    x = stretched(vkconv.concat(groups)[: canvas.channels], canvas.size)
    alpha = None
    if canvas.makes_alpha:
        x, alpha = x[:-1], in_unit_range(x[-1:])
    elif canvas.has_alpha and source and source.alpha is not None:
        alpha = stretched(floats(source.alpha), canvas.size)
    if canvas.lacks_colour and source:
        colour = stretched(floats(source.colour), canvas.size)
        x = colour + (in_unit_range(x) - luma(colour))
    return Layers(x, alpha)


def in_unit_range(x: Tensor) -> Tensor:
    """Integers are taken for levels of 8 bits."""
    return x if x.dtype.kind == "f" else floats(x) / 255


def overshoot(x: Tensor) -> Tensor:
    """How far each value lies outside 0 to 1."""
    return abs(x - vkconv.clip(x, 0, 1))
