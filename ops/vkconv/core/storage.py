"""The elements behind tensors, and where they are: on a device, on the host or in a trace."""

import functools
import logging
import threading
from collections.abc import Hashable, Iterable
from typing import Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

import vkrt
from vkconv.core import blocks
from vkconv.core.context import Device
from vkconv.core.dtypes import Array, Dtype

log = logging.getLogger(__name__)

_MOST_UNHASHED = 64  # So few elements stand for themselves in a digest.
_MOVING = threading.RLock()  # Two threads may write to one storage for the first time.
_NO_VALUES = (
    "a tensor has no values while vkconv.compile traces the function, nor if it was kept from "
    "that. Use its shape and vkconv's ops, and read what the compiled function returns"
)


class Packs(Protocol):
    """Turns plain weights into one layout."""

    layout: str
    """Packers with the same name here give the same result."""

    def pack(self, plain: vkrt.Buffer) -> vkrt.Buffer: ...


class Storage:
    """A run of elements, which any number of tensors view.

    At most one of `buffer`, `array` and `snapshot` is set. With none, the elements are a value of
    the function that is being traced.
    """

    __slots__ = (
        *("array", "buffer", "device", "dtype", "fetched"),
        *("is_lent", "size", "snapshot", "version"),
    )

    def __init__(
        self,
        size: int,
        dtype: Dtype,
        device: Device | None,
        buffer: vkrt.Buffer | None = None,
        array: Array | None = None,
        snapshot: "Snapshot | None" = None,
    ) -> None:
        self.size, self.dtype = size, dtype
        self.device = device
        """None if the elements are on the host, and serve any device."""
        self.buffer = buffer
        self.array = array
        """The elements in C order. Its strides may be any, and its type wider than `dtype`."""
        self.snapshot = snapshot
        self.is_lent = False
        """Whether the array is the caller's, who may change it after the call."""
        self.version = 0
        """It counts the writes."""
        self.fetched: vkrt.Download | None = None
        """A download of the buffer, which `fetch` has started for its next reader."""

    @property
    def is_traced(self) -> bool:
        return self.buffer is None and self.array is None and self.snapshot is None

    @property
    def host(self) -> Array | None:
        """The elements themselves, if they are on the host. They must not be changed."""
        if self.snapshot is None:
            return self.array
        return None if self.snapshot.quantization else self.snapshot.plain.array

    def state(self) -> Hashable:
        """It changes whenever the elements do."""
        return digest(self.array) if self.is_lent else (self, self.version)

    def on(self, device: Device, packer: Packs | None = None) -> vkrt.Buffer:
        """The elements on a device, for reading. Only a snapshot keeps what it uploads or packs."""
        if self.buffer is not None:
            if self.buffer.unfinished:
                raise vkrt.Error(
                    "this tensor has no values: the call that was writing it did not finish"
                )
            return self.buffer
        if self.snapshot is not None:
            return self.snapshot.on(device, packer)
        if self.array is None:
            raise TypeError(_NO_VALUES)
        return device.runtime.upload(self.array, self.dtype)

    def download(self) -> vkrt.Download:
        """The buffer's elements on their way to the host, for this caller alone."""
        assert self.device is not None
        fetched, self.fetched = self.fetched, None  # No other thread runs between these two.
        return fetched or self.device.runtime.fetch([self.on(self.device)])[0]

    def for_writing(self, device: Device) -> vkrt.Buffer:
        """Its own memory on the device, to which the elements move if they were elsewhere."""
        if self.fetched:
            self.download().wait()
        with _MOVING:
            if self.buffer is None:
                shared = self.snapshot is not None
                buffer = device.runtime.copy(self.on(device)) if shared else self.on(device)
                self.device, self.buffer, self.array, self.snapshot = device, buffer, None, None
            self.version += 1
            return self.buffer


class Snapshot:
    """Elements that never change, with the layouts that kernels have asked of them."""

    def __init__(self, plain: Storage, name: str = "", quantization: str | None = None) -> None:
        """With `quantization`, the name of a block format, `plain` holds the chunks."""
        self.plain, self.name, self.quantization = plain, name, quantization
        self.as_floats: Snapshot | None = None
        """Integers are converted once, for the ops that take floats."""
        self._layouts: dict[tuple[Device, str], vkrt.Buffer] = {}

    @classmethod
    def of(cls, array: Array, name: str = "") -> "Snapshot":
        return cls(Storage(array.size, array.dtype, None, array=array), name)

    @functools.cached_property
    def digest(self) -> str:
        """It names the snapshot by its content."""
        about = repr((digest(self.array()), self.plain.dtype.name, self.quantization))
        return xxhash.xxh3_128_hexdigest(about.encode())

    def array(self) -> Array:
        """The plain elements, which are downloaded if the host does not have them."""
        if (plain := self.plain).array is not None:
            return plain.array
        assert plain.device is not None
        return plain.device.runtime.download(plain.on(plain.device)).view(plain.dtype)

    @property
    def nbytes(self) -> int:
        """On a device, in the plain layout."""
        return self.plain.size * self.plain.dtype.itemsize

    def on(self, device: Device, packer: Packs | None = None) -> vkrt.Buffer:
        key = device, packer.layout if packer else ""
        if (buffer := self._layouts.get(key)) is not None:
            return buffer
        buffer = self.plain.on(device)
        if packer:
            buffer = packer.pack(buffer)
            log.debug("packed the weights %r as %s", self.name, packer.layout)
        return self._layouts.setdefault(key, buffer)

    def layouts(self, device: Device) -> set[str]:
        """The layouts that are on a device, other than the plain one."""
        return {layout for own, layout in list(self._layouts) if own is device and layout}

    def unload(self, device: Device) -> None:
        self._layouts = {key: each for key, each in self._layouts.items() if key[0] is not device}

    def dequantized(self) -> NDArray[np.float32]:
        assert self.quantization is not None
        assert self.plain.array is not None
        return blocks.dequantized(self.plain.array.view(np.uint8), self.quantization)


def fetch(storages: Iterable[Storage]) -> None:
    """Start downloading those that are in a buffer, all on one device. It does not wait."""
    wanted = [each for each in dict.fromkeys(storages) if each.buffer and not each.fetched]
    if wanted and (device := wanted[0].device):
        downloads = device.runtime.fetch([each.on(device) for each in wanted])
        for each, download in zip(wanted, downloads, strict=True):
            each.fetched = download


def digest(array: Array | None) -> Hashable:
    """It is equal for two arrays only if their values are."""
    assert array is not None
    if array.size <= _MOST_UNHASHED:
        return array.shape, array.dtype, array.tobytes()
    if not any(array.strides):
        return array.shape, array.dtype, array.flat[0].tobytes()
    in_memory = array.transpose(order := np.argsort(array.strides)[::-1])
    data = np.ascontiguousarray(in_memory).reshape(-1).view(np.uint8)
    return array.shape, array.dtype, order.tobytes(), xxhash.xxh3_128_intdigest(data.data)
