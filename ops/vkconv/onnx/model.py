"""An ONNX model as plain data."""

import functools
import graphlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from vkconv.core.operands import is_tensor
from vkconv.core.precision import Precision
from vkconv.core.store import key_of
from vkconv.core.tensor import Tensor
from vkconv.core.weights import Weights
from vkconv.onnx.errors import InvalidArgument

OnnxValue: TypeAlias = Tensor | list[Tensor] | None
"""A sequence is a list. An empty optional is None, as is a value of a branch that is not taken."""


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a model, as onnxruntime describes it."""

    name: str
    shape: list[int | str | None]
    """A name or None stands for a size that may vary."""
    type: str
    element: int
    """The `TensorProto` type of its elements, or 0 if the model doesn't say."""
    has_shape: bool

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True, eq=False)
class OnnxNode:
    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    fault: str | None = None
    """The error that ONNX's checker reports for it."""
    conditions: tuple[tuple[str, bool], ...] = ()
    """For a node in a branch: it runs only if these values are so. The outermost comes first."""

    @functools.cached_property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, *dict(self.conditions)) if name]

    @property
    def makes(self) -> list[str]:
        return [name for name in self.outputs if name]

    @property
    def body(self) -> "Body | None":
        return self.attributes.get("body") if self.op in ("Loop", "Scan") else None

    def __str__(self) -> str:
        return f"{self.op} node {self.name!r}"


@dataclass(frozen=True)
class Body:
    """A loop's subgraph. The loop's node has the `captures` as its last inputs."""

    inputs: list[str]
    captures: list[str]
    """The values from outside that it reads."""
    outputs: list[NodeArg]
    nodes: list[OnnxNode]


@dataclass(frozen=True)
class Model:
    """No two values have the same name, even in different subgraphs."""

    opset: int
    inputs: list[NodeArg]
    overridable: list[NodeArg]
    """The inputs that have an initializer. They are among the constants."""
    outputs: list[NodeArg]
    nodes: list[OnnxNode]
    constants: dict[str, Weights]
    metadata: ModelMetadata
    loosest: Precision = "half"
    """The loosest precision that suits it."""
    origin: str | None = None
    """A key that decides all the rest, if there is one."""

    def derived(self, *how: object, **changes: Any) -> "Model":
        """A model that follows from this one and from `how`."""
        return replace(self, origin=self.origin and key_of(self.origin, how), **changes)


def as_tensor(value: OnnxValue) -> Tensor:
    if not is_tensor(value):
        raise InvalidArgument("expected a tensor, got a sequence or an empty optional")
    return value


def tensors_in(value: OnnxValue) -> list[Tensor]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def every_node(nodes: Sequence[OnnxNode]) -> Iterator[OnnxNode]:
    """The nodes, and those in their loops."""
    for node in nodes:
        yield node
        if node.body:
            yield from every_node(node.body.nodes)


def needed(nodes: Sequence[OnnxNode], outputs: Iterable[str]) -> list[OnnxNode]:
    """The nodes that lead to these values, in an order in which they can run."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.makes}
    needs: dict[int, list[int]] = {}
    waiting = [makers[name] for name in outputs if name in makers]
    while waiting:
        if (index := waiting.pop()) not in needs:
            needs[index] = [makers[name] for name in nodes[index].reads if name in makers]
            waiting += needs[index]
    # The file's own order tends to keep few values alive, so it stays if it is a valid one.
    in_order = all(before < index for index in needs for before in needs[index])
    order = sorted(needs) if in_order else graphlib.TopologicalSorter(needs).static_order()
    return [nodes[index] for index in order]


def read_from_outside(nodes: Sequence[OnnxNode], outputs: Iterable[str]) -> list[str]:
    """The values that these nodes and outputs need, and that none of the nodes makes."""
    made = {name for node in nodes for name in node.makes}
    names = [*(name for node in nodes for name in node.reads), *outputs]
    return [name for name in dict.fromkeys(names) if name not in made]
