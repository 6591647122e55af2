"""Branches and loops. A branch's nodes are in the graph itself, each with its condition."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vkconv.core import parsing
from vkconv.core.dtypes import INT64, Array
from vkconv.core.operands import constant
from vkconv.core.tensor import Tensor
from vkconv.functional import index, shape
from vkconv.functional.resample import pad
from vkconv.onnx import elements
from vkconv.onnx.model import Body, NodeArg, OnnxValue, as_tensor
from vkconv.onnx.registry import operator
from vkconv.onnx.values import on_host


class Subgraph(NamedTuple):
    body: Body
    run: Callable[[Sequence[OnnxValue]], list[OnnxValue]]
    """It takes the body's inputs and then its captures, and gives its outputs."""

    def split(self, values: Sequence[OnnxValue]) -> tuple[list[OnnxValue], list[OnnxValue]]:
        """A node's own inputs, and the captures."""
        own = len(values) - len(self.body.captures)
        return list(values[:own]), list(values[own:])


@operator("If", blind=True, known=("cond",))
def if_(then_result: OnnxValue, else_result: OnnxValue, cond: Array) -> OnnxValue:
    return then_result if cond.item() else else_result


@operator("Loop", on_host=True, blind=True, known=("M", "cond"), outputs=math.inf)
def loop(
    M: Array | None = None, cond: Array | None = None, *values: OnnxValue, body: Subgraph
) -> tuple[OnnxValue, ...]:
    carried, captures = body.split(values)
    scanned = body.body.outputs[1 + len(carried) :]
    rows, goes_on = [], constant(True if cond is None else cond)
    for iteration in itertools.count() if M is None else range(M.item()):
        if not goes_on.item():
            break
        condition, *results = body.run([constant(iteration, INT64), goes_on, *carried, *captures])
        goes_on, carried = on_host(as_tensor(condition)), results[: len(carried)]
        if scanned:
            rows.append(results[len(carried) :])
    return *carried, *(_stacked([row[at] for row in rows], arg) for at, arg in enumerate(scanned))


@operator("Scan", on_host=True, blind=True, outputs=math.inf)
def scan(
    *values: OnnxValue,
    opset: int,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
) -> tuple[OnnxValue, ...]:
    if opset < 9:
        return _scan_batch(values, body, num_scan_inputs, directions)
    own, captures = body.split(values)
    state, inputs = own[:-num_scan_inputs], [*map(as_tensor, own[-num_scan_inputs:])]
    zeros = [0] * len(inputs)
    sources = [
        (x, parsing.axis("Scan", "an axis", axis, x.ndim), backward)
        for x, axis, backward in zip(
            inputs, scan_input_axes or zeros, scan_input_directions or zeros, strict=True
        )
    ]
    if len(lengths := {x.shape[axis] for x, axis, _ in sources}) > 1:
        raise ValueError(f"its inputs must have one length, and have {sorted(lengths)}")
    rows = []
    for at in range(lengths.pop()):
        # A gather has one plan for all places, where a slice would have one for each.
        items = [index.taken(x, constant(~at if back else at), axis) for x, axis, back in sources]
        results = body.run([*state, *items, *captures])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    scanned = body.body.outputs[len(state) :]
    zeros = [0] * len(scanned)
    targets = zip(scanned, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    stacked = [
        _stacked([row[at] for row in (rows[::-1] if backward else rows)], arg, axis)
        for at, (arg, axis, backward) in enumerate(targets)
    ]
    return *state, *stacked


def _scan_batch(
    values: Sequence[OnnxValue], body: Subgraph, count: int, directions: Sequence[int]
) -> tuple[OnnxValue, ...]:
    """Before opset 9, all values have a batch axis, and the first gives each sequence's length."""
    (given, *own), captures = body.split(values)
    batches, states = [*map(as_tensor, own)], len(own) - count
    batch, longest = batches[states].shape[:2]
    lengths = [longest] * batch if given is None else as_tensor(given).tolist()
    if not all(0 < length <= longest for length in lengths):
        raise ValueError(f"sequence_lens must be from 1 to {longest}, got {lengths}")
    rows = []
    for length, *items in zip(lengths, *batches, strict=True):
        inputs = *items[:states], *(x[:length] for x in items[states:]), *captures
        ordered = {"num_scan_inputs": count, "scan_input_directions": directions}
        row = [*map(as_tensor, scan(*inputs, opset=9, body=body, **ordered))]  # type: ignore[arg-type]
        widths = [[(0, longest - length)] + [(0, 0)] * (y.ndim - 1) for y in row[states:]]
        rows.append([*row[:states], *map(pad, row[states:], widths)])
    return tuple([shape.stack(column) for column in zip(*rows, strict=True)])


def _stacked(items: list[OnnxValue], declared: NodeArg, axis: int = 0) -> Tensor:
    if items:
        return shape.stack([*map(as_tensor, items)], axis)
    sizes = [size if isinstance(size, int) else 0 for size in declared.shape]
    dtype = elements.dtype_of(declared.element or elements.FLOAT)
    return constant(np.moveaxis(np.zeros([0, *sizes], dtype), 0, axis))
