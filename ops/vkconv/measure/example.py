"""A small graph that runs on a device, and in float64."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkconv
from vkconv import reference
from vkconv.core.dtypes import Shape
from vkconv.reference import bounds
from vkconv.reference import ops as reference_ops


@dataclass(frozen=True)
class Example:
    name: str
    definition: Callable[..., Any]
    """A function that takes a module of ops, and then the arguments and the constants."""
    arguments: tuple[Shape, ...]
    constants: tuple[Shape, ...] = ()
    is_product: bool = False
    """Whether it sums over its first argument's last axis, so that each element has a bound."""
    dispatches: int = 1
    """For a fusion, how many are left of it."""
    needs_gpu: bool = False
    """Whether a CPU driver does better without the fusion."""

    def arrays(self, dtype: str) -> list[NDArray[Any]]:
        normal = np.random.default_rng(0).standard_normal
        return [np.asarray(normal(shape), dtype) for shape in self.arguments + self.constants]

    def on(self, device: vkconv.Device, dtype: str, fused: bool) -> Callable[[], Any]:
        """Returns a function that runs the example, compiled."""
        twin = device.with_feature("fusion", fused)
        arrays, count = self.arrays(dtype), len(self.arguments)
        arguments = [vkconv.asarray(array, device=twin) for array in arrays[:count]]
        constants = [vkconv.pack(array) for array in arrays[count:]]
        compiled = vkconv.compile(lambda *given: self.definition(vkconv, *given, *constants))
        return lambda: compiled(*arguments)

    def error(self, result: Any, dtype: str) -> float:
        """The result's distance from the float64 reference."""
        arrays = [array.astype(float) for array in self.arrays(dtype)]
        exact = self.definition(reference_ops, *arrays)
        if self.is_product:
            magnitudes = self.definition(reference_ops, *map(abs, arrays))
            return bounds.of_sums(exact, magnitudes, arrays[0].shape[-1], dtype).error(result)
        pairs = zip(result, exact, strict=True) if isinstance(exact, tuple) else [(result, exact)]
        return max(reference.error(*pair) for pair in pairs)
