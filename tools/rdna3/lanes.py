"""Instructions that move values between lanes, and DPP, which lets any other read a neighbour."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tools.rdna3 import operands
from tools.rdna3.decode import DPP8, DPP16, EXEC, V0, Instruction
from tools.rdna3.floats import Array
from tools.rdna3.operands import Operand, Reader
from tools.rdna3.waves import Action, Waves

_LANE = np.arange(64)
_IN_ROW, _ROW = _LANE % 16, _LANE // 16 * 16


def has_dpp(instruction: Instruction) -> bool:
    return "vsrc0" in instruction.fields


def first_reader(instruction: Instruction, operand: Operand) -> Reader:
    """Reads an instruction's first source, from the lanes that its DPP names, if it has any."""
    if not has_dpp(instruction):
        return operands.reader(operand)
    bits, (sources, has_source) = operands.bits_reader(operand), _dpp_sources(instruction)

    def read(waves: Waves) -> Array:
        return np.where(has_source(waves), bits(waves)[:, sources[: waves.width]], 0)

    return operands.reader(operand, read)


def with_dpp_masks(instruction: Instruction, action: Action) -> Action:
    """Turns off the lanes that DPP keeps from writing, while the action runs."""
    fields = instruction.fields
    if fields["src0"] != DPP16:
        return action
    _, has_source = _dpp_sources(instruction)
    listed = (fields["row_mask"] >> _LANE // 16) & (fields["bank_mask"] >> _IN_ROW // 4) & 1 == 1
    if listed.all() and fields["bc"]:  # With this bit, a lane that has no source reads 0.
        return action
    if instruction.operation.startswith("cmpx"):
        raise instruction.unknown("with DPP's masks")

    def masked(waves: Waves) -> None:
        enabled = waves.enabled
        waves.enable(enabled & listed[: waves.width] & (has_source(waves) | bool(fields["bc"])))
        action(waves)
        waves.enable(enabled)

    return masked


def _dpp_sources(instruction: Instruction) -> tuple[Array, Reader]:
    """The lane that each lane reads, and a reader of whether it may."""
    fields = instruction.fields
    if fields["src0"] == DPP16:
        within, fetches_inactive = _place_in_row(instruction), fields["fi"]
        sources, exists = _ROW + within % 16, (within >= 0) & (within < 16)
    else:
        picks = np.array([fields[f"lane_sel_{n}"] for n in range(8)])
        sources, exists = _LANE // 8 * 8 + picks[_LANE % 8], np.ones(64, bool)
        fetches_inactive = fields["src0"] != DPP8

    def has_source(waves: Waves) -> Array:
        if fetches_inactive:
            return exists[: waves.width]
        return exists[: waves.width] & waves.mask(EXEC)[:, sources[: waves.width]]

    return sources, has_source


def _place_in_row(instruction: Instruction) -> Array:
    control = instruction.fields["dpp"]
    if control < 0x100:  # quad_perm
        return _IN_ROW // 4 * 4 + (control >> 2 * (_LANE % 4) & 3)
    n = control % 16
    patterns = {
        0x100 + n: _IN_ROW + n,  # row_shl
        0x110 + n: _IN_ROW - n,  # row_shr
        0x120 + n: (_IN_ROW - n) % 16,  # row_ror
        0x140: _IN_ROW ^ 15,  # row_mirror
        0x141: _IN_ROW ^ 7,  # row_half_mirror
        0x150 + n: np.full(64, n),  # row_share
        0x160 + n: _IN_ROW ^ n,  # row_xmask
    }
    if control not in patterns:
        raise instruction.unknown(f"with the DPP control {control:#x}")
    return patterns[control]


def _source(instruction: Instruction, field: str) -> Reader:
    literal = instruction.fields.get("literal", 0)
    return operands.reader(Operand(instruction.fields[field], "B32", literal))


def _register(instruction: Instruction, field: str) -> Operand:
    return Operand(V0 + instruction.fields[field], "B32")


def _from_lanes(waves: Waves, values: Array, sources: Array) -> Array:
    return np.take_along_axis(waves.spread(values), np.atleast_2d(sources).astype(int), 1)


def _from_enabled_lanes(waves: Waves, values: Array, sources: Array) -> Array:
    """A lane that is turned off gives 0."""
    return _from_lanes(waves, np.where(waves.enabled, values, 0), sources)


def _read_lane(instruction: Instruction) -> Action:
    read = _source(instruction, "src0")
    write = operands.writer(Operand(instruction.fields["vdst"], "B32"))
    if instruction.operation == "readfirstlane":
        return lambda w: write(w, _from_lanes(w, read(w), w.enabled.argmax(1, keepdims=True)))
    lane = _source(instruction, "src1")
    return lambda w: write(w, _from_lanes(w, read(w), lane(w) % w.width))


def _write_lane(instruction: Instruction) -> Action:
    value, lane = _source(instruction, "src0"), _source(instruction, "src1")
    register = instruction.fields["vdst"]

    def write(waves: Waves) -> None:
        chosen = waves.running & (waves.lane == lane(waves) % waves.width)
        np.copyto(waves.v[register], value(waves), where=chosen)

    return write


def _count_lower_lanes(instruction: Instruction) -> Action:
    mask, start = _source(instruction, "src0"), _source(instruction, "src1")
    first = 32 if instruction.operation == "mbcnt_hi" else 0
    lower = ((1 << np.clip(_LANE - first, 0, 32)) - 1).astype(np.uint32)
    write = operands.writer(_register(instruction, "vdst"))
    return lambda w: write(w, np.bitwise_count(mask(w) & lower[: w.width]) + start(w))


def _permute_rows(instruction: Instruction) -> Action:
    """Each lane reads any lane of its own row of 16, or of the row beside it."""
    read, low, high = (_source(instruction, f"src{n}") for n in range(3))
    rows = _ROW ^ 16 if instruction.operation == "permlanex16" else _ROW
    fetches_inactive, zeroes = (instruction.take_bit("opsel", bit) for bit in (0, 1))
    old = operands.reader(destination := _register(instruction, "vdst"))
    write = operands.writer(destination)

    def permute(waves: Waves) -> None:
        picks = np.where(waves.lane % 16 < 8, low(waves), high(waves)) >> 4 * (waves.lane % 8) & 15
        sources = rows[: waves.width] + picks
        values = _from_lanes(waves, read(waves), sources)
        if not fetches_inactive:
            has_source = _from_lanes(waves, waves.enabled, sources)
            values = np.where(has_source, values, 0 if zeroes else old(waves))
        write(waves, values)

    return permute


def _swap_halves(instruction: Instruction) -> Action:
    read, write = _source(instruction, "src0"), operands.writer(_register(instruction, "vdst"))

    def swap(waves: Waves) -> None:
        if waves.width == 64:
            write(waves, _from_lanes(waves, read(waves), _LANE ^ 32))

    return swap


def _gather(instruction: Instruction) -> Action:
    """`ds_bpermute_b32` reaches only the lane's own half of a wave of 64."""
    address, data = (operands.reader(_register(instruction, f)) for f in ("addr", "data0"))
    write = operands.writer(_register(instruction, "vdst"))
    offset = instruction.fields["offset1"] << 8 | instruction.fields["offset0"]

    def gather(waves: Waves) -> None:
        sources = (address(waves) + offset) // 4 % 32 + (waves.lane & 32)
        write(waves, _from_enabled_lanes(waves, data(waves), sources))

    return gather


def _swizzle(instruction: Instruction) -> Action:
    pattern = instruction.fields["offset1"] << 8 | instruction.fields["offset0"]
    if pattern < 0x8000:
        kept, added, flipped = (pattern >> shift & 31 for shift in (0, 5, 10))
        sources = (_LANE & (kept | 32) | added) ^ flipped
    elif pattern < 0xC000:
        sources = _LANE // 4 * 4 + (pattern >> 2 * (_LANE % 4) & 3)
    elif pattern < 0xE000:
        kept, step = pattern & 31 | 32, pattern >> 5 & 31
        sources = _LANE & kept | (_LANE + (-step if pattern >> 10 & 1 else step)) & 31 & ~kept
    else:
        raise instruction.unknown(f"with the pattern {pattern:#x}")
    read = operands.reader(_register(instruction, "addr"))
    write = operands.writer(_register(instruction, "vdst"))
    return lambda w: write(w, _from_enabled_lanes(w, read(w), sources[: w.width]))


_Builder: TypeAlias = Callable[[Instruction], Action]

BUILDERS: dict[str, _Builder] = {
    **dict.fromkeys(("v_readlane_b32", "v_readfirstlane_b32"), _read_lane),
    "v_writelane_b32": _write_lane,
    **dict.fromkeys(("v_mbcnt_lo_u32_b32", "v_mbcnt_hi_u32_b32"), _count_lower_lanes),
    **dict.fromkeys(("v_permlane16_b32", "v_permlanex16_b32"), _permute_rows),
    "v_permlane64_b32": _swap_halves,
    "ds_bpermute_b32": _gather,
    "ds_swizzle_b32": _swizzle,
}
