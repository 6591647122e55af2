"""The benchmark suites."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

CPU_FLOPS = 1.5e9
"""The most FLOPs of a network's layer that is timed on a CPU driver."""


@dataclass(frozen=True)
class Case:
    """A conv2d. x is NCHW and w is KCRS."""

    name: str = field(compare=False)
    x: tuple[int, ...]
    w: tuple[int, ...]
    stride: int = 1
    padding: int = 0
    groups: int = 1

    @property
    def options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "groups": self.groups}

    @property
    def y(self) -> tuple[int, ...]:
        (n, _, h, w), (k, _, r, s) = self.x, self.w
        p, q = (
            (size + 2 * self.padding - taps) // self.stride + 1 for size, taps in ((h, r), (w, s))
        )
        return n, k, p, q

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.y) * math.prod(self.w[1:])


def _layer(
    net: str, size: int, c: int, k: int, taps: int, stride: int = 1, n: int = 1, groups: int = 1
) -> Case:
    name = f"{net} {c}>{k} {taps}x{taps}"
    if groups > 1:
        name += "dw" if groups == c else f" g{groups}"
    if stride > 1:
        name += f"/{stride}"
    name += f" @{size}"
    return Case(name, (n, c, size, size), (k, c // groups, taps, taps), stride, taps // 2, groups)


def _resnet50(n: int) -> Iterator[Case]:
    net, size, c = f"resnet50 n{n}", 56, 64
    yield _layer(net, 224, 3, 64, 7, 2, n)
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        yield _layer(net, size, c, width, 1, 1, n)
        yield _layer(net, size, width, width, 3, stride, n)
        yield _layer(net, size, c, 4 * width, 1, stride, n)
        size, c = size // stride, 4 * width
        yield _layer(net, size, width, c, 1, 1, n)
        yield _layer(net, size, c, width, 1, 1, n)
        yield _layer(net, size, width, width, 3, 1, n)


MOBILENET_V2 = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
"""Each stage's expansion, output channels, blocks and first stride."""


def _mobilenet_v2() -> Iterator[Case]:
    net, size, c = "mobilenetv2", 112, 32
    yield _layer(net, 224, 3, 32, 3, 2)
    for expansion, k, repeats, first_stride in MOBILENET_V2:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = c * expansion
            if expansion > 1:
                yield _layer(net, size, c, wide, 1)
            yield _layer(net, size, wide, wide, 3, stride, groups=wide)
            size, c = size // stride, k
            yield _layer(net, size, wide, k, 1)
    yield _layer(net, size, c, 1280, 1)


def _yolo() -> Iterator[Case]:
    """The backbone of YOLOv8n."""
    yield _layer("yolo", 640, 3, 16, 3, 2)
    for size, k, bottlenecks in ((160, 32, 1), (80, 64, 2), (40, 128, 2), (20, 256, 1)):
        yield _layer("yolo", 2 * size, k // 2, k, 3, 2)
        yield _layer("yolo", size, k, k, 1)
        yield _layer("yolo", size, k // 2, k // 2, 3)
        yield _layer("yolo", size, (2 + bottlenecks) * k // 2, k, 1)


def _ends() -> Iterator[Case]:
    """Layers that fit a matrix product badly: thin ones, small groups and large filters."""
    for c, k in ((3, 64), (64, 3), (64, 12), (64, 48)):
        yield _layer("upscaler", 256, c, k, 3)
    for size, c in ((56, 128), (28, 256), (14, 512)):
        yield _layer("resnext", size, c, c, 3, groups=32)
    for size, c, taps in ((56, 128, 31), (28, 256, 29), (14, 512, 27), (7, 1024, 13)):
        yield _layer("replknet", size, c, c, taps, groups=c)
    yield _layer("convnext", 56, 96, 96, 7, groups=96)
    yield _layer("blur", 512, 3, 3, 31, groups=3)
    yield _layer("blur", 256, 1, 1, 101)
    yield Case("sound 4097 taps", (1, 1, 1, 164096), (1, 1, 1, 4097))
    yield Case("vit 197 rows", (1, 768, 1, 197), (768, 768, 1, 1))


def _nets() -> Iterator[Case]:
    yield from _resnet50(1)
    yield from _resnet50(32)
    yield from _mobilenet_v2()
    yield from _yolo()
    for c, k in ((64, 32), (96, 32), (128, 32), (160, 32), (192, 64)):
        yield _layer("esrgan", 64, c, k, 3)
    for size, c, k in (
        (64, 4, 512),
        (64, 512, 512),
        (128, 512, 512),
        (256, 512, 256),
        (256, 256, 256),
        (512, 256, 128),
        (512, 128, 128),
        (512, 128, 3),
    ):
        yield _layer("vae", size, c, k, 3)
    yield from _ends()


# The shapes that ggml publishes figures for: image side, filter side, K, C, N.
_GGML = (
    (19, 4, 4096, 256, 16),
    (19, 4, 128, 8, 16),
    (19, 4, 130, 8, 16),
    (19, 2, 4, 4, 16),
    (224, 3, 8, 3, 1),
    (224, 2, 8, 1, 1),
    (224, 2, 8, 1, 8),
    (58, 3, 64, 32, 1),
    (58, 3, 64, 32, 8),
    (16, 3, 512, 128, 8),
    (1536, 3, 64, 32, 1),
)

SUITES: dict[str, list[Case]] = {
    "core": [
        Case("k128", (16, 8, 19, 19), (128, 8, 4, 4)),
        Case("k130", (16, 8, 19, 19), (130, 8, 4, 4)),
        Case("first", (1, 3, 224, 224), (8, 3, 3, 3)),
        Case("mid", (1, 32, 58, 58), (64, 32, 3, 3)),
        Case("deep", (1, 128, 16, 16), (512, 128, 3, 3)),
        Case("res3x3", (1, 64, 56, 56), (64, 64, 3, 3), 1, 1),
        Case("res1x1", (1, 128, 28, 28), (512, 128, 1, 1)),
        Case("stem", (1, 3, 224, 224), (64, 3, 7, 7), 2, 3),
    ],
    "ggml": [
        Case("large" if k == 4096 else f"n{n} {c}>{k} {r}x{r} @{h}", (n, c, h, h), (k, c, r, r))
        for h, r, k, c, n in _GGML
    ],
    "nets": list(dict.fromkeys(_nets())),
}


def cases(suite: str, on_cpu: bool) -> list[Case]:
    small_only = on_cpu and suite == "nets"
    return [case for case in SUITES[suite] if not small_only or case.flops <= CPU_FLOPS]
