"""The layers whose instructions are counted, and the call that runs a layer."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import vkconv
from vkconv.functional.attention import Scoring, attended, gradients
from vkconv.measure.suites import SUITES, Case
from vkrt import Dispatch

_X = (32, 128, 56, 56)
_COUNTED = (
    Case("3x3", _X, (128, 128, 3, 3), 1, 1),
    Case("1x1", _X, (128, 128, 1, 1)),
    Case("3x3/2", _X, (128, 128, 3, 3), 2, 1),
)
CASES = {case.name: case for case in itertools.chain(_COUNTED, *SUITES.values())}
ONE_IMAGE = "resnet50 n1 128>128 3x3 @28"
"""A layer with the small tiles of batch 1, whose loop has the fewest products for what it loads."""
DTYPES, LAYOUTS = ("float32", "float16"), ("NHWC", "NCHW")
_TRAINED = (
    *("resnet50 n32 3>64 7x7/2 @224", "resnet50 n32 64>64 1x1 @56"),
    *("resnet50 n32 512>512 3x3 @7", "mobilenetv2 144>144 3x3dw @56"),
)
_MULTIPLYING = ("coopmat", "gemm", "dot", "register", "depthwise", "stencil", "thin", "attend")


class ConvCall(NamedTuple):
    case: str
    dtype: str
    layout: str
    algorithm: str = "auto"
    gradient: bool = False
    """Whether it is the gradient of the layer's weights."""

    def __str__(self) -> str:
        return " ".join(self[:4]) + (" gradient" if self.gradient else "")

    def run(self, device: vkconv.Device) -> None:
        """Make the call as a user would, with packed weights."""
        case, last = CASES[self.case], self.layout == "NHWC"
        n, c, h, w = case.x
        zero = np.zeros((), self.dtype)
        of_x = np.uint8(0) if self.dtype == "int8" else zero
        x = vkconv.asarray(np.broadcast_to(of_x, (n, h, w, c) if last else case.x), device=device)
        options: dict[str, Any] = dict(case.options, channels_last=last, algorithm=self.algorithm)
        if self.dtype == "int8":  # Zero points as onnxruntime's quantizer gives them by default.
            options |= {"dtype": "int32", "zero_points": (3, None)}
        if not self.gradient:
            vkconv.conv2d(x, vkconv.pack(np.broadcast_to(zero, case.w)), **options)
            return
        n, k, p, q = case.y
        dy = np.broadcast_to(zero, (n, p, q, k) if last else case.y)
        vkconv.grad.conv2d_weight(x, case.w, dy, **options)


class AttentionCall(NamedTuple):
    width: int
    dtype: str
    queries: int = 2048
    masked: bool = False
    """Whether it has a bias and is causal."""
    gradient: bool = False

    def __str__(self) -> str:
        options = " masked" * self.masked + " gradient" * self.gradient
        return f"attention {self.queries}x{self.width} {self.dtype}{options}"

    def run(self, device: vkconv.Device) -> None:
        shapes = (16, self.queries, self.width), (16, 2048, self.width), (self.queries, 2048)
        zero = np.zeros((), self.dtype)
        q, k, bias = (vkconv.asarray(np.broadcast_to(zero, n), device=device) for n in shapes)
        scoring = Scoring(masks=[bias], lead=2048 - self.queries) if self.masked else Scoring()
        y, *totals = attended(q, k, k, scoring, keeps_totals=self.gradient)
        if self.gradient:
            gradients(y, q, k, k, y, totals[0], scoring)


class FusedCall(NamedTuple):
    """A layer that is large enough for a card's largest tiles, with a long chain."""

    chain: Literal["prologue", "epilogue"]
    dtype: str
    layout: str

    def __str__(self) -> str:
        return " ".join(self)

    def run(self, device: vkconv.Device) -> None:
        last, zero = self.layout == "NHWC", np.zeros((), self.dtype)
        shapes = [_X, _X, (32, 128, 1, 1), (1, 128, 1, 1), (32, 128, 1, 1)]
        shapes = [(n, h, w, c) if last else (n, c, h, w) for n, c, h, w in shapes]
        given = [vkconv.asarray(np.broadcast_to(zero, shape), device=device) for shape in shapes]
        w = vkconv.pack(np.broadcast_to(zero, (128, 128, 1, 1)))

        def layer(x: Any, residual: Any, gate: Any, shift: Any, mean: Any) -> Any:
            if self.chain == "prologue":
                return (
                    vkconv.conv2d(vkconv.relu((x - mean) * gate + shift), w, channels_last=last)
                    + residual
                )
            return (
                vkconv.gelu(vkconv.conv2d(x, w, channels_last=last) + shift) * gate + residual + x
            )

        vkconv.compile(layer)(*given)


class RequantizedCall(NamedTuple):
    """A large layer of bytes with all that a quantized model can give it."""

    layout: str

    def __str__(self) -> str:
        return f"requantized {self.layout}"

    def run(self, device: vkconv.Device) -> None:
        last, (n, c, h, w) = self.layout == "NHWC", _X
        x = vkconv.asarray(
            np.broadcast_to(np.uint8(0), (n, h, w, c) if last else _X), device=device
        )
        weight, bias = np.zeros((c, c, 3, 3), np.int8), np.ones(c, np.int32)
        zeros, scales = (3, np.arange(c, dtype=np.int8)), np.ones(c if last else (c, 1, 1), "f4")

        def layer(x: Any) -> Any:
            options: dict[str, Any] = {"padding": 1, "channels_last": last, "zero_points": zeros}
            sums = vkconv.conv2d(x, weight, bias, dtype="int32", **options)
            y = sums.astype("float32") * (scales / 3) + (x.astype("float32") - 3) * 0.7
            return vkconv.clip(vkconv.round(y) + 5, 0, 255).astype("uint8")

        vkconv.compile(layer)(x)


Layer: TypeAlias = ConvCall | AttentionCall


def counted(info: vkconv.DeviceInfo) -> list[Layer]:
    """The layers whose main loops are counted on this card."""
    half = itertools.product(("coopmat" if info.matrix_shapes else "gemm", "auto"), LAYOUTS)
    return [
        *(ConvCall("3x3", "float32", layout, "gemm") for layout in LAYOUTS),
        *(
            ConvCall(case.name, "float16", layout, name)
            for name, layout in half
            for case in _COUNTED
        ),
        *(ConvCall(case.name, "int8", "NHWC") for case in (*_COUNTED, CASES[ONE_IMAGE])),
        *(ConvCall("3x3", *form, gradient=True) for form in itertools.product(DTYPES, LAYOUTS)),
        *([AttentionCall(64, "float16")] if info.matrix_shapes else []),
    ]


def nets() -> list[ConvCall]:
    names = [case.name for case in SUITES["nets"]]
    found = [ConvCall(*fields) for fields in itertools.product(names, DTYPES, LAYOUTS)]
    return found + [each._replace(gradient=True) for each in found if each.case in _TRAINED]


def in_bytes() -> list[ConvCall]:
    """A third of the layers of the networks that are most often quantized."""
    names = [name for name in CASES if name.startswith(("resnet50 n1 ", "mobilenetv2"))]
    planar = [ConvCall(case.name, "int8", "NCHW") for case in _COUNTED]
    return planar + [ConvCall(name, "int8", "NHWC") for name in names[::3]]


def winograd() -> list[ConvCall]:
    """The layers on Winograd, which `auto` takes only at a lower precision."""
    return [ConvCall("3x3", *form, "winograd") for form in itertools.product(DTYPES, LAYOUTS)]


def attentions() -> list[AttentionCall]:
    """Large problems, which get larger tiles than those of `vkconv check`."""
    return [
        call
        for dtype in DTYPES
        for call in (
            *(AttentionCall(width, dtype) for width in (40, 80, 512)),
            AttentionCall(64, dtype, masked=True, gradient=True),
            AttentionCall(128, dtype, queries=1, masked=True),
        )
    ]


def fused() -> list[FusedCall]:
    forms = itertools.product(DTYPES, LAYOUTS)
    return [FusedCall(chain, *form) for form in forms for chain in ("prologue", "epilogue")]


def multiplying(dispatches: Iterable[Dispatch]) -> list[Dispatch]:
    """The dispatches that multiply, without those that pack, transform or add up."""
    kernels = ((d, d.shader.stem.removeprefix("gradient_").split("-")[0]) for d in dispatches)
    return [dispatch for dispatch, kernel in kernels if kernel in _MULTIPLYING]
