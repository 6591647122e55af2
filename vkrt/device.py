"""An open device: memory, transfers, running and timing, safe to share among threads."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vkrt import binding as vk
from vkrt.binding import ffi, lib
from vkrt.commands import Recording, Timestamp
from vkrt.dispatch import Dispatch
from vkrt.errors import DeviceLostError, Error, OutOfMemoryError, UnsupportedError
from vkrt.info import DeviceInfo
from vkrt.memory import BLOCK_BYTES, Buffer, Pool
from vkrt.physical import PhysicalDevice
from vkrt.pipelines import Pipelines, Step
from vkrt.queue import Queue

_STAGING_BYTES = 16 << 20  # Larger transfers go in pieces.


@dataclass(frozen=True)
class Stats:
    """Totals since the device was opened, and the bytes that tensors and workspaces asked for."""

    dispatches: int
    submits: int
    pipelines: int
    bytes_in_use: int
    peak_bytes: int


class _Guard:
    """The device's lock. Once the device has a fault, every attempt to take it raises that."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.fault: Error | None = None

    def __enter__(self) -> None:
        self.lock.acquire()
        if self.fault is not None:
            self.lock.release()
            raise copy.copy(self.fault)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, DeviceLostError):
            self.fault = copy.copy(error)
        self.lock.release()


class Device:
    """With `staging`, transfers go through host buffers; without, device memory is mapped.

    The default is staging on discrete GPUs only.
    """

    def __init__(
        self,
        physical: PhysicalDevice,
        info: DeviceInfo,
        cache_dir: Path | None = None,
        staging: bool | None = None,
    ) -> None:
        assert physical.family is not None
        self.info = info
        self.physical = physical
        self.handle = physical.open()
        self._guard = _Guard()
        self._timing = False  # Then work is held back, so that the device never waits for Python.

        local, cached = (
            lib.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
            lib.VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
        )
        host = lib.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | lib.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        staging = info.kind == "discrete" if staging is None else staging
        wanted = [local] if staging else [local | host | cached, local | host, local]
        self.pool = Pool(self.handle, physical, wanted, mappable=not staging)
        if not staging and self.pool.capacity < info.memory // 2:
            # An APU whose device-local heap is a small carve-out of the memory that it can use.
            self.pool = Pool(self.handle, physical, [host], mappable=True)
        self._staging = Pool(self.handle, physical, [host | cached, host], mappable=True)

        uuid = bytes(physical.properties.pipelineCacheUUID).hex()
        name = f"pipelines-{physical.properties.deviceID:x}-{uuid}.bin"
        self.pipelines = Pipelines(self.handle, info, cache_dir / name if cache_dir else None)
        self.queue = Queue(self.handle, physical.family, self.pipelines.layout, info.work_budget)

    def allocate(self, size: int) -> Buffer:
        with self._guard:
            return self._allocate(self.pool, size)

    def upload(self, array: NDArray[Any], dtype: DTypeLike) -> Buffer:
        """A new buffer with the array's values as `dtype`, in C order, whatever its strides."""
        with self._guard:
            buffer = self._allocate(self.pool, array.size * np.dtype(dtype).itemsize)
            if self.pool.mapped:
                np.copyto(buffer.host().view(dtype).reshape(array.shape), array, "unsafe")
                return buffer
            data = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)
            for start in range(0, buffer.size, _STAGING_BYTES):
                piece = data[start : start + _STAGING_BYTES]
                stage = self._allocate(self._staging, piece.size)
                stage.host()[:] = piece
                self.queue.copy(stage, 0, buffer, start, piece.size)
            return buffer

    def download(self, buffer: Buffer) -> NDArray[np.uint8]:
        """A copy of the buffer's bytes, once the work that touches it has finished."""
        data = np.empty(buffer.size, np.uint8)
        if self.pool.readable:
            self._read(buffer, data)
            return data
        for start in range(0, buffer.size, _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            with self._guard:
                stage = self._allocate(self._staging, piece.size)
                self.queue.copy(buffer, start, stage, 0, piece.size)
            self._read(stage, piece)
        return data

    def copy(self, source: Buffer, target: Buffer | None = None) -> Buffer:
        """Copy a buffer into another of its size, or into a new one."""
        with self._guard:
            target = target or self._allocate(self.pool, source.size)
            if source.size:
                self.queue.copy(source, 0, target, 0, source.size)
            return target

    def prepare(self, dispatch: Dispatch) -> Step:
        """Build the dispatch's pipeline, unless that has been done."""
        if any(n > limit for n, limit in zip(dispatch.grid, self.info.max_workgroups, strict=True)):
            raise UnsupportedError(
                f"a grid of {dispatch.grid} workgroups is past the limit of "
                f"{self.info.max_workgroups} on {self.info.name}"
            )
        with self._guard:
            pass  # Building takes long, so it goes on without the lock, and in several threads.
        try:
            return self.pipelines.prepare(dispatch)
        except DeviceLostError:
            with self._guard:
                raise

    def record(
        self, steps: Iterable[Step], buffers: Mapping[str, Buffer]
    ) -> Sequence[Step | Recording]:
        """Steps on buffers that never change, in a form that `run` takes at no cost per step."""
        parts: list[list[Step]] = []
        room = 0.0
        for step in steps:
            if not parts or step.dispatch.work > room:
                parts.append([])
                room = self.queue.budget
            parts[-1].append(step)
            room -= step.dispatch.work
        with self._guard:
            return [self.queue.record(part, buffers) for part in parts]

    def run(self, steps: Iterable[Step | Recording], buffers: Mapping[str, Buffer]) -> None:
        """Record the steps on these operands, and return without waiting for them."""
        with self._guard:
            for step in steps:
                if isinstance(step, Recording):
                    self.queue.replay(step)
                else:
                    self.queue.launch(step, buffers)
            if not self._timing:
                self.queue.start()

    def synchronize(self) -> None:
        with self._guard:
            self.queue.flush()
            self.queue.wait(self.queue.submitted)

    def time(self, record: Callable[[], object]) -> float:
        """The seconds that the device spends on the work that `record` gives it."""
        if not self.physical.timestamp_bits:
            raise UnsupportedError(f"{self.info.name} has no timestamps to time work with")
        with self._guard:
            info = vk.struct(
                "VkQueryPoolCreateInfo", queryType=lib.VK_QUERY_TYPE_TIMESTAMP, queryCount=2
            )
            pool = vk.create("VkQueryPool", self.handle, info)
            try:
                self.synchronize()
                self._timing = True
                self.queue.add(Timestamp(pool, 0))
                record()
                self.queue.add(Timestamp(pool, 1))
                self.synchronize()
                ticks = ffi.new("uint64_t[2]")
                flags = lib.VK_QUERY_RESULT_64_BIT | lib.VK_QUERY_RESULT_WAIT_BIT
                vk.call("vkGetQueryPoolResults", self.handle, pool, 0, 2, 16, ticks, 8, flags)
            finally:
                self._timing = False
                self.synchronize()
                vk.call("vkDestroyQueryPool", self.handle, pool, ffi.NULL)
        elapsed = (ticks[1] - ticks[0]) % (1 << self.physical.timestamp_bits)
        return float(elapsed * self.physical.properties.limits.timestampPeriod * 1e-9)

    def stats(self) -> Stats:
        with self._guard.lock:
            pool, queue = self.pool, self.queue
            pool.collect(queue.completed)
            return Stats(
                queue.dispatches,
                queue.submitted,
                len(self.pipelines),
                pool.bytes_in_use,
                pool.peak_bytes,
            )

    def reset_peak(self) -> None:
        with self._guard.lock:
            self.pool.peak_bytes = self.stats().bytes_in_use

    def abandon(self, reason: Error) -> None:
        """In a forked child: make every use raise, whichever thread held the lock."""
        self._guard = _Guard()
        self._guard.fault = reason

    def close(self) -> None:
        """Drop unsubmitted work, wait for the rest, save the pipeline cache and free everything."""
        with self._guard.lock:
            self._guard.fault = Error(f"{self.info.name} has been closed")
            with contextlib.suppress(Error):
                vk.call("vkDeviceWaitIdle", self.handle)
            for part in (self.queue, self.pipelines, self.pool, self._staging):
                part.close()
            vk.call("vkDestroyDevice", self.handle, ffi.NULL)

    def _read(self, buffer: Buffer, into: NDArray[np.uint8]) -> None:
        with self._guard:
            if buffer.ticket > self.queue.submitted:
                self.queue.flush()
            self.queue.wait(min(buffer.ticket, self.queue.submitted))
            into[:] = buffer.host()

    def _allocate(self, pool: Pool, size: int) -> Buffer:
        pool.collect(self.queue.completed)
        return pool.take(size) or self._make_room(pool, size)

    def _make_room(self, pool: Pool, size: int) -> Buffer:
        """Reuse what finished work has let go of; failing that, ask the driver for more."""
        limit = min(self.info.max_allocation, pool.capacity)
        if size > limit:
            raise OutOfMemoryError(
                f"{size:,} bytes are needed in one piece, and {self.info.name} allows {limit:,}. "
                "Use a smaller batch or image, or float16"
            )
        pool.collect(self.queue.poll())
        if buffer := pool.take(size):
            return buffer
        # Waiting stalls a GPU, so it may hold more. A CPU does better to reuse warm memory.
        slack = BLOCK_BYTES // 2 if self.info.kind == "cpu" else pool.capacity // 16
        if pool.bytes_in_flight < slack:
            with contextlib.suppress(OutOfMemoryError):
                pool.grow(size, spare=True)
                return self._allocate(pool, size)
        self.synchronize()
        pool.collect(self.queue.completed)
        if buffer := pool.take(size):
            return buffer
        for spare in (True, False):
            try:
                pool.grow(size, spare)
                return self._allocate(pool, size)
            except OutOfMemoryError as error:
                cause = str(error)
        raise OutOfMemoryError(
            f"{size:,} bytes are needed, and {self.info.name} has at most {pool.available:,} "
            f"available: {cause}. Delete tensors, or use a smaller batch or image"
        )
