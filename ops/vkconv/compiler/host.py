"""Ops on values that the host knows, worked out by NumPy in any of its types.

This folds a trace's constants, and does the host's work between a front end's stages.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from vkconv.compiler.apply import Executor, compacted, executor, infer
from vkconv.core.context import Device
from vkconv.core.dtypes import DEVICE_TYPES, FLOAT16, FLOAT32, Array, Dtype, Type
from vkconv.core.operands import check_size
from vkconv.core.tensor import Tensor
from vkconv.ir.attention import MASKS, Attention
from vkconv.ir.chain import Chain, Fusible
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.fourier import Fourier
from vkconv.ir.index import Gather, Scatter, TopK
from vkconv.ir.matmul import Matmul
from vkconv.ir.movement import Concat, Reshape
from vkconv.ir.op import Op
from vkconv.ir.reduce import Cumulative, Norm, Reduce, Softmax
from vkconv.ir.resample import Resample
from vkconv.ir.rules import Padding

Arrays: TypeAlias = Mapping[str, Array]


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    # With a negative exponent, only 1 and −1 give anything but 0.
    return np.where((exponent < 0) & (abs(base) != 1), 0, np.power(base, abs(exponent)))


def _saturate(a: Array, zero: Array, limit: float) -> Array:
    return np.clip(np.round(a) + zero, min(limit, 0), max(limit, -1 - limit))


_SAME_NAME = """
    add abs sign floor ceil sqrt exp log log1p expm1 round fmod mod sin cos tan asin acos atan
    sinh cosh tanh asinh acosh atanh equal not_equal less less_equal where
    trunc copysign atan2 hypot floor_divide
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "identity": lambda a: a,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": _power,
    "quotient": lambda a, b: (a - np.fmod(a, b)) // b,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "clip": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "muladd": lambda a, b, c: a * b + c,
    "dequantize": lambda a, scale, zero: (a - zero) * scale,
    "saturate": _saturate,
    "relu": lambda a: np.maximum(a, 0),
    "prelu": lambda a, slope: np.where(a < 0, a * slope, a),
    "leaky_relu": lambda a, slope: np.where(a < 0, a * slope, a),
    "elu": lambda a, alpha: np.where(a > 0, a, alpha * np.expm1(a)),
    "softplus": lambda a: np.logaddexp(a, 0),
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
}
_COMBINED = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class HostExecutor(Executor):
    """Evaluates an op on the host if its operands are there, and otherwise runs it at once."""

    def apply(self, name: str, op: Op, given: Mapping[str, Tensor]) -> list[Tensor]:
        if any(x.storage.host is None for x in given.values()):
            types = [*(x.type for x in given.values()), *infer(name, op, given).values()]
            if not DEVICE_TYPES.issuperset(each.dtype for each in types):  # Only the host can.
                given = {role: Tensor.on_host(x.numpy()) for role, x in given.items()}
        if not evaluates(op, given):
            return super().apply(name, op, given)
        return [Tensor.on_host(evaluated(op, given, infer(name, op, given)["y"]))]

    def copy(self, x: Tensor, device: Device | None = None) -> Tensor:
        if (array := x.host) is None or device is not None:
            return compacted(x, device or x.device)
        return Tensor.on_host(array.copy())

    def write(self, name: str, target: Tensor, source: Tensor) -> None:
        if target.storage.array is None or (values := source.host) is None:
            super().write(name, target, source)
            return
        target.storage.array = target.storage.array.astype(target.dtype, "C")
        np.copyto(target.host, values, "unsafe")  # type: ignore[arg-type]


@contextlib.contextmanager
def evaluating() -> Iterator[None]:
    token = executor.set(HostExecutor())
    try:
        yield
    finally:
        executor.reset(token)


def evaluates(op: Op, given: Mapping[str, Tensor]) -> bool:
    """Whether NumPy should work the op out. Sums of floats go to the device if it has their type,
    so that they round as they do in an eager call.
    """
    are_known = all(each.storage.host is not None for each in given.values())
    if type(op) not in _OPS or not op.folds or not are_known:
        return False
    if isinstance(op, Elementwise):
        return _knows(op.steps)
    if isinstance(op, Fusible) and (op.prologue or not _knows(op.epilogue)):
        return False
    if isinstance(op, Resample):
        return all(rule is None or isinstance(rule, Padding) for rule in op.rules)
    if isinstance(op, Matmul) and op.exact:
        return False
    if isinstance(op, Attention) and op.keeps_totals:  # The host gives one result.
        return False
    sums = isinstance(op, Reduce | Cumulative | Softmax | Norm | Matmul | Attention | Fourier)
    return not (sums and given["x"].dtype in (FLOAT32, FLOAT16))


def _knows(chain: Chain) -> bool:
    return all(step.function in _FUNCTIONS and not step.kept for step in chain)


def evaluated(op: Op, given: Mapping[str, Tensor], result: Type) -> Array:
    shape, dtype, _ = result
    check_size(shape, dtype.itemsize)
    # A Python float keeps its precision, for a float64 operand.
    arrays: Any = {role: x.storage.host if x.is_weak else x.host for role, x in given.items()}
    with np.errstate(all="ignore"):
        if isinstance(op, Elementwise):
            arrays = _in_working_type(op, given, arrays, dtype)
        values = np.asarray(_OPS[type(op)](op, arrays, dtype))
        if isinstance(op, Fusible) and op.epilogue:
            values = _elementwise(Elementwise(op.epilogue), {"y": values, **arrays}, dtype)
        if values.dtype.kind == "f" and dtype.kind in "iu" and dtype != np.uint64:
            values = values.astype(np.int64)  # From there it wraps around, as on a device.
        values = values.astype(dtype, "C")
    return values if values.shape == shape else np.broadcast_to(values, shape)


def _in_working_type(
    op: Elementwise, given: Mapping[str, Tensor], arrays: Arrays, result: Dtype
) -> Arrays:
    """Steps compute in float32 or int64, as on a device, unless an operand's type is wider."""
    dtypes = [result, *(x.dtype for x in given.values())]
    if op.steps[0].function == "identity" and len(op.steps) == 1:
        return arrays
    if op.on_integers(dtypes):
        working: Any = np.uint64 if np.uint64 in dtypes else np.int64
    else:
        working = np.float32 if DEVICE_TYPES.issuperset(dtypes) else np.float64
    return {role: _compact(array).astype(working, copy=False) for role, array in arrays.items()}


def _compact(array: Array) -> Array:
    """One element in the place of an array that repeats it."""
    return array if any(array.strides) or array.size <= 1 else np.asarray(array.flat[0])


def _elementwise(op: Elementwise, arrays: Arrays, dtype: Dtype) -> Array:
    values, working = dict(arrays), next(iter(arrays.values())).dtype
    for at, step in enumerate(op.steps):
        arguments = [values[a] if isinstance(a, str) else working.type(a) for a in step.arguments]
        result = values[f"t{at}"] = np.asarray(_FUNCTIONS[step.function](*arguments), working)
    return result


def _reduce(op: Reduce, arrays: Arrays, dtype: Dtype) -> Any:
    x = arrays["x"]
    if op.kind == "argmax":
        return np.argmax(x, op.axes[0], keepdims=True)
    if op.kind == "mean":
        return np.mean(x, op.axes, keepdims=True)
    return _COMBINED[op.kind].reduce(x, op.axes, keepdims=True)


def _softmax(op: Softmax, arrays: Arrays, dtype: Dtype) -> Any:
    lowered = arrays["x"] - arrays["x"].max(op.axis, keepdims=True)
    total = np.exp(lowered).sum(op.axis, keepdims=True)
    return lowered - np.log(total) if op.logarithm else np.exp(lowered) / total


def _norm(op: Norm, arrays: Arrays, dtype: Dtype) -> Any:
    rows, axes = arrays["x"], op.axes
    if op.groups > 1:
        rows = np.stack(np.split(rows, op.groups, axes[0]), axes[0])
        axes = tuple([axis + 1 for axis in axes])
    count = math.prod([rows.shape[axis] for axis in axes])
    if op.centred:
        rows = rows - rows.sum(axes, keepdims=True) / count
    spread = np.sqrt((rows * rows).sum(axes, keepdims=True) / count + op.eps)
    return (rows / spread).reshape(arrays["x"].shape)


def _matmul(op: Matmul, arrays: Arrays, dtype: Dtype) -> Any:
    return arrays["x"] @ (arrays["w"].T if op.linear else arrays["w"]) + arrays.get("bias", 0)


def _attention(op: Attention, arrays: Arrays, dtype: Dtype) -> Any:
    x, k, v = (arrays[role].astype(np.float64) for role in ("x", "k", "v"))
    scores = x @ k.mT * op.scale
    for mask in (arrays[role] for role in MASKS if role in arrays):
        scores = np.where(mask, scores, op.fill) if mask.dtype == bool else scores + mask
    if op.lead is not None:
        *_, queries, keys = scores.shape
        scores = np.where(np.tri(queries, keys, op.lead, bool), scores, -np.inf)
    tops = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - tops)
    y = weights / weights.sum(-1, keepdims=True) @ v
    return np.where(op.zeros_if_masked & np.isneginf(tops), 0, y)


def _fourier(op: Fourier, arrays: Arrays, dtype: Dtype) -> Any:
    z = arrays["x"][..., 0].astype(complex)
    z.imag = arrays["x"][..., 1:].sum(-1)
    if op.to_real:
        return op.scale * np.fft.irfft(z, op.length, op.axis, "forward")[..., None]
    z = (np.fft.ifft if op.inverse else np.fft.fft)(
        z, op.length, op.axis, "forward" if op.inverse else "backward"
    )
    z = z.take(range(op.length // 2 + 1), op.axis) if op.onesided else z
    return op.scale * np.stack([z.real, z.imag], -1)


def _within(indices: Array, size: int) -> Array:
    """As on a device, an index out of range is taken as 0."""
    return np.where((indices < -size) | (indices >= size), 0, indices.astype(np.int64))


def _gather(op: Gather, arrays: Arrays, dtype: Dtype) -> Array:
    x = arrays["x"]
    return np.take_along_axis(x, _within(arrays["indices"], x.shape[op.axis]), op.axis)


def _scatter(op: Scatter, arrays: Arrays, dtype: Dtype) -> Array:
    y, updates = arrays["x"].astype(dtype), arrays["updates"]
    places: list[Array] = list(np.indices(updates.shape, sparse=True))
    places[op.axis] = np.broadcast_to(_within(arrays["indices"], y.shape[op.axis]), updates.shape)
    if op.reduction is None:
        y[*places] = updates
    else:
        _COMBINED[op.reduction].at(y, tuple(places), updates)
    return y


def _top_k(op: TopK, arrays: Arrays, dtype: Dtype) -> Array:
    x = np.moveaxis(arrays["x"], op.axis, -1)
    in_order = functools.partial(np.argsort, kind="stable")
    places = x.shape[-1] - 1 - in_order(x[..., ::-1])[..., ::-1] if op.largest else in_order(x)
    return np.moveaxis(places[..., : op.k], -1, op.axis)


def _pad(op: Resample, arrays: Arrays, dtype: Dtype) -> Array:
    y = arrays["x"]
    for axis, rule in enumerate(op.rules):
        if isinstance(rule, Padding):
            pairs = [(0, 0)] * y.ndim
            pairs[axis] = rule.before, rule.outputs - rule.size - rule.before
            fill: Any = {"constant_values": op.fill} if rule.mode == "constant" else {}
            y = np.pad(y, pairs, rule.mode, **fill)
    return y


_OPS: dict[type, Callable[[Any, Arrays, Dtype], Any]] = {
    Elementwise: _elementwise,
    Reshape: lambda op, arrays, dtype: arrays["x"].reshape(op.shape),
    Concat: lambda op, arrays, dtype: np.concatenate(
        [*arrays.values()], op.axis, dtype=dtype, casting="unsafe"
    ),
    Gather: _gather,
    Scatter: _scatter,
    TopK: _top_k,
    Reduce: _reduce,
    Cumulative: lambda op, arrays, dtype: _COMBINED[op.kind].accumulate(
        arrays["x"], op.axis, dtype
    ),
    Softmax: _softmax,
    Norm: _norm,
    Matmul: _matmul,
    Attention: _attention,
    Fourier: _fourier,
    Resample: _pad,
}
