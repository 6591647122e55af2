"""What a plan took from outside its function's arguments, and whether all of that still holds.

An array that an op was given is watched through its storage. But NumPy may have made that array
from another, as in `w * 2`, and a name may be bound anew. So what the function can reach is
watched too.
"""

import types
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from vkconv.compiler.constants import digest, state_of
from vkconv.compiler.references import Getter, Way, references
from vkconv.core.operands import in_memory, is_tensor, is_weights
from vkconv.core.storage import Storage

_MOST_HASHED = 1 << 28  # Bytes. A larger array is watched only where an op was given it.
_SCALARS = (int, float, str, bytes, type(None), np.generic)
_BY_IDENTITY = (type, types.ModuleType, types.FunctionType)
_NOTHING = object()


class _Watch(NamedTuple):
    parent: int
    """The place of the object from which it is reached. The roots are first."""
    get: Getter
    key: Hashable
    same: object
    """If this very object is found again, its state need not be worked out."""
    state: object


class Captures:
    def __init__(self, roots: tuple[object, ...]) -> None:
        """Make it before the function is traced. `roots` has it, and its other arguments."""
        self._before = {way: _state(value) for way, value in references(roots)}
        self._watches: list[_Watch] = []
        self._storages: dict[Storage, Hashable] = {}

    def settle(self, roots: tuple[object, ...], captured: dict[Storage, Hashable]) -> None:
        """Call it after the tracing, whose own changes, as to a counter, are left unwatched."""
        places: dict[Way, int] = {(): 0}
        watched: set[int] = set()
        for way, value in references(roots):
            state = _state(value)
            if way[:-1] in places and _is_same(self._before.get(way, _NOTHING), state):
                same = value if value is state or isinstance(value, _SCALARS) else _NOTHING
                self._watches.append(_Watch(places[way[:-1]], *way[-1], same, state))
                places[way] = len(self._watches)
                if _is_hashed(value):
                    watched.add(id(value))
            elif is_tensor(value) and value.storage.snapshot is not None:
                # The function has kept a constant that it made, which its caller may write to.
                captured[value.storage] = state_of(value.storage)
        self._before = {}
        _drop_temporaries([storage for storage in captured if storage.is_lent])
        self._storages = {
            storage: state
            for storage, state in captured.items()
            if not storage.is_traced and id(storage.array) not in watched
        }

    def hold(self, roots: tuple[object, ...]) -> bool:
        found: list[object] = [roots]
        try:
            for parent, get, key, same, state in self._watches:
                found.append(value := get(found[parent], key))
                if value is not same and not _is_same(_state(value), state):
                    return False
        except (LookupError, AttributeError, TypeError, ValueError):
            return False
        return all(state_of(storage) == state for storage, state in self._storages.items())


def _drop_temporaries(storages: list[Storage]) -> None:
    """An array that nothing else holds cannot change. Its storages are left with no values."""
    owners = {
        each: weakref.ref(each.array)
        for each in storages
        if each.array is not None and each.array.base is None
    }
    for storage in owners:
        storage.array = None
    for storage, array in owners.items():
        storage.array = array()


def _state(value: Any) -> object:
    """All about an object that matters, other than the objects that it leads to."""
    if isinstance(value, types.FunctionType) and value.__closure__:
        return "closure", value.__code__  # Its cells could hold the plan's owner.
    if isinstance(value, _BY_IDENTITY) or is_weights(value):
        return value
    if isinstance(value, tuple | list | dict):
        return type(value), len(value)
    if isinstance(value, _SCALARS):
        return type(value), repr(value) if isinstance(value, float | np.floating) else value
    if is_tensor(value):
        return value.storage, value.storage.version, value.view
    return "object", digest(in_memory(value)) if _is_hashed(value) else type(value)


def _is_hashed(value: object) -> bool:
    return (array := in_memory(value)) is not None and array.nbytes <= _MOST_HASHED


def _is_same(first: object, second: object) -> bool:
    return first is second or (type(first) is type(second) is tuple and first == second)
