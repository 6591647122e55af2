"""A problem with random operands on a device, to check and time configs on."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkconv import reference
from vkconv.compiler.plan import Packer
from vkconv.core.context import Device
from vkconv.core.dtypes import Shape, Type
from vkconv.ir.view import View
from vkconv.kernels.builder import Builder
from vkconv.kernels.conv.lower import schedule
from vkconv.kernels.matmul.base import Config
from vkconv.kernels.matmul.epilogue import Epilogue
from vkconv.kernels.matmul.problem import Problem
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import Program


class ConfigPlan:
    """The pipelines of one config, whatever the policy would choose."""

    def __init__(self, device: Device, problem: Problem, config: Config) -> None:
        builder, (role, result) = Builder(Target(device.info)), result_of(problem)
        with builder.storable(View.dense(*result[:2])._replace(operand=role)) as stored:
            storing = problem._replace(**{f"{role}_size": stored.itemsize})  # type: ignore[arg-type]
            builder.add(schedule(storing, config, device.info).on(**{role: stored}))
        self.config = config
        self.program = Program(device.runtime, builder.schedule)
        packing = config.packing(problem)
        self.packer = Packer.of(device, packing) if packing else None


def result_of(problem: Problem) -> tuple[str, Type]:
    """The operand that is written, and its type as a flat array."""
    if problem.gradient:
        return "w", Type((problem.w_count,), np.dtype(f"f{problem.w_size}"))
    return "y", Type((problem.y_count,), np.dtype(f"f{problem.y_size}"))


class Trial:
    """The float64 reference of a large layer would take minutes. So each group's output channels
    are mixed at random into one, which is the convolution with the filters mixed alike. That
    costs K times less, and every output still counts. A weight gradient is mixed the same way.
    """

    def __init__(self, device: Device, problem: Problem, fused: bool = False) -> None:
        """With `fused`, a convolution has a bias and a residual, and otherwise no epilogue."""
        self.device, fused = device, fused and not problem.gradient
        epilogue = Epilogue(problem.w_size, problem.y_size) if fused else Epilogue()
        self.problem = p = problem.bare._replace(epilogue=epilogue)
        for size in (p.x_count * p.x_size, p.y_count * p.y_size):
            device.runtime.allocate(size)  # Refuses what cannot fit, before the host makes it.
        generator = np.random.default_rng(0)

        def normal(shape: Shape, itemsize: int) -> NDArray[Any]:
            return generator.standard_normal(shape, np.float32).astype(f"f{itemsize}", copy=False)

        def image(channels: int, size: Shape, last: bool) -> Shape:
            return (p.batch, *size, channels) if last else (p.batch, channels, *size)

        self.x = normal(image(p.groups * p.c, p.image, p.x_channels_last), p.x_size)
        w_shape = (p.groups, p.c, p.k) if p.transposed else (p.groups, p.k, p.c)
        self.w = normal(w_shape + p.filter, p.w_size)
        self._mix = generator.standard_normal(p.k)
        if p.gradient:
            self.dy = normal(image(p.groups * p.k, p.output, p.y_channels_last), p.y_size)
            arrays, self._expected = {"x": self.x, "y": self.dy}, self._mixed_gradient()
        else:
            arrays, self._expected = {"x": self.x, "plain": self.w}, self._mixed_reference()
        if fused:
            arrays["bias"] = bias = normal((p.groups * p.k,), p.w_size)
            arrays["residual"] = residual = normal((p.y_count,), p.y_size)
            self._expected += self._mixed(residual) + (bias.reshape(-1, p.k) @ self._mix)[:, None]
        self._buffers = {name: device.runtime.upload(a, a.dtype) for name, a in arrays.items()}

    def error(self, result: NDArray[Any]) -> float:
        """How far a result is from the reference, as `reference.error` measures it."""
        if not (p := self.problem).gradient:
            return reference.error(self._mixed(result), self._expected)
        return reference.error(self._mix @ result.reshape(p.groups, p.k, -1), self._expected)

    def tolerance(self, plan: ConfigPlan) -> float:
        rounds = self.problem.precision == "half" and plan.config.rounds
        return reference.TOLERANCE[2 if rounds else result_of(self.problem)[1].dtype.itemsize]

    def check(self, plan: ConfigPlan) -> tuple[float, Callable[[], None]]:
        """A plan's error, and a function that runs it again."""
        runtime, (role, (shape, dtype, _)) = self.device.runtime, result_of(self.problem)
        # An output that a config fails to write must not show an earlier config's value.
        result = runtime.upload(np.broadcast_to(dtype.type("nan"), shape), dtype)
        buffers = self._buffers | {role: result}
        if plan.packer:
            buffers["w"] = plan.packer.pack(buffers["plain"])

        def run() -> None:
            if plan.packer and self.problem.repacks:
                plan.packer.program.run(buffers)
            plan.program.run(buffers)

        run()
        return self.error(runtime.download(result).view(dtype)), run

    def _mixed(self, y: NDArray[Any]) -> Any:
        p = self.problem
        if p.y_channels_last:
            return np.einsum("npgk,k->ngp", y.reshape(p.batch, -1, p.groups, p.k), self._mix)
        return np.einsum("ngkp,k->ngp", y.reshape(p.batch, p.groups, p.k, -1), self._mix)

    def _mixed_reference(self) -> NDArray[np.float64]:
        p = self.problem
        mixed = np.tensordot(self.w, self._mix, (2 if p.transposed else 1, 0))
        axes = zip(
            p.image, p.output, p.filter, p.stride, p.dilation, p.before, p.after, strict=True
        )
        y = reference.conv(
            self._planar_x,
            mixed.reshape(-1, 1, *p.filter) if p.transposed else mixed,
            **self._geometry,
            output_padding=[
                o + b + a - (n - 1) * s - (f - 1) * d - 1 for n, o, f, s, d, b, a in axes
            ],
            transposed=p.transposed,
            padding_mode=p.padding_mode,
        )
        return y.reshape(p.batch, p.groups, math.prod(p.output))

    def _mixed_gradient(self) -> NDArray[np.float64]:
        p = self.problem
        mixed = self._mixed(self.dy).reshape(p.batch, p.groups, *p.output)
        _, dw = reference.gradients(self._planar_x, self.w[:, 0], mixed, **self._geometry)
        return dw.reshape(p.groups, -1)

    @property
    def _planar_x(self) -> NDArray[Any]:
        return np.moveaxis(self.x, -1, 1) if self.problem.x_channels_last else self.x

    @property
    def _geometry(self) -> dict[str, Any]:
        p = self.problem
        padding = list(zip(p.before, p.after, strict=True))
        return {"stride": p.stride, "padding": padding, "dilation": p.dilation, "groups": p.groups}
