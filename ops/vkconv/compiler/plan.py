"""One op's pipelines on one device. Eager calls and compiled functions share these plans."""

import contextlib
import functools
import logging
import warnings
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextvars import ContextVar

import vkrt
from vkconv.core.context import Device
from vkconv.core.view import View
from vkconv.ir.op import Op
from vkconv.kernels.conv import records
from vkconv.kernels.lower import lower
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import Packing, PreparedSchedule

log = logging.getLogger(__name__)

_MAX_TABLES = 1 << 18  # Bytes. A plan with larger tables is not kept.

watcher: ContextVar[list[tuple[Device, Problem]] | None] = ContextVar("watcher", default=None)


class Packer:
    """Turns plain weights into one layout."""

    def __init__(self, device: Device, packing: Packing) -> None:
        self._device, self.packing = device, packing

    @functools.cached_property
    def program(self) -> PreparedSchedule:
        return PreparedSchedule(self._device.runtime, self.packing.schedule(self._device.info))

    @classmethod
    def of(cls, device: Device, packing: Packing) -> "Packer":
        packer: Packer = device.plans.get(packing) or device.plans.put(
            packing, cls(device, packing)
        )
        return packer

    def pack(self, plain: vkrt.Buffer) -> vkrt.Buffer:
        packed = self._device.runtime.allocate(self.packing.nbytes)
        self.program.run({"plain": plain, "w": packed})
        return packed


class Plan:
    """Its sizes are known at once. Its pipelines take long, so they wait for `build`."""

    program: PreparedSchedule

    def __init__(
        self,
        device: Device,
        op: Op,
        views: Mapping[str, View],
        attempt: int = 0,
        loaded: Collection[Hashable] = (),
    ) -> None:
        lowered = lower(op, views, target_of(device), attempt, loaded)
        self.op, self.views, self.is_built = op, views, False
        self.kernel, self.schedule, self.problem = lowered.kernel, lowered.schedule, lowered.problem
        roles, packing = lowered.packed or ((), None)
        self.packers = dict.fromkeys(roles, Packer.of(device, packing)) if packing else {}
        """For the constant operands that its kernel wants in a layout of its own."""
        self.tunable = lowered.problem if getattr(op, "algorithm", "auto") == "auto" else None
        self.is_small = sum([t.nbytes for t in self.schedule.tables.values()]) <= _MAX_TABLES

    def build(self, device: Device) -> None:
        self.program = PreparedSchedule(device.runtime, self.schedule)
        self.is_built = all(packer.program for packer in self.packers.values())


def target_of(device: Device) -> Target:
    return Target(device.info, device.switches, records.in_folder(device.cache_dir))


@contextlib.contextmanager
def watching() -> Iterator[list[tuple[Device, Problem]]]:
    """Collect the problems whose config `auto` chooses, as this thread plans or runs them."""
    seen: list[tuple[Device, Problem]] = []
    token = watcher.set(seen)
    try:
        yield seen
    finally:
        watcher.reset(token)


def watched(device: Device, plan: Plan) -> Plan:
    if plan.tunable and (seen := watcher.get()) is not None:
        seen.append((device, plan.tunable.bare))
    return plan


def plan_for(name: str, device: Device, op: Op, views: Mapping[str, View]) -> Plan:
    """It may not be built yet."""
    plan: Plan | None = device.plans.get((op, *views.items()))
    if plan is None:
        with _naming(name):
            plan = _kept(device, Plan(device, op, views))
    return plan


def built(name: str, device: Device, plan: Plan) -> Plan:
    """This plan, or if the driver refuses its pipelines, the next best that it takes."""
    if plan.is_built:
        return plan
    attempt = 0
    with _naming(name):
        while not plan.is_built:
            try:
                plan.build(device)
            except vkrt.PipelineError as refusal:
                if plan.problem is None:
                    raise
                message = f"{plan.kernel}: {refusal}. Trying the next config"
                warnings.warn(message, RuntimeWarning, stacklevel=6)
                attempt += 1
                try:
                    plan = Plan(device, plan.op, plan.views, attempt)
                except vkrt.UnsupportedError:
                    raise refusal from None
            else:
                log.debug("%s runs on %s", plan.problem or plan.op, plan.kernel)
    return _kept(device, plan) if attempt else plan


def _kept(device: Device, plan: Plan) -> Plan:
    if plan.is_small:
        device.plans.put((plan.op, *plan.views.items()), plan)
    return plan


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except vkrt.UnsupportedError as error:
        raise type(error)(f"{name}: {error}") from None
