"""A function as a graph of ops on typed values."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from vkconv.core import blocks
from vkconv.core.dtypes import Dtype, Shape, Type
from vkconv.core.view import View
from vkconv.core.weights import Weights
from vkconv.ir.memo import Memo
from vkconv.ir.op import Op, Shapes


class Value:
    """A value is written once. The passes for layouts and views set `view` and `base`."""

    __slots__ = ("base", "constant", "dtype", "is_result", "producer", "readers", "shape", "view")

    view: View
    """Where it lies in the memory of `base`."""

    def __init__(self, shape: Shape, dtype: Dtype, constant: Weights | None = None) -> None:
        self.shape, self.dtype, self.constant = shape, dtype, constant
        self.producer: Node | None = None
        self.readers: dict[Node, None] = {}
        self.is_result = False
        self.base: Value | None = None
        """The value whose memory it is a part of, if it has none of its own."""

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def sole_reader(self) -> "Node | None":
        """The one node that needs it, if nothing else does. Only then may a fusion drop it."""
        return next(iter(self.readers)) if len(self.readers) == 1 and not self.is_result else None


class Node:
    __slots__ = ("inputs", "label", "names", "op", "outputs", "position", "y")

    def __init__(
        self,
        op: Op,
        inputs: dict[str, Value],
        outputs: dict[str, Value],
        names: tuple[str, ...],
        label: str,
        position: float,
    ) -> None:
        self.op, self.inputs, self.outputs, self.y = op, inputs, outputs, outputs["y"]
        self.names = names
        """The names of the user's ops that it stands for."""
        self.label = label
        """Its name in a model."""
        self.position = position
        """Greater than that of each node whose result it reads."""

    def shapes(self) -> Shapes:
        return {role: value.shape for role, value in self.inputs.items()} | {"y": self.y.shape}


class Graph:
    def __init__(self, memo: Memo | None = None) -> None:
        self.arguments: list[Value] = []
        self.results: list[Value] = []
        self.probes: list[str] = []
        """The labels of the last results, which a pass has added to look at nodes."""
        self.kept = range(0)
        """The places of the results that only a later plan reads. They may lie in any order."""
        self.memo = memo or Memo()
        self._nodes: dict[Node, None] = {}
        self._constants: dict[Hashable, Value] = {}
        self._values: list[Value] = []
        self._end = 0

    def __contains__(self, node: Node) -> bool:
        return node in self._nodes

    def nodes(self) -> list[Node]:
        """The nodes, in an order in which they can run. The list is a copy."""
        return sorted(self._nodes, key=_position)

    def argument(self, shape: Shape, dtype: Dtype) -> Value:
        self.arguments.append(self._value(shape, dtype))
        return self.arguments[-1]

    def constant(self, weights: Weights) -> Value:
        key = weights.snapshot, weights.shape
        if (value := self._constants.get(key)) is None:
            value = self._constants[key] = self._value(weights.shape, weights.dtype, weights)
        return value

    def derived(
        self, key: Hashable, sources: Iterable[Value], make: Callable[[], Weights | None]
    ) -> Value | None:
        """A constant that is worked out from others, once for all plans."""
        snapshots = [(v.constant.snapshot, v.shape) for v in sources if v.constant is not None]
        weights = self.memo.get((key, *snapshots), make)
        return None if weights is None else self.constant(weights)

    def of_constants(self) -> list[Node]:
        """The nodes that no argument leads to. They were too large to fold, or their sizes vary."""
        found, varied = [], set(self.arguments)
        for node in self.nodes():
            if varied.isdisjoint(node.inputs.values()):
                found.append(node)
            else:
                varied.update(node.outputs.values())
        return found

    def set_results(self, results: Sequence[Value]) -> None:
        for value in self.results:
            value.is_result = False
        self.results = list(results)
        for value in results:
            value.is_result = True

    def append(
        self,
        op: Op,
        inputs: dict[str, Value],
        types: Mapping[str, Type],
        name: str,
        label: str = "",
    ) -> Node:
        """A node with results of these types, after all the others."""
        self._end += 1
        outputs = {role: self._value(each.shape, each.dtype) for role, each in types.items()}
        return self._add(Node(op, inputs, outputs, (name,), label, self._end))

    def emit(self, op: Op, name: str, before: Node | None = None, **inputs: Value) -> Value:
        """The result of a new node, which comes last or else just before another."""
        types = op.infer({role: value.type for role, value in inputs.items()})
        node = self.append(op, inputs, types, name, before.label if before else "")
        if before is not None:
            latest = max((v.producer.position for v in inputs.values() if v.producer), default=0)
            node.position = (max(latest, before.position - 1) + before.position) / 2
        return node.y

    def fuse(self, old: Sequence[Node], op: Op, inputs: dict[str, Value], **more: Value) -> Node:
        """Put one node in the place of one or several. It gives the results of the last."""
        return self.put(old, op, inputs, old[-1].outputs | more, old[-1].position)

    def put(
        self,
        old: Sequence[Node],
        op: Op,
        inputs: dict[str, Value],
        outputs: dict[str, Value],
        position: float,
    ) -> Node:
        """As `fuse`, with any of their results, and at any position."""
        for node in old:
            self.remove(node)
        names = tuple([name for node in old for name in node.names])
        return self._add(Node(op, inputs, outputs, names, old[0].label, position))

    def rewire(self, node: Node, **inputs: Value) -> None:
        """Give a node other operands in some roles."""
        self.remove(node)
        node.inputs = node.inputs | inputs
        self._add(node)

    def replace(self, old: Value, new: Value) -> None:
        """Let all that reads one value read another."""
        for node in old.readers:
            node.inputs = {role: new if v is old else v for role, v in node.inputs.items()}
        new.readers |= old.readers
        old.readers = {}
        if old.is_result:
            self.set_results([new if value is old else value for value in self.results])

    def remove(self, node: Node) -> None:
        del self._nodes[node]
        for value in node.inputs.values():
            value.readers.pop(node, None)

    def prune(self, values: Iterable[Value]) -> None:
        """Drop the nodes that lead only to those of these values that nothing needs."""
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if value.readers or (node := value.producer) not in self._nodes or node is None:
                continue
            if not any(v.readers or v.is_result for v in node.outputs.values()):
                self.remove(node)
                waiting += node.inputs.values()

    def copy(self) -> tuple["Graph", dict[Value, Value]]:
        """Another graph, before layouts are chosen, and what stands there for each value."""
        other = Graph(self.memo)
        values = {value: other.argument(value.shape, value.dtype) for value in self.arguments}

        def own(value: Value) -> Value:
            return values[value] if value.constant is None else other.constant(value.constant)

        for node in self.nodes():
            inputs = {role: own(value) for role, value in node.inputs.items()}
            types = {role: value.type for role, value in node.outputs.items()}
            added = other.append(node.op, inputs, types, "", node.label)
            added.names = node.names
            values |= zip(node.outputs.values(), added.outputs.values(), strict=True)
        other.set_results([*map(own, self.results)])
        other.kept = self.kept
        return other, values

    def clear(self) -> None:
        """Nodes and values refer to each other. This lets them go without the garbage collector."""
        for value in self._values:
            value.producer, value.readers = None, {}

    def _value(self, shape: Shape, dtype: Dtype, constant: Weights | None = None) -> Value:
        self._values.append(value := Value(shape, dtype, constant))
        return value

    def _add(self, node: Node) -> Node:
        self._nodes[node] = None
        for value in node.outputs.values():
            value.producer = node
        for value in node.inputs.values():
            value.readers[node] = None
        return node


def _position(node: Node) -> float:
    return node.position


def values_of(constant: Value) -> NDArray[Any]:
    assert constant.constant is not None
    return constant.constant.numpy()


def bounds_of(constant: Value) -> NDArray[Any]:
    """Numbers that span a constant's values. Quantized weights are not decoded for them."""
    assert constant.constant is not None
    if (snapshot := constant.constant.snapshot).quantization:
        return blocks.ends(snapshot.array(), snapshot.quantization)
    return values_of(constant)
