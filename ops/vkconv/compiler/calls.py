"""A call of a compiled function: its signature, and the graph that tracing it gives."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkconv.compiler import guards, tree
from vkconv.compiler.apply import common_device, move, write
from vkconv.compiler.captures import Captures
from vkconv.compiler.checks import Checks, Rounding, guessed_rounding
from vkconv.compiler.trace import Trace
from vkconv.core.context import Device
from vkconv.core.dtypes import Dtype, Shape
from vkconv.core.operands import check_written, operand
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
    scope: tuple[object, ...] = ()
    """The function and its instance. What it reaches from there must not change under a plan."""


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


def bound(name: str, call: FunctionCall, magnitudes: tuple[float, ...] = ()) -> BoundCall:
    """`magnitudes` are those of the function's latest call at "half"."""
    arrays: list[Any] = []
    objects: list[object] = []
    outline = tree.flatten(call.args, arrays, objects)
    given, arguments = [], []
    for array in arrays:
        x, order = operand(array, name, "an argument"), None
        if not x.is_whole and x.size == x.storage.size and x.view.is_dense(x.view.order):
            x = Tensor(x.storage, x.view.transposed(order := x.view.order), x.is_writable)
        on_host = x.dtype.kind != "f" and x.storage.host is not None
        written = ""
        if id(array) in call.written:
            check_written(name, array, x)
            written = "in parts" if x.is_whole and not x.storage.is_lent else "whole"
        given.append(x)
        arguments.append(_Argument(x.view.shape, x.view.dtype, order, on_host, written))
    device = common_device(name, given, call.settings.device)
    rounding = guessed_rounding(given, magnitudes) if call.settings.precision == "half" else None
    roots = (*call.scope, *objects) if call.scope else ()
    return BoundCall(call, device, given, tuple(arguments), outline, rounding, roots)


class Recorded(NamedTuple):
    """What tracing has found out, other than the graph.

    A plan's tensors are the function's results, then what it writes, and then its guards' values.
    """

    outline: Hashable
    results: int
    """The number of tensors among the function's results."""
    constants: dict[int, Weights]
    """The tensors whose values are known, by their places. The graph computes the others."""
    writes: list[tuple[int, list[Movement]]]
    """For each value that is written, the argument and the way to its view of that."""
    checks: Checks
    captures: Captures

    def completed(self, computed: list[Tensor], device: Device) -> list[Tensor]:
        """All of the plan's tensors."""
        for at, weights in self.constants.items():
            computed.insert(at, weights.writable(device))
        return computed

    def of_guards(self, tensors: list[Tensor]) -> list[Tensor]:
        return tensors[self.results + len(self.writes) :]

    def check_apart(self, own: BoundCall) -> None:
        """A plan takes the values of its arguments and captures as they were at the call."""
        for at in {at for at, _ in self.writes}:
            others = [*own.given[:at], *own.given[at + 1 :], *self.captures.tensors]
            if any(map(own.given[at].overlaps, others)):
                raise ValueError(
                    "an argument that is written shares memory with another, or with something "
                    "that the compiled function has captured"
                )

    def write_back(self, own: BoundCall, tensors: list[Tensor]) -> None:
        for (at, way), value in zip(self.writes, tensors[self.results :], strict=False):
            target = own.given[at]
            if target.storage.is_lent:
                np.copyto(target.storage.array, value.numpy())  # type: ignore[arg-type]
                continue
            for op in way:
                target = move("write", op, target)
            write("write", target, value)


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
    trace: Trace, arguments: Sequence[tuple[Tensor, _Argument]]
) -> tuple[list[tuple[int, list[Movement]]], list[Tensor]]:
    places, values = [], []
    for at, (x, about) in enumerate(arguments):
        if writes := trace.writes.get(x.storage):
            for way, value in writes if about.written == "in parts" else [([], x)]:
                places.append((at, way))
                values.append(value)
    return places, values
