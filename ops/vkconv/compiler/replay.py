"""A placed graph with its pipelines built, its constants loaded and its commands recorded."""

import contextlib
import itertools
import math
import os
import threading
import weakref
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import vkrt
from vkconv.compiler import arena
from vkconv.compiler.placement import ALIGNED, Placement, key_of
from vkconv.compiler.plan import Plan, built, watched
from vkconv.core.cache import Cache
from vkconv.core.context import Device
from vkconv.core.dtypes import Array
from vkconv.core.storage import Snapshot

_BUILDERS = 8


class Layer(NamedTuple):
    """One node of the final graph."""

    label: str
    names: tuple[str, ...]
    plan: Plan
    steps: Sequence[vkrt.Runnable]


class _Commands(NamedTuple):
    buffers: dict[str, vkrt.Buffer]
    commands: list[vkrt.Runnable | vkrt.Recording]


class Arena:
    """The memory in which the plans of one function take turns on one device.

    A plan's commands reach the device in one piece, so no other's come between them.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._runtime = device, device.runtime
        self.block_bytes = arena.block_bytes(device.info)
        self.nbytes = 0
        self.blocks: dict[str, vkrt.Buffer] = {}
        self.lock = threading.RLock()
        self.recorded = weakref.WeakKeyDictionary["Replay", _Commands]()
        """The plans that have been recorded on the present blocks."""
        self.constants = weakref.WeakValueDictionary[Hashable, vkrt.Buffer]()
        """The weights and tables that the plans have loaded."""
        self.snapshots = weakref.WeakSet[Snapshot]()
        self.caches = weakref.WeakSet[Cache[Any]]()
        """Where the plans are kept."""

    def clear(self) -> None:
        """Drop all plans, with the layouts of the weights that they asked for."""
        with self.lock:
            for cache in self.caches:
                cache.clear()
            for snapshot in self.snapshots:
                snapshot.unload(self._device)
            self.constants.clear()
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

    def constant_bytes(self, placements: Iterable[Placement] = ()) -> int:
        """The bytes of the constants that are loaded, and of any that these plans would add."""
        sizes = {key: size for each in placements for key, size in each.constants.items()}
        with self.lock:
            return sum((sizes | {name: b.size for name, b in self.constants.items()}).values())


class Replay:
    """Steps that touch an argument or a result are launched on each call, with that call's
    buffers. All between them is recorded once.
    """

    def __init__(self, placement: Placement, shared: Arena) -> None:
        device, plans = placement.device, _built(placement)
        if plans != placement.plans:
            placement.place(plans)
        self._runtime, self._arena = device.runtime, shared
        self.arena_bytes, self.lifetimes = placement.arena_bytes, [*placement.lifetimes.values()]
        self._constants: dict[str, vkrt.Buffer] = {}
        self._tables: dict[str, Array] = {}
        results = [value.base or value for value in placement.results]
        per_call = {value: f"call {i}" for i, value in enumerate([*placement.arguments, *results])}
        self._arguments = {per_call[value]: value.type.nbytes for value in placement.arguments}
        self._results = {per_call[value]: value.type.nbytes for value in results}

        def in_arena(key: Hashable) -> tuple[str, int]:
            block, offset = divmod(placement.offsets[key], shared.block_bytes)
            return f"arena {block}", offset

        self.layers = []
        for node, plan in zip(placement.nodes, plans, strict=True):
            places = {name: in_arena((node, name)) for name in plan.schedule.workspaces}
            for name, data in plan.schedule.tables.items():
                if placement.frugal:
                    places[name] = (own := f"{name} of {id(plan)}"), 0
                    self._tables[own] = data
                else:
                    table = shared.constants.get((plan, name)) or self._runtime.upload(
                        data, np.uint8
                    )
                    places[name] = self._constant((plan, name), table)
            for role, value in (node.inputs | node.outputs).items():
                base, view = value.base or value, value.view
                if (weights := base.constant) is not None:
                    packer = plan.packers.get(role)
                    with shared.lock:
                        shared.snapshots.add(weights.snapshot)
                    name, start = self._constant(
                        key_of(weights, packer), weights.snapshot.on(device, packer)
                    )
                else:
                    name, start = (per_call[base], 0) if base in per_call else in_arena(base)
                places[role] = name, start + view.offset // ALIGNED * ALIGNED * view.itemsize
            steps = [step.moved(places) for step in plan.program.steps]
            self.layers.append(Layer(node.label, node.names, plan, steps))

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

    def _constant(self, key: Hashable, buffer: vkrt.Buffer) -> tuple[str, int]:
        with self._arena.lock:
            self._arena.constants[key] = buffer
        self._constants[name := f"constant {buffer.address}"] = buffer
        return name, 0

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
        self._arena.reserve(self.arena_bytes)
        buffers = self._constants | self._arena.blocks
        commands: list[vkrt.Runnable | vkrt.Recording] = []
        for fixed, run in itertools.groupby(
            (step for layer in self.layers for step in layer.steps),
            lambda step: all(binding[0] in buffers for binding in step.bindings),
        ):
            steps = list(run)
            commands += self._runtime.record(steps, buffers) if fixed else steps
        return self._arena.recorded.setdefault(self, _Commands(buffers, commands))


def _built(placement: Placement) -> list[Plan]:
    device, pairs = placement.device, zip(placement.plans, placement.nodes, strict=True)
    waiting = {plan: node.names[0] for plan, node in pairs if not plan.is_built}
    done: dict[Plan, Plan] = {}

    def build(plan: Plan) -> None:
        done[plan] = built(waiting[plan], device, plan)

    # Drivers compile outside the GIL. Threads pay only if there are pipelines to compile, which
    # the first two show.
    pipelines, left = device.runtime.pipelines, iter(waiting)
    enough = len(pipelines) + 2
    while len(pipelines) < enough and (plan := next(left, None)):
        build(plan)
    if len(done) < len(waiting):
        threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _BUILDERS))
        with contextlib.suppress(RuntimeError), threads:  # No thread starts once Python is ending.
            list(threads.map(build, left))
    for plan in waiting.keys() - done.keys():
        build(plan)
    return [watched(device, done.get(plan, plan)) for plan in placement.plans]
