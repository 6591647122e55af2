"""What a dispatch executed. An instruction counts once for each wave that runs it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tools.rdna3 import program
from tools.rdna3.floats import Array
from tools.rdna3.kernel import MachineKernel
from tools.rdna3.program import BasicBlock
from tools.rdna3.spaces import Use
from tools.rdna3.traffic import Cost, Traffic
from vkrt import Dispatch

_MULTIPLIES = {"matrix": r"v_wmma_", "dot": r"v_dot\d", "fma": r"v_(pk_)?fma"}
_KINDS = {**_MULTIPLIES, "vector": r"v_", "load": r"(global|buffer)_load_"}


@dataclass(frozen=True)
class Counts:
    dispatch: Dispatch
    """The dispatch, but with the arguments and the spans of the first one that had its pipeline."""
    wave_size: int
    vector_registers: int
    waves: int
    """The waves that ran. With a sample of the workgroups, every count is the sample's."""
    instructions: int
    loop_instructions: int
    opcodes: Counter[str]
    """Each half of a dual instruction counts as one here."""
    loop_opcodes: Counter[str]
    shared_reads: Cost
    shared_writes: Cost
    load_lines: Cost
    store_lines: Cost
    touched_bytes: int
    """The distinct bytes of global memory that it loaded or stored."""

    @property
    def shader(self) -> str:
        return self.dispatch.shader.stem

    @property
    def outside_loop(self) -> float:
        """The share of the instructions that ran outside the main loop."""
        return 1 - self.loop_instructions / self.instructions

    @property
    def loop_vector_operations(self) -> int:
        return _of_kind(self.loop_opcodes, "vector")

    @property
    def loop_fmas(self) -> int:
        """Dot products and matrix products count too, as one each."""
        return sum(_of_kind(self.loop_opcodes, kind) for kind in _MULTIPLIES)

    @property
    def fma_share(self) -> float:
        """The share of multiply-adds among the main loop's vector operations."""
        return self.loop_fmas / max(self.loop_vector_operations, 1)

    @property
    def loads_per_lane(self) -> float:
        """The vector loads from global memory that an average wave runs, of any width."""
        return _of_kind(self.opcodes, "load") / self.waves


def count(dispatch: Dispatch, kernel: MachineKernel, visits: Array, traffic: Traffic) -> Counts:
    """`visits` has how many times a wave ran each of the kernel's blocks."""
    blocks = program.blocks(kernel.code)
    runs = [_Runs(block, times) for block, times in zip(blocks, visits.tolist(), strict=True)]
    loop = _main_loop(runs)
    return Counts(
        dispatch=dispatch,
        wave_size=kernel.wave_size,
        vector_registers=kernel.vector_registers,
        waves=runs[0].times,
        instructions=_instructions(runs),
        loop_instructions=_instructions(loop),
        opcodes=_opcodes(runs),
        loop_opcodes=_opcodes(loop),
        shared_reads=traffic.passes[Use.LOAD],
        shared_writes=traffic.passes[Use.STORE],
        load_lines=traffic.lines[Use.LOAD],
        store_lines=traffic.lines[Use.STORE],
        touched_bytes=traffic.touched_bytes,
    )


HEADING = (
    f"{'shader':<22}{'workgroups':>11}{'lanes':>8}{'VGPRs':>6}{'instr/wave':>11}{'outside':>8}"
    f"{'FMAs':>6}{'loads/lane':>11}{'passes r/w':>13}{'lines l/s':>13}"
)


def row(counts: Counts) -> str:
    """A line of the table that `HEADING` starts."""

    def ratios(*costs: Cost) -> str:
        return "/".join(f"{cost.ratio:.2f}" if cost.least else "-" for cost in costs)

    lanes = f"{counts.dispatch.invocations}/{counts.wave_size}"
    return (
        f"{counts.shader:<22}{math.prod(counts.dispatch.grid):>11}{lanes:>8}"
        f"{counts.vector_registers:>6}{counts.instructions / counts.waves:>11.0f}"
        f"{counts.outside_loop:>8.0%}{counts.fma_share:>6.0%}{counts.loads_per_lane:>11.0f}"
        f"{ratios(counts.shared_reads, counts.shared_writes):>13}"
        f"{ratios(counts.load_lines, counts.store_lines):>13}"
    )


class _Runs(NamedTuple):
    block: BasicBlock
    times: int


def _instructions(runs: Iterable[_Runs]) -> int:
    return sum(len(block.instructions) * times for block, times in runs)


def _opcodes(runs: Iterable[_Runs]) -> Counter[str]:
    found: Counter[str] = Counter()
    for block, times in runs:
        for instruction in block.instructions:
            found[instruction.name] += times
            if instruction.second:
                found[instruction.second.name] += times
    return +found


def _main_loop(runs: Sequence[_Runs]) -> Sequence[_Runs]:
    """The loop that multiplies the most, as in `make isa`. It is empty if no loop multiplies."""
    loops = [runs[first : last + 1] for first, last in _loops([block for block, _ in runs])]
    counted = [(loop, _opcodes(loop)) for loop in loops]
    for kind in _MULTIPLIES:
        if most := max((_of_kind(opcodes, kind) for _, opcodes in counted), default=0):
            # Among nested loops with the same products, take the innermost that loads operands.
            fitting = [each for each in counted if _of_kind(each[1], kind) == most]
            return min(fitting, key=lambda each: (not _of_kind(each[1], "load"), len(each[0])))[0]
    return []


def _loops(blocks: Sequence[BasicBlock]) -> Iterable[tuple[int, int]]:
    """Each loop's first and last block. RADV keeps them together, and ends in a branch back."""
    lasts = {}
    for index, block in enumerate(blocks):
        if block.target is not None and block.target <= index:
            lasts[block.target] = index
    return lasts.items()


def _of_kind(opcodes: Counter[str], kind: str) -> int:
    return sum(count for name, count in opcodes.items() if re.match(_KINDS[kind], name))
