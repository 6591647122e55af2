"""What a plan took from outside its function's arguments, and whether all of that still holds.

An array that an op was given is watched through its storage. But NumPy may have made that array
from another, as in `w * 2`, and a name may be bound anew. So the names that the function's code
uses are followed too: through closures, globals, attributes and containers.
"""

import functools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from vkconv.compiler.constants import digest, state_of
from vkconv.core.operands import is_array, is_tensor, is_weights, real_array
from vkconv.core.storage import Storage
from vkconv.core.view import View

_MOST_ITEMS = 4096  # A longer container is data, and only its length is watched.
_MOST_DEPTH = 16
_LIBRARIES = sys.stdlib_module_names - {"functools", "types", "collections", "builtins", "argparse"}
_LIBRARIES |= {"numpy", "vkrt", "vkconv"}
_SCALARS = (int, float, str, bytes, type(None), np.generic)

_BY_IDENTITY = (type, types.ModuleType, types.FunctionType)
_NOTHING = object()

_Getter = Callable[[Any, Any], Any]
_Path = tuple[Hashable, ...]


class _Reference(NamedTuple):
    """One step from an object that was found to another."""

    path: _Path
    get: _Getter
    key: Any
    state: Any
    value: object


class _TensorState(NamedTuple):
    storage: Storage
    version: int
    view: View


class _ArrayState(NamedTuple):
    digest: Hashable


class Captures:
    def __init__(self, roots: tuple[object, ...]) -> None:
        """Make it before the function is traced. `roots` has it, and its other arguments."""
        self._before = {reference.path: reference.state for reference in _references(roots)}
        self._references: list[tuple[int, _Getter, Any, Any, Any]] = []
        self._storages: dict[Storage, Hashable] = {}

    def settle(self, roots: tuple[object, ...], captured: dict[Storage, Hashable]) -> None:
        """Call it after the tracing, whose own changes, as to a counter, are left unwatched."""
        places: dict[_Path, int] = {(): 0}
        for path, get, key, state, value in (references := _references(roots)):
            if path[:-1] in places and _is_same(self._before.get(path, ()), state):
                # Finding the very same object again then spares working out its state.
                is_fixed = value is state or isinstance(value, _SCALARS)
                self._references.append(
                    (places[path[:-1]], get, key, value if is_fixed else _NOTHING, state)
                )
                places[path] = len(self._references)
        self._before = {}
        digests = {state.digest for *_, state in self._references if type(state) is _ArrayState}
        # The function may have kept a constant that it made, which its caller can now write to.
        kept = [
            reference.state.storage
            for reference in references
            if type(reference.state) is _TensorState
        ]
        captured |= {each: state_of(each) for each in kept if each.snapshot is not None}
        _drop_temporaries([storage for storage in captured if storage.is_lent])
        self._storages = {
            storage: state
            for storage, state in captured.items()
            if not storage.is_traced and state not in digests
        }

    def hold(self, roots: tuple[object, ...]) -> bool:
        found: list[object] = [roots]
        try:
            for parent, get, key, same, state in self._references:
                found.append(value := get(found[parent], key))
                if value is not same and not _is_same(_state(value), state):
                    return False
        except (LookupError, AttributeError, TypeError, ValueError):
            return False
        return all(state_of(storage) == state for storage, state in self._storages.items())


def _drop_temporaries(storages: list[Storage]) -> None:
    """An array that nothing else holds cannot change. Its storages are left with no values."""
    owners = {
        s: weakref.ref(s.array) for s in storages if s.array is not None and s.array.base is None
    }
    for storage in owners:
        storage.array = None
    for storage, array in owners.items():
        storage.array = array()


def _state(value: Any) -> Any:
    """All about an object that matters, other than the objects that it leads to."""
    has_cells = isinstance(value, types.FunctionType) and value.__closure__
    if is_weights(value) or (isinstance(value, _BY_IDENTITY) and not has_cells):
        return value
    if is_tensor(value):
        return _TensorState(value.storage, value.storage.version, value.view)
    if isinstance(value, _SCALARS):
        return "scalar", type(value), repr(value) if isinstance(value, float) else value
    if isinstance(value, types.FunctionType):
        return "function", value.__code__
    if isinstance(value, tuple | list | dict):
        return "container", type(value), len(value)
    if is_array(value):
        try:
            return _ArrayState(digest(real_array(value, "an array")))
        except (TypeError, ValueError, RuntimeError):  # It holds no numbers that an op could take.
            pass
    return "object", type(value)


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (
        isinstance(first, tuple) and isinstance(second, tuple) and first == second
    )


def _references(roots: tuple[object, ...]) -> list[_Reference]:
    """Parents come first. The code that is found adds names, so it searches until none is new."""
    names: set[str] = set()
    while True:
        count = len(names)
        found = list(_followed(roots, (), names, set()))
        if len(names) == count:
            return [
                _Reference(path, get, key, _state(value), value) for path, get, key, value in found
            ]


def _followed(
    value: object, path: _Path, names: set[str], seen: set[int]
) -> Iterator[tuple[_Path, _Getter, Any, object]]:
    if id(value) in seen or len(path) > _MOST_DEPTH:
        return
    seen.add(id(value))
    for get, key in list(_steps(value, names)):
        try:
            child = get(value, key)
        except (LookupError, AttributeError, ValueError):
            continue
        yield (own := (*path, (get, key))), get, key, child
        if not isinstance(child, _SCALARS) and not is_tensor(child):
            yield from _followed(child, own, names, seen)


def _steps(value: object, names: set[str]) -> Iterator[tuple[_Getter, Any]]:
    if isinstance(value, dict):
        named = not names.isdisjoint(value)
        keys = [key for key in value if not named or key in names or is_weights(value[key])]
        yield from ((dict.__getitem__, key) for key in keys if len(keys) <= _MOST_ITEMS)
    elif isinstance(value, tuple | list):
        yield from ((operator.getitem, at) for at in range(len(value)) if len(value) <= _MOST_ITEMS)
    elif isinstance(value, types.MethodType):
        yield from ((getattr, name) for name in ("__func__", "__self__"))
    elif isinstance(value, staticmethod | classmethod):
        yield getattr, "__func__"
    elif isinstance(value, property):
        yield getattr, "fget"
    elif isinstance(value, functools.partial):
        yield from ((getattr, name) for name in ("func", "args", "keywords"))
    elif isinstance(value, types.FunctionType):
        if not _is_in_a_library(value.__module__):
            yield from _steps_from_function(value, names)
    elif isinstance(value, types.ModuleType):
        if not _is_in_a_library(value.__name__):
            yield from ((_attribute, name) for name in sorted(names.intersection(vars(value))))
    elif hasattr(type(value), "__captured__"):
        yield getattr, "__captured__"
    elif not _is_in_a_library((value if isinstance(value, type) else type(value)).__module__):
        yield from ((_attribute, name) for name in sorted(names | {"__call__"}))


def _steps_from_function(function: Any, names: set[str]) -> Iterator[tuple[_Getter, Any]]:
    own = set(_names(function.__code__))
    names |= own
    yield from ((_global, name) for name in sorted(own.intersection(function.__globals__)))
    yield from ((_cell, at) for at in range(len(function.__closure__ or ())))
    for name in ("__defaults__", "__kwdefaults__"):
        if getattr(function, name):
            yield getattr, name


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, str):
            yield each
        elif isinstance(each, types.CodeType):
            yield from _names(each)


def _is_in_a_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _global(function: Any, name: str) -> Any:
    return function.__globals__[name]


def _cell(function: Any, at: int) -> Any:
    return function.__closure__[at].cell_contents


def _attribute(owner: Any, name: str) -> Any:
    """As it is stored, so that no property runs."""
    own: Mapping[str, Any] = getattr(owner, "__dict__", {})
    if name in own:
        return own[name]
    for kind in (owner if isinstance(owner, type) else type(owner)).__mro__:
        if name in vars(kind):
            found = vars(kind)[name]
            is_slot = isinstance(found, types.MemberDescriptorType) and not isinstance(owner, type)
            return found.__get__(owner) if is_slot else found
    raise AttributeError(name)
