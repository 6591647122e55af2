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

COMPLEX_HANDLERS: dict[str, Callable[..., object]] = {}
"""For the calls that have a complex operand or result. See `pairs.py`."""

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
        for name in _full_names(names):
            HANDLERS[name] = handler
            if random:
                RANDOM.add(name)
        return handler

    return register


def handles_complex(names: str) -> Callable[[_Handler], _Handler]:
    """As `handles`, for complex numbers. An op that has no other handler gets all calls here."""

    def register(handler: _Handler) -> _Handler:
        for name in _full_names(names):
            COMPLEX_HANDLERS[name] = handler
            HANDLERS.setdefault(name, handler)
        return handler

    return register


def _full_names(names: str) -> Iterator[str]:
    for name in names.split():
        qualified = name if name.startswith(_OTHER_LIBRARIES) else f"aten.{name}"
        yield qualified if qualified.count(".") == 2 else f"{qualified}.default"


def result_dtype() -> Dtype:
    """The type that the present op's first result has on the device."""
    value = current.get().node.meta["val"]
    return device_dtype((value[0] if isinstance(value, tuple | list) else value).dtype)


def require(condition: object, what: str) -> None:
    """`what` completes "the op with"."""
    if not condition:
        raise NotImplementedError(what)
