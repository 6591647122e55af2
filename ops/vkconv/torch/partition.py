"""Giving each node of an ATen graph its slot: in a stage, or among what PyTorch runs."""

from collections.abc import Iterable

import torch
from torch import fx

from vkconv.compiler import stages
from vkconv.core.context import Device
from vkconv.torch import support
from vkconv.torch.translation import is_aten, updates, viewed
from vkconv.torch.types import hints

aten = torch.ops.aten

_ON_HOST = "vkconv host"


def slots(graph: fx.Graph, device: Device, aliased: int | None) -> dict[fx.Node, int]:
    """Each node gets the earliest slot that can have it. The graph is rewritten on the way.

    The first `aliased` outputs share memory as they do in eager PyTorch.
    """
    _recognize_linear_layers(graph, device)
    _leave_views_to_the_host(graph, device, aliased)
    found: dict[fx.Node, int] = {}
    for node in graph.nodes:
        if node.op == "call_function":
            earliest = max([found.get(each, 0) for each in node.all_input_nodes], default=0)
            if updates(node):  # After all that reads the old values.
                earliest = max(earliest, 2 * len(graph.nodes))
            on_host = _is_for_the_host(node, device, stages.is_on_host(earliest))
            found[node] = stages.first_slot(earliest, on_host)
    return found


def outputs_of(graph: fx.Graph) -> list[fx.Node | None]:
    return list(graph.output_node().args[0])


def _is_for_the_host(node: fx.Node, device: Device, inputs_are_there: bool) -> bool:
    if not is_aten(node):
        return inputs_are_there
    if node.meta.get(_ON_HOST) or support.refusal(node, device) is not None:
        return True
    is_number = not isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
    return inputs_are_there and (is_number or support.is_bookkeeping(node))


def _recognize_linear_layers(graph: fx.Graph, device: Device) -> None:
    """Otherwise a constant weight would be transposed, and kept twice."""
    for node in graph.nodes:
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        *bias, x, w = node.args
        per_channel = all(each.meta["val"].dim() == 1 for each in bias) and all(
            hints(each.meta["val"].shape) == hints(node.meta["val"].shape[1:]) for each in bias
        )
        is_layer = w.target is aten.t.default and per_channel and not node.meta["val"].is_complex()
        if is_layer and support.refusal(node, device) is None:
            node.target, node.args = aten.linear.default, (x, w.args[0], *bias)
            _erase_if_unused(graph, [w])


def _leave_views_to_the_host(graph: fx.Graph, device: Device, aliased: int | None) -> None:
    """A view that the user gets, or that PyTorch reads, is made on the host from its base. So it
    has the strides, the offset and the aliases that it has in eager PyTorch.
    """
    copies: dict[fx.Node, fx.Node] = {}

    def on_host(node: fx.Node) -> fx.Node:
        if viewed(node) is None or node.meta.get(_ON_HOST):
            return node
        if node not in copies:
            base = on_host(node.args[0])
            with graph.inserting_before(node):
                copies[node] = graph.node_copy(node, lambda n: base if n is node.args[0] else n)
            copies[node].meta[_ON_HOST] = True
        return copies[node]

    for node in list(graph.nodes):
        if (
            node.op == "call_function"
            and is_aten(node)
            and support.refusal(node, device) is not None
        ):
            node.args, node.kwargs = fx.map_arg((node.args, node.kwargs), on_host)
    outputs = outputs_of(graph)
    outputs[:aliased] = fx.map_arg(outputs[:aliased], on_host)
    graph.output_node().args = (tuple(outputs),)
    _erase_if_unused(graph, reversed(copies))


def _erase_if_unused(graph: fx.Graph, nodes: Iterable[fx.Node]) -> None:
    for node in nodes:
        if not node.users:
            graph.erase_node(node)
