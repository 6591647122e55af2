"""Nodes as calls of their handlers. What does not depend on a tensor's values is folded."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vkconv.compiler import guards, host, trace
from vkconv.core.operands import constant, is_tensor
from vkconv.core.weights import from_array, frozen
from vkconv.onnx import errors
from vkconv.onnx.model import Model, Node, read_from_outside
from vkconv.onnx.registry import CONTEXT, OPERATORS, Operator
from vkrt import UnsupportedError


class Call(NamedTuple):
    """All of running a node that is the same for every plan."""

    node: Node
    operator: Operator
    inputs: list[str]
    known: frozenset[int]
    """The places of the inputs that are never turned into operands."""
    handler: Callable[..., Any]
    opset: int

    @classmethod
    def of(cls, node: Node, opset: int) -> "Call":
        operator, names = OPERATORS[node.op], list(node.inputs)
        while names and not names[-1]:
            names.pop()
        outputs = len(node.outputs if operator.outputs == math.inf else node.makes)
        context = dict(zip(CONTEXT, (opset, outputs), strict=True))
        context = {name: value for name, value in context.items() if name in operator.parameters}
        handler = functools.partial(operator.handler, **context | node.attributes)
        return cls(node, operator, names, operator.known_places(), handler, opset)


class Lowering:
    """A value is a tensor, a list of those, or None."""

    def run(self, calls: Sequence[Call], values: dict[str, Any]) -> None:
        """Add the nodes' results to `values`. Outside a trace, tensors are read from the device."""
        own = trace.current()
        with contextlib.nullcontext() if own else host.evaluating(), np.errstate(all="ignore"):
            for call in calls:
                if own:
                    own.label, guards.current.get().subject = call.node.name, str(call.node)
                self._run(call, values)

    def _run(self, call: Call, values: dict[str, Any]) -> None:
        node = call.node
        try:
            if all(_holds(values[name]) == wanted for name, wanted in node.conditions):
                results = self._results(call, values)
            else:
                results = [None] * len(node.outputs)
        except (errors.Fail, errors.InvalidArgument, errors.NotImplemented):
            raise  # It names its node already.
        except UnsupportedError as error:
            raise errors.NotImplemented(f"{node}: {error}") from None
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            kind = errors.InvalidArgument if isinstance(error, IndexError) else errors.Fail
            raise kind(f"{node}: {error}") from None
        values.update(zip(node.outputs, results, strict=False))
        values.pop("", None)

    def _results(self, call: Call, values: dict[str, Any]) -> Sequence[Any]:
        operator, inputs = call.operator, [*map(values.get, call.inputs)]
        blind = operator.blind or operator.describes
        for at, value in enumerate(inputs):
            if at in call.known or (operator.runs == "host" and not blind):
                inputs[at] = read(value)
            elif not blind and trace.current() is None:
                inputs[at] = on_host(value)
        made = call.handler(*inputs)
        return [*map(as_value, made if isinstance(made, tuple) else (made,))]


def folded(model: Model) -> Model:
    """The model less the nodes that NumPy can work out before any input is known."""
    constants, nodes = {name: from_array(array) for name, array in model.constants.items()}, []
    for node in model.nodes:
        on_host = OPERATORS[node.op].runs == "both" and not node.op.startswith("Reduce")
        if on_host and not node.conditions and all(name in constants for name in node.reads):
            Lowering().run([Call.of(node, model.opset)], constants)
        else:
            nodes.append(node)
    used = read_from_outside(nodes, [each.name for each in model.outputs])
    return replace(
        model, nodes=nodes, constants={n: read(constants[n]) for n in used if n in constants}
    )


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value


def read(value: Any) -> Any:
    """With arrays in the place of tensors. They may be the tensors' own, so don't write."""
    if isinstance(value, list):
        return [*map(read, value)]
    if not is_tensor(value):
        return value
    if value.storage.is_traced:
        raise UnsupportedError(f"it needs the values of a {value.shape} that is too large to fold")
    return value.numpy() if (array := value.host) is None else array


def on_host(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(on_host, value)]
    return value if value is None or value.storage.host is not None else constant(value.numpy())


def as_value(result: Any) -> Any:
    """A handler may return arrays. They may be its inputs' own, so they are copied."""
    if isinstance(result, list):
        return [*map(as_value, result)]
    return result if result is None or is_tensor(result) else frozen(constant(result))


def _holds(condition: Any) -> bool:
    return bool(condition.item())
