"""A check of the commands as Vulkan receives them. CPU drivers hide a missing barrier."""

import functools
import itertools
from collections import defaultdict
from typing import NamedTuple

from vkrt import binding
from vkrt.binding import lib
from vkrt.commands import Copy, Encoder, Launch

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


class HazardChecker:
    """Compares every two commands that no barrier orders, by device address and not by buffer."""

    def __init__(self, monkeypatch):
        self.found, self.commands, self.barriers = [], 0, []
        self._streams, self._waiting = {}, {}
        self._call, encode = binding.call, Encoder.encode

        def noting(encoder, target, commands, *rest):
            self._waiting[target] = iter([c for c in commands if isinstance(c, Launch | Copy)])
            self._streams[target] = []
            encode(encoder, target, commands, *rest)

        monkeypatch.setattr(binding, "call", self._spy)
        monkeypatch.setattr(Encoder, "encode", noting)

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
            self._check(self._streams[args[2].pCommandBuffers[0]])
        return self._call(name, *args)

    def _check(self, stream):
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
                if (a[2] or b[2]) and max(a[0], b[0]) < min(a[1], b[1]):
                    self.found.append(f"{a} and {b} have no barrier between them")
            earlier[_Progress(stage)] += ranges
        if any(progress.visible != COMPUTE | TRANSFER | HOST for progress in earlier):
            self.found.append("a batch ends without a barrier to every stage")
