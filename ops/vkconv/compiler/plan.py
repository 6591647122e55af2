"""One op's pipelines on one device. Eager calls and compiled functions share these plans."""

import contextlib
import logging
import warnings
from collections.abc import Collection, Iterator, Mapping

import vkrt
from vkconv.compiler.description import Packer
from vkconv.compiler.watching import watcher
from vkconv.core.context import Device
from vkconv.core.view import View
from vkconv.ir.op import Op
from vkconv.kernels.conv import records
from vkconv.kernels.lower import lower
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import Packing, PreparedSchedule, layout_name

log = logging.getLogger(__name__)

ALIGNED = 8  # The elements in the widest access to floats.
_MAX_TABLES = 1 << 18  # Bytes. A plan with larger tables is not kept.


def period(view: View) -> int:
    """A plan serves all views whose offsets differ by multiples of this."""
    return 2 * ALIGNED if view.itemsize == 1 else ALIGNED


def packer_of(device: Device, packing: Packing) -> Packer:
    def prepare() -> PreparedSchedule:
        return packing.schedule(runtime.info).prepared(runtime)

    runtime = device.runtime
    packer: Packer | None = device.plans.get(packing)
    return packer or device.plans.put(
        packing, Packer(layout_name(packing), packing.nbytes, prepare)
    )


class Plan:
    """Its sizes are known at once. Its pipelines take long, so they wait for `build`."""

    program: PreparedSchedule

    def __init__(
        self,
        device: Device,
        op: Op,
        views: Mapping[str, View],
        attempt: int = 0,
        loaded: Collection[str] = (),
    ) -> None:
        lowered = lower(op, views, target_of(device), attempt, loaded)
        self.op, self.views, self.is_built = op, views, False
        self.kernel, self.schedule, self.problem = lowered.kernel, lowered.schedule, lowered.problem
        roles, packing = lowered.packed or ((), None)
        self.packers = dict.fromkeys(roles, packer_of(device, packing)) if packing else {}
        """For the constant operands that its kernel wants in a layout of its own."""
        self.tunable = lowered.problem if getattr(op, "algorithm", "auto") == "auto" else None
        self.is_small = sum([t.nbytes for t in self.schedule.tables.values()]) <= _MAX_TABLES

    def build(self, device: Device) -> None:
        self.program = self.schedule.prepared(device.runtime)
        self.is_built = all(packer.program for packer in self.packers.values())


def target_of(device: Device) -> Target:
    return Target(device.info, device.switches, records.in_folder(device.cache_dir))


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
