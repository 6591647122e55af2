"""Adding partial sums and applying the epilogue, as a pass of its own: see finish.comp."""

import math
from collections.abc import Iterator, Sequence

from vkconv.kernels import split
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.teams import Teams
from vkconv.kernels.schedule import BYTE_COST, SPAN_LIMIT, Schedule, shader
from vkrt import DeviceInfo, Dispatch, Span

SUMS = "partial sums"
"""The operand that it adds up. It is float32, and lies as a dense y with each channel once for
each split would.
"""

_INVOCATIONS = 128  # In a workgroup, where there is nothing to add up.


def unreached(problem: Problem, subproblems: Sequence[Subproblem], info: DeviceInfo) -> Schedule:
    """If the subproblems leave outputs out, give all outputs the value of an empty sum first."""
    is_covered = sum(subproblem.pixels for subproblem in subproblems) == problem.pixels
    return Schedule([] if is_covered else [*dispatches(problem, 0, info)])


def dispatches(problem: Problem, splits: int, info: DeviceInfo) -> Iterator[Dispatch]:
    """They read the problem's `SUMS`, bias and residual, and write y."""
    if not problem.y_count:
        return
    epilogue, last, width = problem.epilogue, problem.y_channels_last, _vector_width(problem)
    channels, plane = problem.groups * problem.k, math.prod(problem.output)
    if last:
        sizes, per_channel = (channels // width, 1, problem.pixels), 1
    else:
        sizes, per_channel = (plane // width, channels, problem.batch), plane
    columns = sizes[0] * sizes[1]
    pitches = {
        "x": splits * columns,
        "y": (problem.y_slice.pitch or channels) * per_channel // width,
        "residual": (problem.residual_slice.pitch or channels) * per_channel // width,
    }

    def span(role: str, box: split.Box, itemsize: int) -> Span:
        return split.span(role, box, (1, sizes[0], pitches[role]), width * itemsize)

    def too_wide(box: split.Box) -> int | None:
        reach = max(span(role, box, 4).size for role in ("y", "residual"))
        return split.outermost(box) if reach > SPAN_LIMIT else None

    # The order of the additions must not depend on the alignment, which a fusion may change.
    vectors = problem.y_count // _vector_width(problem.accumulating)
    teams = Teams.of(Target(info), vectors, splits, across=True)
    teams = teams._replace(lanes=0, teams=teams.teams if splits > 1 else _INVOCATIONS)
    constants = teams.constants | epilogue.constants(width)
    constants |= {"VECTOR_WIDTH": width, "HAS_SPLITS": splits > 0}
    constants |= {"Y_CHANNELS_LAST": last, "Y_HALF": problem.y_size == 2}
    arguments = epilogue.arguments() | {"splits": splits, "split_stride": columns % (1 << 32)}
    arguments |= {f"{role}_pitch": pitch % (1 << 32) for role, pitch in pitches.items()}
    work, accesses = 4 * BYTE_COST, (splits + 1) * width
    most = min(info.max_workgroups[0] * teams.teams, int(info.work_budget / (work * accesses)))
    for box in split.boxes(sizes, max(most, teams.teams), 1, too_wide):
        rows, reads = split.count(box), {}
        if splits:
            steps = (1, sizes[0], pitches["x"], columns)
            reads["x"] = split.span(SUMS, (*box, range(splits)), steps, width * 4)
        if size := epilogue.bias_size:
            places, each = (box[0], width * size) if last else (box[1], size)
            reads["bias"] = Span("bias", places.start * each, len(places) * each)
        if epilogue.residual_size:
            reads["residual"] = span("residual", box, epilogue.residual_size)
        extent = {"rows": rows, "columns": rows // len(box[2]), "plane": len(box[0])}
        yield Dispatch(
            shader=shader("finish", half=problem.y_size == 2),
            constants=constants,
            invocations=teams.invocations,
            arguments=arguments | extent,
            reads=reads,
            writes={"y": span("y", box, problem.y_size)},
            grid=teams.grid(rows),
            work=teams.work(info, rows, work * accesses),
        )


def _vector_width(problem: Problem) -> int:
    """4 if y and the residual have aligned vectors: of channels if those are last, or of pixels."""
    slices = problem.y_slice, problem.residual_slice
    sizes = [each.alignment for each in slices]
    if problem.y_channels_last:
        sizes += [problem.groups * problem.k, *(each.pitch for each in slices)]
    else:
        sizes.append(math.prod(problem.output))
    return 4 if math.gcd(4, *sizes) == 4 else 1
