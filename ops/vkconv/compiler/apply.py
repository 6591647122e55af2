"""The one way through for every op: it is added to the graph that is being traced, or runs at once.

An op that runs at once is the graph of one node, with nothing for a pass to do. So it goes straight
to its plan.
"""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from vkconv.compiler.plan import Plan, built, period, plan_for, watched
from vkconv.core.context import Device
from vkconv.core.dtypes import DEVICE_TYPES, Type
from vkconv.core.operands import common_device
from vkconv.core.storage import Storage
from vkconv.core.tensor import Tensor, dense
from vkconv.core.view import View
from vkconv.ir.movement import Expand, Movement
from vkconv.ir.op import Op, Types
from vkrt import UnsupportedError


class Executor:
    """What becomes of ops. This one runs them at once, and `Trace` records them."""

    def apply(self, name: str, op: Op, given: Mapping[str, Tensor]) -> list[Tensor]:
        """The op's results. `name` is the user's name for it, and `given` has operands by role."""
        return run(name, op, given, common_device(name, given.values(), None))

    def apply_into(self, name: str, op: Op, given: Mapping[str, Tensor], out: Tensor) -> None:
        is_apart = all(each.storage is not out.storage for each in given.values())
        if is_apart and out.is_whole:
            run(name, op, given, common_device(name, (*given.values(), out), None), out)
        else:
            self.write(name, out, self.apply(name, op, given)[0])

    def move(self, name: str, op: Movement, x: Tensor) -> Tensor:
        """A view, or a copy where strides cannot express the result."""
        if (view := op.view(x.view)) is None:
            return self.apply(name, op, {"x": x})[0]
        repeats = isinstance(op, Expand) and view.size > x.size
        return Tensor(x.storage, view, x.is_writable and not repeats)

    def copy(self, x: Tensor, device: Device | None = None) -> Tensor:
        """In C order, with storage of its own."""
        return compacted(x, device or x.device)

    def write(self, name: str, target: Tensor, source: Tensor) -> None:
        """The source broadcasts to the target, and is read before any of that is written."""
        device = common_device(name, (target, source), None)
        if source.storage is target.storage:
            if source.view == target.view:  # As the second half of `t[0] += 1`.
                return
            source = compacted(source, device)
        run(name, Expand(target.shape, dtype=target.dtype), {"x": source}, device, target)


executor: ContextVar[Executor] = ContextVar("executor", default=Executor())  # noqa: B039 (no state)


class _EagerCall(NamedTuple):
    results: dict[str, tuple[View, int]]
    """By role, each with the number of its elements."""
    plan: Plan | None
    """None if the results are empty."""


def apply(name: str, op: Op, given: Mapping[str, Tensor], out: Tensor | None = None) -> Tensor:
    """The op's main result, which is written to `out` if that is given."""
    if out is None:
        return executor.get().apply(name, op, given)[0]
    check_writable(name, out)
    result = infer(name, op, given)["y"]
    if out.shape != result.shape:
        raise ValueError(
            f"{name}: out must have the result's shape {result.shape}, got {out.shape}"
        )
    if out.dtype != result.dtype:
        raise TypeError(f"{name}: out must have the result's type {result.dtype}, got {out.dtype}")
    executor.get().apply_into(name, op, given, out)
    return out


def apply_all(name: str, op: Op, given: Mapping[str, Tensor]) -> list[Tensor]:
    """For an op with several results."""
    return executor.get().apply(name, op, given)


def move(name: str, op: Movement, x: Tensor) -> Tensor:
    return executor.get().move(name, op, x)


def write(name: str, target: Tensor, source: Tensor) -> None:
    """`source` has to broadcast to `target`, and is converted to its type."""
    check_writable(name, target)
    if target.size:
        executor.get().write(name, target, source)


def check_writable(name: str, target: Tensor) -> None:
    if not target.is_writable:
        raise ValueError(
            f"{name}: the tensor is read-only, as weights and broadcasts are. Write to its .copy()"
        )


def compacted(x: Tensor, device: Device) -> Tensor:
    """A copy in C order on the device, made at once."""
    if x.storage.array is not None:
        return Tensor.on_device(device, x.on(device), dense(x.shape, x.dtype))
    if x.is_whole:
        return Tensor.on_device(device, device.runtime.copy(x.on(device)), x.view)
    return run("copy", Expand(x.shape), {"x": x}, device)[0]


def infer(name: str, op: Op, given: Mapping[str, Tensor]) -> Types:
    try:
        return op.infer({role: value.type for role, value in given.items()})
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def check_types(name: str, types: Iterable[Type | Tensor]) -> None:
    """Front ends have host tensors of other types too."""
    for each in types:
        if each.dtype not in DEVICE_TYPES:
            raise UnsupportedError(f"{name} runs on the device, which has no {each.dtype}")


def run(
    name: str, op: Op, given: Mapping[str, Tensor], device: Device, out: Tensor | None = None
) -> list[Tensor]:
    """A warm call spends its time here. `out` shares no storage with an operand."""
    key: list[Any] = [op]
    starts: dict[str, int] = {}
    for role, value in given.items():
        view = value.view if value.is_whole else _seen(value, role, starts)
        key += role, view, value.is_weak, value.is_whole and value.storage.snapshot is not None
    if out is not None:
        key.append(_seen(out, "y", starts))
    call: _EagerCall | None = device.plans.get(signature := tuple(key))
    if call is None:
        call = _planned(name, op, given, device, out)
        if call.plan is None or call.plan.is_small:
            device.plans.put(signature, call)

    results, buffers = [], {}
    if out is None:
        for role, (view, size) in call.results.items():
            buffers[role] = buffer = device.runtime.allocate(size * view.itemsize)
            results.append(Tensor(Storage(size, view.dtype, device, buffer), view, True, True))
    if (plan := call.plan) is None:
        return results
    packers = watched(device, plan).packers
    for role, value in given.items():
        is_part_on_host = not value.is_whole and value.storage.array is not None
        buffers[role] = (
            value.on(device) if is_part_on_host else value.storage.on(device, packers.get(role))
        )
    if out is None:
        plan.program.run(buffers, starts)
        return results
    buffers["y"] = target = out.storage.for_writing(device)
    try:
        plan.program.run(buffers, starts)
    except BaseException:  # Marked any sooner, it would stop threads that use its other parts.
        target.unfinished = True
        raise
    if out.is_whole:
        target.unfinished = False
    return [out]


def write_through(way: Iterable[Movement], target: Tensor, source: Tensor) -> None:
    """Write to the view of the target that these ops take."""
    for op in way:
        target = move("write", op, target)
    write("write", target, source)


def _seen(value: Tensor, role: str, starts: dict[str, int]) -> View:
    """The view that a plan is made for. The rest of its offset is added to `starts`, in bytes."""
    view = value.view
    if role != "y" and value.storage.array is not None:  # Only its own elements are uploaded.
        return dense(view.shape, view.dtype)
    if view.offset < (aligned := period(view)):
        return view
    starts[role] = view.offset // aligned * aligned * view.itemsize
    return view._replace(offset=view.offset % aligned)


def _planned(
    name: str, op: Op, given: Mapping[str, Tensor], device: Device, out: Tensor | None
) -> _EagerCall:
    types = infer(name, op, given)
    check_types(name, (*given.values(), *types.values()))
    results = {role: (dense(each.shape, each.dtype), each.size) for role, each in types.items()}
    if out is None:  # Planning a result that cannot fit could take hours.
        device.runtime.allocate(types["y"].nbytes)
    if not types["y"].size:
        return _EagerCall(results, None)
    keeps_layouts = "repack" not in device.switches.disabled
    views = {role: view for role, (view, _) in results.items()}
    if out is not None:
        views["y"] = _seen(out, "y", {})
    operands = {
        role: _seen(value, role, {})._replace(
            constant=keeps_layouts and value.is_whole and value.storage.snapshot is not None
        )
        for role, value in given.items()
    }
    return _EagerCall(results, built(name, device, plan_for(name, device, op, operands | views)))
