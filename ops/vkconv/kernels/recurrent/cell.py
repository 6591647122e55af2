"""A dispatch for each time step: the host's side of cell.comp."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.ir.activations import IDENTITY
from vkconv.ir.recurrent import GATES, Recurrence
from vkconv.kernels import enums, split
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.policy import Target
from vkconv.kernels.reduce.teams import Teams, shuffle_lanes
from vkconv.kernels.schedule import BYTE_COST, Schedule, ceil_div, shader, span_of
from vkrt import DeviceInfo, Dispatch, Span, UnsupportedError

_INVOCATIONS = 64
_MEMBERS = 32
_MOST_UNITS = 16384


@dataclass(frozen=True)
class _UnitsOnLanes:
    """The packing of r for lanes. If they don't divide the units, the last step moves back."""

    r: View
    lanes: int

    @property
    def _packed(self) -> View:
        directions, gates, units, _ = self.r.shape
        shape = directions, gates, ceil_div(units, self.lanes), self.lanes, units
        return View.dense(shape, FLOAT32, (0, 2, 4, 1, 3))._replace(operand="w")

    @property
    def nbytes(self) -> int:
        return self._packed.size * FLOAT32.itemsize

    def schedule(self, info: DeviceInfo) -> Schedule:
        builder, units = ScheduleBuilder(Target(info)), self.r.shape[-1]
        whole, steps = units // self.lanes, self._packed.shape[2]
        for own, first in ((range(whole), 0), (range(whole, steps), units - self.lanes)):
            if own:
                target = self._packed.along(2, own)
                part = self.r.along(2, range(first, first + len(own) * self.lanes))
                source = part.reshaped(target.shape)
                assert source is not None, "splitting an axis always gives a view"
                builder.copy(source._replace(operand="plain"), target)
        return builder.schedule


def lower(builder: ScheduleBuilder, op: Recurrence, views: Mapping[str, View]) -> str:
    times, *states = views["y"].shape
    if states[-1] > _MOST_UNITS:
        raise UnsupportedError(f"a layer can have {_MOST_UNITS:,} units, got {states[-1]:,}")
    reads = {
        role: span_of(builder.dense(view) if role == "lengths" else builder.plain(view))
        for role, view in views.items()
        if role not in ("y", "r")
    }
    launch, r = _CellStep(builder.target, op, views), views["r"]
    if launch.lanes > 1:
        packing = _UnitsOnLanes(View.dense(r.shape, r.dtype), launch.lanes)
        (packed,) = builder.pack(packing, builder.dense(r))
        reads["r"] = Span(packed.operand, 0, packing.nbytes)
    else:
        reads["r"] = span_of(builder.plain(r))
    previous, reads["x"] = reads.pop("initial"), reads["x"].share(1, times)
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


def _teams(target: Target, rows: int, vectors: int) -> Teams:
    """On a GPU, workgroups shrink down to one team until there is one for each core."""
    if target.policy.serial:
        return Teams(_INVOCATIONS, 1)
    members = min(_MEMBERS, 1 << vectors.bit_length() - 1)
    teams = 2 * _INVOCATIONS // members
    while teams * members > _MEMBERS and ceil_div(rows, teams) < target.cores:
        teams //= 2
    return Teams(teams, members, lanes=shuffle_lanes(target, teams * members))


class _CellStep:
    def __init__(self, target: Target, op: Recurrence, views: Mapping[str, View]) -> None:
        _, directions, batch, _, units = views["y"].shape
        self.lanes = lanes = target.lanes if units >= target.lanes else 1
        aligned = not any(n % 4 for n in (units, *(views[n].offset for n in ("r", "initial", "y"))))
        width = 4 if aligned else 1
        rows = directions * batch * ceil_div(units, lanes)
        self._teams = teams = _teams(target, rows, units // width)
        reads = GATES[op.cell] + 1 if op.rounds_state else GATES[op.cell]
        self._work = 2 * BYTE_COST * reads * units * lanes
        self._info = target.info
        limit = split.most(target.info, teams.teams // lanes, self._work)
        self._parts = [*split.boxes([rows], limit)]
        names, alphas, betas = zip(*(*op.activations, IDENTITY, IDENTITY)[:3], strict=True)
        self._constants = teams.constants
        self._constants |= {f"ACTIVATION_{i}": enums.FUNCTION[n] for i, n in enumerate(names)}
        self._constants |= {"GATES": GATES[op.cell], "DIRECTIONS": directions, "LANES": lanes}
        self._constants |= {"HAS_EXTRA": "extra" in views, "HAS_LENGTHS": "lengths" in views}
        self._constants |= {"ROUNDS_STATE": op.rounds_state, "VECTOR_WIDTH": width}
        # A turn of a loop costs lavapipe as much as 80 multiply-adds.
        self._constants |= {"UNROLL": math.gcd(units // width, 4) if lanes > 1 else 1}
        self._sizes = {"units": units, "batch": batch, "bound": op.bound}
        self._numbers = {"alphas": alphas, "betas": betas}

    def __call__(
        self, cell: str, times: list[int], reads: Mapping[str, Span], y: Span
    ) -> Iterator[Dispatch]:
        teams, lanes = self._teams, self.lanes
        for (part,) in self._parts:
            place = {"rows": len(part), "first": part.start}
            yield Dispatch(
                shader=shader("cell", shuffle=teams.lanes > 0),
                constants=self._constants | {"CELL": enums.CELL[cell]},
                invocations=teams.invocations,
                arguments={**self._sizes, **self._numbers, **place, "times": times},
                reads=reads,
                writes={"y": y},
                grid=teams.grid(len(part) * lanes),
                work=teams.work(self._info, len(part) * lanes, self._work / lanes),
                subgroup_size=lanes if lanes > 1 else teams.lanes,
            )
