"""The types in which ops take their operands."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from vkconv.compiler import trace
from vkconv.compiler.apply import apply, executor
from vkconv.core.dtypes import FLOAT32, Dtype
from vkconv.core.operands import operand
from vkconv.core.storage import Storage
from vkconv.core.tensor import Tensor
from vkconv.core.weights import Weights, from_array, frozen
from vkconv.ir.elementwise import COPY, Elementwise


def converted(x: Tensor, dtype: Dtype) -> Tensor:
    """A copy in that type."""
    return apply("astype", Elementwise(COPY.steps, dtype=dtype), {"a": x})


def as_type(x: Tensor, dtype: Dtype) -> Tensor:
    """x itself, if it has that type."""
    return x if x.dtype == dtype else converted(x, dtype)


def owned(value: ArrayLike, op: str, name: str = "x") -> Tensor:
    """For an op that may return a view: a tensor as it is, and a copy of a host array."""
    x = operand(value, op, name)
    return executor.get().copy(x) if x.storage.is_lent or x.is_weak else x


def floats(value: ArrayLike, op: str, name: str, quantized: bool = False) -> Tensor:
    """For an op that computes in floating point. It takes integers and bools as float32."""
    x = operand(value, op, name, quantized)
    if x.dtype.kind == "f":
        return x
    if x.is_whole and (snapshot := x.storage.snapshot) is not None and trace.current() is None:
        if snapshot.as_floats is None:
            values = x.host
            made = (
                frozen(converted(x, FLOAT32)) if values is None else from_array(values.astype("f"))
            )
            snapshot.as_floats = made.snapshot
        return Weights.of(snapshot.as_floats, x.shape)
    return as_type(_uploaded_as_floats(x), FLOAT32)


def float_operands(
    op: str, x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None
) -> dict[str, Tensor]:
    """A layer's operands by role. Its weights may be quantized."""
    given = {"x": floats(x, op, "x"), "w": floats(weight, op, "weight", True)}
    return given if bias is None else given | {"bias": floats(bias, op, "bias")}


def together(op: str, values: Sequence[ArrayLike], name: str = "an operand") -> list[Tensor]:
    """The operands of an op that gives one type to all."""
    given = [operand(value, op, name) for value in values]
    if any(x.dtype.kind == "f" and x.itemsize <= 4 for x in given):
        return [x if x.dtype.kind == "f" else _uploaded_as_floats(x) for x in given]
    return given


def _uploaded_as_floats(x: Tensor) -> Tensor:
    """Host integers that are to become float32 anyway. Bytes are cheaper to upload as they are."""
    if x.storage.array is None or x.storage.device or (x.itemsize == 1 and not x.is_weak):
        return x
    storage = Storage(x.storage.size, FLOAT32, None, array=x.storage.array)
    y = Tensor(storage, x.view._replace(dtype=FLOAT32), is_whole=x.is_whole)
    storage.is_lent, y.is_weak = x.storage.is_lent, x.is_weak
    return y
