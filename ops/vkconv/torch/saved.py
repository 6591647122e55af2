"""What autograd saves for the backward pass, in the place of an activation on the device.

Autograd never sees the tensors that those were copied from or to. So the check that none of them
has changed in place is made here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import SupportsIndex, TypeAlias

import torch
from torch import fx

from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, c_order
from vkconv.torch import internals, transfer
from vkconv.torch.internals import tree_map_only
from vkconv.torch.translation import picks, viewed

Pass: TypeAlias = Callable[[list[object]], list[object]]
"""A compiled graph. It may empty the list of its arguments, to free them early."""

ALIASES = (torch.ops.aten.alias.default, torch.ops.aten.detach.default)
"""Autograd saves an op's own result behind these."""

_NORMS = ("aten._native_batch_norm_legit", "aten.native_group_norm.", "aten.native_layer_norm.")
_NORM_GRADIENTS = [
    getattr(torch.ops.aten, f"native_{kind}_norm_backward").default
    for kind in ("batch", "group", "layer")
]


class OnDevice(torch.Tensor):  # type: ignore[misc]
    """The device's memory goes when autograd lets go of this. If anything but the backward pass
    reads it, such as a hook on saved tensors, that gets an ordinary tensor with its values.
    """

    tensor: Tensor
    versions: Sequence[tuple[torch.Tensor, int]] = ()
    """The tensors that eager PyTorch would have saved, each with its version at that time."""
    __torch_function__ = internals.no_torch_function

    def __new__(cls, tensor: Tensor, dtype: torch.dtype) -> "OnDevice":
        shape = tensor.shape[:-1] if dtype.is_complex else tensor.shape
        made: OnDevice = internals.wrapper_tensor(cls, shape, dtype=dtype, device="cpu")
        made.tensor = tensor
        return made

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls,
        op: Callable[..., object],
        types: object,
        args: Sequence[torch.Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if op is torch.ops.aten.detach.default:
            return cls(args[0].tensor, args[0].dtype)
        args, kwargs = tree_map_only(cls, cls.on_host, (args, kwargs or {}))
        return op(*args, **kwargs)

    def on_host(self, order: Order | None = None) -> torch.Tensor:
        return transfer.downloaded(self.tensor, self.dtype, order or c_order(self.tensor.ndim))

    def __repr__(self, *, tensor_contents: object = None) -> str:
        return f"OnDevice({self.on_host()!r})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        reduced: str | tuple[object, ...] = self.on_host().__reduce_ex__(protocol)
        return reduced


def in_eager(joint: fx.Graph, user_outputs: int) -> list[int]:
    """The tensors that eager PyTorch would save, as indices into the forward pass's inputs followed
    by its outputs. The partitioner may save others, which the user is free to change.
    """
    inputs = [node for node in joint.find_nodes(op="placeholder") if "tangents" not in node.name]
    outputs = joint.output_node().args[0][:user_outputs]
    read = {
        _base(operand)
        for node in joint.nodes
        if node.meta.get("partitioner_tag") == "is_backward" and not _is_a_size(node)
        for operand in node.all_input_nodes
        if not _is_a_size(operand)
    }
    visible = enumerate([*inputs, *outputs])
    return [at for at, node in visible if isinstance(node, fx.Node) and _base(node) in read]


def widen_statistics(joint: fx.Graph) -> None:
    """A norm of 16-bit values with float32 parameters saves float32 statistics in eager PyTorch.
    The traced graph has them in the values' type, which would round them.
    """
    for node in filter(picks, joint.nodes):
        norm, at = node.args
        if at not in (1, 2) or not str(norm.target).startswith(_NORMS):
            continue
        same = _with_aliases(node)
        readers = {user for each in same for user in each.users}.difference(same)
        given = [each.meta["val"].dtype for each in norm.all_input_nodes if not _is_a_size(each)]
        if torch.float32 in given and all(each.target in _NORM_GRADIENTS for each in readers):
            results = [*norm.meta["val"]]
            results[at] = results[at].float()
            norm.meta["val"] = tuple(results)
            for each in same:
                each.meta["val"] = results[at]


def noting_versions(forward: Pass, watched: Sequence[int]) -> Pass:
    def run(arguments: list[object]) -> list[object]:
        inputs = list(arguments)
        results = forward(arguments)
        carrier = next((each for each in results if isinstance(each, OnDevice)), None)
        # Under hooks on saved tensors, eager PyTorch checks no versions either.
        if carrier is not None and internals.saved_tensor_hooks(True) is None:
            visible: list[torch.Tensor] = inputs + results
            tensors = [visible[at].detach() for at in watched if not visible[at].is_inference()]
            carrier.versions = [(tensor, internals.version_of(tensor)) for tensor in tensors]
        return results

    return run


def checking_versions(backward: Pass) -> Pass:
    def run(arguments: list[object]) -> list[object]:
        noted = [pair for each in arguments if isinstance(each, OnDevice) for pair in each.versions]
        for tensor, expected in noted:
            if (version := internals.version_of(tensor)) != expected:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    f"inplace operation: [{tensor.type()} {list(tensor.shape)}] is at version "
                    f"{version}; expected version {expected} instead."
                )
        return backward(arguments)

    return run


def _with_aliases(node: fx.Node) -> list[fx.Node]:
    aliases = [user for user in node.users if user.target in ALIASES]
    return [node, *[each for alias in aliases for each in _with_aliases(alias)]]


def _base(node: fx.Node) -> fx.Node:
    """The node whose memory this one views, or itself."""
    return node if (source := viewed(node)) is None else _base(source)


def _is_a_size(node: fx.Node) -> bool:
    return not isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
