"""A description with its constants loaded and its commands recorded."""

import itertools
import math
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

import vkrt
from vkconv.compiler import arena
from vkconv.compiler.description import Constant, ConstantName, Description, Footprint, Layer
from vkconv.core.cache import Cache
from vkconv.core.context import Device
from vkconv.core.storage import Snapshot

_Item = TypeVar("_Item")


class _Commands(NamedTuple):
    buffers: dict[str, vkrt.Buffer]
    commands: list[vkrt.Runnable | vkrt.Recording]


class Arena:
    """The memory in which the plans of one function take turns on one device.

    A plan's commands reach the device in one piece, so no other's come between them.
    """

    def __init__(self, device: Device) -> None:
        self.device, self._runtime = device, device.runtime
        self.block_bytes = arena.block_bytes(device.info)
        self.nbytes = 0
        self.blocks: dict[str, vkrt.Buffer] = {}
        self.lock = threading.RLock()
        self.recorded = weakref.WeakKeyDictionary["Replay", _Commands]()
        """The plans that have been recorded on the present blocks."""
        self.constants = weakref.WeakValueDictionary[ConstantName, vkrt.Buffer]()
        """The weights and tables that the plans have loaded."""
        self._snapshots = weakref.WeakSet[Snapshot]()
        self._layouts: dict[str, set[str]] = {}
        """By the digest of weights, the layouts in which they have been loaded."""
        self.caches = weakref.WeakSet[Cache[Any]]()
        """Where the plans are kept."""

    def clear(self) -> None:
        """Drop all plans, with the layouts of the weights that they asked for."""
        with self.lock:
            for cache in self.caches:
                cache.clear()
            for snapshot in self._snapshots:
                snapshot.unload(self.device)
            self.constants.clear()
            self._layouts.clear()
            self.reserve(0, 0)
            self._runtime.synchronize()

    def reserve(self, least: int, most: float = math.inf) -> None:
        """Hold between so many bytes. If that takes new blocks, the plans record again."""
        with self.lock:
            if least <= self.nbytes <= max(least, most):
                return
            had_blocks = bool(self.blocks)
            self.nbytes, self.blocks, self.recorded = 0, {}, weakref.WeakKeyDictionary()
            if had_blocks:
                self._runtime.synchronize()  # Until then, the work in flight holds them.
            size = self.block_bytes
            blocks = {
                f"arena {start // size}": self._runtime.allocate(min(size, least - start))
                for start in range(0, least, size)
            }
            self.nbytes, self.blocks = least, blocks

    def constant_bytes(self, plans: Iterable[Footprint] = ()) -> int:
        """The bytes of the constants that are loaded, and of any that these plans would add."""
        sizes = {name: size for each in plans for name, size in each.constants.items()}
        with self.lock:
            return sum((sizes | {name: b.size for name, b in self.constants.items()}).values())

    def needs(self, plan: Footprint) -> int:
        """The bytes that it takes to load and run a plan beside the others."""
        return self.constant_bytes([plan]) + max(plan.arena + plan.ports, plan.packing)

    def loaded(self, constant: Constant) -> vkrt.Buffer:
        """Constants with the same values and layout share a buffer, wherever they come from."""
        digest, layout = name = constant.name
        if (buffer := self.constants.get(name)) is None:
            buffer = constant.snapshot.on(self.device, constant.packer)
            with self.lock:
                self.constants[name] = buffer
                self._snapshots.add(constant.snapshot)
                if len(self._layouts) > 2 * len(self.constants):
                    alive = [own for own, _ in self.constants if own in self._layouts]
                    self._layouts = {own: self._layouts[own] for own in alive}
                if layout:
                    self._layouts.setdefault(digest, set()).add(layout)
        return buffer

    def layouts(self, weights: Snapshot) -> set[str]:
        """The packed layouts in which these values are on the device."""
        known = [*self._layouts.get(weights.digest, ())]
        loaded = {layout for layout in known if (weights.digest, layout) in self.constants}
        return loaded | weights.layouts(self.device)


class Replay:
    """Steps that touch an argument or a result are launched on each call, with that call's
    buffers. All between them is recorded once.
    """

    def __init__(self, description: Description, shared: Arena) -> None:
        self.description, self._runtime, self._arena = description, shared.device.runtime, shared
        self.device = shared.device
        self._constants = _numbered("constant", map(shared.loaded, description.constants))
        self._tables = _numbered("table", description.tables)
        self._arguments = _numbered("argument", description.arguments)
        self._results = _numbered("result", [y.size * y.itemsize for y in description.results])

    @property
    def layers(self) -> Sequence[Layer]:
        assert self.description.layers is not None, "only a plan that was made in full has them"
        return self.description.layers

    def zeros(self) -> list[vkrt.Buffer]:
        """Arguments to time it with."""
        return [
            self._runtime.upload(np.zeros(n, np.uint8), np.uint8) for n in self._arguments.values()
        ]

    def run(self, arguments: Sequence[vkrt.Buffer]) -> list[vkrt.Buffer]:
        buffers, commands = self._bind(arguments)
        self._runtime.run(commands, buffers)
        return [buffers[name] for name in self._results]

    def time(self, arguments: Sequence[vkrt.Buffer]) -> list[float]:
        """The least seconds of each layer, in three runs."""
        runtime, (buffers, _) = self._runtime, self._bind(arguments)

        def seconds(layer: Layer) -> float:
            return runtime.time(lambda: runtime.run(layer.steps, buffers))

        return [
            min(times)
            for times in zip(*([*map(seconds, self.layers)] for _ in range(3)), strict=True)
        ]

    def _bind(self, arguments: Sequence[vkrt.Buffer]) -> _Commands:
        with self._arena.lock:
            recorded = self._arena.recorded.get(self) or self._record()
        buffers = recorded.buffers.copy()
        buffers.update(zip(self._arguments, arguments, strict=True))
        for name, data in self._tables.items():
            buffers[name] = self._runtime.upload(data, np.uint8)
        for name, size in self._results.items():
            buffers[name] = self._runtime.allocate(size)
        return _Commands(buffers, recorded.commands)

    def _record(self) -> _Commands:
        self._arena.reserve(self.description.arena_bytes)
        buffers = self._constants | self._arena.blocks
        commands: list[vkrt.Runnable | vkrt.Recording] = []
        for fixed, run in itertools.groupby(
            self.description.steps,
            lambda step: all(binding[0] in buffers for binding in step.bindings),
        ):
            steps = list(run)
            commands += self._runtime.record(steps, buffers) if fixed else steps
        return self._arena.recorded.setdefault(self, _Commands(buffers, commands))


def _numbered(kind: str, items: Iterable[_Item]) -> dict[str, _Item]:
    return {f"{kind} {at}": item for at, item in enumerate(items)}
