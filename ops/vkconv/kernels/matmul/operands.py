"""The operands of a product's chains, as views that its kernels can read."""

from collections.abc import Mapping

from vkconv.core.view import View
from vkconv.ir.chain import operands_of
from vkconv.ir.contraction import Contraction
from vkconv.kernels.builder import ScheduleBuilder


def of_epilogue(
    builder: ScheduleBuilder, op: Contraction, views: Mapping[str, View]
) -> dict[str, View]:
    """y, and the operands of `op.whole_epilogue` in its shape."""
    y, found = views["y"], {}
    for role in operands_of(op.whole_epilogue(views)):
        view = (
            views[role] if min(views[role].strides, default=0) >= 0 else builder.copied(views[role])
        )
        spread = view.reshaped(op.bias_shape(y.shape)) if role == "bias" else view
        assert spread is not None, "splitting an axis always gives a view"
        found[role] = spread.expanded(y.shape)
    return found | {"y": y}


def of_prologue(
    builder: ScheduleBuilder, op: Contraction, views: Mapping[str, View]
) -> dict[str, View]:
    """The operands of the prologue, dense and in the shape of x."""
    shape = views["x"].shape
    return {role: builder.dense(views[role]).expanded(shape) for role in operands_of(op.prologue)}
