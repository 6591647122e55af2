"""Running a dispatch: starting its waves, and choosing which of them run next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tools.rdna3 import floats, program
from tools.rdna3.decode import EXEC
from tools.rdna3.errors import ExecutionError
from tools.rdna3.floats import Array
from tools.rdna3.kernel import Input, MachineKernel
from tools.rdna3.program import BasicBlock
from tools.rdna3.spaces import POISON, GlobalMemory, Range, Use
from tools.rdna3.traffic import Traffic
from tools.rdna3.waves import Waves

_LANES_AT_ONCE = 1 << 14  # Enough to hide Python's cost, and few enough for the processor's cache.

# A shader gets the low half of this address. RADV compiles the high half into it.
_PUSH_CONSTANTS_ADDRESS = 0xFFFF8000_00001000


class KernelLaunch(NamedTuple):
    kernel: MachineKernel
    push: bytes
    grid: tuple[int, int, int]
    ranges: Sequence[Range]


def execute(
    launch: KernelLaunch, workgroups: Array, inexact_seed: int | None, traffic: Traffic | None
) -> Array:
    """Run the workgroups with these numbers. Returns how many times a wave ran each block."""
    kernel, blocks = launch.kernel, program.blocks(launch.kernel.code)
    own = {_PUSH_CONSTANTS_ADDRESS: launch.push, kernel.constant_data_address: kernel.constant_data}
    constants = [
        Range(address, np.frombuffer(data, np.uint8), Use.LOAD) for address, data in own.items()
    ]
    memory = GlobalMemory([*launch.ranges, *constants])
    visits = np.zeros(len(blocks), np.int64)
    at_once = max(1, _LANES_AT_ONCE // (kernel.waves * kernel.wave_size))
    with floats.own_environment():
        for first in range(0, len(workgroups), at_once):
            some = workgroups[first : first + at_once]
            waves = Waves(kernel, len(some), memory, traffic, inexact_seed)
            _start(waves, launch, some)
            _run(waves, blocks, kernel.waves, visits)
    return visits


def _start(waves: Waves, launch: KernelLaunch, workgroups: Array) -> None:
    kernel = launch.kernel
    wave = np.arange(waves.count)[:, None] % kernel.waves
    ids = np.unravel_index(workgroups.repeat(kernel.waves)[:, None], launch.grid, order="F")
    values: dict[Input, Sequence[int | Array] | Array] = {
        Input.NOTHING: [POISON],
        Input.PUSH_CONSTANT: np.frombuffer(launch.push, np.uint32),
        Input.PUSH_CONSTANTS_ADDRESS: [_PUSH_CONSTANTS_ADDRESS % 2**32],
        Input.GRID_SIZE: launch.grid,
        Input.WORKGROUP_ID: ids,
        Input.WAVE_ID: [kernel.waves | wave << 6 | wave << 20],
    }
    for register, (kind, index) in enumerate(kernel.inputs):
        waves.s[register] = values[kind][index]
    waves.v[0] = invocation = wave * waves.width + waves.lane
    waves.enable(np.ones(invocation.shape, bool))
    waves.set_mask(EXEC, invocation < kernel.invocations)


def _run(waves: Waves, blocks: list[BasicBlock], waves_in_workgroup: int, visits: Array) -> None:
    """The waves at the earliest block run first, so that those that parted meet again."""
    ended = len(blocks)
    next_block = np.zeros((waves.count, 1), int)
    waiting = np.zeros((waves.count, 1), bool)
    while (index := int((ready := np.where(waiting, ended, next_block)).min())) < ended:
        block, running = blocks[index], ready == index
        waves.select(running)
        visits[index] += np.count_nonzero(running)
        _run_block(waves, block)

        last = block.instructions[-1].name
        next_block[running] = ended if last == "s_endpgm" else index + 1
        if block.target is not None:
            next_block[running & program.CONDITIONS[last](waves)] = block.target
        if last == "s_barrier":
            waiting |= running
        if last in ("s_barrier", "s_endpgm"):  # A barrier does not wait for a wave that has ended.
            by_workgroup = waiting.reshape(-1, waves_in_workgroup)
            stopped = by_workgroup | (next_block == ended).reshape(by_workgroup.shape)
            if (released := stopped.all(1) & by_workgroup.any(1)).any():
                waves.shared.synchronize(released)
                by_workgroup[released] = False
    waves.shared.synchronize(np.ones(waves.count // waves_in_workgroup, bool))


def _run_block(waves: Waves, block: BasicBlock) -> None:
    for address, name, action in block.actions:
        try:
            action(waves)
        except ExecutionError as error:
            error.add_note(f"at {address:#x}: {name}")
            raise
