"""Asynchronous, batched submission.

Commands gather in a Python list, and are recorded only when their batch is submitted. A
submission that fails or is interrupted therefore loses nothing: the batch is still there.
Batches are numbered by tickets, which are the values of the queue's timeline semaphore.
"""

import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vkrt import binding as vk
from vkrt.binding import CData, ffi, lib
from vkrt.commands import Command, Copy, Encoder, Launch, Recording
from vkrt.families import QueuePlace
from vkrt.memory import Buffer
from vkrt.pipelines import PUSH_BYTES, PreparedDispatch, Runnable

_MAX_COMMANDS = 128  # The most in one batch.
_EARLY_SHARE = 1 / 256  # A batch with this much of the budget is worth starting at once.
_WAIT_NANOSECONDS = 50_000_000  # Waiting in slices lets Python see Ctrl-C.


class Queue:
    """A queue and its next batch. The caller holds the device's lock, except to `wait`."""

    def __init__(
        self,
        device: CData,
        place: QueuePlace,
        encoder: Encoder,
        depth: int,
        budget: float,
    ) -> None:
        """`depth` is the most batches in flight, and `budget` the most work in one."""
        self.budget = budget
        self.submitted = self.completed = self.dispatches = 0
        self.leader: Queue | None = None
        """The queue whose batches this one's may follow."""
        self._device, self._encoder, self._depth = device, encoder, depth
        self._handle = vk.output("VkQueue", "vkGetDeviceQueue", device, *place)
        self._follows = 0  # The leader's batch that the next one here starts after.
        self._followed: dict[int, int] = {}  # The same, for each batch in flight that has one.
        self._batch: list[Command] = []
        self._work = 0.0
        self._in_doubt = False
        self._kept: dict[int, list[object]] = {}  # What each unfinished batch keeps alive.
        self._recorded: dict[weakref.ref[Recording], CData] = {}
        self._dropped: deque[weakref.ref[Recording]] = deque()

        timeline = vk.struct(
            "VkSemaphoreTypeCreateInfo", semaphoreType=lib.VK_SEMAPHORE_TYPE_TIMELINE
        )
        self._timeline = vk.create(
            "VkSemaphore", device, vk.struct("VkSemaphoreCreateInfo", pNext=timeline)
        )
        pool = vk.struct(
            "VkCommandPoolCreateInfo",
            flags=lib.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            queueFamilyIndex=place.family,
        )
        self._pool = vk.create("VkCommandPool", device, pool)
        self._ring = ffi.new("VkCommandBuffer[]", depth)
        ring = vk.struct(
            "VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=depth
        )
        vk.call("vkAllocateCommandBuffers", device, ring, self._ring)

        self._semaphores = ffi.new("VkSemaphore[]", [self._timeline])
        self._signal, self._awaited = ffi.new("uint64_t *"), ffi.new("uint64_t *")
        self._values = vk.struct(
            "VkTimelineSemaphoreSubmitInfo",
            pWaitSemaphoreValues=self._awaited,
            signalSemaphoreValueCount=1,
            pSignalSemaphoreValues=self._signal,
        )
        self._submit = vk.struct(
            "VkSubmitInfo",
            pNext=self._values,
            pWaitDstStageMask=[lib.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT],
            commandBufferCount=1,
            signalSemaphoreCount=1,
            pSignalSemaphores=self._semaphores,
        )

    def launch(self, step: Runnable, buffers: Mapping[str, Buffer]) -> None:
        ticket = self._open(step.work)
        for binding in step.bindings:
            buffers[binding[0]].lease.ticket = ticket
        self._batch.append(_bound(step, buffers))
        self.dispatches += isinstance(step, PreparedDispatch)

    def record(self, steps: Sequence[Runnable], buffers: Mapping[str, Buffer]) -> Recording:
        """Record steps for replay. From now on the host may not read these buffers, since a replay
        does not update their tickets.
        """
        while self._dropped:
            if unused := self._recorded.pop(self._dropped.popleft(), None):
                vk.call("vkFreeCommandBuffers", self._device, self._pool, 1, unused)
        handle = ffi.new("VkCommandBuffer[1]")
        recording = Recording(handle, steps, buffers)
        self._recorded[weakref.ref(recording, self._dropped.append)] = handle
        info = vk.struct(
            "VkCommandBufferAllocateInfo",
            commandPool=self._pool,
            level=lib.VK_COMMAND_BUFFER_LEVEL_SECONDARY,
            commandBufferCount=1,
        )
        vk.call("vkAllocateCommandBuffers", self._device, info, handle)
        self._encoder.encode(handle[0], [_bound(step, buffers) for step in steps], recording)
        return recording

    def replay(self, recording: Recording) -> None:
        self._kept.setdefault(self._open(recording.work), []).append(recording)
        self._batch.append(recording)
        self.dispatches += recording.dispatches

    def copy(self, source: Buffer, start: int, target: Buffer, offset: int, size: int) -> None:
        source.lease.ticket = target.lease.ticket = self._open(size)
        self._batch.append(copy_command(source, start, target, offset, size))

    def add(self, command: Command, *kept: object) -> int:
        """Returns the ticket of the command's batch, which keeps `kept` until it has finished."""
        self._kept.setdefault(ticket := self._open(0), []).extend(kept)
        self._batch.append(command)
        return ticket

    def follow(self, ticket: int) -> int:
        """Make the next batch start after this one of the leader. Returns its own ticket."""
        own = self._open(0)
        self._follows = max(self._follows, ticket)
        return own

    def start(self) -> None:
        """Submit the batch if it is worth a submission and the device is about to run dry."""
        if self._work > self.budget * _EARLY_SHARE and self.submitted - self.poll() < 2:
            self.flush()

    def flush(self) -> None:
        self._settle()
        if not self._batch and not self._follows:
            return
        ticket = self.submitted + 1
        if (oldest := ticket - self._depth) > self.completed and oldest > self.poll():
            self.wait(oldest)
        awaited = self.leader.submit(self._follows) if self.leader else 0
        if self.leader and awaited:
            self._followed[ticket] = self._awaited[0] = awaited
            self._submit.pWaitSemaphores = self.leader._semaphores  # noqa: SLF001 (it is a queue)
        self._submit.waitSemaphoreCount = self._values.waitSemaphoreValueCount = int(awaited > 0)
        slot = self._ring + ticket % self._depth
        vk.call("vkResetCommandBuffer", slot[0], 0)
        self._encoder.encode(slot[0], self._batch)
        self._signal[0] = ticket
        self._submit.pCommandBuffers = slot
        self._in_doubt = True
        vk.call("vkQueueSubmit", self._handle, 1, self._submit, ffi.NULL)
        self._went_in(ticket)

    def submit(self, ticket: int) -> int:
        """Submit this batch, unless that has been done. Returns the ticket to wait for.

        That is an earlier one if an interrupted call left the batch empty.
        """
        if ticket > self.submitted:
            self.flush()
        return min(ticket, self.submitted)

    def poll(self) -> int:
        """The ticket of the last batch that has finished."""
        if self.completed < self.submitted:
            self._reached(0)
        return self.completed

    def wait(self, ticket: int) -> None:
        """Wait for a batch that has been submitted."""
        if ticket <= self.completed:
            return
        value = ffi.new("uint64_t *", ticket)
        info = ffi.new(
            "VkSemaphoreWaitInfo *",
            (lib.VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, ffi.NULL, 0, 1, self._semaphores, value),
        )
        while vk.call("vkWaitSemaphores", self._device, info, _WAIT_NANOSECONDS) == lib.VK_TIMEOUT:
            pass
        self._reached(ticket)

    def close(self) -> None:
        vk.call("vkDestroyCommandPool", self._device, self._pool, ffi.NULL)
        vk.call("vkDestroySemaphore", self._device, self._timeline, ffi.NULL)

    def _open(self, work: float) -> int:
        """Make room in the batch for a command, and return the batch's ticket."""
        if self._in_doubt or self._work + work > self.budget or len(self._batch) >= _MAX_COMMANDS:
            self.flush()
        self._work += work
        return self.submitted + 1

    def _went_in(self, ticket: int) -> None:
        self.submitted, self._batch, self._work, self._follows = ticket, [], 0.0, 0
        self._in_doubt = False

    def _reached(self, ticket: int) -> None:
        """Note that the batches up to this one, or up to the counter, have finished.

        A lost device ends each wait, the host's and a following queue's alike. So the counters of
        the queues that these batches followed are read too. Threads may be here at once.
        """
        ticket = max(ticket, self._counter())
        for each, followed in self._followed.copy().items():
            if each <= ticket and self.leader:
                self.leader._reached(followed)  # noqa: SLF001 (it is a queue)
                self._followed.pop(each, None)
        for each in list(self._kept):
            if each <= ticket:
                self._kept.pop(each, None)
        if ticket > self.completed:
            self.completed = ticket

    def _settle(self) -> None:
        """After an exception during submission, find out whether the batch went in."""
        if self._in_doubt:
            vk.call("vkQueueWaitIdle", self._handle)
            if (counter := self._counter()) > self.submitted:
                self._went_in(counter)
            self._in_doubt = False

    def _counter(self) -> int:
        value = vk.output("uint64_t", "vkGetSemaphoreCounterValue", self._device, self._timeline)
        if value > self.submitted + 1:  # One may be going in. A reset sets it to 2**64 - 1.
            raise vk.loss(f"its counter of finished work jumped to {value:#x}")
        return int(value)


class Queues(NamedTuple):
    """Each follows the one before it. Where there is none, `compute` does the copies too.

    On one queue for both directions, an upload would wait behind the last call's download, and so
    for that call's shaders.
    """

    uploads: Queue | None
    compute: Queue
    downloads: Queue | None

    @property
    def present(self) -> list[Queue]:
        return [queue for queue in self if queue]

    def flush(self) -> list[tuple[Queue, int]]:
        """Submit all the work. Returns each queue's last ticket."""
        return [(queue, queue.submit(queue.submitted + 1)) for queue in self.present]


def copy_command(source: Buffer, start: int, target: Buffer, offset: int, size: int) -> Copy:
    region = ffi.new("VkBufferCopy *", (source.offset + start, target.offset + offset, size))
    accesses = [
        (source.address, start, start + size, False),
        (target.address, offset, offset + size, True),
    ]
    return Copy(accesses, source.block.buffer.handle, target.block.buffer.handle, region)


def _bound(step: Runnable, buffers: Mapping[str, Buffer]) -> Launch | Copy:
    if not isinstance(step, PreparedDispatch):
        (source, start, end, *_), (target, offset, *_) = step.bindings
        return copy_command(buffers[source], start, buffers[target], offset, end - start)
    accesses = [
        (buffers[operand].address, start, end, written)
        for operand, start, end, written, _ in step.bindings
    ]
    push = bytes(step.bound(buffers)[:PUSH_BYTES])
    return Launch(accesses, step.pipeline, push, step.dispatch.grid)
