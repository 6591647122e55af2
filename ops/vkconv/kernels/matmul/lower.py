"""Matrix products as dispatches. All but the thin ones are 1×1 convolutions.

One factor is then the image, with a pixel for each row, and the other the filters. Each pair of a
batch is a group. Since (A · B)ᵀ = Bᵀ · Aᵀ either factor can be either, and the way that moves the
least memory is taken.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from vkconv.core.view import View
from vkconv.ir.conv import Conv
from vkconv.ir.matmul import Experts, Matmul
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.conv.lower import Choice, convolve, layout_of
from vkconv.kernels.matmul import matvec, operands

_PACKING_COST = 2  # The cost of packing an element, where copying one costs 1.


class _Product(NamedTuple):
    """x (..., M, C) times w (..., C, K). The outputs are y and the epilogue's operands."""

    x: View
    w: View
    outputs: dict[str, View]

    @property
    def groups(self) -> int:
        """The number of different filter matrices: 1 if all pairs of the batch share theirs."""
        return math.prod(self.w.shape[:-2]) if any(self.w.strides[:-2]) else 1

    def flipped(self) -> "_Product":
        outputs = {role: _swapped(view) for role, view in self.outputs.items()}
        return _Product(_swapped(self.w), _swapped(self.x), outputs)

    def as_images(self) -> dict[str, View | None]:
        """x and the outputs as a convolution takes them, or None for one that needs a copy."""
        batch, found = math.prod(self.x.shape[:-2]), dict[str, View | None]()
        for images in (1,) if self.groups > 1 or batch == 1 else (1, batch):
            found = {
                role: _output(view, images, self.groups) for role, view in self.outputs.items()
            }
            found["x"] = _input(self.x, images, self.groups)
            if all(found.values()):
                break
        return found

    def filters(self) -> View | None:
        """The filters as (groups, C, K), or None if they would have to be copied first."""
        w = self.w
        if self.groups == 1:
            w = w._replace(shape=w.shape[-2:], strides=w.strides[-2:])
        stack = w.reshaped((self.groups, *w.shape[-2:]))
        return stack if stack and min(stack.strides) >= 0 else None

    def cost(self) -> int:
        views = self.outputs | {"x": self.x}
        copied = [views[role].size for role, view in self.as_images().items() if not view]
        filters = self.groups * math.prod(self.w.shape[-2:])
        packing = 0 if self.w.constant and self.filters() else _PACKING_COST
        return sum(copied) + filters * (packing + (self.filters() is None))


def lower(builder: ScheduleBuilder, op: Matmul, views: Mapping[str, View]) -> Choice | str:
    x, w, y = views["x"], views["w"], views["y"]
    if isinstance(op, Experts):
        ids = views["ids"].shape
        rows = matvec.Rows(math.prod(ids), picks=1 if ids == x.shape[:-1] else ids[-1])
        return matvec.lower(builder, op, views, rows, transposed=False)
    if matvec.takes(op, x.shape, w.shape, builder.target):
        return matvec.lower(builder, op, views, matvec.Rows(y.size // y.shape[-1]), not op.linear)

    outputs = operands.of_epilogue(builder, op, views)
    if len(y.shape) == 1:
        outputs = {role: view.expanded((1, *view.shape)) for role, view in outputs.items()}
        x = x.expanded((1, *x.shape))
    batch, w = outputs["y"].shape[:-2], _swapped(w) if op.linear else w
    product = _Product(x.expanded(batch + x.shape[-2:]), w.expanded(batch + w.shape[-2:]), outputs)
    if not (op.prologue or op.w_rounding or op.quantization or op.exact) and product.cost():
        product = min(product, product.flipped(), key=_Product.cost)
    whole = replace(op, epilogue=op.whole_epilogue(views))
    factors = operands.of_prologue(builder, op, views)
    return _as_convolution(builder, whole, product, factors, views.get("x_zero"))


def _as_convolution(
    builder: ScheduleBuilder,
    op: Matmul,
    product: _Product,
    factors: Mapping[str, View],
    x_zero: View | None,
) -> Choice:
    """`factors` are the operands of the prologue."""
    groups, views, y = product.groups, product.as_images(), product.outputs["y"]
    rank = len(y.shape)
    # A pixel has the channels of all groups side by side.
    order = (rank - 2, *range(rank - 2), rank - 1) if groups > 1 else None
    images = next((view.shape[0] for view in views.values() if view), 1)
    if (w := product.filters()) is None:
        stack = product.w if groups > 1 else product.w.sliced(_first_matrix(product.w))
        w = builder.copied(stack).reshaped((groups, *stack.shape[-2:]))
    assert w is not None

    x = views.pop("x") or _input(builder.copied(product.x, order), images, groups)
    assert x is not None
    inputs = {"x": x}
    for role, factor in factors.items():
        inputs[role] = factor._replace(shape=x.shape, strides=(0, factor.strides[-1], 0))

    with builder.writing(y, order, direct=views["y"] is not None) as result:
        outputs = {}
        for role, view in views.items():
            if view is None:
                dense = result if role == "y" else builder.copied(product.outputs[role], order)
                view = _output(dense, images, groups)
            assert view is not None
            outputs[role] = view
        (_, c, k), (group_stride, c_stride, k_stride) = w.shape, w.strides
        filters = w._replace(shape=(groups * k, c, 1))
        conv = Conv(
            stride=(1,),
            dilation=(1,),
            padding=((0, 0),),
            groups=groups,
            channels_last=True,
            prologue=op.prologue,
            epilogue=op.epilogue,
            precision=op.precision,
            quantization=op.quantization,
            w_rounding=op.w_rounding,
            exact=op.exact,
            w_zero=op.w_zero,
        )
        strides = group_stride, k_stride, c_stride
        return convolve(builder, conv, inputs, filters, outputs, strides, x_zero)


def _output(view: View, images: int, groups: int) -> View | None:
    """As (N, K, pixels), or with groups as (1, *batch, K, pixels). It may have any strides."""
    if groups > 1:
        return _swapped(view).expanded((1, *_swapped(view).shape))
    rows = view.reshaped((images, math.prod(view.shape[:-1]) // images, view.shape[-1]))
    return rows and _swapped(rows)


def _input(view: View, images: int, groups: int) -> View | None:
    """As a plain image of (N, channels, pixels)."""
    *rows, channels = view.shape
    pixels = math.prod(rows) // (images * groups)
    stack = view.reshaped((images * groups, pixels, channels))
    image = stack and _swapped(stack).reshaped((images, groups * channels, pixels))
    return image if image and layout_of(image, True, False) else None


def _first_matrix(view: View) -> list[range]:
    return [range(1)] * (len(view.shape) - 2) + [range(size) for size in view.shape[-2:]]


def _swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transposed((*range(rank - 2), rank - 1, rank - 2))
