"""The table of operators.

A handler's parameters have the specification's names: inputs come by position, and attributes by
keyword. A parameter whose type is a dataclass gets the attributes that are its fields. Any other
attribute is refused, so none can be ignored.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, TypeVar

from vkconv.onnx.model import OnnxNode

_Handler = TypeVar("_Handler", bound=Callable[..., object])


@dataclass(frozen=True)
class Operator:
    handler: Callable[..., object]
    """It takes tensors, and returns tensors or arrays. Several outputs are a tuple. If it has the
    parameters `opset` and `outputs`, they get the opset and the number of the node's outputs.
    """
    parameters: tuple[str, ...]
    known: tuple[str, ...] = ()
    """The inputs that it gets as arrays, since their values decide the plan."""
    choices: Mapping[str, Container[object]] = field(default_factory=dict)
    """For some attributes, the only values that it takes."""
    outputs: float = 1
    on_host: bool = False
    """Whether it runs between two stages. It then gets arrays, unless it is blind."""
    blind: bool = False
    """Whether it never reads the elements of its other inputs, and gets them as they are."""
    describes: bool = False
    """Whether its result follows from shapes and types alone. Such an operator is blind."""
    never_shrinks: bool = False
    """Whether its inputs are small if its result is."""

    def known_places(self) -> frozenset[int]:
        return frozenset(i for i, name in enumerate(self.parameters) if name in self.known)


OPERATORS: dict[str, Operator] = {}
USERS_OWN: set[str] = set()
"""The operators whose handlers a program has brought."""

REWRITES: dict[str, Callable[[OnnxNode], list[OnnxNode]]] = {}
"""For the operators that become several nodes as a model is read. The helpers' names start with
"vkconv.".
"""


def operator(*names: str, **about: Any) -> Callable[[_Handler], _Handler]:
    """Register a handler. `about` has fields of `Operator`."""
    # The handler's own module does not tell, since a program may register one of vkconv's ops.
    caller = sys._getframe(1).f_globals.get("__name__", "")  # noqa: SLF001 (it is documented)

    def register(handler: _Handler) -> _Handler:
        if not caller.startswith("vkconv.onnx."):
            importlib.import_module("vkconv.onnx.operators")  # Ours must not replace it later.
            USERS_OWN.update(names)
        OPERATORS.update(dict.fromkeys(names, Operator(*_with_groups(handler), **about)))
        return handler

    return register


def _with_groups(handler: Callable[..., object]) -> tuple[Callable[..., object], tuple[str, ...]]:
    """The handler as it is called with single attributes, and the names that it takes."""
    own = inspect.signature(handler).parameters
    kinds = {name: each.annotation for name, each in own.items()}
    groups = {
        name: [each.name for each in fields(kind)]
        for name, kind in kinds.items()
        if is_dataclass(kind)
    }

    def grouped(*inputs: object, **given: object) -> object:
        for name, keys in groups.items():
            given[name] = kinds[name](**{key: given.pop(key) for key in keys if key in given})
        return handler(*inputs, **given)

    names = [key for name in own for key in groups.get(name, [name])]
    return grouped if groups else handler, tuple(names)


def helper_of(node: OnnxNode, op: str, *inputs: str, **attributes: object) -> OnnxNode:
    """A node that works out one value for another, and has the same name."""
    output = f"{op} for {node.outputs}"
    return OnnxNode(f"vkconv.{op}", node.name, inputs, (output,), attributes, None, node.conditions)
