"""The norms that take their statistics from x: the host's side of norm.comp."""

import contextlib
import math
from collections.abc import Iterator, Mapping

from vkconv.core.dtypes import Shape
from vkconv.core.view import View
from vkconv.ir.chain import call
from vkconv.ir.reduce import ADDENDS, Moments, Norm
from vkconv.kernels import enums, split
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.elementwise.lower import evaluate
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.reduce import reduced
from vkconv.kernels.reduce.teams import MAX_LENGTH, Teams
from vkconv.kernels.schedule import BYTE_COST, shader
from vkconv.kernels.strided import Walk
from vkrt import Dispatch

_WORDS = 9
_RESULTS = ("y", "sum")
_ROLES = (*ADDENDS, "weight", "term", *_RESULTS)


def lower(builder: ScheduleBuilder, op: Norm, views: Mapping[str, View]) -> str:
    shape = views["y"].shape
    axes = op.rows(shape)
    assert axes is not None
    if op.length > MAX_LENGTH:
        _by_definition(builder, op, _as_rows(views, shape, axes), len(axes[0]))
        return "reduce + chain"
    walk = _walk(views, shape, axes)
    with contextlib.ExitStack() as results:
        if len(walk.encode(walk.whole).words) > _WORDS or walk.too_wide(walk.whole) is not None:
            # Dense operands take no room for their strides, and their rows lie close together.
            dense = {
                role: results.enter_context(builder.writing(view))
                if role in _RESULTS
                else builder.dense(view)
                for role, view in views.items()
            }
            walk = _walk(dense, shape, axes)
        builder.launch(_dispatches(op, walk, builder.target))
    return "norm"


def moments(builder: ScheduleBuilder, op: Moments, views: Mapping[str, View]) -> str:
    x = builder.plain(views["x"], views["x"].order)
    builder.copy(mean := reduced(builder, "mean", x, op.axes), views["y"])
    deviation = call("sub", "a", "b")
    squares = builder.workspace(x.shape, order=x.order)
    evaluate(builder, call("mul", deviation, deviation), squares, x, mean)
    builder.copy(reduced(builder, "mean", squares, op.axes), views["variance"])
    return "reduce + chain"


def _as_rows(views: Mapping[str, View], shape: Shape, axes: tuple[Shape, Shape]) -> dict[str, View]:
    found = {}
    for role, view in views.items():
        in_rows = view.expanded(shape).reshaped(axes[0] + axes[1])
        assert in_rows is not None, "splitting an axis always gives a view"
        found[role] = in_rows
    return found


def _walk(views: Mapping[str, View], shape: Shape, axes: tuple[Shape, Shape]) -> Walk:
    """A walk with a row's axes first. Each group of axes is in the order of y's memory."""
    in_rows, first = _as_rows(views, shape, axes), len(axes[0])
    order = in_rows["y"].order[::-1]
    return Walk.over(in_rows, [a for a in order if a >= first], [a for a in order if a < first])


def _dispatches(op: Norm, walk: Walk, target: Target) -> Iterator[Dispatch]:
    row_axes = split.strides([*walk.sizes, 1]).index(op.length)
    vector_width = walk.vector_width if row_axes else 1
    across = vector_width == 1 and 1 in walk.strides["y"][row_axes:] and row_axes > 0
    teams = Teams.of(target, math.prod(walk.sizes) // op.length, op.length // vector_width, across)
    constants = teams.constants | {
        "AXES": len(walk.sizes),
        "ROW_AXES": row_axes,
        "VECTOR_WIDTH": vector_width,
        "CENTRED": op.centred,
        "ACTIVATION": enums.FUNCTION[op.activation.name],
    }
    numbers = {"eps": op.eps, "alpha": op.activation.alpha, "beta": op.activation.beta}
    work = 2 * BYTE_COST * sum([view.itemsize for view in walk.views.values()])
    for box in split.boxes(walk.sizes, op.length * teams.most_rows(target.info, op.length, work)):
        encoding, reads = walk.encode(box), walk.spans(box)
        writes = {role: reads.pop(role) for role in _RESULTS if role in reads}
        yield Dispatch(
            shader=shader("norm", half=walk.views["y"].itemsize == 2, shuffle=teams.lanes > 0),
            constants=constants | encoding.constants(_ROLES),
            invocations=teams.invocations,
            subgroup_size=teams.lanes,
            arguments={"words": encoding.words, **numbers},
            reads=reads,
            writes=writes,
            grid=teams.grid(split.count(box) // op.length),
            work=teams.work(target.info, split.count(box) // op.length, work * op.length),
        )


def _by_definition(
    builder: ScheduleBuilder, op: Norm, views: Mapping[str, View], first: int
) -> None:
    """The norm in several passes, for rows that are too long for one team. A row starts at the axis
    `first`.
    """
    x, y = views["x"], views["y"]
    axes = tuple(range(first, len(y.shape)))
    # A dispatch never writes what it reads, so two workspaces take turns.
    turns = [builder.workspace(y.shape, order=y.order) for _ in range(2)]

    def step(function: str, *operands: View) -> View:
        turns.reverse()
        return evaluate(builder, call(function, *"ab"[: len(operands)]), turns[0], *operands)

    for role in ADDENDS[1:]:
        x = step("add", x, views[role]) if role in views else x
    if op.keeps_sum:
        builder.copy(x, views["sum"])
    if op.centred:
        for _ in range(2):  # The second round removes the first mean's rounding error.
            x = step("sub", x, reduced(builder, "mean", x, axes))
    variance = reduced(builder, "mean", step("mul", x, x), axes)

    formula, operands = call("div", "a", call("sqrt", call("add", "b", op.eps))), [x, variance]
    for role, function in (("weight", "mul"), ("term", "add")):
        if role in views:
            formula = call(function, formula, "abcd"[len(operands)])
            operands.append(views[role])
    name, alpha, beta = op.activation
    evaluate(builder, call(name, formula, alpha, beta), y, *operands)
