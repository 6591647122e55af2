"""An open device: memory, transfers, running and timing, safe to share among threads."""

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vkrt import binding as vk
from vkrt.allocator import Allocator
from vkrt.binding import ffi, lib
from vkrt.commands import Encoder, Recording, Timestamp
from vkrt.dispatch import Dispatch
from vkrt.errors import DeviceLostError, Error, ExitingError, UnsupportedError, raised_for
from vkrt.families import QueuePlace
from vkrt.gate import Gate, locked, unlocked
from vkrt.info import DeviceInfo
from vkrt.memory import Buffer
from vkrt.physical import PhysicalDevice
from vkrt.pipelines import PUSH_BYTES, Pipelines, PreparedDispatch, Runnable
from vkrt.queue import Queue, Queues
from vkrt.transfers import Download, Transfers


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


class Runtime:
    """With `staging`, transfers go through host buffers; without, device memory is mapped.

    The default is staging on discrete GPUs only. Large ones then have queues of their own, if the
    device has any to spare and `transfer_queues` allows.
    """

    def __init__(
        self,
        physical: PhysicalDevice,
        info: DeviceInfo,
        cache_dir: Path | None = None,
        staging: bool | None = None,
        transfer_queues: bool = True,
    ) -> None:
        assert physical.family is not None
        self.info = info
        self.physical = physical
        self.gate, self._is_open = Gate(), True
        self._timing = False  # Then work is held back, so that the device never waits for Python.
        uuid = bytes(physical.properties.pipelineCacheUUID).hex()
        name = f"pipelines-{physical.properties.deviceID:x}-{uuid}.bin"
        cache_file = cache_dir / name if cache_dir else None
        staging = info.kind == "discrete" if staging is None else staging
        spare = physical.transfer_queues if staging and transfer_queues else []
        places = [QueuePlace(physical.family, 0), *spare]

        # If one part fails to open, the others are closed.
        with contextlib.ExitStack() as memory, contextlib.ExitStack() as parts:
            self.handle = handle = physical.open(spare)
            memory.callback(lambda: vk.call("vkDestroyDevice", handle, ffi.NULL))
            self._queries = vk.Owned("VkQueryPool", handle)
            parts.callback(self._queries.destroy)
            self.pipelines = Pipelines(
                handle, info, cache_file, physical.float_controls(), physical.builds_in_parallel()
            )
            parts.callback(self.pipelines.close)
            self._queues = queues = self._open_queues(places, parts)
            families = sorted({place.family for place in places})
            self._allocator = Allocator(handle, physical, info, queues, families, staging)
            memory.callback(self._allocator.close)
            self.queue, self.pool = queues.compute, self._allocator.pool
            self._transfers = Transfers(self.gate, self._allocator, queues)
            self._memory, self._parts = memory.pop_all(), parts.pop_all()

    @locked
    def allocate(self, size: int) -> Buffer:
        return self._allocator.allocate(self.pool, size)

    def check_size(self, size: int) -> None:
        """Raise `OutOfMemoryError` if no buffer can be so large."""
        self._allocator.check_size(self.pool, size)

    def upload(self, array: NDArray[Any], dtype: DTypeLike) -> Buffer:
        """A buffer with the array's values as `dtype`, in C order, whatever its strides."""
        return self._transfers.upload(array, dtype)

    def hold(self, array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
        """A copy of the array, for reading. `upload` takes a large one with no further copy, and
        may then give the same buffer each time.
        """
        return self._transfers.hold(array, dtype)

    def fetch(self, buffers: Sequence[Buffer]) -> list[Download]:
        """Submit the work that touches these buffers, and their downloads. It does not wait."""
        return self._transfers.fetch(buffers)

    def download(self, buffer: Buffer) -> NDArray[np.uint8]:
        """A copy of the buffer's bytes, once the work that touches it has finished."""
        return self._transfers.fetch([buffer])[0].take()

    @locked
    def copy(self, source: Buffer, target: Buffer | None = None) -> Buffer:
        """Copy a buffer into another of its size, or into a new one."""
        target = target or self._allocator.allocate(self.pool, source.size)
        if source.size:
            self.queue.copy(source, 0, target, 0, source.size)
        return target

    def check_grid(self, grid: tuple[int, int, int]) -> None:
        if any(n > limit for n, limit in zip(grid, self.info.max_workgroups, strict=True)):
            raise UnsupportedError(
                f"a grid of {grid} workgroups is past the limit of "
                f"{self.info.max_workgroups} on {self.info.name}"
            )

    def prepare(self, dispatch: Dispatch) -> PreparedDispatch:
        """Build the dispatch's pipeline, unless that has been done."""
        self.check_grid(dispatch.grid)
        if self.gate.fault is None:
            try:  # Building takes long, so it goes on without the lock, and in several threads.
                return self.pipelines.prepare(dispatch)
            except DeviceLostError as error:
                self.gate.fault = copy.copy(error)
                raise
            except Error:
                if self.gate.fault is None:
                    raise
        raise raised_for(self.gate.fault)

    @locked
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

    @locked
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

    @unlocked
    def synchronize(self) -> None:
        for queue, ticket in self._flush():
            queue.wait(ticket)

    @locked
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

    @locked
    def free_memory(self) -> int:
        return self._allocator.free_bytes()

    @locked
    def reserved_memory(self) -> int:
        """The bytes that the driver has given us for tensors."""
        return self.pool.bytes_reserved

    @locked
    def trim(self) -> None:
        """Give the driver back the memory that no tensor and no unfinished work uses."""
        self.pool.collect(self.queue.completed)
        self.pool.trim()

    def stats(self) -> Stats:
        with self.gate.lock:
            pool, queue = self.pool, self.queue
            pool.collect(queue.completed)
            return Stats(
                queue.dispatches,
                sum([each.submitted for each in self._queues.present]),
                len(self.pipelines),
                pool.bytes_in_use,
                pool.peak_bytes,
                self._transfers.bytes_uploaded,
                self._transfers.bytes_downloaded,
            )

    def reset_peak(self) -> None:
        with self.gate.lock:
            self.pool.peak_bytes = self.stats().bytes_in_use

    def abandon(self, reason: Error) -> None:
        """In a forked child: make every use raise, whichever thread held the lock."""
        self.gate = self._transfers.gate = Gate(reason)

    def stop(self) -> None:
        """As Python exits: wait until no thread and no work is in the driver, and keep them out.

        It frees nothing, since a daemon thread may still be reading mapped memory.
        """
        exiting = ExitingError(f"{self.info.name} cannot be used while Python exits")
        self.gate.shut(self.gate.fault or exiting)
        with self.gate.lock:
            if self._is_open:
                self.pipelines.stop()
                with contextlib.suppress(Error):
                    vk.call("vkDeviceWaitIdle", self.handle)

    def close(self) -> None:
        """Drop unsubmitted work, wait for the rest, save the pipeline cache and free everything.

        If arrays still lie in staging memory, the memory is freed when the last of them goes.
        """
        self.gate.shut(Error(f"{self.info.name} has been closed"))
        with self.gate.lock:
            if not self._is_open:
                return
            self._is_open = False
            with contextlib.suppress(Error):
                vk.call("vkDeviceWaitIdle", self.handle)
            self._parts.close()
            weakref.finalize(self._transfers.lender, self._memory.close).atexit = False
            del self._transfers.lender

    def _open_queues(self, places: Sequence[QueuePlace], parts: contextlib.ExitStack) -> Queues:
        """A single spare queue goes to the downloads, since results are seldom the smaller."""
        info, layout, opened = self.info, self.pipelines.layout, list[Queue]()
        for place in places:
            encoder = Encoder(None if opened else layout)
            opened.append(
                Queue(self.handle, place, encoder, info.batches_in_flight, info.work_budget)
            )
            parts.callback(opened[-1].close)
        spare = iter(opened[1:])
        compute, downloads, uploads = opened[0], next(spare, None), next(spare, None)
        compute.leader = uploads
        if downloads:
            downloads.leader = compute
        return Queues(uploads, compute, downloads)

    @locked
    def _flush(self) -> list[tuple[Queue, int]]:
        return self._queues.flush()

    def _launch_with_parameters(
        self, step: PreparedDispatch, buffers: Mapping[str, Buffer]
    ) -> None:
        """The shader reads them where the host wrote them, since a copy would take a barrier."""
        data = _parameters(step, buffers)
        pool = self.pool if self.pool.mapped else self._allocator.uploads
        parameters = self._allocator.allocate(pool, data.size)
        parameters.write(data, np.uint8)
        own = {binding[0]: buffers[binding[0]] for binding in step.bindings}
        self.queue.launch(step.with_parameters("parameters"), own | {"parameters": parameters})


def _parameters(step: PreparedDispatch, buffers: Mapping[str, Buffer]) -> NDArray[np.uint8]:
    return np.frombuffer(step.bound(buffers), np.uint8, offset=PUSH_BYTES)
