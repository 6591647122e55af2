"""What every convolution op does with its arguments. A warm call spends its time here."""

import functools
from typing import Any

from numpy.typing import ArrayLike

import vkrt
from vkconv import context
from vkconv.context import Device
from vkconv.conv import arguments
from vkconv.conv.arguments import Op, Options, Shape, Signature
from vkconv.conv.plan import plan_for
from vkconv.conv.problem import Problem
from vkconv.conv.select import ALGORITHMS
from vkconv.tensor import Tensor
from vkconv.weights import Operand, Weights, operand


def convolve(
    op: Op,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    residual: ArrayLike | None,
    options: tuple[Any, ...],
    algorithm: str,
    out: Tensor | None,
) -> Tensor:
    """`options` has the fields of `Options`."""
    name = op.name
    source, filters = operand(x, name, "x"), operand(weight, name, "weight")
    given: dict[str, Operand] = {"x": source}
    bias_type = residual_type = None
    if bias is not None:
        given["bias"] = value = operand(bias, name, "bias")
        bias_type = value._shape, value._dtype
    if residual is not None:
        given["residual"] = value = operand(residual, name, "residual")
        residual_type = value._shape, value._dtype
    types = (
        (source._shape, source._dtype),
        (filters._shape, filters._dtype),
        bias_type,
        residual_type,
    )
    try:
        problem, shape = _checked(op, types, algorithm, *options)
    except TypeError:  # An option such as a list cannot be a key. A real fault comes up again.
        problem, shape = _checked.__wrapped__(op, types, algorithm, *options)
    if out is not None:
        _check_out(name, out, shape, source)
    device = _common_device(name, given, filters, out)

    runtime, size = device._runtime, problem.y_count * problem.y_size
    if not size:
        return Tensor(device, runtime.allocate(0), shape, source._dtype) if out is None else out
    # The result comes first: one that cannot fit is refused before any work is planned.
    buffers = {"y": runtime.allocate(size) if out is None else out._buffer}
    try:
        plan = plan_for(device, problem, algorithm)
    except vkrt.UnsupportedError as error:
        raise vkrt.UnsupportedError(f"{name}: {error}") from None
    for key, value in given.items():
        buffers[key] = value._on(device)
    if isinstance(filters, Weights):
        buffers["w"] = filters._on(device, plan)
    else:
        buffers["w"] = plan.pack(filters._on(device))

    if out is None:
        plan.run(buffers)
        return Tensor(device, buffers["y"], shape, source._dtype)
    if any(buffers[key] is out._buffer for key in given):
        buffers["y"] = runtime.allocate(size)
        plan.run(buffers)
        runtime.copy(buffers["y"], out._buffer)
    else:
        out._buffer.unfinished = True
        plan.run(buffers)
        out._buffer.unfinished = False
    return out


@functools.lru_cache(maxsize=1024, typed=True)
def _checked(
    op: Op,
    types: tuple[Signature, Signature, Signature | None, Signature | None],
    algorithm: str,
    *options: Any,
) -> tuple[Problem, Shape]:
    arguments.choice(op, "algorithm", algorithm, ALGORITHMS)
    return arguments.check(op, *types, Options(*options))


def _check_out(name: str, out: object, shape: Shape, x: Operand) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(f"{name}: out must be a vkconv.Tensor, got {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"{name}: out must have the result's shape {shape}, got {out.shape}")
    if out.dtype != x._dtype:
        raise TypeError(f"{name}: out must have x's type {x._dtype}, got {out.dtype}")


def _common_device(name: str, given: dict[str, Operand], *others: Operand | None) -> Device:
    device = None
    for value in (*given.values(), *others):
        if value is not None and (own := value._device) is not None and own is not device:
            if device is not None:
                raise ValueError(
                    f"{name}: the tensors are on two devices, {device} and {own}. "
                    "Move them with vkconv.asarray(tensor, device=...)"
                )
            device = own
    return device or context.device()
