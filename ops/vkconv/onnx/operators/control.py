"""Branches and loops. A branch's nodes are in the graph itself, each with its condition."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from vkconv.core import parsing
from vkconv.functional import index
from vkconv.onnx.lowering import read
from vkconv.onnx.model import Body, NodeArg
from vkconv.onnx.operands import typed
from vkconv.onnx.operators.sequences import concat_from_sequence
from vkconv.onnx.registry import operator
from vkrt import UnsupportedError


class Subgraph(NamedTuple):
    body: Body
    run: Callable[[Sequence[Any]], list[Any]]
    """From its inputs and then its captures, to its outputs."""

    def split(self, values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """A node's own inputs, and the captures."""
        own = len(values) - len(self.body.captures)
        return list(values[:own]), list(values[own:])


@operator("If", runs="both", blind=True, known=("cond",))
def if_(then_result: Any, else_result: Any, cond: Any) -> Any:
    return then_result if cond.item() else else_result


@operator("Loop", runs="host", blind=True, known=("M", "cond"), outputs=math.inf)
def loop(M: Any = None, cond: Any = None, *values: Any, body: Subgraph) -> tuple[Any, ...]:
    (carried, captures), rows = body.split(values), []
    goes_on = np.array(True) if cond is None else cond
    for iteration in itertools.count() if M is None else range(M.item()):
        if not goes_on.item():
            break
        goes_on, *results = body.run(
            [typed(iteration, np.int64), typed(goes_on), *carried, *captures]
        )
        goes_on, carried = read(goes_on), results[: len(carried)]
        rows += [results[len(carried) :]] * (len(results) > len(carried))
    scanned = body.body.outputs[1 + len(carried) :]
    return *carried, *(_stacked([row[at] for row in rows], arg) for at, arg in enumerate(scanned))


@operator("Scan", runs="host", blind=True, outputs=math.inf)
def scan(
    *values: Any,
    opset: int,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Any = None,
    scan_input_directions: Any = None,
    scan_output_axes: Any = None,
    scan_output_directions: Any = None,
) -> tuple[Any, ...]:
    if opset < 9:
        raise UnsupportedError("it had another meaning before opset 9. Use onnx.version_converter")
    (own, captures), rows = body.split(values), []
    state, inputs = own[:-num_scan_inputs], own[-num_scan_inputs:]
    axes = [parsing.axis("Scan", "an axis", a, x.ndim) for x, a in _paired(inputs, scan_input_axes)]
    if len(lengths := {x.shape[axis] for x, axis in zip(inputs, axes, strict=True)}) > 1:
        raise ValueError(f"its inputs must have one length, and have {sorted(lengths)}")
    for at in range(lengths.pop()):
        pairs = zip(_paired(inputs, scan_input_directions), axes, strict=True)
        items = [_item(x, ~at if backward else at, axis) for (x, backward), axis in pairs]
        results = body.run([*state, *items, *captures])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    scanned = _paired(body.body.outputs[len(state) :], scan_output_axes)
    stacked = [
        _stacked([row[at] for row in rows][:: -1 if backward else 1], arg, axis)
        for at, ((arg, axis), backward) in enumerate(_paired(scanned, scan_output_directions))
    ]
    return *state, *stacked


def _paired(items: Sequence[Any], settings: Any) -> list[tuple[Any, int]]:
    return list(zip(items, settings or [0] * len(items), strict=True))


def _item(x: Any, at: int, axis: int) -> Any:
    """A gather has one plan for all places, where a slice would have one for each."""
    return index.take(x, typed(at), axis)


def _stacked(items: list[Any], declared: NodeArg, axis: int = 0) -> Any:
    if items:
        return concat_from_sequence(items, axis=axis, new_axis=1)
    shape = [size if isinstance(size, int) else 0 for size in declared.shape]
    dtype = helper.tensor_dtype_to_np_dtype(declared.element or 1)
    return np.moveaxis(np.zeros([0, *shape], dtype), 0, axis)
