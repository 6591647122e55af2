"""A problem made ready to run on one device."""

import contextlib
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import replace

import vkrt
from vkconv import convert
from vkconv.context import Device
from vkconv.conv import records
from vkconv.conv.kernels.base import Config
from vkconv.conv.policy import Target
from vkconv.conv.problem import Problem
from vkconv.conv.select import select
from vkconv.schedule import Program, Schedule

log = logging.getLogger(__name__)

_MAX_PLANS = 1024  # For each device.
_seen: ContextVar[list[tuple[Device, Problem]] | None] = ContextVar("seen", default=None)


class Plan:
    """The pipelines of one config, for packing the weights and for the convolution."""

    def __init__(self, device: Device, problem: Problem, config: Config) -> None:
        self.config = config
        self._runtime = runtime = device._runtime
        self.packing = config.packing(problem)
        self._packer = Program(runtime, self.packing.schedule())
        self.schedule = schedule(problem, config, device.info)
        self.run = Program(runtime, self.schedule).run
        self.layout_key = repr(self.packing)

    def pack(self, plain: vkrt.Buffer) -> vkrt.Buffer:
        packed = self._runtime.allocate(self.packing.nbytes)
        self._packer.run({"plain": plain, "w": packed})
        return packed


def schedule(problem: Problem, config: Config, info: vkrt.DeviceInfo) -> Schedule:
    if problem.y_size == 4 or info.float16:
        return config.schedule(problem, info)
    # Without 16-bit stores, float16 results are written in pairs by a pass of their own.
    wide = config.schedule(replace(problem, y_size=4), info).renamed(y="wide")
    narrowing = convert.schedule("wide", "y", problem.y_count, to_half=True)
    return wide + Schedule(narrowing.dispatches, {"wide": 4 * problem.y_count})


def target_of(device: Device) -> Target:
    return Target(device.info, device._switches)


def records_of(device: Device) -> records.Records:
    return records.in_folder(device._cache_dir)


@contextlib.contextmanager
def watching() -> Iterator[list[tuple[Device, Problem]]]:
    """Collect the problems whose algorithm this thread leaves to vkconv."""
    seen: list[tuple[Device, Problem]] = []
    token = _seen.set(seen)
    try:
        yield seen
    finally:
        _seen.reset(token)


def plan_for(device: Device, problem: Problem, algorithm: str) -> Plan:
    if (seen := _seen.get()) is not None and algorithm == "auto":
        seen.append((device, problem))
    key = (problem, algorithm)
    plan: Plan | None = device._plans.get(key)
    if plan is None:
        tuned = records_of(device).get(device.info, problem)
        configs = select(problem, target_of(device), algorithm, tuned)
        plan = first_that_builds(device, problem, configs)
        log.debug("%s runs on %s", problem, plan.config)
        if len(device._plans) >= _MAX_PLANS:
            device._plans.clear()
        device._plans[key] = plan
    return plan


def first_that_builds(device: Device, problem: Problem, configs: Iterable[Config]) -> Plan:
    refusal = vkrt.UnsupportedError("no config fits this device")
    for config in configs:
        try:
            return Plan(device, problem, config)
        except vkrt.PipelineError as error:
            warnings.warn(
                f"{config}: {error}. Trying the next config", RuntimeWarning, stacklevel=5
            )
            refusal = error
        except vkrt.UnsupportedError as error:
            refusal = error
    raise vkrt.UnsupportedError(str(refusal))
