"""A result as a clip."""

from collections.abc import Callable, Sequence

import numpy as np

import vkconv
from vkconv.cli import drawing
from vkconv.cli.clips.planar import Planar
from vkconv.cli.clips.writing import ClipWriter
from vkconv.cli.converting import Converter, Values, fetched
from vkconv.cli.drawing import Canvas
from vkconv.cli.feeding import Feeder
from vkconv.cli.pictures.picture import Size
from vkconv.cli.planes import Layers, stretched, to_bytes
from vkconv.cli.sinks import InputFrame
from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor


class ClipSink:
    def __init__(
        self, feeder: Feeder, converter: Converter, writer: ClipWriter, clips: bool
    ) -> None:
        self._feeder, self._convert, self._writer, self._clips = feeder, converter, writer, clips

    def start(self, frame: InputFrame, parts: Sequence[Values]) -> Callable[[], list[Array]]:
        feeder, writer = self._feeder, self._writer
        canvas = drawing.canvas(feeder, parts, frame.raster, frame.fit.size)
        arguments = feeder, canvas, parts, drawing.needed(feeder, canvas, frame.raster)
        made = self._convert(frame.fit.session, _encoded, *arguments, writer.coding, writer.size)
        downloads = fetched(made)

        def wait() -> list[Array]:
            *planes, losses = downloads()
            if np.isnan(loss := losses.max()):
                raise ValueError(f"frame {frame.number + 1} gives NaN, which no clip holds")
            if loss > drawing.MEAN_OVERSHOOT and not self._clips:
                raise ValueError(
                    f"frame {frame.number + 1} gives values far outside 0 to 1, which no clip "
                    "holds: use --npy, or --clip to cut them off"
                )
            return planes

        return wait

    def add(self, frame: InputFrame, made: list[Array]) -> None:
        assert frame.of_clip is not None
        self._writer.add(made, frame.of_clip)

    def finish(self) -> str:
        return f"{self._writer.path}, {self._writer.finish()}"


def _encoded(
    feeder: Feeder,
    canvas: Canvas,
    parts: Sequence[Tensor],
    planes: Sequence[Tensor],
    coding: Planar,
    size: Size,
) -> list[Tensor]:
    """The planes' bytes, and then the mean share of its range that each loses to clipping."""
    colour, alpha = drawing.drawn(feeder, canvas, parts, planes)
    colour = stretched(drawing.in_unit_range(colour), size)
    codes = coding.codes(Layers(colour, None if alpha is None else stretched(alpha, size)))
    losses = [drawing.overshoot(each * (1 / coding.largest_code)).mean() for each in codes]
    return [*(to_bytes(each[0], coding.format.bits) for each in codes), vkconv.stack(losses)]
