"""An open device: memory, transfers, running and timing, safe to share among threads."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vkrt import binding as vk
from vkrt.allocator import Allocator
from vkrt.binding import ffi, lib
from vkrt.commands import Recording, Timestamp
from vkrt.dispatch import Dispatch
from vkrt.errors import DeviceLostError, Error, ExitingError, UnsupportedError, raised_for
from vkrt.info import DeviceInfo
from vkrt.memory import Buffer
from vkrt.physical import PhysicalDevice
from vkrt.pipelines import PUSH_BYTES, Pipelines, PreparedDispatch, Runnable
from vkrt.queue import Queue

_STAGING_BYTES = 16 << 20  # Larger transfers go in pieces.

_P = ParamSpec("_P")
_T = TypeVar("_T")


@dataclass(frozen=True)
class Stats:
    """Totals since the device was opened, and the bytes that tensors and workspaces asked for."""

    dispatches: int
    submits: int
    pipelines: int
    bytes_in_use: int
    peak_bytes: int
    bytes_uploaded: int = 0
    bytes_downloaded: int = 0


def _locked(
    method: Callable[Concatenate["Runtime", _P], _T],
) -> Callable[Concatenate["Runtime", _P], _T]:
    """Run a method under the device's lock. Once the device has a fault, raise that instead."""

    @functools.wraps(method)
    def locked(self: "Runtime", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        # The lock's own `with` is atomic. One written in Python could be interrupted halfway.
        with self._lock:
            if self._fault is not None:
                raise raised_for(self._fault)
            try:
                return method(self, *args, **kwargs)
            except DeviceLostError as error:
                self._fault = copy.copy(error)
                raise

    return locked


class Runtime:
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
        self._lock = threading.RLock()
        self._fault: Error | None = None
        self._timing = False  # Then work is held back, so that the device never waits for Python.
        self._uploaded = self._downloaded = 0
        uuid = bytes(physical.properties.pipelineCacheUUID).hex()
        name = f"pipelines-{physical.properties.deviceID:x}-{uuid}.bin"
        cache_file = cache_dir / name if cache_dir else None
        staging = info.kind == "discrete" if staging is None else staging

        with contextlib.ExitStack() as parts:  # If one fails to open, the others are closed.
            self.handle = handle = physical.open()
            parts.callback(lambda: vk.call("vkDestroyDevice", handle, ffi.NULL))
            self._queries = vk.Owned("VkQueryPool", handle)
            parts.callback(self._queries.destroy)
            self.pipelines = Pipelines(
                handle, info, cache_file, physical.float_controls(), physical.builds_in_parallel()
            )
            parts.callback(self.pipelines.close)
            self.queue = Queue(handle, physical.family, self.pipelines.layout, info.work_budget)
            parts.callback(self.queue.close)
            self._allocator = Allocator(handle, physical, info, self.queue, staging)
            parts.callback(self._allocator.close)
            self.pool = self._allocator.pool
            self._parts = parts.pop_all()

    @_locked
    def allocate(self, size: int) -> Buffer:
        return self._allocator.allocate(self.pool, size)

    def check_size(self, size: int) -> None:
        """Raise `OutOfMemoryError` if no buffer can be so large."""
        self._allocator.check_size(self.pool, size)

    @_locked
    def upload(self, array: NDArray[Any], dtype: DTypeLike) -> Buffer:
        """A new buffer with the array's values as `dtype`, in C order, whatever its strides."""
        buffer = self._allocator.allocate(self.pool, array.size * np.dtype(dtype).itemsize)
        self._uploaded += buffer.size
        if self.pool.mapped:
            buffer.write(array, dtype)
            return buffer
        data = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)
        for start in range(0, buffer.size, _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            stage = self._allocator.allocate(self._allocator.staging, piece.size)
            stage.write(piece, np.uint8)
            self.queue.copy(stage, 0, buffer, start, piece.size)
        return buffer

    def download(self, buffer: Buffer) -> NDArray[np.uint8]:
        """A copy of the buffer's bytes, once the work that touches it has finished."""
        data = np.empty(buffer.size, np.uint8)
        if self._allocator.reads_directly:
            self._read(buffer, data)
            return data
        for start in range(0, buffer.size, _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            self._read(self._stage(buffer, start, piece.size), piece)
        return data

    @_locked
    def fetch(self, buffers: Iterable[Buffer]) -> list[Buffer]:
        """Start the work so far, and after it bring these to where `mapped` can read them."""
        direct = self._allocator.reads_directly
        fetched = [each if direct else self._stage(each, 0, each.size) for each in buffers]
        self.queue.flush()
        return fetched

    @_locked
    def mapped(self, buffer: Buffer) -> NDArray[np.uint8]:
        """Once its work has finished, a fetched buffer's own bytes. They last while it does."""
        if buffer.lease.ticket > self.queue.submitted:
            self.queue.flush()
        self.queue.wait(min(buffer.lease.ticket, self.queue.submitted))
        self._downloaded += buffer.size
        return buffer.read()

    @_locked
    def copy(self, source: Buffer, target: Buffer | None = None) -> Buffer:
        """Copy a buffer into another of its size, or into a new one."""
        target = target or self._allocator.allocate(self.pool, source.size)
        if source.size:
            self.queue.copy(source, 0, target, 0, source.size)
        return target

    def prepare(self, dispatch: Dispatch) -> PreparedDispatch:
        """Build the dispatch's pipeline, unless that has been done."""
        if any(n > limit for n, limit in zip(dispatch.grid, self.info.max_workgroups, strict=True)):
            raise UnsupportedError(
                f"a grid of {dispatch.grid} workgroups is past the limit of "
                f"{self.info.max_workgroups} on {self.info.name}"
            )
        if self._fault is None:
            try:  # Building takes long, so it goes on without the lock, and in several threads.
                return self.pipelines.prepare(dispatch)
            except DeviceLostError as error:
                self._fault = copy.copy(error)
                raise
            except Error:
                if self._fault is None:
                    raise
        raise raised_for(self._fault)

    @_locked
    def record(
        self, steps: Iterable[Runnable], buffers: Mapping[str, Buffer]
    ) -> Sequence[Runnable | Recording]:
        """Steps on buffers that never change, in a form that `run` takes at no cost per step."""
        parts: list[list[Runnable]] = []
        room, buffers = 0.0, dict(buffers)
        for step in steps:
            if isinstance(step, PreparedDispatch) and len(step.arguments) > PUSH_BYTES:
                parameters = self.upload(_parameters(step, buffers), np.uint8)
                buffers[name := f"parameters {parameters.address}"] = parameters
                step = step.with_parameters(name)
            if not parts or step.work > room:
                parts.append([])
                room = self.queue.budget
            parts[-1].append(step)
            room -= step.work
        return [self.queue.record(part, buffers) for part in parts]

    @_locked
    def run(self, steps: Iterable[Runnable | Recording], buffers: Mapping[str, Buffer]) -> None:
        """Record the steps on these operands, and return without waiting for them."""
        for step in steps:
            if isinstance(step, Recording):
                self.queue.replay(step)
            elif isinstance(step, PreparedDispatch) and len(step.arguments) > PUSH_BYTES:
                self._launch_with_parameters(step, buffers)
            else:
                self.queue.launch(step, buffers)
        if not self._timing:
            self.queue.start()

    @_locked
    def synchronize(self) -> None:
        self.queue.finish()

    @_locked
    def time(self, record: Callable[[], object]) -> float:
        """The seconds that the device spends on the work that `record` gives it."""
        if not self.physical.timestamp_bits:
            raise UnsupportedError(f"{self.info.name} has no timestamps to time work with")
        if not self._queries:
            kind = lib.VK_QUERY_TYPE_TIMESTAMP
            self._queries.create(vk.struct("VkQueryPoolCreateInfo", queryType=kind, queryCount=2))
        queries = self._queries.handle
        self.synchronize()
        try:
            self._timing = True
            self.queue.add(Timestamp(queries, 0))
            record()
            self.queue.add(Timestamp(queries, 1))
        finally:
            self._timing = False
        self.synchronize()
        ticks = ffi.new("uint64_t[2]")
        flags = lib.VK_QUERY_RESULT_64_BIT | lib.VK_QUERY_RESULT_WAIT_BIT
        vk.call("vkGetQueryPoolResults", self.handle, queries, 0, 2, 16, ticks, 8, flags)
        elapsed = (ticks[1] - ticks[0]) % (1 << self.physical.timestamp_bits)
        return float(elapsed * self.physical.tick_seconds())

    @_locked
    def free_memory(self) -> int:
        return self._allocator.free_bytes()

    def stats(self) -> Stats:
        with self._lock:
            pool, queue = self.pool, self.queue
            pool.collect(queue.completed)
            return Stats(
                queue.dispatches,
                queue.submitted,
                len(self.pipelines),
                pool.bytes_in_use,
                pool.peak_bytes,
                self._uploaded,
                self._downloaded,
            )

    def reset_peak(self) -> None:
        with self._lock:
            self.pool.peak_bytes = self.stats().bytes_in_use

    def abandon(self, reason: Error) -> None:
        """In a forked child: make every use raise, whichever thread held the lock."""
        self._lock = threading.RLock()
        self._fault = reason

    def stop(self) -> None:
        """As Python exits: wait until no thread and no work is in the driver, and keep them out.

        It frees nothing, since a daemon thread may still be reading mapped memory.
        """
        if self._fault is None:
            self._fault = ExitingError(f"{self.info.name} cannot be used while Python exits")
        with self._lock:
            self.pipelines.stop()
            with contextlib.suppress(Error):
                vk.call("vkDeviceWaitIdle", self.handle)

    def close(self) -> None:
        """Drop unsubmitted work, wait for the rest, save the pipeline cache and free everything."""
        with self._lock:
            self._fault = Error(f"{self.info.name} has been closed")
            with contextlib.suppress(Error):
                vk.call("vkDeviceWaitIdle", self.handle)
            self._parts.close()

    def _launch_with_parameters(
        self, step: PreparedDispatch, buffers: Mapping[str, Buffer]
    ) -> None:
        """The shader reads them where the host wrote them, since a copy would take a barrier."""
        data = _parameters(step, buffers)
        pool = self.pool if self.pool.mapped else self._allocator.staging
        parameters = self._allocator.allocate(pool, data.size)
        parameters.write(data, np.uint8)
        own = {binding[0]: buffers[binding[0]] for binding in step.bindings}
        self.queue.launch(step.with_parameters("parameters"), own | {"parameters": parameters})

    @_locked
    def _stage(self, buffer: Buffer, start: int, size: int) -> Buffer:
        stage = self._allocator.allocate(self._allocator.staging, size)
        self.queue.copy(buffer, start, stage, 0, size)
        return stage

    @_locked
    def _read(self, buffer: Buffer, into: NDArray[np.uint8]) -> None:
        into[:] = self.mapped(buffer)


def _parameters(step: PreparedDispatch, buffers: Mapping[str, Buffer]) -> NDArray[np.uint8]:
    return np.frombuffer(step.bound(buffers), np.uint8, offset=PUSH_BYTES)
