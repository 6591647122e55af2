"""The gradients of the convolutions in `checks`, for `vkconv check` and for the tests."""

import contextlib
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkconv
from vkconv import reference
from vkconv.kernels.conv.select import ALGORITHMS, MIXING, InapplicableError
from vkconv.measure import checks
from vkconv.measure.checks import Check, Verdict
from vkconv.reference import bounds

OPERANDS = ("input", "weight")
_GEOMETRY = ("stride", "padding", "dilation", "groups", "channels_last")


class Gradients:
    """A check's convolution, with zero padding and no epilogue, and a gradient of its result."""

    def __init__(self, check: Check, uneven: bool = False) -> None:
        arrays, y = check.operands()
        self.x, self.w = arrays["x"], arrays["weight"]
        self.dy: NDArray[Any] = (
            np.random.default_rng(1).standard_normal(y.shape).astype(check.dtype)
        )
        if uneven:
            self.dy = checks.uneven(self.dy, check.options.get("channels_last", False))
        self.options = {name: check.options[name] for name in _GEOMETRY if name in check.options}
        self.options["transposed"] = check.transposed
        both = bounds.gradients(self.x, self.w, self.dy, dtype=check.dtype, **self.options)
        self.bounded = dict(zip(OPERANDS, both, strict=True))
        self.expected = {of: each.values for of, each in self.bounded.items()}

    def run(self, of: str, device: vkconv.Device | None = None, **more: Any) -> vkconv.Tensor:
        op = getattr(vkconv.grad, f"conv{self.w.ndim - 2}d_{of}")
        given = (self.x.shape, self.w) if of == "input" else (self.x, self.w.shape)
        result: vkconv.Tensor = op(
            *given, vkconv.asarray(self.dy, device=device), **self.options, **more
        )
        return result


def verdicts(device: vkconv.Device, check: Check, of: str) -> dict[str, Verdict]:
    """The verdict of each algorithm that applies on this device. See `Check.error`."""
    usual, hard, found = Gradients(check), Gradients(check, uneven=True), {}
    results = []  # They are kept, so that no algorithm finds another's result in its memory.

    def result(gradients: Gradients, algorithm: str) -> vkconv.Tensor:
        results.append(gradients.run(of, device, algorithm=algorithm))
        return results[-1]

    def measure(algorithm: str) -> tuple[float, float]:
        if algorithm in MIXING:
            return reference.error(result(usual, algorithm), usual.expected[of]), check.tolerance
        if hard.bounded[of].excess(result(hard, algorithm)) > 1:
            return math.inf, check.tolerance
        return usual.bounded[of].error(result(usual, algorithm)), check.tolerance

    for algorithm in check.algorithms(ALGORITHMS):
        with contextlib.suppress(InapplicableError):
            found[algorithm] = checks.judge(functools.partial(measure, algorithm))
    return found
