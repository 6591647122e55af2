"""Two thin layers in one dispatch: the host's side of bottleneck.comp."""

import math
from collections.abc import Mapping

from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.ir.bottleneck import INNER, Bottleneck, of_first
from vkconv.ir.contraction import Contraction
from vkconv.ir.matmul import Matmul
from vkconv.kernels import chains
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.matmul import operands
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.teams import Teams, most_invocations, power_of_2, shuffle_lanes
from vkconv.kernels.schedule import BYTE_COST, ceil_div, shader, span_of
from vkconv.kernels.strided import Walk
from vkrt import Dispatch

_MOST_HIDDEN = 64
_MOST_INNER_BYTES = 1 << 18  # A core reads so many from L2 in about the time of a barrier.
_MOST_OUTPUTS = 4096
_LEAST_INVOCATIONS = 64


def pays(rows: int, inner_bytes: int, hidden: int, outputs: int, target: Target) -> bool:
    """Each workgroup reads all of the first layer's weights, so there must be few of both."""
    is_small = inner_bytes <= _MOST_INNER_BYTES and hidden <= _MOST_HIDDEN
    is_narrow = 0 < rows <= target.cores and 0 < outputs <= _MOST_OUTPUTS
    return is_small and is_narrow and inner_bytes > 0 and not target.policy.serial


def lower(builder: ScheduleBuilder, op: Bottleneck, views: Mapping[str, View]) -> str:
    first = of_first(views) | {"y": View.dense(op.hidden, FLOAT32)}
    x, inner = builder.dense(first["x"]), _matrix(builder, op.first, first["w"])
    w = _matrix(builder, op.second, views["w"])
    (c, hidden), (_, k), rows = inner.shape, w.shape, x.size // inner.shape[0]

    def spread(view: View, shape: tuple[int, ...]) -> View:
        own = view.reshaped(shape) or builder.copied(view).reshaped(shape)
        assert own is not None
        return own.expanded((rows, k, hidden))

    of_hidden = operands.of_epilogue(builder, op.first, first)
    names = {role: INNER + role for role in of_hidden} | {"y": "x"}
    prologue = tuple([step.renamed(names) for step in op.first.whole_epilogue(first)])
    strided = {names[r]: spread(v, (rows, 1, hidden)) for r, v in of_hidden.items() if r != "y"}
    with builder.writing(views["y"], direct=bool(views["y"].reshaped((rows, k)))) as y:
        of_outputs = operands.of_epilogue(builder, op.second, {**views, "y": y})
        strided |= {role: spread(view, (rows, k, 1)) for role, view in of_outputs.items()}
        strides = {role: [*view.strides[::-1]] for role, view in strided.items()}
        walk = Walk(strided, [hidden, k, rows], strides)
        encoding, reads = walk.encode(walk.whole), walk.spans(walk.whole)
        epilogue = op.second.whole_epilogue(views)
        constants, words = chains.encoded(encoding.words, encoding.forms, prologue, epilogue)

        c_width = _load_width(inner) if x.offset % 4 == 0 else 1
        teams = _teams(hidden, c // c_width, builder.target)
        constants |= teams.constants | encoding.constants("y") | {"AXES": 3, "VECTOR_WIDTH": 1}
        constants |= {"HIDDEN": hidden, "C_WIDTH": c_width, "HIDDEN_WIDTH": _load_width(w)}
        factors = {"x": x, "inner": inner, "w": w}
        constants |= {f"{name.upper()}_HALF": v.itemsize == 2 for name, v in factors.items()}
        arguments = {"C": c, "K": k, "inner_strides": inner.strides, "w_strides": w.strides}
        grid = ceil_div(k, teams.invocations), rows, 1
        dispatch = Dispatch(
            shader=shader("bottleneck", half=y.itemsize == 2, shuffle=teams.lanes > 0),
            constants=constants,
            invocations=teams.invocations,
            arguments={**arguments, "words": words},  # type: ignore[dict-item]
            writes={"y": reads.pop("y")},
            reads=reads | {name: span_of(view) for name, view in factors.items()},
            grid=grid,
            work=4 * BYTE_COST * (math.prod(grid) * inner.size + rows * w.size),
            subgroup_size=teams.lanes,
        )
        builder.launch([dispatch])
    return "bottleneck"


def _matrix(builder: ScheduleBuilder, op: Contraction, w: View) -> View:
    """A layer's weights as (inputs, outputs)."""
    w = w if min(w.strides) >= 0 else builder.copied(w)
    matrix = w._replace(shape=w.shape[:2], strides=w.strides[:2])
    return matrix if isinstance(op, Matmul) and not op.linear else matrix.transposed((1, 0))


def _load_width(matrix: View) -> int:
    is_aligned = math.gcd(matrix.shape[0], matrix.strides[1], matrix.offset) % 4 == 0
    return 4 if matrix.strides[0] == 1 and is_aligned else 1


def _teams(hidden: int, steps: int, target: Target) -> Teams:
    teams, batch = power_of_2(hidden), target.policy.team_batch
    members = max(power_of_2(ceil_div(steps, batch)), _LEAST_INVOCATIONS // teams)
    members = min(members, most_invocations(target) // teams)
    return Teams(teams, members, lanes=shuffle_lanes(target, teams * members), batch=batch)
