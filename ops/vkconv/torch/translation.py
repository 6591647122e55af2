"""Running an FX node's handler, while a stage is traced."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from vkconv.compiler import guards, trace
from vkconv.core.dtypes import INT32, INT64
from vkconv.core.tensor import Tensor
from vkconv.functional.operands import converted
from vkconv.torch import internals, registry
from vkconv.torch.operators import HANDLERS
from vkconv.torch.pairs import Complex
from vkconv.torch.types import device_dtype, is_complex

# What these ask for is in the node's inferred type, or has no meaning on the device.
_IGNORED = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit")


def is_aten(node: fx.Node) -> bool:
    """The other calls are Python's: arithmetic on sizes, and picking one of several results."""
    return isinstance(node.target, internals.OperatorBase)


def updates(node: fx.Node) -> bool:
    """Whether it writes to one of the graph's inputs. No other op works in place."""
    return (
        isinstance(node.target, internals.OpOverload)
        and internals.schema_of(node.target).is_mutable
    )


def picks(node: fx.Node) -> bool:
    return node.target is operator.getitem


def viewed(node: fx.Node) -> fx.Node | None:
    """The node whose memory this one views. The conjugate of a Python number has none."""
    maker = node.args[0] if picks(node) else node
    is_view = getattr(maker.target, "is_view", False) and isinstance(maker.args[0], fx.Node)
    return maker.args[0] if is_view else None


def translate(node: fx.Node, values: Mapping[fx.Node, object], keys: Iterator[Tensor]) -> Any:
    if not is_aten(node):
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        return node.target(*args, **kwargs)

    def operand(source: fx.Node) -> object:
        value = values[source]
        is_paired = isinstance(value, Tensor) and is_complex(source.meta.get("val"))
        return Complex(value) if is_paired else value  # type: ignore[arg-type]

    args, kwargs = fx.map_arg((node.args, node.kwargs), operand)
    own, token = trace.current(), registry.current.set(registry.AtenCall(node, keys))
    assert own is not None
    own.label = guards.current.get().subject = node.name
    try:
        positional, named = _bound(node.target, args, kwargs)
        return _typed(_handler(node)(*positional, **named), node.meta.get("val"))
    finally:
        registry.current.reset(token)


def _handler(node: fx.Node) -> Callable[..., object]:
    name, tensors = str(node.target), [own.meta.get("val") for own in (node, *node.all_input_nodes)]
    if not any(map(is_complex, (*tensors, *node.args, *node.kwargs.values()))):
        return HANDLERS[name]
    registry.require(name in registry.COMPLEX_HANDLERS, "torch.complex64")
    return registry.COMPLEX_HANDLERS[name]


def _bound(
    op: Any, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    positional, named = list(args), {}
    for parameter in internals.schema_of(op).arguments[len(args) :]:
        value = kwargs.get(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            positional.append(value)
        elif parameter.name == "generator":
            registry.require(value is None, "a generator")
        elif parameter.name not in _IGNORED:
            named[parameter.name] = value
    return positional, named


def _typed(result: Any, inferred: Any) -> object:
    if isinstance(result, tuple | list):
        return [_typed(*pair) for pair in zip(result, inferred, strict=True)]
    if result is None or not isinstance(inferred, torch.Tensor):
        return result
    dtype = device_dtype(inferred.dtype)
    # Places stay int32 until an op or the host needs more.
    suits = result.dtype == dtype or (result.dtype, dtype) == (INT32, INT64)
    return result if suits else converted(result, dtype)
