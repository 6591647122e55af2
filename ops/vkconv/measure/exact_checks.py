"""Small convolutions of bytes, whose sums must be exact, for `vkconv check` and for the tests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkconv
from vkconv import reference
from vkconv.measure.checks import Check


@dataclass(frozen=True)
class ExactCheck(Check):
    """If it is `fused`, it has a bias."""

    dtype: str = "uint8"
    w_dtype: str = "int8"
    zero_points: tuple[int | None, Any] = (None, None)

    def error(self, algorithm: str = "auto", device: vkconv.Device | None = None) -> float:
        """The largest difference, on random operands and on those at the ends of their types."""
        settings: dict[str, Any] = self.options | {"transposed": self.transposed}
        differences = []
        for arrays in (self._drawn(at_ends=False), self._drawn(at_ends=True)):
            exact = reference.exact_conv(**arrays, **settings, zero_points=self.zero_points)
            # An output that is never written must not show an earlier call's value.
            out = vkconv.asarray(~exact, device=device)
            summing = {"dtype": "int32", "zero_points": self.zero_points}
            result = self.run(arrays, algorithm=algorithm, out=out, **summing).numpy()
            differences.append(np.abs(result.astype(np.int64) - exact).max(initial=0))
        return float(max(differences))

    @property
    def tolerance(self) -> float:
        return 0

    def _drawn(self, at_ends: bool) -> dict[str, NDArray[Any]]:
        generator = np.random.default_rng(0)

        def draw(shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            if not at_ends:
                return generator.integers(low, high + 1, shape).astype(dtype)
            # Most are the end that is farther from 0, so that the sums grow as fast as they can.
            ends = generator.choice([low or high, high if low else 0], shape, p=[0.9, 0.1])
            return ends.astype(dtype)

        x = draw(self.x, self.dtype)
        x = np.moveaxis(x, 1, -1) if self.options.get("channels_last") else x
        arrays = {"x": x, "weight": draw(self.w, self.w_dtype)}
        if self.fused:
            channels = self.w[1] * self.options.get("groups", 1) if self.transposed else self.w[0]
            arrays["bias"] = generator.integers(-(1 << 30), 1 << 30, channels).astype(np.int32)
        return arrays


_LAST = {"channels_last": True}

CHECKS = (
    ExactCheck(
        "bytes, NHWC in vectors",
        (2, 64, 5, 7),
        (24, 64, 3, 3),
        {"padding": 1, **_LAST},
        fused=True,
        zero_points=(131, None),
    ),
    ExactCheck(
        "bytes, unsigned weights, just past a tile",
        (1, 17, 9, 9),
        (33, 17, 3, 3),
        {"padding": 1},
        dtype="int8",
        w_dtype="uint8",
        zero_points=(-128, np.arange(255, 0, -7)[:33].astype(np.uint8)),
    ),
    ExactCheck("bytes, signed 1x1", (2, 48, 3, 6), (20, 48, 1, 1), _LAST, dtype="int8"),
    ExactCheck(
        "bytes, first layer",
        (1, 3, 13, 15),
        (16, 3, 7, 7),
        {"stride": 2, "padding": 3, **_LAST},
        w_dtype="uint8",
    ),
    ExactCheck(
        "bytes, groups, reflected",
        (1, 18, 5, 6),
        (21, 6, 3, 2),
        {"groups": 3, "padding": 1, "padding_mode": "reflect", **_LAST},
        fused=True,
        zero_points=(255, np.arange(-128, 128, 12)[:21].astype(np.int8)),
    ),
    ExactCheck(
        "bytes, NHWC depthwise",
        (1, 16, 6, 9),
        (16, 1, 3, 3),
        {"groups": 16, "padding": 1, **_LAST},
        fused=True,
        zero_points=(7, -3),
    ),
    ExactCheck(
        "bytes, transposed",
        (1, 24, 4, 5),
        (24, 8, 3, 2),
        {"stride": 2, "padding": (1, 0), **_LAST},
        transposed=True,
        fused=True,
        zero_points=(200, 127),
    ),
    ExactCheck(
        "bytes, sums beyond float32",
        (1, 1024, 2, 3),
        (8, 1024, 1, 1),
        _LAST,
        w_dtype="uint8",
        zero_points=(1, 2),
    ),
)
