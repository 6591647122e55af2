"""The roofline: what a plan's steps ask of a device, and how long that would take at its ceilings.

The estimate knows no caches, and assumes that every dispatch fills the device.
"""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from vkconv.compiler.replay import Replay
from vkconv.kernels.policy import Target
from vkrt import DeviceInfo, PreparedDispatch, Runnable, spirv
from vkrt.dispatch import Hazards

Unit: TypeAlias = Literal["floats", "dots", "byte dots", "matrices"]
"""What multiplies: float32 arithmetic, packed dot products of float16 or bytes, or matrices."""

# By a shader's SPIR-V capabilities. The first that it has decides.
_UNITS: dict[int, Unit] = {6022: "matrices", 6912: "dots", 6019: "byte dots"}
_BARRIER_SECONDS = 3e-6
_CORE_FLOPS, _GPU_CORE_FLOPS = 50e9, 250e9  # For chips with no published peaks.


class Demand(NamedTuple):
    """What one step asks of a device."""

    dispatches: int
    barriers: int
    moved_bytes: int
    """The bytes that its commands touch, each operand once for each command."""
    flops: int
    unit: Unit


class Totals(NamedTuple):
    dispatches: int = 0
    barriers: int = 0
    moved_bytes: int = 0
    flops: int = 0
    estimated_seconds: float = 0

    @classmethod
    def of(cls, parts: Iterable["Totals"]) -> "Totals":
        return cls(*map(sum, zip(*parts, strict=True)))


class Ceilings(NamedTuple):
    """The most that a device does in a second."""

    source: Literal["measured", "published", "assumed"]
    flops: Mapping[Unit, float]
    bandwidth: float
    barrier_seconds: float = _BARRIER_SECONDS
    """The time from one dispatch to the next that depends on it, if neither has any work."""

    @classmethod
    def nominal(cls, info: DeviceInfo) -> "Ceilings":
        """The ceilings as far as they are known without running anything."""
        if peaks := info.peaks:
            flops = 1e12 * peaks.tflops
            rates: dict[Unit, float] = {"floats": flops, "dots": 2 * flops}
            if info.byte_dots:
                rates["byte dots"] = 4 * flops
            rates["matrices"] = peaks.matrix_gain * flops
            return cls("published", rates, 1e9 * peaks.gigabytes)
        target = Target(info)
        flops = target.cores * (_CORE_FLOPS if target.policy.serial else _GPU_CORE_FLOPS)
        return cls("assumed", {"floats": flops}, flops / (2 * target.byte_cost))

    def bound(self, demand: Demand) -> str:
        """What takes the longest. A step that needs no barrier still has to be launched."""
        seconds = {"launch": max(demand.barriers, 1) * self.barrier_seconds, **self._busy(demand)}
        return max(seconds, key=seconds.__getitem__)

    def least_seconds(self, demand: Demand) -> float:
        """The time of its bytes or of its arithmetic, whichever is longer."""
        return max(self._busy(demand).values())

    def estimate(self, demand: Demand) -> Totals:
        seconds = self.least_seconds(demand) + demand.barriers * self.barrier_seconds
        return Totals(demand.dispatches, demand.barriers, demand.moved_bytes, demand.flops, seconds)

    def totals(self, replay: Replay) -> Totals:
        return Totals.of(map(self.estimate, demands(replay)))

    def _busy(self, demand: Demand) -> dict[str, float]:
        rate = self.flops.get(demand.unit, self.flops["floats"])
        return {"memory": demand.moved_bytes / self.bandwidth, "arithmetic": demand.flops / rate}


def demands(replay: Replay) -> list[Demand]:
    """One for each layer. The barriers are those that the commands' ranges call for."""
    hazards, found = Hazards(), []
    for layer in replay.layers:
        plan, steps = layer.plan, layer.steps
        shaders = [step.dispatch.shader for step in steps if isinstance(step, PreparedDispatch)]
        barriers = [hazards.needs_barrier([each[:4] for each in step.bindings]) for step in steps]
        flops = plan.op.flops({role: view.shape for role, view in plan.views.items()})
        unit: Unit = next((unit for unit in map(_unit, shaders) if unit != "floats"), "floats")
        found.append(Demand(len(shaders), sum(barriers), sum(map(moved_bytes, steps)), flops, unit))
    return found


def moved_bytes(step: Runnable) -> int:
    if not isinstance(step, PreparedDispatch):
        return sum([end - start for _, start, end, *_ in step.bindings])
    spans = {*step.dispatch.reads.values(), *step.dispatch.writes.values()}
    return sum([span.touched for span in spans])


@functools.cache
def _unit(shader: Path) -> Unit:
    declared = spirv.declarations(spirv.load(shader).code)
    own = {operands[0] for opcode, operands, _ in declared if opcode == spirv.CAPABILITY}
    return next((unit for capability, unit in _UNITS.items() if capability in own), "floats")
