"""Matrix products as dispatches. All but the thin ones are 1×1 convolutions.

One factor is then the image, with a pixel for each row, and the other the filters. Each pair of a
batch is a group. Since (A · B)ᵀ = Bᵀ · Aᵀ either factor can be either, and the way that moves the
least memory is taken.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from vkconv.core.view import View
from vkconv.ir.conv import Conv
from vkconv.ir.matmul import Experts, Matmul
from vkconv.kernels.builder import ScheduleBuilder
from vkconv.kernels.conv.lower import Choice, convolve, layout_of
from vkconv.kernels.matmul import matvec

_PACKING_COST = 2  # The cost of packing an element, where copying one costs 1.


class _Product(NamedTuple):
    """x (..., M, C), y and the residual (..., M, K), and w (..., C, K)."""

    images: dict[str, View]
    w: View

    @property
    def groups(self) -> int:
        """The number of different filter matrices: 1 if all pairs of the batch share theirs."""
        return math.prod(self.w.shape[:-2]) if any(self.w.strides[:-2]) else 1

    def flipped(self) -> "_Product":
        images = {role: _swapped(view) for role, view in (self.images | {"x": self.w}).items()}
        return _Product(images, _swapped(self.images["x"]))

    def as_images(self) -> dict[str, View | None]:
        """Each image operand as (N, channels, pixels), or None if it needs a copy first."""
        batch = math.prod(self.images["y"].shape[:-2])
        found = {role: _image(view, 1, self.groups) for role, view in self.images.items()}
        if self.groups > 1 or batch == 1 or all(found.values()):
            return found
        return {role: _image(view, batch, 1) for role, view in self.images.items()}

    def filters(self) -> View | None:
        """The filters as (groups, C, K), or None if they would have to be copied first."""
        w = self.w
        if self.groups == 1:
            w = w._replace(shape=w.shape[-2:], strides=w.strides[-2:])
        stack = w.reshaped((self.groups, *w.shape[-2:]))
        return stack if stack and min(stack.strides) >= 0 else None

    def cost(self) -> int:
        copied = [self.images[role].size for role, view in self.as_images().items() if not view]
        filters = self.groups * math.prod(self.w.shape[-2:])
        packing = 0 if self.w.constant and self.filters() else _PACKING_COST
        return sum(copied) + filters * (packing + (self.filters() is None))


def lower(builder: ScheduleBuilder, op: Matmul, views: Mapping[str, View]) -> Choice | str:
    x, w, y = views["x"], views["w"], views["y"]
    if isinstance(op, Experts):
        ids = views["ids"].shape
        rows = matvec.Rows(math.prod(ids), picks=1 if ids == x.shape[:-1] else ids[-1])
        return matvec.lower(builder, op, views, rows, transposed=False)
    if op.is_thin(x.shape, w.shape):
        return matvec.lower(builder, op, views, matvec.Rows(y.size // y.shape[-1]), not op.linear)

    images = {role: views[role] for role in ("x", "y", "residual") if role in views}
    if len(y.shape) == 1:
        images = {role: view.expanded((1, *view.shape)) for role, view in images.items()}
    batch = images["y"].shape[:-2]
    images["x"] = images["x"].expanded(batch + images["x"].shape[-2:])
    w = _swapped(w) if op.linear else w
    product = _Product(images, w.expanded(batch + w.shape[-2:]))
    if "bias" not in views and product.cost():
        product = min(product, product.flipped(), key=_Product.cost)
    return _as_convolution(builder, op, product, {r: views[r] for r in views if r == "bias"})


def _as_convolution(
    builder: ScheduleBuilder, op: Matmul, product: _Product, bias: dict[str, View]
) -> Choice:
    groups, views, y = product.groups, product.as_images(), product.images["y"]
    rank = len(y.shape)
    # A pixel has the channels of all groups side by side.
    order = (rank - 2, *range(rank - 2), rank - 1) if groups > 1 else None
    images = next((view.shape[0] for view in views.values() if view), 1)
    if (w := product.filters()) is None:
        stack = product.w if groups > 1 else product.w.sliced(_first_matrix(product.w))
        w = builder.copied(stack).reshaped((groups, *stack.shape[-2:]))
    assert w is not None

    with builder.writing(y, order, direct=views["y"] is not None) as result:
        given = {}
        for role, view in views.items():
            if view is None:
                dense = result if role == "y" else builder.copied(product.images[role], order)
                view = _image(dense, images, groups)
            assert view is not None
            given[role] = view
        (_, c, k), (group_stride, c_stride, k_stride) = w.shape, w.strides
        filters = w._replace(shape=(groups * k, c, 1))
        conv = Conv(
            stride=(1,),
            dilation=(1,),
            padding=((0, 0),),
            groups=groups,
            channels_last=True,
            epilogue=op.epilogue,
            precision=op.precision,
        )
        return convolve(
            builder, conv, given | bias | {"w": filters}, (group_stride, k_stride, c_stride)
        )


def _image(view: View, images: int, groups: int) -> View | None:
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
