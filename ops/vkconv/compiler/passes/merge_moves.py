"""Making one copy of a run of moves that would take several, such as a roll and a window partition.

A *run* is reshapes, transposes, slices and concats that lead from one value to another, and whose
values in between nothing else reads. If it only reorders the digits of an element's place, it is a
transpose between two reshapes. Otherwise it is a gather, with a table for the axes that it changes.

This runs on each tile's graph. Slices and concats tell which part of an image a tile needs, and a
table does not.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vkconv.compiler.passes import digits
from vkconv.core import varying
from vkconv.core.dtypes import Shape
from vkconv.core.view import View
from vkconv.core.weights import from_array
from vkconv.ir.graph import Graph, Node, Value
from vkconv.ir.index import Gather
from vkconv.ir.movement import Concat, Movement, Reshape, Slice, Transpose
from vkconv.kernels.schedule import SPAN_LIMIT
from vkconv.kernels.strided import MAX_AXES

_MOST_NODES = 64
_LEAST_PER_ENTRY = 8  # Each entry of a table has to move so many elements.

_Views: TypeAlias = dict[Value, View]


class _Run(NamedTuple):
    source: Value
    nodes: list[Node]
    """In their order."""

    @property
    def end(self) -> Node:
        return self.nodes[-1]


def merge_moves(graph: Graph) -> None:
    nodes = graph.nodes()
    views, copies = _copies(nodes)
    for node in reversed(nodes):
        if not isinstance(node.op, Reshape | Concat) or node not in graph:
            continue
        for run in reversed([*_runs_to(node)]):
            most = sum([copies.get(each, 0) for each in run.nodes]) - 1
            if most < 0:
                break
            x = views.get(run.source) or View.dense(run.source.shape, run.source.dtype)
            if moved := _transposed(graph, run, x, most) or _gathered(graph, run, x, most):
                y = graph.emit(Reshape(node.y.shape), node.names[0], node, x=moved)
                graph.replace(node.y, y)
                graph.prune([node.y])
                break


def _copies(nodes: Sequence[Node]) -> tuple[_Views, dict[Node, int]]:
    """The views, and how many copies each node takes, if all else lies in C order."""
    views, copies = _Views(), dict[Node, int]()
    for node in nodes:
        if not isinstance(op := node.op, Movement | Concat):
            continue
        given = [views.get(x) or View.dense(x.shape, x.dtype) for x in node.inputs.values()]
        if isinstance(op, Concat):  # Contiguous parts take no shader, and count as one copy.
            contiguous = math.prod(node.y.shape[: op.axis]) == 1 and all(map(View.is_dense, given))
            copies[node] = 1 if contiguous else len(given)
        elif view := op.view(given[0]):
            views[node.y] = view
        else:
            copies[node] = 1
    return views, copies


def _runs_to(end: Node) -> Iterator[_Run]:
    """From the shortest to the longest."""
    nodes, open_ends = list[Node](), {end.y}
    while len(nodes) < _MOST_NODES:
        latest = max(open_ends, key=lambda value: value.producer.position if value.producer else 0)
        node = latest.producer
        if node is None or not isinstance(node.op, Reshape | Transpose | Slice | Concat):
            return
        is_shared = nodes and (latest.is_result or not latest.readers.keys() <= set(nodes))
        if is_shared or (isinstance(node.op, Concat) and not _copies_all_parts(node)):
            return
        nodes = [node, *nodes]
        open_ends = open_ends - {latest} | set(node.inputs.values())
        if len(open_ends) == 1:
            yield _Run(next(iter(open_ends)), nodes)


def _copies_all_parts(concat: Node) -> bool:
    """Whether they are all views of its own type. A part that is computed is written in place."""
    return all(
        part.producer and isinstance(part.producer.op, Movement) and part.dtype == concat.y.dtype
        for part in concat.inputs.values()
    )


def _transposed(graph: Graph, run: _Run, x: View, most_copies: int) -> Value | None:
    if (found := digits.transposition(run.source, run.nodes)) is None:
        return None
    shape, axes = found
    split = x.reshaped(shape)
    joined = (split or View.dense(shape, x.dtype)).transposed(axes).reshaped(run.end.y.shape)
    if (split is None) + (joined is None) > most_copies:
        return None
    apart = graph.emit(Reshape(shape), "reshape", run.end, x=run.source)
    return graph.emit(Transpose(axes), "transpose", run.end, x=apart)


def _gathered(graph: Graph, run: _Run, x: View, most_copies: int) -> Value | None:
    if not most_copies:
        return None
    outer, inner = _untouched(run)
    blocks, row = math.prod(outer), math.prod(inner)
    shape = (*outer, x.size // (blocks * row), *inner)
    if blocks * row < _LEAST_PER_ENTRY or most_copies < 1 + (x.reshaped(shape) is None):
        return None
    if len(shape) > MAX_AXES or x.size * x.itemsize > SPAN_LIMIT:
        return None
    # The layers of a network that move their values alike share a table.
    places = {value: at for at, value in enumerate([run.source, *(each.y for each in run.nodes)])}
    wiring = [(each.op, *map(places.get, each.inputs.values())) for each in run.nodes]
    along = (*[1] * len(outer), -1, *[1] * len(inner))
    table = graph.derived(
        ("rows", run.source.shape, *wiring),
        [],
        lambda: from_array(_table(run, blocks, row).reshape(along)),
    )
    assert table is not None
    rows = graph.emit(Reshape(shape), "reshape", run.end, x=run.source)
    return graph.emit(Gather(len(outer)), "gather", run.end, x=rows, indices=table)


def _changed(node: Node) -> range:
    """The axes of its operands from the first whose elements it reorders to the last."""
    op, shape = node.op, next(iter(node.inputs.values())).shape
    if isinstance(op, Reshape):
        return range(0)
    if isinstance(op, Concat):
        return range(op.axis, op.axis + 1)
    if isinstance(op, Transpose):
        axes = [at for at, axis in enumerate(op.axes) if axis != at]
    else:
        assert isinstance(op, Slice)
        axes = [at for at, places in enumerate(op.ranges) if places != varying.range(shape[at])]
    return range(min(axes, default=0), max(axes, default=-1) + 1)


def _untouched(run: _Run) -> tuple[Shape, Shape]:
    """The source's first and last axes, which every node leaves as they are. The axis after the
    first ones, or before the last, may give a factor to them.
    """
    shape = run.source.shape
    blocks = row = math.prod(shape)
    for node in run.nodes:
        if changed := _changed(node):
            blocks = varying.gcd(blocks, math.prod(node.y.shape[: changed.start]))
            row = varying.gcd(row, math.prod(node.y.shape[changed.stop :]))
    return _leading(shape, blocks), _leading(shape[::-1], row)[::-1]


def _leading(shape: Shape, count: int) -> Shape:
    """The first axes, as far as their product divides `count`."""
    found = []
    for size in shape:
        found.append(factor := varying.gcd(size, count))
        count //= factor
        if factor < size:
            break
    return tuple([size for size in found if size > 1])


def _table(run: _Run, blocks: int, row: int) -> NDArray[np.int32]:
    """Runs the nodes on the numbers of one block's rows."""
    count = math.prod(run.source.shape) // (blocks * row)
    rows: dict[Value, Any] = {run.source: np.arange(count, dtype=np.int32)}
    for node in run.nodes:
        op, changed = node.op, _changed(node)
        if not changed:
            rows[node.y] = rows[node.inputs["x"]]
            continue
        before = math.prod(node.y.shape[: changed.start]) // blocks
        x, *others = [
            rows[value].reshape(before, *value.shape[changed.start : changed.stop], -1)
            for value in node.inputs.values()
        ]
        if isinstance(op, Transpose):
            x = x.transpose(0, *[1 + op.axes[at] - changed.start for at in changed], x.ndim - 1)
        elif isinstance(op, Slice):
            for axis, places in enumerate(op.ranges[changed.start : changed.stop], 1):
                x = x.take(np.arange(places.start, places.stop, places.step), axis)
        rows[node.y] = np.concatenate([x, *others], 1)
    table: NDArray[np.int32] = rows[run.end.y].ravel()
    return table
