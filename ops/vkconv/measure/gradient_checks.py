"""The gradients of the convolutions in `checks`, for `vkconv check` and for the tests."""

import contextlib
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkconv
from vkconv import reference
from vkconv.kernels.conv.select import ALGORITHMS, InapplicableError
from vkconv.measure import checks
from vkconv.measure.checks import Check, Verdict

OPERANDS = ("input", "weight")
_GEOMETRY = ("stride", "padding", "dilation", "groups", "channels_last")


class Gradients:
    """A check's convolution, with zero padding and no epilogue, and a gradient of its result."""

    def __init__(self, check: Check) -> None:
        arrays, y = check.operands()
        self.x, self.w = arrays["x"], arrays["weight"]
        self.dy: NDArray[Any] = (
            np.random.default_rng(1).standard_normal(y.shape).astype(check.dtype)
        )
        self.options = {name: check.options[name] for name in _GEOMETRY if name in check.options}
        self.options["transposed"] = check.transposed
        both = reference.gradients(self.x, self.w, self.dy, **self.options)
        self.expected = dict(zip(OPERANDS, both, strict=True))

    def run(self, of: str, device: vkconv.Device | None = None, **more: Any) -> vkconv.Tensor:
        op = getattr(vkconv.grad, f"conv{self.w.ndim - 2}d_{of}")
        given = (self.x.shape, self.w) if of == "input" else (self.x, self.w.shape)
        result: vkconv.Tensor = op(
            *given, vkconv.asarray(self.dy, device=device), **self.options, **more
        )
        return result


def verdicts(device: vkconv.Device, check: Check, of: str) -> dict[str, Verdict]:
    """Those of the algorithms that apply to the problem on this device."""
    gradients, found = Gradients(check), {}
    results = []  # They are kept, so that no algorithm finds another's result in its memory.

    def measure(algorithm: str) -> tuple[float, float]:
        results.append(gradients.run(of, device, algorithm=algorithm))
        return reference.error(results[-1], gradients.expected[of]), check.tolerance

    for algorithm in ALGORITHMS:
        with contextlib.suppress(InapplicableError):
            found[algorithm] = checks.judge(functools.partial(measure, algorithm))
    return found
