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

# Fields that change what an instruction computes. The cache hints do not.
_MODIFIERS = frozenset(
    {"abs", "neg", "neg_hi", "opsel", "opsel_hi", "opsel_hi2", "omod", "clmp", "gds"}
    | {"src0_abs", "src0_neg", "src1_abs", "src1_neg", "idxen", "tfe"}
)


@dataclass
class Instruction:
    name: str
    """Without the encoding's suffix, such as `v_add_f32`."""
    encoding: str
    """Without the variant's suffix, such as `VOP3`."""
    size: int
    fields: dict[str, int]
    types: dict[str, str]
    """The type of each field that is an operand, such as `F32` or `PK2_F16`."""
    second: "Instruction | None" = None
    """The other half of a dual instruction."""

    @property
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
    code = code[:LONGEST].ljust(LONGEST, b"\0")
    try:
        decoded = _encoding(code).from_bytes(code)
        encoding = type(decoded).__name__.split("_")[0]
        fields = _fields(type(decoded), code)
        if fields.get("src0") in (DPP8, DPP8_FETCH_INACTIVE, DPP16):  # tinygrad misses some.
            variant = "DPP16" if fields["src0"] == DPP16 else "DPP8"
            decoded = getattr(ins, f"{encoding}_{variant}").from_bytes(code)
            fields = _fields(type(decoded), code)
        if encoding == "VOPD":
            return _dual(decoded, fields)
        opcode = decoded.op
    except ValueError:
        raise UnknownInstructionError(f"{code[:8].hex(' ', 4)} is no instruction") from None
    if "vsrc1" in fields:
        fields["src1"] = V0 + fields["vsrc1"]
    name = re.sub("_e32$|_e64$", "", opcode.name.lower())
    return Instruction(name, encoding, decoded.size(), fields, _types(opcode))


def signed(value: int, bits: int) -> int:
    """A field's value in two's complement."""
    return value - (value >> (bits - 1) << bits)


def _encoding(code: bytes) -> Any:
    is_buffer_access = _fields(ins.MUBUF, code)["encoding"] == ins.MUBUF.encoding.default
    return ins.MUBUF if is_buffer_access else detect_format(code)


def _dual(decoded: Any, fields: dict[str, int]) -> Instruction:
    """Each half is the VOP2 instruction that it stands for."""
    fields["vdsty"] = decoded.vdsty.offset - V0
    halves = []
    for half, opcode in (("x", decoded.opx), ("y", decoded.opy)):
        own = {
            "vdst": fields[f"vdst{half}"],
            "src0": fields[f"src{half}0"],
            "src1": V0 + fields[f"vsrc{half}1"],
            "literal": fields.get("literal", 0),
        }
        types = {re.sub("[xy]", "", field): kind for field, kind in _types(opcode).items()}
        name = opcode.name.lower().replace("dual_", "")
        halves.append(Instruction(name, "VOP2", decoded.size(), own, types))
    halves[0].second = halves[1]
    return halves[0]


def _types(opcode: Any) -> dict[str, str]:
    operands: dict[str, Any] = OPERANDS.get(opcode, {})
    return {
        field.replace("vsrc", "src"): kind.name.removeprefix("FMT_NUM_")
        for field, (kind, *_) in operands.items()
    }


def _fields(encoding: type, code: bytes) -> dict[str, int]:
    bits = int.from_bytes(code, "little")
    return {name: bits >> low & mask for name, low, mask in _layout(encoding)}


@functools.cache
def _layout(encoding: type) -> list[tuple[str, int, int]]:
    members = inspect.getmembers(encoding, lambda member: isinstance(member, BitField))
    return [(name, field.lo, field.mask) for name, field in members]
