"""Turning files into the inputs of an ONNX model, and its results back into pictures."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.cli import common, files
from vkconv.cli.pictures.picture import Picture, Samples, Size, as_floats, luma, stretched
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


def model_files(path: Path) -> list[Path]:
    """The model's own file, and those of its external data."""
    import onnx

    tensors = onnx.load(path, "protobuf", load_external_data=False).graph.initializer
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return [path, *{path.parent / entry.value for entry in entries if entry.key == "location"}]


class MadeUpInputs(NamedTuple):
    """Made-up values for the inputs that `--feed` leaves open: floats from 0 to 1, and ones."""

    feed: list[str]
    size: str | None
    """The size of the axes that a model leaves open, but the first. The last two may differ."""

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
        self.files = [Path(item.partition("=")[2]) for item in feed]
        inputs = {each.name: each for each in session.get_inputs() if each.name not in self._fixed}
        if len(inputs) != 1:
            raise ValueError(f"one input must be left for the files, not {[*inputs]}: see --feed")
        (self._input,) = inputs.values()
        self._mean, self._std = _numbers("--mean", mean), _numbers("--std", std)
        if not self._std.all():
            raise ValueError("--std cannot be 0")

        shape = self._input.shape or ["N", 3, "H", "W"]
        self._last = _is_channels_last(shape)
        *image, channels = shape[-3:] if self._last else [*shape[-2:], shape[-3:][0]]
        self._rank, self.channels = len(shape), channels if isinstance(channels, int) else 3
        self.name, self.axes = self._input.name, (-3, -2) if self._last else (-2, -1)
        """The axes of the height and the width, in the input and in the results."""
        self.channel_axis = -1 if self._last else -3
        self._takes_integers = "int" in self._input.type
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
        """The size that the model and `--size` give a picture."""
        if self._rank not in (3, 4):
            raise ValueError(f"the model's input of {self._input.shape} is not an image")
        return self._size[0] or size[0], self._size[1] or size[1]

    def pixels(self, picture: Picture, size: Size) -> NDArray[Any]:
        """The model's input for a picture."""
        return self._normalized(stretched(with_channels(picture, self.channels), size), picture)

    def needs_groups(self, picture: Picture) -> bool:
        """Whether the picture has bands other than grey or RGB, and not as many as the model."""
        return picture.bands not in (1, 3, self.channels)

    def groups(self, picture: Picture, size: Size) -> Iterator[NDArray[Any]]:
        """The model's input for each group of bands. The last band fills up the last group."""
        for start in range(0, picture.bands, self.channels):
            bands = picture.samples.take(range(start, start + self.channels), 2, mode="clip")
            yield self._normalized(stretched(as_floats(bands), size), picture)

    def _normalized(self, x: Samples, picture: Picture) -> NDArray[Any]:
        if not {len(self._mean), len(self._std)} <= {1, self.channels}:
            raise ValueError(f"--mean and --std take 1 or {self.channels} numbers")
        x -= self._mean
        x /= self._std
        if self._takes_integers:
            x = np.rint(self._white(picture) * x)
        return x if self._last else np.moveaxis(x, -1, 0)

    def _white(self, picture: Picture | None) -> int:
        """The number that stands for 1 in an integer input."""
        stored = np.dtype(np.uint8) if picture is None else picture.samples.dtype
        if stored.type is np.uint16 and _dtype(self._input) == "uint16":
            return 65535
        return 255 if stored.type in (np.uint8, np.uint16) or stored.kind == "f" else 1

    def blank(self, size: Size) -> dict[str, NDArray[Any]]:
        shape = (*size, self.channels) if self._last else (self.channels, *size)
        return self.feed(hollow(shape, _dtype(self._input)))

    def zeros(self, shape: tuple[int, ...] | None) -> dict[str, NDArray[Any]]:
        """An input of this shape, or else of the model's with a batch of 1."""
        sizes: list[Any] = list(shape or self._input.shape)
        if not shape and self._rank == 4:
            sizes[1:] = [*self._size, self.channels] if self._last else [self.channels, *self._size]
        if sizes and not isinstance(sizes[0], int):
            sizes[0] = 1
        if not sizes or not all(isinstance(n, int) for n in sizes):
            raise ValueError(f"the model's input is {self._input.shape}: give --size, or --x")
        return self._fixed | {self._input.name: _typed(np.zeros(sizes, np.uint8), self._input)}

    def channels_of(self, result: NDArray[Any] | list[Any] | None) -> int | None:
        """The channels of a result that has the axes of one picture."""
        if result is None or isinstance(result, list) or result.ndim != 4 or len(result) != 1:
            return None
        is_plane = all(result.shape[axis] > 1 for axis in self.axes)
        return result.shape[self.channel_axis] if is_plane else None

    def size_of(self, result: NDArray[Any]) -> Size | None:
        """The size of a result that is one picture."""
        if self.channels_of(result) not in (1, 3, 4, self.channels):
            return None
        return result.shape[self.axes[0]], result.shape[self.axes[1]]

    def is_map(self, result: NDArray[Any]) -> bool:
        """Whether a result is one channel that was made from several, as a mask is."""
        return self.channels_of(result) == 1 and self.channels > 2

    def is_scene_map(self, result: NDArray[Any]) -> bool:
        """Whether a result is a map of a photograph, and not of the bands of a larger survey."""
        return self.is_map(result) and self.channels == 3

    def samples(self, result: NDArray[Any], source: Picture | None) -> Samples:
        """A result's samples in the units of its source. It may use the result's own memory."""
        x: Samples = result[0] if self._last else np.moveaxis(result[0], 0, -1)
        bands = x.shape[2]
        is_like_input = bands == self.channels or (
            source is not None and self.needs_groups(source) and bands == source.bands
        )
        if x.dtype.kind == "b":
            return x * np.uint8(255)
        if x.dtype.kind != "f" and not (self._takes_integers and is_like_input):
            return x.astype(np.promote_types(*map(np.min_scalar_type, (x.min(), x.max()))))
        # A model that takes integers may give floats of their range, or of 0 to 1.
        is_dark = source is not None and as_floats(source.samples.max()) <= 2 / 255
        is_scaled = x.dtype.kind != "f" or x.max() > 2 or is_dark
        x = x.astype(np.float32, copy=False)
        if self._takes_integers and is_scaled and not self.is_map(result):
            x /= self._white(source)
        if is_like_input:
            x *= np.resize(self._std, bands)
            x += np.resize(self._mean, bands)
        return x


def with_channels(picture: Picture, channels: int) -> Samples:
    """A picture as floats with these channels: grey, grey and alpha, RGB, RGBA, or its bands."""
    if picture.bands == channels:
        return as_floats(picture.samples)
    if not (1 <= channels <= 4 and (picture.bands in (1, 3) or picture.is_rgb)):
        raise ValueError(f"the picture has {picture.bands} bands, and the weights take {channels}")
    x = as_floats(picture.samples[..., :3])
    if channels < 3:
        x = luma(x)
    elif picture.bands == 1:
        x = x.repeat(3, -1)
    if channels in (2, 4):
        alpha = np.ones_like(x[..., :1]) if picture.alpha is None else as_floats(picture.alpha)
        x = np.dstack([x, alpha])
    return x


def _is_channels_last(shape: Sequence[object]) -> bool:
    if len(shape) < 3:
        return False
    first, _, last = shape[-3:]
    if not isinstance(last, int) or first in (1, 3):
        return False
    if last in (1, 3, 4):
        return True
    # Many bands come last if the two axes before them are open, or are equal and longer.
    sides = shape[-3:-1]
    return not any(isinstance(n, int) for n in sides) or (
        isinstance(first, int) and first == shape[-2] and first > last
    )


def _dtype(arg: Any) -> str:
    name: str = arg.type.removeprefix("tensor(").removesuffix(")")
    return "float32" if name == "float" else name


def _typed(array: NDArray[Any], arg: Any) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        typed = array.astype(name := _dtype(arg), copy=False)
    if typed is array:
        return typed
    if typed.dtype.kind in "biu":
        holds = np.array_equal(typed, array)
    else:
        holds = np.array_equal(np.isinf(typed), np.isinf(array))
    if not holds:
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
