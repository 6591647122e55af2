"""A call of a compiled function: its signature, and what tracing it has found out."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vkconv.compiler import tree
from vkconv.compiler.captures import Captures
from vkconv.compiler.checks import Checks, Rounding, guessed_rounding
from vkconv.core.context import Device
from vkconv.core.dtypes import Dtype, Shape
from vkconv.core.methods import OPS
from vkconv.core.operands import check_written, common_device, operand
from vkconv.core.precision import Precision
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order
from vkconv.core.weights import Weights

if TYPE_CHECKING:
    from vkconv.ir.movement import Movement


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


class CallArgument(NamedTuple):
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
    arguments: tuple[CallArgument, ...]
    outline: Hashable
    rounding: Rounding | None
    """At "half", a plan depends on whether each argument's values suit float16."""
    roots: tuple[object, ...]

    @property
    def key(self) -> tuple[Any, ...]:
        device, settings = self.device, self.call.settings
        return self.outline, self.arguments, device, device.generation, settings[1:], self.rounding

    @property
    def family(self) -> Hashable:
        """Its key, without the sizes."""
        outline, arguments, *rest = self.key
        return outline, *[(len(each.shape), *each[1:]) for each in arguments], *rest

    @property
    def sizes(self) -> tuple[int, ...]:
        """For all axes of all arguments."""
        return tuple([size for each in self.arguments for size in each.shape])

    def resized(self, sizes: Iterable[int]) -> "BoundCall":
        """For tracing alone."""
        left = iter(sizes)
        shapes = [tuple(itertools.islice(left, len(each.shape))) for each in self.arguments]
        pairs = zip(self.arguments, shapes, strict=True)
        return self._replace(arguments=tuple([each._replace(shape=own) for each, own in pairs]))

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
        arguments.append(CallArgument(x.view.shape, x.view.dtype, order, on_host, written))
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
    writes: list[tuple[int, list["Movement"]]]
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
            OPS["write_through"](way, target, value)
