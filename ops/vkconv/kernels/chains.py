"""A kernel's prologue and epilogue as constants and words: the host's side of chain.glsl."""

import functools
import itertools
import struct
from collections.abc import Mapping
from typing import NamedTuple

from vkconv.ir.chain import MAX_OPERANDS, MAX_STEPS, RESULTS, Chain, numbers_of, operands_of
from vkconv.kernels import enums
from vkrt import Words

_FIRST_RESULT = 2 + MAX_OPERANDS  # Registers. The first two are the op's own values.
_FIRST_NUMBER = 32
_LAST_FLOAT = enums.ELEMENT["float16"]


class _Code(NamedTuple):
    """What a chain's steps alone decide."""

    steps: dict[str, float]
    functions: int
    """A bit for each function that it uses."""
    slots: dict[str, int]
    """The roles that it loads and then those that it keeps, each with its bits of a form."""
    loads: int
    numbers: tuple[int, ...]


def encoded(
    words: Words, forms: Mapping[str, int], prologue: Chain = (), epilogue: Chain = ()
) -> tuple[dict[str, float], Words]:
    """The constants of chain.glsl, and the kernel's words with those of the chains after them.

    `forms` has the form of each operand and kept result, and of any that the kernel itself reads
    or writes with chain.glsl's functions. The dispatch has to give each a span under its role.
    """
    constants, words, functions = dict[str, float](), [*words], 0
    for which, (name, chain) in enumerate((("PROLOGUE", prologue), ("EPILOGUE", epilogue))):
        if not chain:
            continue
        code = _code(chain, which)
        first_word = sum([2 if isinstance(word, str) else 1 for word in words])
        header = len(chain) | code.loads << 8 | len(code.slots) << 12 | first_word << 16
        constants |= code.steps | {f"OPTIONAL_{name}": header}
        for slot, (role, kept_step) in enumerate(code.slots.items(), which * MAX_OPERANDS):
            constants[f"OPTIONAL_FORM_{slot}"] = forms[role] | kept_step
        words += [*code.slots, *code.numbers]
        functions |= code.functions
    for at in range(0, functions.bit_length(), 32):
        constants[f"OPTIONAL_USES_{at // 32}"] = functions >> at & 0xFFFFFFFF
    if any(form >> 24 & 15 > _LAST_FLOAT for form in forms.values()):
        constants["OPTIONAL_INTEGERS"] = True
    return constants, words


@functools.lru_cache(1024)
def _code(chain: Chain, which: int) -> _Code:
    """Each number has a register of its own, so the pipeline does not depend on its value."""
    loads, floats = operands_of(chain), numbers_of(chain)
    registers = {"x": 0, "y": 0, "z": 1} | {role: 2 + slot for slot, role in enumerate(loads)}
    registers |= {name: _FIRST_RESULT + at for at, name in enumerate(RESULTS)}
    of_numbers, steps = itertools.count(_FIRST_NUMBER), dict[str, float]()
    for at, step in enumerate(chain, which * MAX_STEPS):
        own = [registers[a] if isinstance(a, str) else next(of_numbers) for a in step.arguments]
        code = int.from_bytes([enums.FUNCTION[step.function], *own], "little")
        steps[f"OPTIONAL_STEP_{at}"] = code
    kept = {step.kept.role: at << 28 for at, step in enumerate(chain) if step.kept}
    functions = sum({1 << enums.FUNCTION[step.function] for step in chain})
    numbers = struct.unpack(f"{len(floats)}I", struct.pack(f"{len(floats)}f", *floats))
    return _Code(steps, functions, dict.fromkeys(loads, 0) | kept, len(loads), numbers)
