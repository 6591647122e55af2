"""A checkpoint whose network spandrel knows, run on the device "vk"."""

import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import spandrel
import torch

import vkconv.torch
from vkconv.cli import common, files
from vkconv.cli.converting import Values
from vkconv.compiler.flights import Started, Turns
from vkconv.core.dtypes import FLOAT32, Array, hollow
from vkconv.core.operands import lent
from vkconv.core.precision import Precision
from vkconv.core.tensor import Tensor
from vkconv.torch.device import cells, enabling


class _PictureInput(NamedTuple):
    shape: list[int | str]
    name: str = "picture"
    type: str = "tensor(float)"


class Upscaler:
    """A `ModelSession`. Frames reach it and leave it on the device."""

    def __init__(
        self, path: Path, device: str | None, precision: Precision, memory: int | None
    ) -> None:
        self._network, self._dtype = _network(path), torch.float32
        if precision == "half" and self._network.supports_half:
            self._dtype = torch.float16
        elif precision == "half":
            name = self._network.architecture.name
            common.complain(f"warning: {name} is wrong in float16, so --half is only --fast")
        loosest = "full" if precision == "full" else "fast"
        vkconv.torch.enable(device, precision=loosest, memory=memory)
        self._state = enabling.enabled_state()
        self.sharing = self._state.runner.setup.sharing
        self._network.eval().to(cells.NAME, self._dtype)

    def get_inputs(self) -> list[_PictureInput]:
        return [_PictureInput([1, self._network.input_channels, "H", "W"])]

    def foresee(self, feed: Mapping[str, Values]) -> list[Array]:
        (x,), network = feed.values(), self._network
        if x.ndim != 4 or x.shape[1] != network.input_channels or not x.size:
            wanted = self.get_inputs()[0].shape
            raise ValueError(f"the model takes an input of {wanted}, and got {[*x.shape]}")
        size = (n * network.scale for n in x.shape[2:])
        return [hollow((len(x), network.output_channels, *size), "float32")]

    def start(self, feed: Mapping[str, Values]) -> Started[list[Tensor]]:
        self.foresee(feed)
        return Started(self._turns(*feed.values()))

    def explain(self, feed: Mapping[str, Values], *, timed: bool) -> str:
        raise NotImplementedError("the device plans only when it runs")

    def _turns(self, x: Values) -> Turns[list[Tensor]]:
        given = torch.empty(x.shape, dtype=torch.float32, device=cells.NAME)
        cells.cell_of(given).hold(x if isinstance(x, Tensor) else lent(x, FLOAT32))
        try:
            result = self._network(given.to(self._dtype))
            result = result.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
            with self._state.lock:
                self._state.flush()
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        except (RuntimeError, AssertionError) as error:
            if isinstance(error, vkconv.Error):
                raise
            raise ValueError(f"the network cannot take it: {error}") from None
        yield
        return [cells.cell_of(result).argument(self._state.device)]


def _network(path: Path) -> Any:
    with files.blaming(path, "cannot be read"):
        weights = spandrel.canonicalize_state_dict(_weights(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # They are for the network's authors.
            network = spandrel.ModelLoader().load_from_state_dict(weights)
    except Exception as error:  # Each architecture's loader fails in its own way.
        is_unknown = isinstance(error, spandrel.UnsupportedModelError)
        cause = "" if is_unknown else f": {error}"
        raise files.FileError(f"{str(path)!r} has no network that spandrel knows{cause}") from None
    if not isinstance(network, spandrel.ImageModelDescriptor):
        raise files.FileError(f"{str(path)!r} is {network.architecture.name}, which needs a mask")
    return network


def _weights(path: Path) -> Any:
    """spandrel's own reader would take a TorchScript file, which is code."""
    if path.suffix.lower() == ".safetensors":
        return safetensors.torch.load_file(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            weights = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        weights = None  # PyTorch's message advises to run the file's code.
    if not isinstance(weights, dict):
        raise ValueError("it is damaged, or holds more than weights. Code is never unpickled")
    return weights
