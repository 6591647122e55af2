"""From an op on strided operands to its dispatches. A new op gets a line in `_KERNELS`."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from vkconv.core.view import View
from vkconv.ir import (
    attention,
    bottleneck,
    conv,
    elementwise,
    fourier,
    gradient,
    index,
    matmul,
    movement,
    peaks,
    recurrent,
    reduce,
    resample,
    sample,
)
from vkconv.ir.chain import Fusible, kept_types
from vkconv.ir.op import Op
from vkconv.kernels.attention import lower as attentions
from vkconv.kernels.builder import Packed, ScheduleBuilder
from vkconv.kernels.conv import lower as convs
from vkconv.kernels.copy import lower as copies
from vkconv.kernels.elementwise import lower as chains
from vkconv.kernels.fourier import lower as transforms
from vkconv.kernels.gradient import lower as gradients
from vkconv.kernels.index import gather, scatter, top_k
from vkconv.kernels.matmul import bottleneck as bottlenecks
from vkconv.kernels.matmul import lower as matmuls
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.kernels.recurrent import cell
from vkconv.kernels.reduce import cumulative, norm
from vkconv.kernels.reduce import reduce as reductions
from vkconv.kernels.resample import sample as samples
from vkconv.kernels.resample import window
from vkconv.kernels.schedule import Schedule

_KERNELS: dict[type, Callable[[ScheduleBuilder, Any, Mapping[str, View]], str | convs.Choice]] = {
    conv.Conv: convs.lower,
    gradient.WeightGradient: gradients.lower,
    matmul.Matmul: matmuls.lower,
    bottleneck.Bottleneck: bottlenecks.lower,
    attention.Scored: attentions.lower,
    elementwise.Elementwise: chains.lower,
    reduce.RowReduction: reductions.lower,
    reduce.Softmax: norm.softmax,
    reduce.Norm: norm.lower,
    reduce.Cumulative: cumulative.lower,
    fourier.Fourier: transforms.lower,
    index.Gather: gather.lower,
    index.Scatter: scatter.lower,
    index.TopK: top_k.lower,
    resample.Resample: window.lower,
    peaks.FindPeaks: window.find_peaks,
    peaks.ToPeaks: window.to_peaks,
    sample.Sample: samples.lower,
    sample.RoiAlign: samples.roi_align,
    recurrent.Recurrence: cell.lower,
    movement.Concat: copies.concat,
    movement.Movement: copies.movement,
}

_WRITE_ANY_VIEW = (elementwise.Elementwise, movement.Concat, movement.Movement)
_TRAP = {"OPTIONAL_TRAPS_OVERFLOW": True}


class Lowered(NamedTuple):
    kernel: str
    schedule: Schedule
    """Its operands are named by the roles of the op's operands and results."""
    packed: Packed | None
    problem: Problem | None
    """The problem that the config was chosen for, if this op has one. A later attempt then gives
    the next best config.
    """


def lower(
    op: Op,
    views: Mapping[str, View],
    target: Target,
    attempt: int = 0,
    loaded: Collection[str] = (),
) -> Lowered:
    builder = ScheduleBuilder(target, attempt, loaded=loaded)
    named = {role: view._replace(operand=role) for role, view in views.items()}
    with contextlib.ExitStack() as results:
        for role in ("y", *_kept_roles(op)):
            if role in named and not isinstance(op, _WRITE_ANY_VIEW):
                named[role] = results.enter_context(builder.storable(named[role]))
        kernel = next(_KERNELS[kind] for kind in type(op).__mro__ if kind in _KERNELS)
        choice = kernel(builder, op, named)
    if op.traps_overflow:
        dispatches = builder.schedule.dispatches
        dispatches[:] = [
            each._replace(constants={**each.constants, **_TRAP}) for each in dispatches
        ]
    if isinstance(choice, str):
        return Lowered(choice, builder.schedule, builder.packed, None)
    return Lowered(str(choice.config), builder.schedule, builder.packed, choice.problem)


def _kept_roles(op: Op) -> list[str]:
    return [*kept_types(op.prologue + op.epilogue, ())] if isinstance(op, Fusible) else []
