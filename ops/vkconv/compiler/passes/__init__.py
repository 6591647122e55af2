"""The passes, in their order. Each rewrites a graph in place, and needs no device.

Constants are folded before them, as the function is traced, and memory is placed after them.
"""

import functools
from collections.abc import Callable, Iterable
from typing import TypeAlias

from vkconv.compiler.checks import Rounding
from vkconv.compiler.passes import fusion, layout, precision, quantized, simplify, views, watches
from vkconv.ir.graph import Graph
from vkconv.kernels.policy import Target

__all__ = ["placing", "rewriting", "run"]

Pass: TypeAlias = Callable[[Graph], None]


def rewriting(target: Target, fast: bool = False, half: Rounding | None = None) -> list[Pass]:
    """These come first, on the whole graph."""
    return [
        simplify.drop_dead_code,
        quantized.make_exact_products,
        *([watches.drop_idle_watches] if half else []),
        quantized.requantize,
        simplify.simplify,
        functools.partial(simplify.merge_common_subexpressions, with_numbers=False),
        functools.partial(fusion.fuse, target=target, phase="before tiling"),
        simplify.merge_common_subexpressions,
        *([precision.allow_mixing] if fast else []),
        *([functools.partial(precision.lower_precision, rounding=half)] if half else []),
    ]


def placing(target: Target) -> list[Pass]:
    """These follow. If the graph does not fit its memory, they run on each tile's graph."""
    return [
        functools.partial(fusion.fuse, target=target, phase="after tiling"),
        functools.partial(layout.choose_layouts, target=target),
        functools.partial(fusion.fuse, target=target, phase="after layouts"),
        functools.partial(views.make_views, target=target),
    ]


def run(graph: Graph, passes: Iterable[Pass]) -> None:
    for each in passes:
        each(graph)
