"""What a front end's stage has to check of the values that it meets, which a shader cannot report.

An index out of range reads element 0 on the device. The least and the greatest index are further
results of the stage, so the host can raise the error before anyone sees a wrong value.
"""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkconv.compiler.apply import tracer
from vkconv.compiler.compiled import Compiled, Settings
from vkconv.compiler.passes.precision import FLOAT16_MAX, Rounding, magnitude_of
from vkconv.compiler.trace import Trace, Traced
from vkconv.core.dtypes import FLOAT32, INT64
from vkconv.core.tensor import Tensor, held_on_host
from vkconv.core.weights import Operand
from vkconv.functional.reduce import reduced
from vkconv.functional.shape import concat


@dataclass(frozen=True)
class _Bounds:
    node: str
    what: str
    least: int
    most: int
    error: type[Exception]

    def check(self, values: NDArray[Any]) -> None:
        for value in (values.min(), values.max()) if values.size else ():
            if not self.least <= int(value) <= self.most:
                wanted = f"from {self.least} to {self.most}"
                raise self.error(f"{self.node}: {self.what} must be {wanted}, got {value}")


class Report(NamedTuple):
    """A part of a stage's results."""

    bounds: list[_Bounds]
    extremes: Tensor | None
    peaks: Tensor | None

    def overflowed(self) -> bool:
        return self.peaks is not None and not np.isfinite(self.peaks.numpy()).all()

    def check(self) -> None:
        if self.extremes is not None:
            for bounds, pair in zip(self.bounds, self.extremes.numpy().reshape(-1, 2), strict=True):
                bounds.check(pair)


class Guards:
    """Of the nodes that are being traced."""

    def __init__(self, error: type[Exception], watches_floats: bool = False) -> None:
        """`error` is what a value out of bounds raises."""
        self.node, self._watches_floats, self._error = "", watches_floats, error
        self._bounds: list[_Bounds] = []
        self._extremes: list[Tensor] = []
        self._peaks: list[Tensor] = []

    def bound(self, values: Any, what: str, least: int, most: int) -> None:
        bounds = _Bounds(self.node, what, least, most, self._error)
        if not isinstance(values, Traced):
            bounds.check(np.asarray(values))
        elif not values.trace.check_integers(values, bounds.check):
            self._bounds.append(bounds)
            self._extremes += map(functools.partial(_over_all, values, INT64), ("min", "max"))

    def watch(self, value: Any, kind: str) -> None:
        """In float16 an overflow is a NaN. Look for one in the "sum" or the "max" of a value."""
        if self._watches_floats and isinstance(value, Traced) and value.dtype.kind == "f":
            self._peaks.append(_over_all(value, FLOAT32, kind))

    def report(self, results: Iterable[Any]) -> Report:
        """An overflow's NaN reaches the stage's results, or ends where floats give integers."""
        if self._watches_floats and isinstance(trace := tracer.get(), Trace):
            ends = [node for node in trace.graph.nodes() if node.y.dtype.kind != "f"]
            for value in dict.fromkeys(v for n in ends for v in n.inputs.values() if v.producer):
                self.watch(Traced(trace, value), "max")
        for result in results:
            self.watch(result, "sum")
        return Report(
            self._bounds, *(concat(p) if p else None for p in (self._extremes, self._peaks))
        )


current: ContextVar[Guards] = ContextVar("guards")


@contextlib.contextmanager
def active(guards: Guards) -> Iterator[Guards]:
    token = current.set(guards)
    try:
        yield guards
    finally:
        current.reset(token)


def check_indices(indices: Any, size: int) -> None:
    """They may count from the end."""
    current.get().bound(indices, "an index", -size, size - 1)


def for_arguments(settings: Settings, arguments: Iterable[Operand]) -> Settings:
    """At "half", a plan depends on whether each argument's values suit float16."""
    if settings.precision != "half":
        return settings
    return settings._replace(rounding=Rounding(tuple([magnitude_of(_peak(x)) for x in arguments])))


def checked(
    returned: tuple[Any, Report], stage: Compiled, settings: Settings, args: Any, kwargs: Any
) -> Any:
    """The results of a stage that has run. If float16 overflowed, it runs again in float32."""
    results, report = returned
    if settings.rounding and report.overflowed():
        probing = settings._replace(rounding=settings.rounding._replace(probing=True))
        (results, report), peaks = stage.run(probing, args, kwargs)
        _warn_of_overflow(peaks)
    report.check()
    return results


def _peak(x: Any) -> Any:
    """Integers on a device are taken to suit float16. If they overflow, the stage is run again."""
    if (array := held_on_host(x)) is not None:
        return array
    if x.dtype.kind != "f" or 0 in x.shape:
        return 1.0
    return float(reduced("max", abs(x), "max", tuple(range(x.ndim)), False))


def _warn_of_overflow(peaks: list[tuple[str, Tensor]]) -> None:
    for node, peak in peaks:
        if FLOAT16_MAX < (largest := float(peak)) < math.inf:
            warnings.warn(
                f"the node {node!r} reaches {largest:.3g}, which overflows float16. This run was "
                'repeated in float32. Use precision="full" or "fast" for this model',
                RuntimeWarning,
                stacklevel=7,
            )
            return


def _over_all(x: Tensor, dtype: Any, kind: str) -> Tensor:
    return reduced("check", x, kind, tuple(range(x.ndim)), True, dtype).reshape(1)
