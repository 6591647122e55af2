"""Measuring a device's ceilings, with the shaders in shaders/roofline/."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vkconv.compiler.roofline import Ceilings, Unit
from vkconv.core.context import Device
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import ceil_div, shader
from vkrt import DeviceInfo, Dispatch, Runtime, Span

_INVOCATIONS = 128
_WORKGROUP_BYTES = 64 * _INVOCATIONS  # What a workgroup copies.
_COPY_BYTES, _CPU_COPY_BYTES = 256 << 20, 64 << 20  # Twice this is larger than the caches.
_STEPS, _RUNS, _BARRIERS = 64, 4, 32
_ENOUGH_SECONDS = 0.02
_COPY = {"STEPS": 0, "UNROLL": 1, "CHAINS": 1}

_measured: dict[DeviceInfo, Ceilings | None] = {}


def measured(device: Device, room: int | None = None) -> Ceilings | None:
    """Measured once for a device in each process. None if its timestamps stand still, or if that
    would take more than `room` bytes.
    """
    info = device.info
    wanted = _CPU_COPY_BYTES if info.kind == "cpu" else _COPY_BYTES
    if info not in _measured and (room is None or 2 * wanted <= room):
        _measured[info] = _measure(device.runtime, wanted)
    return _measured.get(info)


def _measure(runtime: Runtime, wanted: int) -> Ceilings | None:
    info = runtime.info
    if not (barrier_seconds := _Bench(runtime, _WORKGROUP_BYTES).barrier_seconds()):
        return None
    bench = _Bench(runtime, min(wanted, runtime.free_memory() // 4, info.max_allocation))
    loops = ((16, 12), (8, 12), (32, 16))  # CPUs like short loops, and GPUs long ones.
    flops: dict[Unit, float] = {"floats": max(bench.flops(shader("ceiling"), 2, *n) for n in loops)}
    if info.packed_dot:
        flops["dots"] = bench.flops(shader("half_products"), 4, 16, 12)
    if info.byte_dots:
        signs = {"OPTIONAL_MIXED_SIGNS": info.byte_dots == "mixed"}
        flops["byte dots"] = bench.flops(shader("byte_products"), 32, 4, 12, signs)
    target = Target(info)
    lanes = target.subgroup
    if info.matrix_shapes and target.policy.matrices and info.can_pin(lanes, _INVOCATIONS):
        shape = max(info.matrix_shapes, key=math.prod)
        sizes = dict(zip(("MATRIX_M", "MATRIX_N", "MATRIX_T"), shape, strict=True))
        path, each = shader("half_products", matrices=True), 2 * math.prod(shape) / lanes
        flops["matrices"] = bench.flops(path, each, 4, 4, sizes, lanes)
    return Ceilings("measured", flops, bench.bandwidth(), barrier_seconds)


class _Bench:
    """Two buffers of about this size, and the least time that a shader takes on them."""

    def __init__(self, runtime: Runtime, nbytes: int) -> None:
        self._runtime, self._workgroups = runtime, max(1, nbytes // _WORKGROUP_BYTES)
        self._nbytes = self._workgroups * _WORKGROUP_BYTES
        zeros = np.broadcast_to(np.float32(0), self._nbytes // 4)
        self._buffers = {name: runtime.upload(zeros, np.float32) for name in "xy"}

    def barrier_seconds(self) -> float:
        return self._seconds(shader("ceiling"), _COPY, 1, repeats=_BARRIERS)

    def bandwidth(self) -> float:
        return 2 * self._nbytes / self._seconds(shader("ceiling"), _COPY, self._workgroups)

    def flops(
        self,
        path: Path,
        each: float,
        unroll: int,
        chains: int,
        more: Mapping[str, int] = {},
        lanes: int = 0,
    ) -> float:
        """`each` is an invocation's FLOPs in one of the shader's products."""
        info, flops = self._runtime.info, each * _INVOCATIONS * _STEPS * unroll * chains
        most = min(info.max_workgroups[0], self._nbytes // (8 * _INVOCATIONS))
        most = max(1, min(most, int(info.work_budget / 4 / flops)))
        constants = {"STEPS": _STEPS, "UNROLL": unroll, "CHAINS": chains, **more}
        for workgroups in (ceil_div(most, 16), most):  # A slow device needs only the first.
            if (seconds := self._seconds(path, constants, workgroups, lanes)) > _ENOUGH_SECONDS:
                break
        return workgroups * flops / seconds

    def _seconds(
        self,
        path: Path,
        constants: Mapping[str, int],
        workgroups: int,
        lanes: int = 0,
        repeats: int = 1,
    ) -> float:
        runtime = self._runtime
        dispatch = Dispatch(
            shader=path,
            constants=constants,
            invocations=_INVOCATIONS,
            arguments={},
            reads={"x": Span("x", 0, self._nbytes)},
            writes={"y": Span("y", 0, self._nbytes)},
            grid=(workgroups, 1, 1),
            work=0,
            subgroup_size=lanes,
        )
        steps = [runtime.prepare(dispatch)] * repeats
        runs = [runtime.time(lambda: runtime.run(steps, self._buffers)) for _ in range(_RUNS)]
        return min(runs) / repeats
