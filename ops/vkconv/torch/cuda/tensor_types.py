"""`torch.cuda.FloatTensor` and its like, with which older programs make and convert tensors."""

from collections.abc import Callable
from typing import Any

import torch

from vkconv.torch.cuda.names import is_the_program
from vkconv.torch.device.cells import NAME
from vkconv.torch.device.patching import wrap

_KINDS = "BFloat16 Bool Byte Char Double Float Half Int Long Short"


class _TensorType(type):
    is_cuda, is_sparse, layout = True, False, torch.strided
    dtype: torch.dtype

    def __call__(cls, *args: Any, device: object = None) -> Any:
        if len(args) == 1 and isinstance(args[0], cls):
            return args[0].view_as(args[0])
        return getattr(torch, cls.__name__)(*args).to(NAME)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, torch.Tensor) and (x.device.type, x.dtype) == (NAME, cls.dtype)


def install() -> None:
    for name in (f"{kind}Tensor" for kind in _KINDS.split()):
        attributes = {"__module__": "torch.cuda", "dtype": getattr(torch, name).dtype}
        setattr(torch.cuda, name, _TensorType(name, (), attributes))
    wrap(torch.Tensor, "type")(_type)
    wrap(torch, "set_default_tensor_type")(_set_default)


def _parsed(kind: Any) -> Any:
    is_ours = isinstance(kind, str) and kind.startswith("torch.cuda.")
    return getattr(torch.cuda, kind.removeprefix("torch.cuda."), kind) if is_ours else kind


def _type(
    original: Callable[..., Any], x: Any, dtype: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if dtype is None:
        return original(x).replace(f".{NAME}.", ".cuda.") if is_the_program(2) else original(x)
    if isinstance(kind := _parsed(dtype), _TensorType):
        return x.to(NAME, kind.dtype)
    return original(x, dtype, *args, **kwargs)


def _set_default(original: Callable[[Any], None], kind: Any) -> None:
    is_ours = isinstance(kind := _parsed(kind), _TensorType)
    original(getattr(torch, kind.__name__) if is_ours else kind)
    torch.set_default_device(NAME if is_ours else None)
