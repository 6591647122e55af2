"""What each run of a plan has to pass, as plain data. `guards.py` gathers it in a trace."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor

FLOAT16_MAX = 65504.0
FLOAT16_LEAST = 2.0**-12  # If the largest element is smaller, the typical one is subnormal.


@dataclass(frozen=True)
class Guard:
    least: int
    most: int
    error: type[Exception]
    message: str
    """It may name {least}, {most} and the {value} that is out of range."""
    subject: str = ""
    """What a front end calls the node. It starts the message."""

    def check(self, values: Array) -> None:
        for value in (values.min(), values.max()) if values.size else ():
            if not self.least <= int(value) <= self.most:
                text = self.message.format(least=self.least, most=self.most, value=value)
                raise self.error(f"{self.subject}: {text}" if self.subject else text)


class Checks(NamedTuple):
    """What each call of a plan has to pass.

    The plan computes up to three tensors for it, in this order: extremes, ranges and peaks.
    """

    of_arguments: Sequence[tuple[int, Guard]]
    """The host checks these by itself, each on the argument at that place."""
    of_extremes: Sequence[Guard]
    of_ranges: Sequence[int]
    """At "half", the places of the arguments whose largest magnitude the plan finds."""
    has_peaks: bool
    """A peak is a watched value's sum or maximum. It is NaN if float16 has overflowed."""

    def before(self, arguments: Sequence[Tensor]) -> None:
        for at, guard in self.of_arguments:
            values = arguments[at].host
            assert values is not None, "the signature says that it is on the host"
            guard.check(values)

    def read(self, values: Sequence[Tensor], arguments: int) -> "Findings":
        """Wait for what the plan has computed, in a call with so many arguments."""
        arrays, magnitudes = (value.numpy() for value in values), [1.0] * arguments
        extremes = next(arrays).reshape(-1, 2) if self.of_extremes else ()
        for at, largest in zip(self.of_ranges, next(arrays) if self.of_ranges else (), strict=True):
            magnitudes[at] = magnitude_of(largest)
        overflowed = self.has_peaks and not np.isfinite(next(arrays)).all()
        return Findings([*zip(self.of_extremes, extremes, strict=True)], (*magnitudes,), overflowed)


class Findings(NamedTuple):
    extremes: list[tuple[Guard, Array]]
    magnitudes: tuple[float, ...]
    overflowed: bool


class Rounding(NamedTuple):
    """What "half" has to know of a call."""

    magnitudes: tuple[float, ...]
    """The magnitude of each argument, from `magnitude_of`."""
    probing: bool = False
    """Whether to leave all in float32, and report the peak of each value that would be rounded."""


def guessed_rounding(arguments: Sequence[Tensor], latest: tuple[float, ...]) -> Rounding:
    """It picks the plan, and the plan finds the true magnitudes.

    They are taken to be the latest call's. With no such call, those on the host are looked at.
    """
    if len(latest) == len(arguments):
        return Rounding(latest)
    return Rounding(tuple([1.0 if (a := x.host) is None else magnitude_of(a) for x in arguments]))


def magnitude_of(array: Any) -> float:
    """1 if the values suit float16, or else the next power of 16 above the largest."""
    peak = peak_of(array)
    if fits_float16(peak):
        return 1.0
    return 16.0 ** math.ceil(math.log(peak, 16)) if math.isfinite(peak) else math.inf


def peak_of(array: Any) -> float:
    peak = max(float(np.max(array, initial=0)), -float(np.min(array, initial=0)))
    return math.inf if math.isnan(peak) else peak


def fits_float16(peak: float) -> bool:
    return peak == 0 or FLOAT16_LEAST <= peak <= FLOAT16_MAX


def warn_of_overflow(nodes: Sequence[str], peaks: Sequence[Tensor]) -> None:
    for node, peak in zip(nodes, peaks, strict=True):
        if FLOAT16_MAX < (largest := float(peak)) < math.inf:
            warnings.warn(
                f"the node {node!r} reaches {largest:.3g}, which overflows float16. This run was "
                'repeated in float32. Use precision="full" or "fast" for this model',
                RuntimeWarning,
                stacklevel=5,
            )
            return
