"""Planning a graph within a budget of device memory: whole if that fits, and otherwise in tiles."""

import math

from vkconv.compiler import passes
from vkconv.compiler.budget import Budget, OverBudgetError
from vkconv.compiler.placement import Placement
from vkconv.compiler.plan import target_of
from vkconv.compiler.replay import Arena
from vkconv.compiler.stored import Runnable
from vkconv.compiler.tiling.sweep import tiled
from vkconv.compiler.tiling.tiler import Least, Tiler
from vkconv.compiler.whole import Whole
from vkconv.core.context import Device
from vkconv.ir.graph import Graph
from vkrt import OutOfMemoryError

MAX_VALUE = 1 << 40
"""The most bytes of a value that exists only in tiles. More would take days to compute."""

_ROOMY = 8  # If all of a graph's values and constants fit so many times, its plan will.
_FOR_TILES = {"discrete": 0.8}
_FOR_TILES_IF_SHARED = 0.4
"""The share of the free memory that tiles take. On most devices the values between stages take
from the same memory.
"""


def fitted(name: str, device: Device, graph: Graph, arena: Arena, budget: Budget) -> Runnable:
    """It takes a graph after the passes that do not depend on tiles."""
    nodes = graph.nodes()
    sizes = [v.type.nbytes for node in nodes for v in (node.y, *node.inputs.values())]
    largest, limit = max(sizes, default=0), device.info.max_allocation
    if largest > MAX_VALUE:
        raise OverBudgetError(
            f"{name}: a value takes {largest:,} bytes. Even in tiles the limit is {MAX_VALUE:,}"
        )
    if not budget.given and _ROOMY * sum(sizes) <= budget.nbytes and _ROOMY * largest <= limit:
        return Whole(_placed(graph, arena, math.inf).described(), arena)
    whole = _placed_within(graph, arena, budget.nbytes)
    if whole is not None:
        return Whole(whole.described(), arena)

    tiler = Tiler(device, graph.copy()[0], arena)
    share = 1 if budget.given else _FOR_TILES.get(device.info.kind, _FOR_TILES_IF_SHARED)
    for nbytes in dict.fromkeys([int(share * budget.nbytes), budget.nbytes]):
        if (sweeps := tiler.within(nbytes)) is not None:
            try:
                return tiled(tiler.graph, sweeps, arena)
            finally:
                tiler.graph.clear()
    if arena.constants:  # Plans for other shapes may have packed the weights in other ways.
        arena.clear()
        tiler.graph.clear()
        return fitted(name, device, graph, arena, budget)
    least = tiler.least()
    tiler.graph.clear()
    enough = least.total
    if (whole := _placed_within(graph, arena, enough)) is not None:
        enough = arena.needs(whole.footprint)
    raise OverBudgetError(f"{name}: {_shortage(device, budget, least, enough)}")


def _placed(graph: Graph, arena: Arena, most: float) -> Placement:
    passes.run(graph, passes.placing(target_of(arena.device)))
    return Placement(arena, graph, most=most)


def _placed_within(graph: Graph, arena: Arena, budget: float) -> Placement | None:
    """The graph stays as it is."""
    try:
        placement = _placed(graph.copy()[0], arena, budget)
    except OutOfMemoryError:
        return None
    return placement if arena.needs(placement.footprint) <= budget else None


def _shortage(device: Device, budget: Budget, least: Least, enough: float) -> str:
    node = least.node
    which = " + ".join(node.names) + (f" {node.label!r}" if node.label else "")
    if enough == math.inf:
        return (
            f"the node {which} cannot be divided into parts of at most "
            f"{device.info.max_allocation:,} bytes, the largest that {device.info.name} allows"
        )
    have = "the budget is" if budget.given else "the device has"
    return (
        f"the least budget that would do is {math.ceil(enough):,} bytes, and {have} "
        f"{budget.nbytes:,}. The node {which} takes {least.nbytes:,.0f} however it is divided, "
        f"and the weights take {least.weight_bytes:,}"
    )
