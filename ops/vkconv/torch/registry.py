"""The ATen ops that run on the device. A *handler* states one in the ops of `functional/`.

It takes the op's arguments by position, with their defaults filled in, and keyword-only ones by
name. It need not mind its result's type, which is converted to the one that PyTorch inferred.
For arguments that it cannot take, it raises `NotImplementedError`.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from torch import fx

from vkconv.core.dtypes import Dtype
from vkconv.core.tensor import Tensor
from vkconv.torch.types import device_dtype

_Handler = TypeVar("_Handler", bound=Callable[..., object])

_OTHER_LIBRARIES = ("prims.", "vkconv.", "torchvision.")

HANDLERS: dict[str, Callable[..., object]] = {}
"""By names such as "aten.add.Tensor"."""

RANDOM: set[str] = set()
"""The ops that take a key from `AtenCall.keys`."""


class AtenCall(NamedTuple):
    node: fx.Node
    keys: Iterator[Tensor]
    """The keys of random streams, which are new on each run."""


current: ContextVar[AtenCall] = ContextVar("call")


def handles(names: str, random: bool = False) -> Callable[[_Handler], _Handler]:
    """Ops with spaces between. "aten." and ".default" are left out."""

    def register(handler: _Handler) -> _Handler:
        for name in names.split():
            qualified = name if name.startswith(_OTHER_LIBRARIES) else f"aten.{name}"
            full = qualified if qualified.count(".") == 2 else f"{qualified}.default"
            HANDLERS[full] = handler
            if random:
                RANDOM.add(full)
        return handler

    return register


def result_dtype() -> Dtype:
    """The type that the present op's first result has on the device."""
    value = current.get().node.meta["val"]
    return device_dtype((value[0] if isinstance(value, tuple | list) else value).dtype)


def require(condition: object, what: str) -> None:
    """`what` completes "the op with"."""
    if not condition:
        raise NotImplementedError(what)
