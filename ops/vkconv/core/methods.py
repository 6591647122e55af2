"""A tensor's operators and methods. Each calls the op of its name, which lies in a higher layer."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vkconv.core.tensor import Tensor


class _Ops(dict[str, Callable[..., Any]]):
    """By name. The first use imports them, since a stored plan runs without any."""

    def __missing__(self, name: str) -> Callable[..., Any]:
        importlib.import_module("vkconv.functional.operators")
        if name not in self:
            raise KeyError(name)
        return self[name]


OPS = _Ops()


def _op(name: str) -> Callable[..., "Tensor"]:
    def method(*args: Any, **kwargs: Any) -> "Tensor":
        result: Tensor = OPS[name](*args, **kwargs)
        return result

    method.__name__, method.__doc__ = name, f"As `vkconv.{name}`."
    return method


def _operator(name: str) -> tuple[Callable[..., "Tensor"], ...]:
    """For `a + b`, for `b + a` where b is no tensor, and for `a += b`."""

    def reflected(self: "Tensor", other: object) -> "Tensor":
        result: Tensor = OPS[name](other, self)
        return result

    def in_place(self: "Tensor", other: object) -> "Tensor":
        result: Tensor = OPS["in_place"](name, self, other)
        return result

    return _op(name), reflected, in_place


def _equality(name: str) -> Callable[..., Any]:
    """A tensor is simply unequal to what holds no numbers, such as None or a string."""
    return lambda self, other: OPS[name](self, other) if OPS["is_real"](other) else NotImplemented


class Methods:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _operator("add")
    __sub__, __rsub__, __isub__ = _operator("subtract")
    __mul__, __rmul__, __imul__ = _operator("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator("floor_divide")
    __mod__, __rmod__, __imod__ = _operator("remainder")
    __pow__, __rpow__, __ipow__ = _operator("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operator("matmul")
    __and__, __rand__, __iand__ = _operator("bitwise_and")
    __or__, __ror__, __ior__ = _operator("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operator("bitwise_right_shift")

    __eq__ = _equality("equal")
    __ne__ = _equality("not_equal")
    __hash__ = object.__hash__  # As in PyTorch, a tensor can be the key of a dict.
    __lt__ = _op("less")
    __le__ = _op("less_equal")
    __gt__ = _op("greater")
    __ge__ = _op("greater_equal")

    __abs__ = _op("abs")
    __neg__ = _op("negative")
    __pos__ = _op("positive")
    __invert__ = _op("bitwise_invert")
    __getitem__ = _op("getitem")
    __setitem__ = _op("setitem")

    all = _op("all")
    any = _op("any")
    argmax = _op("argmax")
    argmin = _op("argmin")
    argsort = _op("argsort")
    astype = _op("astype")
    clip = _op("clip")
    copy = _op("copy")
    cumprod = _op("cumprod")
    cumsum = _op("cumsum")
    diagonal = _op("diagonal")
    max = _op("max")
    mean = _op("mean")
    min = _op("min")
    nonzero = _op("nonzero")
    prod = _op("prod")
    repeat = _op("repeat")
    round = _op("round")
    squeeze = _op("squeeze")
    std = _op("std")
    sum = _op("sum")
    swapaxes = _op("swapaxes")
    take = _op("take")
    var = _op("var")

    def __divmod__(self, other: object) -> tuple["Tensor", "Tensor"]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple["Tensor", "Tensor"]:
        return self.__rfloordiv__(other), self.__rmod__(other)
