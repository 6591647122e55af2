"""A driver with copy engines, on which a batch runs only once the host has to wait for it.

It stands on the tests' own driver, and hands that the batches one at a time. So work that nothing
has ordered before a batch comes after it, and gives a wrong value. No test depends on a clock.
"""

import contextlib
import sys
import threading
from typing import NamedTuple

import vkconv
from vkrt import binding
from vkrt.binding import ffi, lib
from vkrt.families import QueuePlace

ROLES = ("compute", "download", "upload")  # In the order in which a device asks for its queues.


class HeldBatch(NamedTuple):
    role: str
    commands: object
    signal: tuple
    waits: list


@contextlib.contextmanager
def _uninterrupted():
    """Tests raise Ctrl-C from a profile function. It never falls inside a real driver's call."""
    profile = sys.getprofile()
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(profile)


class SlowDriver:
    """`log` has "submit" and "run" with a queue's role and a ticket, and "wait" with the role.

    `on_wait` is called as the host starts to wait, and may hold it up.
    """

    def __init__(self, monkeypatch, spare_queues=2):
        physical = vkconv.device().runtime.physical
        places = [QueuePlace(physical.family, 1 + n) for n in range(spare_queues)]
        monkeypatch.setattr(physical, "transfer_queues", places)
        self.log, self.held, self.on_wait = [], [], lambda: None
        self._roles, self._timelines, self._queue, self._lock = {}, {}, None, threading.RLock()
        self._call = binding.call
        monkeypatch.setattr(binding, "call", self._spy)

    def _spy(self, name, *args):
        if name == "vkCreateDevice":
            args[1].pQueueCreateInfos[0].queueCount = 1
        elif name == "vkGetDeviceQueue":
            self._call(name, *args[:2], 0, args[3])
            self._queue, args[3][0] = args[3][0], ffi.cast("VkQueue", 1 + args[2])
            self._roles[args[3][0]] = ROLES[args[2]]
            return None
        elif name == "vkQueueSubmit":
            self._hold(self._roles[args[0]], args[2])
            return 0
        elif name == "vkWaitSemaphores":
            self.log.append(("wait", self._timelines[args[1].pSemaphores[0]]))
            self.on_wait()
            self._run_until(args[1].pSemaphores[0], args[1].pValues[0])
        elif name == "vkQueueWaitIdle":
            for batch in [each for each in self.held if each.role == self._roles[args[0]]]:
                self._run_until(*batch.signal)
            return 0
        elif name == "vkDeviceWaitIdle":
            for batch in self.held.copy():
                self._run_until(*batch.signal)
        return self._call(name, *args)

    def _hold(self, role, submit):
        values = ffi.cast("VkTimelineSemaphoreSubmitInfo *", submit.pNext)
        count = range(submit.waitSemaphoreCount)
        waits = [(submit.pWaitSemaphores[at], values.pWaitSemaphoreValues[at]) for at in count]
        signal = submit.pSignalSemaphores[0], values.pSignalSemaphoreValues[0]
        with self._lock:
            self._timelines[signal[0]] = role
            self.held.append(HeldBatch(role, submit.pCommandBuffers[0], signal, waits))
            self.log.append(("submit", role, signal[1]))

    def _run_until(self, semaphore, value):
        with self._lock:
            for batch in [
                b for b in self.held if b.signal[0] == semaphore and b.signal[1] <= value
            ]:
                for awaited in batch.waits:
                    self._run_until(*awaited)
                self._run(batch)

    @_uninterrupted()
    def _run(self, batch):
        values = binding.struct(
            "VkTimelineSemaphoreSubmitInfo",
            waitSemaphoreValueCount=len(batch.waits),
            pWaitSemaphoreValues=[value for _, value in batch.waits],
            signalSemaphoreValueCount=1,
            pSignalSemaphoreValues=[batch.signal[1]],
        )
        submit = binding.struct(
            "VkSubmitInfo",
            pNext=values,
            waitSemaphoreCount=len(batch.waits),
            pWaitSemaphores=[semaphore for semaphore, _ in batch.waits],
            pWaitDstStageMask=[lib.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT],
            commandBufferCount=1,
            pCommandBuffers=[batch.commands],
            signalSemaphoreCount=1,
            pSignalSemaphores=[batch.signal[0]],
        )
        self._call("vkQueueSubmit", self._queue, 1, submit, ffi.NULL)
        self._call("vkQueueWaitIdle", self._queue)
        self.held.remove(batch)
        self.log.append(("run", batch.role, batch.signal[1]))
