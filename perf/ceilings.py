"""The most that a device can do: multiply-adds and bytes moved in a second."""

import math

import numpy as np

import vkconv
from vkconv.kernels.schedule import PreparedSchedule, Schedule, shader
from vkconv.measure import timing
from vkrt import Dispatch, Span

_INVOCATIONS = 128
_COPY_BYTES = 256 << 20  # Larger than any cache.


def measure(device: vkconv.Device) -> dict[str, float]:
    """float32 GFLOPS of a shader that only multiplies and adds, and GB/s of one that copies.

    A device whose timestamps stand still gets 0 for both.
    """
    zeros = np.broadcast_to(np.float32(0), _COPY_BYTES // 4)
    buffers = {name: device.runtime.upload(zeros, np.float32) for name in "xy"}

    def seconds(workgroups: int, **constants: int) -> float:
        dispatch = Dispatch(
            shader=shader("ceiling"),
            constants=constants,
            invocations=_INVOCATIONS,
            arguments={},
            reads={"x": Span("x", 0, _COPY_BYTES)},
            writes={"y": Span("y", 0, _COPY_BYTES)},
            grid=(workgroups, 1, 1),
            work=0,
        )
        program = PreparedSchedule(device.runtime, Schedule([dispatch]))
        timer = timing.on_device(device, lambda: program.run(buffers))
        return min(timer() for _ in range(5)) or math.inf

    rates = []
    for unroll, chains in ((16, 12), (8, 12), (32, 16)):  # CPUs like short loops, GPUs long ones.
        flops = 2 * _INVOCATIONS * 64 * unroll * chains
        workgroups = min(65535, int(device.info.work_budget / 4 / flops))
        rates.append(
            workgroups * flops / seconds(workgroups, STEPS=64, UNROLL=unroll, CHAINS=chains)
        )
    copy = seconds(_COPY_BYTES // 64 // _INVOCATIONS, STEPS=0, UNROLL=1, CHAINS=1)
    return {"gflops": max(rates) / 1e9, "gbps": 2 * _COPY_BYTES / copy / 1e9}
