"""Checks of the arguments that are not arrays. Each takes the op's name, for its message."""

import functools
import inspect
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from vkconv.core.dtypes import Shape

PerAxis: TypeAlias = int | Sequence[int]
_Result = TypeVar("_Result")

AXIS_LIMIT = 1 << 30  # Shaders keep coordinates in signed 32-bit integers.


def choice(op: str, name: str, value: object, known: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{op}: {name} must be one of {', '.join(known)}; got {value!r}")
    return value


def flag(op: str, name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{op}: {name} must be a bool, got {value!r}")
    return bool(value)


def integer(op: str, name: str, value: Any, least: int, most: int = AXIS_LIMIT) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{op}: {name} must be made of integers, got {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{op}: {name} must be from {least} to {most:,}, got {value}")
    return value if isinstance(value, int) else operator.index(value)


def number(op: str, name: str, value: object, least: float = -math.inf) -> float:
    """As float32 holds it."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{op}: {name} must be a number, got {value!r}")
    if least > -math.inf and not float(value) >= least:
        raise ValueError(f"{op}: {name} must be at least {least}, got {value}")
    with np.errstate(over="ignore"):
        return float(np.float32(float(value)))


def repeat(op: str, name: str, value: Any, count: int) -> list[Any]:
    """`count` items, from that many or from one."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    items = list(value) if isinstance(value, tuple | list) else [value]
    if len(items) not in (1, count):
        expected = f"one value or {count}" if count > 1 else "one value"
        raise ValueError(f"{op}: {name} must be {expected}, got {value!r}")
    return items if len(items) == count else items * count


def per_axis(op: str, name: str, value: Any, rank: int, least: int) -> Shape:
    return tuple(integer(op, name, item, least) for item in repeat(op, name, value, rank))


def axis(op: str, name: str, value: Any, rank: int) -> int:
    if not rank:
        raise ValueError(f"{op}: {name} is {value!r}, but a single number has no axes")
    return integer(op, name, value, -rank, rank - 1) % rank


def axes(op: str, name: str, value: Any, rank: int) -> Shape:
    """Distinct axes. None means all."""
    is_single = not isinstance(value, list | tuple | range) and np.ndim(value) == 0
    listed = range(rank) if value is None else [value] if is_single else value
    found = tuple(axis(op, name, item, rank) for item in listed)
    if len(set(found)) < len(found):
        raise ValueError(f"{op}: {name} repeats an axis: {value!r}")
    return found


def budget(op: str, memory: object) -> int | None:
    """Bytes, which may be written as 2e9."""
    if memory is None:
        return None
    if isinstance(memory, bool) or not isinstance(memory, numbers.Real):
        raise TypeError(f"{op}: memory must be a number of bytes or None, got {memory!r}")
    if not 1 <= float(memory) < math.inf:
        raise ValueError(f"{op}: memory must be at least 1 byte, got {memory}")
    return int(float(memory))


def axis_or_dim(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Let an op take NumPy's and PyTorch's keywords alike: `axis` or `dim`, and so on."""
    own = inspect.signature(function).parameters
    pairs = [("axis", "dim"), ("axes", "dims"), ("axis", "dims"), ("keepdims", "keepdim")]
    aliases = {a: b for pair in pairs for a, b in (pair, pair[::-1]) if a not in own and b in own}

    @functools.wraps(function)
    def with_aliases(*args: Any, **kwargs: Any) -> _Result:
        for alias in aliases.keys() & kwargs.keys():
            if aliases[alias] in kwargs:
                raise TypeError(f"{function.__name__}: give {aliases[alias]} or {alias}, not both")
            kwargs[aliases[alias]] = kwargs.pop(alias)
        return function(*args, **kwargs)

    return with_aliases
