"""Moving tensors between PyTorch and the device. They cross as they lie in memory."""

import numpy as np
import torch

from vkconv.core.context import Device
from vkconv.core.dtypes import Array
from vkconv.core.operands import lent
from vkconv.core.tensor import Tensor
from vkconv.core.view import Order, inverse
from vkconv.core.weights import Weights, from_array
from vkconv.torch.types import device_dtype, memory_order


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor's pairs, or any other as it is."""
    return torch.view_as_real(tensor.detach().resolve_conj()) if tensor.is_complex() else tensor


def array_of(tensor: torch.Tensor) -> Array:
    """Its own memory. Unlike `Tensor.numpy`, this leaves its storage free to be resized."""
    return np.from_dlpack(as_real(tensor).detach().resolve_neg())


def in_c_order(tensor: torch.Tensor) -> Tensor:
    """It borrows the tensor's memory, and is put in C order as it is uploaded or copied."""
    values = array_of(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)
    return lent(values, device_dtype(tensor.dtype))


def borrowed(tensor: torch.Tensor) -> Tensor:
    """It is uploaded by each stage that reads it, whole or in tiles."""
    if tensor.is_contiguous():
        return in_c_order(tensor)
    order = memory_order(tensor)
    return untransposed(in_c_order(as_real(tensor).permute(order)), order)


def as_weights(tensor: torch.Tensor) -> Weights:
    """They may hold the tensor's own memory, so nothing may change it."""
    values = in_c_order(tensor).host
    assert values is not None
    return from_array(np.asarray(values, order="C"))


def untransposed(x: Tensor, order: Order) -> Tensor:
    """The view that gives x if it is transposed to this order."""
    return Tensor(x.storage, x.view.transposed(inverse(order)))


def uploaded(tensor: torch.Tensor, device: Device) -> Tensor:
    source = borrowed(tensor)
    return Tensor.on_device(device, source.storage.on(device), source.view)


def downloaded(x: Tensor, dtype: torch.dtype, order: Order) -> torch.Tensor:
    """A new tensor of this type, in this order. It owns its memory, so that it can be resized."""
    rank = x.ndim - dtype.is_complex
    tensor = torch.empty_permuted(x.shape[:rank], order[:rank], dtype=dtype, device="cpu")
    storage = x.storage.snapshot.plain if x.storage.snapshot else x.storage
    if storage.buffer is not None:
        download = storage.download()  # The view lasts only while it does.
        elements = Tensor.on_host(download.view().view(x.dtype))
        x = Tensor(elements.storage, x.view, is_whole=x.is_whole)
    _fill(tensor, x.host)
    return tensor


def _fill(tensor: torch.Tensor, values: Array | None) -> None:
    assert values is not None
    if tensor.dtype == torch.bfloat16:
        tensor.copy_(torch.tensor(values))
    else:  # PyTorch's threads would go on spinning, on cores that a CPU driver needs.
        np.copyto(array_of(tensor), values, "unsafe")
