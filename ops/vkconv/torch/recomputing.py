"""What the backward pass works out again, so that the forward pass need not store it.

PyTorch's partitioner saves these values, since it takes the ops that make or read them for costly.
Here they cost no pass of their own:

- A batch norm's result follows from its input, which the norm's gradient reads anyway.
- A parameter is cast as it is packed.

Each is stated by another op than in the forward pass, or the partitioner would merge the two.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, fx

from vkconv.core.context import Device
from vkconv.torch import support
from vkconv.torch.saved import ALIASES
from vkconv.torch.translation import picks

aten, prims = torch.ops.aten, torch.ops.prims

_VIEWS = (*ALIASES, aten.t.default, aten.transpose.int, aten.permute.default, aten.view.default)


def _normalized(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse: Tensor
) -> Tensor:
    """PyTorch runs this only if it runs the whole backward pass."""
    y = (x.movedim(1, -1) - mean) * (inverse if weight is None else inverse * weight)
    return (y if bias is None else y + bias).movedim(-1, 1).to(x.dtype)


_LIBRARY = torch.library.Library("vkconv", "DEF")
_LIBRARY.define(
    "normalized(Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor inverse) -> Tensor"
)
_LIBRARY.impl("normalized", _normalized, "CompositeImplicitAutograd")


def rewrite(joint: fx.Graph, user_outputs: int, weights: Collection[int], device: Device) -> None:
    """`weights` are the places of the parameters and buffers among the graph's inputs."""
    inputs = joint.find_nodes(op="placeholder")
    twins = _Twins(joint, {inputs[at] for at in weights}, device)
    for node in _backward_pass(joint, user_outputs):
        _mask_by_the_norm(node, twins)
        for operand in node.all_input_nodes:
            if (twin := twins.of(operand, node)) is not None:
                node.replace_input_with(operand, twin)


def _backward_pass(joint: fx.Graph, user_outputs: int) -> list[fx.Node]:
    """The calls that the forward pass does not need. Not every node has a tag that says so."""
    forward, found = {*joint.output_node().args[0][:user_outputs]}, []
    for node in reversed(joint.nodes):
        tag = node.meta.get("partitioner_tag", "")
        if node in forward or tag.endswith("forward") or (node.is_impure() and not tag):
            forward.update(node.all_input_nodes if node.op != "output" else ())
        elif node.op == "call_function":
            found.append(node)
    return found[::-1]


def _mask_by_the_norm(node: fx.Node, twins: "_Twins") -> None:
    """A ReLU's gradient is cut where its result is not positive, and so where its input is not."""
    if node.target is aten.threshold_backward.default and node.args[2] == 0:
        relu = node.args[1]
        while relu.target in ALIASES:
            relu = relu.args[0]
        if relu.target is aten.relu.default and (twin := twins.of(relu.args[0], node)) is not None:
            node.update_arg(1, twin)


class _Twins:
    """The nodes of the backward pass that give a value of the forward pass again."""

    def __init__(self, joint: fx.Graph, weights: set[fx.Node], device: Device) -> None:
        self._joint, self._weights, self._device = joint, weights, device
        self._made: dict[fx.Node, fx.Node | None] = {}

    def of(self, node: fx.Node, reader: fx.Node) -> fx.Node | None:
        """None if the value should be saved. A new twin comes just before its first reader."""
        if node not in self._made:
            call = self._call(node, reader)
            self._made[node] = call and self._added(*call, node, reader)
        return self._made[node]

    def _call(self, node: fx.Node, reader: fx.Node) -> tuple[Any, tuple[Any, ...]] | None:
        if node.target in _VIEWS and (base := self.of(node.args[0], reader)) is not None:
            return node.target, (base, *node.args[1:])
        if self._casts_a_weight(node):
            return prims.convert_element_type.default, (node.args[0], node.meta["val"].dtype)
        if picks(node) and node.args[1] == 0 and (operands := self._of_a_norm(node.args[0])):
            return torch.ops.vkconv.normalized.default, operands
        return None

    def _casts_a_weight(self, node: fx.Node) -> bool:
        return (
            node.target is aten._to_copy.default  # noqa: SLF001 (PyTorch's name)
            and node.args[0] in self._weights
            and node.kwargs.keys() == {"dtype"}
            and support.refusal(node, self._device) is None
        )

    def _of_a_norm(self, norm: fx.Node) -> tuple[Any, ...] | None:
        """The operands that give a batch norm's result, if its gradient has the very statistics."""
        if not str(norm.target).startswith("aten._native_batch_norm_legit"):
            return None
        statistics = [user for user in norm.users if picks(user) and user.args[1] == 1]
        for reader in (reader for mean in statistics for reader in mean.users):
            if reader.target is aten.native_batch_norm_backward.default:
                mean, inverse, is_training = reader.args[5:8]
                is_exact = is_training and mean.meta["val"].dtype == torch.float32
                if is_exact and support.refusal(norm, self._device) is None:
                    return (*norm.args[:3], mean, inverse)
        return None

    def _added(
        self, target: Any, arguments: tuple[Any, ...], original: fx.Node, reader: fx.Node
    ) -> fx.Node:
        with self._joint.inserting_before(reader):
            twin = self._joint.call_function(target, arguments)
        twin.meta = {"val": original.meta["val"], "partitioner_tag": "must_be_in_backward"}
        return twin
