"""A call of a compiled function: its signature, and the graph that tracing it gives."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkconv.compiler import guards, tree
from vkconv.compiler.apply import common_device, move, write
from vkconv.compiler.captures import Captures
from vkconv.compiler.guards import Guard, GuardReport
from vkconv.compiler.passes import Rounding
from vkconv.compiler.trace import Trace
from vkconv.core.context import Device
from vkconv.core.dtypes import Dtype, Shape
from vkconv.core.operands import operand
from vkconv.core.storage import Storage
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, inverse
from vkconv.core.weights import Weights
from vkconv.ir.contraction import Precision
from vkconv.ir.graph import Graph
from vkconv.ir.memo import Memo
from vkconv.ir.movement import Movement, Transpose


class Settings(NamedTuple):
    device: Device | None = None
    """For arguments that are all on the host."""
    precision: Precision = "full"
    memory: int | None = None
    """The budget in bytes, or None for what the device has free."""
    kept: int = 0
    """How many of the first results only a later call reads. Their axes may lie in any order."""


class FunctionCall(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    """Arrays, in tuples, lists and dicts. All else in them is part of the signature."""
    settings: Settings
    written: Collection[int] = ()
    """The `id` of each array that the function may write to."""
    scope: object = None
    """If given, the plan is made again when something changes that the function reaches from it."""


class _Argument(NamedTuple):
    """What a plan depends on."""

    shape: Shape
    dtype: Dtype
    order: Order | None
    """The order in which the user's axes lie in memory, if that is not C order."""
    integers_on_host: bool
    written: str
    """Empty, or whether writes go back "in parts" or "whole"."""


class BoundCall(NamedTuple):
    call: FunctionCall
    device: Device
    given: list[Tensor]
    """The arrays, each with its axes in the order of its memory."""
    arguments: tuple[_Argument, ...]
    outline: Hashable
    rounding: Rounding | None
    """At "half", a plan depends on whether each argument's values suit float16."""
    roots: tuple[object, ...]

    @property
    def key(self) -> Hashable:
        device, settings = self.device, self.call.settings
        return self.outline, self.arguments, device, device.generation, settings[1:], self.rounding

    def probing(self) -> "BoundCall":
        """The same call in float32, with each node's largest value as a further result."""
        assert self.rounding is not None
        return self._replace(rounding=self.rounding._replace(probing=True))


def bound(name: str, call: FunctionCall) -> BoundCall:
    arrays: list[Any] = []
    objects: list[object] = []
    outline = tree.flatten(call.args, arrays, objects)
    given, arguments = [], []
    for array in arrays:
        x, order = operand(array, name, "an argument"), None
        if not x.is_whole and x.size == x.storage.size and x.view.is_dense(x.view.order):
            x = Tensor(x.storage, x.view.transposed(order := x.view.order), x.is_writable)
        on_host = x.dtype.kind != "f" and x.storage.host is not None
        written = _how_written(name, x) if id(array) in call.written else ""
        given.append(x)
        arguments.append(_Argument(x.view.shape, x.view.dtype, order, on_host, written))
    if call.written:
        _check_apart(name, given, arguments)
    device = common_device(name, given, call.settings.device)
    rounding = guards.rounding_for(given) if call.settings.precision == "half" else None
    roots = () if call.scope is None else (call.scope, *objects)
    return BoundCall(call, device, given, tuple(arguments), outline, rounding, roots)


class Recorded(NamedTuple):
    """What tracing has found out, other than the graph."""

    outline: Hashable
    """The outline of the function's results, the values that it writes, and the guards' report."""
    constants: list[Weights | None]
    """For each tensor among those, its values if they are known, and otherwise None."""
    writes: list[tuple[int, list[Movement]]]
    """For each value that is written, the argument and the way to its view of that."""
    guards: list[tuple[int, Guard]]
    """Each with the place of the host argument that it checks."""
    captures: Captures

    def check_arguments(self, own: BoundCall) -> None:
        for at, guard in self.guards:
            guards.check(guard, own.given[at])

    def rebuilt(
        self, computed: Sequence[Tensor], device: Device
    ) -> tuple[Any, list[Tensor], GuardReport]:
        made = iter(computed)
        tensors = [next(made) if w is None else _until_written(w, device) for w in self.constants]
        results, writes, report = tree.rebuild(self.outline, iter(tensors))
        return results, writes, report

    def write_back(self, own: BoundCall, values: Sequence[Tensor]) -> None:
        for (at, way), value in zip(self.writes, values, strict=True):
            target = own.given[at]
            if target.storage.is_lent:
                np.copyto(target.storage.array, value.numpy())  # type: ignore[arg-type]
                continue
            for op in way:
                target = move("write", op, target)
            write("write", target, value)


def record(name: str, own: BoundCall, memo: Memo) -> tuple[Recorded, Graph]:
    trace, captures = Trace(own.device, memo), Captures(own.roots)
    arguments = [trace.argument(each.shape, each.dtype) for each in own.arguments]
    pairs = list(zip(arguments, own.arguments, strict=True))
    trace.writes = {x.storage: [] for x, about in pairs if about.written}
    checks = guards.Guards(trace, [about.integers_on_host for about in own.arguments])
    try:
        with checks.active():
            seen = [_as_given(x, about.order) for x, about in pairs]
            results = own.call.function(*tree.rebuild(own.outline, iter(seen)))
            writes, values = _writes(trace, pairs)
            outline, tensors = _flattened(name, (results, values))
            report = checks.report(tensors if own.rounding else None)
            outline, tensors = _flattened(name, (results, values, report))
            common_device(name, tensors, own.device)
            traced = [x for x in tensors if x.storage.is_traced]
            trace.graph.set_results([*map(trace.value_of, traced)])
            constants = [
                None if x.storage.is_traced else trace.constants.weights(x) for x in tensors
            ]
    except BaseException:
        trace.graph.clear()
        raise
    kept = constants[: own.call.settings.kept]
    trace.graph.kept = range(sum([each is None for each in kept]))
    del results, tensors  # An array that only they hold cannot change.
    captures.settle(own.roots, trace.constants.captured if own.roots else {})
    return Recorded(outline, constants, writes, checks.of_arguments, captures), trace.graph


def _as_given(x: Tensor, order: Order | None) -> Tensor:
    return x if order is None else move("transpose", Transpose(inverse(order)), x)


def _flattened(name: str, results: object) -> tuple[Hashable, list[Tensor]]:
    arrays: list[Any] = []
    outline = tree.flatten(results, arrays)
    return outline, [operand(array, name, "a result") for array in arrays]


def _writes(
    trace: Trace, arguments: Sequence[tuple[Tensor, _Argument]]
) -> tuple[list[tuple[int, list[Movement]]], list[Tensor]]:
    places, values = [], []
    for at, (x, about) in enumerate(arguments):
        if writes := trace.writes.get(x.storage):
            for way, value in writes if about.written == "in parts" else [([], x)]:
                places.append((at, way))
                values.append(value)
    return places, values


def _until_written(weights: Weights, device: Device) -> Tensor:
    """A result that shares a constant's values, until something writes to it."""
    storage = Storage(weights.size, weights.dtype, device, snapshot=weights.snapshot)
    return Tensor(storage, weights.view, is_whole=True)


def _how_written(name: str, x: Tensor) -> str:
    array = x.storage.array
    if x.storage.is_lent and array is not None and array.dtype != x.dtype:
        raise TypeError(
            f"{name}: an array that is written must have a tensor's type, such as {x.dtype}, "
            f"and not {array.dtype}"
        )
    if not x.is_writable or (x.storage.is_lent and array is not None and not array.flags.writeable):
        raise ValueError(f"{name}: an argument that is named in writes= is read-only")
    return "in parts" if x.is_whole and not x.storage.is_lent else "whole"


def _check_apart(name: str, given: Sequence[Tensor], arguments: Sequence[_Argument]) -> None:
    """A plan takes each argument's values as they were at the call."""
    for at, x in enumerate(given):
        others = [other for index, other in enumerate(given) if index != at]
        if arguments[at].written and any(map(x.overlaps, others)):
            raise ValueError(f"{name}: an argument that is written shares memory with another")
