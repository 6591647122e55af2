"""`Resize`, and `Upsample` before it."""

from collections.abc import Sequence

from vkconv.core import parsing
from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional.resample import changing, outputs_by_scales, outputs_by_sizes, resized
from vkconv.ir.rules import COORDINATES, ROUNDINGS, Resizing
from vkconv.onnx.operands import ints
from vkconv.onnx.registry import operator


@operator("Upsample", known=("scales",), choices={"mode": ("nearest", "linear", "bilinear")})
def upsample(X: Tensor, scales: Array | None, *, mode: str = "nearest") -> Tensor:
    rules = {}
    for axis, (outputs, scale) in outputs_by_scales(X.shape, tuple(range(X.ndim)), scales).items():
        rounding = None if mode != "nearest" else "ceil" if scale < 1 else "floor"
        rule = Resizing(X.shape[axis], outputs, scale, "asymmetric", rounding)
        rules[axis] = rule.filtered(-0.75, False, False) if mode == "cubic" else rule
    return resized(X, changing(rules))


@operator(
    "Resize",
    known=("roi", "scales", "sizes"),
    choices={
        "mode": ("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": COORDINATES,
        "nearest_mode": ROUNDINGS,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    },
)
def resize(
    X: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    opset: int,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    axes: Sequence[int] | None = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    if opset < 11:
        return upsample(X, roi, mode=mode)  # The second input was `scales` then.
    chosen = parsing.axes("Resize", "axes", axes, X.ndim)
    if sizes is not None and sizes.size:
        wanted = outputs_by_sizes(X.shape, chosen, ints(sizes), keep_aspect_ratio_policy)
    else:
        wanted = outputs_by_scales(X.shape, chosen, scales)
    coordinates, crops = coordinate_transformation_mode, dict.fromkeys(chosen, (0.0, 1.0))
    if coordinates == "tf_crop_and_resize" and roi is not None and roi.size:
        cropped = chosen if roi.size == 2 * len(chosen) else range(X.ndim)
        crops = dict(zip(cropped, map(tuple, roi.reshape(2, -1).T.tolist()), strict=True))
    rules, rounding = {}, nearest_mode if mode == "nearest" else None
    for axis, (outputs, scale) in wanted.items():
        rules[axis] = Resizing(X.shape[axis], outputs, scale, coordinates, rounding, crops[axis])
        if mode == "cubic" or (antialias and mode == "linear"):
            cubic = cubic_coeff_a if mode == "cubic" else None
            rules[axis] = rules[axis].filtered(cubic, bool(antialias), bool(exclude_outside))
    return resized(X, changing(rules), extrapolation_value)
