"""A check of the commands as Vulkan receives them. CPU drivers hide a missing barrier."""

import functools
import itertools
import threading
from collections import defaultdict
from typing import NamedTuple

from vkrt import binding
from vkrt.binding import lib
from vkrt.commands import Copy, Encoder, Launch
from vkrt.memory import Buffer

COMPUTE, TRANSFER = lib.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, lib.VK_PIPELINE_STAGE_TRANSFER_BIT
HOST = lib.VK_PIPELINE_STAGE_HOST_BIT
_STAGES = {"vkCmdDispatch": COMPUTE, "vkCmdCopyBuffer": TRANSFER}
_WRITES = {COMPUTE: lib.VK_ACCESS_SHADER_WRITE_BIT, TRANSFER: lib.VK_ACCESS_TRANSFER_WRITE_BIT}
_USES = {
    COMPUTE: lib.VK_ACCESS_SHADER_READ_BIT | _WRITES[COMPUTE],
    TRANSFER: lib.VK_ACCESS_TRANSFER_READ_BIT | _WRITES[TRANSFER],
    HOST: lib.VK_ACCESS_HOST_READ_BIT,
}


class Barrier(NamedTuple):
    source: int
    target: int
    source_access: int
    target_access: int


_barrier = functools.cache(Barrier)  # One object of each kind, since some tests count objects.


class _Progress(NamedTuple):
    """How far the barriers have brought a command, by Vulkan's rules for dependency chains."""

    stage: int
    waiting: int = 0
    """The stages that wait for the command's writes to be made available."""
    visible: int = 0
    """The stages that can use them."""

    def past(self, barrier):
        flushes = self.stage & barrier.source and _WRITES[self.stage] & barrier.source_access
        if not flushes and not self.waiting & barrier.source:
            return self
        shown = sum(stage for stage, uses in _USES.items() if not uses & ~barrier.target_access)
        visible = self.visible | shown & barrier.target
        return _Progress(self.stage, self.waiting | barrier.target, visible)


class _Batch(NamedTuple):
    ranges: set[tuple[int, int, bool]]
    after: dict
    """For each timeline semaphore, the latest value that is sure to come before it, or with it."""


class Timelines:
    """Compares each batch with the other queues' batches, and the host's accesses with them all.

    Only a semaphore orders those: one that the batch waits for, or one that the host has seen.
    """

    def __init__(self, found):
        self._found, self._lock = found, threading.RLock()
        self._unfinished = defaultdict(dict)  # For each semaphore, its batches by their values.
        self._seen = defaultdict(int)

    def submitted(self, submit, ranges):
        values = binding.ffi.cast("VkTimelineSemaphoreSubmitInfo *", submit.pNext)
        own, value = submit.pSignalSemaphores[0], values.pSignalSemaphoreValues[0]
        with self._lock:
            after = self._before(own, value - 1)
            for at in range(submit.waitSemaphoreCount):
                other, awaited = submit.pWaitSemaphores[at], values.pWaitSemaphoreValues[at]
                if awaited > self._seen[other] and awaited not in self._unfinished[other]:
                    self._found.append("a batch waits for one that has not been submitted")
                if submit.pWaitDstStageMask[at] == lib.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT:
                    earlier = self._before(other, awaited)
                    after |= {each: max(n, after.get(each, 0)) for each, n in earlier.items()}
            after[own] = value
            self.compare(ranges, "another queue", after)
            self._unfinished[own][value] = _Batch(ranges, after)

    def seen(self, semaphore, value):
        with self._lock:
            for each, reached in self._before(semaphore, value).items():
                self._seen[each] = max(self._seen[each], reached)
                batches = self._unfinished[each]
                self._unfinished[each] = {n: batches[n] for n in batches if n > reached}

    def destroyed(self, semaphore):
        with self._lock:
            self._unfinished.pop(semaphore, None)
            self._seen.pop(semaphore, None)

    def compare(self, ranges, who, after):
        with self._lock:
            for semaphore, batches in self._unfinished.items():
                unordered = [b.ranges for n, b in batches.items() if n > after.get(semaphore, 0)]
                for a, b in itertools.product(ranges, itertools.chain(*unordered)):
                    if _conflict(a, b):
                        self._found.append(f"{who} touches {a}, with no semaphore after {b}")

    def _before(self, semaphore, value):
        batch = self._unfinished[semaphore].get(value)
        return dict(batch.after) if batch else {semaphore: value}


def _conflict(a, b):
    return (a[2] or b[2]) and max(a[0], b[0]) < min(a[1], b[1])


class HazardChecker:
    """Compares every two commands that no barrier orders, by device address and not by buffer."""

    def __init__(self, monkeypatch):
        self.found, self.commands, self.barriers = [], 0, []
        self._streams, self._waiting = {}, {}
        self._timelines, self._first_queues, self._only_copies = Timelines(self.found), {}, {}
        self._call, encode = binding.call, Encoder.encode

        def noting(encoder, target, commands, *rest):
            self._waiting[target] = iter([c for c in commands if isinstance(c, Launch | Copy)])
            self._streams[target] = []
            encode(encoder, target, commands, *rest)

        monkeypatch.setattr(binding, "call", self._spy)
        monkeypatch.setattr(Encoder, "encode", noting)
        for name, writes in (("read", False), ("write", True)):
            monkeypatch.setattr(Buffer, name, self._watching(getattr(Buffer, name), writes))

    def _watching(self, method, writes):
        def watched(buffer, *args):
            touched = buffer.address, buffer.address + buffer.size, writes
            self._timelines.compare([touched], "the host", {})
            return method(buffer, *args)

        return watched

    def _spy(self, name, *args):
        if name in _STAGES:
            accesses = next(self._waiting[args[0]]).accesses
            ranges = [(base + low, base + high, writes) for base, low, high, writes in accesses]
            self._streams[args[0]].append((_STAGES[name], ranges))
        elif name == "vkCmdPipelineBarrier":
            accesses = args[5].srcAccessMask, args[5].dstAccessMask
            self._streams[args[0]].append(_barrier(*args[1:3], *accesses))
        elif name == "vkCmdExecuteCommands":
            self._streams[args[0]] += self._streams[args[2][0]]
        elif name == "vkQueueSubmit":
            stream = self._streams[args[2].pCommandBuffers[0]]
            self._check(stream, self._only_copies.get(args[0]))
            commands = [entry for entry in stream if not isinstance(entry, Barrier)]
            self._timelines.submitted(args[2], {each for _, own in commands for each in own})
        elif name == "vkDestroySemaphore":
            self._timelines.destroyed(args[1])
        elif name == "vkDestroyDevice":
            self._first_queues.pop(args[0], None)
        result = self._call(name, *args)
        if name == "vkGetSemaphoreCounterValue":
            self._timelines.seen(args[1], args[2][0])
        elif name == "vkWaitSemaphores" and result != lib.VK_TIMEOUT:
            self._timelines.seen(args[1].pSemaphores[0], args[1].pValues[0])
        elif name == "vkGetDeviceQueue":
            queue = args[3][0]
            self._only_copies[queue] = self._first_queues.setdefault(args[0], queue) != queue
        return result

    def _check(self, stream, only_copies):
        """A device's first queue computes. The others may be copy engines."""
        stages = TRANSFER | HOST if only_copies else COMPUTE | TRANSFER | HOST
        named = [each[0] | each[1] if isinstance(each, Barrier) else each[0] for each in stream]
        if any(each & ~stages for each in named):
            self.found.append("a batch names a stage that its queue may lack")
        earlier = defaultdict(list)
        for entry in stream:
            if isinstance(entry, Barrier):
                self.barriers.append(entry)
                before, earlier = earlier, defaultdict(list)
                for progress, ranges in before.items():
                    earlier[progress.past(entry)] += ranges
                continue
            stage, ranges = entry
            self.commands += 1
            unordered = [each for progress, each in earlier.items() if not progress.visible & stage]
            for a, b in itertools.product(ranges, itertools.chain(*unordered)):
                if _conflict(a, b):
                    self.found.append(f"{a} and {b} have no barrier between them")
            earlier[_Progress(stage)] += ranges
        if any(progress.visible != stages for progress in earlier):
            self.found.append("a batch ends without a barrier to every stage")
