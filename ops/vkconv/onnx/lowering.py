"""Nodes as calls of their handlers. What does not depend on a tensor's values is folded."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.compiler.apply import tracer
from vkconv.compiler.trace import Trace, Traced
from vkconv.core.tensor import Tensor
from vkconv.core.weights import Weights
from vkconv.functional import guards
from vkconv.onnx import errors, foreign
from vkconv.onnx.model import Model, Node, read_from_outside
from vkconv.onnx.operands import typed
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
    """A value is a tensor, an array, a list of those, or None."""

    def __init__(self, constants: Mapping[str, NDArray[Any]]) -> None:
        self.constants = constants
        self._weights: dict[str, Weights] = {}  # Plans share these and their layouts.

    def run(self, calls: Sequence[Call], values: dict[str, Any], checks: guards.Guards) -> None:
        """Add the nodes' results to `values`. Outside a trace, tensors are read from the device."""
        trace = tracer.get()
        with guards.active(checks), np.errstate(all="ignore"):
            for call in calls:
                if isinstance(trace, Trace):
                    trace.label = call.node.name
                checks.node = str(call.node)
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
        if tracer.get() is None:
            inputs = [v if blind and i not in call.known else read(v) for i, v in enumerate(inputs)]
        if blind:
            made = call.handler(*inputs)
            return made if isinstance(made, tuple) else (made,)
        if foreign.needs_reference(call.node, inputs, call.opset):
            return foreign.evaluated(call.node, inputs, call.opset)
        tensors = [each for each in leaves(inputs) if isinstance(each, Tensor)]
        for i, each in enumerate(inputs if tensors or operator.runs == "device" else ()):
            if isinstance(each, np.ndarray) and i not in call.known:
                inputs[i] = self._operand(call.inputs[i], each)
        made = call.handler(*inputs)
        return [_plain(r, not tensors) for r in (made if isinstance(made, tuple) else (made,))]

    def _operand(self, name: str, array: NDArray[Any]) -> Weights:
        if name not in self.constants:
            trace = tracer.get()
            return (
                trace.captured(typed(array)) if isinstance(trace, Trace) else Weights(typed(array))
            )
        if name not in self._weights:
            self._weights[name] = Weights(typed(array), name)
        return self._weights[name]


def folded(model: Model) -> Model:
    """The model less the nodes that NumPy can work out before any input is known."""
    constants, nodes, lowering = dict(model.constants), [], Lowering(model.constants)
    for node in model.nodes:
        on_host = OPERATORS[node.op].runs == "both" and not node.op.startswith("Reduce")
        if on_host and not node.conditions and all(name in constants for name in node.reads):
            lowering.run(
                [Call.of(node, model.opset)], constants, guards.Guards(errors.InvalidArgument)
            )
        else:
            nodes.append(node)
    used = read_from_outside(nodes, [each.name for each in model.outputs])
    return replace(model, nodes=nodes, constants={n: constants[n] for n in used if n in constants})


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value


def read(value: Any) -> Any:
    """With arrays in the place of tensors."""
    if isinstance(value, list):
        return [*map(read, value)]
    return value.numpy() if isinstance(value, Tensor) else value


def _holds(condition: Any) -> bool:
    return bool(condition.item())


def _plain(result: Any, of_constants: bool) -> Any:
    """A handler's result as a value. What follows from constants is an array, if it has values."""
    if isinstance(result, list):
        return [_plain(item, of_constants) for item in result]
    if result is None or isinstance(result, Traced if of_constants else Tensor):
        return result
    return np.asarray(result)
