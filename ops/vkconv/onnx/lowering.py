"""Running nodes' handlers: in a stage's trace, on the host, or on constants as a model loads."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vkconv.compiler import guards, host, trace
from vkconv.compiler.apply import executor
from vkconv.compiler.stages import map_tensors
from vkconv.core.operands import constant, is_tensor, quantization
from vkconv.core.tensor import Tensor
from vkconv.core.weights import from_array
from vkconv.ir.op import Op
from vkconv.onnx import block_weights, errors, shapes
from vkconv.onnx.model import Model, OnnxNode, OnnxValue, every_node
from vkconv.onnx.operators import OPERATORS
from vkconv.onnx.values import array_of, on_host, read
from vkrt import UnsupportedError

_SMALL = 1 << 18  # Bytes of a folded constant that may be much larger than what it comes from.


class NodeCall(NamedTuple):
    """A node with its handler, to which the attributes are bound."""

    node: OnnxNode
    handler: Callable[..., object]
    inputs: list[str]
    as_arrays: list[int]
    """The places of the inputs that the handler gets as arrays."""
    is_blind: bool

    @classmethod
    def of(cls, node: OnnxNode, opset: int) -> "NodeCall":
        operator, inputs = OPERATORS[node.op], list(node.inputs)
        while inputs and not inputs[-1]:
            inputs.pop()
        outputs = list(node.outputs)
        while outputs and not outputs[-1] and operator.outputs != math.inf:
            outputs.pop()
        context = {"opset": opset, "outputs": len(outputs)}
        asked = {name: value for name, value in context.items() if name in operator.parameters}
        handler = functools.partial(operator.handler, **asked | node.attributes)
        is_blind = operator.blind or operator.describes
        reads_all, known = operator.on_host and not is_blind, operator.known_places()
        as_arrays = [at for at in range(len(inputs)) if reads_all or at in known]
        return cls(node, handler, inputs, as_arrays, is_blind)

    def on(self, inputs: list[Any]) -> object:
        """What the handler makes of these."""
        known = self.as_arrays
        return self.handler(
            *[read(x) if at in known else shapes.as_operand(x) for at, x in enumerate(inputs)]
        )


def evaluate(calls: Sequence[NodeCall], values: dict[str, OnnxValue]) -> None:
    """Add the nodes' results to `values`. Outside a trace, tensors are read from the device."""
    own, downloaded = trace.current(), dict[str, OnnxValue]()
    with contextlib.nullcontext() if own else host.evaluating(), np.errstate(all="ignore"):
        for call in calls:
            if own:
                own.label, guards.current.get().subject = call.node.name, str(call.node)
            if own or call.is_blind:
                values.update(_results(call, values))
                continue
            for name in call.node.reads:
                if name not in downloaded:
                    downloaded[name] = map_tensors(on_host, values[name])
            values.update(_results(call, downloaded))


def _results(call: NodeCall, values: Mapping[str, OnnxValue]) -> dict[str, OnnxValue]:
    node = call.node
    try:
        for name, wanted in node.conditions:
            if bool(read(values[name]).item()) != wanted:
                return dict.fromkeys(node.makes)
        inputs = [*map(values.get, call.inputs)]
        if shapes.SizeArray in map(type, inputs):
            made = shapes.evaluated(node, inputs, call.on)
        else:
            made = call.on(inputs)
    except (errors.Fail, errors.InvalidArgument, errors.NotImplemented):
        raise  # It names its node already.
    except UnsupportedError as error:
        raise errors.NotImplemented(f"{node}: {error}") from None
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        kind = errors.InvalidArgument if isinstance(error, IndexError) else errors.Fail
        raise kind(f"{node}: {error}") from None
    pairs = zip(node.outputs, made if isinstance(made, tuple) else (made,), strict=False)
    return {name: _as_value(result) for name, result in pairs if name}


def _as_value(result: Any) -> OnnxValue:
    if isinstance(result, list):
        return [each if is_tensor(each) else constant(each) for each in result]
    is_value = result is None or is_tensor(result) or isinstance(result, shapes.SizeArray)
    return result if is_value else constant(result)


class _NeedsDeviceError(Exception):
    pass


class _LoadTimeExecutor(host.HostExecutor):
    """Evaluates on the host or not at all, since loading a model opens no device."""

    def apply(self, name: str, op: Op, given: Mapping[str, Tensor]) -> list[Tensor]:
        if not (op.folds and host.evaluates(op, given)):
            raise _NeedsDeviceError
        return super().apply(name, op, given)


def folded(model: Model) -> Model:
    """The model less the nodes that the host can work out before any input is known."""
    model = block_weights.packed(model)
    in_blocks = {name: x for name, x in model.constants.items() if quantization(x)}
    constants = {n: constant(array_of(x)) for n, x in model.constants.items() if n not in in_blocks}
    token = executor.set(_LoadTimeExecutor())
    try:
        nodes = [*_unfolded(model.nodes, model.opset, constants, always_run=True)]
    finally:
        executor.reset(token)
    used = {name for node in every_node(nodes) for name in node.reads}
    bodies = [body for node in every_node(nodes) if (body := node.body)]
    used.update(each.name for each in model.outputs)
    used.update(each.name for body in bodies for each in body.outputs)
    kept = {name: from_array(array_of(x), name) for name, x in constants.items() if name in used}
    return replace(model, nodes=nodes, constants=kept | in_blocks)


def _unfolded(
    nodes: Sequence[OnnxNode], opset: int, constants: dict[str, Tensor], always_run: bool
) -> Iterator[OnnxNode]:
    """The nodes that stay. The results of the others are added to `constants`."""
    for node in nodes:
        if body := node.body:
            inner = [*_unfolded(body.nodes, opset, constants, always_run=False)]
            node = replace(node, attributes=node.attributes | {"body": replace(body, nodes=inner)})
        try:
            results = _folded(node, opset, constants)
        except (errors.Fail, errors.InvalidArgument, errors.NotImplemented):
            if always_run and not node.conditions:
                raise
            results = {}  # It is an error only in a run that gets there.
        constants |= results
        if not results:
            yield node


def _folded(node: OnnxNode, opset: int, constants: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A node's results, or none if it needs a run or if they would take much more memory."""
    inputs = [name for name in node.inputs if name]
    if OPERATORS[node.op].on_host or not all(map(constants.__contains__, inputs)):
        return {}
    try:
        with np.errstate(all="ignore"):
            results = _results(NodeCall.of(replace(node, conditions=()), opset), constants)
    except _NeedsDeviceError:
        return {}
    tensors = {name: x for name, x in results.items() if is_tensor(x)}
    before = sum([_stored_bytes(constants[name]) for name in inputs])
    grows = inputs and sum(map(_stored_bytes, tensors.values())) > max(_SMALL, 2 * before)
    return {} if grows or len(tensors) < len(results) else tensors


def _stored_bytes(x: Tensor) -> int:
    return x.nbytes if any(array_of(x).strides) else x.itemsize
