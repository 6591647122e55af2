"""Which nodes of an ATen graph can run on the device."""

import itertools
from collections.abc import Iterator

import torch
from torch import fx

from vkconv.compiler import guards
from vkconv.compiler.trace import Trace
from vkconv.core.context import Device
from vkconv.core.dtypes import INT64
from vkconv.ir.memo import Memo
from vkconv.kernels.strided import MAX_AXES
from vkconv.torch.internals import tree_leaves
from vkconv.torch.operators import HANDLERS
from vkconv.torch.translation import is_aten, picks, translate, updates
from vkconv.torch.types import DOUBLES, DTYPES, device_dtype, device_shape, hint, hints
from vkrt import UnsupportedError

_VERDICT = "vkconv refusal"


def lacking(graph: fx.Graph, device: Device) -> Iterator[str]:
    """The ops that PyTorch has to run, each with the reason if it has a handler."""
    for node in graph.nodes:
        computes = node.op == "call_function" and is_aten(node) and not updates(node)
        if not computes or is_bookkeeping(node) or _is_on_meta(node):
            continue
        if (reason := refusal(node, device)) is not None:
            yield f"{node.target} with {reason}" if reason else str(node.target)


def is_bookkeeping(node: fx.Node) -> bool:
    """Whether it works only on sizes, counters and Python's numbers, which belong on the host."""
    results, inputs = _tensors(node), [*itertools.chain(*map(_tensors, node.all_input_nodes))]
    if any(each.dim() for each in (*results, *inputs)):
        return False
    # A constant that the device can hold is folded there.
    kinds = (*DOUBLES, torch.int64) if node.all_input_nodes else DOUBLES
    return all(each.dtype in kinds for each in results)


def refusal(node: fx.Node, device: Device) -> str | None:
    """None if the device can run an ATen op. Otherwise what it is about this call, if anything."""
    if _VERDICT not in node.meta:
        try:
            node.meta[_VERDICT] = _refusal(node, device, "cpu")
        except RuntimeError:
            node.meta[_VERDICT] = None  # It is eager's error for a bad number. The call raises it.
    reason: str | None = node.meta[_VERDICT]
    return reason


def refusal_on_meta(node: fx.Node, device: Device) -> str | None:
    """As `refusal`, for a node that was traced on the meta device. It raises eager's errors."""
    return _refusal(node, device, "meta")


def _refusal(node: fx.Node, device: Device, traced_on: str) -> str | None:
    if str(node.target) not in HANDLERS:
        return ""
    inputs = [each.meta.get("val") for each in node.all_input_nodes]
    narrows = _narrows_doubles(node)
    for value in tree_leaves((inputs, node.meta.get("val"))):
        if reason := _foreign(
            value, traced_on, may_narrow=narrows and any(value is x for x in inputs)
        ):
            return reason
    try:
        _rehearse(node, device)
    except NotImplementedError as error:
        return str(error)
    except (ValueError, UnsupportedError) as error:
        return f"these arguments ({error})"
    return None


def _narrows_doubles(node: fx.Node) -> bool:
    """Whether a float64 without axes gives way to a narrower float. Beside integers it stays."""
    arrays = [x for each in node.all_input_nodes for x in _tensors(each) if x.dim()]
    return any(x.is_floating_point() or x.is_complex() for x in (*arrays, *_tensors(node)))


def _foreign(value: object, traced_on: str, may_narrow: bool) -> str | None:
    numbers = value.shape if isinstance(value, torch.Tensor) else [value]
    if value is not None and None in hints(numbers):
        return "a size that depends on data"
    if not isinstance(value, torch.Tensor):
        return None
    if value.device.type not in ("cpu", traced_on) or value.layout != torch.strided:
        return f"a tensor on {value.device}" if value.layout == torch.strided else str(value.layout)
    is_number = may_narrow and value.dtype in DOUBLES and not value.dim()
    if value.dtype not in DTYPES and not is_number:
        return str(value.dtype)
    axes = sum(n != 1 for n in device_shape(value))
    return f"more than {MAX_AXES} axes" if axes > MAX_AXES else None


def _rehearse(node: fx.Node, device: Device) -> None:
    """Trace it alone, at the sizes that PyTorch traced it with."""
    trace = Trace(device, Memo())

    def stand_in(value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return hint(value)
        return trace.argument(device_shape(value), device_dtype(value.dtype))

    values = {each: stand_in(each.meta.get("val")) for each in node.all_input_nodes}
    with guards.Guards(trace).active():
        result = translate(node, values, itertools.repeat(trace.argument((), INT64)))
    inferred = node.meta.get("val")
    if isinstance(result, list):
        used = [user.args[1] for user in node.users if picks(user)]
        pairs = [(result[at], inferred[at]) for at in used]
    else:
        pairs = [(result, inferred)]
    for own, wanted in pairs:
        if isinstance(wanted, torch.Tensor) and (own is None or own.shape != device_shape(wanted)):
            raise NotImplementedError(f"a result of shape {hints(wanted.shape)}")


def _is_on_meta(node: fx.Node) -> bool:
    """Tensors on PyTorch's meta device have no values, so such a node computes nothing."""
    return any(each.is_meta for own in (node, *node.all_input_nodes) for each in _tensors(own))


def _tensors(node: fx.Node) -> list[torch.Tensor]:
    return [each for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]
