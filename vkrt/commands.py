"""The commands of a batch, and how they are written into a Vulkan command buffer."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from vkrt import binding as vk
from vkrt.binding import CData, ffi, lib
from vkrt.dispatch import Access, Hazards
from vkrt.pipelines import PUSH_BYTES, PreparedDispatch, Runnable

# Vulkan's own numbers, since `lib` is None on a system without a loader.
_COMPUTE, _TRANSFER, _HOST = 0x800, 0x1000, 0x4000  # Pipeline stages.
_ACCESSES = {  # Each stage's read and write. A submission orders the host's writes.
    _COMPUTE: (0x20, 0x40),
    _TRANSFER: (0x800, 0x1000),
    _HOST: (0x2000, 0),
}


class Launch(NamedTuple):
    accesses: Sequence[Access]
    pipeline: CData
    push: bytes
    grid: tuple[int, int, int]


class Copy(NamedTuple):
    accesses: Sequence[Access]
    source: CData
    target: CData
    region: CData


class Timestamp(NamedTuple):
    pool: CData
    query: int


class Recording:
    """Launches that were recorded once. It keeps their buffers, and a batch keeps it."""

    __slots__ = ("__weakref__", "_buffers", "dispatches", "handle", "stages", "work")

    def __init__(self, handle: CData, steps: Sequence[Runnable], buffers: object) -> None:
        self.handle = handle
        """A pointer to a secondary command buffer."""
        self.dispatches = sum(isinstance(step, PreparedDispatch) for step in steps)
        self.work = sum(step.work for step in steps)
        self.stages = (0, 0)
        """The pipeline stages before its first barrier, and after its last."""
        self._buffers = buffers


Command: TypeAlias = Launch | Copy | Timestamp | Recording


@dataclass(slots=True)
class _Stretch:
    """The commands between two barriers, with the pipeline stages that they start and end in."""

    commands: list[Command]
    first: int = 0
    last: int = 0


class Encoder:
    """Records batches, with a barrier wherever two commands' ranges call for one.

    A barrier names only the stages on its two sides, since naming the transfer stage makes a driver
    flush its graphics caches. Each barrier starts in the stages that the one before ended in, so
    together they order all commands. A batch ends in a barrier to later batches and to the host.
    """

    def __init__(self, layout: CData | None) -> None:
        """With no pipeline layout it only copies, and names no stage that a copy engine lacks."""
        self._layout = layout
        self._later = _TRANSFER | _HOST | (0 if layout is None else _COMPUTE)
        self._begin = vk.struct(
            "VkCommandBufferBeginInfo", flags=lib.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        self._begin_recording = vk.struct(
            "VkCommandBufferBeginInfo",
            flags=lib.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT,
            pInheritanceInfo=vk.struct("VkCommandBufferInheritanceInfo"),
        )

    def encode(
        self, target: CData, commands: Sequence[Command], recording: Recording | None = None
    ) -> None:
        """The commands of a batch, or of a recording, which learns its stages here."""
        call, stretches, bound, before = vk.call, _stretches(commands), None, 0
        compute = lib.VK_SHADER_STAGE_COMPUTE_BIT
        call("vkBeginCommandBuffer", target, self._begin_recording if recording else self._begin)
        for stretch in stretches:
            if before and stretch.first:
                self._barrier(target, before, stretch.first)
            before = stretch.last or before
            for command in stretch.commands:
                if isinstance(command, Launch):
                    if command.pipeline is not bound:
                        bound = command.pipeline
                        call("vkCmdBindPipeline", target, lib.VK_PIPELINE_BIND_POINT_COMPUTE, bound)
                    push = command.push
                    call("vkCmdPushConstants", target, self._layout, compute, 0, PUSH_BYTES, push)
                    call("vkCmdDispatch", target, *command.grid)
                elif isinstance(command, Copy):
                    _, source, destination, region = command
                    call("vkCmdCopyBuffer", target, source, destination, 1, region)
                elif isinstance(command, Recording):
                    call("vkCmdExecuteCommands", target, 1, command.handle)
                    bound = None
                else:
                    end = lib.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
                    call("vkCmdResetQueryPool", target, *command, 1)
                    call("vkCmdWriteTimestamp", target, end, *command)
        if recording:
            recording.stages = stretches[0].first, before
        elif before:
            self._barrier(target, before, self._later)
        call("vkEndCommandBuffer", target)

    def _barrier(self, target: CData, before: int, after: int) -> None:
        memory, null = _memory_barrier(before, after), ffi.NULL
        vk.call("vkCmdPipelineBarrier", target, before, after, 0, 1, memory, 0, null, 0, null)


def _stretches(commands: Sequence[Command]) -> list[_Stretch]:
    """A recording is a stretch of its own, since its ranges are not kept."""
    found, hazards = [_Stretch([])], Hazards()
    for command in commands:
        if isinstance(command, Recording):
            found += [_Stretch([command], *command.stages), _Stretch([])]
            hazards = Hazards()
            continue
        if not isinstance(command, Timestamp):
            if hazards.needs_barrier(command.accesses):
                found.append(_Stretch([]))
            found[-1].first |= _COMPUTE if isinstance(command, Launch) else _TRANSFER
            found[-1].last = found[-1].first
        found[-1].commands.append(command)
    return found


@functools.cache
def _memory_barrier(before: int, after: int) -> CData:
    return vk.struct(
        "VkMemoryBarrier",
        srcAccessMask=sum(write for stage, (_, write) in _ACCESSES.items() if stage & before),
        dstAccessMask=sum(sum(uses) for stage, uses in _ACCESSES.items() if stage & after),
    )
