"""A dispatch for each time step: the host's side of cell.comp."""

from collections.abc import Iterator, Mapping

from vkconv.core.view import View
from vkconv.ir.activations import IDENTITY
from vkconv.ir.recurrent import GATES, Recurrence
from vkconv.kernels import enums, serial, split
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, ceil_div, shader, span_of
from vkrt import Dispatch, Span, UnsupportedError

_INVOCATIONS = 64
_MOST_UNITS = 16384


def lower(builder: ScheduleBuilder, op: Recurrence, views: Mapping[str, View]) -> str:
    times, *states = views["y"].shape
    if states[-1] > _MOST_UNITS:
        raise UnsupportedError(f"a layer can have {_MOST_UNITS:,} units, got {states[-1]:,}")
    reads = {
        role: span_of(builder.dense(view) if role == "lengths" else builder.plain(view))
        for role, view in views.items()
        if role != "y"
    }
    previous, launch = reads.pop("initial"), _CellStep(builder.target, op, views)
    gated = span_of(builder.workspace(tuple(states))) if op.cell == "gru_after_reset" else None
    with builder.writing(views["y"]) as y:
        for step in range(times):
            own = [times - 1 - step if back else step for back in (op.backward * 2)[:2]]
            given, state = (
                reads | {"previous": previous},
                span_of(y.along(0, range(step, step + 1))),
            )
            if gated:
                builder.launch(launch("gru_reset", own, given, gated))
                given = given | {"gated": gated}
            builder.launch(launch(op.cell, own, given, state))
            previous = state
    return "cell"


class _CellStep:
    def __init__(self, target: Target, op: Recurrence, views: Mapping[str, View]) -> None:
        _, directions, batch, _, units = views["y"].shape
        self._lanes = lanes = target.lanes if units >= target.lanes else 1
        reads = GATES[op.cell] + 1 if op.rounds_state else GATES[op.cell]
        self._work = 2 * BYTE_COST * reads * units * lanes
        self._info = target.info
        limit = split.most(target.info, _INVOCATIONS // lanes, self._work)
        self._parts = [*split.boxes([directions * batch * ceil_div(units, lanes)], limit)]
        names, alphas, betas = zip(*(*op.activations, IDENTITY, IDENTITY)[:3], strict=True)
        self._constants = {f"ACTIVATION_{i}": enums.FUNCTION[name] for i, name in enumerate(names)}
        self._constants |= {"GATES": GATES[op.cell], "DIRECTIONS": directions, "LANES": lanes}
        self._constants |= {"HAS_EXTRA": "extra" in views, "HAS_LENGTHS": "lengths" in views}
        self._constants |= {"ROUNDS_STATE": op.rounds_state}
        self._sizes = {"units": units, "batch": batch, "bound": op.bound}
        self._numbers = {"alphas": alphas, "betas": betas}

    def __call__(
        self, cell: str, times: list[int], reads: Mapping[str, Span], y: Span
    ) -> Iterator[Dispatch]:
        for (part,) in self._parts:
            place = {"count": len(part), "first": part.start}
            yield Dispatch(
                shader=shader("cell"),
                constants=self._constants | {"CELL": enums.CELL[cell]},
                invocations=_INVOCATIONS,
                arguments={**self._sizes, **self._numbers, **place, "times": times},
                reads=reads,
                writes={"y": y},
                grid=(ceil_div(len(part) * self._lanes, _INVOCATIONS), 1, 1),
                work=serial.work(self._info, self._work * len(part), self._work / self._lanes),
                subgroup_size=self._lanes if self._lanes > 1 else 0,
            )
