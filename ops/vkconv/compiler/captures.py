"""What a plan took from outside its function's arguments, and whether all of that still holds.

An array that an op was given is watched through its storage. But NumPy may have made that array
from another, as in `w * 2`, and a name may be bound anew. So what the function can reach is
watched too.
"""

import weakref
from collections.abc import Hashable
from typing import NamedTuple

from vkconv.compiler.references import Getter, Way, references
from vkconv.core.operands import is_tensor
from vkconv.core.states import has_state, is_hashed, state_of
from vkconv.core.storage import Storage
from vkconv.core.tensor import Tensor, dense


class _Watch(NamedTuple):
    parent: int
    """The place of the object from which it is reached. The roots are first."""
    get: Getter
    key: Hashable
    state: object


class Captures:
    def __init__(self, roots: tuple[object, ...]) -> None:
        """Make it before the function is traced. `roots` has it, and its other arguments."""
        self._before = {way: state_of(value) for way, value in references(roots)}
        self.tensors: list[Tensor] = []
        """All of each storage that an op was given."""
        self._watches: list[_Watch] = []
        self._storages: dict[Storage, Hashable] = {}

    def settle(self, roots: tuple[object, ...], captured: dict[Storage, Hashable]) -> None:
        """Call it after the tracing. What that has changed, such as a counter, is left unwatched,
        unless it has only filled in what was None or missing.
        """
        places: dict[Way, int] = {(): 0}
        watched: set[int] = set()
        for way, value in references(roots):
            before = self._before.get(way)
            if way[:-1] in places and (before is None or has_state(value, before)):
                state = state_of(value) if before is None else before
                self._watches.append(_Watch(places[way[:-1]], *way[-1], state))
                places[way] = len(self._watches)
                if is_hashed(value):
                    watched.add(id(value))
            elif is_tensor(value) and value.storage.snapshot is not None:
                # The function has kept a constant that it made, which its caller may write to.
                captured[value.storage] = value.storage.state()
        self._before = {}
        _drop_temporaries([storage for storage in captured if storage.is_lent])
        kept = [storage for storage in captured if not storage.is_traced]
        self.tensors = [Tensor(each, dense((each.size,), each.dtype)) for each in kept]
        self._storages = {each: captured[each] for each in kept if id(each.array) not in watched}

    def hold(self, roots: tuple[object, ...]) -> bool:
        found: list[object] = [roots]
        try:
            for parent, get, key, state in self._watches:
                found.append(value := get(found[parent], key))
                if not has_state(value, state):
                    return False
        except (LookupError, AttributeError, TypeError, ValueError):
            return False
        return all(storage.state() == state for storage, state in self._storages.items())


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
