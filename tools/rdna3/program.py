"""A kernel's code as basic blocks of actions."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tools.rdna3 import lanes, memory, packed, scalar, vector
from tools.rdna3.decode import LONGEST, VCC, Instruction, decode, signed
from tools.rdna3.errors import UnknownInstructionError
from tools.rdna3.kernel import CODE_ADDRESS
from tools.rdna3.operations import INEXACT
from tools.rdna3.waves import Action, Waves

# Waits, hints and cache control. Here each instruction is complete before the next starts.
_NO_EFFECT = (
    *("s_nop", "s_waitcnt", "s_wait_idle", "s_delay_alu", "s_clause", "s_sleep", "s_setprio"),
    *("s_set_inst_prefetch_distance", "s_code_end", "s_dcache_inv", "s_gl1_inv", "v_nop"),
    *("buffer_gl0_inv", "buffer_gl1_inv"),
)
_DEALLOCATE_REGISTERS = 3  # The one message that a compute shader sends.

CONDITIONS: dict[str, Callable[[Waves], Any]] = {
    "s_branch": lambda waves: waves.running,
    "s_cbranch_scc0": lambda waves: ~waves.scc,
    "s_cbranch_scc1": lambda waves: waves.scc,
    "s_cbranch_vccz": lambda waves: ~waves.mask(VCC).any(1, keepdims=True),
    "s_cbranch_vccnz": lambda waves: waves.mask(VCC).any(1, keepdims=True),
    "s_cbranch_execz": lambda waves: ~waves.enabled.any(1, keepdims=True),
    "s_cbranch_execnz": lambda waves: waves.enabled.any(1, keepdims=True),
}
_BLOCK_ENDS = (*CONDITIONS, "s_barrier", "s_endpgm")

_BUILDERS: dict[str, Callable[[Instruction], Action]] = {
    **dict.fromkeys(("SOP1", "SOP2", "SOPC", "SOPK"), scalar.build),
    **dict.fromkeys(("VOP1", "VOP2", "VOPC", "VOP3", "VOP3SD"), vector.build),
    **dict.fromkeys(("SMEM", "GLOBAL", "MUBUF", "SCRATCH", "DS"), memory.build),
    "VOP3P": packed.build,
}


class Statement(NamedTuple):
    instruction: Instruction
    action: Action | None
    """None if the instruction has no effect, or only ends its block."""


class BasicBlock(NamedTuple):
    """Only its first instruction is a branch's target, and only its last can branch or wait."""

    instructions: list[Instruction]
    actions: list[tuple[int, str, Action]]
    """The block's actions, each with its instruction's address and name."""
    target: int | None
    """The index of the block to which the last instruction can branch."""

    @property
    def approximates(self) -> bool:
        return any(instruction.operation in INEXACT for instruction in self.instructions)


@functools.lru_cache(maxsize=256)
def blocks(code: bytes) -> list[BasicBlock]:
    statements, targets, address = {}, {}, 0
    starts = {0, len(code)}
    while address < len(code):
        statements[address] = statement = _statement_at(code, address)
        instruction = statement.instruction
        address += instruction.size
        if instruction.name in _BLOCK_ENDS:
            starts.add(address)
        if instruction.name in CONDITIONS:
            targets[address] = address + 4 * signed(instruction.fields["simm16"], 16)
    edges = sorted(starts | set(targets.values()))
    found = []
    for start, end in itertools.pairwise(edges):
        own = [(at, *statements[at]) for at in range(start, end, 4) if at in statements]
        actions = [(at, instruction.name, action) for at, instruction, action in own if action]
        target = edges.index(targets[end]) if end in targets else None
        found.append(BasicBlock([instruction for _, instruction, _ in own], actions, target))
    return found


_known: dict[bytes, Statement] = {}


def _statement_at(code: bytes, address: int) -> Statement:
    """Decoding is slow, and kernels have most of their instructions in common."""
    for size in range(4, LONGEST + 1, 4):
        if known := _known.get(code[address : address + size]):
            return known
    try:
        instruction = decode(code[address : address + LONGEST])
        if instruction.name == "s_getpc_b64":  # The one whose action depends on its address.
            return Statement(instruction, _own_address(instruction, address + instruction.size))
        statement = Statement(instruction, _action(instruction))
        instruction.check_modifiers_taken()
    except UnknownInstructionError as error:
        error.add_note(f"at {address:#x}: bytes {code[address : address + LONGEST].hex(' ')}")
        raise
    _known[code[address : address + instruction.size]] = statement
    return statement


def _action(instruction: Instruction) -> Action | None:
    name = instruction.name
    if name in _BLOCK_ENDS or name.startswith(_NO_EFFECT):
        return None
    if name == "s_sendmsg" and instruction.fields["simm16"] == _DEALLOCATE_REGISTERS:
        return None
    if name in ("s_round_mode", "s_denorm_mode"):
        return _mode_change(instruction)
    if name in lanes.BUILDERS and not lanes.has_dpp(instruction):
        return lanes.BUILDERS[name](instruction)
    if instruction.encoding not in _BUILDERS:
        raise instruction.unknown()
    build = packed.build if name == "v_pk_fmac_f16" else _BUILDERS[instruction.encoding]
    action = build(instruction)
    return lanes.with_dpp_masks(instruction, action) if lanes.has_dpp(instruction) else action


def _own_address(instruction: Instruction, end: int) -> Action:
    words = np.full((1, 1), CODE_ADDRESS + end, np.uint64).view(np.uint32)
    return lambda waves: waves.set_scalars(instruction.fields["sdst"], words)


def _mode_change(instruction: Instruction) -> Action:
    shift = 4 if instruction.name == "s_denorm_mode" else 0
    bits = (instruction.fields["simm16"] & 15) << shift

    def change(waves: Waves) -> None:
        np.copyto(waves.mode_bits, waves.mode_bits & ~(15 << shift) | bits, where=waves.running)
        waves.follow_mode()

    return change
