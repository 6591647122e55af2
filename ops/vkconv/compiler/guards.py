"""Checks of values, which a shader cannot report by itself.

A guard holds a tensor's least and greatest value to a range. In a trace those two are further
results of the plan, so the host can raise the error before anyone sees a wrong value.
"""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from vkconv.compiler.apply import apply
from vkconv.compiler.checks import Checks, Guard
from vkconv.compiler.trace import Trace
from vkconv.core import varying
from vkconv.core.dtypes import FLOAT32, INT64, Dtype
from vkconv.core.tensor import Tensor
from vkconv.ir.chain import call, steps_of
from vkconv.ir.elementwise import Elementwise
from vkconv.ir.movement import Concat, Reshape, Transpose
from vkconv.ir.reduce import OverflowWatch, Reduce


class Guards:
    """The guards of the function that is being traced."""

    def __init__(self, trace: Trace, on_host: Sequence[bool] = ()) -> None:
        """`on_host` says of each argument whether the host has its values on each call."""
        self.subject = ""
        """What a front end calls the node that is being traced. Messages start with it."""
        self.watched: list[Tensor] = []
        """Floats in which an overflow's NaN could end unseen."""
        self._trace = trace
        pairs = zip(trace.graph.arguments, on_host, strict=False)
        self._on_host = {value: at for at, (value, is_there) in enumerate(pairs) if is_there}
        self._of_arguments: list[tuple[int, Guard]] = []
        self._extremes: dict[Hashable, tuple[Guard, list[Tensor]]] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator["Guards"]:
        token = current.set(self)
        try:
            with self._trace.active():
                yield self
        finally:
            current.reset(token)

    def add(self, guard: Guard, x: Tensor) -> None:
        guard = replace(guard, subject=self.subject)
        value = self._trace.value_of(x)
        while value.producer and isinstance(value.producer.op, Reshape | Transpose):
            value = value.producer.inputs["x"]
        if value in self._on_host:
            self._of_arguments.append((self._on_host[value], guard))
        else:
            self._extremes[varying.key_of(guard), value] = guard, _extremes(x)

    def finish(self, results: Sequence[Tensor] | None) -> tuple[Checks, list[Tensor]]:
        """The checks, and the tensors that they need.

        At "half", `results` are the function's. An overflow's NaN reaches them, or else ends where
        floats give integers. The arguments' ranges show whether the plan was the right one.
        """
        peaks, ranges = [], {}
        if results is not None:
            ends = [node for node in self._trace.graph.nodes() if node.y.dtype.kind != "f"]
            values = dict.fromkeys(v for node in ends for v in node.inputs.values() if v.producer)
            inner = [*self.watched, *map(self._trace.tensor_of, values)]
            for op, kind, tensors in ((OverflowWatch, "max", inner), (Reduce, "sum", results)):
                floats = [x for x in tensors if x.dtype.kind == "f" and x.storage.is_traced]
                peaks += [_over_all(kind, x, FLOAT32, op) for x in floats]
            for at, value in enumerate(self._trace.graph.arguments):
                if value.type.size and _may_leave_float16(value.dtype):
                    ranges[at] = _largest(self._trace.tensor_of(value))
        extremes = [each for _, pair in self._extremes.values() for each in pair]
        of_extremes = [guard for guard, _ in self._extremes.values()]
        checks = Checks(self._of_arguments, of_extremes, [*ranges], bool(peaks))
        return checks, [_joined(parts) for parts in (extremes, [*ranges.values()], peaks) if parts]


current: ContextVar[Guards] = ContextVar("guards")


def check(guard: Guard, x: Tensor) -> None:
    """Hold the integers or bools of x to a guard: at once, or on each call if x is traced."""
    if not x.size:
        return
    if x.storage.is_traced:
        current.get().add(guard, x)
    elif (values := x.host) is not None:
        guard.check(values)
    else:
        guard.check(np.concatenate(_extremes(x)))


def check_range(
    x: Tensor, what: str, least: int, most: int, error: type[Exception] = IndexError
) -> None:
    check(Guard(least, most, error, what + " must be from {least} to {most}, got {value}"), x)


def check_indices(indices: Tensor, size: int, from_the_end: bool = True) -> None:
    check_range(indices, "an index", -size if from_the_end else 0, size - 1)


def require(condition: Tensor, error: type[Exception], message: str) -> None:
    """Raise the error unless all of the bools hold."""
    check(Guard(True, True, error, message), condition)


def watch(x: Tensor) -> None:
    """For an op that would hide a NaN in x. At "half", that NaN shows an overflow."""
    if x.storage.is_traced:
        current.get().watched.append(x)


def _may_leave_float16(dtype: Dtype) -> bool:
    return dtype.kind == "f" or dtype.itemsize > 2


def _largest(x: Tensor) -> Tensor:
    magnitudes = apply("check", Elementwise(steps_of(call("abs", "a")), dtype=FLOAT32), {"a": x})
    return _over_all("max", magnitudes, FLOAT32)


def _over_all(kind: str, x: Tensor, dtype: Dtype, op: type[Reduce] = Reduce) -> Tensor:
    """One of `Reduce`'s kinds, with one axis and one element."""
    return apply("check", op(kind, tuple(range(x.ndim)), dtype=dtype), {"x": x}).reshape(1)


def _extremes(x: Tensor) -> list[Tensor]:
    return [_over_all("min", x, INT64), _over_all("max", x, INT64)]


def _joined(parts: list[Tensor]) -> Tensor:
    return apply("check", Concat(0), {f"x{at}": part for at, part in enumerate(parts)})
