"""Machine code as instructions. tinygrad's tables, made from AMD's own, give the encodings."""

import functools
import inspect
import re
from dataclasses import dataclass
from typing import Any

from tinygrad.renderer.amd import detect_format
from tinygrad.renderer.amd.dsl import BitField
from tinygrad.runtime.autogen.amd.rdna3 import ins
from tinygrad.runtime.autogen.amd.rdna3.operands import OPERANDS

from tools.rdna3.errors import UnknownInstructionError

# An operand's code. Those below 128 are scalar registers, and those from 128 mostly constants.
VCC, NULL, M0, EXEC, SCC, LITERAL, V0 = 106, 124, 125, 126, 253, 255, 256
DPP8, DPP8_FETCH_INACTIVE, DPP16 = 233, 234, 250

LONGEST = 12  # Bytes in an instruction.
_SOURCES = ("src0", "src1", "src2", "ssrc0", "ssrc1", "srcx0", "srcy0")
_WITH_LITERAL = ("v_fmaak", "v_fmamk")

# Fields that change what an instruction computes. The cache hints do not.
_MODIFIERS = frozenset(
    {"abs", "neg", "neg_hi", "opsel", "opsel_hi", "opsel_hi2", "omod", "clmp", "gds"}
    | {"src0_abs", "src0_neg", "src1_abs", "src1_neg", "idxen", "tfe"}
)


@dataclass
class Instruction:
    name: str
    """The name without the encoding's suffix, such as `v_add_f32`."""
    encoding: str
    """The encoding without the variant's suffix, such as `VOP3`."""
    size: int
    fields: dict[str, int]
    types: dict[str, str]
    """The type of each field that is an operand, such as `F32` or `PK2_F16`."""
    second: "Instruction | None" = None
    """The other half of a dual instruction."""

    @functools.cached_property
    def operation(self) -> str:
        """The name without its unit, its types and "no carry": `add` for `v_add_nc_u32`."""
        return re.sub(r"^[a-z]+_|_nc|(_(bf|iu|[bfiu])\d+)+$", "", self.name)

    def take(self, modifier: str) -> int:
        """A modifier's value. The caller thereby promises to honour it."""
        return self.fields.pop(modifier, 0)

    def take_bit(self, modifier: str, bit: int) -> bool:
        value = self.fields.get(modifier, 0)
        self.fields[modifier] = value & ~(1 << bit)
        return bool(value >> bit & 1)

    def check_modifiers_taken(self) -> None:
        if ignored := sorted(name for name in _MODIFIERS if self.fields.get(name)):
            raise self.unknown(f"with {' and '.join(ignored)}")

    def unknown(self, detail: str = "") -> UnknownInstructionError:
        return UnknownInstructionError(f"{self.name} {detail}".strip() + " is not implemented")


def decode(code: bytes) -> Instruction:
    """The instruction with which these bytes start."""
    bits = int.from_bytes(code[:LONGEST], "little")
    try:
        encoding = _encoding(bits >> 16 & 0xFFFF)
        fields = _fields(encoding, bits)
        opcode_fields = ("opx", "opy") if encoding == "VOPD" else ("op",)
        opcodes = [_opcode(encoding, field, fields[field]) for field in opcode_fields]
    except ValueError:
        raise UnknownInstructionError(f"{code[:4][::-1].hex()} is no instruction") from None
    variant = encoding + _suffix(fields, [name for name, _ in opcodes])
    fields, size = _fields(variant, bits), _size(variant)
    if encoding == "VOPD":
        first, second = (
            Instruction(name, "VOP2", size, _half_of_dual(fields, half), dict(types))
            for half, (name, types) in zip("xy", opcodes, strict=True)
        )
        first.second = second
        return first
    if "vsrc1" in fields:
        fields["src1"] = V0 + fields["vsrc1"]
    ((name, types),) = opcodes
    return Instruction(name, encoding, size, fields, dict(types))


def signed(value: int, bits: int) -> int:
    """A field's value in two's complement."""
    return value - (value >> (bits - 1) << bits)


@functools.cache
def _encoding(top: int) -> str:
    """The upper half of an instruction's first word tells its encoding."""
    if _fields("MUBUF", top << 16)["encoding"] == ins.MUBUF.encoding.default:
        return "MUBUF"  # tinygrad has its layout, but does not look for it.
    name: str = detect_format((top << 16).to_bytes(LONGEST, "little")).__name__
    return name.split("_")[0]


@functools.cache
def _opcode(encoding: str, field: str, number: int) -> tuple[str, dict[str, str]]:
    """An opcode's name, and its operands' types."""
    opcode = getattr(getattr(ins, encoding), field).decode(number)
    types = {
        re.sub("^v(?=src)|[xy]", "", operand): kind.name.removeprefix("FMT_NUM_")
        for operand, (kind, *_) in OPERANDS.get(opcode, {}).items()
    }
    return re.sub("dual_|_e32$|_e64$", "", opcode.name.lower()), types


def _suffix(fields: dict[str, int], names: list[str]) -> str:
    """Names the variant of an encoding that has a further word."""
    if fields.get("src0") in (DPP8, DPP8_FETCH_INACTIVE, DPP16):
        return "_DPP16" if fields["src0"] == DPP16 else "_DPP8"
    has_literal = any(fields.get(source) == LITERAL for source in _SOURCES)
    return "_LIT" if has_literal or any(name.startswith(_WITH_LITERAL) for name in names) else ""


def _half_of_dual(fields: dict[str, int], half: str) -> dict[str, int]:
    """The fields of the VOP2 instruction that it stands for. One destination is odd, one even."""
    destinations = {"x": fields["vdstx"], "y": fields["vdsty"] << 1 | ~fields["vdstx"] & 1}
    return {
        "vdst": destinations[half],
        "src0": fields[f"src{half}0"],
        "src1": V0 + fields[f"vsrc{half}1"],
        "literal": fields.get("literal", 0),
    }


def _fields(variant: str, bits: int) -> dict[str, int]:
    return {name: bits >> field.lo & field.mask for name, field in _layout(variant)}


@functools.cache
def _size(variant: str) -> int:
    return 4 + 4 * max(int(field.hi) // 32 for _, field in _layout(variant))


@functools.cache
def _layout(variant: str) -> list[tuple[str, Any]]:
    return inspect.getmembers(getattr(ins, variant), lambda member: isinstance(member, BitField))
