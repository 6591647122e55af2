"""Turning files into the inputs of an ONNX model, and its results back into pictures."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.cli import common, files
from vkconv.cli.pictures import Picture, Pixels, Size, Traits
from vkconv.core.dtypes import hollow

if TYPE_CHECKING:
    import onnx

    from vkconv.onnx import InferenceSession

_MAX_PIXELS = 1 << 27
_USUAL_SIZE = 64


def open_model(
    model: "Path | onnx.ModelProto", device: str | None, precision: str, memory: int | None = None
) -> "InferenceSession":
    from vkconv.onnx import InferenceSession  # An extra, which the other commands do without.

    return InferenceSession(model, device=device, precision=precision, memory=memory)


class Samples(NamedTuple):
    """Made-up values for the inputs that `--feed` leaves open: floats from 0 to 1, and ones."""

    feed: list[str]
    size: str | None
    """Of the axes that a model leaves open, other than the first. The last two may differ."""

    def for_session(self, session: "InferenceSession") -> dict[str, NDArray[Any]]:
        found, random = _read_feed(session, self.feed), np.random.default_rng(0)
        sizes = common.integers("--size", self.size, 1, 2) if self.size else (_USUAL_SIZE,)
        for arg in session.get_inputs():
            if arg.name in found:
                continue
            if not arg.has_shape or not arg.type.startswith("tensor("):
                raise ValueError(f"the input {arg.name!r} has no shape: give it with --feed")
            shape = _filled_in(arg.shape, sizes)
            if math.prod(shape) > 4 * _MAX_PIXELS:
                raise ValueError(f"the input {arg.name!r} would be too large: {shape}")
            is_float = "float" in arg.type or "double" in arg.type
            found[arg.name] = _typed(random.random(shape) if is_float else np.ones(shape), arg)
        return found


def _filled_in(declared: list[Any], sizes: tuple[int, ...]) -> list[int]:
    shape, left = list(declared), list(sizes)
    for axis in reversed(range(len(shape))):
        if not isinstance(shape[axis], int):
            shape[axis] = 1 if axis == 0 else left.pop() if len(left) > 1 else left[0]
    return shape


def _read_feed(session: "InferenceSession", feed: list[str]) -> dict[str, NDArray[Any]]:
    inputs, found = {each.name: each for each in session.get_inputs()}, {}
    for name, _, path in (item.partition("=") for item in feed):
        if name not in inputs:
            raise ValueError(
                f"--feed takes NAME=FILE.npy, with a name of {[*inputs]}; got {name!r}"
            )
        found[name] = _typed(files.read_array(Path(path)), inputs.pop(name))
    return found


class Feeder:
    """Files go to the one input that `--feed NAME=FILE.npy` leaves open."""

    def __init__(
        self,
        session: "InferenceSession",
        feed: list[str],
        size: str | None,
        mean: str = "0",
        std: str = "1",
    ) -> None:
        self._fixed = _read_feed(session, feed)
        inputs = {each.name: each for each in session.get_inputs() if each.name not in self._fixed}
        if len(inputs) != 1:
            raise ValueError(f"one input must be left for the files, not {[*inputs]}: see --feed")
        (self._input,) = inputs.values()
        self._mean, self._std = _numbers("--mean", mean), _numbers("--std", std)
        if not self._std.all():
            raise ValueError("--std cannot be 0")

        shape = self._input.shape or ["N", 3, "H", "W"]
        self._last = shape[-1] in (1, 3, 4) and shape[-3:][0] not in (1, 3)
        *image, channels = shape[-3:] if self._last else [*shape[-2:], shape[-3:][0]]
        self._rank, self._channels = len(shape), channels if isinstance(channels, int) else 3
        self.name, self.axes = self._input.name, (-3, -2) if self._last else (-2, -1)
        """Of the height and the width, in the input and in the results."""
        self._size = [n if isinstance(n, int) else None for n in image]
        self.is_fixed, self.is_resized = [n is not None for n in self._size], bool(size)
        if size:
            wanted = (common.integers("--size", size, 1, 2) * 2)[:2]
            if not 0 < math.prod(wanted) <= _MAX_PIXELS:
                raise ValueError(f"--size must give 1 to {_MAX_PIXELS:,} pixels, got {size}")
            if any(n not in (None, m) for n, m in zip(self._size, wanted, strict=False)):
                raise ValueError(f"--size {size} does not suit the model's input of {shape}")
            self._size = list(wanted)

    def feed(self, x: NDArray[Any]) -> dict[str, NDArray[Any]]:
        x = x[None] if x.ndim == self._rank - 1 else x
        return self._fixed | {self.name: _typed(x, self._input)}

    def stretched(self, size: Size) -> Size:
        """What the model and `--size` make of a picture's size."""
        if self._rank not in (3, 4):
            raise ValueError(f"the model's input of {self._input.shape} is not an image")
        return self._size[0] or size[0], self._size[1] or size[1]

    def read(self, picture: Picture, size: Size) -> tuple[NDArray[Any], Traits]:
        """With its axes in the model's order."""
        if not {len(self._mean), len(self._std)} <= {1, self._channels}:
            raise ValueError(f"--mean and --std take 1 or {self._channels} numbers")
        x, traits = picture.read(self._channels, size)
        x -= self._mean
        x /= self._std
        x = np.rint(255 * x) if "int" in self._input.type else x
        return x if self._last else np.moveaxis(x, -1, 0), traits

    def blank(self, size: Size) -> dict[str, NDArray[Any]]:
        shape = (*size, self._channels) if self._last else (self._channels, *size)
        return self.feed(hollow(shape, _dtype(self._input)))

    def zeros(self, shape: tuple[int, ...] | None) -> dict[str, NDArray[Any]]:
        """An input of this shape, or else of the model's with a batch of 1."""
        sizes: list[Any] = list(shape or self._input.shape)
        if not shape and self._rank == 4:
            sizes[1:] = (
                [*self._size, self._channels] if self._last else [self._channels, *self._size]
            )
        if sizes and not isinstance(sizes[0], int):
            sizes[0] = 1
        if not sizes or not all(isinstance(n, int) for n in sizes):
            raise ValueError(f"the model's input is {self._input.shape}: give --size, or --x")
        return self._fixed | {self._input.name: _typed(np.zeros(sizes, np.uint8), self._input)}

    def size_of(self, result: Any) -> Size | None:
        """If the result is one picture."""
        if not isinstance(result, np.ndarray) or result.ndim != 4 or len(result) != 1:
            return None
        height, width = (result.shape[axis] for axis in self.axes)
        channels = result.shape[-1 if self._last else 1]
        return (height, width) if channels in (1, 3, 4) and min(height, width) > 1 else None

    def picture(self, result: NDArray[Any], traits: Traits) -> tuple[Pixels, Traits]:
        """It undoes --mean and --std, in the result's own memory. Of the input's traits it gives
        those that suit the result: a mask has no transparency, and a coloured picture is not grey.
        """
        pixels = result[0] if self._last else np.moveaxis(result[0], 0, -1)
        # A model that takes bytes may give floats of either range.
        in_bytes = result.dtype.kind != "f" or ("int" in self._input.type and pixels.max() > 2)
        pixels, channels = pixels.astype(np.float32, copy=False), pixels.shape[-1]
        if in_bytes:
            pixels /= 255
        if channels == self._channels:
            pixels *= self._std
            pixels += self._mean
        if channels == 1 and self._channels > 2:
            return pixels, Traits(is_grey=True, is_deep=traits.is_deep)
        if channels > 2 and self._channels < 3 and traits.is_grey:
            return pixels, traits._replace(is_grey=False, profile=None)
        return pixels, traits


def _dtype(arg: Any) -> str:
    name: str = arg.type.removeprefix("tensor(").removesuffix(")")
    return "float32" if name == "float" else name


def _typed(array: NDArray[Any], arg: Any) -> NDArray[Any]:
    typed = array.astype(name := _dtype(arg), copy=False)
    if typed is not array and typed.dtype.kind != "f" and not np.array_equal(typed, array):
        raise ValueError(f"the input {arg.name!r} is {name}, which cannot hold these values")
    return typed


def _numbers(option: str, text: str) -> NDArray[np.float32]:
    try:
        values = [float(word) for word in re.split(r"[\s,]+", text.strip(" ()[],"))]
    except ValueError:
        values = [math.nan]
    if not np.isfinite(values).all():
        raise ValueError(f"{option} takes numbers with commas between, got {text!r}")
    return np.array(values, np.float32)
