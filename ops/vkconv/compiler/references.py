"""The objects that a function can reach by the names in its code.

The search goes through closures, globals, attributes and containers, and runs none of their code.
"""

import dis
import functools
import operator
import sys
import sysconfig
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

from vkconv.core.operands import in_memory, is_tensor, is_weights

_MOST_ITEMS = 4096  # A longer container is data, and is not searched.
_MOST_DEPTH = 16
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

Getter: TypeAlias = Callable[[Any, Any], object]
Way: TypeAlias = tuple[tuple[Getter, Hashable], ...]
"""The steps to an object. Each is a function, and the key that it takes after the last object."""


class Reference(NamedTuple):
    way: Way
    value: object


def references(roots: tuple[object, ...]) -> list[Reference]:
    """Parents come first. The code that is found adds names, so it searches until none is new."""
    names: set[str] = set()
    while True:
        count = len(names)
        found = list(_followed(Reference((), roots), names, set()))
        if len(names) == count:
            return found


def _followed(parent: Reference, names: set[str], seen: set[int]) -> Iterator[Reference]:
    if id(parent.value) in seen or len(parent.way) > _MOST_DEPTH:
        return
    seen.add(id(parent.value))
    for get, key in _steps(parent.value, names):
        try:
            child = Reference((*parent.way, (get, key)), get(parent.value, key))
        except (LookupError, AttributeError, ValueError):
            continue
        yield child
        yield from _followed(child, names, seen)


def _steps(value: Any, names: set[str]) -> list[tuple[Getter, Hashable]]:
    match value:
        case dict() | tuple() | list() if len(value) > _MOST_ITEMS:
            return []
        case dict():  # If the code names some keys, the others are taken to serve something else.
            keys = names.intersection(value) or value
            return [(dict.get, key) for key in value if key in keys or is_weights(value[key])]
        case tuple() | list():
            return [(operator.getitem, at) for at in range(len(value))]
        case types.MethodType() | staticmethod() | classmethod() | property():
            return [(getattr, name) for name in ("__func__", "__self__", "fget")]
        case functools.partial():
            return [(getattr, name) for name in ("func", "args", "keywords")]
        case types.FunctionType():
            return [] if _is_library(value.__globals__) else _steps_from_function(value, names)
        case types.ModuleType() if _is_library(vars(value)):
            return []
    if hasattr(type(value), "__captured__"):
        return [(getattr, "__captured__")]
    if not hasattr(value, "__dict__") and not hasattr(type(value), "__slots__"):
        return []
    if is_tensor(value) or in_memory(value) is not None:
        return []
    return [(_attribute, name) for name in sorted(names | {"__call__"})]


def _steps_from_function(function: Any, names: set[str]) -> list[tuple[Getter, Hashable]]:
    used, globals_used = _names(function.__code__)
    names |= used
    steps: list[tuple[Getter, Hashable]] = [(_global, name) for name in sorted(globals_used)]
    steps += [(_cell, at) for at in range(len(function.__closure__ or ()))]
    defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
    return steps + [(getattr, name) for name in defaults]


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> tuple[set[str], set[str]]:
    """What may be an attribute or a key, and the globals. Inner functions count too."""
    used = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    loads = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            used, loads = used | _names(inner)[0], loads | _names(inner)[1]
    return used, loads


def _is_library(module: dict[str, Any]) -> bool:
    """Whether it is vkconv, or installed code that makes no use of vkconv."""
    package = str(module.get("__name__")).partition(".")[0]
    if package == "vkconv" or package in sys.builtin_module_names:
        return True
    if not str(module.get("__file__")).startswith(_INSTALLED):
        return False
    vkconv = sys.modules["vkconv"]
    ours = {id(vkconv), *(id(getattr(vkconv, name)) for name in vkconv.__all__)}
    return ours.isdisjoint(map(id, list(module.values())))


def _global(function: Any, name: str) -> object:
    return function.__globals__[name]


def _cell(function: Any, at: int) -> object:
    return function.__closure__[at].cell_contents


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
