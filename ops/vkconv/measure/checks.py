"""Small convolutions that each cross a boundary, for `vkconv check` and for the tests."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkconv
from vkconv import reference
from vkconv.kernels.conv.select import ALGORITHMS, MIXING, InapplicableError
from vkconv.reference import bounds


@dataclass(frozen=True)
class Check:
    """x is given with channels first, whatever `channels_last` says."""

    name: str
    x: tuple[int, ...]
    w: tuple[int, ...]
    options: dict[str, Any] = field(default_factory=dict)
    transposed: bool = False
    fused: bool = False
    """Whether it has a bias and a residual."""
    dtype: str = "float32"
    by_fft: bool = False
    """Whether the FFT is checked too. It takes several pipelines for each size of a filter."""

    def algorithms(self, listed: Iterable[str]) -> list[str]:
        return [each for each in listed if each != "fft" or self.by_fft]

    def operands(self, seed: int = 0) -> tuple[dict[str, NDArray[Any]], NDArray[np.float64]]:
        """Normally distributed arguments by name, and the result that they should give."""
        generator, last = np.random.default_rng(seed), self.options.get("channels_last")
        x = generator.standard_normal(self.x).astype(self.dtype)
        arrays: dict[str, Any] = {
            "x": np.moveaxis(x, 1, -1) if last else x,
            "weight": generator.standard_normal(self.w).astype(self.dtype),
        }
        settings: dict[str, Any] = self.options | {"transposed": self.transposed}
        if self.fused:
            shape = reference.conv(**arrays, **settings).shape
            channels = shape[-1:] if last else shape[1:2]
            arrays["bias"] = generator.standard_normal(channels).astype(self.dtype)
            arrays["residual"] = generator.standard_normal(shape).astype(self.dtype)
        return arrays, reference.conv(**arrays, **settings)

    def expected(self, arrays: dict[str, Any]) -> bounds.Expected:
        options: dict[str, Any] = self.options | {"transposed": self.transposed}
        return bounds.conv(**arrays, **options, dtype=self.dtype)

    def error(self, algorithm: str = "auto", device: vkconv.Device | None = None) -> float:
        """The distance from float64 on normally distributed operands. For a direct kernel it is ∞
        if an element is out of its bounds, on those operands or with an `uneven` x.
        """
        arrays, exact = self.operands()

        def result(arrays: dict[str, Any]) -> vkconv.Tensor:
            # An output that is never written must not show an earlier call's value.
            out = vkconv.asarray(np.full(exact.shape, np.nan, self.dtype), device=device)
            return self.run(arrays, algorithm=algorithm, out=out)

        if algorithm in MIXING:
            return reference.error(result(arrays), exact)
        hard = arrays | {"x": uneven(arrays["x"], self.options.get("channels_last", False))}
        if self.expected(hard).excess(result(hard)) > 1:
            return math.inf
        return self.expected(arrays).error(result(arrays))

    def run(self, arrays: dict[str, Any], **more: Any) -> vkconv.Tensor:
        kind = "conv_transpose" if self.transposed else "conv"
        op = getattr(vkconv, f"{kind}{len(self.w) - 2}d")
        result: vkconv.Tensor = op(**arrays, **self.options, **more)
        return result

    @property
    def tolerance(self) -> float:
        return reference.tolerance(self.dtype)


def uneven(image: NDArray[Any], channels_last: bool) -> NDArray[Any]:
    """The image with a third of its pixels zero, and a few very large.

    A kernel that lets a pixel into a window that does not hold it, even as a rounding error, then
    leaves its bounds.
    """
    planar = np.moveaxis(image, -1, 1) if channels_last else image
    large = 2.0 ** (5 if image.dtype == np.float16 else 40)
    factors = np.random.default_rng(2).choice([1, large], planar[:, :1].shape, p=[0.96, 0.04])
    factors[..., : planar.shape[-1] // 3] = 0
    scaled: NDArray[Any] = (planar * factors).astype(image.dtype)
    return np.moveaxis(scaled, 1, -1) if channels_last else scaled


_LAST = {"channels_last": True}

CHECKS = (
    Check("sizes just past a tile", (1, 17, 9, 9), (33, 17, 3, 3)),
    Check(
        "several tiles, fused",
        (2, 16, 12, 12),
        (72, 16, 3, 3),
        {"padding": 1, "activation": "silu"},
        fused=True,
    ),
    Check("one value", (1, 1, 1, 1), (1, 1, 1, 1)),
    Check("1x1 in vectors", (2, 24, 6, 8), (20, 24, 1, 1), {"activation": "relu"}, fused=True),
    Check("1x1 out of line", (3, 7, 5, 5), (10, 7, 1, 1)),
    Check("first layer", (1, 3, 21, 23), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    Check("last layer", (1, 20, 8, 19), (3, 20, 3, 3), {"padding": "same"}),
    Check(
        "all axes differ",
        (2, 5, 11, 14),
        (6, 5, 2, 3),
        {"stride": (2, 3), "dilation": (3, 2), "padding": ((0, 2), (3, 1))},
    ),
    Check("padding wider than x", (1, 1, 1, 1), (2, 1, 3, 3), {"padding": 3, "stride": 2}),
    Check("wide filter", (1, 2, 4, 41), (5, 2, 2, 34), {"padding": (1, 5)}),
    Check("large filter", (1, 1, 40, 24), (1, 1, 37, 37), {"padding": 18}),
    Check("groups", (2, 4, 5, 5), (6, 2, 3, 3), {"groups": 2}, fused=True, by_fft=True),
    Check(
        "depthwise, multiplied",
        (2, 5, 9, 17),
        (10, 1, 3, 3),
        {"groups": 5, "padding": 1, "stride": 2},
        fused=True,
    ),
    Check("NHWC in vectors", (2, 16, 7, 9), (24, 16, 3, 3), {"padding": 1, **_LAST}, fused=True),
    Check("NHWC out of line", (1, 6, 5, 6), (9, 2, 3, 2), {"groups": 3, "stride": (1, 2), **_LAST}),
    Check("NHWC depthwise", (1, 16, 6, 9), (16, 1, 3, 3), {"groups": 16, "padding": 1, **_LAST}),
    Check("NHWC last layer", (2, 40, 5, 11), (3, 40, 3, 3), {"padding": 1, **_LAST}, fused=True),
    Check("NHWC groups of 4", (1, 20, 6, 9), (20, 4, 3, 3), {"groups": 5, "padding": 1, **_LAST}),
    Check("reflect", (1, 4, 6, 7), (5, 4, 3, 3), {"padding": (5, 2), "padding_mode": "reflect"}),
    Check(
        "symmetric", (1, 4, 6, 7), (5, 4, 3, 3), {"padding": (6, 2), "padding_mode": "symmetric"}
    ),
    Check(
        "full, reflected wider than x",
        (1, 2, 3, 9),
        (3, 2, 5, 3),
        {"padding": "full", "dilation": 2, "padding_mode": "reflect"},
    ),
    Check(
        "replicate in 1D",
        (2, 3, 20),
        (4, 3, 5),
        {"padding": 7, "dilation": 2, "padding_mode": "replicate"},
        by_fft=True,
    ),
    Check(
        "circular in 3D",
        (1, 2, 3, 4, 5),
        (3, 2, 2, 3, 2),
        {"padding": (3, 1, 2), "padding_mode": "circular"},
    ),
    Check("3D", (2, 3, 5, 4, 6), (9, 3, 3, 2, 3), {"padding": 1, "stride": (2, 1, 1)}),
    Check(
        "transposed",
        (2, 6, 4, 5),
        (6, 5, 4, 4),
        {"stride": 2, "padding": 1, "groups": 2},
        transposed=True,
        fused=True,
    ),
    Check(
        "transposed with gaps",
        (1, 3, 7),
        (3, 4, 2),
        {"stride": 4, "dilation": 2, "output_padding": 3},
        transposed=True,
        fused=True,
    ),
    Check("float16", (1, 17, 9, 9), (33, 17, 3, 3), {"padding": 1}, fused=True, dtype="float16"),
    Check(
        "float16 NHWC",
        (2, 16, 6, 6),
        (40, 16, 3, 3),
        {"padding": 1, **_LAST},
        fused=True,
        dtype="float16",
        by_fft=True,
    ),
    Check("float16 1x1", (1, 40, 4, 12), (16, 40, 1, 1), dtype="float16"),
    Check("float16 depthwise", (1, 3, 7, 7), (3, 1, 3, 3), {"groups": 3}, dtype="float16"),
)


class Verdict(NamedTuple):
    passed: bool
    finding: float | str
    """The distance from the float64 reference, or why there is no result."""

    def __str__(self) -> str:
        text = self.finding if isinstance(self.finding, str) else f"{self.finding:.1e}"
        return text if self.passed else f"{text} FAILED"


def judge(measure: Callable[[], tuple[float, float]]) -> Verdict:
    """`measure` gives an error and its tolerance. Only a lost device ends the checks."""
    try:
        error, tolerance = measure()
    except (InapplicableError, vkconv.DeviceLostError):
        raise
    except vkconv.Error as fault:
        return Verdict(False, str(fault))
    return Verdict(error <= tolerance, "out of bounds" if error == math.inf else error)


def verdicts(device: vkconv.Device, check: Check) -> dict[str, Verdict]:
    """The verdict of each algorithm that applies to the problem on this device."""

    def measure(algorithm: str) -> tuple[float, float]:
        return check.error(algorithm, device), check.tolerance

    found = {}
    for algorithm in check.algorithms(ALGORITHMS):
        with contextlib.suppress(InapplicableError):
            found[algorithm] = judge(functools.partial(measure, algorithm))
    return found
