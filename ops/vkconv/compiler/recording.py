"""Tracing a call, which gives its graph and what each run of that has to do on the host."""

from collections.abc import Sequence
from typing import Any

from vkconv.compiler import guards, tree
from vkconv.compiler.apply import move
from vkconv.compiler.calls import BoundCall, CallArgument, Recorded
from vkconv.compiler.captures import Captures
from vkconv.compiler.trace import Trace
from vkconv.core.operands import common_device, operand
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, inverse
from vkconv.ir.graph import Graph
from vkconv.ir.memo import Memo
from vkconv.ir.movement import Movement, Transpose


def record(name: str, own: BoundCall, memo: Memo) -> tuple[Recorded, Graph]:
    trace, captures = Trace(own.device, memo), Captures(own.roots)
    try:
        recorded = _traced(name, own, trace, captures)
    except BaseException:
        trace.graph.clear()
        raise
    captures.settle(own.roots, trace.constants.captured if own.roots else {})
    return recorded, trace.graph


def _traced(name: str, own: BoundCall, trace: Trace, captures: Captures) -> Recorded:
    pairs = [(trace.argument(about.shape, about.dtype), about) for about in own.arguments]
    trace.writes = {x.storage: [] for x, about in pairs if about.written}
    arrays: list[Any] = []
    with guards.Guards(trace, [about.integers_on_host for _, about in pairs]).active() as active:
        seen = [_as_given(x, about.order) for x, about in pairs]
        outline = tree.flatten(own.call.function(*tree.rebuild(own.outline, iter(seen))), arrays)
        tensors = [operand(array, name, "a result") for array in arrays]
        common_device(name, tensors, own.device)
        writes, values = _writes(trace, pairs)
        tensors += values
        checks, values = active.finish(tensors if own.rounding else None)
        tensors += values
        trace.graph.set_results([trace.value_of(x) for x in tensors if x.storage.is_traced])
    kept = tensors[: own.call.settings.kept]
    trace.graph.kept = range(sum([x.storage.is_traced for x in kept]))
    known = {at: x for at, x in enumerate(tensors) if not x.storage.is_traced}
    constants = {at: trace.constants.weights(x) for at, x in known.items()}
    return Recorded(outline, len(arrays), constants, writes, checks, captures)


def _as_given(x: Tensor, order: Order | None) -> Tensor:
    return x if order is None else move("transpose", Transpose(inverse(order)), x)


def _writes(
    trace: Trace, arguments: Sequence[tuple[Tensor, CallArgument]]
) -> tuple[list[tuple[int, list[Movement]]], list[Tensor]]:
    places, values = [], []
    for at, (x, about) in enumerate(arguments):
        if writes := trace.writes.get(x.storage):
            for way, value in writes if about.written == "in parts" else [([], x)]:
                places.append((at, way))
                values.append(value)
    return places, values
