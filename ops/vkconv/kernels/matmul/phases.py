"""A problem as forward subproblems.

With stride s, a transposed convolution's outputs fall into s phases on each axis. One phase meets
only every s-th tap, and is a forward convolution at stride 1 with those taps, flipped. So no
inserted zero is ever multiplied.
"""

import itertools
import math

from vkconv.core import varying
from vkconv.kernels.matmul.problem import Problem, Triple
from vkconv.kernels.matmul.subproblem import Axis, Image, Subproblem
from vkconv.kernels.schedule import round_up


def counts(problem: Problem) -> Triple:
    """The phases that have taps, on each axis. Taps that are so far apart share a phase."""
    if not problem.transposed:
        return 1, 1, 1
    axes = zip(problem.filter, problem.stride, problem.dilation, strict=True)
    depth, height, width = [min(taps, step // math.gcd(step, gap)) for taps, step, gap in axes]
    return depth, height, width


def filters(filter: Triple, phases: Triple) -> list[tuple[range, ...]]:
    """For each phase, the taps that it uses on each axis, flipped. `phases` comes from `counts`."""
    per_axis = [
        [range(first, taps, count)[::-1] for first in range(count)]
        for taps, count in zip(filter, phases, strict=True)
    ]
    return list(itertools.product(*per_axis))


def whole(problem: Problem) -> Subproblem:
    """A subproblem with all the outputs, and all the channels of a pointwise sum."""
    groups, c, k = problem.groups, problem.c, problem.k
    x, y = problem.x_slice, problem.y_slice
    x_layout = problem.x_channels_last, problem.x_size
    y_layout = problem.y_channels_last, problem.y_size
    return Subproblem(
        x=Image("x", x.pitch or groups * c, problem.image, *x_layout, x.alignment),
        y=Image("y", y.pitch or groups * k, problem.output, *y_layout, y.alignment),
        images=varying.range(problem.batch),
        groups=range(groups),
        c=range(c),
        k=range(k),
        axes=tuple(Axis(varying.range(size)) for size in problem.output),
        padding_mode=problem.padding_mode,
        fused=problem.fused,
        integers=problem.integers if problem.is_exact else None,
        shape=(groups, c, k),
        filter_length=c,
    )


def subproblems(problem: Problem, vector: int = 1) -> list[Subproblem]:
    """The phases that have both taps and outputs, for weights whose layout has this `vector`."""
    found, length_before, base = [], 0, whole(problem)
    for phase, taps in enumerate(filters(problem.filter, counts(problem))):
        length = round_up(problem.c, vector) * math.prod(map(len, taps))
        make = _transposed_axis if problem.transposed else _forward_axis
        axes = tuple(make(problem, index, used) for index, used in enumerate(taps))
        subproblem = base._replace(
            axes=axes, phase=phase, length_before=length_before, filter_length=length
        )
        if length and subproblem.pixels:
            found.append(subproblem.flattened())
        length_before += length
    return found


def _forward_axis(problem: Problem, i: int, taps: range) -> Axis:
    before, after = problem.before[i], problem.after[i]
    outputs = varying.range(problem.output[i])
    return Axis(outputs, len(taps), -before, problem.stride[i], problem.dilation[i], before, after)


def _transposed_axis(problem: Problem, i: int, taps: range) -> Axis:
    # Input n and tap t meet at output n·stride + t·dilation − before.
    stride, shift = problem.stride[i], taps[0] * problem.dilation[i] - problem.before[i]
    outputs = varying.range(shift % stride, problem.output[i], stride)
    origin = -(shift // stride)
    dilation = problem.dilation[i] // math.gcd(stride, problem.dilation[i])
    last = origin + varying.len(outputs) - 1 + (len(taps) - 1) * dilation
    before, after = max(0, -origin), max(0, last + 1 - problem.image[i])
    # The same bound for every phase lets them share pipelines.
    reach = max(before, after, (len(taps) - 1) * dilation) if before or after else 0
    return Axis(outputs, len(taps), origin, 1, dilation, reach, reach)
