"""A check of the commands as Vulkan receives them. CPU drivers hide a missing barrier."""

import itertools

from vkrt import binding
from vkrt.commands import Copy, Encoder, Launch


class HazardChecker:
    """Compares every two commands between barriers by device address, not by buffer."""

    def __init__(self, monkeypatch):
        self.found, self.commands, self.barriers = [], 0, 0
        self._streams, self._waiting = {}, {}
        self._call, encode = binding.call, Encoder.encode

        def noting(encoder, target, commands, *rest):
            self._waiting[target] = iter([c for c in commands if isinstance(c, Launch | Copy)])
            self._streams[target] = []
            encode(encoder, target, commands, *rest)

        monkeypatch.setattr(binding, "call", self._spy)
        monkeypatch.setattr(Encoder, "encode", noting)

    def _spy(self, name, *args):
        if name in ("vkCmdDispatch", "vkCmdCopyBuffer"):
            accesses = next(self._waiting[args[0]]).accesses
            ranges = [(base + low, base + high, writes) for base, low, high, writes in accesses]
            self._streams[args[0]].append(ranges)
        elif name == "vkCmdPipelineBarrier":
            self._streams[args[0]].append(None)
        elif name == "vkCmdExecuteCommands":
            self._streams[args[0]] += self._streams[args[2][0]]
        elif name == "vkQueueSubmit":
            self._check(self._streams[args[2].pCommandBuffers[0]])
        return self._call(name, *args)

    def _check(self, stream):
        unordered = []
        for ranges in stream:
            self.barriers += ranges is None
            self.commands += ranges is not None
            for a, b in itertools.product(ranges or [], unordered):
                if (a[2] or b[2]) and max(a[0], b[0]) < min(a[1], b[1]):
                    self.found.append(f"{a} and {b} have no barrier between them")
            unordered = [] if ranges is None else unordered + ranges
        if unordered:
            self.found.append("a batch ends without a barrier")
