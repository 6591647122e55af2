"""A weight gradient on strided operands as a `Problem`, and that as dispatches."""

from collections.abc import Mapping

from vkconv.core.view import View
from vkconv.ir.gradient import WeightGradient
from vkconv.ir.reduce import Reduce
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.conv import lower as convs
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.reduce import reduce


def lower(
    builder: ScheduleBuilder, op: WeightGradient, views: Mapping[str, View]
) -> convs.Choice | str:
    conv, w = op.conv, views["y"]
    if not views["dy"].size:  # Each weight is an empty sum.
        nothing = View.dense((0, *w.shape), views["dy"].dtype)._replace(operand="dy")
        sums = {"x": nothing, "y": w.expanded((1, *w.shape))}
        return reduce.lower(builder, Reduce("sum", (0,), epilogue=op.epilogue), sums)
    given = {"x": views["x"], "y": views["dy"]}
    given = {role: convs.channels_first(conv, view) for role, view in given.items()}
    either = conv.channels_last, not conv.channels_last
    layouts = {role: convs.readable(builder, given, role, *either) for role in ("x", "y")}
    is_plain = w.is_dense() and w.offset % 4 == 0
    given["w"] = w if is_plain else builder.workspace(w.shape, w.dtype)
    problem = convs.problem_of(conv, given, layouts)
    problem = problem._replace(gradient=True, fused=Fused(epilogue=op.epilogue))
    config, work = convs.chosen(builder, problem, conv.algorithm)
    builder.add(work.on(**given))
    if not is_plain:
        builder.copy(given["w"], w)
    return convs.Choice(problem, config)
