"""Turning files into the inputs of a model, and its results back into pictures."""

import importlib.util
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkconv
from vkconv.cli import common, files
from vkconv.cli.converting import Values, on_host
from vkconv.cli.pictures.picture import Size
from vkconv.cli.planes import Coding, Layers, floats, per_band, stretched, with_channels
from vkconv.cli.sessions import ModelSession, is_checkpoint
from vkconv.compiler.guards import require
from vkconv.core.dtypes import DEVICE_TYPES, FLOAT32, hollow
from vkconv.core.precision import Precision
from vkconv.core.tensor import Tensor

if TYPE_CHECKING:
    import onnx

    from vkconv.onnx import InferenceSession

_MAX_PIXELS = 1 << 27
_USUAL_SIZE = 64


def open_model(
    model: "Path | onnx.ModelProto", device: str | None, precision: str, memory: int | None = None
) -> "InferenceSession":
    from vkconv.onnx import InferenceSession  # An extra, which the other commands do without.

    if isinstance(model, Path) and is_checkpoint(model):
        raise ValueError(f"{str(model)!r} is no ONNX model. Only `vkconv run` takes a checkpoint")
    return InferenceSession(model, device=device, precision=precision, memory=memory)


def open_upscaler(
    path: Path, device: str | None, precision: Precision, memory: int | None
) -> ModelSession:
    if not all(map(importlib.util.find_spec, ("torch", "spandrel"))):
        raise ValueError(f"{str(path)!r} needs PyTorch. Run: pip install torch spandrel")
    from vkconv.cli.upscalers import Upscaler

    return Upscaler(path, device, precision, memory)


def model_files(path: Path) -> list[Path]:
    """The model's own file, and those of its external data."""
    if is_checkpoint(path):
        return [path]
    import onnx

    tensors = onnx.load(path, "protobuf", load_external_data=False).graph.initializer
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return [path, *{path.parent / entry.value for entry in entries if entry.key == "location"}]


class MadeUpInputs(NamedTuple):
    """Made-up values for the inputs that `--feed` leaves open: floats from 0 to 1, and ones."""

    feed: list[str]
    size: str | None
    """The size of the axes that a model leaves open, but the first. The last two may differ."""

    def for_session(self, session: ModelSession) -> dict[str, NDArray[Any]]:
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


def _read_feed(session: ModelSession, feed: list[str]) -> dict[str, NDArray[Any]]:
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
        session: ModelSession,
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
        self._is_normalized = self._mean.any() or (self._std != 1).any()

        shape = self._input.shape or ["N", 3, "H", "W"]
        self._last = _is_channels_last(shape)
        *image, channels = shape[-3:] if self._last else [*shape[-2:], shape[-3:][0]]
        self._rank, self.channels = len(shape), channels if isinstance(channels, int) else 3
        self.name, self.axes = self._input.name, (-3, -2) if self._last else (-2, -1)
        """The axes of the height and the width, in the input and in the results."""
        self.channel_axis = -1 if self._last else -3
        self.takes_integers = "int" in self._input.type
        self._size = [n if isinstance(n, int) else None for n in image]
        self.is_fixed, self.is_resized = [n is not None for n in self._size], bool(size)
        if size:
            wanted = (common.integers("--size", size, 1, 2) * 2)[:2]
            if not 0 < math.prod(wanted) <= _MAX_PIXELS:
                raise ValueError(f"--size must give 1 to {_MAX_PIXELS:,} pixels, got {size}")
            if any(n not in (None, m) for n, m in zip(self._size, wanted, strict=False)):
                raise ValueError(f"--size {size} does not suit the model's input of {shape}")
            self._size = list(wanted)

    def feed(self, x: Values) -> dict[str, Values]:
        x = x[None] if x.ndim == self._rank - 1 else x
        is_ready = isinstance(x, Tensor) and x.dtype.name == _dtype(self._input)
        return {**self._fixed, self.name: x if is_ready else _typed(on_host(x), self._input)}

    def stretched(self, size: Size) -> Size:
        """The size that the model and `--size` give a picture."""
        if self._rank not in (3, 4):
            raise ValueError(f"the model's input of {self._input.shape} is not an image")
        return self._size[0] or size[0], self._size[1] or size[1]

    def needs_groups(self, coding: Coding) -> bool:
        """Whether a frame has bands other than grey or RGB, and not as many as the model."""
        return coding.bands not in (1, 3, self.channels)

    def prepared(
        self, coding: Coding, planes: Sequence[Tensor], size: Size, padded: Size, first: int | None
    ) -> Tensor:
        """The model's input for a frame, which is stretched to `size` and mirrored to `padded`.

        With `first`, it is the group of bands from there on. The last band fills up the last group.
        """
        layers = coding.decoded(planes)
        if first is None:
            x = with_channels(layers, self.channels, coding.is_rgb)
        else:
            bands = (min(at, coding.bands - 1) for at in range(first, first + self.channels))
            x = vkconv.stack([layers.colour[at] for at in bands])
        x = self._in_own_type(x if x.shape[1:] == size else stretched(floats(x), size), coding)
        if padded != size:
            x = vkconv.pad(x, [(0, 0), *((0, n) for n in np.subtract(padded, size))], "reflect")
        x = vkconv.moveaxis(x, 0, -1) if self._last else x
        return x[None] if self._rank == 4 else x

    def _in_own_type(self, x: Tensor, coding: Coding) -> Tensor:
        """Normalize x. A type that no device has is left for `feed` to make."""
        if not {len(self._mean), len(self._std)} <= {1, self.channels}:
            raise ValueError(f"--mean and --std take 1 or {self.channels} numbers")
        are_levels = coding.stored in (np.uint8, np.uint16)
        if are_levels and self.takes_integers:
            x = vkconv.clip(x, 0, 1)  # A clip's colours may lie outside.
        if self._is_normalized:
            x = (floats(x) - per_band(self._mean)) / per_band(self._std)
        white = self._white(coding) if self.takes_integers else 1
        if self.takes_integers and x.dtype.kind == "f":
            x = vkconv.round(x * white)
        dtype = next((each for each in DEVICE_TYPES if each.name == _dtype(self._input)), x.dtype)
        if dtype in (x.dtype, FLOAT32):
            return x.astype(dtype)
        y, ends = x.astype(dtype), (np.array([[0], [1]]) - self._mean) / self._std * white
        if not (are_levels and _holds(np.rint(ends), dtype.name)):
            holds = vkconv.isinf(y) == vkconv.isinf(x) if dtype.kind == "f" else y == x
            require(holds, ValueError, _cannot_hold(self._input))
        return y

    def _white(self, coding: Coding | None) -> int:
        """The number that stands for 1 in an integer input."""
        stored = np.dtype(np.uint8) if coding is None else coding.stored
        if stored.type is np.uint16 and _dtype(self._input) == "uint16":
            return 65535
        return 255 if stored.type in (np.uint8, np.uint16) or stored.kind == "f" else 1

    def blank(self, size: Size) -> dict[str, Values]:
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

    def channels_of(self, result: Values | list[Any] | None) -> int | None:
        """The channels of a result that has the axes of one picture."""
        if result is None or isinstance(result, list) or result.ndim != 4 or len(result) != 1:
            return None
        is_plane = all(result.shape[axis] > 1 for axis in self.axes)
        return result.shape[self.channel_axis] if is_plane else None

    def size_of(self, result: Values) -> Size | None:
        """The size of a result that is one picture."""
        if self.channels_of(result) not in (1, 3, 4, self.channels):
            return None
        return result.shape[self.axes[0]], result.shape[self.axes[1]]

    def is_map(self, result: Values) -> bool:
        """Whether a result is one channel that was made from several, as a mask is."""
        return self.channels_of(result) == 1 and self.channels > 2

    def is_scene_map(self, result: Values) -> bool:
        """Whether a result is a map of a photograph, and not of the bands of a larger survey."""
        return self.is_map(result) and self.channels == 3

    def samples(self, result: Tensor, coding: Coding | None, source: Layers | None) -> Tensor:
        """A result as (channels, H, W), in the units of its source."""
        x = vkconv.moveaxis(result[0], -1, 0) if self._last else result[0]
        is_like_input = len(x) == self.channels
        if x.dtype.kind == "b":
            return x.astype(np.uint8) * 255
        if x.dtype.kind != "f" and not (self.takes_integers and is_like_input):
            return x
        x = floats(x)
        if self.takes_integers and not self.is_map(result):
            white: Tensor | int = self._white(coding)
            if result.dtype.kind == "f":  # They may have the integers' range, or go from 0 to 1.
                is_dark = source is not None and source.colour.max() <= 2 / 255
                white = floats(vkconv.where((x.max() > 2) | is_dark, white, 1))
            x = x / white
        if is_like_input and self._is_normalized:
            x = x * per_band(self._std) + per_band(self._mean)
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
    if not _holds(array, _dtype(arg)):
        raise ValueError(_cannot_hold(arg))
    return array.astype(_dtype(arg), copy=False)


def _holds(array: NDArray[Any], dtype: str) -> bool:
    with np.errstate(all="ignore"):
        typed = array.astype(dtype, copy=False)
    if typed is array:
        return True
    if typed.dtype.kind in "biu":
        return np.array_equal(typed, array)
    return np.array_equal(np.isinf(typed), np.isinf(array))


def _cannot_hold(arg: Any) -> str:
    return f"the input {arg.name!r} is {_dtype(arg)}, which cannot hold these values"


def _numbers(option: str, text: str) -> NDArray[np.float32]:
    try:
        values = [float(word) for word in re.split(r"[\s,]+", text.strip(" ()[],"))]
    except ValueError:
        values = [math.nan]
    if not np.isfinite(values).all():
        raise ValueError(f"{option} takes numbers with commas between, got {text!r}")
    return np.array(values, np.float32)
