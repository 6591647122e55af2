"""The plain op behind one that works in place or has `out=`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from vkconv.torch.internals import OpOverload, schema_of

aten = torch.ops.aten

_IRREGULAR = {
    aten.normal_.default: aten.normal_functional.default,
    aten.bernoulli_.float: aten.bernoulli.p,
    aten.zero_.default: aten.zeros_like.default,
}


@functools.cache
def of_in_place(op: OpOverload) -> OpOverload | None:
    """None unless it writes to its first argument alone, and keeps that one's shape."""
    name, written = op.overloadpacket.__name__, [each.name for each in outs_of(op)]
    if written != ["self"] or torch.Tag.inplace_view in op.tags or op.namespace != "aten":
        return None
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    return _IRREGULAR.get(op) or _overload(plain, op, lambda each: True)


@functools.cache
def of_out(op: OpOverload) -> OpOverload | None:
    outs = outs_of(op)
    if not outs or not all(each.is_out and str(each.type) == "Tensor" for each in outs):
        return None
    return _overload(op.overloadpacket.__name__, op, lambda each: not each.is_out)


@functools.cache
def outs_of(op: OpOverload) -> list[Any]:
    """The parameters that it writes to."""
    return [
        each for each in schema_of(op).arguments if each.alias_info and each.alias_info.is_write
    ]


def _overload(name: str, like: OpOverload, counts: Callable[[Any], bool]) -> OpOverload | None:
    """The one that writes nothing, and has the same parameters."""

    def parameters(op: OpOverload) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in schema_of(op).arguments if counts(each)]

    packet, wanted = getattr(aten, name, None), parameters(like)
    for own in (getattr(packet, each) for each in packet.overloads()) if packet else ():
        if not outs_of(own) and parameters(own) == wanted:
            return own
    return None
