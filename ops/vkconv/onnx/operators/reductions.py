"""Reductions, running totals, and the places of the largest values."""

from collections.abc import Callable, Sequence

from vkconv.core import parsing
from vkconv.core.dtypes import Array
from vkconv.core.tensor import Tensor
from vkconv.functional import index, reduce, typed_reductions
from vkconv.functional.operands import as_type
from vkconv.onnx.operands import ints
from vkconv.onnx.operators.norms import as_rows
from vkconv.onnx.registry import operator


def _reduction(name: str, op: typed_reductions.Reduction) -> Callable[..., Tensor]:
    def handler(
        data: Tensor,
        axes: Array | Sequence[int] | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        listed = ints(() if axes is None else axes) or (() if noop_with_empty_axes else None)
        chosen = parsing.axes(name, "axes", listed, data.ndim)
        y = op(data, chosen)
        return as_type(y if keepdims else reduce.without(y, chosen), data.dtype)

    return handler


for _name, _op in {
    "ReduceSum": typed_reductions.total,
    "ReduceProd": typed_reductions.product,
    "ReduceMean": typed_reductions.mean,
    "ReduceMax": typed_reductions.largest,
    "ReduceMin": typed_reductions.smallest,
    "ReduceL1": typed_reductions.l1_norm,
    "ReduceL2": typed_reductions.l2_norm,
    "ReduceSumSquare": typed_reductions.sum_of_squares,
    "ReduceLogSum": typed_reductions.log_of_sum,
    "ReduceLogSumExp": typed_reductions.logsumexp,
}.items():
    operator(_name, known=("axes",))(_reduction(_name, _op))


def _place(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def handler(
        data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        if select_last_index:
            return reduce.last_place(find, data, axis, bool(keepdims))
        return find(data, axis, keepdims=bool(keepdims))

    return handler


operator("ArgMax")(_place(reduce.argmax))
operator("ArgMin")(_place(reduce.argmin))


@operator("Hardmax")
def hardmax(input: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    return index.hardmax(*as_rows(input, axis, opset)).reshape(input.shape)


@operator("TopK", known=("K",), outputs=2)
def top_k(
    X: Tensor,
    K: Array | None = None,
    *,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
    k: int = 0,
) -> tuple[Tensor, Tensor]:
    """The result is always sorted. Before opset 10, `k` was an attribute."""
    return index.topk(X, k if K is None else K.item(), axis, bool(largest))


def _running(kind: str) -> Callable[..., Tensor]:
    def handler(x: Tensor, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        at = parsing.axis(f"cum{kind}", "axis", axis.item(), x.ndim)
        return reduce.scanned(kind, x, at, bool(exclusive), bool(reverse))

    return handler


operator("CumSum", known=("axis",))(_running("sum"))
operator("CumProd", known=("axis",))(_running("prod"))
