"""Cutting a graph into stages, where the host has to read a tensor's values.

Each node gets the earliest slot that its inputs allow. An even slot is a stage on the device, and
an odd one is the host's turn. A graph's inputs are there in slot −1.

A value is *known* if it follows from constants, from shapes and from what the host has read. A
node that makes one gets no slot: each step that needs it works it out again, as it is planned.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray
from onnx import helper

from vkconv.core.dtypes import DEVICE_TYPES
from vkconv.onnx.model import Node, read_from_outside
from vkconv.onnx.registry import OPERATORS

_ELEMENTS = {helper.np_dtype_to_tensor_dtype(dtype) for dtype in DEVICE_TYPES}


class Step(NamedTuple):
    on_host: bool
    nodes: list[Node]
    inputs: list[str]
    """From the graph's inputs and from earlier steps."""
    known: frozenset[str]
    """The inputs whose values a stage is planned for, or that the host reads."""
    outputs: list[str]
    constants: list[str]


class Interface(NamedTuple):
    inputs: dict[str, int]
    """Their `TensorProto` types, or 0 where that is not declared."""
    outputs: Sequence[str]
    read: Collection[str] = ()
    """The outputs that the host will look at."""


def steps(
    nodes: Sequence[Node], interface: Interface, constants: Mapping[str, NDArray[Any]]
) -> list[Step]:
    placing = _Placing(interface, constants, _read_by_host(nodes, interface.read))
    for node in nodes:
        placing.place(node)
    asked = defaultdict(list)
    for name in placing.floating.keys() & interface.outputs:
        asked[_next_stage(placing.slots[name])].append(name)

    order, later, found = {node: at for at, node in enumerate(nodes)}, set(interface.outputs), []
    for slot in sorted(placing.placed.keys() | asked.keys(), reverse=True):
        own = placing.placed[slot]
        outputs = [name for node in own for name in node.makes if name in later] + sorted(
            asked[slot]
        )
        whole = sorted(placing.with_floating(own, outputs), key=order.__getitem__)
        outside = read_from_outside(whole, outputs)
        inputs = [name for name in outside if name not in constants]
        on_host = slot % 2 == 1
        needs = map(_looks_at if on_host else _needs_values, whole)
        known = placing.known.union(*needs).intersection(inputs)
        stored = [name for name in outside if name in constants]
        found.append(Step(on_host, whole, inputs, frozenset(known), outputs, stored))
        later.update(inputs)
    return found[::-1]


class _Placing:
    def __init__(
        self, interface: Interface, constants: Mapping[str, NDArray[Any]], read: set[str]
    ) -> None:
        self.slots = dict.fromkeys([*interface.inputs, *constants], -1)
        """From when on each value is there."""
        self.known = set(constants)
        self.floating: dict[str, Node] = {}
        self.placed: dict[int, list[Node]] = defaultdict(list)
        self._read = read
        self._foreign = {name for name, kind in interface.inputs.items() if _is_foreign(kind)}
        """The values of a type that the device lacks."""
        self._foreign |= {
            name for name, array in constants.items() if array.dtype not in DEVICE_TYPES
        }

    def place(self, node: Node) -> None:
        operator, slots, needs = OPERATORS[node.op], self.slots, _needs_values(node)
        others = [name for name in node.reads if name not in needs]
        slot = max(
            [slots[name] if name in self.known else _next_host(slots[name]) for name in needs]
            + [slots[name] for name in others],
            default=-1,
        )
        foreign = not self._foreign.isdisjoint(others)
        self._foreign.update(node.makes * self._makes_foreign(node, others))
        if operator.runs != "host" and self.known.issuperset(others):
            self.known.update(node.makes)
            self.floating |= dict.fromkeys(node.makes, node)
        else:
            on_host = operator.runs == "host" or foreign or not self._foreign.isdisjoint(node.makes)
            on_host |= operator.never_shrinks and not self._read.isdisjoint(node.makes)
            if (operator.blind or operator.describes) and others and others[0] not in self.known:
                on_host |= slots[others[0]] < _next_stage(slot)  # No stage need take it in.
            slot = _next_host(slot) if on_host else _next_stage(slot)
            self.placed[slot].append(node)
            self.known.update(node.makes * operator.describes)
        slots |= dict.fromkeys(node.makes, slot)

    def _makes_foreign(self, node: Node, others: list[str]) -> bool:
        match node.op:
            case "Cast":
                return _is_foreign(node.attributes["to"])
            case "CastLike":
                return node.inputs[1] in self._foreign
            case "Pow" | "vkconv.TypeOf":
                return node.inputs[0] in self._foreign
        gives_own_type = OPERATORS[node.op].compares or OPERATORS[node.op].describes
        gives_own_type |= node.op in ("ArgMax", "ArgMin")
        return not gives_own_type and not self._foreign.isdisjoint(others)

    def with_floating(self, nodes: list[Node], outputs: list[str]) -> set[Node]:
        """These nodes, and those without a slot that they or these outputs need."""
        found, waiting = set(nodes), [*outputs, *(name for node in nodes for name in node.reads)]
        while waiting:
            if (node := self.floating.get(waiting.pop())) and node not in found:
                found.add(node)
                waiting += node.reads
        return found


def _read_by_host(nodes: Sequence[Node], outputs: Collection[str]) -> set[str]:
    """The values that decide a plan, and the small ones that lead to them."""
    read = set(outputs)
    for node in reversed(nodes):
        if OPERATORS[node.op].never_shrinks and not read.isdisjoint(node.makes):
            read.update(node.reads)
        read.update(_needs_values(node))
    return read


def _needs_values(node: Node) -> list[str]:
    places = OPERATORS[node.op].known_places()
    names = [name for at, name in enumerate(node.inputs) if name and at in places]
    return [*names, *dict(node.conditions)]


def _looks_at(node: Node) -> Sequence[str]:
    """The inputs whose values matter to a node on the host."""
    return _needs_values(node) if OPERATORS[node.op].describes else node.reads


def _is_foreign(element: int) -> bool:
    return bool(element) and element not in _ELEMENTS


def _next_host(slot: int) -> int:
    return slot | 1


def _next_stage(slot: int) -> int:
    return slot + slot % 2
