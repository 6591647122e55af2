"""The one way through for every op: it is added to the graph that is being traced, or runs at once.

An op that runs at once is the graph of one node, with nothing for a pass to do. So it goes straight
to its plan.
"""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from vkconv.compiler.plan import Plan, built, plan_for, watched
from vkconv.core import context
from vkconv.core.context import Device
from vkconv.core.dtypes import Type
from vkconv.core.tensor import HostValue, Tensor
from vkconv.core.view import View
from vkconv.core.weights import Operand, Weights
from vkconv.ir.op import Op, Types


class Tracer(Protocol):
    def record(self, name: str, op: Op, given: Mapping[str, Operand]) -> Tensor:
        """The result to be."""


tracer: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


class _Call(NamedTuple):
    result: Type
    nbytes: int
    plan: Plan | None
    """None if the result is empty."""


def apply(name: str, op: Op, given: Mapping[str, Operand], out: Tensor | None = None) -> Tensor:
    """`name` is the user's name for the op, and `given` has its operands by role."""
    if (trace := tracer.get()) is None:
        return run(name, op, given, common_device(name, (*given.values(), out), None), out)
    if out is not None:
        raise ValueError(f"{name}: out cannot be used in a compiled function. Return the result")
    return trace.record(name, op, given)


def infer(name: str, op: Op, given: Mapping[str, Operand]) -> Types:
    types = {
        role: Type(value.shape, value.dtype, not value.shape and type(value) is HostValue)
        for role, value in given.items()
    }
    try:
        return op.infer(types)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def run(
    name: str, op: Op, given: Mapping[str, Operand], device: Device, out: Tensor | None = None
) -> Tensor:
    """A warm call spends its time here."""
    parts: list[Any] = [op]
    for role, value in given.items():
        parts += role, value.shape, value.dtype, type(value)
    call: _Call | None = device.plans.get(key := tuple(parts))
    if call is None:
        call = _planned(name, op, given, device, out)
        if call.plan is None or call.plan.is_small:
            device.plans.put(key, call)
    (shape, dtype, _), nbytes, plan = call
    runtime = device.runtime
    if out is not None:
        _check_out(name, out, call.result)
    y = Tensor(device, runtime.allocate(nbytes), shape, dtype) if out is None else out
    if plan is None:
        return y

    packers, buffers = watched(device, plan).packers, {}
    for role, value in given.items():
        if isinstance(value, Weights):
            buffers[role] = value.on(device, packers.get(role))
        else:
            buffers[role] = value.on(device)
    if out is not None and out.buffer in buffers.values():
        plan.program.run(buffers | {"y": (aside := runtime.allocate(nbytes))})
        runtime.copy(aside, out.buffer)
    else:
        buffers["y"] = target = y.buffer
        target.unfinished = True
        plan.program.run(buffers)
        target.unfinished = False
    return y


def common_device(name: str, values: Iterable[Operand | None], device: Device | None) -> Device:
    for value in values:
        if value is not None and (own := value.device) is not None and own is not device:
            if device is not None:
                raise ValueError(
                    f"{name}: the tensors are on two devices, {device} and {own}. "
                    "Move them with vkconv.asarray(tensor, device=...)"
                )
            device = own
    return device or context.device()


def _planned(
    name: str, op: Op, given: Mapping[str, Operand], device: Device, out: Tensor | None
) -> _Call:
    y = infer(name, op, given)["y"]
    # Planning a result that cannot fit could take hours, so that is found out first.
    if out is None:
        device.runtime.allocate(y.nbytes)
    else:
        _check_out(name, out, y)
    if not y.nbytes:
        return _Call(y, 0, None)
    keeps_layouts = "repack" not in device.switches.disabled
    views = {
        role: View.dense(value.shape, value.dtype)._replace(
            constant=keeps_layouts and isinstance(value, Weights)
        )
        for role, value in given.items()
    }
    views["y"] = View.dense(y.shape, y.dtype)
    return _Call(y, y.nbytes, built(name, device, plan_for(name, device, op, views)))


def _check_out(name: str, out: Tensor, result: Type) -> None:
    if out.shape != result.shape:
        raise ValueError(
            f"{name}: out must have the result's shape {result.shape}, got {out.shape}"
        )
    if out.dtype != result.dtype:
        raise TypeError(f"{name}: out must have x's type {result.dtype}, got {out.dtype}")
