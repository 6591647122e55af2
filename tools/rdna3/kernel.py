"""What the hardware is given for a pipeline: its code, and the registers that set up its waves."""

import enum
from typing import NamedTuple

CODE_ADDRESS = 0xFFFF8000_01000000
_END_MARKS = 20  # The bytes of `s_code_end` between the code and its constant data.


class Input(enum.Enum):
    """What a scalar register can hold when a wave starts."""

    NOTHING = enum.auto()
    PUSH_CONSTANT = enum.auto()
    PUSH_CONSTANTS_ADDRESS = enum.auto()
    GRID_SIZE = enum.auto()
    WORKGROUP_ID = enum.auto()
    WAVE_ID = enum.auto()


class MachineKernel(NamedTuple):
    code: bytes
    constant_data: bytes
    wave_size: int
    invocations: int
    vector_registers: int
    shared_bytes: int
    scratch_bytes: int
    """The scratch memory of one wave."""
    float_mode: int
    inputs: tuple[tuple[Input, int], ...]
    """For the first scalar registers, what each holds, with the index of the word or the axis."""

    @property
    def constant_data_address(self) -> int:
        return CODE_ADDRESS + len(self.code) + _END_MARKS

    @property
    def waves(self) -> int:
        """The number of waves in a workgroup."""
        return -(-self.invocations // self.wave_size)
