"""Joining the nodes' own schedules into one description, in which each operand has its place."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import vkrt
from vkconv.compiler import arena
from vkconv.compiler.arena import Lifetime
from vkconv.compiler.description import Constant, Description, Packer, table_of
from vkconv.core.dtypes import Array
from vkconv.core.storage import Snapshot
from vkconv.core.view import View
from vkconv.kernels.schedule import PreparedSchedule


class NodeOperand(NamedTuple):
    role: str
    home: int | str | Snapshot
    """The number of a value in the arena, the name of an argument or a result, or weights."""
    offset: int
    """In bytes."""


class Wiring(NamedTuple):
    """What is left of a graph once its nodes have their kernels."""

    operands: list[list[NodeOperand]]
    """For each node."""
    lifetimes: list[Lifetime]
    """For each value in the arena."""
    arguments: list[int]
    results: list[View]

    def placed(
        self, workspaces: Sequence[Mapping[str, int]], device: vkrt.Runtime
    ) -> tuple[list[int], int]:
        """The offsets of the values and then of the nodes' workspaces, and the arena's bytes."""
        own = [
            Lifetime(size, at, at) for at, each in enumerate(workspaces) for size in each.values()
        ]
        lifetimes = self.lifetimes + own
        device.check_size(max([life.size for life in lifetimes], default=0))
        return arena.place(lifetimes, arena.block_bytes(device.info))


class NodeProgram(NamedTuple):
    program: PreparedSchedule
    packers: Mapping[str, Packer]


def linked(
    wiring: Wiring,
    nodes: Sequence[NodeProgram],
    placed: tuple[list[int], int],
    block_bytes: int,
    frugal: bool = False,
) -> Description:
    """If `frugal`, each run brings its own tables."""
    offsets, arena_bytes = placed
    in_arena = [(f"arena {offset // block_bytes}", offset % block_bytes) for offset in offsets]
    workspaces = iter(in_arena[len(wiring.lifetimes) :])
    constants: dict[Constant, str] = {}
    tables: dict[int, tuple[str, Array]] = {}
    steps: list[vkrt.Runnable] = []

    def name_of(constant: Constant) -> str:
        return constants.get(constant) or constants.setdefault(
            constant, f"constant {len(constants)}"
        )

    for operands, (program, packers) in zip(wiring.operands, nodes, strict=True):
        places = dict(zip(program.workspaces, workspaces, strict=False))
        for role, data in program.tables.items():
            if id(data) not in tables:
                tables[id(data)] = (
                    f"table {len(tables)}" if frugal else name_of(table_of(data)),
                    data,
                )
            places[role] = tables[id(data)][0], 0
        for role, home, offset in operands:
            if isinstance(home, int):
                block, start = in_arena[home]
                places[role] = block, start + offset
            elif isinstance(home, str):
                places[role] = home, offset
            else:
                places[role] = name_of(Constant(home, packers.get(role))), offset
        steps += [step.moved(places) for step in program.steps]
    brought = [data for _, data in tables.values()] if frugal else []
    return Description(steps, wiring.arguments, wiring.results, [*constants], brought, arena_bytes)
