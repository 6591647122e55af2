"""The ops that do depend on PyTorch's strides. Their x has to be all of its own memory."""

from collections.abc import Sequence

from vkconv.core.tensor import Tensor
from vkconv.core.view import Order
from vkconv.functional import strides as ops
from vkconv.torch.operands import in_result_type
from vkconv.torch.registry import current, handles, require
from vkconv.torch.types import hint, hints, memory_order


@handles("as_strided")
def as_strided(
    x: Tensor, size: Sequence[int], strides: Sequence[int], offset: int | None
) -> Tensor:
    return ops.as_strided(x, _order_of_x(), ops.strided_view(size, strides, offset or 0))


@handles("as_strided_scatter")
def as_strided_scatter(
    x: Tensor, part: Tensor, size: Sequence[int], strides: Sequence[int], offset: int | None
) -> Tensor:
    view = ops.strided_view(size, strides, offset or 0)
    require(not view.size or view.offset + view.extent <= x.size, "a view that is out of bounds")
    return ops.as_strided_scatter(in_result_type(x), _order_of_x(), view, in_result_type(part))


def _order_of_x() -> Order:
    x = current.get().node.args[0].meta["val"]
    view, order = ops.strided_view(hints(x.shape), hints(x.stride())), memory_order(x)[: x.dim()]
    is_whole = hint(x.untyped_storage().nbytes()) == view.size * x.itemsize
    require(is_whole and view.is_dense(order), "a part of a tensor")
    return order
