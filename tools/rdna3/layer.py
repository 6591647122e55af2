"""The layer between vkrt and the shim, which executes what is submitted.

RADV still compiles and records everything. The layer gives each allocation host memory, and runs
a batch's copies and dispatches on that memory as the batch is submitted.
"""

import contextlib
import functools
import itertools
import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import vkrt
from perf.isa import executable
from tools.rdna3 import counts, execute, program, radv
from tools.rdna3.counts import Counts
from tools.rdna3.errors import ExecutionError
from tools.rdna3.floats import Array
from tools.rdna3.kernel import MachineKernel
from tools.rdna3.spaces import Range, Use
from tools.rdna3.traffic import Traffic
from vkrt import binding as vk
from vkrt import commands, memory, pipelines
from vkrt.binding import CData, ffi, lib
from vkrt.dispatch import Access

CARD = "navi31"


def is_on_shim() -> bool:
    """A child process inherits the shim's settings, but not the shim."""
    is_loaded = "libamdgpu_noop_drm_shim" in Path("/proc/self/maps").read_text()
    return is_loaded and os.environ.get("AMDGPU_GPU_ID") == CARD


@dataclass
class _InterpretedPipeline:
    dispatch: vkrt.Dispatch
    """The first dispatch that was prepared with this pipeline."""
    layout: CData
    kernel: MachineKernel | None = None


class Observer(NamedTuple):
    report: Callable[[Counts], None]
    sample: int | None
    """If given, only this many workgroups of a dispatch run."""


@dataclass
class InterpreterLayer:
    inexact_seed: int | None = None
    """If not None, the approximated functions are as wrong as the hardware's may be."""
    observer: Observer | None = None
    shaders_run: set[str] = field(default_factory=set)
    has_approximated: bool = False
    """Whether an instruction has run whose result depends on `inexact_seed`."""

    def __post_init__(self) -> None:
        self._queues: dict[int, radv.RadvQueue] = {}
        self._pipelines: dict[int, _InterpretedPipeline] = {}
        self._recorded: dict[int, Sequence[commands.Command]] = {}
        self._memory: dict[int, Array] = {}
        self._devices: weakref.WeakSet[vkrt.Runtime] = weakref.WeakSet()
        self._discarded = Path(os.devnull).open("wb")  # noqa: SIM115

    def install(self) -> None:
        os.environ["RADV_DEBUG"] = ",".join(filter(None, [os.getenv("RADV_DEBUG"), "dumpibs"]))
        # Constants that were folded on the bare shim are garbage, and its stored plans have them.
        os.environ["VKCONV_DISABLE"] = f"{os.getenv('VKCONV_DISABLE', '')},plans"
        _wrap(vk, "call", self._call)
        _wrap(vkrt.Runtime, "__init__", self._open_device)
        _wrap(memory.Block, "open", self._open_block)
        _wrap(memory.Block, "close", self._close_block)
        _wrap(pipelines.Pipelines, "prepare", self._prepare)
        _wrap(commands.Encoder, "encode", self._encode)

    def synchronize(self) -> None:
        """Run all that waits in a batch."""
        for device in self._devices:
            with contextlib.suppress(vkrt.Error):  # It has been closed.
                device.synchronize()

    def _open_device(self, original: Any, device: vkrt.Runtime, *args: Any, **options: Any) -> None:
        original(device, *args, **options)
        self._devices.add(device)

    def _open_block(self, original: Any, block: memory.Block, kind: Any, mapped: bool) -> None:
        """The shim has 4 GiB to give, and takes nothing back. So each block gets only a token
        allocation from it.
        """
        size, block.size = block.size, memory.ALIGNMENT
        original(block, kind, False)
        host = np.frombuffer(mmap.mmap(-1, memory.padded(size)), np.uint8)
        block.size, block.address, block.host = size, host.ctypes.data, host if mapped else None
        self._memory[block.address] = host

    def _close_block(self, original: Any, block: memory.Block) -> None:
        self._memory.pop(block.address, None)
        original(block)

    def _prepare(
        self, original: Any, owner: pipelines.Pipelines, dispatch: vkrt.Dispatch, flags: int = 0
    ) -> pipelines.PreparedDispatch:
        flags |= lib.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        flags |= lib.VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR
        step: pipelines.PreparedDispatch = original(owner, dispatch, flags)
        self._pipelines.setdefault(
            _key(step.pipeline), _InterpretedPipeline(dispatch, owner.layout)
        )
        return step

    def _encode(
        self, original: Any, encoder: Any, target: CData, batch: Sequence[Any], *rest: Any
    ) -> Any:
        self._recorded[_key(target)] = list(batch)
        return original(encoder, target, batch, *rest)

    def _call(self, original: Any, name: str, *args: Any) -> Any:
        if name == "vkQueueSubmit":
            with radv.printing_to(self._discarded):
                result = original(name, *args)
            for command in self._flattened(self._recorded.pop(_key(args[2].pCommandBuffers[0]))):
                self._execute(command, self._queues[_key(args[0])])
            return result
        result = original(name, *args)
        if name == "vkCreateInstance":
            executable.load_functions(args[2][0])
        elif name == "vkGetDeviceQueue":
            self._queues[_key(args[3][0])] = radv.RadvQueue(args[0], args[1], args[3][0])
        elif name == "vkDestroyPipeline":
            self._pipelines.pop(_key(args[1]), None)
        return result

    def _flattened(self, batch: Sequence[commands.Command]) -> Iterator[commands.Command]:
        for command in batch:
            if isinstance(command, commands.Recording):
                yield from self._recorded[_key(command.handle[0])]
            else:
                yield command

    def _execute(self, command: commands.Command, queue: radv.RadvQueue) -> None:
        if isinstance(command, commands.Copy):
            source, target = map(self._range, command.accesses)
            target.data[:] = source.data
        elif isinstance(command, commands.Launch):
            pipeline = self._pipelines[_key(command.pipeline)]
            dispatch = pipeline.dispatch._replace(grid=command.grid)
            try:
                if pipeline.kernel is None:
                    pipeline.kernel = radv.kernel(queue, command.pipeline, pipeline.layout)
                self._launch(command, dispatch, pipeline.kernel)
            except ExecutionError as error:
                error.add_note(f"in {dispatch.shader.stem}, with {dict(dispatch.constants)}")
                raise

    def _launch(
        self, command: commands.Launch, dispatch: vkrt.Dispatch, kernel: MachineKernel
    ) -> None:
        workgroups = np.arange(math.prod(command.grid))
        if not workgroups.size:
            return
        observer, traffic = self.observer, Traffic()
        if observer and observer.sample:
            workgroups = np.random.default_rng(0).permutation(workgroups)[: observer.sample]
        ranges = []
        for access in command.accesses:
            # A load or an atomic may reach a byte or a float16 through its 32-bit word.
            buffer, start, end, is_written = access
            uses = Use.LOAD | Use.ATOMIC if is_written else Use.LOAD
            ranges.append(self._range((buffer, start & ~3, end + -end % 4, False), uses))
            if is_written:
                ranges.append(self._range(access, Use.STORE))
        launch = execute.KernelLaunch(kernel, command.push, command.grid, ranges)
        visits = execute.execute(launch, workgroups, self.inexact_seed, observer and traffic)
        self.shaders_run.add(dispatch.shader.stem)
        visited = itertools.compress(program.blocks(kernel.code), visits)
        self.has_approximated = self.has_approximated or any(each.approximates for each in visited)
        if observer:
            observer.report(counts.count(dispatch, kernel, visits, traffic))

    def _range(self, access: Access, uses: Use = Use.LOAD) -> Range:
        buffer, start, end, _ = access
        assert isinstance(buffer, int), "a bound command names a buffer by its address"
        block = max(address for address in list(self._memory) if address <= buffer)
        data = self._memory[block][buffer - block :][start:end]
        return Range(buffer + start, data, uses)


def _key(handle: CData) -> int:
    return int(ffi.cast("uintptr_t", handle))


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function or a method by a wrapper, whose first argument is the original."""
    original = getattr(owner, name)
    replacement = functools.wraps(original)(lambda *args, **kw: wrapper(original, *args, **kw))
    setattr(owner, name, replacement)
