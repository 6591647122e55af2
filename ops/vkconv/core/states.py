"""The state of any Python object, by which a change to it shows."""

import datetime
import enum
import numbers
import pathlib
import types
import weakref
from collections import deque
from typing import NamedTuple

import numpy as np

from vkconv.core.operands import ARRAY_PROTOCOLS, in_memory, is_weights
from vkconv.core.storage import digest
from vkconv.core.tensor import Tensor

_MOST_HASHED = 1 << 28  # Bytes.
_BY_IDENTITY = (type, types.ModuleType, types.FunctionType, enum.Enum, np.ufunc)
_BY_VALUE = (
    *(numbers.Number, np.generic, np.dtype, bytes, range, slice, frozenset),
    *(pathlib.PurePath, datetime.date, datetime.timedelta, types.BuiltinFunctionType),
)


class _PlainObject(NamedTuple):
    """The state of an object of which only the attributes matter."""

    kind: type


def has_state(value: object, state: object) -> bool:
    """Each call of a compiled function asks this, so the common cases go first."""
    if value is state:
        return True
    if type(state) is _PlainObject:
        return type(value) is state.kind
    present = state_of(value)
    if type(present) is not type(state):
        return False
    if isinstance(state, float):  # NaN is itself, and −0.0 is not 0.0.
        return repr(present) == repr(state)
    return present is state or (isinstance(state, tuple | int | str) and present == state)


def state_of(value: object) -> object:
    """All about an object that matters, other than the objects that it leads to."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, types.FunctionType) and value.__closure__:
        return weakref.ref(value)  # Its cells could hold whatever keeps this state.
    if isinstance(value, _BY_IDENTITY) or is_weights(value):
        return value
    if isinstance(value, tuple | list | dict | deque):
        return type(value), len(value)
    if isinstance(value, np.floating):
        return type(value), repr(value)
    if isinstance(value, _BY_VALUE):
        return type(value), value
    if isinstance(value, set):
        return set, frozenset(value)
    if isinstance(value, Tensor):
        return value.storage, value.storage.version, value.view
    if is_hashed(value):
        return "array", digest(in_memory(value))
    if any(hasattr(type(value), name) for name in ARRAY_PROTOCOLS):
        return "other array", id(value), value  # While it is held, no other has its id.
    return _PlainObject(type(value))


def is_hashed(value: object) -> bool:
    return (array := in_memory(value)) is not None and array.nbytes <= _MOST_HASHED
