"""Adding partial sums and applying the epilogue, as a pass of its own: see finish.comp."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View, innermost
from vkconv.ir.chain import Chain
from vkconv.kernels import chains, split
from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.matmul.subproblem import Subproblem
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.teams import Teams
from vkconv.kernels.schedule import BYTE_COST, Schedule, shader_storing
from vkconv.kernels.strided import Walk
from vkrt import DeviceInfo, Dispatch, Span

SUMS = "partial sums"
"""The operand that it adds up. It has 32 bits, and lies as a dense y with each channel once for
each split would.
"""

_INVOCATIONS = 128  # In a workgroup, where there is nothing to add up.


class SplitSums(NamedTuple):
    splits: int
    stride: int
    """The elements from one split to the next."""
    run: int
    """The elements that are neighbours both in a split and in a dense y."""
    exact: bool = False
    """Whether the sums are int32."""


def unreached(problem: Problem, subproblems: Sequence[Subproblem], info: DeviceInfo) -> Schedule:
    """If the subproblems leave outputs out, give all outputs the value of an empty sum first."""
    is_covered = sum(subproblem.pixels for subproblem in subproblems) == problem.pixels
    return Schedule([] if is_covered else [*dispatches(problem, 0, info)])


def dispatches(problem: Problem, splits: int, info: DeviceInfo) -> Iterator[Dispatch]:
    """They read the problem's `SUMS` and the operands of its epilogue, and write y."""
    if not problem.y_count:
        return
    channels, last = problem.groups * problem.k, problem.y_channels_last
    shape = (problem.batch, max(splits, 1) * channels, *problem.output)
    all_sums = View.dense(shape, FLOAT32, innermost(1, 5) if last else None)
    split_stride = channels * (1 if last else math.prod(problem.output))
    walk = _walk(problem, all_sums.along(1, range(channels))._replace(operand=SUMS))
    run = channels if last else math.prod(problem.output)
    parts = SplitSums(splits, split_stride, run, problem.is_exact)
    yield from over(walk, parts, problem.fused.epilogue, info)


def over(walk: Walk, parts: SplitSums, epilogue: Chain, info: DeviceInfo) -> Iterator[Dispatch]:
    """The walk has the first split as "x", y, and the operands of the epilogue."""
    splits, split_stride, run, exact = parts
    width = walk.vector_width if split_stride % 4 == 0 else 1
    # The order of the additions must not depend on the alignment, which a fusion may change.
    vectors = math.prod(walk.sizes) // (1 if run % 4 else 4)
    teams = Teams.of(Target(info), vectors, splits, across=True)
    teams = teams._replace(lanes=0, teams=teams.teams if splits > 1 else _INVOCATIONS)
    work = 4 * BYTE_COST * (splits + 1) * width
    limit = width * split.most(info, teams.teams, work)
    for box in split.boxes(walk.sizes, limit, width, walk.too_wide):
        encoding, reads, rows = walk.encode(box), walk.spans(box), split.count(box) // width
        constants, words = chains.encoded(encoding.words, encoding.forms, (), epilogue)
        sums, y = reads.pop("x"), reads.pop("y")
        if splits:
            beyond = 4 * (splits - 1) * split_stride
            reads["x"] = sums._replace(size=sums.size + beyond).touching(splits * sums.touched)
        else:
            del encoding.forms["x"]
        constants |= teams.constants | encoding.constants("xy")
        constants |= {"OPTIONAL_EXACT": True} if exact else {}
        arguments = {"rows": rows, "splits": splits, "split_stride": split_stride % (1 << 32)}
        yield Dispatch(
            shader=shader_storing("finish", info, walk.views["y"]),
            constants=constants | {"AXES": len(box), "VECTOR_WIDTH": width},
            invocations=teams.invocations,
            arguments={**arguments, "words": words},
            reads={name: _from_its_start(span, walk.views[name]) for name, span in reads.items()},
            writes={"y": _from_its_start(y, walk.views["y"])},
            grid=teams.grid(rows),
            work=teams.work(info, rows, work),
        )


def _walk(problem: Problem, sums: View) -> Walk:
    """A walk in the order of the sums."""
    fused, (batch, channels, *image) = problem.fused, sums.shape
    views = {"x": sums, "y": phases.whole(problem).y.view(batch, channels)}
    views |= {view.operand: view for view in fused.of_outputs}
    if len(fused.channel_axes) > 1:
        shape = (batch, *fused.channel_axes, *image)
        views = {role: view.reshaped(shape) or view for role, view in views.items()}
    return Walk.over(views, views["x"].order[::-1])


def _from_its_start(span: Span, view: View) -> Span:
    return span._replace(offset=span.offset - view.offset * view.itemsize)
