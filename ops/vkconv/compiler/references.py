"""The objects that a function can reach by the names in its code.

The search goes through closures, globals, attributes and containers, and runs none of their code.
"""

import functools
import operator
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeAlias

from vkconv.core.bytecode import ANY, GLOBALS, NameUse, members, uses_of
from vkconv.core.operands import in_memory, is_tensor

_MOST_ITEMS = 4096  # A longer container is data, and is not searched.
_MOST_DEPTH = 32
_LOOKUPS = ("__getattr__", "__getitem__")
_OPERATORS = "call iter len bool float index add radd sub rsub mul rmul truediv matmul rmatmul"
_UNNAMED = {"__wrapped__", *(f"__{name}__" for name in _OPERATORS.split())}
_LAYOUT = {"shape", "dtype", "ndim", "size"}
_COMPUTED_NAMES = {NameUse(ANY, "getattr"), NameUse(ANY, "vars"), NameUse(ANY, "__dict__")}
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

Getter: TypeAlias = Callable[[Any, Any], object]
Way: TypeAlias = tuple[tuple[Getter, Hashable], ...]
"""The steps to an object. Each is a function, and the key that it takes after the last object."""


def references(roots: tuple[object, ...]) -> list[tuple[Way, object]]:
    """Parents come first. The code that is found adds uses, so it searches until none is new."""
    uses: set[NameUse] = set()
    while True:
        count = len(uses)
        found = list(_followed((), roots, set(), uses, set()))
        if len(uses) == count:
            return found


def _followed(
    way: Way, value: object, taken: set[str], uses: set[NameUse], seen: set[Hashable]
) -> Iterator[tuple[Way, object]]:
    """`taken` has all the members that the code takes from the value. Empty, it may take any."""
    if (id(value), *sorted(taken)) in seen or len(way) > _MOST_DEPTH:
        return
    seen.add((id(value), *sorted(taken)))
    for get, key in _steps(value, taken, uses):
        try:
            child = get(value, key)
        except (LookupError, AttributeError, ValueError):
            continue
        name = "self" if key == "__self__" else str(key)
        is_named = key in taken or key == "__self__" or get in (_global, _cell)
        if is_named and _is_array(child) and members(uses, name) <= _LAYOUT:
            yield (*way, (_layout, (get, key))), _layout(value, (get, key))
            continue
        yield (onward := (*way, (get, key))), child
        own = _taken(child, name, uses) if is_named else set()
        yield from _followed(onward, child, own, uses, seen)


def _taken(value: object, name: str, uses: set[NameUse]) -> set[str]:
    taken = members(uses, name)
    if isinstance(value, dict):
        return taken if taken <= value.keys() else set()
    taken |= members(uses, "self" if taken else None)  # What its methods take.
    return set() if ANY in taken else taken


def _steps(value: Any, taken: set[str], uses: set[NameUse]) -> list[tuple[Getter, Hashable]]:
    match value:
        case dict() | tuple() | list() | deque() if len(value) > _MOST_ITEMS:
            return []
        case dict():
            return [(dict.get, key) for key in sorted(taken) or value]
        case types.MappingProxyType():
            return [(operator.getitem, key) for key in value]
        case tuple() | list() | deque():
            return [(operator.getitem, at) for at in range(len(value))]
        case types.MethodType() | staticmethod() | classmethod() | property():
            return [(getattr, name) for name in ("__func__", "__self__", "fget")]
        case functools.partial():
            return [(getattr, name) for name in ("func", "args", "keywords")]
        case types.FunctionType() if _is_library(value.__globals__):
            return [(getattr, "__wrapped__")]  # As with `@torch.no_grad()`.
        case types.FunctionType():
            return _steps_from_function(value, uses)
        case types.ModuleType() if _is_library(vars(value)):
            return []
        case type() if _is_library(getattr(sys.modules.get(value.__module__), "__dict__", {})):
            return []
    if hasattr(type(value), "__captured__"):
        return [(getattr, "__captured__")]
    has_attributes = hasattr(value, "__dict__") or hasattr(type(value), "__slots__")
    if not has_attributes or _is_array(value):
        return []
    names = {*_LOOKUPS, *(taken or members(uses, ANY) | _UNNAMED)}
    stored = getattr(value, "__dict__", {})
    if not taken and not uses.isdisjoint(_COMPUTED_NAMES):
        names |= stored.keys()
    elif hasattr(type(value), "__getattr__") or isinstance(value, Mapping):
        # Such an object, as a PyTorch module, keeps its members in dicts.
        names |= {name for name in stored if isinstance(stored[name], dict)}
    bases = [(getattr, "__bases__")] if isinstance(value, type) else []  # For `super()`.
    return [*[(_attribute, name) for name in sorted(names)], *bases]


def _steps_from_function(function: Any, uses: set[NameUse]) -> list[tuple[Getter, Hashable]]:
    uses |= (own := uses_of(function.__code__))
    loaded = sorted(members(own, GLOBALS))
    steps: list[tuple[Getter, Hashable]] = [(_global, name) for name in loaded]
    steps += [(_cell, name) for name in function.__code__.co_freevars]
    defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
    return steps + [(getattr, name) for name in defaults]


def _is_library(module: dict[str, Any]) -> bool:
    """Whether it is vkconv, or installed code that makes no use of vkconv."""
    package = str(module.get("__name__")).partition(".")[0]
    if package == "vkconv" or package in sys.builtin_module_names:
        return True
    if not str(module.get("__file__")).startswith(_INSTALLED):
        return False
    vkconv = sys.modules["vkconv"]
    ops = [each for each in vars(vkconv).values() if isinstance(each, types.FunctionType)]
    ours = [vkconv, *(each for each in ops if each.__module__.startswith("vkconv"))]
    return set(map(id, ours)).isdisjoint(map(id, list(module.values())))


def _is_array(value: object) -> bool:
    return is_tensor(value) or in_memory(value) is not None


def _layout(owner: object, step: tuple[Getter, Hashable]) -> str:
    """It stands for an array whose values the code does not read."""
    array: Any = step[0](owner, step[1])
    return f"{array.shape} {array.dtype}"


def _global(function: Any, name: str) -> object:
    return function.__globals__[name]


def _cell(function: Any, name: str) -> object:
    return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents


def _attribute(owner: Any, name: str) -> object:
    """As it is stored, so that no property runs."""
    if name in (own := getattr(owner, "__dict__", {})):
        return own[name]
    for kind in (owner if isinstance(owner, type) else type(owner)).__mro__:
        if name in vars(kind):
            found = vars(kind)[name]
            is_slot = isinstance(found, types.MemberDescriptorType) and not isinstance(owner, type)
            return found.__get__(owner) if is_slot else found
    raise AttributeError(name)
