"""Asking RADV for a pipeline's kernel.

The code comes from the hexadecimal words of its listing. The registers that set up its waves come
from the packets that RADV prints, under RADV_DEBUG=dumpibs, for a dispatch with marked arguments.
"""

import contextlib
import ctypes
import os
import re
import struct
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, NamedTuple

from perf.isa import executable
from tools.rdna3.errors import ExecutionError
from tools.rdna3.kernel import Input, MachineKernel
from vkrt import binding as vk
from vkrt.binding import CData, ffi, lib
from vkrt.pipelines import PUSH_BYTES

_PUSH_MARKS = range(0xA5C30000, 0xA5C30000 + PUSH_BYTES // 4)
_GRID_MARKS = (0xBEE0, 0xBEE1, 0xBEE2)
_MARKS = {
    **{mark: (Input.PUSH_CONSTANT, index) for index, mark in enumerate(_PUSH_MARKS)},
    **{mark: (Input.GRID_SIZE, axis) for axis, mark in enumerate(_GRID_MARKS)},
}
_SHARED_GRANULE = 512
_printing = threading.Lock()
_call = vk.call  # From before the layer or a test wraps it: they must not see the marked dispatch.


class RadvQueue(NamedTuple):
    device: CData
    family: int
    handle: CData


def kernel(queue: RadvQueue, pipeline: CData, layout: CData) -> MachineKernel:
    """The pipeline must have been built with its statistics and its listing captured."""
    statistics = executable.statistics(queue.device, pipeline)
    listing = executable.assembly(queue.device, pipeline)
    code = _code(listing)
    if len(code) != statistics["Code size"]:
        raise ExecutionError(f"the listing has {len(code)} of {statistics['Code size']} bytes")
    registers = _registers(queue, pipeline, layout)
    resources = registers["PGM_RSRC2"]
    if any(registers[f"NUM_THREAD_{axis}"] != 1 for axis in "YZ"):
        raise ExecutionError("workgroups of more than one dimension are not implemented")
    inputs = [_user_input(registers.get(f"USER_DATA_{n}")) for n in range(resources >> 1 & 31)]
    inputs += [(Input.WORKGROUP_ID, axis) for axis in range(3) if resources >> (7 + axis) & 1]
    if resources >> 10 & 1:
        inputs.append((Input.WAVE_ID, 0))
    return MachineKernel(
        code=code,
        constant_data=_bytes(" ".join(re.findall(r"^\[\d+\] (.*)", listing, re.MULTILINE))),
        wave_size=32 if registers["DISPATCH_INITIATOR"] >> 15 & 1 else 64,
        invocations=registers["NUM_THREAD_X"],
        vector_registers=statistics["VGPRs"],
        shared_bytes=(resources >> 15 & 511) * _SHARED_GRANULE,
        scratch_bytes=statistics["Scratch size"],
        float_mode=registers["PGM_RSRC1"] >> 12 & 255,
        inputs=tuple(inputs),
    )


@contextlib.contextmanager
def printing_to(file: IO[bytes]) -> Iterator[None]:
    """Send what the driver prints to a file."""
    with _printing:
        saved = os.dup(2)
        try:
            os.dup2(file.fileno(), 2)
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(saved, 2)
            os.close(saved)


def _code(listing: str) -> bytes:
    lines: list[bytes] = []
    pattern = r"; ((?:[0-9a-f]{8} ?)+)$|\(then repeated (\d+) times\)"
    for words, repeats in re.findall(pattern, listing, re.MULTILINE):
        if repeats:
            lines.append(lines[-1] * int(repeats))
        else:
            lines.append(_bytes(words))
    return b"".join(lines)


def _bytes(words: str) -> bytes:
    return b"".join(bytes.fromhex(word)[::-1] for word in words.split())


def _user_input(value: int | None) -> tuple[Input, int]:
    """With no descriptors, the only unmarked value is the address of the push constants."""
    if value is None:
        return Input.NOTHING, 0
    return _MARKS.get(value, (Input.PUSH_CONSTANTS_ADDRESS, 0))


def _registers(queue: RadvQueue, pipeline: CData, layout: CData) -> dict[str, int]:
    with tempfile.TemporaryFile() as file:
        with printing_to(file):
            _submit_marked(queue, pipeline, layout)
        file.seek(0)
        packets = re.sub(r"\x1b\[[0-9;]*m", "", file.read().decode())
    packets = packets[packets.rindex("COMPUTE_PGM_LO") :]
    written = re.findall(r"^([0-9a-f]{8}) +COMPUTE_(\w+) <-", packets, re.MULTILINE)
    return {name: int(value, 16) for value, name in written}


def _submit_marked(queue: RadvQueue, pipeline: CData, layout: CData) -> None:
    about_pool = vk.struct("VkCommandPoolCreateInfo", queueFamilyIndex=queue.family)
    pool = vk.create("VkCommandPool", queue.device, about_pool)
    about = vk.struct("VkCommandBufferAllocateInfo", commandPool=pool, commandBufferCount=1)
    commands = vk.output("VkCommandBuffer", "vkAllocateCommandBuffers", queue.device, about)
    push = struct.pack(f"<{len(_PUSH_MARKS)}I", *_PUSH_MARKS)
    stage = lib.VK_SHADER_STAGE_COMPUTE_BIT
    _call("vkBeginCommandBuffer", commands, vk.struct("VkCommandBufferBeginInfo"))
    _call("vkCmdBindPipeline", commands, lib.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline)
    _call("vkCmdPushConstants", commands, layout, stage, 0, PUSH_BYTES, push)
    _call("vkCmdDispatch", commands, *_GRID_MARKS)
    _call("vkEndCommandBuffer", commands)
    submit = vk.struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=[commands])
    _call("vkQueueSubmit", queue.handle, 1, submit, ffi.NULL)
    _call("vkQueueWaitIdle", queue.handle)
    _call("vkDestroyCommandPool", queue.device, pool, ffi.NULL)
