"""A front end's graph as steps that run in turn: stages on the device, and the host's work between.

A front end gives each node a *slot*. The host has the even slots, and a graph's inputs are there
in slot 0. The nodes of an odd slot are a *stage*, which runs as one compiled function.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from vkconv.compiler.calls import FunctionCall, Settings
from vkconv.compiler.plans import Plans, Sharing
from vkconv.core.context import Device
from vkconv.core.operands import is_tensor, is_weights
from vkconv.core.precision import Precision
from vkconv.core.storage import Storage
from vkconv.core.tensor import Tensor

_Node = TypeVar("_Node")
_Name = TypeVar("_Name", bound=Hashable)
_Value = TypeVar("_Value")


class StageSetup(NamedTuple):
    device: Device
    sharing: Sharing
    precision: Precision = "full"
    memory: int | None = None


def is_on_host(slot: int) -> bool:
    return slot % 2 == 0


def first_slot(earliest: int, on_host: bool) -> int:
    """The first slot of that side, from `earliest` on."""
    return earliest if is_on_host(earliest) == on_host else earliest + 1


class SlottedNode(NamedTuple, Generic[_Node, _Name]):
    node: _Node
    slot: int
    reads: Sequence[_Name]
    makes: Sequence[_Name]


@dataclass(frozen=True, eq=False)
class GraphStep(Generic[_Node, _Name]):
    on_host: bool
    nodes: list[_Node]
    inputs: list[_Name]
    """The values that it takes from the graph's inputs and from earlier steps."""
    outputs: list[_Name]
    """The values that it makes for later steps and for the graph's outputs."""
    spent: list[_Name]
    """The inputs that nothing needs after it."""


def cut(
    nodes: Iterable[SlottedNode[_Node, _Name]], outputs: Iterable[_Name]
) -> list[GraphStep[_Node, _Name]]:
    """A step for each slot that has nodes. They keep their order within it."""
    by_slot = defaultdict(list)
    for each in nodes:
        by_slot[each.slot].append(each)
    steps, needed_later = [], set(outputs)
    for slot, own in sorted(by_slot.items(), reverse=True):
        made = dict.fromkeys(name for each in own for name in each.makes)
        read = dict.fromkeys(name for each in own for name in each.reads)
        inputs = [name for name in read if name not in made]
        step = GraphStep(
            is_on_host(slot),
            [each.node for each in own],
            inputs,
            outputs=[name for name in made if name in needed_later],
            spent=[name for name in inputs if name not in needed_later],
        )
        steps.append(step)
        needed_later.update(inputs)
    return steps[::-1]


def run(
    steps: Sequence[GraphStep[_Node, _Name]],
    values: dict[_Name, _Value],
    execute: Callable[[GraphStep[_Node, _Name], list[_Value]], list[_Value]],
    memory: int | None,
) -> None:
    for step in steps:
        keep(step, execute(step, [values[name] for name in step.inputs]), values, memory)


def keep(
    step: GraphStep[_Node, _Name],
    outputs: list[_Value],
    values: dict[_Name, _Value],
    memory: int | None,
) -> None:
    """Add a step's outputs to `values`, and drop what is spent.

    A tensor that waits for a later step is in no plan, so it would not count toward a budget.
    With `memory`, it therefore waits on the host.
    """
    if memory is not None:
        outputs = map_tensors(spilled, outputs)
    values.update(zip(step.outputs, outputs, strict=True))
    for name in step.spent:
        del values[name]


class DeviceStage:
    """The plans of a stage. Inputs that are `Weights` are constants, which the plans pack and fold.

    The plans for a set of constants are dropped as soon as one of those is.
    """

    def __init__(
        self, name: str, kept: int = 0, origin: Callable[[], object] | None = None
    ) -> None:
        """The first `kept` results are for later stages, so their axes may lie in any order.

        `origin` is as for `Plans`.
        """
        self._name, self._kept, self._origin = name, kept, origin
        self._by_constants: dict[Hashable, tuple[Plans, object]] = {}

    def bind(
        self, function: Callable[[list[_Value]], object], inputs: list[_Value], setup: StageSetup
    ) -> tuple[Plans, FunctionCall]:
        """The plans for `function(inputs)`, and the call to start or explain them with."""
        constants = {at: each for at, each in enumerate(inputs) if is_weights(each)}
        arguments = tuple([each for at, each in enumerate(inputs) if at not in constants])

        def traced(*given: _Value) -> object:
            whole = list(given)
            for at, constant in constants.items():
                whole.insert(at, constant)
            return map_tensors(plain, function(whole))

        key = *constants, *map(id, constants.values())
        if key not in self._by_constants:
            stage = weakref.ref(self)  # A strong reference would form a cycle.

            def drop(constant: object) -> None:
                if alive := stage():
                    alive._by_constants.pop(key, None)  # noqa: SLF001 (it is self)

            watchers = [weakref.ref(each, drop) for each in constants.values()]
            plans = Plans(self._name, setup.sharing, None if constants else self._origin)
            self._by_constants.setdefault(key, (plans, watchers))
        settings = Settings(setup.device, setup.precision, setup.memory, self._kept)
        return self._by_constants[key][0], FunctionCall(traced, arguments, settings)


def map_tensors(function: Callable[[Tensor], object], value: object) -> Any:
    """Apply a function to a tensor, or to those in nested lists. All else stays as it is."""
    if isinstance(value, list):
        return [map_tensors(function, each) for each in value]
    return function(value) if is_tensor(value) else value


def plain(x: Tensor) -> Tensor:
    """The same values, but not as `Weights`, which a compiled function takes as a constant."""
    return Tensor(x.storage, x.view, is_writable=False, is_whole=True) if is_weights(x) else x


def spilled(x: Tensor) -> Tensor:
    """The same view of a copy of its storage on the host, if it is in a device's memory."""
    if x.storage.buffer is None:
        return x
    array = x.storage.download().take().view(x.dtype)
    return Tensor(Storage(array.size, x.dtype, x.device, array=array), x.view)
