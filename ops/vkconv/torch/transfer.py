"""Moving tensors between PyTorch and the device. They cross as they lie in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from vkconv.core.context import Device
from vkconv.core.dtypes import Shape
from vkconv.core.operands import lent
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, c_order, inverse
from vkconv.torch.types import device_dtype, memory_order


class Held(NamedTuple):
    """A tensor that a stage can read."""

    operand: Tensor
    order: Order
    """The operand's axis i is the tensor's axis `order[i]`."""
    owner: object = None
    """Of a constant. The plans that were made for it last as long as this does."""

    @property
    def shape(self) -> Shape:
        return tuple([self.operand.shape[axis] for axis in inverse(self.order)])


def array_of(tensor: torch.Tensor) -> NDArray[Any]:
    """Its own memory. Unlike `Tensor.numpy`, this leaves its storage free to be resized."""
    return np.from_dlpack(tensor.detach().resolve_neg())


def host_value(tensor: torch.Tensor) -> Tensor:
    values = array_of(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)
    return lent(values, device_dtype(tensor.dtype))


def on_host(tensor: torch.Tensor) -> Held:
    """It is uploaded by each stage that reads it, whole or in tiles."""
    if tensor.is_contiguous():
        return Held(host_value(tensor), c_order(tensor.dim()))
    order = memory_order(tensor)
    return Held(host_value(tensor.permute(order)), order)


def uploaded(tensor: torch.Tensor, device: Device) -> Held:
    source, order, _ = on_host(tensor)
    return Held(Tensor.on_device(device, source.on(device), source.view), order)


def downloaded(wanted: Sequence[tuple[Held, torch.dtype, Order]]) -> list[torch.Tensor]:
    """New tensors of these types, in these orders. The device is waited for once."""
    there = [held.operand for held, _, _ in wanted if _is_on_a_device(held.operand)]
    runtime = there[0].device.runtime if there else None
    fetched = iter(runtime.fetch([each.on(each.device) for each in there]) if runtime else ())
    found = []
    for held, dtype, order in wanted:
        source = held.operand
        if runtime and _is_on_a_device(source):
            buffer = next(fetched)
            values = runtime.mapped(buffer).view(source.dtype).reshape(source.shape)
        else:
            values = source.host
        found.append(torch.empty_permuted(held.shape, order, dtype=dtype, device="cpu"))
        _fill(found[-1], values.transpose(inverse(held.order)))
    return found


def _is_on_a_device(operand: Tensor) -> bool:
    return operand.storage.host is None


def _fill(tensor: torch.Tensor, values: NDArray[Any]) -> None:
    if tensor.dtype == torch.bfloat16:
        tensor.copy_(torch.tensor(values))
    else:  # PyTorch's threads would go on spinning, on cores that a CPU driver needs.
        np.copyto(array_of(tensor), values, "unsafe")
