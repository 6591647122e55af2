"""vkconv's plain data as JSON. Decoding makes only the classes that the caller names, and runs no
other code.
"""

import builtins
import dataclasses
import functools
import json
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from vkconv.core.storage import Snapshot
from vkconv.core.weights import Weights

_SCALARS = frozenset([types.NoneType, bool, int, float, str])
_OURS = ("vkconv.", "vkrt.")


class NotPlainError(Exception):
    """It holds something that JSON cannot stand for, such as a function."""


class AsItIs(NamedTuple):
    """Numbers and strings in lists and tuples. They are quick to write, and come back in lists."""

    value: Any


def encoded(item: object, reference: Callable[[Snapshot], object]) -> bytes:
    """Two items give the same bytes only if they are equal. `reference` names weights."""

    def plain(x: Any) -> Any:
        kind = type(x)
        if kind in _SCALARS:
            return x
        if kind is list:
            return [*map(plain, x)]
        if kind is AsItIs:
            return x.value
        if kind is Snapshot:
            return {"snapshot": reference(x)}
        tag, parts = _parts(x)
        return {tag: [*map(plain, parts)]}

    return json.dumps(
        plain(item), separators=(",", ":"), default=_number, check_circular=False
    ).encode()


def decoded(data: bytes, classes: Iterable[type], resolve: Callable[[Any], Snapshot]) -> Any:
    named = {each.__name__: each for each in classes}
    makers: dict[str, Callable[..., Any]] = {
        "tuple": lambda *items: items,
        "set": lambda *items: frozenset(items),
        "dict": lambda *pairs: dict(pairs),
        "range": range,
        "bytes": bytes.fromhex,
        "dtype": dtype_named,
        "scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
        "array": lambda snapshot: snapshot.plain.array,
        "weights": Weights.of,
        "type": lambda name: named.get(name) or _builtin_type(name),
    }

    def made(tagged: dict[str, Any]) -> Any:
        ((tag, parts),) = tagged.items()
        if tag == "snapshot":
            return resolve(parts)
        return (makers.get(tag) or named[tag])(*parts)

    return json.loads(data, object_hook=made)


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 (it adds ONNX's other types to NumPy)
    return np.dtype(name)


def _parts(x: Any) -> tuple[str, Iterable[Any]]:
    """A tag, and the arguments from which it is made again."""
    kind: Any = type(x)
    if kind is tuple:
        return "tuple", x
    if (fields := _fields(kind)) is not None:
        return kind.__name__, [getattr(x, name) for name in fields]
    match x:
        case dict():
            return "dict", map(list, x.items())
        case set() | frozenset():
            return "set", sorted(x)
        case range():
            return "range", (x.start, x.stop, x.step)
        case bytes():
            return "bytes", [x.hex()]
        case np.dtype() if not x.hasobject and x.isnative:
            return "dtype", [x.name]
        case np.generic():
            return "scalar", (x.dtype, x.tobytes())
        case np.ndarray() if not x.dtype.hasobject:
            return "array", [Snapshot.of(x)]
        case Weights():
            return "weights", (x.snapshot, x.shape)
        case type() if x.__module__.startswith(("builtins", *_OURS)):
            return "type", [x.__name__]
    raise NotPlainError(kind.__name__)


@functools.cache
def _fields(kind: Any) -> tuple[str, ...] | None:
    """For our own named tuples and dataclasses."""
    if not kind.__module__.startswith(_OURS):
        return None
    if dataclasses.is_dataclass(kind):
        return tuple([each.name for each in dataclasses.fields(kind)])
    return getattr(kind, "_fields", None)


def _number(x: object) -> object:
    if not isinstance(x, np.generic):
        raise NotPlainError(type(x).__name__)
    return x.item()


def _builtin_type(name: str) -> type:
    found = types.NoneType if name == "NoneType" else getattr(builtins, name)
    if not isinstance(found, type):
        raise TypeError(f"{name} is no type")
    return found
