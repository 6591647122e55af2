"""A problem with random operands on a device, to check and time configs on."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkconv import reference
from vkconv.compiler.plan import packer_of
from vkconv.core.context import Device
from vkconv.core.dtypes import Shape, Type
from vkconv.core.view import View
from vkconv.ir.chain import call, steps_of
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.conv.lower import schedule
from vkconv.kernels.conv.select import MIXING
from vkconv.kernels.matmul import phases
from vkconv.kernels.matmul.base import Config
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.matmul.integers import Integers
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.reference import bounds

_MOST_UNMIXED_FLOPS = 50e6
_QUANTIZED, _X_ZERO = Integers(x_signed=False, has_x_zero=True), 120


class ConfigPlan:
    """The pipelines of one config, whatever the policy would choose."""

    def __init__(self, device: Device, problem: Problem, config: Config) -> None:
        builder, (role, result) = ScheduleBuilder(Target(device.info)), result_of(problem)
        with builder.storable(View.dense(*result[:2])._replace(operand=role)) as stored:
            storing = problem._replace(**{f"{role}_size": stored.itemsize})  # type: ignore[arg-type]
            builder.add(schedule(storing, config, device.info).on(**{role: stored}))
        self.config = config
        self.program = builder.schedule.prepared(device.runtime)
        packing = config.packing(problem)
        self.packer = packer_of(device, packing) if packing else None


def result_of(problem: Problem) -> tuple[str, Type]:
    """The operand that is written, and its type as a flat array."""
    if problem.gradient:
        return "w", Type((problem.w_count,), np.dtype(f"f{problem.w_size}"))
    return "y", Type((problem.y_count,), np.dtype(f"f{problem.y_size}"))


def _with_bias_and_residual(problem: Problem) -> Problem:
    """Exact sums take only the bias."""
    channels = problem.groups * problem.k
    residual = phases.whole(problem).y.view(problem.batch, channels)._replace(operand="residual")
    bias = View.dense((channels, 1, 1, 1), np.dtype(f"f{problem.y_size}"))._replace(operand="bias")
    bias = bias.expanded(residual.shape)
    if problem.is_exact:
        return problem._replace(
            fused=Fused((), steps_of(call("add_int32", "y", "bias")), (), (bias,))
        )
    epilogue = steps_of(call("add", call("add", "y", "bias"), "residual"))
    return problem._replace(fused=Fused((), epilogue, (), (bias, residual)))


class Trial:
    """The float64 reference of a large layer would take minutes. So each group's output channels
    are mixed at random into one, which is the convolution with the filters mixed alike. That
    costs K times less, and every output still counts. A weight gradient is mixed the same way.

    A small layer is not mixed, and each element of a direct kernel's result is held to its bounds.

    Bytes are as onnxruntime's quantizer gives them: an unsigned x with a zero point, and signed
    weights. They are mixed by whole numbers, so the result has to equal the reference.
    """

    def __init__(self, device: Device, problem: Problem, fused: bool = False) -> None:
        """With `fused`, a convolution has a bias and a residual, and otherwise no epilogue."""
        self.device, fused = device, fused and not problem.gradient
        p = problem.bare._replace(integers=_QUANTIZED) if problem.is_exact else problem.bare
        self.problem = p = _with_bias_and_residual(p) if fused else p
        for size in (p.x_count * p.x_size, p.y_count * p.y_size):
            device.runtime.allocate(size)  # Refuses what cannot fit, before the host makes it.
        generator = np.random.default_rng(0)

        def drawn(shape: Shape, itemsize: int) -> NDArray[Any]:
            if p.is_exact:
                return generator.integers(-128, 128, shape, f"i{itemsize}")
            return generator.standard_normal(shape, np.float32).astype(f"f{itemsize}", copy=False)

        def image(channels: int, size: Shape, last: bool) -> Shape:
            return (p.batch, *size, channels) if last else (p.batch, channels, *size)

        self.x = drawn(image(p.groups * p.c, p.image, p.x_channels_last), p.x_size)
        w_shape = (p.groups, p.c, p.k) if p.transposed else (p.groups, p.k, p.c)
        self.w = drawn(w_shape + p.filter, p.w_size)
        self._mix = generator.standard_normal(p.k) if p.flops > _MOST_UNMIXED_FLOPS else None
        arrays = {"x": self.x, "plain": self.w}
        if p.is_exact:
            self.x = self.x.view(np.uint8)
            arrays |= {"x": self.x, "x_zero": np.full(1, _X_ZERO, np.uint8)}
            self._mix = None if self._mix is None else np.ceil(4 * abs(self._mix))
        if p.gradient:
            self.dy = drawn(image(p.groups * p.k, p.output, p.y_channels_last), p.y_size)
            arrays = {"x": self.x, "y": self.dy}
        if fused:
            arrays["bias"] = drawn((p.groups * p.k,), p.y_size)
        if fused and not p.is_exact:
            arrays["residual"] = drawn((p.y_count,), p.y_size)
        self._expected = self._reference(arrays)
        self._magnitudes = None
        if self._mix is None and not p.is_exact:
            self._magnitudes = self._reference({name: abs(a) for name, a in arrays.items()})
        self._buffers = {name: device.runtime.upload(a, a.dtype) for name, a in arrays.items()}

    def error(self, result: NDArray[Any]) -> float:
        """How far a result is from the reference, as `reference.error` measures it."""
        return reference.error(self._compared(result), self._expected)

    def tolerance(self, plan: ConfigPlan) -> float:
        if self.problem.is_exact:
            return 0
        size = result_of(self.problem)[1].dtype.itemsize
        return reference.TOLERANCE[2 if self._rounds(plan) else size]

    def check(self, plan: ConfigPlan) -> tuple[float, Callable[[], None]]:
        """A plan's error, which is ∞ if an element is out of bounds, and a function to rerun it."""
        runtime, (role, (shape, dtype, _)) = self.device.runtime, result_of(self.problem)
        # An output that a config fails to write must not show an earlier config's value.
        written = runtime.upload(np.broadcast_to(dtype.type("nan"), shape), dtype)
        buffers = self._buffers | {role: written}
        if plan.packer:
            buffers["w"] = plan.packer.pack(buffers["plain"])

        def run() -> None:
            if plan.packer and self.problem.repacks:
                plan.packer.program.run(buffers)
            plan.program.run(buffers)

        run()
        p = self.problem
        result = runtime.download(written).view(np.int32 if p.is_exact else dtype)
        if self._magnitudes is None or plan.config.algorithm in MIXING:
            return self.error(result), run
        terms, rounded = p.pixels if p.gradient else p.c * p.taps, self._rounds(plan)
        expected = bounds.of_sums(self._expected, self._magnitudes, terms, dtype, None, rounded)
        return expected.error(self._compared(result)), run

    def _rounds(self, plan: ConfigPlan) -> bool:
        return self.problem.precision == "half" and plan.config.rounds

    def _compared(self, result: NDArray[Any]) -> Any:
        """The result in the form of the reference."""
        p = self.problem
        return self._mixed(result.reshape(p.groups, p.k, -1)) if p.gradient else self._rows(result)

    def _mixed(self, rows: NDArray[Any]) -> Any:
        """(..., K, M) as (..., 1, M), if the layer is mixed."""
        if self._mix is None:
            return rows.astype(np.float64)
        return np.einsum("...km,k->...m", rows, self._mix)[..., None, :]

    def _rows(self, y: NDArray[Any]) -> Any:
        """y as (N, groups, K, pixels), with its channels mixed."""
        p = self.problem
        if p.y_channels_last:
            return self._mixed(np.moveaxis(y.reshape(p.batch, -1, p.groups, p.k), 1, -1))
        return self._mixed(y.reshape(p.batch, p.groups, p.k, -1))

    def _reference(self, arrays: dict[str, NDArray[Any]]) -> NDArray[np.float64]:
        p = self.problem
        x = np.moveaxis(arrays["x"], -1, 1) if p.x_channels_last else arrays["x"]
        if p.gradient:
            return self._gradient(x, self._rows(arrays["y"]))
        y = self._convolution(x.astype(np.int16) - _X_ZERO if p.is_exact else x, arrays["plain"])
        if "bias" in arrays:
            y += self._mixed(arrays["bias"].reshape(-1, p.k, 1))
        if "residual" in arrays:
            y += self._rows(arrays["residual"])
        return y

    def _convolution(self, x: NDArray[Any], w: NDArray[Any]) -> NDArray[np.float64]:
        p = self.problem
        mixed = self._mixed(w.reshape(-1, p.k, p.taps if p.transposed else p.c * p.taps))
        k = mixed.shape[1]
        axes = zip(
            p.image, p.output, p.filter, p.stride, p.dilation, p.before, p.after, strict=True
        )
        y = reference.conv(
            x,
            mixed.reshape(-1, k if p.transposed else p.c, *p.filter),
            **self._geometry,
            output_padding=[
                o + b + a - (n - 1) * s - (f - 1) * d - 1 for n, o, f, s, d, b, a in axes
            ],
            transposed=p.transposed,
            padding_mode=p.padding_mode,
        )
        return y.reshape(p.batch, p.groups, k, math.prod(p.output))

    def _gradient(self, x: NDArray[Any], dy: NDArray[Any]) -> NDArray[np.float64]:
        p, k = self.problem, dy.shape[2]
        w = np.zeros((p.groups * k, p.c, *p.filter))
        _, dw = reference.gradients(x, w, dy.reshape(p.batch, -1, *p.output), **self._geometry)
        return dw.reshape(p.groups, k, -1)

    @property
    def _geometry(self) -> dict[str, Any]:
        p = self.problem
        padding = list(zip(p.before, p.after, strict=True))
        return {"stride": p.stride, "padding": padding, "dilation": p.dilation, "groups": p.groups}
