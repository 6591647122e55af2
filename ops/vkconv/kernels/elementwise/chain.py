"""Elementwise steps in one dispatch: the host's side of chain.comp and exact.comp."""

import itertools
import struct
from collections.abc import Iterator, Mapping

from vkconv.core.view import View
from vkconv.ir.elementwise import MAX_STEPS, OPERANDS, RESULTS, Elementwise
from vkconv.kernels import enums, split, strided
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, can_store, ceil_div, shader_storing
from vkconv.kernels.strided import Walk
from vkrt import Dispatch

_INVOCATIONS = 128
_WORDS = 22
_REGISTERS = {name: index for index, name in enumerate((*OPERANDS, *RESULTS))}


def walk_of(views: Mapping[str, View]) -> Walk:
    """A walk over all the operands, in the order of y's memory."""
    y = views["y"]
    return Walk.over({role: view.expanded(y.shape) for role, view in views.items()}, y.order[::-1])


def fits(op: Elementwise, walk: Walk) -> bool:
    """Whether the push constants have room for its strides and its numbers."""
    most = len(walk.sizes) * (1 + len(walk.views)) + len(op.numbers)
    return most <= _WORDS or len(walk.encode(walk.whole).words) + len(op.numbers) <= _WORDS


def dispatches(op: Elementwise, walk: Walk, target: Target) -> Iterator[Dispatch]:
    views, y, program = walk.views, walk.views["y"], dict[str, float]()
    if exact := op.on_integers(view.dtype for view in views.values()):
        ((function, roles),) = op.steps
        operands = {name: views[str(role)] for name, role in zip(OPERANDS, roles, strict=False)}
        walk = walk_of(operands | {"y": y})
        program = {"FUNCTION": enums.FUNCTION[function]}
    else:
        program = _program(op)
    path = shader_storing("exact" if exact else "chain", y, target.info)
    all_floats = all(view.dtype.kind == "f" for view in views.values())
    lanes = target.lanes if all_floats and can_store(y.dtype, target.info) else 1
    if fits(op, turned := walk.with_first_axis_of(lanes)):
        walk = turned  # Lanes store one by one anyway, so they may lie along any axis.
    usual_width, floats = 1 if exact else walk.vector_width, op.numbers
    numbers = struct.unpack(f"{len(floats)}I", struct.pack(f"{len(floats)}f", *floats))
    work = BYTE_COST * sum([view.itemsize for view in views.values()])
    # With lanes, steps that overlap can double the invocations.
    each = usual_width if lanes == 1 else 1
    limit = each * split.most(target.info, _INVOCATIONS // min(lanes, 2), each * work)
    for box in split.boxes(walk.sizes, limit, usual_width, walk.too_wide):
        encoding, reads, count = walk.encode(box), walk.spans(box), split.count(box)
        writes, width = {"y": reads.pop("y")}, len(box[0])
        on_lanes = 1 < lanes <= width and min(own[0] for own in walk.strides.values()) >= 0
        vector_width = (
            _vectors_per_step(ceil_div(width, lanes), width // lanes) if on_lanes else usual_width
        )
        constants = program | encoding.constants("abcy" if exact else "abcdy")
        constants |= {"AXES": len(box), "VECTOR_WIDTH": vector_width}
        own_lanes = lanes if on_lanes else 1
        constants |= {} if exact else {"LANES": own_lanes}
        invocations = count // width * ceil_div(width, vector_width * own_lanes) * own_lanes
        yield Dispatch(
            shader=path,
            constants=constants,
            invocations=_INVOCATIONS,
            arguments={"words": strided.filled(encoding.words, _WORDS, numbers)},
            reads=reads,
            writes=writes,
            grid=(ceil_div(invocations, _INVOCATIONS), 1, 1),
            work=work * count,
            subgroup_size=lanes if on_lanes else 0,
        )


def _vectors_per_step(vectors: int, whole_vectors: int) -> int:
    """The number of vectors in a step that covers an axis soonest. A step's overhead is that of
    about two vectors.
    """
    return min(range(min(whole_vectors, 4), 0, -1), key=lambda n: ceil_div(vectors, n) * (n + 2))


def _program(op: Elementwise) -> dict[str, float]:
    """The constants that hold the program. Each number has a register of its own, so the pipeline
    does not depend on the numbers' values.
    """
    of_numbers, codes = itertools.count(len(_REGISTERS)), [0] * MAX_STEPS
    for index, (function, arguments) in enumerate(op.steps):
        registers = [_REGISTERS[a] if isinstance(a, str) else next(of_numbers) for a in arguments]
        codes[index] = int.from_bytes([enums.FUNCTION[function], *registers], "little")
    functions = {step.function for step in op.steps}
    about = {
        "STEPS": len(op.steps),
        "HAS_REST": not functions.isdisjoint(("fmod", "mod", "floor_divide")),
    }
    about["HAS_DIVISION"] = not functions.isdisjoint(("div", "sqrt", "pow"))
    about["HAS_RARE"] = max(map(enums.FUNCTION.__getitem__, functions)) >= enums.FUNCTION["log1p"]
    return {**about, **{f"STEP_{index}": code for index, code in enumerate(codes)}}
