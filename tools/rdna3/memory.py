"""Loads, stores and atomics, on global, shared and scratch memory."""

import operator
import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tools.rdna3 import operands
from tools.rdna3.decode import NULL, V0, Instruction, signed
from tools.rdna3.floats import Array
from tools.rdna3.operands import Operand, Reader
from tools.rdna3.operations import BITWISE, Function, maximum, minimum
from tools.rdna3.spaces import ADDRESS_MASK, Pieces, Use, item_type
from tools.rdna3.waves import Action, Waves

_Locator: TypeAlias = Callable[[Waves, int, Use], Pieces]
"""Given an access's size and use, finds where the enabled lanes' accesses go."""

_ATOMICS: dict[str, Function] = {
    **{name: BITWISE[name] for name in ("and", "or", "xor")},
    **dict.fromkeys(("swap", "storexchg"), lambda old, new: new),
    **dict.fromkeys(("cmpswap", "cmpstore"), lambda old, new, if_: np.where(old == if_, new, old)),
    "add": operator.add,
    "sub": operator.sub,
    "rsub": lambda old, value: value - old,
    "csub": lambda old, value: old - np.minimum(old, value),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "min": minimum,
    "max": maximum,
    "mskor": lambda old, mask, value: old & ~mask | value,
}
_TWO_VALUES = ("cmpswap", "cmpstore", "mskor")
_TRANSFER = re.compile(r"[a-z]+_(load|store)(_2addr|_stride64|_d16|_hi|_[bui]\d+)+")


def build(instruction: Instruction) -> Action:
    if instruction.encoding == "SMEM":
        return _scalar_load(instruction)
    if instruction.encoding == "MUBUF" and not instruction.name.startswith("buffer_load"):
        raise instruction.unknown()
    if not (transfer := _TRANSFER.fullmatch(instruction.name)):
        return _atomic(instruction)
    kind, size = _type(instruction)
    fields, words = instruction.fields, -(-size // 4)
    half = int("_hi" in instruction.name) if "_d16" in instruction.name else None
    locators = _locators(instruction)
    if transfer[1] == "load":
        first = fields["vdata" if instruction.encoding == "MUBUF" else "vdst"]
        return _load(locators, first, words, size, kind == "i", half)
    registers = [fields[name] for name in ("data", "data0", "data1") if name in fields]
    return _store(list(zip(locators, registers, strict=False)), words, size, half)


def _type(instruction: Instruction) -> tuple[str, int]:
    """The letter and the bytes of the type that an instruction accesses."""
    if not (found := re.search(r"_([buif])(\d+)", instruction.name)):
        raise instruction.unknown()
    return found[1], int(found[2]) // 8


def _flat(waves: Waves) -> Array:
    return waves.v.reshape(len(waves.v), -1)


def _gathered(pieces: Pieces, count: int, size: int) -> Array:
    values = np.empty(count, item_type(size))
    for accesses, items, indices in pieces:
        if isinstance(accesses, slice):
            values = items.take(indices) if items.flags.contiguous else items[indices]
        else:
            values[accesses] = items[indices]
    return values


def _load(
    locators: list[_Locator], first: int, words: int, size: int, is_signed: bool, half: int | None
) -> Action:
    dtype = f"{'i' if is_signed else 'u'}{min(size, 4)}"

    def load(waves: Waves) -> None:
        if not (count := int(np.count_nonzero(waves.enabled))):
            return
        # Both addresses of a pair are read before either result is written.
        loaded = [_gathered(locate(waves, size, Use.LOAD), count, size) for locate in locators]
        registers = _flat(waves) if half is None else _flat(waves).view(np.uint16)[:, half::2]
        for n, values in enumerate(loaded):
            targets = registers[first + n * words :][:words]
            targets[:, waves.places] = values.view(dtype).reshape(count, words).T

    return load


def _store(parts: list[tuple[_Locator, int]], words: int, size: int, half: int | None) -> Action:
    def store(waves: Waves) -> None:
        if not waves.enabled.any():
            return
        for locate, first in parts:
            data = _flat(waves)[first : first + words][:, waves.places].T
            if half:
                data = data >> 16
            values = data.astype(f"u{min(size, 4)}", order="C").view(item_type(size))[:, 0]
            for accesses, items, indices in locate(waves, size, Use.STORE):
                items[indices] = values[accesses]

    return store


def _atomic(instruction: Instruction) -> Action:
    operation = instruction.operation.removeprefix("atomic_").removesuffix("_rtn")
    if operation not in _ATOMICS:
        raise instruction.unknown()
    function, fields, (kind, size) = _ATOMICS[operation], instruction.fields, _type(instruction)
    name = f"{kind.upper()}{8 * size}"
    if instruction.encoding == "DS":
        registers, returns = [fields["data0"], fields["data1"]], "_rtn" in instruction.name
    else:
        registers, returns = [fields["data"], fields["data"] + size // 4], bool(fields["glc"])
    sources = [
        Operand(V0 + each, name) for each in registers[: 2 if operation in _TWO_VALUES else 1]
    ]
    reads, dtype = list(map(operands.reader, sources)), sources[0].dtype
    write, (locate,) = operands.writer(Operand(V0 + fields["vdst"], name)), _locators(instruction)

    def change(waves: Waves) -> None:
        if not waves.enabled.any():
            return
        lanes = np.flatnonzero(waves.enabled)
        values, olds = [read(waves).ravel() for read in reads], np.zeros(waves.enabled.size, dtype)
        for accesses, items, indices in locate(waves, size, Use.ATOMIC):
            for turn in _turns(indices):
                own = lanes[accesses][turn]
                olds[own] = old = items[indices[turn]].view(dtype)
                new = function(old, *[each[own] for each in values])
                items[indices[turn]] = new.astype(dtype).view(items.dtype)
        if returns:
            write(waves, olds.reshape(waves.enabled.shape))

    return change


def _turns(indices: Array) -> list[Array]:
    """The accesses in sets, of which none has the same index twice."""
    order = np.argsort(indices, kind="stable")
    rank = np.arange(indices.size) - np.searchsorted(indices[order], indices[order])
    return np.split(order[np.argsort(rank, kind="stable")], np.cumsum(np.bincount(rank))[:-1])


def _locators(instruction: Instruction) -> list[_Locator]:
    """A locator for each address of the instruction."""
    fields = instruction.fields
    if instruction.encoding == "GLOBAL":
        base, lane = fields["saddr"], V0 + fields["addr"]
        parts = (
            [Operand(lane, "U64")] if base == NULL else [Operand(base, "U64"), Operand(lane, "U32")]
        )
        return [_global(_sum(*parts, offset=signed(fields["offset"], 13)))]
    if (
        instruction.encoding == "MUBUF"
    ):  # It serves constant data. A descriptor starts with an address.
        lane = V0 + fields["vaddr"] if fields["offen"] else NULL
        parts = [
            Operand(4 * fields["srsrc"], "U64"),
            Operand(fields["soffset"], "U32"),
            Operand(lane, "U32"),
        ]
        return [_global(_sum(*parts, offset=fields["offset"]))]
    if instruction.encoding == "SCRATCH":
        return [_scratch(instruction)]
    if "_2addr" not in instruction.name:
        return [_shared(fields["addr"], fields["offset1"] << 8 | fields["offset0"])]
    unit = _type(instruction)[1] * (64 if "_stride64" in instruction.name else 1)
    return [_shared(fields["addr"], unit * fields[name]) for name in ("offset0", "offset1")]


def _sum(*parts: Operand, offset: int) -> Reader:
    reads = list(map(operands.reader, parts))
    return lambda waves: sum(
        (read(waves).astype(np.int64) for read in reads), start=np.full((1, 1), offset)
    )


def _global(read: Reader) -> _Locator:
    def locate(waves: Waves, size: int, use: Use) -> Pieces:
        addresses = waves.spread(read(waves) & ADDRESS_MASK)
        if waves.traffic:
            waves.traffic.add_global(addresses, waves.enabled, size, use)
        return waves.memory.locate(addresses.ravel()[waves.places], size, use)

    return locate


def _scratch(instruction: Instruction) -> _Locator:
    fields = instruction.fields
    lane = Operand(V0 + fields["addr"] if fields["sve"] else NULL, "I32")
    read = _sum(Operand(fields["saddr"], "I32"), lane, offset=signed(fields["offset"], 13))

    def locate(waves: Waves, size: int, use: Use) -> Pieces:
        addresses = waves.spread(read(waves)).ravel()[waves.places]
        return waves.scratch.locate(addresses, size, use, waves.places)

    return locate


def _shared(register: int, offset: int) -> _Locator:
    def locate(waves: Waves, size: int, use: Use) -> Pieces:
        addresses = (waves.v[register] + np.uint32(offset)).astype(np.int64)
        if waves.traffic:
            waves.traffic.add_shared(addresses, waves.enabled, size, use)
        return waves.shared.locate(addresses.ravel()[waves.places], size, use, waves.places)

    return locate


def _scalar_load(instruction: Instruction) -> Action:
    """A scalar load runs even if no lane is enabled, and ignores the two lowest bits of its
    address.
    """
    if instruction.operation not in ("load", "buffer_load"):
        raise instruction.unknown()
    fields, (_, size) = instruction.fields, _type(instruction)
    base, offset = Operand(2 * fields["sbase"], "U64"), Operand(fields["soffset"], "U32")
    read = _sum(base, offset, offset=signed(fields["offset"], 21))

    def load(waves: Waves) -> None:
        running = waves.running[:, 0]
        addresses = read(waves)[running, 0] & ADDRESS_MASK & ~3
        if waves.traffic:
            waves.traffic.touch(addresses, size)
        values = _gathered(waves.memory.locate(addresses, size, Use.LOAD), addresses.size, size)
        words = np.empty((waves.count, size // 4), np.uint32)
        words[running] = values.view(np.uint32).reshape(addresses.size, -1)
        waves.set_scalars(fields["sdata"], words)

    return load
