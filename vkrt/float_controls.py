"""The execution modes that ask a driver for IEEE behaviour, added to a shader as it is built.

A module may name only the modes that its device lists, so they cannot be in the committed SPIR-V.
"""

import os
import struct
from typing import NamedTuple

from vkrt import spirv
from vkrt.binding import CData, lib

# Each mode's capability and its own number, from SPV_KHR_float_controls.
_MODES = {
    "DenormPreserve": (4464, 4459),
    "SignedZeroInfNanPreserve": (4466, 4461),
    "RoundingModeRTE": (4467, 4462),
}


class Control(NamedTuple):
    mode: str
    bits: int


SAFE_MATH = Control("Metal's safe math", 32)
"""On MoltenVK, it takes the place of the `NoContraction` decorations.

SPIRV-Cross turns each decorated operation into a call of a function that may be neither optimized
nor inlined. `SignedZeroInfNanPreserve` selects Metal's safe math, which keeps the order anyway.
"""


def listed(properties: CData) -> tuple[Control, ...]:
    """The controls that we want and that these `VkPhysicalDeviceVulkan12Properties` allow."""

    def has(mode: str, bits: int) -> bool:
        return bool(getattr(properties, f"shader{mode}Float{bits}"))

    special = "SignedZeroInfNanPreserve"
    controls = [Control(special, bits) for bits in (16, 32) if has(special, bits)]
    for mode, independence in (
        ("RoundingModeRTE", properties.roundingModeIndependence),
        ("DenormPreserve", properties.denormBehaviorIndependence),
    ):
        # These are wanted for float16 alone, but some devices have one setting for all widths.
        tied = independence == lib.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
        widths = (16, 32) if tied else (16,)
        if all(has(mode, bits) for bits in widths):
            controls += [Control(mode, bits) for bits in widths]
    on_metal = properties.driverID == lib.VK_DRIVER_ID_MOLTENVK
    always_fast = os.environ.get("MVK_CONFIG_FAST_MATH_ENABLED") == "1"
    if on_metal and has(special, 32) and not always_fast:
        controls.append(SAFE_MATH)
    return tuple(controls)


def added(code: bytes, controls: tuple[Control, ...]) -> bytes:
    """The module with these controls on its entry point."""
    if SAFE_MATH in controls:
        code = _without_no_contraction(code)
    modes = [control for control in controls if control != SAFE_MATH]
    at, entry = next(
        (each.end, each.operands[1])
        for each in spirv.declarations(code)
        if each.opcode == spirv.ENTRY_POINT
    )
    capabilities = sorted({_MODES[control.mode][0] for control in modes})
    return b"".join(
        [
            code[: spirv.HEADER_BYTES],
            *(_instruction(spirv.CAPABILITY, number) for number in capabilities),
            code[spirv.HEADER_BYTES : at],
            *(_instruction(spirv.EXECUTION_MODE, entry, _MODES[m][1], n) for m, n in modes),
            code[at:],
        ]
    )


def _without_no_contraction(code: bytes) -> bytes:
    kept, start = [code[: spirv.HEADER_BYTES]], spirv.HEADER_BYTES
    for opcode, operands, end in spirv.declarations(code):
        if opcode != spirv.DECORATE or operands[1] != spirv.NO_CONTRACTION:
            kept.append(code[start:end])
        start = end
    return b"".join([*kept, code[start:]])


def _instruction(opcode: int, *operands: int) -> bytes:
    count = 1 + len(operands)
    return struct.pack(f"<{count}I", count << 16 | opcode, *operands)
