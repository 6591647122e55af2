"""Gathers and scatters, and the operators that are made of them."""

from dataclasses import replace

from vkconv.core.dtypes import INT64, Array
from vkconv.core.tensor import Tensor
from vkconv.functional import index
from vkconv.functional.elementwise import where
from vkconv.functional.known import filled
from vkconv.functional.rearrange import tril, triu
from vkconv.functional.reduce import count_nonzero
from vkconv.onnx.model import OnnxNode
from vkconv.onnx.registry import REWRITES, helper_of, operator

_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod"} | {n: n for n in ("max", "min", "mean")}


@operator("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return index.take(data, indices, axis)


@operator("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return index.gather_elements(data, indices, axis)


@operator("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return index.gather_nd(data, indices, batch_dims)


@operator("ScatterElements", "Scatter", choices={"reduction": _REDUCTIONS})
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    if updates.shape != indices.shape:
        raise ValueError(f"updates {updates.shape} do not suit indices {indices.shape}")
    return index.scatter_elements(data, indices, updates, axis, _REDUCTIONS[reduction])


@operator("ScatterND", choices={"reduction": _REDUCTIONS})
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return index.scatter_nd(data, indices, updates, _REDUCTIONS[reduction])


@operator("TensorScatter", choices={"mode": ("linear", "circular")})
def tensor_scatter(
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    starts = filled([len(update)], 0, INT64) if write_indices is None else write_indices
    return index.put_runs(past_cache, starts, update, axis, wraps=mode == "circular")


@operator("ReverseSequence", choices={"batch_axis": (0, 1), "time_axis": (0, 1)})
def reverse_sequence(
    input: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    return index.reverse_sequences(input, sequence_lens, batch_axis, time_axis)


@operator("Trilu")
def trilu(input: Tensor, k: Tensor | int = 0, *, upper: int = 1) -> Tensor:
    return triu(input, k) if upper else tril(input, k)


@operator("OneHot", known=("depth",))
def one_hot(indices: Tensor, depth: Array, values: Tensor, *, axis: int = -1) -> Tensor:
    return where(index.is_hot(indices, int(depth.item()), axis), values[1], values[0])


operator("vkconv.Count")(count_nonzero)


def _counted(node: OnnxNode) -> list[OnnxNode]:
    """The size of the result takes a stage of its own. The host reads only that number."""
    counting = helper_of(node, "Count", node.inputs[-1])
    return [counting, replace(node, inputs=(*node.inputs, *counting.outputs))]


REWRITES.update(NonZero=_counted, Compress=_counted)


@operator("NonZero", known=("count",))
def non_zero(X: Tensor, count: Array) -> Tensor:
    return index.unraveled(index.counted_true_places(X, count.item()), X.shape)


@operator("Compress", known=("count",))
def compress(input: Tensor, condition: Tensor, count: Array, *, axis: int | None = None) -> Tensor:
    return index.compressed(input, condition, count.item(), axis)


@operator("Unique", on_host=True, outputs=4)
def unique(X: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    return index.unique_on_host(X, axis, bool(sorted))
